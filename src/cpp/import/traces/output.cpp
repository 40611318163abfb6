#include "import/traces/output.hpp"

#include "base/utf8.hpp"

namespace aco::traces {
namespace {

constexpr size_t kBatchRows = 1 << 16;
constexpr size_t kBatchTextBytes = 8 << 20;
// Kinds and notes come from the file, which must not be able to fill the memory with them.
constexpr size_t kMaxKinds = 64;
constexpr size_t kMaxNotes = 1 << 14;
constexpr size_t kMaxLabelBytes = 200;

bool is_large(const ColumnTable& table, size_t rows) {
  size_t text_bytes = 0;
  for (const Column& column : table.columns) text_bytes += column.dictionary.size_bytes();
  return rows >= kBatchRows || text_bytes >= kBatchTextBytes;
}

std::string label(std::string_view text) { return repair_utf8(text.substr(0, kMaxLabelBytes)); }

}  // namespace

Output::Declare& Output::Declare::add(const char* name, ColumnType type) {
  table.columns.push_back({name, type});
  return *this;
}

[[gnu::noinline]] void Output::put(Column& column, size_t row, int64_t value) {
  if (column.values.size() < row) column.values.resize(row, kNull);
  column.values.push_back(value);
}

[[gnu::noinline]] void Output::put(Column& column, size_t row, Text text) {
  std::vector<int32_t>& codes = column.codes;
  // A text often repeats the one before, and comparing is quicker than looking it up.
  const bool repeats = !codes.empty() && column.dictionary[codes.back()] == text;
  const int32_t code = repeats ? codes.back() : column.dictionary.intern(text);
  if (codes.size() < row) codes.resize(row, kNullCode);
  codes.push_back(code);
}

Output::Batch& Output::batch_of(const char* name) {
  for (Batch& batch : batches_) {
    if (batch.name == name) return batch;
  }
  for (Batch& batch : batches_) {
    if (batch.table.name == name) return batch;
  }
  return batches_.emplace_back(Batch{name, {name, {}}});
}

std::vector<ColumnTable> Output::take(bool only_large) {
  std::vector<ColumnTable> taken;
  for (Batch& batch : batches_) {
    if (batch.rows == 0 || (only_large && !is_large(batch.table, batch.rows))) continue;
    ColumnTable& table = taken.emplace_back(ColumnTable{batch.name, {}});
    for (Column& column : batch.table.columns) {
      if (drops_empty_columns && column.size() == 0 && !table.columns.empty()) continue;
      if (column.type == ColumnType::Text) {
        column.codes.resize(batch.rows, kNullCode);
      } else {
        column.values.resize(batch.rows, kNull);
      }
      table.columns.push_back(std::move(column));
    }
    batch.table.columns.clear();
    batch.rows = 0;
  }
  return taken;
}

void Output::leave_out(std::string_view kind, int64_t count) {
  if (const auto known = left_out.find(kind); known != left_out.end()) {
    known->second += count;
  } else if (count) {
    left_out[kind.empty() || left_out.size() >= kMaxKinds ? "other" : label(kind)] += count;
  }
}

void Output::note(std::string_view key, std::string_view value) {
  if (notes.size() < kMaxNotes) notes[label(key)] = label(value);
}

}  // namespace aco::traces
