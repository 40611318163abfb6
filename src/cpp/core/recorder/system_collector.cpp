#include "core/recorder/system_collector.hpp"

#include <unistd.h>

namespace aco {

SystemCollector::SystemCollector(NameTable& names, ThreadSource* source, bool daemon_samples,
                                 bool is_covered)
    : names_(names), source_(source) {
  if (!daemon_samples) sampler_.emplace().describe_threads(!is_covered);
}

void SystemCollector::watch(int pid) {
  if (sampler_) sampler_->watch(pid);
}

void SystemCollector::take_sample(RingWriter& rings, bool daemon_samples, bool is_last) {
  if (daemon_samples) {
    if (sampler_ && source_) source_->suspend();
    return sampler_.reset();
  }
  // The daemon has only just stopped, so the first interval starts now.
  if (!sampler_) return sampler_.emplace().watch(getpid());

  using Coverage = ThreadSource::Coverage;
  const Coverage coverage = source_ ? source_->poll(rings) : Coverage::None;
  const bool hands_over = coverage == Coverage::Offered && !is_last;
  sampler_->describe_threads(!std::exchange(covered_late_, false) && coverage != Coverage::Covered);
  for (const SystemRecord& record : sampler_->sample(is_last || hands_over)) rings.write(record);
  for (const CgroupMemoryRecord& record : sampler_->memory_rows()) rings.write(record);
  // Another process's probes may have begun meanwhile, and rows must not overlap.
  if (source_ && coverage == Coverage::None && source_->poll(rings) == Coverage::Covered) {
    sampler_->thread_rows().clear();
    covered_late_ = true;
  }
  write_thread_rows(sampler_->thread_rows(), "proc", names_, rings);
  if (hands_over) source_->accept_offer();
}

}  // namespace aco
