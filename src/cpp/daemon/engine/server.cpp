#include "daemon/engine/server.hpp"

#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/thread.hpp"
#include "base/warning.hpp"

namespace aco::engine {
namespace {

constexpr uint64_t kListener = 0, kStop = 1;
// A death that closes no socket, since a child has it too, is noticed this late at most.
constexpr int64_t kTick = 250 * kMillisecond, kTickWithoutClients = kSecond;
constexpr int64_t kWakeAgainAfter = 50 * kMillisecond;

// On a thread of its own, for the reason that ~Connection gives: descriptors may be waiting in it.
void turn_away(Fd socket, std::string_view why) noexcept try {
  wire::Channel channel(std::move(socket));
  if (!why.empty()) channel.send(wire::Kind::Refusal, why);
  shutdown(channel.socket().get(), SHUT_RDWR);
  start_background_thread("aco-closer", [closed = std::move(channel)] {});
} catch (const std::exception&) {
  // No thread could be started, so the socket has been closed on this one.
}

}  // namespace

Server::Server(Registry& registry, Fd listener)
    : registry_(registry),
      listener_(std::move(listener)),
      poller_(Fd::adopt(epoll_create1(EPOLL_CLOEXEC))),
      stop_(Fd::adopt(eventfd(0, EFD_CLOEXEC))),
      latest_number_(kStop) {
  accepts_ = set_polled(listener_.get(), kListener, true);
  if (!accepts_ || !set_polled(stop_.get(), kStop, true)) throw_errno("cannot poll", "the socket");
  thread_ = make_thread("aco-server", [this] { run(); });
}

void Server::stop() {
  if (!thread_.joinable()) return;
  eventfd_write(stop_.get(), 1);
  thread_.join();
  const std::lock_guard lock(registry_.mutex);
  for (auto& [number, entry] : connections_) {
    entry.connection->check(boot_ns());
    entry.connection->close();
  }
  update_connections();
  registry_.for_each_live([&](Process& process) { registry_.end(process); });
  registry_.stopping = true;
  registry_.changed.notify_all();
  // Those that are waiting to be accepted learn of it too.
  shutdown(listener_.get(), SHUT_RDWR);
  while (Fd socket = Fd::adopt(accept4(listener_.get(), nullptr, nullptr, SOCK_CLOEXEC))) {
    turn_away(std::move(socket), {});
  }
}

bool Server::set_polled(int socket, uint64_t number, bool polled) const noexcept {
  epoll_event event = {EPOLLIN, {}};
  event.data.u64 = number;
  return epoll_ctl(poller_.get(), polled ? EPOLL_CTL_ADD : EPOLL_CTL_DEL, socket, &event) == 0;
}

void Server::run() noexcept {
  for (int64_t tick_at = 0, ticked_ns = 0;;) {
    epoll_event ready[64];
    const int64_t pause_ms = (tick_at - boot_ns()) / kMillisecond + 1;
    const int count = epoll_wait(poller_.get(), ready, static_cast<int>(std::size(ready)),
                                 static_cast<int>(std::max<int64_t>(pause_ms, 0)));
    try {
      for (int index = 0; index < count; ++index) {
        const uint64_t number = ready[index].data.u64;
        if (number == kStop) return;
        const std::lock_guard lock(registry_.mutex);
        number == kListener ? accept_one() : serve(number);
        tick_at = ticked_ns + kTick;
      }
      if (const int64_t now = boot_ns(); now >= tick_at) {
        ticked_ns = now;
        tick_at = now + kTick;
        const std::lock_guard lock(registry_.mutex);
        tick(now);
        if (connections_.empty() && accepts_) tick_at = now + kTickWithoutClients;
      }
    } catch (const std::exception& error) {
      warn_once(Fault::Daemon, std::string("the engine met an error: ") + error.what());
    }
  }
}

void Server::accept_one() {
  Fd socket = Fd::adopt(accept4(listener_.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  ucred peer = {};
  socklen_t size = sizeof peer;
  if (!socket || getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) != 0) {
    // Out of descriptors, most likely. The next tick tries again.
    if (errno != EAGAIN) accepts_ = !set_polled(listener_.get(), kListener, false);
    return;
  }
  User& user = registry_.user(peer.uid);
  // Connecting in a loop uses up the user's share too.
  constexpr int64_t kAcceptCostNs = 50'000;
  if (user.cpu_credit_ns > 0) user.cpu_credit_ns -= kAcceptCostNs;
  if (static_cast<size_t>(user.seat.use_count()) > registry_.limits.user_connections) {
    ++registry_.counters.refused["connections"];
    return turn_away(std::move(socket), "its user has too many connections");
  }
  const uint64_t number = ++latest_number_;
  connections_.emplace(number, Entry{std::make_unique<Connection>(
                                   registry_, number, std::move(socket), peer.pid, peer.uid)});
  update_connections();
}

void Server::serve(uint64_t number) {
  const auto found = connections_.find(number);
  if (found == connections_.end() || !found->second.is_polled) return;
  Connection& connection = *found->second.connection;
  const bool was_new = !connection.process();
  const int64_t began_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
  try {
    if (connection.listens()) connection.serve();
  } catch (const std::exception& error) {
    connection.refuse("error", error.what());
  }
  User& user = connection.user();
  user.cpu_credit_ns -= static_cast<double>(read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
  if (Process* process = connection.process(); process && was_new) {
    // A second recorder changes the first one's share of the budget.
    for_each_of({process->profile.key}, [](Connection& each) { each.send_terms(); });
  } else if (process && !connection.listens()) {
    for_each_of({process->profile.key}, [](Connection& each) { each.check(boot_ns()); });
  } else if (!connection.listens()) {
    connection.check(boot_ns());
  }
  if (!connection.listens() || user.cpu_credit_ns <= 0) update_connections();
}

void Server::tick(int64_t now_ns) {
  for (auto& [number, entry] : connections_) entry.connection->check(now_ns);
  if (!accepts_) accepts_ = set_polled(listener_.get(), kListener, true);
  // First, so that no connection is left with a process that the registry forgets.
  update_connections();
  registry_.tick(now_ns);
  update_connections();
}

void Server::update_connections() {
  std::set<Process*> bereft, served;
  for (auto place = connections_.begin(); place != connections_.end();) {
    auto& [connection, is_polled] = place->second;
    // A user who is out of credit waits, and so in the end drains for itself.
    const bool wanted = connection->listens() && connection->user().cpu_credit_ns > 0;
    if (wanted != is_polled && set_polled(connection->socket(), place->first, wanted)) {
      is_polled = wanted;
    }
    (connection->is_closed() ? bereft : served).insert(connection->process());
    place = connection->is_closed() ? connections_.erase(place) : std::next(place);
  }
  for (Process* process : bereft) {
    if (process && !served.count(process)) registry_.end(*process);
  }
  if (!bereft.empty()) registry_.changed.notify_all();
}

template <typename Visit>
void Server::for_each_of(const std::vector<uint64_t>& keys, Visit visit) {
  for (auto& [number, entry] : connections_) {
    const Process* process = entry.connection->process();
    if (process && std::count(keys.begin(), keys.end(), process->profile.key)) {
      visit(*entry.connection);
    }
  }
}

bool Server::admit(uint64_t key, const std::string& spool) {
  const std::lock_guard lock(registry_.mutex);
  Process* process = registry_.find(key);
  if (!process || process->ended_ns != kNull) return false;
  registry_.admit(*process, spool);
  for_each_of({key}, [](Connection& each) { each.send_terms(); });
  return true;
}

void Server::refuse(uint64_t key, const std::string& why) {
  const std::lock_guard lock(registry_.mutex);
  for_each_of({key}, [&](Connection& each) { each.refuse("disk", why); });
  update_connections();
  Process* process = registry_.find(key);
  if (process && process->ended_ns == kNull) registry_.end(*process);
}

void Server::configure(const Limits& limits) {
  const std::lock_guard lock(registry_.mutex);
  registry_.configure(limits);
  for (auto& [number, entry] : connections_) entry.connection->send_terms();
}

void Server::gather(const std::vector<uint64_t>& keys, int64_t timeout_ns) {
  std::unique_lock lock(registry_.mutex);
  for_each_of(keys, [](Connection& each) { each.prompt(); });
  const auto have_all_answered = [&] {
    bool waits = false;
    for_each_of(keys, [&](const Connection& each) { waits |= each.is_prompted(); });
    return !waits;
  };
  const int64_t deadline = boot_ns() + timeout_ns;
  for (int64_t left_ns; (left_ns = deadline - boot_ns()) > 0;) {
    const std::chrono::nanoseconds pause(std::min(left_ns, kWakeAgainAfter));
    if (registry_.changed.wait_for(lock, pause, have_all_answered)) return;
    for_each_of(keys, [](Connection& each) {
      if (each.is_prompted()) each.prompt();
    });
  }
}

size_t Server::open_window(const std::vector<uint64_t>& keys, int64_t duration_ns) {
  const std::lock_guard lock(registry_.mutex);
  size_t tracing = 0;
  for_each_of(keys, [&](Connection& each) {
    each.open_window(duration_ns);
    tracing += each.listens() && each.role() == wire::Role::Kernels;
  });
  return tracing;
}

void Server::reply(uint64_t request, int answer_file) {
  const std::lock_guard lock(registry_.mutex);
  const auto found = connections_.find(request);
  if (found != connections_.end()) found->second.connection->reply(answer_file);
  update_connections();
}

}  // namespace aco::engine
