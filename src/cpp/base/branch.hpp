#pragma once

namespace aco {

// Has the compiler lay out the other case as straight code.
[[gnu::always_inline]] constexpr bool rarely(bool condition) noexcept {
  return __builtin_expect(condition, 0);
}

}  // namespace aco
