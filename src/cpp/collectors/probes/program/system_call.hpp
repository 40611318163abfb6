#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include <cstdint>
#include <initializer_list>

namespace aco {

// bpf(2). The attributes are given as 64-bit words, since the headers that aco is built with may be
// older than the commands. Of two 32-bit attributes in a word, the first is the low half.
inline int call_bpf(int command, std::initializer_list<uint64_t> attributes) noexcept {
  return static_cast<int>(syscall(SYS_bpf, command, attributes.begin(), attributes.size() * 8));
}

inline uint64_t word(const void* pointer) noexcept { return reinterpret_cast<uintptr_t>(pointer); }
inline uint64_t word(int low, int high = 0) noexcept {
  return static_cast<uint32_t>(low) | uint64_t{static_cast<uint32_t>(high)} << 32;
}

enum BpfCommand {
  kMapLookup = 1,
  kMapUpdate = 2,
  kMapDelete = 3,
  kMapNextKey = 4,
  kOpenTracepoint = 17,
  kCreateLink = 28,
  kCreateIterator = 33
};

}  // namespace aco
