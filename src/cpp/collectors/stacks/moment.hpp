#pragma once

#include <algorithm>
#include <cstdint>

#include "base/null.hpp"

namespace aco::stacks {

// What one sample saw of a thread.
struct Moment {
  // How much of the time since the earlier sample it certainly ran or slept, and did not wait for a
  // CPU or the GIL. kNull if that sample is from before `since_ns`.
  int64_t unhindered_ns(const Moment& earlier, int64_t since_ns) const noexcept {
    if (earlier.at_ns < since_ns || earlier.cpu_ns == kNull || cpu_ns == kNull) return kNull;
    const bool has_slept = is_asleep && earlier.is_asleep && stack_id == earlier.stack_id;
    const int64_t length_ns = at_ns - earlier.at_ns;
    return has_slept ? length_ns : std::clamp<int64_t>(cpu_ns - earlier.cpu_ns, 0, length_ns);
  }

  // The thread's CPU time since the earlier sample, or since it began if there was none.
  int64_t cpu_since(const Moment& earlier) const noexcept {
    return cpu_ns == kNull ? kNull
                           : std::max<int64_t>(cpu_ns - std::max<int64_t>(earlier.cpu_ns, 0), 0);
  }

  int64_t at_ns = 0, cpu_ns = kNull, stack_id = kNull;
  bool is_asleep = false;  // And not for the GIL.
};

}  // namespace aco::stacks
