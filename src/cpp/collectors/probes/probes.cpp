#include "collectors/probes/probes.hpp"

#include <poll.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cstring>
#include <stdexcept>

#include "collectors/probes/confinement.hpp"
#include "collectors/probes/launch.hpp"

namespace aco {
namespace {

constexpr int kLoadPatienceS = 120, kPatienceS = 10;

// A thread's filters can only grow, so their number tells whether a trial still holds.
std::atomic<int64_t> filters_tried = 0;

bool is_privileged(uint64_t capabilities) {
  const auto has = [&](int number) { return capabilities >> number & 1; };
  return has(kCapSysAdmin) || (has(kCapBpf) && has(kCapPerfmon));
}

bool needs_trial(const Confinement& own) {
  return own.filters != 0 && own.filters != filters_tried;
}

// A second at a time, so that a pause of the whole container counts as one second.
bool wait_for_packet(const Fd& socket, int patience_s) {
  pollfd wanted = {socket.get(), POLLIN, 0};
  while (patience_s-- > 0) {
    if (::poll(&wanted, 1, 1000) > 0) return true;
  }
  return false;
}

}  // namespace

std::string evident_probes_obstacle(bool asked_for) {
  const std::optional<Confinement> own = Confinement::of_this_thread();
  if (!own) return "the probes need /proc/thread-self/status, to learn what this process may do";
  if (!is_privileged(own->capabilities)) return "the probes need CAP_BPF and CAP_PERFMON, or root";
  if (access("/sys/kernel/btf/vmlinux", R_OK) != 0) {
    return "the probes need the kernel's BTF, and there is no /sys/kernel/btf/vmlinux";
  }
  if (needs_trial(*own) && !asked_for && !was_started_under(*own)) {
    return "this process has a seccomp filter, which may kill it for starting the probes' program; "
           "with ACO_PROBES=true, aco starts that anyway";
  }
  return "";
}

std::string probes_obstacle(bool asked_for) {
  if (std::string obstacle = evident_probes_obstacle(asked_for); !obstacle.empty()) return obstacle;
  const std::optional<Confinement> own = Confinement::of_this_thread();
  if (!own || needs_trial(*own)) {
    if (std::string obstacle = launch_probes_program({}, Fd()); !obstacle.empty()) return obstacle;
    if (own) filters_tried = own->filters;
  }
  return "";
}

Probes::Probes(ProbeLevel level)
    : packet_(probe_wire::kRecordsInPacket + probe_wire::kRecordsInReply) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
    throw_errno("cannot make a socket for", "the probes");
  }
  socket_ = Fd::adopt(ends[0]);
  const std::string problem = launch_probes_program(
      {level == ProbeLevel::Totals ? "totals" : "events", std::to_string(getpid())},
      Fd::adopt(ends[1]));
  if (!problem.empty()) throw std::runtime_error(problem);
  int pid = 0;
  if (wait_for_packet(socket_, kLoadPatienceS) && read(socket_.get(), &pid, sizeof pid) > 0) {
    siginfo_t state;
    if (waitid(P_PID, static_cast<id_t>(pid), &state, WEXITED | WNOHANG | WNOWAIT) == 0) {
      adopted_.pid = pid;
    }
  }
  receive(kLoadPatienceS, {});
}

Probes::Adopted::~Adopted() {
  // The host may have reaped it already, and then the pid is no longer its own.
  if (pid && waitpid(pid, nullptr, WNOHANG) == 0) {
    kill(pid, SIGKILL);
    waitpid(pid, nullptr, 0);
  }
}

double Probes::poll(bool with_readings, const Visitor& visitor) {
  ask({with_readings ? Request::PollWithReadings : Request::Poll, 0}, visitor);
  return reply_.ring_share;
}

const bpf::status& Probes::read_status() {
  ask({Request::Status, 0});
  return status();
}

void Probes::ask(Request request, const Visitor& visitor) {
  // aco's threads block SIGPIPE.
  if (write(socket_.get(), &request, sizeof request) < 0) {
    throw std::runtime_error("aco-probes has ended");
  }
  receive(kPatienceS, visitor);
}

void Probes::receive(int patience_s, const Visitor& visitor) {
  using probe_wire::Kind;
  using probe_wire::Record;
  for (;;) {
    if (!wait_for_packet(socket_, patience_s)) {
      throw std::runtime_error("aco-probes does not answer");
    }
    const ssize_t size = read(socket_.get(), packet_.data(), packet_.size() * sizeof(Record));
    if (size <= 0) throw std::runtime_error("aco-probes has ended");
    for (size_t index = 0; index < static_cast<size_t>(size) / sizeof(Record); ++index) {
      const Record& record = packet_[index];
      if (record.kind == Kind::Reply) {
        std::memcpy(static_cast<void*>(&reply_), &record, sizeof reply_);
        if (reply_.has_failed) throw std::runtime_error(reply_.text);
        return;
      }
      if (record.kind == Kind::Event) {
        visitor.event(record.event);
      } else {
        (record.kind == Kind::Exit ? visitor.exit : visitor.reading)(record.reading);
      }
    }
  }
}

}  // namespace aco
