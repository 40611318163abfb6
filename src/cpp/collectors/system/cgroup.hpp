#pragma once

#include <string>
#include <vector>

namespace aco {

struct Cgroups {
  std::vector<std::string> folders;  // The process's own first, and then each above it.
  bool is_v1 = false;
};

// A process's groups of one controller. `memberships` is its file `cgroup` under /proc.
Cgroups find_cgroups(const std::string& proc, std::string_view memberships, int pid,
                     std::string_view controller);

// The cpu.stat file that counts a process's throttling, under cgroup v1 or v2: that of the nearest
// group above it that has a quota, or else of its own. Empty when it has no CPU controller, or
// when no mount holds its group, as for another container's if the host's tree is not mounted.
std::string find_cpu_stat(const std::string& proc, const std::string& process_folder, int pid);

}  // namespace aco
