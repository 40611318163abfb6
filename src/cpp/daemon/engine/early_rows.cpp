#include "daemon/engine/early_rows.hpp"

#include <algorithm>
#include <set>
#include <utility>

namespace aco::engine {
namespace {

// Calls `visit(record, tid, span_id, key)`.
template <typename Visit>
void for_each_early(const Batch& batch, Visit visit) {
  const auto attribute = [&](const auto& row, int64_t tid) {
    if (row.key != kNoName) visit(row, tid, row.span_id, row.key);
  };
  batch.for_each<AttributeRecord>(attribute);
  batch.for_each<LongAttributeRecord>(attribute);
  batch.for_each<TokenRecord>([&](const TokenRecord& token, int64_t tid) {
    if (token.position == 0) visit(token, tid, kNull, kNoName);
  });
}

}  // namespace

void EarlyRow::write_to(RecordBuffer& rows) const {
  std::memcpy(rows.add(index_of(table), 1, tid), record.data(), record.size());
}

std::vector<EarlyRow> EarlyRows::add(const Batch& batch, uint64_t segment) {
  for_each_early(batch, [&](const auto&, int64_t, int64_t span_id, NameId) {
    is_used_ = true;
    is_used_by_spans_ |= span_id != kNull;
  });
  if (!is_used_) return {};
  // Steps and spans are numbered together.
  std::vector<int64_t> ended;
  batch.for_each<StepRecord>([&](auto& step, int64_t) { ended.push_back(step.step_id); });
  if (is_used_by_spans_) {
    batch.for_each<SpanRecord>([&](auto& span, int64_t) { ended.push_back(span.span_id); });
  }
  if (!std::is_sorted(ended.begin(), ended.end())) std::sort(ended.begin(), ended.end());

  for_each_early(batch, [&](const auto& row, int64_t tid, int64_t span_id, NameId key) {
    const int64_t id = span_id == kNull ? row.step_id : span_id;
    if (id == kNull || std::binary_search(ended.begin(), ended.end(), id) ||
        std::binary_search(just_ended_.begin(), just_ended_.end(), id)) {
      return;
    }
    const std::string_view bytes(reinterpret_cast<const char*>(&row), sizeof row);
    keep(id, {segment, row.step_id, tid, row.kTable, key, std::string(bytes)});
  });
  std::vector<EarlyRow> earlier;
  for (const int64_t id : ended) {
    const auto scope = open_.find(id);
    if (scope == open_.end()) continue;
    for (EarlyRow& row : take(scope)) {
      if (row.segment < segment) earlier.push_back(std::move(row));
    }
  }
  if (!ended.empty()) just_ended_ = std::move(ended);
  return earlier;
}

void EarlyRows::keep(int64_t scope_id, EarlyRow row) {
  std::vector<EarlyRow>& rows = open_[scope_id];
  // Rows of one table come in the order in which they were set.
  const auto same = std::find_if(rows.begin(), rows.end(), [&](const EarlyRow& each) {
    return each.key == row.key && each.table == row.table;
  });
  if (same != rows.end()) {
    *same = std::move(row);
    return;
  }
  size_bytes_ += rows.emplace_back(std::move(row)).size_bytes();
  while (size_bytes_ > most_bytes) take(open_.begin());
}

std::vector<EarlyRow> EarlyRows::take(ByScope::iterator scope) {
  std::vector<EarlyRow> rows = std::move(scope->second);
  open_.erase(scope);
  for (const EarlyRow& row : rows) size_bytes_ -= row.size_bytes();
  return rows;
}

void EarlyRows::write_open(RecordBuffer& rows, uint64_t before_segment) const {
  std::set<int64_t> steps;
  rows.for_each<StepBeginRecord>([&](auto& step, int64_t) { steps.insert(step.step_id); });
  for (const auto& [id, own] : open_) {
    for (const EarlyRow& row : own) {
      if (row.segment < before_segment && steps.count(row.step_id)) row.write_to(rows);
    }
  }
}

}  // namespace aco::engine
