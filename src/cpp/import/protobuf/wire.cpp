#include "import/protobuf/wire.hpp"

#include <endian.h>

#include <algorithm>

namespace aco::protobuf {
namespace {

[[gnu::always_inline]] inline bool read_varint(std::string_view& data, uint64_t& value) noexcept {
  uint64_t sum = 0;
  const size_t most = std::min<size_t>(data.size(), 10);
  for (size_t at = 0; at < most; ++at) {
    const auto byte = static_cast<uint8_t>(data[at]);
    sum |= uint64_t{byte & 0x7Fu} << 7 * at;
    if (byte < 0x80) {
      data.remove_prefix(at + 1);
      value = sum;
      return true;
    }
  }
  return false;
}

[[gnu::always_inline]] inline bool read_head(std::string_view& data, Field& field) noexcept {
  if (!read_varint(data, field.tag) || field.tag < 8 || field.tag > UINT32_MAX) return false;
  const uint64_t type = field.tag & 7;
  if (type == 0 || type == 2) return read_varint(data, field.value);
  // The other types are groups, which no trace has.
  const size_t size_bytes = type == 1 ? 8 : 4;
  if ((type != 1 && type != 5) || data.size() < size_bytes) return false;
  uint64_t bits = 0;
  std::memcpy(&bits, data.data(), size_bytes);
  field.value = le64toh(bits);
  data.remove_prefix(size_bytes);
  return true;
}

}  // namespace

bool take_varint(std::string_view& data, uint64_t& value) noexcept {
  return read_varint(data, value);
}

bool take_head(std::string_view& data, Field& field) noexcept { return read_head(data, field); }

[[gnu::noinline]] bool Fields::next(Field& field) noexcept {
  std::string_view rest = rest_;
  if (!read_head(rest, field)) return false;
  if (field.has_bytes()) {
    if (field.value > rest.size()) return false;
    field.bytes = {rest.data(), field.value};
    rest.remove_prefix(field.value);
  }
  rest_ = rest;
  return true;
}

[[gnu::noinline]] Field find(std::string_view message, uint64_t tag) noexcept {
  Field found, field;
  for (Fields fields(message); fields.next(field);) {
    if (field.tag == tag) found = field;
  }
  return found;
}

}  // namespace aco::protobuf
