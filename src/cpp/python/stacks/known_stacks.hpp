#pragma once

// Tells the stacks that a program really has from those that only seem to exist, because the thread
// moved on between the reading of one frame and the next. See docs/internals/stacks.md.

#include <functional>

#include "python/stacks/codes.hpp"

namespace aco::stacks {

struct Frame {
  Address address;
  const Code* code;
  int32_t instruction, line;
  bool is_in_generator;  // Or in a coroutine.
  // Of the addresses in its variables, which tells whether a loop has moved on. It is never stored.
  uint64_t variables_hash;
  Address first_variable;  // Such as `self`. It is never stored either.
};
// Innermost first.
using Frames = std::vector<Frame>;

// A path is a function with all its callers and their lines.
class KnownStacks {
 public:
  // Says that these frames are exact.
  void add(const Frames& frames);
  bool has(const Frames& frames);
  // How many of the innermost frames may be torn. `read_again` reads the same stack anew, and
  // returns false if what it met was no stack.
  size_t count_unconfirmed(const Frames& frames, const std::function<bool(Frames&)>& read_again);

 private:
  // Fills in `paths_`, and returns how many of the outermost are confirmed.
  size_t look_up(const Frames& frames);

  // By a path's hash: the readings that agreed with it, less those that did not.
  std::unordered_map<int64_t, int> scores_;
  std::vector<int64_t> paths_;  // Outermost first.
};

}  // namespace aco::stacks
