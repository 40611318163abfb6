#pragma once

// What follows the last frame of a full segment: a list of its contents, with which a reader who
// wants only a few rows can pass over it. docs/internals/spool.md has the layout.

#include <array>
#include <map>
#include <string>
#include <tuple>

#include "core/drain/batch.hpp"
#include "core/ring/arena.hpp"

namespace aco {

class SegmentFooter {
 public:
  // Call it for each batch that the segment holds.
  void add(const Batch& batch);
  std::string bytes(const Arena& arena) const;

  // The smallest and largest of some values, without the nulls.
  struct Range {
    int64_t lowest = INT64_MAX, highest = kNull;
  };

 private:
  struct Notes {
    Range times_ns;
    int64_t count = 0;
  };

  uint64_t first_batch_ = 0, last_batch_ = 0;
  std::array<uint64_t, kTableCount> rows_ = {};
  Range times_ns_, step_ids_;
  // By subject, kind and text.
  std::map<std::tuple<NameId, NameId, NameId>, Notes> notes_;
};

}  // namespace aco
