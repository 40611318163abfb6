#include "core/link/link.hpp"

#include <fcntl.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>
#include <unistd.h>

#include "base/warning.hpp"
#include "collectors/stacks/signals.hpp"
#include "core/link/offer.hpp"

namespace aco {
namespace {

using wire::Kind;
constexpr auto kRelaxed = std::memory_order_relaxed;

// A little less than a calm drain sleeps, so that it looks each time that it wakes.
constexpr int64_t kConnectEvery = 450 * kMillisecond;
constexpr int64_t kConnectAfterRefusal = 10 * kSecond;
// How long the daemon may take to answer: as a rule, when the process is waiting to exit, and when
// the rings are half full.
constexpr int64_t kPatience = 2 * kSecond;
constexpr int64_t kPatienceAtExit = 600 * kMillisecond;
constexpr int64_t kPatienceWhenFilling = 100 * kMillisecond;
// An answer ends the wait at once. Looking more often would take CPU from a daemon that lacks it.
constexpr int kMomentMs = 50;
constexpr int64_t kReviewEvery = 200 * kMillisecond;
constexpr uint32_t kSpansTimedInReview = 16;

Fd connect_to(const std::string& path, bool must_be_own) {
  sockaddr_un address = {AF_UNIX, {}};
  if (path.size() >= sizeof address.sun_path || access(path.c_str(), F_OK) != 0) return {};
  path.copy(address.sun_path, path.size());
  Fd socket = Fd::adopt(::socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  ucred peer = {};
  socklen_t size = sizeof peer;
  const bool connected =
      connect(socket.get(), reinterpret_cast<sockaddr*>(&address), sizeof address) == 0 &&
      getsockopt(socket.get(), SOL_SOCKET, SO_PEERCRED, &peer, &size) == 0;
  return connected && (!must_be_own || peer.uid == geteuid()) ? std::move(socket) : Fd();
}

}  // namespace

Link::Link(const Arena& arena, LinkOptions options, DaemonTerms& terms,
           std::function<bool()> stopping)
    : arena_(arena),
      options_(std::move(options)),
      paths_(wire::socket_paths(options_.socket)),
      terms_(terms),
      stopping_(std::move(stopping)),
      missed_(arena) {
  connect();
  // Presumed, so that the process does not load probes and GPU libraries only to drop them.
  terms_.samples_system = terms_.samples_gpus = channel_.has_value();
}

void Link::connect() {
  connect_at_ns_ = boot_ns() + kConnectEvery;
  bool is_busy = false;
  for (const std::string& path : paths_) {
    errno = 0;
    // Anyone could be listening at the second default, which is under /tmp.
    Fd socket = connect_to(path, &path != &paths_.front());
    is_busy |= socket || errno == EAGAIN || errno == EMFILE;
    struct stat status, pid_namespace = {};
    if (!socket || fstat(socket.get(), &status) != 0) continue;
    const Fd rings = Fd::open(arena_.path(), O_RDWR | O_NOFOLLOW);
    stat("/proc/self/ns/pid", &pid_namespace);
    const int64_t now = boot_ns();
    token_ = static_cast<uint64_t>(now);
    const wire::Hello hello = {token_, options_.role, getpid(), pid_namespace.st_ino, now};
    wire::Channel channel(std::move(socket));
    // Already now, so that the daemon takes the records of a process that ends before its welcome.
    arena_.header().served_by.store(token_);
    if (!rings || !channel.send(Kind::Hello, bytes_of(hello) + options_.greeting, rings.get())) {
      arena_.header().served_by.store(0);
      continue;
    }
    arena_.header().offered_as.store(token_);
    channel_.emplace(std::move(channel));
    socket_inode_ = status.st_ino;
    path_ = path;
    return;
  }
  if (is_busy) return;
  // What an earlier daemon missed belongs to that one's counters.
  arena_.header().offered_as.store(0);
  missed_.clear();
}

// A host that has closed every descriptor may have given the number to another file.
bool Link::intact() noexcept {
  struct stat status;
  if (!channel_) return false;
  if (fstat(channel_->socket().get(), &status) == 0 && S_ISSOCK(status.st_mode) &&
      status.st_ino == socket_inode_) {
    return true;
  }
  channel_->socket().release();
  return false;
}

void Link::disconnect() noexcept {
  // First: from here on the daemon leaves the rings alone, even if this process dies.
  arena_.header().served_by.store(0);
  // Closing is not enough, since a forked child has a copy of the descriptor.
  if (intact()) shutdown(channel_->socket().get(), SHUT_RDWR);
  channel_.reset();
  served_ = false;
  terms_.samples_system = terms_.samples_gpus = false;
  terms_.budget = 1;
  terms_.span_stride = 1;
  const std::lock_guard lock(placement_mutex_);
  placement_.reset();
}

std::optional<Placement> Link::placement() const {
  const std::lock_guard lock(placement_mutex_);
  return placement_;
}

void Link::accept_terms(const wire::Terms& terms, const std::string& session) {
  if (!std::exchange(served_, true)) {
    is_newly_served_ = true;
    auto& stored = arena_.header().origin.daemon_session;
    stored[session.size() < sizeof stored ? session.copy(stored, session.size()) : 0] = '\0';
    arena_.header().served_by.store(token_);
    arena_.header().served_until_ns.store(reviewed_ns_ = boot_ns(), kRelaxed);
  }
  terms_.samples_system = terms.samples_system != 0;
  terms_.samples_gpus = terms.samples_gpus != 0;
  terms_.budget = terms.budget > 0 && terms.budget < 1 ? terms.budget : 1;
}

std::optional<wire::Message> Link::next_answer() {
  while (auto message = intact() ? channel_->receive() : std::nullopt) {
    if (message->kind == Kind::Taken || message->kind == Kind::Stored) return message;
    if (message->kind == Kind::Prompt) {
      prompted_ = true;
    } else if (message->kind == Kind::Refusal) {
      warn_once(Fault::Daemon, "aco-collect does not take this process: " + message->body +
                                   ". Its steps go to its own session.");
      connect_at_ns_ = boot_ns() + kConnectAfterRefusal;
    } else if (message->kind == Kind::Terms) {
      if (const auto terms = message->take<wire::Terms>()) accept_terms(*terms, message->body);
    } else if (message->kind == Kind::Window) {
      if (const auto window = message->take<wire::Window>()) {
        terms_.window_until_ns =
            boot_ns() + std::clamp<int64_t>(window->duration_ns, 0, 3600 * kSecond);
        terms_.span_stride = 1;
        stacks::ask_for_all_stacks();
      }
    }
  }
  return std::nullopt;
}

bool Link::lost_patience(int64_t since_ns) const {
  const bool filling = arena_.claimed_count() >= arena_.page_count() / 2;
  return boot_ns() - since_ns >= (filling       ? kPatienceWhenFilling
                                  : stopping_() ? kPatienceAtExit
                                                : kPatience);
}

bool Link::wait_a_moment() {
  if (!channel_->socket()) return true;
  pollfd waiting = {channel_->socket().get(), channel_->ended() ? short{0} : short{POLLIN}, 0};
  return ::poll(&waiting, 1, kMomentMs) > 0 && waiting.revents & (POLLHUP | POLLERR | POLLNVAL);
}

void Link::await_welcome() {
  for (const int64_t since = boot_ns(); channel_ && !served_ && !lost_patience(since);) {
    wait_a_moment();
    poll();
  }
  // The connection is kept: a daemon that was stopped reads the greeting when it continues.
  if (!served_) terms_.samples_system = terms_.samples_gpus = false;
}

bool Link::poll() {
  const int64_t now = boot_ns();
  if (!channel_ && now >= connect_at_ns_) connect();
  if (!channel_) return false;
  if (next_answer() || channel_->ended() || !channel_->socket()) disconnect();
  // The daemon reads the tally of missed steps with the first offer.
  return std::exchange(prompted_, false) || (served_ && !missed_.empty());
}

bool Link::has_news() {
  if (!channel_) return false;
  pollfd waiting = {channel_->socket().get(), POLLIN, 0};
  return prompted_ || is_newly_served_ || ::poll(&waiting, 1, 0) > 0;
}

// The daemon's sending of Taken is what decides who has the batch. Shutting down makes that send
// fail, so a message that is not in the socket by then never will be.
bool Link::await_taken(wire::Taken& taken) {
  for (const int64_t since = boot_ns();; wait_a_moment()) {
    if (auto answer = next_answer()) {
      taken = answer->take<wire::Taken>().value_or(wire::Taken{});
      return answer->kind == Kind::Taken;
    }
    if (channel_->ended() || !channel_->socket()) return false;
    if (lost_patience(since)) shutdown(channel_->socket().get(), SHUT_RD);
  }
}

// If the daemon dies now, its segment shows whether it had written the batch. While it is only
// stopped there is no telling, so the drain waits, and rings that overflow meanwhile count it.
bool Link::await_stored(const Fd& segment, uint64_t segment_bytes) {
  const auto is_written = [&] {
    struct stat status;
    return segment_bytes == 0 || (fstat(segment.get(), &status) == 0 &&
                                  static_cast<uint64_t>(status.st_size) >= segment_bytes);
  };
  bool closed = false;
  for (const int64_t since = boot_ns();; closed = wait_a_moment()) {
    if (auto answer = next_answer()) {
      const auto ids = answer->take<wire::Stored>();
      const std::lock_guard lock(placement_mutex_);
      if (ids && !answer->body.empty()) placement_ = {path_, std::move(answer->body), *ids};
      return true;
    }
    if (closed || (lost_patience(since) && is_written())) {
      const bool written = is_written();
      if (intact()) shutdown(channel_->socket().get(), SHUT_RDWR);
      return written;
    }
  }
}

OpenSteps::ById Link::take_steps_to_repeat() {
  if (!std::exchange(is_newly_served_, false)) return {};
  // The repeated beginnings will bring them back.
  return open_steps_.take();
}

bool Link::hand_over(const Batch& batch) {
  ArenaHeader& header = arena_.header();
  const uint64_t lost_steps = header.overflowed[index_of(Table::Steps)].load(kRelaxed);
  if (std::exchange(lost_steps_seen_, lost_steps) < lost_steps) open_steps_.forget_until(boot_ns());
  open_steps_.add(batch);
  if (!served_) {
    // The caller writes this batch. Were it to die meanwhile, the daemon must not take it too.
    header.served_by.store(0);
    missed_.add(batch);
    return false;
  }
  const wire::Offer offer = {batch.number, wire::omissions_in(header)};
  std::string body = bytes_of(offer);
  for (const wire::Run& run : wire::runs_of(arena_, batch)) body += bytes_of(run);
  wire::Taken taken;
  const bool is_taken = intact() && channel_->send(Kind::Offer, body) && await_taken(taken);
  if (is_taken) missed_.clear();
  if (!is_taken || !await_stored(channel_->take_descriptor(), taken.segment_bytes)) {
    disconnect();
    missed_.add(batch);
    return false;
  }
  for (size_t table = 0; table < kTableCount; ++table) {
    if (const uint64_t count = offer.omissions.overflowed[table]) {
      header.overflowed[table].fetch_sub(count, kRelaxed);
      warn_of_full_rings();
    }
  }
  lost_steps_seen_ -=
      std::min(lost_steps_seen_, offer.omissions.overflowed[index_of(Table::Steps)]);
  header.invalid.fetch_sub(offer.omissions.invalid, kRelaxed);
  header.spans_skipped.fetch_sub(offer.omissions.spans_skipped, kRelaxed);
  const int64_t now = boot_ns();
  header.served_until_ns.store(now, kRelaxed);

  constexpr auto kSteps = index_of(Table::Steps);
  constexpr auto kSpans = index_of(Table::Spans);
  steps_seen_ += batch.rows[kSteps];
  spans_seen_ +=
      batch.rows[kSpans] + offer.omissions.overflowed[kSpans] + offer.omissions.spans_skipped;
  if (now - reviewed_ns_ >= kReviewEvery) review_spans(now);
  return true;
}

void Link::review_spans(int64_t now_ns) {
  const auto cost_ns = static_cast<double>(terms_.span_cost_ns.load(kRelaxed));
  const uint64_t steps = std::exchange(steps_seen_, 0), spans = std::exchange(spans_seen_, 0);
  const uint32_t stride = span_budget_.stride(
      terms_.budget.load(kRelaxed), now_ns - std::exchange(reviewed_ns_, now_ns),
      static_cast<double>(steps) * cost_ns, static_cast<double>(spans) * cost_ns);
  const bool is_free = terms_.budget >= 1 || now_ns < terms_.window_until_ns;
  terms_.span_stride.store(is_free ? 1 : stride, kRelaxed);
  if (spans == 0 || is_free) return;
  terms_.spans_to_time.store(kSpansTimedInReview, kRelaxed);
  terms_.reviews_spans.store(true, kRelaxed);
}

}  // namespace aco
