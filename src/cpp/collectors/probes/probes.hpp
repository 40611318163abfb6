#pragma once

#include <functional>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "collectors/probes/protocol.hpp"

namespace aco {

// Why this process cannot have probes, as far as that shows at a glance. Under a seccomp filter,
// unless they were `asked_for`, it must be known to be safe to start a process.
std::string evident_probes_obstacle(bool asked_for);
// The same, after a trial of the filter.
std::string probes_obstacle(bool asked_for = true);

// One set of probes over any number of processes. It knows nothing of sessions. Not thread-safe.
//
// A program of their own, aco-probes, loads and reads them. So this process never calls bpf(), and
// a seccomp filter that it adds at any moment cannot kill it for that. The program ends with this
// object's descriptor.
class Probes {
 public:
  struct Visitor {
    std::function<void(const bpf::reading&)> reading;
    std::function<void(const ProbeEvent&)> event;
    std::function<void(const bpf::reading&)> exit;
  };

  // Needs an empty probes_obstacle(). Throws, as do the methods, with a reason for the user.
  explicit Probes(ProbeLevel level);

  // Traces this process and its descendants, present and future.
  void follow(int pid) { ask({Request::Follow, pid}); }
  // Until this is called the probes only keep track of who descends from whom.
  void measure() {
    if (!attached(Probe::Scheduler)) ask({Request::Measure, 0});
  }
  // Detaches the probes and forgets every process.
  void stop() { ask({Request::Stop, 0}); }

  // Shows a reading of each thread, if asked to, then all that happened since the last call.
  // Returns the share of the ring that this had taken.
  double poll(bool with_readings, const Visitor& visitor);
  const bpf::status& read_status();

  // These are as of the last call to one of the above.
  const bpf::status& status() const noexcept { return reply_.status; }
  bool attached(Probe probe) const noexcept { return reply_.attached[static_cast<size_t>(probe)]; }
  // Those that this architecture has and the kernel refused, in words. Empty if there are none.
  std::string refusals() const { return reply_.text; }
  int64_t program_cpu_ns() const noexcept { return reply_.cpu_ns; }

 private:
  using Request = probe_wire::Request;

  void ask(Request request, const Visitor& visitor = {});
  void receive(int patience_s, const Visitor& visitor);

  // A process that adopts orphans, such as a container's first, becomes the program's parent.
  struct Adopted {
    ~Adopted();
    int pid = 0;
  } adopted_;
  Fd socket_;
  std::vector<probe_wire::Record> packet_;
  probe_wire::Reply reply_;
};

}  // namespace aco
