#pragma once

#include <map>
#include <vector>

#include "collectors/probes/probes.hpp"
#include "collectors/probes/program/event_ring.hpp"
#include "collectors/probes/program/programs.hpp"

namespace aco {

// The probes as aco-probes holds them. `Probes` stands for this in the host, and describes the
// methods.
class LoadedProbes {
 public:
  using Visitor = Probes::Visitor;

  explicit LoadedProbes(ProbeLevel level);
  void follow(int pid);
  void measure();
  void stop();
  double poll(bool with_readings, const Visitor& visitor);
  bpf::status status() const;
  const Programs& programs() const noexcept { return programs_; }

 private:
  void adopt(int pid);
  void read_threads();
  void read_and_sweep_threads();
  // Appends to the readings.
  void iterate(const Fd& link);
  bpf::reading on_session_clock(bpf::reading reading) const noexcept;

  Programs programs_;
  EventRing ring_;
  Fd adopt_, read_;
  std::map<int, Fd> read_of_process_;  // By pid.
  const int processes_map_, status_map_;
  // The kernel's clock ignores a time namespace.
  const bpf::u64 clock_offset_ns_;
  std::vector<bpf::reading> readings_;
  int64_t sweep_ns_ = 0;
  bpf::u64 swept_ = 0;
};

}  // namespace aco
