#pragma once

// The interpreter's threads, and what each is doing.

#include <map>

#include "collectors/stacks/moment.hpp"
#include "collectors/stacks/sample_writer.hpp"
#include "python/stacks/contexts.hpp"
#include "python/stacks/jobs.hpp"

namespace aco::stacks {

enum class State { Running, Waiting, Awaiting };

// One reading of a thread, or of a suspended task.
struct Sight {
  // Fills in all that follows from the frames.
  void describe(const Frames& frames, SampleWriter& writer, int64_t now_ns);
  Moment moment(int64_t now_ns) const noexcept {
    return {now_ns, cpu_ns, stack_id, state == State::Waiting && wants_gil != 1};
  }

  int64_t stack_id = kNull;
  State state = State::Waiting;
  int32_t tid = kNull32, wants_gil = kNull32;
  Scope scope;
  Address context = 0;
  int64_t read_ns = 0;  // Just before its frames were read.
  std::vector<Address> generators;
  std::vector<Location> locations;
  Jobs jobs;
  // For telling a stream from a hang.
  uint64_t fingerprint = 0;
  bool is_in_stream = false;
  int64_t cpu_ns = kNull;
};

struct Thread {
  Address address = 0;
  uint64_t id = 0;
  // As of the latest scan: the step whose context it has, and whether it runs a generator.
  uint64_t context_version = UINT64_MAX;
  int64_t step_id = kNull;
  bool runs_generator = false;
  // Its latest reading, which holds for as long as it uses no CPU.
  Sight sight;
  int64_t seen_ns = 0;
  uint64_t checked_round = 0, state_round = 0;
  bool needs_second_look = false;
  // Its CPU time, and when that was last found to have grown.
  int64_t cpu_ns = kNull, ran_ns = 0;
  int64_t covered_ns = 0;          // The end of its latest row.
  Moment sampled;                  // What that row saw.
  int64_t weighed_cpu_ns = kNull;  // Its CPU time at its latest row with weight.
  // The weight of running that was not seen, and the sleep that was seen instead.
  int64_t owed_ns = 0, sleep_stack_id = kNull;
};

class Threads {
 public:
  Threads(OwnMemory& memory, FrameReader& frames, SampleWriter& writer, uint64_t generation)
      : memory_(memory), frames_(frames), writer_(writer), generation_(generation) {}

  // Finds new threads, and notes for which steps the next `most` threads work. References to
  // threads are valid until the next scan.
  void scan(size_t most);
  // The one with that PyThreadState.
  Thread& at(Address address);
  std::map<Address, Thread>& all() noexcept { return threads_; }

  // Null if the thread has no Python frames, or the reading was torn, which is counted. It gives
  // the same reading until forget_readings().
  const Sight* look_at(Thread& thread, int64_t now_ns);
  // A thread that has been woken uses no CPU until it gets one, so a reading that still holds may
  // call it waiting when it is ready to run. This asks the kernel again.
  void update_state(Thread& thread, int64_t now_ns);
  // For the thread of an event loop. `loop_context` is its context between callbacks.
  bool is_in_callback(const Sight& sight, Address loop_context) const noexcept;
  // Updates `ran_ns`, without reading the thread.
  void check_for_running(Thread& thread, int64_t now_ns) const noexcept;
  void forget_readings() noexcept { ++round_; }
  // The PyThreadState that holds the GIL, or 0.
  Address gil_holder() const noexcept;

 private:
  // Returns the next thread in the interpreter's list, or nothing if this one has ended.
  std::optional<Address> update(Thread& thread);
  bool read(Thread& thread, int64_t now_ns);
  void set_state(Thread& thread, bool is_known_to_run);

  OwnMemory& memory_;
  FrameReader& frames_;
  SampleWriter& writer_;
  const uint64_t generation_;
  std::map<Address, Thread> threads_;
  Frames walked_;
  uint64_t newest_id_ = 0, round_ = 0;
  size_t count_when_listed_ = 0;
  Address cursor_ = 0;
};

}  // namespace aco::stacks
