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
#include "collectors/system/proc_file.hpp"

namespace aco::stacks {
namespace {

template <size_t kSize>
bool read_start(int32_t tid, const char* name, char (&text)[kSize]) {
  const Fd file = Fd::open("/proc/self/task/" + std::to_string(tid) + name, O_RDONLY);
  const ssize_t size = file ? pread(file.get(), text, sizeof text - 1, 0) : -1;
  if (size > 0) text[size] = '\0';
  return size > 0;
}

// When the scheduler last charged the thread for CPU time, by that CPU's own clock.
std::optional<int64_t> last_ran_ns(int32_t tid) {
  char text[256];
  char* line = read_start(tid, "/sched", text) ? std::strstr(text, "\nse.exec_start") : nullptr;
  char* figure = line ? std::strchr(line, ':') : nullptr;
  if (!figure) return std::nullopt;
  const int64_t whole_ms = std::strtoll(figure + 1, &figure, 10);
  if (*figure != '.') return std::nullopt;
  return whole_ms * kMillisecond + std::strtoll(figure + 1, nullptr, 10);
}

}  // namespace

int64_t thread_cpu_ns(int32_t tid) noexcept {
  // What pthread_getcpuclockid makes of a tid. It cannot be used on a thread that may have ended.
  const auto clock = static_cast<clockid_t>(~static_cast<uint32_t>(tid) << 3 | 6);
  timespec used;
  return tid > 0 && clock_gettime(clock, &used) == 0 ? used.tv_sec * kSecond + used.tv_nsec : kNull;
}

int64_t own_queued_ns() {
  char text[64];
  const bool is_read = read_start(static_cast<int32_t>(syscall(SYS_gettid)), "/schedstat", text);
  // A kernel that keeps no such figures gives zeros.
  return is_read && number_at(text, 2) > 0 ? number_at(text, 1) : kNull;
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

bool took_cpu_from(int32_t tid, int64_t woke_ns) {
  constexpr int64_t kLongestSwitchNs = 50'000;
  // Reading its CPU clock has the scheduler charge this thread now.
  read_clock_ns(CLOCK_THREAD_CPUTIME_ID);
  const int64_t awake_ns = boot_ns() - woke_ns;
  const auto own_ns = last_ran_ns(static_cast<int32_t>(syscall(SYS_gettid)));
  const auto other_ns = own_ns ? last_ran_ns(tid) : std::nullopt;
  if (!other_ns) return false;
  const int64_t switch_ns = *own_ns - awake_ns - *other_ns;
  return switch_ns > -kLongestSwitchNs / 10 && switch_ns < kLongestSwitchNs;
}

}  // namespace aco::stacks
