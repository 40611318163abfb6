#pragma once

// The records in the rings. All that is here is made from the declarations in tables.def.

#include <cstddef>
#include <cstdint>
#include <iterator>
#include <string_view>
#include <vector>

#include "base/null.hpp"
#include "core/ring/inline_text.hpp"

namespace aco {

// The id of a step or span is its recorder's ordinal, then this many bits of a count.
constexpr int kIdCountBits = 44;
// The largest `stride` of a StepDeviceRecord.
constexpr int32_t kLongestStride = 1024;

using NameId = uint32_t;
constexpr NameId kNoName = 0;

enum TableTrait : unsigned {
  kNoTraits = 0,
  // It may use the part of the arena that is closed to the others, so that a flood of spans does
  // not cost steps.
  kEssential = 1 << 0,
  // aco-collect keeps it in rolling sessions. Without this, it is kept in incidents only.
  kRolling = 1 << 1,
  // Only aco-collect writes it, and it tries again if the write fails.
  kRollup = 1 << 2,
  // Its real fields are physical readings, so aco-collect makes absurd values null.
  kSensorReadings = 1 << 3,
};

enum class Table : uint8_t {
#define ACO_TABLE(table, ...) table,
#include "core/ring/tables.def"
#undef ACO_TABLE
};

constexpr unsigned kTableTraits[] = {
#define ACO_TABLE(table, Record, name, size_bytes, traits, fields) traits,
#include "core/ring/tables.def"
#undef ACO_TABLE
};
constexpr size_t kTableCount = std::size(kTableTraits);

constexpr size_t index_of(Table table) noexcept { return static_cast<size_t>(table); }

constexpr bool has_trait(size_t table, TableTrait trait) noexcept {
  return kTableTraits[table] & trait;
}

#define I64(field) int64_t field = kNull;
#define I32(field) int32_t field = kNull32;
#define REAL(field) double field = kNullReal;
#define NAME(field) NameId field = kNoName;
#define TEXT(field, size_bytes) InlineText<size_bytes> field = {};
// The encoder reads a record in words of 8 bytes, hence the alignment.
#define ACO_TABLE(table, Record, name, size_bytes, traits, fields) \
  struct alignas(8) Record {                                       \
    static constexpr Table kTable = Table::table;                  \
    fields                                                         \
  };                                                               \
  static_assert(sizeof(Record) == size_bytes);
#include "core/ring/tables.def"
#undef ACO_TABLE
#undef TEXT
#undef NAME
#undef REAL
#undef I32
#undef I64

// The first three are part of the spool format, where the others are an Integer and a Name.
enum class FieldType : uint8_t { Integer, Real, Name, Integer32, Text };

struct Field {
  std::string_view name;
  FieldType type;
  size_t offset;
  size_t text_bytes = 0;  // The size of a Text field.
};

// All that the drain needs to know to turn a table's records into columns.
struct TableLayout {
  std::string_view name;
  size_t record_bytes;
  std::vector<Field> fields;
  // Whether it has a `tid` field. Otherwise the drain adds the thread that wrote the record.
  bool names_its_thread() const noexcept;
};

const TableLayout& layout_of(size_t table);

}  // namespace aco
