#include "collectors/stacks/thread_activity.hpp"

#include <fcntl.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>
#include <string>

#include "base/clock.hpp"
#include "base/file.hpp"
#include "base/null.hpp"

namespace aco::stacks {
namespace {

bool read_start(int32_t tid, const char* name, char (&text)[128]) {
  const Fd file = Fd::open("/proc/self/task/" + std::to_string(tid) + name, O_RDONLY);
  const ssize_t size = file ? pread(file.get(), text, sizeof text - 1, 0) : -1;
  if (size > 0) text[size] = '\0';
  return size > 0;
}

}  // namespace

int64_t thread_cpu_ns(int32_t tid) noexcept {
  // What pthread_getcpuclockid makes of a tid. It cannot be used on a thread that may have ended.
  const auto clock = static_cast<clockid_t>(~static_cast<uint32_t>(tid) << 3 | 6);
  timespec used;
  return tid > 0 && clock_gettime(clock, &used) == 0 ? used.tv_sec * kSecond + used.tv_nsec : kNull;
}

std::optional<Activity> activity_of(int32_t tid) {
  char text[128];
  // "running", or the number of a system call and its arguments.
  if (read_start(tid, "/syscall", text)) {
    if (text[0] == 'r') return Activity{true, 0};
    char* arguments;
    const bool is_futex = std::strtol(text, &arguments, 10) == SYS_futex;
    return Activity{false, is_futex ? std::strtoul(arguments, nullptr, 16) : 0};
  }
  const char* name_end = read_start(tid, "/stat", text) ? std::strrchr(text, ')') : nullptr;
  if (!name_end) return std::nullopt;
  return Activity{std::strncmp(name_end, ") R", 3) == 0, std::nullopt};
}

}  // namespace aco::stacks
