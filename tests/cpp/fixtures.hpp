#pragma once

#include <unistd.h>

#include <algorithm>
#include <cstring>

#include "base/text.hpp"
#include "core/drain/drain.hpp"
#include "core/ring/writer.hpp"
#include "core/spool/reader.hpp"
#include "harness.hpp"

namespace aco {

constexpr size_t kSpans = index_of(Table::Spans);

inline std::shared_ptr<Arena> make_arena(const std::string& folder, size_t pages,
                                         uint64_t max_spool_bytes = 1 << 30) {
  ArenaOrigin origin = {};
  origin.pid = getpid();
  origin.max_spool_bytes = max_spool_bytes;
  return Arena::create(folder, pages * kPageBytes, origin);
}

// Every field follows from the id, so a torn record shows.
inline SpanRecord span_with_id(int64_t id, NameId name = kNoName) {
  return {id * 3, id * 5, id, id % 7 ? id - 1 : kNull, id / 100, name, kNoName};
}

struct CollectingSink final : BatchSink {
  std::vector<int64_t> ids;

  bool write(const Batch& batch) override {
    for (const RecordRun& run : batch.runs[kSpans]) {
      const auto* records = reinterpret_cast<const SpanRecord*>(run.first);
      for (const SpanRecord* record = records; record < records + run.count; ++record) {
        const SpanRecord expected = span_with_id(record->span_id, record->name);
        CHECK(std::memcmp(record, &expected, sizeof expected) == 0);
        ids.push_back(record->span_id);
      }
    }
    return true;
  }
};

inline std::vector<std::string> segments_in(const std::string& folder) {
  std::vector<std::string> paths;
  for (const std::string& name : list_folder(folder)) {
    if (ends_with(name, ".segment")) paths.push_back(folder + "/" + name);
  }
  std::sort(paths.begin(), paths.end());
  return paths;
}

inline const Column& column_named(const ColumnTable& table, std::string_view name) {
  const auto found = std::find_if(table.columns.begin(), table.columns.end(),
                                  [&](const Column& column) { return column.name == name; });
  CHECK(found != table.columns.end());
  return *found;
}

// Reads all the rows of one process's segments, which must come in the order of their names.
class SpoolReader {
 public:
  std::vector<ColumnTable> read(std::string_view bytes) {
    const Segment segment(bytes, last_batch_);
    last_batch_ = segment.last_batch();
    std::vector<ColumnTable> tables;
    for (const auto& [name, rows] : segment.row_counts()) tables.push_back(segment.read(name));
    return tables;
  }

 private:
  uint64_t last_batch_ = 0;
};

inline std::vector<int64_t> spooled_span_ids(const std::string& folder) {
  std::vector<int64_t> ids;
  SpoolReader reader;
  for (const std::string& path : segments_in(folder)) {
    for (const ColumnTable& table : reader.read(*read_file(path))) {
      if (table.name != "spans") continue;
      const std::vector<int64_t>& values = column_named(table, "span_id").values;
      ids.insert(ids.end(), values.begin(), values.end());
    }
  }
  return ids;
}

inline bool is_range(std::vector<int64_t> ids, int64_t first, int64_t end) {
  std::sort(ids.begin(), ids.end());
  int64_t next = first;
  return std::all_of(ids.begin(), ids.end(), [&](int64_t id) { return id == next++; }) &&
         next == end;
}

}  // namespace aco
