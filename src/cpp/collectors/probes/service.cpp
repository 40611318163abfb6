#include "collectors/probes/service.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>

#include "base/clock.hpp"
#include "base/thread.hpp"

namespace aco {
namespace {

using Round = ProbeSink::Round;
using std::chrono::nanoseconds;

constexpr int64_t kStayAttached = kSecond;
constexpr int64_t kStayLoaded = 60 * kSecond;
// The ring is emptied this often: while it fills fast, otherwise in a recording, and at the least.
constexpr int64_t kBusyPoll = 4 * kMillisecond;
constexpr int64_t kRecordingPoll = 10 * kMillisecond;
constexpr int64_t kCalmPoll = 250 * kMillisecond;
constexpr int64_t kStayBusy = 200 * kMillisecond;
constexpr double kBusyShare = 1.0 / 16;

// Never destroyed, since their threads run until the process ends. A forked child has no such
// thread, and a lock may have been held at the fork, so it starts afresh.
ProbeService* services[2] = {};
[[maybe_unused]] const int registered =
    pthread_atfork(nullptr, nullptr, [] { services[0] = services[1] = nullptr; });

void leave_the_host_s_descriptors() {
  constexpr int kCloseRange = 436, kUnshareFirst = 2;
  if (syscall(kCloseRange, 0, ~0u, kUnshareFirst) != 0) {
    throw_errno("the probes need", "close_range(), from Linux 5.9");
  }
  // Libraries write to these.
  for (int standard = 0; standard < 3; ++standard) Fd::open("/dev/null", O_RDWR).release();
}

}  // namespace

ProbeService& ProbeService::of(ProbeLevel level, bool asked_for) {
  ProbeService*& service = services[static_cast<size_t>(level)];
  if (!service) service = new ProbeService(level);
  if (asked_for) service->asked_for_ = true;
  return *service;
}

ProbeService::Status ProbeService::prepare() {
  const std::lock_guard lock(mutex_);
  wanted_ns_ = boot_ns();
  if (status_.state != State::Unloaded) return status_;
  try {
    start_background_thread("aco-probes", [this] { run(); });
    return status_ = {State::Loading, ""};
  } catch (const std::exception& error) {
    return status_ = {State::Failed, std::string("the probes have no thread: ") + error.what()};
  }
}

ProbeService::Status ProbeService::status() {
  const std::lock_guard lock(mutex_);
  return status_;
}

uint64_t ProbeService::ask() {
  changed_.notify_all();
  return ++rounds_asked_;
}

bool ProbeService::add(ProbeSink& sink) {
  const std::lock_guard lock(mutex_);
  if (status_.state != State::Ready) return false;
  entries_.push_back({&sink, Round::Ordinary});
  ask();
  return true;
}

void ProbeService::remove(ProbeSink& sink) {
  std::unique_lock lock(mutex_);
  const auto find = [&] {
    return std::find_if(entries_.begin(), entries_.end(),
                        [&](const Entry& entry) { return entry.sink == &sink; });
  };
  if (find() == entries_.end()) return;
  find()->round = Round::Last;
  ask();
  changed_.wait(lock, [&] { return find() == entries_.end(); });
}

ProbeService::Status ProbeService::settle(int64_t timeout_ns, bool flush) {
  std::unique_lock lock(mutex_);
  if (flush && !entries_.empty()) {
    for (Entry& entry : entries_) entry.round = std::max(entry.round, Round::Flush);
    ask();
  }
  const uint64_t round = rounds_asked_;
  changed_.wait_for(lock, nanoseconds(timeout_ns), [&] {
    return status_.state == State::Loading ? flush
                                           : status_.state != State::Ready || rounds_done_ >= round;
  });
  return status_;
}

void ProbeService::run() noexcept {
  try {
    if (const std::string obstacle = probes_obstacle(asked_for_); !obstacle.empty()) {
      throw std::runtime_error(obstacle);
    }
    leave_the_host_s_descriptors();
    Probes probes(level_);
    // Now, to learn what the kernel refuses and to have the first session begin at once.
    followed_ = {getpid()};
    probes.follow(getpid());
    probes.measure();
    used_ns_ = boot_ns();
    serve(probes);
  } catch (const std::exception& error) {
    const std::lock_guard lock(mutex_);
    status_ = {State::Failed, error.what()};
    entries_.clear();
    changed_.notify_all();
  }
}

void ProbeService::serve(Probes& probes) {
  std::unique_lock lock(mutex_);
  status_ = {State::Ready, probes.refusals()};
  changed_.notify_all();
  std::vector<Entry> entries;
  for (int64_t next = 0;;) {
    changed_.wait_for(lock, nanoseconds(next - boot_ns()),
                      [&] { return rounds_asked_ > rounds_done_; });
    if (entries_.empty() && boot_ns() >= std::max(used_ns_, wanted_ns_) + kStayLoaded) break;
    const uint64_t round = rounds_asked_;
    entries = entries_;
    for (Entry& entry : entries_) {
      if (entry.round == Round::Flush) entry.round = Round::Ordinary;
    }
    lock.unlock();
    next = run_round(probes, entries);
    lock.lock();
    // Only this thread removes entries, so they are still in their places.
    for (size_t index = entries.size(); index-- > 0;) {
      if (entries[index].round != Round::Last) continue;
      entries_.erase(entries_.begin() + static_cast<ptrdiff_t>(index));
    }
    if (std::exchange(rounds_done_, round) != round) changed_.notify_all();
  }
  status_ = {State::Unloaded, ""};
}

void ProbeService::attach_as_needed(Probes& probes, const std::vector<Entry>& entries,
                                    int64_t now) {
  const bool measures = std::any_of(entries.begin(), entries.end(), [&](const Entry& entry) {
    return entry.sink->has_begun() || entry.sink->due_ns() <= now;
  });
  // A session that begins after a delay pays nothing for each switch until then.
  const bool is_idle = entries.empty() ? !followed_.empty() && now >= used_ns_ + kStayAttached
                                       : !measures && probes.attached(Probe::Scheduler);
  if (is_idle) {
    probes.stop();
    followed_.clear();
  }
  for (const Entry& entry : entries) {
    if (followed_.insert(entry.sink->root()).second) probes.follow(entry.sink->root());
    used_ns_ = now;
  }
  if (measures) probes.measure();
}

int64_t ProbeService::run_round(Probes& probes, const std::vector<Entry>& entries) {
  attach_as_needed(probes, entries, boot_ns());
  const int64_t now = boot_ns();
  if (followed_.empty()) return now + kStayLoaded;

  bool reads = false;
  for (const auto& [sink, round] : entries) reads |= sink->begin_round(probes, now, round);
  const auto to_all = [&](auto take) {
    return [&entries, take](const auto& record) {
      for (const Entry& entry : entries) (entry.sink->*take)(record);
    };
  };
  const double share =
      probes.poll(reads, {to_all(&ProbeSink::take_reading), to_all(&ProbeSink::take_event),
                          to_all(&ProbeSink::take_exit)});
  if (share > kBusyShare) busy_until_ns_ = now + kStayBusy;
  int64_t next = now + (now < busy_until_ns_           ? kBusyPoll
                        : level_ == ProbeLevel::Totals ? kCalmPoll
                                                       : kRecordingPoll);
  for (const Entry& entry : entries) {
    entry.sink->end_round(probes);
    next = std::min(next, entry.sink->due_ns());
  }
  return next;
}

}  // namespace aco
