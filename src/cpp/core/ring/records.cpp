#include "core/ring/records.hpp"

#include <algorithm>
#include <array>

namespace aco {
namespace {

std::array<TableLayout, kTableCount> describe_tables() {
  std::array<TableLayout, kTableCount> layouts;
#define I64(field) Field{#field, FieldType::Integer, offsetof(Described, field)},
#define I32(field) Field{#field, FieldType::Integer32, offsetof(Described, field)},
#define REAL(field) Field{#field, FieldType::Real, offsetof(Described, field)},
#define NAME(field) Field{#field, FieldType::Name, offsetof(Described, field)},
#define TEXT(field, size) Field{#field, FieldType::Text, offsetof(Described, field), size},
#define ACO_TABLE(table, Record, name, size_bytes, traits, fields)  \
  {                                                                 \
    using Described = Record;                                       \
    layouts[index_of(Table::table)] = {name, size_bytes, {fields}}; \
  }
#include "core/ring/tables.def"
#undef ACO_TABLE
#undef TEXT
#undef NAME
#undef REAL
#undef I32
#undef I64
  return layouts;
}

// Made at load time, since a fork could copy the guard of a local static while it is held, and
// never destroyed, since a drain thread may still run while the process exits.
const auto& kLayouts = *new std::array<TableLayout, kTableCount>(describe_tables());

}  // namespace

bool TableLayout::names_its_thread() const noexcept {
  return std::any_of(fields.begin(), fields.end(), [](auto& field) { return field.name == "tid"; });
}

const TableLayout& layout_of(size_t table) { return kLayouts[table]; }

}  // namespace aco
