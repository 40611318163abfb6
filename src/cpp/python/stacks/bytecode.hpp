#pragma once

// What a function's instructions say of the calls that it can make.

#include <vector>

#include "collectors/stacks/own_memory.hpp"

namespace aco::stacks {

// Instructions are counted in units of two bytes. A frame may point into an instruction's cache,
// which counts as that instruction.
class Bytecode {
 public:
  // An instruction that loads a global, an attribute or a constant, such as a lambda's code.
  struct Mention {
    int32_t instruction;
    bool is_attribute;
    Address object;  // The name or the constant.
  };

  Bytecode() = default;
  Bytecode(const std::vector<uint8_t>& units, const std::vector<Address>& names,
           const std::vector<Address>& constants);

  bool is_return(int32_t instruction) const noexcept { return kind_at(instruction) == Return; }
  // Whether `instruction` calls the function that an earlier one has loaded. For a generator or a
  // coroutine, whether it resumes it: the call that makes one does not run it.
  bool can_run(int32_t instruction, int32_t loaded_at, bool is_generator) const noexcept;
  const std::vector<Mention>& mentions() const noexcept { return mentions_; }
  size_t size_bytes() const noexcept { return kinds_.size() + mentions_.size() * sizeof(Mention); }

 private:
  enum Kind : uint8_t { Other, Return, Call, Attribute, Resume };

  static Kind kind_of(int opcode) noexcept;
  Kind kind_at(int32_t instruction) const noexcept {
    return kinds_[static_cast<size_t>(instruction)];
  }

  std::vector<Kind> kinds_;
  std::vector<Mention> mentions_;
};

}  // namespace aco::stacks
