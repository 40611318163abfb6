#pragma once

#include <sys/syscall.h>
#include <unistd.h>

#include "base/file.hpp"
#include "collectors/system/proc_file.hpp"

namespace aco::stacks {

// From Linux 6.6, a thread that wakes on a busy CPU waits until the other has used up its slice or
// goes to sleep. A sampler that shares a CPU with the program would then see too many of its
// sleeps. From 6.12, a thread with a shorter slice runs at once. It gets no more CPU time for that.
//
// A seccomp filter may kill for these calls, so they are made only where there is none.
inline void ask_for_prompt_wakes() {
  const std::string status = read_file("/proc/thread-self/status").value_or("");
  if (number_after(status, "\nSeccomp:") != 0) return;
  // The kernel's sched_attr. The policy and the nice value stay as they are.
  struct {
    uint32_t size, policy;
    uint64_t flags;
    int32_t nice;
    uint32_t priority;
    uint64_t slice_ns, deadline_ns, period_ns;
  } attributes = {};
  constexpr uint64_t kShortestSliceNs = 100'000;
  if (syscall(SYS_sched_getattr, 0, &attributes, sizeof attributes, 0) != 0) return;
  attributes.slice_ns = kShortestSliceNs;
  syscall(SYS_sched_setattr, 0, &attributes, 0);
}

}  // namespace aco::stacks
