#pragma once

#include <array>
#include <string>
#include <utility>
#include <vector>

#include "import/traces/output.hpp"

// What rocprofv3 puts in a Perfetto trace, and the rows that it gives.
namespace aco::perfetto {

// The annotations that aco reads. Any other is kept only if it is a counter.
enum class Key : uint8_t {
  BeginNs,
  EndNs,
  Tid,
  CorrelationId,
  Agent,
  SourceAgent,
  TargetAgent,
  Stream,
  OlderStream,
  Queue,
  GridSize,
  WorkgroupSize,
  Registers,
  AccumulationRegisters,
  SharedBytes,
  OlderSharedBytes,
  ScratchBytes,
  OlderScratchBytes,
  CopyBytes,
  Other,
};

Key key_named(std::string_view name) noexcept;

struct Track {
  uint64_t parent = 0;
  int64_t pid = kNull, tid = kNull;
  // The numbers in a name such as `STREAM [" 3 "]` or `COMPUTE AGENT [4] QUEUE [0] (GPU)`.
  int64_t stream = kNull, device = kNull;

  void set_name(std::string_view name) noexcept;
};

// A begin or instant event. It owns its text, since it may outlast its packet.
class Slice {
 public:
  std::string category, name;
  bool has_name = false;
  int64_t start_ns = kNull, end_ns = kNull;
  // The annotations whose values are floats, which only counters are.
  std::vector<std::pair<std::string, double>> counters;

  // Forgets the annotations.
  void clear() noexcept;
  void set(Key key, int64_t value) noexcept;
  void set(Key key, std::string_view text) noexcept;
  bool has(Key key) const noexcept { return present_ >> static_cast<int>(key) & 1; }
  // The first of the two annotations that the slice has. Null if that is no integer.
  int64_t number(Key key, Key otherwise = Key::Other) const noexcept;
  size_t size_bytes() const noexcept;

  // Adds its rows. Returns false if it is of a kind that no table holds, which is then counted.
  bool add_rows(const Track& track, int64_t pid, traces::Output& output) const;

 private:
  int64_t agent(Key key, traces::Output& output) const;
  void add_kernel(traces::DeviceWork work, const Track& track, traces::Output& output) const;

  // Each has a bit for each key.
  uint32_t present_ = 0, numbered_by_type_ = 0;
  std::array<int64_t, static_cast<size_t>(Key::Other)> numbers_ = {};
};

}  // namespace aco::perfetto
