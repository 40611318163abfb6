#pragma once

#include <string>
#include <vector>

#include "base/file.hpp"

namespace aco {

// Starts aco-probes with this end of a socket. Without arguments, the program only tries its
// system calls under the caller's seccomp filters. Returns why it failed, or nothing.
// The host sees neither a child nor a SIGCHLD, unless it adopts orphans.
std::string launch_probes_program(std::vector<std::string> arguments, Fd socket);

}  // namespace aco
