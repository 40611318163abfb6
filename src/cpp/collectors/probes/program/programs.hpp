#pragma once

#include <memory>
#include <string>
#include <vector>

#include "base/file.hpp"
#include "collectors/probes/program/libbpf.hpp"
#include "collectors/probes/program/system_call.hpp"
#include "collectors/probes/protocol.hpp"

namespace aco {

// The probes in the kernel, and their attachments. All ends with this object or its descriptors.
class Programs {
 public:
  // Throws, in words for the user, if a needed probe is refused.
  explicit Programs(ProbeLevel level);

  // Throws if the probe is a needed one and is refused.
  void attach(Probe probe);
  void detach_all() noexcept;
  bool attached(Probe probe) const noexcept { return !links_[static_cast<size_t>(probe)].empty(); }
  // Those that this architecture has and the kernel refused, in words. Empty if there are none.
  std::string refusals() const;

  int map(const char* name) const noexcept;
  // A link from which an iterator over tasks can be started. Throws if it is refused.
  Fd link_iterator(const char* program) const;
  // The same for the threads of one process. Empty before Linux 6.1.
  Fd link_iterator(const char* program, int pid) const noexcept;
  size_t ring_bytes() const noexcept { return ring_bytes_; }

 private:
  // Loads all that is not refused. Returns 0 or an error number.
  int load();
  int program(const char* name) const noexcept;

  const ProbeLevel level_;
  const size_t ring_bytes_;
  std::unique_ptr<Libbpf::Object, void (*)(Libbpf::Object*)> object_;
  int refused_[kProbeCount] = {};  // Error numbers.
  std::vector<Fd> links_[kProbeCount];
};

}  // namespace aco
