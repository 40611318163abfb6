#pragma once

#include <map>

#include "daemon/engine/record_buffer.hpp"

namespace aco::engine {

// A copy of an attribute, or of a step's first token.
struct EarlyRow {
  uint64_t segment;  // The number of the flight recorder's segment that has the original.
  int64_t step_id, tid;
  Table table;
  NameId key;  // kNoName for a token.
  std::string record;

  size_t size_bytes() const noexcept { return sizeof *this + record.size(); }
  void write_to(RecordBuffer& rows) const;
};

// The rows that describe a step or span, and come before its end. The flight recorder may drop
// their segment while it still has that end.
class EarlyRows {
 public:
  // Takes a batch of that segment. Returns earlier segments' rows of the scopes that end in it.
  std::vector<EarlyRow> add(const Batch& batch, uint64_t segment);
  // Adds the rows from before that segment, of the steps that `rows` has a beginning of.
  void write_open(RecordBuffer& rows, uint64_t before_segment) const;

  size_t size_bytes() const noexcept { return size_bytes_; }
  // Beyond this the oldest are forgotten, since a scope's end may have been dropped.
  size_t most_bytes = 2 << 20;

 private:
  using ByScope = std::map<int64_t, std::vector<EarlyRow>>;
  void keep(int64_t scope_id, EarlyRow row);
  std::vector<EarlyRow> take(ByScope::iterator scope);

  ByScope open_;
  // Sorted. An attribute can be drained one batch after its scope's end.
  std::vector<int64_t> just_ended_;
  size_t size_bytes_ = 0;
  bool is_used_ = false, is_used_by_spans_ = false;
};

}  // namespace aco::engine
