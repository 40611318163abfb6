#include "export/rows.hpp"

#include <charconv>
#include <cstring>
#include <stdexcept>

namespace aco::exporting {
namespace {

// No number takes more, and a prefix up to this size is copied in one move.
constexpr size_t kNumberBytes = 32, kShortPrefixBytes = 15;
constexpr size_t kEscapeBytes = 6;
constexpr char kHexDigits[] = "0123456789abcdef";

char* put_varint(char* out, uint64_t value) {
  for (; value >= 0x80; value >>= 7) *out++ = static_cast<char>(value | 0x80);
  *out++ = static_cast<char>(value);
  return out;
}

char* put_microseconds(char* out, uint64_t time_ns) {
  out = std::to_chars(out, out + kNumberBytes, time_ns / 1000).ptr;
  uint64_t rest = time_ns % 1000;
  if (rest != 0) *out++ = '.';
  for (; rest != 0; rest = rest % 100 * 10) *out++ = static_cast<char>('0' + rest / 100);
  return out;
}

char* put_json_string(char* out, std::string_view text) {
  constexpr std::string_view kSpecial = "\"\\\b\f\n\r\t", kLetters = "\"\\bfnrt";
  *out++ = '"';
  for (const char& byte : text) {
    const auto code = static_cast<unsigned char>(byte);
    if (code >= 0x20 && byte != '"' && byte != '\\') {
      *out++ = byte;
      continue;
    }
    *out++ = '\\';
    const size_t special = kSpecial.find(byte);
    // Perfetto 52 takes \\" for an escaped quote, and then refuses the whole file.
    if (special != kSpecial.npos && !(byte == '\\' && &byte == &text.back())) {
      *out++ = kLetters[special];
    } else {
      for (const char digit : {'u', '0', '0', kHexDigits[code >> 4], kHexDigits[code & 15]}) {
        *out++ = digit;
      }
    }
  }
  *out++ = '"';
  return out;
}

std::string_view text_of(const Instruction& instruction, size_t row) {
  const auto begin = static_cast<size_t>(instruction.values[row]);
  const auto end = static_cast<size_t>(instruction.ends[row]);
  if (begin > end || end > instruction.text.size()) throw std::invalid_argument("a bad range");
  return {instruction.text.data() + begin, end - begin};
}

}  // namespace

RowTemplate::RowTemplate(std::vector<Instruction> instructions)
    : instructions_(std::move(instructions)) {
  size_t left = instructions_.size();
  for (Instruction& instruction : instructions_) {
    if (instruction.skipped > --left) throw std::invalid_argument("a skip past the end");
    most_bytes_ += instruction.prefix.size() + kNumberBytes;
    instruction.prefix.reserve(kShortPrefixBytes);
  }
}

void RowWriter::write(const RowTemplate& row_template, size_t row) {
  const size_t most_bytes = row_template.most_bytes_;
  char* out = reserve(buffer_.data() + size_, most_bytes);
  const Instruction* next = row_template.instructions_.data();
  for (const Instruction* last = next + row_template.instructions_.size(); next != last; ++next) {
    const size_t prefix_bytes = next->prefix.size();
    if (prefix_bytes <= kShortPrefixBytes) {
      std::memcpy(out, next->prefix.data(), kShortPrefixBytes + 1);
    } else {
      std::memcpy(out, next->prefix.data(), prefix_bytes);
    }
    out += prefix_bytes;
    const auto value = [&] { return static_cast<uint64_t>(next->values[row]); };
    switch (next->operation) {
      case Operation::kNothing:
        break;
      case Operation::kVarint:
        out = put_varint(out, value());
        break;
      case Operation::kFixed:
        static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__);
        std::memcpy(out, next->values + row, sizeof(int64_t));
        out += sizeof(int64_t);
        break;
      case Operation::kDecimal:
        out = std::to_chars(out, out + kNumberBytes, next->values[row]).ptr;
        break;
      case Operation::kMicroseconds:
        out = put_microseconds(out, value());
        break;
      case Operation::kHexadecimal: {
        const uint64_t bits = value();
        for (int shift = 60; shift >= 0; shift -= 4) *out++ = kHexDigits[bits >> shift & 15];
        break;
      }
      case Operation::kCopy:
        if (const std::string_view text = text_of(*next, row); !text.empty()) {
          out = reserve(out, text.size() + most_bytes);
          std::memcpy(out, text.data(), text.size());
          out += text.size();
        }
        break;
      case Operation::kJsonString: {
        const std::string_view text = text_of(*next, row);
        out = put_json_string(reserve(out, kEscapeBytes * text.size() + most_bytes), text);
        break;
      }
      case Operation::kOpenSized:
        open_.push_back(static_cast<size_t>(out++ - buffer_.data()));
        break;
      case Operation::kCloseSized:
        out = close_sized(out);
        break;
      case Operation::kComma:
        if (out[-1] != '{' && out[-1] != '[' && out[-1] != ',') *out++ = ',';
        break;
      case Operation::kWhen:
        if (!next->flags[row]) next += next->skipped;
        break;
    }
  }
  size_ = static_cast<size_t>(out - buffer_.data());
}

void RowWriter::discard_finished() {
  if (!open_.empty()) return;
  buffer_[0] = buffer_[size_ - 1];
  size_ = 1;
}

inline char* RowWriter::reserve(char* end, size_t size_bytes) {
  const auto used = static_cast<size_t>(end - buffer_.data());
  if (used + size_bytes > buffer_.size()) buffer_.resize(2 * used + size_bytes);
  return buffer_.data() + used;
}

inline char* RowWriter::close_sized(char* end) {
  if (open_.empty()) throw std::invalid_argument("no length is open");
  char* const place = buffer_.data() + open_.back();
  open_.pop_back();
  const auto size_bytes = static_cast<size_t>(end - place - 1);
  size_t added = 0;
  for (size_t rest = size_bytes >> 7; rest != 0; rest >>= 7) ++added;
  if (added != 0) std::memmove(place + 1 + added, place + 1, size_bytes);
  put_varint(place, size_bytes);
  return end + added;
}

}  // namespace aco::exporting
