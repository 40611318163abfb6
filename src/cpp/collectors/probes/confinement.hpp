#pragma once

// What the kernel lets the calling thread do. It is read from /proc, since a seccomp filter may
// kill the process for any unusual system call, even one that only asks.

#include <cstdint>
#include <optional>
#include <string>

namespace aco {

// Older headers lack the last two.
constexpr int kCapSysAdmin = 21, kCapPerfmon = 38, kCapBpf = 39;

struct Confinement {
  // Empty if /proc cannot be read.
  static std::optional<Confinement> of_this_thread();

  uint64_t capabilities;  // The effective set.
  int64_t filters;        // Of seccomp's.
  uint64_t ambient_capabilities = 0;
};

// Whether it is safe to start a process under these filters, because the process itself was started
// under them, as in a container. Those of systemd or of the program itself come after its fork.
bool was_started_under(const Confinement& confinement);

}  // namespace aco
