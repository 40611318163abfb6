#pragma once

// Text that is held in its record. Unlike a name it uses up nothing, so its values may all differ.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <optional>
#include <string_view>

namespace aco {

// Reads an InlineText of `size_bytes` in all. Another process may have written any bytes there.
inline std::optional<std::string_view> inline_text_at(const void* field,
                                                      size_t size_bytes) noexcept {
  uint16_t code;
  std::memcpy(&code, field, sizeof code);
  if (code == 0) return std::nullopt;
  return std::string_view(static_cast<const char*>(field) + sizeof code,
                          std::min<size_t>(code - 1u, size_bytes - sizeof code));
}

template <size_t kSizeBytes>
struct InlineText {
  static constexpr size_t kCapacity = kSizeBytes - sizeof(uint16_t);

  // Text that does not fit is cut between two characters.
  void assign(std::string_view text) noexcept {
    size_t length = std::min(text.size(), kCapacity);
    while (length > 0 && length < text.size() && (text[length] & 0xC0) == 0x80) --length;
    text.copy(bytes, length);
    length_plus_one = static_cast<uint16_t>(length + 1);
  }
  // Empty if it is null. The bytes need not be valid UTF-8.
  std::optional<std::string_view> text() const noexcept { return inline_text_at(this, kSizeBytes); }

  uint16_t length_plus_one = 0;
  char bytes[kCapacity] = {};
};

}  // namespace aco
