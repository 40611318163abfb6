#include "collectors/system/cgroup_memory.hpp"

#include <algorithm>

#include "base/clock.hpp"
#include "collectors/system/proc_file.hpp"

namespace aco {
namespace {

// A process can be moved to another group, and a group be given a limit.
constexpr int64_t kLookForLimitsEvery = 5 * kSecond;
// Version 1 shows "no limit" as nearly 2^63.
constexpr int64_t kNoMemoryLimit = int64_t{1} << 60;

int64_t number_in(const std::string& path) { return number_at(read_file(path).value_or(""), 0); }

// 0 if it has none.
int64_t memory_limit_of(const std::string& folder, bool is_v1) {
  const int64_t limit = number_in(folder + (is_v1 ? "/memory.limit_in_bytes" : "/memory.max"));
  return limit > 0 && limit < kNoMemoryLimit ? limit : 0;
}

// What the kernel cannot take back without swap. Shared memory is on the lists of anonymous pages.
int64_t memory_use_of(const std::string& folder, bool is_v1) {
  int64_t used = number_in(folder + (is_v1 ? "/memory.usage_in_bytes" : "/memory.current"));
  const std::optional<std::string> stat = read_file(folder + "/memory.stat");
  if (used < 0 || !stat) return kNull;
  const auto amount = [&](const char* key) {
    return std::max<int64_t>(number_after(*stat, key), 0);
  };
  if (!is_v1) {
    used -= amount("\nactive_file ") + amount("\ninactive_file ") + amount("\nslab_reclaimable ");
  } else {
    // It does not say how much of the kernel's own memory is cached names of files. Often all is.
    used -= amount("\ntotal_active_file ") + amount("\ntotal_inactive_file ") +
            std::max<int64_t>(number_in(folder + "/memory.kmem.usage_in_bytes"), 0);
  }
  return std::max<int64_t>(used, 0);
}

}  // namespace

void CgroupMemoryReader::find_limited_groups() {
  std::string memberships = read_file(process_folder_ + "/cgroup").value_or("");
  if (memberships != memberships_) all_ = find_cgroups(proc_, memberships, pid_, "memory");
  memberships_ = std::move(memberships);
  limited_.clear();
  for (const std::string& folder : all_.folders) {
    if (memory_limit_of(folder, all_.is_v1)) limited_.push_back(folder);
  }
}

std::optional<CgroupMemoryRecord> CgroupMemoryReader::read(int64_t now_ns) {
  if (now_ns < read_at_ns_) return std::nullopt;
  read_at_ns_ = now_ns + kSecond;
  if (now_ns >= look_at_ns_) {
    look_at_ns_ = now_ns + kLookForLimitsEvery;
    find_limited_groups();
  }
  std::optional<CgroupMemoryRecord> fullest;
  double largest_share = -1;
  for (const std::string& folder : limited_) {
    const int64_t limit = memory_limit_of(folder, all_.is_v1);
    const int64_t used = limit ? memory_use_of(folder, all_.is_v1) : kNull;
    if (used == kNull) continue;
    const double share = static_cast<double>(used) / static_cast<double>(limit);
    if (share <= largest_share) continue;
    largest_share = share;
    fullest = {now_ns, pid_, used, limit};
  }
  return fullest;
}

}  // namespace aco
