#pragma once

#include <memory>
#include <unordered_map>
#include <vector>

#include "core/ring/records.hpp"
#include "python/stacks/bytecode.hpp"

namespace aco::stacks {

// A copy of what the sampler needs from a code object.
struct Code {
  // The standard library's functions through which one thread works for another.
  enum class Role : uint8_t {
    None,
    RunsThread,
    RunsPool,
    RunsJob,
    JoinsThread,
    AwaitsJob,
    AwaitsJobs
  };

  // Instructions are counted in units of two bytes.
  int32_t line_at(int32_t instruction) const noexcept;

  int32_t length, first_traceable, locals, flags;
  uint32_t times_freed;
  Role role;
  bool is_standard;  // From the standard library.
  bool is_stream;    // A generator other than an expression, or the runner of an event loop.
  // The instruction at which each line's stretch ends, and that line.
  std::vector<std::pair<int32_t, int32_t>> lines;
  StackFunctionRecord function;
  Bytecode bytecode;
  // The code object and its bare name, which is interned. Other code refers to it by these.
  Address address, name;
};

// Code objects by their address.
class Codes {
 public:
  explicit Codes(const OwnMemory& memory) : memory_(memory) {}

  // Null unless a live code object is there. The result is valid until the next trim().
  const Code* find(Address address);
  void trim();

 private:
  std::unique_ptr<Code> load(Address address) const;

  const OwnMemory& memory_;
  std::unordered_map<Address, std::unique_ptr<Code>> codes_;
  std::vector<std::unique_ptr<Code>> replaced_;
  size_t loaded_bytes_ = 0;
};

}  // namespace aco::stacks
