#include "daemon/engine/connection.hpp"

#include <sys/socket.h>

#include "base/file.hpp"
#include "base/thread.hpp"
#include "collectors/system/threads.hpp"
#include "core/ring/names.hpp"

namespace aco::engine {
namespace {

using wire::Kind;

constexpr int64_t kLongestSilence = 10 * kSecond, kLongestRequest = 60 * kSecond;
constexpr int64_t kConfirmEvery = 700 * kMillisecond;
// A recorder that has not answered for 3 s is frozen, and its steps with it. Checks are counted,
// not time, because the daemon itself may have been stopped.
constexpr int kChecksUntilFrozen = 12;
// About 10 s, for the kernel to free a large process's memory.
constexpr int kMostChecksWhileDying = 40;
// Charged to the user's CPU credit, for the work that Python and the file system then do.
constexpr double kArrivalCostNs = 3 * kMillisecond, kRequestCostNs = 20 * kMillisecond;
// Each roll-up of missed steps waits, with a copy of the greeting, in a queue that all users share.
// At these prices a user's whole credit buys 2,000 of them, or 4 MB.
constexpr double kRollupCostNs = 0.5 * kMillisecond, kRollupByteCostNs = 250;
// Large rings take long to recover even if they are empty, and a user's may all be left at once.
constexpr double kMostDebtToRecoverNs = 250 * kMillisecond;
// No count that a client reports is believed beyond this, so that sums cannot wrap.
constexpr uint64_t kLargestCount = uint64_t{1} << 36;

// Whether the process is exiting or has gone.
bool is_ending(int pid) {
  constexpr int64_t kFlagsField = 9, kExiting = 0x4;  // PF_EXITING
  const std::string text = read_file("/proc/" + std::to_string(pid) + "/stat").value_or("");
  const StatFields stat(text);
  return !stat || stat[kFlagsField] & kExiting;
}

}  // namespace

Connection::Connection(Registry& registry, uint64_t number, Fd socket, int pid, uid_t uid)
    : registry_(registry),
      number_(number),
      channel_(wire::Channel::to_stranger(std::move(socket))),
      pid_(pid),
      uid_(uid),
      user_(registry.user(uid)),
      seat_(user_.seat),
      counted_until_ns_(registry.started_ns) {}

// Writing to a file that a client gave, or closing it, can block for as long as the client likes.
// So it happens on a thread of its own, which counts against that user's connections.
Connection::~Connection() {
  close();
  try {
    start_background_thread(
        "aco-closer",
        [seat = std::move(seat_), channel = std::move(channel_), refused = std::move(refused_file_),
         recovered = recovered_, rings = arena_ ? arena_->take_file() : Fd()] {
          if (recovered) mark_recovered(rings);
        });
  } catch (const std::exception&) {
    // No thread could be started, so the files have been closed on this one.
  }
}

void Connection::close() noexcept {
  shutdown(socket(), SHUT_RDWR);
  if (state_ == State::Recording) arena_->wake_drain();
  state_ = State::Closed;
}

void Connection::stop_listening() noexcept {
  close();
  if (arena_) state_ = State::Leaving;
}

void Connection::refuse(const char* cause, std::string_view why) {
  ++registry_.counters.refused[cause];
  channel_.send(Kind::Refusal, why);
  close();
}

void Connection::serve() {
  std::optional<wire::Message> message = channel_.receive();
  if (channel_.malformed()) return refuse("malformed", "it sent something other than a message");
  if (channel_.ended()) return stop_listening();
  if (!message) return;
  if (message->version < wire::kOldestVersion || message->version > wire::kVersion) {
    refuse("version", "it speaks version " + std::to_string(message->version) +
                          " of the protocol, and the daemon version " +
                          std::to_string(wire::kVersion) + ". Install the same release of aco");
  } else if (state_ == State::New && message->kind == Kind::Hello) {
    greet(*message);
  } else if (state_ == State::New && message->kind == Kind::Request) {
    state_ = State::Asking;
    user_.cpu_credit_ns -= kRequestCostNs;
    registry_.announce({Event::Kind::Request, {number_, pid_, uid_, false, message->body}});
  } else if (welcomed_ && message->kind == Kind::Offer) {
    take_offer(*message);
  } else {
    refuse("malformed", "it sent a message out of turn");
  }
}

void Connection::greet(wire::Message& message) {
  user_.cpu_credit_ns -= kArrivalCostNs;
  const auto hello = message.take<wire::Hello>();
  if (!hello || hello->role > wire::Role::Kernels || hello->pid <= 0 || hello->pid > INT32_MAX) {
    return refuse("malformed", "its greeting is damaged");
  }
  if (hello->now_ns > boot_ns() + kClockSlack) {
    return refuse("clock", "it is in a time namespace with another clock");
  }
  refused_file_ = channel_.take_descriptor();
  try {
    arena_.emplace(refused_file_, uid_, hello->role);
  } catch (const std::runtime_error& error) {
    return refuse("rings", error.what());
  }
  role_ = hello->role;
  token_ = hello->token;
  const bool has_ended = !arena_->owner_lives() || arena_->link_ended();
  // It waited while the daemon was stopped, or its clock is behind. Asking again will tell.
  const bool is_stale = hello->now_ns < boot_ns() - kClockSlack;
  if (!has_ended && !is_stale && !arena_->has_lease()) {
    return refuse("rings", "its rings are being read already");
  }
  // A client that has ended already may have left its records for the daemon.
  if (is_stale || (has_ended && (arena_->link_ended() || !serves_rings()))) {
    arena_->give_up_lease();
    greeting_ = std::move(message.body);
    return stop_listening();
  }
  state_ = State::Recording;
  process_ = &find_or_add_process(*hello, std::move(message.body));
  if (role_ == wire::Role::Steps) {
    // They may have ended while the process drained for itself.
    process_->open_steps.clear();
    process_->judge.watched_since_ns = boot_ns();
  } else if (!process_->kernels) {
    Track& track = process_->track_of(role_);
    try {
      if (process_->spool) track.use_writer(track.new_writer(process_->spool));
    } catch (const std::system_error&) {
      process_->kernels.reset();
      return refuse("disk", "it cannot write to its lake");
    }
  }
}

Process& Connection::find_or_add_process(const wire::Hello& hello, std::string greeting) {
  Process* known = nullptr;
  registry_.for_each_live([&](Process& each) {
    if (each.profile.uid != uid_ || each.profile.pid != pid_) return;
    if (!each.profile.instrumented) {
      registry_.end(each);
    } else if (each.inner_pid == hello.pid && each.pid_namespace == hello.pid_namespace) {
      known = &each;
    }
  });
  if (known) return *known;
  Process& added = registry_.add({0, pid_, uid_, true, std::move(greeting)}, hello.pid);
  added.pid_namespace = hello.pid_namespace;
  return added;
}

void Connection::send_terms() {
  if (state_ != State::Recording || !process_->spool) return;
  const Limits& limits = registry_.limits;
  // Spans and kernels share the budget.
  const bool is_split = process_->kernels && limits.overhead_budget < 1;
  const wire::Terms terms = {limits.overhead_budget / (is_split ? 2 : 1),
                             limits.samples_system && process_->is_sampled, limits.samples_gpus};
  welcomed_ |= channel_.send(Kind::Terms, bytes_of(terms) + process_->spool->shown);
  arena_->wake_drain();
}

void Connection::prompt() {
  if (state_ != State::Recording || !welcomed_) return;
  if (!prompted_) {
    prompted_ns_ = boot_ns();
    unanswered_checks_ = 0;
    prompted_ = channel_.send(Kind::Prompt);
  }
  arena_->wake_drain();
}

void Connection::confirm_open_steps(int64_t now_ns) {
  if (role_ != wire::Role::Steps) return;
  OpenSteps& steps = process_->open_steps;
  if (now_ns - prompted_ns_ >= kConfirmEvery && steps.has_long_one(now_ns)) prompt();
  if (prompted_ && user_.cpu_credit_ns > 0 && ++unanswered_checks_ > kChecksUntilFrozen) {
    unanswered_checks_ = kChecksUntilFrozen;
    steps.confirm_until(now_ns);
  }
  process_->store_open_steps();
}

void Connection::open_window(int64_t duration_ns) {
  if (welcomed_ && channel_.send(Kind::Window, bytes_of(wire::Window{duration_ns}))) {
    arena_->wake_drain();
  }
}

void Connection::reply(int answer_file) {
  if (state_ != State::Asking) return;
  channel_.send(Kind::Reply, {}, answer_file);
  close();
}

void Connection::take_offer(wire::Message& message) {
  const auto offer = message.take<wire::Offer>();
  std::vector<wire::Run> runs(message.body.size() / sizeof(wire::Run));
  if (!offer || message.body.size() % sizeof(wire::Run) || runs.size() > wire::kMostRuns) {
    return refuse("malformed", "its offer is damaged");
  }
  if (!runs.empty()) std::memcpy(runs.data(), message.body.data(), message.body.size());
  // The client clears its tally when it learns that the offer is taken.
  const int64_t now = boot_ns();
  std::vector<NamedRollup> missed;
  if (!has_taken_offer_) missed = read_missed_steps(false);
  bool was_read = false;
  const bool taken = take(*offer, runs, [&](int segment, uint64_t segment_bytes) {
    was_read = true;
    return channel_.send(Kind::Taken, bytes_of(wire::Taken{segment_bytes}), segment);
  });
  if (!was_read) return refuse("rings", "its rings are damaged");
  if (!taken) return abandon_offer();
  if (!std::exchange(has_taken_offer_, true)) counted_until_ns_ = now;
  count_missed_steps(std::move(missed));
  std::string stored = bytes_of(wire::Stored{process_->profile.key, process_->identity().id_base});
  if (offer->batch == 0) {
    // The client asked for this itself, as in aco.flush(), unless it is answering a prompt.
    process_->track_of(role_).flush(!prompted_);
    stored += process_->spool->shown;
    if (std::exchange(prompted_, false) && role_ == wire::Role::Steps) {
      process_->open_steps.confirm_until(prompted_ns_);
    }
    registry_.changed.notify_all();
  }
  if (!channel_.send(Kind::Stored, stored)) abandon_offer();
}

void Connection::abandon_offer() {
  // The ends of its open steps will go to its own session.
  if (role_ == wire::Role::Steps && arena_->owner_lives()) process_->open_steps.clear();
  stop_listening();
}

std::vector<NamedRollup> Connection::read_missed_steps(bool with_rings) {
  if (role_ != wire::Role::Steps) return {};
  const auto [tally, buckets] = arena_->missed_steps();
  if (buckets.empty() && !with_rings) return {};
  std::optional<Names> own_names;
  Names& names = process_ ? process_->main.names : own_names.emplace();
  if (!process_) arena_->forget_names();
  RecordBuffer rows;
  RemoteArena::Reading reading = {
      names, {}, process_ ? registry_.name_bytes_left(*process_) : kNameAreaBytes, rows};
  Rollups missed;
  for (const MissedBucket& steps : buckets) {
    if (steps.count == 0 || steps.total_ns < 0 || tally.since_ns <= counted_until_ns_) continue;
    Rollup& rollup = missed.of(arena_->translate(steps.name, reading), names, registry_.limits);
    rollup.add(steps);
    rollup.last_end_ns = boot_ns();
    rollup.first_end_ns = std::min(tally.since_ns, rollup.last_end_ns);
  }
  const int64_t until_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID) + kSecond;
  const auto add_batch = [&, last_tallied = tally.last_batch](auto& offer, auto& runs) {
    if (offer.batch <= std::max(last_tallied, last_batch_)) return;
    rows.clear();
    if (read_clock_ns(CLOCK_THREAD_CPUTIME_ID) < until_ns && arena_->read(runs, reading)) {
      missed.add(rows, names, registry_.limits);
    }
  };
  if (with_rings) arena_->recover(add_batch);
  const Profile profile = process_ ? process_->profile : Profile{0, pid_, uid_, true, greeting_};
  std::vector<NamedRollup> named;
  for (auto& [name, rollup] : missed.take()) {
    named.push_back({profile, std::string(names[name]), std::move(rollup)});
  }
  return named;
}

void Connection::count_missed_steps(std::vector<NamedRollup> missed) {
  for (NamedRollup& rollup : missed) {
    const auto size_bytes = static_cast<double>(rollup.profile.greeting.size());
    user_.cpu_credit_ns -= kRollupCostNs + kRollupByteCostNs * size_bytes;
    registry_.add_rollup(std::move(rollup));
  }
}

bool Connection::count_last_missed_steps(bool with_rings) {
  // A later connection has them.
  if (!token_ || arena_->offered_as() != token_) return true;
  const int64_t began_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
  const std::optional<uint64_t> progress = arena_->progress_at_rest();
  std::vector<NamedRollup> missed;
  if (progress || !with_rings) missed = read_missed_steps(with_rings);
  user_.cpu_credit_ns -= static_cast<double>(read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
  if (with_rings && (!progress || progress != arena_->progress_at_rest())) {
    return ++checks_during_recovery_ > kChecksUntilFrozen;
  }
  count_missed_steps(std::move(missed));
  return true;
}

bool Connection::take(wire::Offer offer, const std::vector<wire::Run>& runs,
                      const Track::Consent& consent) {
  thread_local RecordBuffer rows;
  rows.clear();
  Track& track = process_->track_of(role_);
  RemoteArena::Reading reading = {track.names, process_->identity(),
                                  registry_.name_bytes_left(*process_), rows};
  if (!arena_->read(runs, reading)) return false;
  wire::Omissions& omissions = offer.omissions;
  for (uint64_t& count : omissions.overflowed) count = std::min(count, kLargestCount);
  omissions.invalid = std::min(omissions.invalid, kLargestCount) + reading.invalid;
  omissions.spans_skipped = std::min(omissions.spans_skipped, kLargestCount);
  if (!track.store(rows, omissions, consent)) return false;
  if (offer.batch) last_batch_ = offer.batch;
  process_->observe(role_, rows, omissions);
  registry_.review_steps(*process_);
  registry_.limit_memory();
  return true;
}

void Connection::recover() {
  const int64_t began_ns = read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
  arena_->recover([&](const wire::Offer& offer, const std::vector<wire::Run>& runs) {
    // It died before it could release the last batch that was taken.
    if (offer.batch && offer.batch == last_batch_) return;
    // Its states may claim far more than its user's share would let it send.
    const auto spent_ns = static_cast<double>(read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
    if (spent_ns < user_.cpu_credit_ns + kSecond && take(offer, runs, nullptr)) return;
    wire::Offer lost = offer;
    for (const wire::Run& run : runs) lost.omissions.overflowed[run.table] += run.count;
    take(lost, {}, nullptr);
  });
  user_.cpu_credit_ns -= static_cast<double>(read_clock_ns(CLOCK_THREAD_CPUTIME_ID) - began_ns);
  recovered_ = true;
  // A server that forks for each request ends each child with _exit.
  const bool served_and_left = boot_ns() - opened_ns_ < kLongestSilence && arena_->is_forked() &&
                               process_->open_steps.by_id().empty();
  process_->died |= role_ == wire::Role::Steps && !served_and_left;
}

void Connection::check(int64_t now_ns) {
  if (state_ == State::New || state_ == State::Asking) {
    if (now_ns - opened_ns_ > (listens() ? kLongestSilence : kLongestRequest)) close();
  } else if (state_ != State::Closed) {
    const bool lives = arena_->owner_lives();
    if (lives && state_ == State::Recording) return confirm_open_steps(now_ns);
    const bool is_ours = serves_rings();
    if (is_ours && lives) return;
    // Its session is still being opened.
    if (is_ours && !process_->spool && now_ns - opened_ns_ < kLongestSilence) {
      return stop_listening();
    }
    const bool recovers = is_ours && process_->spool;
    // At once, since the client's next connection may be waiting.
    if (!recovers) arena_->give_up_lease();
    // A dying client's socket can close before its memory, which holds the lease, is freed.
    if (lives && !arena_->link_ended() && arena_->offered_as() == token_ && is_ending(pid_) &&
        ++checks_while_dying_ <= kMostChecksWhileDying) {
      return stop_listening();
    }
    if (!lives || arena_->link_ended()) {
      const bool reads_rings = recovers || arena_->offered_as() == token_;
      if (reads_rings && user_.cpu_credit_ns < -kMostDebtToRecoverNs) return stop_listening();
      if (!count_last_missed_steps(!lives && !recovers)) return stop_listening();
    }
    close();
    if (recovers) recover();
  }
}

bool Connection::serves_rings() const noexcept {
  return token_ && arena_->has_lease() && arena_->served_by() == token_;
}

}  // namespace aco::engine
