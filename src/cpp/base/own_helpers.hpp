#pragma once

// Processes that `aco record` has started for itself, such as py-spy. They are no part of the
// program that it records. Relaxed: each entry stands alone.

#include <atomic>
#include <cstdint>
#include <iterator>

#include "base/clock.hpp"

namespace aco {

class OwnHelpers {
 public:
  void add(int32_t pid) noexcept {
    Entry& entry = entries_[static_cast<uint32_t>(pid) % std::size(entries_)];
    entry.until_ns.store(boot_ns() + kLongestLife, std::memory_order_relaxed);
    entry.pid.store(pid, std::memory_order_relaxed);
  }
  bool contains(int64_t pid) const noexcept {
    const Entry& entry = entries_[static_cast<uint32_t>(pid) % std::size(entries_)];
    return entry.pid.load(std::memory_order_relaxed) == pid &&
           boot_ns() < entry.until_ns.load(std::memory_order_relaxed);
  }

 private:
  // After this, the pid may be another process's.
  static constexpr int64_t kLongestLife = 30 * kSecond;

  struct Entry {
    std::atomic<int32_t> pid = 0;
    std::atomic<int64_t> until_ns = 0;
  } entries_[4096];
};

inline OwnHelpers own_helpers;

}  // namespace aco
