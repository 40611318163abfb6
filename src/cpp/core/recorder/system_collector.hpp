#pragma once

#include <optional>

#include "collectors/system/sampler.hpp"
#include "core/recorder/thread_source.hpp"

namespace aco {

// Writes a recorder's system samples, and decides who describes its threads meanwhile: /proc, the
// thread source, or aco-collect. Not thread-safe.
class SystemCollector {
 public:
  // `source` may be null. It has been opened, and `is_covered` is what it answered.
  SystemCollector(NameTable& names, ThreadSource* source, bool daemon_samples, bool is_covered);

  void watch(int pid);
  // Whether it left the latest sample to aco-collect.
  bool defers_to_daemon() const noexcept { return !sampler_; }
  void take_sample(RingWriter& rings, bool daemon_samples, bool is_last);

 private:
  NameTable& names_;
  ThreadSource* const source_;
  std::optional<SystemSampler> sampler_;  // Empty while the daemon samples this process.
  bool covered_late_ = false;  // So the next row from /proc must not start at the last reading.
};

}  // namespace aco
