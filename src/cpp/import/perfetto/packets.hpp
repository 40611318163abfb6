#pragma once

#include <memory>
#include <unordered_map>

#include "import/perfetto/slice.hpp"
#include "import/protobuf/wire.hpp"

namespace aco::perfetto {

// The fields of a TracePacket that aco reads. Those that the packet lacks have the tag 0.
struct Packet {
  protobuf::Field timestamp, sequence, defaults, interned;
  // A track event, a track's descriptor, a clock snapshot, statistics, or compressed packets.
  protobuf::Field data;
  uint64_t clock_id = 0;
  bool clears_state = false;

  // Returns false if it is damaged.
  bool parse(std::string_view bytes) noexcept;
  // "zlib", "zstd", or null if it does not hold compressed packets.
  const char* compression() const noexcept;
};

// Follows a trace's packets in order, and adds the rows of each slice once it is complete.
class Packets {
 public:
  explicit Packets(traces::Output& output) : output_(output) {}

  // Returns false if the packet is damaged. Throws LimitError.
  bool take(const Packet& packet);

  // The number of slices that gave rows.
  int64_t added() const noexcept { return added_; }
  // The number of slices that began and have not ended.
  int64_t unfinished() const noexcept { return unfinished_; }

 private:
  static constexpr uint64_t kRealtime = 1, kBoottime = 6;

  // How to convert one of a snapshot's clocks to boot time.
  struct Clock {
    uint64_t unit_ns, offset_ns, value;
    bool is_incremental;
  };
  struct Name {
    std::string text;
    Key key;
  };
  enum Interned { Categories, EventNames, AnnotationNames, AnnotationValues, kInternedKinds };
  // The state of one writer. Its packets leave out whatever its earlier packets have said.
  struct Sequence {
    std::unordered_map<uint64_t, Name> interned[kInternedKinds];
    std::unordered_map<uint64_t, Clock> clocks;
    uint64_t clock_id = kBoottime, track = 0;
    size_t held_bytes = 0;

    const Name* find(Interned kind, uint64_t id) const noexcept;
    // Also advances the packet's clock, if that is incremental.
    int64_t boot_time_ns(const Packet& packet) noexcept;
  };
  struct Lane : Track {
    // The slices that have begun. Null stands for one that was already added, because its begin
    // event gave its end too.
    std::vector<std::unique_ptr<Slice>> open;
  };

  Sequence& sequence_of(const Packet& packet);
  Lane& lane_of(uint64_t uuid);
  bool take_interned(Sequence& sequence, std::string_view data);
  bool take_clocks(Sequence& sequence, std::string_view snapshot);
  bool take_track(std::string_view descriptor);
  void take_statistics(std::string_view statistics);
  bool take_event(const Sequence& sequence, std::string_view event, int64_t time_ns);
  bool take_annotation(const Sequence& sequence, std::string_view annotation);
  void end_slice(Lane& lane, int64_t time_ns);
  void add(const Slice& slice, const Lane& lane);
  // Counts memory that the file makes the reader hold, and refuses too much.
  void hold(size_t size_bytes);

  traces::Output& output_;
  std::unordered_map<uint64_t, Sequence> sequences_;
  std::unordered_map<uint64_t, Lane> lanes_;
  // The event that is being read.
  Slice slice_;
  size_t held_bytes_ = 0;
  int64_t added_ = 0, unfinished_ = 0;
};

}  // namespace aco::perfetto
