#include "core/spool/footer.hpp"

#include <algorithm>
#include <cstdio>
#include <cstring>

#include "base/utf8.hpp"
#include "core/spool/format.hpp"

namespace aco {
namespace {

constexpr uint32_t kFooterMagic = 0x494F4341;  // "ACOI"

void widen(SegmentFooter::Range& range, int64_t value) noexcept {
  range.lowest = std::min(range.lowest, value == kNull ? INT64_MAX : value);
  range.highest = std::max(range.highest, value);
}

const Field* field_named(const TableLayout& layout, std::string_view name) noexcept {
  for (const Field& field : layout.fields) {
    if (field.name == name) return &field;
  }
  return nullptr;
}

int64_t value_at(const std::byte* bytes) noexcept {
  int64_t value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

std::string range_as_json(SegmentFooter::Range range) {
  return "[" + std::to_string(range.lowest) + "," + std::to_string(range.highest) + "]";
}

std::string name_as_json(const Arena& arena, NameId id) {
  if (id == kNoName) return "null";
  std::string text = "\"";
  for (const char byte : repair_utf8(arena.name(id).value_or("(name lost)"))) {
    char escaped[8] = {byte};
    if (byte == '"' || byte == '\\' || static_cast<unsigned char>(byte) < 0x20) {
      std::snprintf(escaped, sizeof escaped, "\\u%04x", static_cast<unsigned char>(byte));
    }
    text += escaped;
  }
  return text + '"';
}

}  // namespace

void SegmentFooter::add(const Batch& batch) {
  // Readers pass over a repeat.
  if (batch.number <= last_batch_) return;
  if (first_batch_ == 0) first_batch_ = batch.number;
  last_batch_ = batch.number;
  for (size_t table = 0; table < kTableCount; ++table) {
    if (batch.rows[table] == 0) continue;
    rows_[table] += batch.rows[table];
    const TableLayout& layout = layout_of(table);
    const Field *start = field_named(layout, "start_ns"), *end = field_named(layout, "end_ns");
    const Field* step = field_named(layout, "step_id");
    if (!start) continue;
    // Copies, which the compiler can keep in registers.
    Range times_ns = times_ns_, step_ids = step_ids_;
    const size_t start_at = start->offset, end_at = (end ? end : start)->offset;
    const size_t step_at = step ? step->offset : 0, record_bytes = layout.record_bytes;
    for (const RecordRun& run : batch.runs[table]) {
      const std::byte* record = run.first;
      for (uint32_t left = run.count; left > 0; --left, record += record_bytes) {
        times_ns.lowest = std::min(times_ns.lowest, value_at(record + start_at));
        times_ns.highest = std::max(times_ns.highest, value_at(record + end_at));
        widen(step_ids, value_at(record + step_at));
      }
    }
    times_ns_ = times_ns;
    if (step) step_ids_ = step_ids;
  }
  batch.for_each<NoteRecord>([&](const NoteRecord& note, int64_t) {
    Notes& alike = notes_[{note.subject, note.kind, note.text}];
    widen(alike.times_ns, note.start_ns);
    if (note.count != kNull) __builtin_add_overflow(alike.count, note.count, &alike.count);
  });
}

std::string SegmentFooter::bytes(const Arena& arena) const {
  std::string rows, notes;
  for (size_t table = 0; table < kTableCount; ++table) {
    if (rows_[table] == 0) continue;
    rows += (rows.empty() ? "\"" : ",\"") + std::string(layout_of(table).name) +
            "\":" + std::to_string(rows_[table]);
  }
  for (const auto& [names, alike] : notes_) {
    const auto [subject, kind, text] = names;
    notes += (notes.empty() ? "[" : ",[") + name_as_json(arena, subject) + "," +
             name_as_json(arena, kind) + "," + name_as_json(arena, text) + "," +
             range_as_json(alike.times_ns) + "," + std::to_string(alike.count) + "]";
  }
  std::string footer = "{\"batches\":[" + std::to_string(first_batch_) + "," +
                       std::to_string(last_batch_) + "],\"times_ns\":" + range_as_json(times_ns_) +
                       ",\"step_ids\":" + range_as_json(step_ids_) + ",\"rows\":{" + rows +
                       "},\"notes\":[" + notes + "]}";
  const uint32_t end[] = {static_cast<uint32_t>(footer.size()), crc32(footer), kFooterMagic};
  return footer.append(reinterpret_cast<const char*>(end), sizeof end);
}

}  // namespace aco
