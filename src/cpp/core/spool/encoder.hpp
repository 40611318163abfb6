#pragma once

#include <functional>
#include <string>
#include <vector>

#include "core/drain/batch.hpp"

namespace aco {

// Turns a batch of records into a frame of columns.
class FrameEncoder {
 public:
  using NameLookup = std::function<std::optional<std::string_view>(NameId)>;

  FrameEncoder(NameLookup name_of, size_t largest_name_id);

  // Forgets which names and tables have been declared.
  void start_segment();
  // The result is valid until the next call.
  std::string_view encode(const Batch& batch);
  // Frees what a large frame took, for an owner of many encoders.
  void trim();

 private:
  template <typename T>
  void put(T value) {
    frame_.append(reinterpret_cast<const char*>(&value), sizeof value);
  }
  void put_text(std::string_view text);
  void declare_table(size_t table);
  void declare_names();
  void declare_texts(size_t record_bytes, const Field& field);
  void put_block(size_t table);
  void find_varying_bits(size_t record_bytes);
  void gather(size_t record_bytes, const Field& field);
  template <typename Value>
  void gather_as(size_t record_bytes, size_t offset, Value null);

  NameLookup name_of_;
  std::string frame_;
  // The block in hand: its records, and a record's worth of the bits that differ between them.
  std::vector<RecordRun> block_;
  uint32_t rows_ = 0;
  std::vector<std::byte> varying_;
  std::vector<int64_t> column_;
  std::vector<int64_t> text_ids_;  // A column for each Text field.
  // Never reset, since start_segment() is also called in the middle of a file.
  uint32_t declared_texts_ = 0;
  std::vector<bool> declared_names_;
  std::array<bool, kTableCount> declared_tables_ = {};
};

}  // namespace aco
