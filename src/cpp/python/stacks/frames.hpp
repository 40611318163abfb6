#pragma once

// Reads the frames of a thread that may be running, or of a suspended coroutine.

#include <unordered_set>

#include "python/stacks/codes.hpp"

namespace aco::stacks {

struct Frame {
  bool operator==(const Frame& other) const noexcept {
    return address == other.address && code == other.code && instruction == other.instruction;
  }

  Address address;
  const Code* code;
  int32_t instruction;
  bool is_in_generator;  // Or in a coroutine.
  // Of the addresses in its variables, which tells whether a loop has moved on. It is never stored.
  uint64_t variables_hash;
};
// Innermost first.
using Frames = std::vector<Frame>;

struct AwaitChain {
  Frames frames;
  // What the innermost awaits, if that is neither a coroutine nor a generator. Otherwise 0.
  Address awaited = 0;
};

class FrameReader {
 public:
  explicit FrameReader(OwnMemory& memory) : memory_(memory), codes_(memory) {}

  // One pass over a PyThreadState's frames. False if what it met cannot be a stack. The result is
  // exact only if the thread did not run meanwhile.
  bool walk(Address thread, Frames& frames) { return walk(thread, frames, nullptr); }
  // Says that these frames are exact.
  void trust(const Frames& frames);
  // Checks a pass over a thread that was running, and repeats it if need be. False if it stays
  // torn.
  bool settle(Address thread, Frames& frames);

  // Adds a suspended generator or coroutine and all that it awaits, inside the chain's frames so
  // far. False if it is not suspended, or did not stay so.
  bool follow_awaits(Address generator, AwaitChain& chain);
  // Whether the name of the object's type ends so.
  bool has_type(Address object, std::string_view name_end);

  // Frames that were read before this are no longer valid.
  void trim() { codes_.trim(); }

 private:
  static constexpr size_t kLargestHeader = 96;
  struct Header {
    char bytes[kLargestHeader];
  };
  enum class Found { Frame, Nothing, Garbage };

  Found read_frame(Address address, Header& header, Frame& frame);
  // With `known`, it ends a few frames after it has joined those.
  bool walk(Address thread, Frames& frames, const Frames* known);
  bool has_only_known_calls(const Frames& frames) const;
  Address awaited_by(const Frame& frame, const Header& header, int state);

  OwnMemory& memory_;
  Codes codes_;
  // Hashes of a caller, its instruction and its callee, for each call that is known to happen.
  std::unordered_set<int64_t> known_calls_;
  std::unordered_map<Address, std::string> type_names_;
};

}  // namespace aco::stacks
