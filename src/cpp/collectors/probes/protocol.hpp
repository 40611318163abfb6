#pragma once

// What passes between a process and its aco-probes, over a socket that keeps packets apart. Both
// come from one build. Each Request is answered by any number of Records, then a Reply, in as few
// packets as they fit. The first Reply comes unasked, once the probes are loaded.

#include <cstddef>
#include <cstdint>

#include "records.h"

namespace aco {

enum class ProbeLevel { Totals, EveryEvent };

// Programs that are of use only together. The first two are needed; any other may be refused.
enum class Probe {
  Lineage,
  Scheduler,
  Migrations,
  DeviceIrqs,
  TimerIrqs,
  CallIrqs,
  SoftIrqs,
  Faults,
  FaultTimes
};
constexpr size_t kProbeCount = 9;

// A row of os_events, before its names are interned.
struct ProbeEvent : bpf::event {
  int64_t other_ns;  // Of a wait for a CPU, how long the other task's process had it. Or kNull.
};

namespace probe_wire {

// The socket's descriptor in aco-probes.
constexpr int kSocket = 3;

struct Request {
  enum Kind { Follow, Measure, Stop, Poll, PollWithReadings, Status } kind;
  int pid;
};

// The first field of a Record, and of a Reply.
enum class Kind { Reading, Event, Exit, Reply };

struct Record {
  Kind kind;
  union {
    bpf::reading reading;
    ProbeEvent event;
  };
};
constexpr size_t kRecordsInPacket = 128;

struct Reply {
  Kind kind = Kind::Reply;
  bool has_failed = false;
  bool attached[kProbeCount] = {};
  bpf::status status = {};
  double ring_share = 0;
  int64_t cpu_ns = 0;
  char text[1024] = {};  // Why it failed, or else the probes that were refused.
};

// A Reply takes the room of this many Records.
constexpr size_t kRecordsInReply = (sizeof(Reply) + sizeof(Record) - 1) / sizeof(Record);

}  // namespace probe_wire
}  // namespace aco
