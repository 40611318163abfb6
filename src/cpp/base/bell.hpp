#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>

#include "base/clock.hpp"

namespace aco {

// What one thread sleeps on, and any thread may wake it with, without a lock or a descriptor. It
// works in memory that processes share, where zeros are a valid bell.
class Bell {
 public:
  // Read this first, then look for work, then wait. Acquire: pairs with ring().
  uint32_t count() const noexcept { return count_.load(std::memory_order_acquire); }

  // Returns at that time, or once the bell has rung since `count` was read, or sooner.
  void wait_until(int64_t time_ns, uint32_t count) const noexcept {
    const int64_t left_ns = time_ns - boot_ns();
    if (left_ns <= 0) return;
    const timespec left = {left_ns / kSecond, left_ns % kSecond};
    if (syscall(SYS_futex, &count_, FUTEX_WAIT, count, &left) == 0) return;
    // Where a sandbox refuses the call, the caller polls.
    if (errno != ETIMEDOUT && errno != EAGAIN && errno != EINTR) usleep(10'000);
  }

  // Release: the thread that sees the new count sees the work.
  void ring() noexcept {
    count_.fetch_add(1, std::memory_order_release);
    wake_sleeper_at(this);
  }

  // For a process that may not touch the bell's memory: it cannot fault. A thread that is only
  // about to wait misses it.
  static void wake_sleeper_at(const void* bell) noexcept {
    syscall(SYS_futex, bell, FUTEX_WAKE, 1);
  }

 private:
  std::atomic<uint32_t> count_;
};

}  // namespace aco
