#pragma once

// Reads the frames of a thread that may be running, or of a suspended coroutine.

#include "python/stacks/known_stacks.hpp"

namespace aco::stacks {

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
  bool walk(Address thread, Frames& frames);
  // Checks a pass over a thread that was running, or makes one if `frames` is empty. Inner frames
  // that cannot be confirmed are removed. False if none is left.
  bool settle(Address thread, Frames& frames);
  KnownStacks& known() noexcept { return known_; }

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
  Address awaited_by(const Frame& frame, const Header& header, int state);

  OwnMemory& memory_;
  Codes codes_;
  KnownStacks known_;
  std::unordered_map<Address, std::string> type_names_;
};

}  // namespace aco::stacks
