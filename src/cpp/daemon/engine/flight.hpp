#pragma once

#include <deque>

#include "daemon/engine/early_rows.hpp"
#include "daemon/engine/limits.hpp"
#include "daemon/engine/rolling_writer.hpp"

namespace aco::engine {

// What a flight recorder held at one moment. It needs nothing of the engine's any more.
struct Frozen {
  Ledger ledger;
  int64_t start_ns = INT64_MAX;
  std::vector<std::shared_ptr<const std::string>> segments;

  // Throws if that fails.
  void write_to(Spool& spool) const;
};

// The flight recorder: the latest records of every table, as spool segments in memory. It makes
// room by dropping its oldest segment.
class Flight {
 public:
  explicit Flight(const Names& names) : names_(names), encoder_(names.encoder()) {}

  void add(Batch batch, const wire::Omissions& omissions, const Limits& limits);
  // Drops what was added before that time.
  void expire(int64_t time_ns);
  // False if there was nothing to drop.
  bool drop_oldest();
  size_t size_bytes() const noexcept { return size_bytes_; }
  // It has all that was added since then.
  int64_t since_ns() const noexcept {
    return segments_.empty() ? INT64_MAX : segments_.front().first_ns;
  }
  // Adds what dropped segments said of the steps and spans that ended later, and of the steps that
  // `rows` has a beginning of.
  void add_early_rows(RecordBuffer& rows) const;
  // `last` goes after all the rest.
  Frozen freeze(Batch last, int64_t pid, ProcessState state);

  EarlyRows early_rows;

 private:
  struct Segment {
    std::shared_ptr<std::string> bytes;
    int64_t earliest_ns, first_ns, last_ns;
    std::array<uint64_t, kTableCount> rows;
    wire::Omissions omissions;
    // Earlier segments' rows of the steps and spans that end in this one.
    std::vector<EarlyRow> early = {};
    size_t early_bytes = 0;

    size_t size_bytes() const noexcept { return bytes->size() + early_bytes; }
  };
  void seal();

  const Names& names_;
  FrameEncoder encoder_;
  std::deque<Segment> segments_;
  bool latest_is_open_ = false;
  size_t size_bytes_ = 0;
  uint64_t batch_ = 0;
  // Also the number of the oldest one that is left.
  uint64_t dropped_segments_ = 0;
};

}  // namespace aco::engine
