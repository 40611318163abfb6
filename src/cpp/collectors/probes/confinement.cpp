#include "collectors/probes/confinement.hpp"

#include <unistd.h>

#include <charconv>

#include "base/file.hpp"
#include "base/null.hpp"
#include "collectors/system/proc_file.hpp"

namespace aco {
namespace {

std::optional<Confinement> read_confinement(const std::string& process) {
  const std::string status = read_file("/proc/" + process + "/status").value_or("");
  const auto read_set = [&](std::string_view key, uint64_t& set) {
    const size_t line = status.find(key);
    if (line == status.npos) return false;
    std::from_chars(status.data() + line + key.size(), status.data() + status.size(), set, 16);
    return true;
  };
  Confinement found = {0, number_after(status, "\nSeccomp_filters:")};
  if (!read_set("\nCapEff:\t", found.capabilities)) return std::nullopt;
  read_set("\nCapAmb:\t", found.ambient_capabilities);
  // Before Linux 5.9 there is only the mode.
  if (found.filters == kNull) found.filters = number_after(status, "\nSeccomp:") > 0;
  return found;
}

}  // namespace

std::optional<Confinement> Confinement::of_this_thread() { return read_confinement("thread-self"); }

bool was_started_under(const Confinement& confinement) {
  // A container's first process has its parent outside, and the runtime's one filter.
  if (getppid() == 0) return confinement.filters == 1;
  const std::optional<Confinement> parent = read_confinement(std::to_string(getppid()));
  return parent && parent->filters == confinement.filters;
}

}  // namespace aco
