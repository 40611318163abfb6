#include "collectors/system/cgroup.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "collectors/system/proc_file.hpp"

namespace aco {
namespace {

using Words = std::vector<std::string_view>;

Words split(std::string_view text, char separator) {
  Words words;
  for (size_t start = 0; start <= text.size();) {
    const size_t end = std::min(text.find(separator, start), text.size());
    words.push_back(text.substr(start, end - start));
    start = end + 1;
  }
  return words;
}

bool lists(std::string_view controllers, std::string_view controller) {
  const Words names = split(controllers, ',');
  return std::find(names.begin(), names.end(), controller) != names.end();
}

struct Group {
  std::string path;
  bool is_v1 = false;
};

// Lines are "<id>:<controllers>:<path>". On a hybrid host the v1 controller is the one in force.
Group find_group(std::string_view memberships, std::string_view controller) {
  Group group;
  for (const std::string_view line : split(memberships, '\n')) {
    const Words parts = split(line, ':');
    if (parts.size() < 3) continue;
    const std::string path(line.substr(parts[0].size() + parts[1].size() + 2));
    if (lists(parts[1], controller)) return {path, true};
    if (parts[1].empty()) group.path = path;
  }
  return group;
}

bool has_quota(const std::string& folder, bool is_v1) {
  const auto quota = read_file(folder + (is_v1 ? "/cpu.cfs_quota_us" : "/cpu.max"));
  return quota && number_at(*quota, 0) > 0;
}

// The kernel gives a group's path, and that of a mount's root, from the root of the reader's cgroup
// namespace: first "/.." for each level up, then the way down. See cgroup_namespaces(7).
struct RelativePath {
  explicit RelativePath(std::string_view path) {
    for (; path == "/.." || starts_with(path, "/../"); path.remove_prefix(3)) ++levels_up;
    down = path == "/" ? "" : path;
  }

  size_t levels_up = 0;
  std::string down;
};

// The group that holds `pid` and is at `down` from some folder `depth` levels below `folder`.
std::string search(const std::string& folder, size_t depth, const std::string& down,
                   std::string_view pid) {
  if (depth == 0) {
    const std::string members = read_file(folder + down + "/cgroup.procs").value_or("");
    const Words pids = split(members, '\n');
    return std::find(pids.begin(), pids.end(), pid) != pids.end() ? folder + down : "";
  }
  for (const std::string& name : list_folder(folder)) {
    std::string found = search(folder + "/" + name, depth - 1, down, pid);
    if (!found.empty()) return found;
  }
  return "";
}

// The group's folder, or nothing if it is not in the part of the tree that is mounted there.
std::string folder_in(const std::string& mount, const RelativePath& root, const RelativePath& group,
                      std::string_view pid) {
  if (root.levels_up == group.levels_up) {
    const bool is_below = starts_with(group.down + "/", root.down + "/");
    return is_below ? mount + group.down.substr(root.down.size()) : "";
  }
  if (root.levels_up < group.levels_up || !root.down.empty()) return "";
  // The kernel does not name the groups between the mount's root and the namespace's.
  return search(mount, root.levels_up - group.levels_up, group.down, pid);
}

}  // namespace

Cgroups find_cgroups(const std::string& proc, std::string_view memberships, int pid,
                     std::string_view controller) {
  const Group group = find_group(memberships, controller);
  if (group.path.empty()) return {};
  const std::string mounts = read_file(proc + "/self/mountinfo").value_or("");
  for (const std::string_view line : split(mounts, '\n')) {
    // "<id> <parent> <device> <root> <mount point> ... - <type> <source> <options>"
    const Words fields = split(line, ' ');
    if (fields.size() < 10) continue;
    const std::string_view type = fields[fields.size() - 3];
    if (group.is_v1 ? type != "cgroup" || !lists(fields.back(), controller) : type != "cgroup2") {
      continue;
    }
    const std::string mount(fields[4]);
    std::string folder =
        folder_in(mount, RelativePath(fields[3]), RelativePath(group.path), std::to_string(pid));
    if (folder.empty()) continue;
    Cgroups found = {{}, group.is_v1};
    while (folder.size() >= mount.size()) {
      found.folders.push_back(folder);
      const size_t slash = folder.rfind('/');
      if (slash == folder.npos) break;
      folder.resize(slash);
    }
    return found;
  }
  return {};
}

std::string find_cpu_stat(const std::string& proc, const std::string& process_folder, int pid) {
  const Cgroups groups =
      find_cgroups(proc, read_file(process_folder + "/cgroup").value_or(""), pid, "cpu");
  for (const std::string& folder : groups.folders) {
    if (has_quota(folder, groups.is_v1)) return folder + "/cpu.stat";
  }
  return groups.folders.empty() ? "" : groups.folders.front() + "/cpu.stat";
}

}  // namespace aco
