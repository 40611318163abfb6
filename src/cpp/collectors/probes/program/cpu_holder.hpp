#pragma once

#include <cstdint>

#include "records.h"

namespace aco {

struct CpuHolder {
  bpf::task_name task;
  int64_t held_ns;  // By all threads of its process, within the turns that were kept.
};

// The process that had the CPU for most of a wait, and of its threads the one that had it longest.
CpuHolder find_cpu_holder(const bpf::contended_event& wait) noexcept;

}  // namespace aco
