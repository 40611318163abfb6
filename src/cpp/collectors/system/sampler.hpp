#pragma once

#include <map>
#include <vector>

#include "collectors/system/host.hpp"
#include "collectors/system/process.hpp"

namespace aco {

// Samples the machine and a set of processes. Not thread-safe.
class SystemSampler {
 public:
  explicit SystemSampler(std::string proc = "/proc");

  // The process's first interval starts now. It is forgotten when it is gone.
  void watch(int pid);
  void forget(int pid) { processes_.erase(pid); }
  // A record for each process, covering the time since its last one. Valid until the next call.
  const std::vector<SystemRecord>& sample(bool is_last = false);
  // What that sample found of the processes' cgroups. Most samples leave none.
  const std::vector<CgroupMemoryRecord>& memory_rows() const noexcept { return memory_rows_; }

  // Whether samples also leave rows for single threads, which are the caller's to remove.
  void describe_threads(bool wanted);
  ThreadRows& thread_rows() noexcept { return thread_rows_; }

 private:
  struct Watched {
    ProcessReader reader;
    SystemRecord totals;
  };

  SystemRecord read_host() const noexcept;
  void reopen();

  std::string proc_;
  HostReader host_;
  std::map<int, Watched> processes_;
  std::vector<SystemRecord> records_;
  std::vector<CgroupMemoryRecord> memory_rows_;
  ThreadRows thread_rows_;
  ThreadRequest request_;
};

}  // namespace aco
