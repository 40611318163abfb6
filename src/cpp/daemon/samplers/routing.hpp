#pragma once

#include "daemon/engine/registry.hpp"

namespace aco::engine {

// Gives each row that the daemon's samplers wrote to the process that it is about, and to no other.
class Routing final : public BatchSink {
 public:
  Routing(Registry& registry, const Arena& arena) : registry_(registry), arena_(arena) {}
  bool write(const Batch& batch) override;

 private:
  Registry& registry_;
  const Arena& arena_;
  // Of the other tasks that recent events name, by pid. To read one costs more than a sample.
  std::map<int, std::optional<uid_t>> users_;
  int64_t forget_users_at_ns_ = 0;
};

}  // namespace aco::engine
