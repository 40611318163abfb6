#pragma once

#include "collectors/system/cgroup_memory.hpp"
#include "collectors/system/threads.hpp"

namespace aco {

// One process's part of a system sample.
class ProcessReader {
 public:
  ProcessReader(const std::string& proc, int pid);

  // Sets the process's fields to their running totals. False once the process is gone.
  bool read(SystemRecord& totals, const ThreadRequest& request);
  std::optional<CgroupMemoryRecord> read_memory(int64_t now_ns) { return memory_.read(now_ns); }

 private:
  ProcessReader(const std::string& proc, int pid, const std::string& folder);

  int pid_;
  // For this process, getrusage is finer than /proc, and counts threads that have ended.
  bool is_self_;
  ProcFile stat_, io_, cpu_stat_;
  ThreadTotals threads_;
  CgroupMemoryReader memory_;
};

}  // namespace aco
