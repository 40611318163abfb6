#pragma once

#include <cstdint>
#include <cstring>
#include <string_view>

// Protobuf's wire format, read without a schema and without trusting the bytes.
namespace aco::protobuf {

// A tag holds a field's number and type. Matching both skips a field of an unexpected type.
constexpr uint64_t varint_tag(uint64_t number) noexcept { return number << 3; }
constexpr uint64_t double_tag(uint64_t number) noexcept { return number << 3 | 1; }
constexpr uint64_t bytes_tag(uint64_t number) noexcept { return number << 3 | 2; }

// The most bytes that come before a field's content: two varints.
constexpr size_t kMaxHeadBytes = 20;

struct Field {
  uint64_t tag = 0;
  // A number's bits, or the length of `bytes`.
  uint64_t value = 0;
  std::string_view bytes;

  bool has_bytes() const noexcept { return (tag & 7) == 2; }
  int64_t integer() const noexcept { return static_cast<int64_t>(value); }
  double real() const noexcept {
    double number;
    std::memcpy(&number, &value, sizeof number);
    return number;
  }
};

// Each of these removes what it reads from `data`, and returns false if that is cut off or damaged.
bool take_varint(std::string_view& data, uint64_t& value) noexcept;
// Reads a field, but leaves its `bytes` in `data`, which need not hold them yet.
bool take_head(std::string_view& data, Field& field) noexcept;

// The fields of one message, in their order.
class Fields {
 public:
  explicit Fields(std::string_view message) noexcept : rest_(message) {}

  // Returns false at the end, or at damage.
  bool next(Field& field) noexcept;
  // After the last field: whether the message was sound.
  bool is_sound() const noexcept { return rest_.empty(); }

 private:
  std::string_view rest_;
};

// The message's last field with this tag. If there is none, it is empty and its tag is 0.
Field find(std::string_view message, uint64_t tag) noexcept;

}  // namespace aco::protobuf
