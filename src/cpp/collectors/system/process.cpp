#include "collectors/system/process.hpp"

#include <sys/resource.h>
#include <unistd.h>

#include "base/clock.hpp"
#include "collectors/system/cgroup.hpp"
#include "collectors/system/host.hpp"

namespace aco {
namespace {

void read_own_usage(SystemRecord& totals) noexcept {
  rusage usage;
  if (getrusage(RUSAGE_SELF, &usage) != 0) return;
  totals.cpu_user_ns = usage.ru_utime.tv_sec * kSecond + usage.ru_utime.tv_usec * 1000;
  totals.cpu_system_ns = usage.ru_stime.tv_sec * kSecond + usage.ru_stime.tv_usec * 1000;
  totals.voluntary_switches = usage.ru_nvcsw;
  totals.involuntary_switches = usage.ru_nivcsw;
}

void read_throttling(std::string_view cpu_stat, SystemRecord& totals) noexcept {
  totals.throttled_periods = number_after(cpu_stat, "nr_throttled ");
  const int64_t v1_ns = number_after(cpu_stat, "throttled_time ");
  totals.throttled_ns =
      v1_ns != kNull ? v1_ns : scaled(number_after(cpu_stat, "throttled_usec "), 1000);
}

}  // namespace

ProcessReader::ProcessReader(const std::string& proc, int pid)
    : ProcessReader(proc, pid, proc + "/" + (pid == getpid() ? "self" : std::to_string(pid))) {}

ProcessReader::ProcessReader(const std::string& proc, int pid, const std::string& folder)
    : pid_(pid),
      is_self_(pid == getpid()),
      stat_(folder + "/stat"),
      io_(folder + "/io"),
      cpu_stat_(find_cpu_stat(proc, folder, pid)),
      threads_(proc, folder, is_self_),
      memory_(proc, folder, pid) {}

bool ProcessReader::read(SystemRecord& totals, const ThreadRequest& request) {
  const StatFields stat(stat_.read());
  if (!stat) {
    if (request.rows) threads_.flush(*request.rows);
    return false;
  }
  const std::string name(stat.name());
  totals.pid = pid_;
  totals.minor_faults = stat[10];
  totals.major_faults = stat[12];
  totals.cpu_user_ns = scaled(stat[14], tick_ns());
  totals.cpu_system_ns = scaled(stat[15], tick_ns());
  totals.threads = stat[20];
  // A process that has exited has no memory to measure.
  if (stat.state() != 'Z') totals.rss_bytes = scaled(stat[24], sysconf(_SC_PAGESIZE));
  if (is_self_) read_own_usage(totals);

  const std::string_view io = io_.read();
  totals.read_bytes = number_after(io, "\nread_bytes:");
  totals.write_bytes = number_after(io, "\nwrite_bytes:");
  read_throttling(cpu_stat_.read(), totals);
  threads_.read(totals, name, request);
  return true;
}

}  // namespace aco
