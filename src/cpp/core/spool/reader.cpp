#include "core/spool/reader.hpp"

#include <algorithm>
#include <array>
#include <cstring>
#include <stdexcept>

#include "base/utf8.hpp"
#include "core/ring/records.hpp"
#include "core/spool/format.hpp"

namespace aco {
namespace {

// Far more than a drain puts in a block. A constant column takes no bytes, so size is no bound.
constexpr uint32_t kMostRowsInBlock = 1 << 20;

struct Malformed {};

class Bytes {
 public:
  explicit Bytes(std::string_view bytes) : rest_(bytes) {}
  bool empty() const noexcept { return rest_.empty(); }

  std::string_view take(size_t count) {
    if (count > rest_.size()) throw Malformed();
    const std::string_view taken = rest_.substr(0, count);
    rest_.remove_prefix(count);
    return taken;
  }
  template <typename T>
  T get() {
    T value;
    std::memcpy(&value, take(sizeof value).data(), sizeof value);
    return value;
  }
  std::string_view text() { return take(get<uint32_t>()); }

 private:
  std::string_view rest_;
};

std::optional<FrameHeader> whole_frame_at(std::string_view bytes) {
  FrameHeader header;
  if (bytes.size() < sizeof header) return std::nullopt;
  std::memcpy(&header, bytes.data(), sizeof header);
  const size_t size = sizeof header + header.payload_bytes;
  if (size > bytes.size() ||
      crc32(bytes.substr(kChecksummedFrom, size - kChecksummedFrom)) != header.checksum) {
    return std::nullopt;
  }
  return header;
}

void declare_table(Bytes& payload, std::map<uint8_t, Segment::DeclaredTable>& tables) {
  const auto id = payload.get<uint8_t>();
  ColumnTable table = {repair_utf8(payload.text()), {}};
  for (auto count = payload.get<uint8_t>(); count > 0; --count) {
    const auto type = payload.get<FieldType>();
    table.columns.push_back({repair_utf8(payload.text()), type == FieldType::Name ? ColumnType::Text
                                                          : type == FieldType::Real
                                                              ? ColumnType::Real
                                                              : ColumnType::Integer});
  }
  tables.try_emplace(id, Segment::DeclaredTable{std::move(table)});
}

Segment::Block take_block(Bytes& payload, size_t columns) {
  Segment::Block block = {payload.get<uint32_t>(), std::vector<PackedColumn>(columns)};
  if (block.rows > kMostRowsInBlock) throw Malformed();
  for (PackedColumn& column : block.columns) {
    column.width = payload.get<uint8_t>();
    column.has_nulls = payload.get<uint8_t>() != 0;
    column.base = payload.get<int64_t>();
    column.codes = payload.take(block.rows * column.width).data();
  }
  return block;
}

template <typename Code>
void unpack_as(const PackedColumn column, size_t rows, int64_t* __restrict values) noexcept {
  const uint64_t bias = static_cast<uint64_t>(column.base) - column.has_nulls;
  const auto code_at = [codes = column.codes](size_t row) {
    Code code;
    std::memcpy(&code, codes + row * sizeof code, sizeof code);
    return code;
  };
  for (size_t row = 0; row < rows; ++row) values[row] = static_cast<int64_t>(bias + code_at(row));
  for (size_t row = 0; column.has_nulls && row < rows; ++row) {
    values[row] = code_at(row) == 0 ? kNull : values[row];
  }
}

void unpack(const Segment::Block& block, size_t index, std::vector<int64_t>& values) {
  const PackedColumn& column = block.columns[index];
  values.resize(block.rows);
  switch (column.width) {
    case 1:
      return unpack_as<uint8_t>(column, block.rows, values.data());
    case 2:
      return unpack_as<uint16_t>(column, block.rows, values.data());
    case 4:
      return unpack_as<uint32_t>(column, block.rows, values.data());
    case 8:
      return unpack_as<uint64_t>(column, block.rows, values.data());
    default:
      std::fill(values.begin(), values.end(), column.has_nulls ? kNull : column.base);
  }
}

// Applies a RowChoice to the blocks of one table.
class Chooser {
 public:
  Chooser(const ColumnTable& table, const RowChoice& choice)
      : choice_(choice),
        id_(choice.id ? place_of(table, choice.id->first) : std::nullopt),
        start_(place_of(table, "start_ns")),
        end_(place_of(table, "end_ns")) {}

  bool has_times() const noexcept { return start_.has_value(); }

  // The numbers of the chosen rows, valid until the next call. The table must have times.
  const std::vector<uint32_t>& rows_of(const Segment::Block& block) {
    rows_.clear();
    // No value is below its column's base, which rules out most blocks that come later.
    const bool by_id = id_ && block.columns[*id_].base <= choice_.id->second;
    const auto [from_ns, to_ns] = choice_.during_ns.value_or(std::pair(kNull, kNull));
    const bool by_time = choice_.during_ns && block.columns[*start_].base <= to_ns;
    if (!by_id && !by_time) return rows_;
    if (by_id) unpack(block, *id_, ids_);
    if (by_time) {
      unpack(block, *start_, starts_);
      unpack(block, end_.value_or(*start_), ends_);
    }
    const int64_t id = by_id ? choice_.id->second : kNull;
    for (uint32_t row = 0; row < block.rows; ++row) {
      if ((by_id && ids_[row] == id) ||
          (by_time && ends_[row] >= from_ns && starts_[row] <= to_ns)) {
        rows_.push_back(row);
      }
    }
    return rows_;
  }

 private:
  static std::optional<size_t> place_of(const ColumnTable& table, std::string_view name) {
    for (size_t index = 0; index < table.columns.size(); ++index) {
      if (table.columns[index].name == name) return index;
    }
    return std::nullopt;
  }

  const RowChoice& choice_;
  const std::optional<size_t> id_, start_, end_;
  std::vector<int64_t> ids_, starts_, ends_;
  std::vector<uint32_t> rows_;
};

// Turns the ids of names into codes of one column's dictionary.
class NameCodes {
 public:
  using Names = std::unordered_map<int64_t, std::string_view>;

  void append(const std::vector<int64_t>& ids, const Names& names, Column& column) {
    for (const int64_t id : ids) {
      Known& known = recent_[static_cast<uint64_t>(id) * 0x9E3779B97F4A7C15 >> 56];
      if (known.id != id) known = {id, code_of(id, names, column.dictionary)};
      column.codes.push_back(known.code);
    }
  }

 private:
  struct Known {
    int64_t id = kNull;
    int32_t code = kNullCode;
  };

  static int32_t code_of(int64_t id, const Names& names, Dictionary& dictionary) {
    if (id == kNull) return kNullCode;
    const auto name = names.find(id);
    return dictionary.intern(name == names.end() ? "(name lost)" : name->second);
  }

  std::array<Known, 256> recent_;
};

}  // namespace

Segment::Segment(std::string_view bytes, uint64_t after_batch) : last_batch_(after_batch) {
  const std::string_view magic(reinterpret_cast<const char*>(&kFrameMagic), sizeof kFrameMagic);
  for (size_t at = bytes.find(magic); at != bytes.npos; at = bytes.find(magic, at)) {
    const std::optional<FrameHeader> header = whole_frame_at(bytes.substr(at));
    if (!header) {
      ++at;
      continue;
    }
    if (header->version > kSpoolVersion) {
      throw std::runtime_error("its format version is " + std::to_string(header->version));
    }
    at += sizeof(FrameHeader);
    try {
      add_frame(bytes.substr(at, header->payload_bytes), header->batch > last_batch_);
    } catch (const Malformed&) {
      // It needs a declaration that was in a damaged frame.
    }
    last_batch_ = std::max(last_batch_, header->batch);
    at += header->payload_bytes;
  }
}

// A repeated frame still declares names and tables that later frames rely on.
void Segment::add_frame(std::string_view bytes, bool keep_rows) {
  for (Bytes payload(bytes); !payload.empty();) {
    const auto section = payload.get<Section>();
    if (section == Section::Name) {
      const auto id = payload.get<NameId>();
      names_[id] = payload.text();
    } else if (section == Section::Schema) {
      declare_table(payload, tables_);
    } else if (section == Section::Block) {
      const auto found = tables_.find(payload.get<uint8_t>());
      if (found == tables_.end()) throw Malformed();
      Block block = take_block(payload, found->second.empty.columns.size());
      if (!keep_rows || block.columns.empty()) continue;
      found->second.rows += block.rows;
      found->second.blocks.push_back(std::move(block));
    } else {
      throw Malformed();
    }
  }
}

std::vector<std::pair<std::string, size_t>> Segment::row_counts() const {
  std::vector<std::pair<std::string, size_t>> counts;
  for (const auto& [id, table] : tables_) {
    if (table.rows) counts.emplace_back(table.empty.name, table.rows);
  }
  return counts;
}

ColumnTable Segment::read(std::string_view name, const RowChoice* choice) const {
  const auto found = std::find_if(tables_.begin(), tables_.end(), [&](const auto& entry) {
    return entry.second.empty.name == name;
  });
  if (found == tables_.end()) return {std::string(name), {}};
  ColumnTable table = found->second.empty;
  std::optional<Chooser> chooser;
  if (choice && !chooser.emplace(table, *choice).has_times()) chooser.reset();
  for (Column& column : table.columns) {
    const size_t rows = chooser ? 0 : found->second.rows;
    column.type == ColumnType::Text ? column.codes.reserve(rows) : column.values.reserve(rows);
  }
  std::vector<NameCodes> codes(table.columns.size());
  std::vector<int64_t> values;
  for (const Block& block : found->second.blocks) {
    const std::vector<uint32_t>* chosen = chooser ? &chooser->rows_of(block) : nullptr;
    if (chosen && chosen->empty()) continue;
    for (size_t index = 0; index < table.columns.size(); ++index) {
      unpack(block, index, values);
      if (chosen) {
        for (size_t row = 0; row < chosen->size(); ++row) values[row] = values[(*chosen)[row]];
        values.resize(chosen->size());
      }
      Column& column = table.columns[index];
      if (column.type == ColumnType::Text) {
        codes[index].append(values, names_, column);
      } else {
        column.values.insert(column.values.end(), values.begin(), values.end());
      }
    }
  }
  return table;
}

size_t Segment::count_during(int64_t from_ns, int64_t to_ns) const {
  const RowChoice choice = {std::nullopt, std::pair(from_ns, to_ns)};
  size_t count = 0;
  for (const auto& [id, table] : tables_) {
    Chooser chooser(table.empty, choice);
    if (!chooser.has_times()) continue;
    for (const Block& block : table.blocks) count += chooser.rows_of(block).size();
  }
  return count;
}

}  // namespace aco
