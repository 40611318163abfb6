#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <string_view>
#include <tuple>

namespace aco::engine {

// How much work a step had, as far as it says. Steps are compared with those of a similar shape.
struct Shape {
  // The first five are attributes. kRowsMeanwhile is how many times the whole process yielded
  // tokens while the step was open, which grows with the queue and the batch. kStreams is how many
  // steps were taking turns to yield.
  enum Size {
    kTokens,
    kBatchSize,
    kPromptTokens,
    kContextTokens,
    kOutputTokens,
    kItems,
    kRowsMeanwhile,
    kStreams,
    kSizeCount
  };
  static constexpr std::string_view kSizeNames[kSizeCount] = {
      "tokens",        "batch_size", "prompt_tokens",  "context_tokens",
      "output_tokens", "items",      "rows_meanwhile", "streams"};
  using Sizes = std::array<float, kSizeCount>;  // 0 where unknown.
  using Phase = std::array<char, 16>;           // Padded with zeros.

  void set(Size size, double value) noexcept {
    sizes[size] = value >= 0 ? static_cast<float>(std::clamp(value, 1.0, 1e15)) : 0;
  }
  void set_phase(std::string_view text) noexcept {
    phase = {};
    text.copy(phase.data(), phase.size() - 1);
  }
  bool is_plain() const noexcept { return phase[0] == '\0' && sizes == Sizes(); }
  // The smallest shape of its class. There are four classes to each doubling of a size.
  Shape rounded() const noexcept {
    Shape least = *this;
    for (float& size : least.sizes) {
      if (size > 8) size = std::ceil(std::exp2(std::floor(4 * std::log2(size)) / 4));
    }
    return least;
  }
  bool operator<(const Shape& other) const noexcept {
    return std::tie(sizes, phase) < std::tie(other.sizes, other.phase);
  }

  Phase phase = {};
  Sizes sizes = {};
};

}  // namespace aco::engine
