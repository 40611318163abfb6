#include "collectors/probes/launch.hpp"

#include <dlfcn.h>
#include <linux/capability.h>
#include <sched.h>
#include <signal.h>
#include <spawn.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include <system_error>

#include "collectors/probes/confinement.hpp"
#include "collectors/probes/protocol.hpp"

namespace aco {
namespace {

// These are taken at load time, since dladdr takes the loader's lock, and another thread may be
// changing the environment later. They are never destroyed.
const std::string& program_path = *new std::string([] {
  Dl_info own = {};
  dladdr(reinterpret_cast<void*>(&launch_probes_program), &own);
  const std::string path = own.dli_fname ? own.dli_fname : "";
  return path.substr(0, path.rfind('/') + 1) + "aco-probes";
}());
std::vector<std::string>& environment = *new std::vector<std::string>([] {
  std::vector<std::string> copy;
  for (char** variable = environ; variable && *variable; ++variable) copy.emplace_back(*variable);
  return copy;
}());

std::vector<char*> as_pointers(std::vector<std::string>& texts) {
  std::vector<char*> pointers;
  for (std::string& text : texts) pointers.push_back(text.data());
  pointers.push_back(nullptr);
  return pointers;
}

struct Launch {
  std::vector<char*> arguments, variables;
  int socket;
  bool passes_capabilities;
  int error = ECHILD, status = 0;
};

// Capabilities that came from the interpreter's file would be lost in exec.
void make_capabilities_ambient() {
  __user_cap_header_struct header = {_LINUX_CAPABILITY_VERSION_3, 0};
  __user_cap_data_struct sets[2] = {};
  if (syscall(SYS_capget, &header, sets) != 0) return;
  for (__user_cap_data_struct& half : sets) half.inheritable |= half.permitted;
  syscall(SYS_capset, &header, sets);
  for (const long number : {kCapSysAdmin, kCapPerfmon, kCapBpf}) {
    prctl(PR_CAP_AMBIENT, PR_CAP_AMBIENT_RAISE, number, 0L, 0L);
  }
}

// Runs in a process that shares the caller's memory, while the caller is suspended. It stands
// between the two because a process that has called exec always sends its parent SIGCHLD.
int spawn_and_wait(void* argument) {
  Launch& launch = *static_cast<Launch*>(argument);
  // If the host ignores the signal, there would be no status to wait for.
  signal(SIGCHLD, SIG_DFL);
  if (launch.passes_capabilities) make_capabilities_ambient();
  // By way of another number, since only a copy loses close-on-exec.
  if (launch.socket >= 0) {
    const int copy = dup(launch.socket);
    if (copy != probe_wire::kSocket) dup2(copy, probe_wire::kSocket);
  }
  pid_t pid;
  launch.error = posix_spawn(&pid, launch.arguments[0], nullptr, nullptr, launch.arguments.data(),
                             launch.variables.data());
  if (launch.error == 0) waitpid(pid, &launch.status, 0);
  return 0;
}

}  // namespace

std::string launch_probes_program(std::vector<std::string> arguments, Fd socket) {
  arguments.insert(arguments.begin(), program_path);
  const Confinement own = Confinement::of_this_thread().value_or(Confinement{});
  Launch launch = {as_pointers(arguments), as_pointers(environment), socket.get(),
                   geteuid() != 0 && !own.ambient_capabilities};
  std::vector<char> stack(128 << 10);
  // No handler of the host's may run in a process that shares its memory. The program keeps this
  // mask, so a signal to the host's process group leaves it running for the host's last moments.
  sigset_t all, previous;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &previous);
  const pid_t between =
      clone(spawn_and_wait, stack.data() + stack.size(), CLONE_VM | CLONE_VFORK, &launch);
  if (between < 0) launch.error = errno;
  if (between > 0) waitpid(between, nullptr, __WCLONE);
  pthread_sigmask(SIG_SETMASK, &previous, nullptr);

  if (launch.error == 0 && launch.status == 0) return "";
  if (WIFSIGNALED(launch.status) && WTERMSIG(launch.status) == SIGSYS) {
    return "this process's seccomp filter kills for bpf(), or for another call that the probes "
           "make";
  }
  const int error = launch.error ? launch.error : WEXITSTATUS(launch.status);
  return "cannot run " + program_path + ": " +
         (error ? std::generic_category().message(error) : "it was killed");
}

}  // namespace aco
