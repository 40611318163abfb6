#pragma once

#include <atomic>
#include <functional>
#include <mutex>

#include "core/drain/batch.hpp"
#include "core/link/channel.hpp"
#include "core/link/missed_steps.hpp"
#include "core/link/open_steps.hpp"
#include "core/link/span_budget.hpp"

namespace aco {

struct LinkOptions {
  std::string socket;    // See wire::socket_paths.
  std::string greeting;  // JSON that says what the process is called.
  wire::Role role = wire::Role::Steps;
};

// What aco-collect asks of a recorder's other threads. All accesses are relaxed: each value stands
// alone, and may be noticed late.
struct DaemonTerms {
  // Set while steps and spans have to look at the next three.
  std::atomic<bool> reviews_spans = false;
  std::atomic<uint32_t> span_stride = 1;
  std::atomic<uint32_t> spans_to_time = 0;
  std::atomic<int64_t> span_cost_ns = 0;  // Measured by the program's threads.

  std::atomic<bool> samples_system = false, samples_gpus = false;
  std::atomic<double> budget = 1;
  std::atomic<int64_t> window_until_ns = 0;  // Until then, the budget holds nothing back.
};

// Where aco-collect keeps a process's records.
struct Placement {
  std::string socket, session;
  wire::Stored ids;
};

// A recorder's connection to aco-collect. The recorder stays its arena's only drainer and offers
// each batch, which the daemon copies through a descriptor. So a daemon that stops or dies leaves
// the arena in order. Only placement() is for other threads than the drain's.
class Link {
 public:
  // Connects, without waiting. `stopping` tells when the process wants to exit.
  Link(const Arena& arena, LinkOptions options, DaemonTerms& terms, std::function<bool()> stopping);
  ~Link() { disconnect(); }

  // Waits a bounded time for a daemon that was there at the start, so that it gets every record.
  void await_welcome();
  // Looks for a daemon and reads its messages. True if it wants all that is in the rings.
  bool poll();
  // Whether poll() has something to do already. For later messages, the daemon wakes the drain.
  bool has_news();
  // False if the batch is the caller's to write.
  bool hand_over(const Batch& batch);
  // Once after each welcome: the steps whose beginnings that daemon has not seen. The caller writes
  // those to the rings again.
  OpenSteps::ById take_steps_to_repeat();
  // Tells the daemon that it has been offered everything, and learns the placement.
  void settle() { hand_over(Batch()); }
  // At the recorder's end: a stalled daemon may count the steps that it missed, though the process
  // lives on.
  void end() noexcept { arena_.header().link_ended = 1; }
  void disconnect() noexcept;

  std::optional<Placement> placement() const;

 private:
  void connect();
  bool intact() noexcept;
  // Deals with those that are not answers to an offer.
  std::optional<wire::Message> next_answer();
  void accept_terms(const wire::Terms& terms, const std::string& session);
  bool lost_patience(int64_t since_ns) const;
  // True if the daemon has closed its end.
  bool wait_a_moment();
  bool await_taken(wire::Taken& taken);
  bool await_stored(const Fd& segment, uint64_t segment_bytes);
  void review_spans(int64_t now_ns);

  const Arena& arena_;
  const LinkOptions options_;
  const std::vector<std::string> paths_;
  DaemonTerms& terms_;
  const std::function<bool()> stopping_;

  std::optional<wire::Channel> channel_;
  std::string path_;
  ino_t socket_inode_ = 0;
  uint64_t token_ = 0;
  bool served_ = false, prompted_ = false;
  int64_t connect_at_ns_ = 0;

  MissedSteps missed_;
  OpenSteps open_steps_;
  uint64_t lost_steps_seen_ = 0;
  bool is_newly_served_ = false;
  SpanBudget span_budget_;
  int64_t reviewed_ns_ = 0;
  uint64_t steps_seen_ = 0, spans_seen_ = 0;

  mutable std::mutex placement_mutex_;
  std::optional<Placement> placement_;
};

}  // namespace aco
