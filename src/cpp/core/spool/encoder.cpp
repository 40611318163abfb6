#include "core/spool/encoder.hpp"

#include <algorithm>
#include <cstring>

#include "base/cache.hpp"
#include "core/spool/format.hpp"
#include "core/spool/packing.hpp"

namespace aco {
namespace {

// Each column is a pass over the block, so it has to stay in the cache.
constexpr size_t kRunsInBlock = 32;
constexpr NameId kFirstTextId = 1u << 31;

template <typename Value>
Value load(const std::byte* bytes) noexcept {
  Value value;
  std::memcpy(&value, bytes, sizeof value);
  return value;
}

}  // namespace

FrameEncoder::FrameEncoder(NameLookup name_of, size_t largest_name_id)
    : name_of_(std::move(name_of)), declared_names_(largest_name_id + 1) {}

void FrameEncoder::start_segment() {
  declared_names_.assign(declared_names_.size(), false);
  declared_tables_ = {};
}

std::string_view FrameEncoder::encode(const Batch& batch) {
  frame_.assign(sizeof(FrameHeader), '\0');
  for (size_t table = 0; table < kTableCount; ++table) {
    if (batch.rows[table] == 0) continue;
    declare_table(table);
    const std::vector<RecordRun>& runs = batch.runs[table];
    for (size_t first = 0; first < runs.size(); first += kRunsInBlock) {
      block_.assign(&runs[first], runs.data() + std::min(first + kRunsInBlock, runs.size()));
      put_block(table);
    }
  }

  FrameHeader header = {kFrameMagic, 0, kSpoolVersion,
                        static_cast<uint32_t>(frame_.size() - sizeof header), batch.number};
  std::memcpy(frame_.data(), &header, sizeof header);
  header.checksum = crc32(std::string_view(frame_).substr(kChecksummedFrom));
  std::memcpy(frame_.data(), &header, sizeof header);
  return frame_;
}

void FrameEncoder::trim() {
  constexpr size_t kKeptBytes = 64 << 10;
  if (frame_.capacity() > kKeptBytes) std::string().swap(frame_);
}

void FrameEncoder::put_text(std::string_view text) {
  put(static_cast<uint32_t>(text.size()));
  frame_ += text;
}

void FrameEncoder::declare_table(size_t table) {
  if (std::exchange(declared_tables_[table], true)) return;
  const TableLayout& layout = layout_of(table);
  put(Section::Schema);
  put(static_cast<uint8_t>(table));
  put_text(layout.name);
  put(static_cast<uint8_t>(layout.fields.size() + !layout.names_its_thread()));
  for (const Field& field : layout.fields) {
    put(field.type == FieldType::Integer32 ? FieldType::Integer
        : field.type == FieldType::Text    ? FieldType::Name
                                           : field.type);
    put_text(field.name);
  }
  if (layout.names_its_thread()) return;
  put(FieldType::Integer);
  put_text("tid");
}

void FrameEncoder::declare_names() {
  for (const int64_t value : column_) {
    const auto id = static_cast<size_t>(value);
    if (id >= declared_names_.size() || declared_names_[id]) continue;
    declared_names_[id] = true;
    if (const auto name = name_of_(static_cast<NameId>(id))) {
      put(Section::Name);
      put(static_cast<NameId>(id));
      put_text(*name);
    }
  }
}

// Each text is declared as a name that only this block uses, under an id that no interned name has.
void FrameEncoder::declare_texts(size_t record_bytes, const Field& field) {
  struct {
    std::string_view text;
    NameId id = kNoName;
  } recent[64];
  for (const RecordRun& run : block_) {
    for (uint32_t row = 0; row < run.count; ++row) {
      const auto text =
          inline_text_at(run.first + row * record_bytes + field.offset, field.text_bytes);
      if (!text) {
        text_ids_.push_back(kNull);
        continue;
      }
      auto& known = recent[std::hash<std::string_view>()(*text) % std::size(recent)];
      if (known.id == kNoName || known.text != *text) {
        known = {*text, kFirstTextId | declared_texts_++};
        put(Section::Name);
        put(known.id);
        put_text(*text);
      }
      text_ids_.push_back(known.id);
    }
  }
}

void FrameEncoder::put_block(size_t table) {
  const TableLayout& layout = layout_of(table);
  rows_ = 0;
  for (const RecordRun& run : block_) rows_ += run.count;
  find_varying_bits(layout.record_bytes);
  text_ids_.clear();
  for (const Field& field : layout.fields) {
    if (field.type == FieldType::Text) declare_texts(layout.record_bytes, field);
    if (field.type != FieldType::Name) continue;
    gather(layout.record_bytes, field);
    declare_names();
  }

  put(Section::Block);
  put(static_cast<uint8_t>(table));
  put(rows_);
  const int64_t* text_ids = text_ids_.data();
  for (const Field& field : layout.fields) {
    if (field.type == FieldType::Text) {
      pack_column(std::exchange(text_ids, text_ids + rows_), rows_, frame_);
      continue;
    }
    gather(layout.record_bytes, field);
    pack_column(column_.data(), column_.size(), frame_);
  }
  if (layout.names_its_thread()) return;
  column_.clear();
  for (const RecordRun& run : block_) column_.insert(column_.end(), run.count, run.tid);
  pack_column(column_.data(), column_.size(), frame_);
}

// One pass in the order of memory, which also brings the block into the cache.
void FrameEncoder::find_varying_bits(size_t record_bytes) {
  varying_.assign(record_bytes, std::byte{0});
  std::byte* __restrict const varying = varying_.data();
  const std::byte* const first = block_.front().first;
  for (const RecordRun& run : block_) {
    // Another core wrote them, and the loop below would wait for one line at a time.
    for (size_t at = 0; at < run.count * record_bytes; at += kCacheLineBytes) {
      __builtin_prefetch(run.first + at);
    }
    for (size_t word = 0; word < record_bytes; word += sizeof(uint64_t)) {
      const auto reference = load<uint64_t>(first + word);
      auto bits = load<uint64_t>(varying + word);
      for (uint32_t row = 0; row < run.count; ++row) {
        bits |= load<uint64_t>(run.first + row * record_bytes + word) ^ reference;
      }
      std::memcpy(varying + word, &bits, sizeof bits);
    }
  }
}

void FrameEncoder::gather(size_t record_bytes, const Field& field) {
  if (field.type == FieldType::Name) return gather_as(record_bytes, field.offset, kNoName);
  if (field.type == FieldType::Integer32) return gather_as(record_bytes, field.offset, kNull32);
  gather_as(record_bytes, field.offset, kNull);
}

// Gathers only the first value if all are equal, as they are in half of a kernel's fields.
template <typename Value>
void FrameEncoder::gather_as(size_t record_bytes, size_t offset, Value null) {
  const auto widened = [null](const std::byte* in) -> int64_t {
    const auto value = load<Value>(in);
    return value == null ? kNull : value;
  };
  if (load<Value>(varying_.data() + offset) == 0) {
    return column_.assign(1, widened(block_.front().first + offset));
  }
  column_.resize(rows_);
  int64_t* out = column_.data();
  for (const RecordRun& run : block_) {
    const std::byte* in = run.first + offset;
    for (uint32_t left = run.count; left > 0; --left, in += record_bytes) *out++ = widened(in);
  }
}

}  // namespace aco
