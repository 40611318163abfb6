// Encodes rows of columns as protobuf or JSON, by following a list of instructions for each row.
//
// It knows no file format: present/export/templates.py builds the instructions.

#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace aco::exporting {

// The order is that of `Operation` in templates.py.
enum class Operation {
  kNothing,
  kVarint,
  // Eight bytes, least significant first.
  kFixed,
  kDecimal,
  // Nanoseconds, written as microseconds with up to three decimals.
  kMicroseconds,
  kHexadecimal,
  // The bytes of `text` from `values[row]` up to `ends[row]`: as they are, or as a JSON string.
  kCopy,
  kJsonString,
  // Protobuf's length of what is written between these two. They may be in different rows.
  kOpenSized,
  kCloseSized,
  // A comma, unless it would come first, or after a comma or the start of an object or list.
  kComma,
  // Skips the next `skipped` instructions unless `flags[row]` is set.
  kWhen,
};

// The caller owns the columns, which have an entry for each row.
struct Instruction {
  // Written before the operation.
  std::string prefix;
  Operation operation = Operation::kNothing;
  const int64_t* values = nullptr;
  const int64_t* ends = nullptr;
  const uint8_t* flags = nullptr;
  std::string_view text;
  size_t skipped = 0;
};

class RowTemplate {
 public:
  // Throws std::invalid_argument if an instruction skips past the last one.
  explicit RowTemplate(std::vector<Instruction> instructions);

 private:
  friend class RowWriter;
  std::vector<Instruction> instructions_;
  // The most that a row can need, apart from its texts.
  size_t most_bytes_ = 0;
};

class RowWriter {
 public:
  // Throws std::invalid_argument for a range outside its text, or a kCloseSized too many.
  void write(const RowTemplate& row_template, size_t row);
  // What has been written. It is empty while a length is still unknown.
  std::string_view finished() const { return {buffer_.data() + 1, open_.empty() ? size_ - 1 : 0}; }
  // Forgets what `finished` returns.
  void discard_finished();

 private:
  char* reserve(char* end, size_t size_bytes);
  char* close_sized(char* end);

  // The first byte is the last one that was discarded, which kComma may look at.
  std::vector<char> buffer_{'['};
  size_t size_ = 1;
  // Where each unknown length goes. One byte is kept for it.
  std::vector<size_t> open_;
};

}  // namespace aco::exporting
