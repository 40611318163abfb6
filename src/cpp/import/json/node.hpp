#pragma once

#include <cstdint>
#include <string_view>

#include "import/json/numbers.hpp"

namespace aco::json {

constexpr size_t kMaxDepth = 64;
constexpr size_t kMaxValueBytes = 16 << 20;

// The same as ==, but always inlined. For a literal it comes down to comparing a few integers.
[[gnu::always_inline]] inline bool equals(std::string_view text, std::string_view word) noexcept {
  return text.size() == word.size() &&
         (word.empty() || __builtin_memcmp(text.data(), word.data(), word.size()) == 0);
}

// An Atom is a number or a bare word. It stays text until its unit is known, so that a time is
// exact and the `inf` or `nan` that profilers write spoils nothing.
enum class Kind : uint8_t { Absent, Atom, String, Array, Object };

// One value. Its descendants follow it in memory, and all last until the parser's next value.
struct Node {
  std::string_view key;
  // A string without its quotes and escapes; anything else as it was written.
  std::string_view text;
  // This node and its descendants.
  uint32_t count = 1;
  Kind kind = Kind::Absent;

  struct Iterator {
    const Node* node;
    const Node& operator*() const noexcept { return *node; }
    void operator++() noexcept { node += node->count; }
    bool operator!=(Iterator other) const noexcept { return node != other.node; }
  };
  Iterator begin() const noexcept { return {this + 1}; }
  Iterator end() const noexcept { return {this + count}; }

  explicit operator bool() const noexcept { return kind != Kind::Absent; }
  // These give an Absent node where there is no such child.
  const Node& operator[](std::string_view name) const noexcept;
  const Node& at(size_t index) const noexcept;
  const Node& otherwise(const Node& other) const noexcept { return *this ? *this : other; }

  // Profilers write numbers with and without quotes, even within one file.
  int64_t integer() const noexcept { return to_integer(text); }
  double real() const noexcept { return to_real(text); }
};

inline constexpr Node kAbsent = {};

[[gnu::always_inline]] inline const Node& Node::operator[](std::string_view name) const noexcept {
  for (const Node& child : *this) {
    if (equals(child.key, name)) return child;
  }
  return kAbsent;
}

inline const Node& Node::at(size_t index) const noexcept {
  for (const Node& child : *this) {
    if (index-- == 0) return child;
  }
  return kAbsent;
}

inline bool is_space(char byte) noexcept {
  return byte == ' ' || byte == '\n' || byte == '\r' || byte == '\t';
}

}  // namespace aco::json
