#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <utility>
#include <vector>

#include "arrow/columns.hpp"

namespace aco {

// Chooses the rows that have the id, and those that overlap the interval. It cannot leave out a row
// of a table that has no times.
struct RowChoice {
  std::optional<std::pair<std::string, int64_t>> id;  // A column's name, and its value.
  std::optional<std::pair<int64_t, int64_t>> during_ns;
};

// One column of a block, as it is stored.
struct PackedColumn {
  uint8_t width;
  bool has_nulls;
  int64_t base;
  const char* codes;
};

// A segment whose frames have been checked. Rows are decoded only when they are asked for. It
// refers to the segment's bytes, which must outlive it.
class Segment {
 public:
  // Passes over damaged frames, and repeats of batches up to `after_batch`, the `last_batch()` of
  // the process's previous segment. The ledger tells how many records that cost.
  // Throws for a segment of a later format.
  Segment(std::string_view bytes, uint64_t after_batch);

  uint64_t last_batch() const noexcept { return last_batch_; }
  // The number of rows of each table that has any, in the order of the tables' ids.
  std::vector<std::pair<std::string, size_t>> row_counts() const;
  // The rows of one table. Without a choice, all of them.
  ColumnTable read(std::string_view table, const RowChoice* choice = nullptr) const;
  // How many rows of all the tables with times overlap an interval.
  size_t count_during(int64_t from_ns, int64_t to_ns) const;

  struct Block {
    size_t rows;
    std::vector<PackedColumn> columns;
  };
  struct DeclaredTable {
    ColumnTable empty;
    std::vector<Block> blocks = {};
    size_t rows = 0;
  };

 private:
  void add_frame(std::string_view payload, bool keep_rows);

  std::unordered_map<int64_t, std::string_view> names_;
  std::map<uint8_t, DeclaredTable> tables_;
  uint64_t last_batch_;
};

}  // namespace aco
