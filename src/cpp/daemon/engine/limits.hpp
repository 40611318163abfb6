#pragma once

#include <string>
#include <vector>

#include "base/clock.hpp"

namespace aco::engine {

// The engine's settings. docs/internals/engine.md explains them, and daemon/engine/types.py has the
// defaults.
struct Limits {
  int64_t flight_ns = 0;
  size_t flight_bytes = 0, memory_bytes = 0;
  double overhead_budget = 1;
  double outlier_factor = 0;
  int64_t outlier_min_ns = 0;
  size_t outlier_warmup = 0;
  size_t user_connections = 0;
  double user_cpu = 0, user_bytes_per_s = 0;
  // The `step:` patterns of the SLA, narrowest first.
  std::vector<std::string> step_patterns = {};
  int64_t hang_ns = 8 * kSecond;
  bool samples_system = false, samples_gpus = false;
};

}  // namespace aco::engine
