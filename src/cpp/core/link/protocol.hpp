#pragma once

// What passes between a recorder and aco-collect. See docs/internals/engine.md.

#include <cstdint>

#include "core/ring/layout.hpp"

namespace aco::wire {

constexpr uint32_t kMagic = 0x574F4341;  // "ACOW"
// Version 2 differs only in having more tables, so the daemon serves both.
constexpr uint16_t kVersion = 2, kOldestVersion = 1;
constexpr size_t kMostBodyBytes = 16 << 10;

// Append, never renumber. The first three come from clients.
enum class Kind : uint16_t {
  Hello = 1,  // A Hello, then the greeting. The arena's descriptor comes with it.
  Offer,      // An Offer, then its runs.
  Request,    // JSON.
  Terms,      // A Terms, then the session's path. The first is the welcome.
  Refusal,    // Why, in words.
  Taken,      // A Taken. A descriptor of the segment comes with it, if there is one.
  Stored,     // A Stored, then the session's path.
  Prompt,     // Asks for all that is in the rings.
  Window,     // A Window.
  Reply,      // Nothing but the descriptor of a file that holds the answer.
};

struct Header {
  uint32_t magic;
  uint16_t version;
  Kind kind;
  uint32_t body_bytes;
};
static_assert(sizeof(Header) == 12);

enum class Role : uint64_t { Steps, Kernels };

struct Hello {
  uint64_t token;  // What the arena's `served_by` holds while this connection drains it.
  Role role;
  int64_t pid;  // As the client sees it.
  uint64_t pid_namespace;
  int64_t now_ns;
};

struct Terms {
  double budget;  // The share of the time that this recorder's optional detail may cost.
  uint32_t samples_system, samples_gpus;
};

// What a recorder could not put in its rings, since its last offer.
struct Omissions {
  uint64_t overflowed[kTableSlots];
  uint64_t invalid, spans_skipped;
};

struct Offer {
  uint64_t batch;  // 0, with no runs, says that all before it has been offered.
  Omissions omissions;
};

struct Run {
  uint64_t offset;  // From the arena's first page.
  int64_t tid;
  uint32_t table, count;
};
constexpr size_t kMostRuns = 512;
static_assert(sizeof(Offer) + kMostRuns * sizeof(Run) <= kMostBodyBytes);

struct Taken {
  uint64_t segment_bytes;  // The size that the segment has once the batch is in it.
};

struct Stored {
  uint64_t process_key;
  int64_t id_base;  // Takes the place of the ordinal in the ids of steps and spans.
};

struct Window {
  int64_t duration_ns;
};

}  // namespace aco::wire
