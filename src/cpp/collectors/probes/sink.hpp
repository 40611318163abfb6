#pragma once

#include <map>
#include <unordered_map>

#include "collectors/probes/probes.hpp"
#include "collectors/system/thread_history.hpp"

namespace aco {

// Writes what the probes see into one arena's os_events and thread_events.
class ProbeSink {
 public:
  // `root` and its descendants are traced. `left_out` is a pid that gets no rows, or 0.
  ProbeSink(const std::shared_ptr<Arena>& arena, NameTable& names, int64_t open_ns,
            int64_t period_ns, int root, int left_out);

  int root() const noexcept { return root_; }
  bool has_begun() const noexcept { return start_ns_ != kNull; }
  // When it next wants a reading of every thread.
  int64_t due_ns() const noexcept { return due_ns_; }

  // From Reading on, it reads every thread whether or not that is due.
  enum class Round { Ordinary, Reading, Flush, Last };
  // Around each Probes::poll. Returns whether it wants readings.
  bool begin_round(Probes& probes, int64_t now, Round round);
  void take_reading(const bpf::reading& reading);
  void take_event(ProbeEvent event);
  void take_exit(const bpf::reading& reading);
  void end_round(const Probes& probes);

 private:
  using ThreadKey = std::pair<bpf::u64, bpf::u64>;

  ThreadHistory& advance(const bpf::reading& reading, bool has_ended);
  void write_event(ProbeEvent event, bool unfinished);
  NameId intern_task_name(std::string_view name);
  void note_losses(const bpf::status& status);

  const Arena& arena_;
  NameTable& names_;
  RingWriter rings_;
  const int64_t period_ns_;
  const int root_, left_out_;
  int64_t start_ns_ = kNull, due_ns_, now_ = 0;
  Round round_ = Round::Ordinary;
  bool reads_ = false;
  ThreadRow measured_;  // 0 in each column that the attached probes can give.
  std::map<ThreadKey, ThreadHistory> threads_;
  ThreadRows rows_;
  // In the last round, from when on each thread's events have been written or are too late.
  std::unordered_map<int, bpf::u64> ends_ns_;
  struct KindNames {
    NameId name, reason;
  } kinds_[bpf::kExit] = {};
  std::map<std::string, NameId, std::less<>> task_names_;
  size_t room_ = 0;
  int64_t crowded_out_ = 0;
  bpf::status noted_ = {};
};

}  // namespace aco
