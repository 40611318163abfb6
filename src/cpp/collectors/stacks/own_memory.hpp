#pragma once

// Reads this process's memory while other threads change and free it. A bad address gives an error,
// never a fault.
//
// It makes only system calls that the recorder makes anyway. process_vm_readv would be as fast, but
// seccomp filters often kill for it, and a program can put such a filter on all its threads between
// any check and the call.

#include <array>
#include <cstdint>
#include <cstring>
#include <string>

#include "base/file.hpp"

namespace aco::stacks {

using Address = uintptr_t;

inline Address address_of(const void* pointer) noexcept {
  return reinterpret_cast<Address>(pointer);
}

// Not thread-safe.
class OwnMemory {
 public:
  // `scratch_folder` is used if it is on a tmpfs and the process may not open its own memory.
  explicit OwnMemory(std::string scratch_folder) : scratch_folder_(std::move(scratch_folder)) {}
  OwnMemory(const OwnMemory&) = delete;
  ~OwnMemory() { close(); }

  // Call it before each round of reads, since the host may have closed the descriptor. On failure
  // errno says why.
  bool open();
  void close() noexcept;

  bool read(Address address, void* bytes, size_t size_bytes) const noexcept;
  template <typename Value>
  bool read(Address address, Value& value) const noexcept {
    return read(address, &value, sizeof value);
  }
  // 0 if it cannot be read.
  Address word_at(Address address) const noexcept {
    Address word;
    return read(address, word) ? word : 0;
  }

  // Reads whole pages and keeps a few, so that neighbours come from the same moment and one call.
  bool read_paged(Address address, void* bytes, size_t size_bytes) noexcept;
  void forget_pages() noexcept { page_addresses_ = {}; }

 private:
  static constexpr size_t kPageBytes = 4096, kPages = 4;

  Fd open_scratch_file() const;

  const std::string scratch_folder_;
  KeptFd file_;
  int descriptor_ = -1;
  bool uses_scratch_file_ = false;
  std::array<Address, kPages> page_addresses_ = {};
  size_t next_page_ = 0;
  char pages_[kPages][kPageBytes];
};

}  // namespace aco::stacks
