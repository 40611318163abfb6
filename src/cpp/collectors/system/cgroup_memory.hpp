#pragma once

#include <optional>

#include "collectors/system/cgroup.hpp"
#include "core/ring/records.hpp"

namespace aco {

// How near a process's cgroups are to their memory limits.
class CgroupMemoryReader {
 public:
  CgroupMemoryReader(std::string proc, std::string process_folder, int pid)
      : proc_(std::move(proc)), process_folder_(std::move(process_folder)), pid_(pid) {}

  // Of the group that has used the largest share of its limit. Empty if none has a limit, and if
  // the last reading is under a second old, since the kernel works for each.
  std::optional<CgroupMemoryRecord> read(int64_t now_ns);

 private:
  void find_limited_groups();

  std::string proc_, process_folder_;
  int pid_;
  std::string memberships_;
  Cgroups all_;
  std::vector<std::string> limited_;
  int64_t read_at_ns_ = 0, look_at_ns_ = 0;
};

}  // namespace aco
