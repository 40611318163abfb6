// aco-probes: loads and reads the eBPF probes for the process that started it.
//
//   aco-probes totals|events PID   Serves that process, until it closes their socket. PID is only
//                                  there for people to see.
//   aco-probes                     Tries the system calls that this takes.
//
// Its exit status is an error number.

#include <fcntl.h>
#include <linux/perf_event.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstring>
#include <stdexcept>

#include "base/clock.hpp"
#include "collectors/probes/program/loaded_probes.hpp"

namespace aco::probe_wire {
namespace {

constexpr long kCloseRange = 436;

// Makes each unusual system call of the probes, of libbpf and of the host's thread, with arguments
// that make it fail. A seccomp filter that kills for one of them kills this program.
void try_system_calls() {
  // A filter can tell commands apart.
  constexpr long kBpfCommands = 40;
  for (long command = 0; command < kBpfCommands; ++command) syscall(SYS_bpf, command, 1L, 8L);
  syscall(SYS_perf_event_open, 1L, -1L, 0L, -1L, PERF_FLAG_FD_CLOEXEC);
  syscall(SYS_ioctl, -1L, PERF_EVENT_IOC_SET_BPF, -1L);
  syscall(kCloseRange, 1L, 0L, 2L);
  syscall(SYS_memfd_create, 1L, 0L);
  syscall(SYS_socketpair, -1L, 0L, 0L, 0L);
  syscall(SYS_waitid, -1L, 0L, 0L, 0L, 0L);
  // libbpf raises this limit on kernels before 5.11.
  rlimit locked;
  if (getrlimit(RLIMIT_MEMLOCK, &locked) == 0) setrlimit(RLIMIT_MEMLOCK, &locked);
}

// Lets go of the host's descriptors and folder, so that no pipe or mount waits for this program.
void leave_the_host() {
  const int nowhere = open("/dev/null", O_RDWR);
  for (int standard = 0; standard < kSocket; ++standard) dup2(nowhere, standard);
  syscall(kCloseRange, kSocket + 1L, ~0u, 0L);
  [[maybe_unused]] const int ignored = chdir("/");
}

void send(const void* packet, size_t size_bytes) {
  if (write(kSocket, packet, size_bytes) < 0) _exit(0);
}

// What has yet to be sent. The last records go with the reply, so that the host wakes only once.
Record packet[kRecordsInPacket + kRecordsInReply];
size_t packet_records = 0;

void send_packet() { send(packet, sizeof(Record) * std::exchange(packet_records, 0)); }

double add_records(LoadedProbes& probes, bool with_readings) {
  const auto next = [](Kind kind) -> Record& {
    if (packet_records == kRecordsInPacket) send_packet();
    packet[packet_records].kind = kind;
    return packet[packet_records++];
  };
  return probes.poll(with_readings,
                     {[&](const auto& taken) { next(Kind::Reading).reading = taken; },
                      [&](const auto& event) { next(Kind::Event).event = event; },
                      [&](const auto& last) { next(Kind::Exit).reading = last; }});
}

void send_reply(Reply reply, const std::string& text) {
  reply.cpu_ns = read_clock_ns(CLOCK_PROCESS_CPUTIME_ID);
  text.copy(reply.text, sizeof reply.text - 1);
  std::memcpy(static_cast<void*>(packet + packet_records), &reply, sizeof reply);
  packet_records += kRecordsInReply;
  send_packet();
}

void serve(ProbeLevel level) {
  LoadedProbes probes(level);
  Request request = {Request::Status, 0};
  do {
    Reply reply;
    switch (request.kind) {
      case Request::Follow:
        probes.follow(request.pid);
        break;
      case Request::Measure:
        probes.measure();
        break;
      case Request::Stop:
        probes.stop();
        break;
      case Request::Poll:
      case Request::PollWithReadings:
        reply.ring_share = add_records(probes, request.kind == Request::PollWithReadings);
        break;
      case Request::Status:
        break;
    }
    for (size_t probe = 0; probe < kProbeCount; ++probe) {
      reply.attached[probe] = probes.programs().attached(static_cast<Probe>(probe));
    }
    reply.status = probes.status();
    send_reply(reply, probes.programs().refusals());
  } while (read(kSocket, &request, sizeof request) == sizeof request);
}

}  // namespace
}  // namespace aco::probe_wire

int main(int count, char** arguments) {
  using namespace aco::probe_wire;
  // No core file is left if it is killed.
  prctl(PR_SET_DUMPABLE, 0);
  if (count < 2) return try_system_calls(), 0;
  // An orphan, so that the host's wait() never sees it.
  if (const pid_t child = fork()) return child < 0 ? errno : 0;
  leave_the_host();
  const int pid = getpid();
  send(&pid, sizeof pid);
  try {
    const bool totals = std::string_view(arguments[1]) == "totals";
    serve(totals ? aco::ProbeLevel::Totals : aco::ProbeLevel::EveryEvent);
  } catch (const std::exception& error) {
    send_reply({Kind::Reply, true}, error.what());
  }
  return 0;
}
