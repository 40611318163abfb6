// The fields' numbers are those of Perfetto's perfetto_trace.proto.

#include "import/perfetto/packets.hpp"

#include "import/limit_error.hpp"
#include "import/traces/vocabulary.hpp"

namespace aco::perfetto {
namespace {

using protobuf::bytes_tag;
using protobuf::double_tag;
using protobuf::Field;
using protobuf::Fields;
using protobuf::find;
using protobuf::varint_tag;

constexpr uint64_t kClockSnapshot = bytes_tag(6), kTrackEvent = bytes_tag(11),
                   kTraceStats = bytes_tag(35), kZlibPackets = bytes_tag(50),
                   kTrackDescriptor = bytes_tag(60), kZstdPackets = bytes_tag(133);
constexpr uint64_t kSliceBegin = 1, kSliceEnd = 2, kInstant = 3, kCounterSample = 4;

constexpr size_t kMaxHeldBytes = 512 << 20;
// Each counter copies its name, which the file need only refer to. An event past these is damaged.
constexpr size_t kMaxCounters = 1 << 16, kMaxCounterNameBytes = 1024;
// About what an entry of a hash table takes, beside its value.
constexpr size_t kEntryBytes = 48;
// A process is its threads' parent, and a damaged track can be its own.
constexpr int kMaxAncestors = 64;

int64_t signed_or_null(uint64_t value) noexcept {
  return value > INT64_MAX ? kNull : static_cast<int64_t>(value);
}

}  // namespace

bool Packet::parse(std::string_view bytes) noexcept {
  Fields fields(bytes);
  for (Field field; fields.next(field);) {
    switch (field.tag) {
      case varint_tag(8):
        timestamp = field;
        break;
      case varint_tag(10):
        sequence = field;
        break;
      case bytes_tag(12):
        interned = field;
        break;
      case varint_tag(13):  // sequence_flags
      case varint_tag(41):  // incremental_state_cleared
        clears_state |= field.value & 1;
        break;
      case varint_tag(58):
        clock_id = field.value;
        break;
      case bytes_tag(59):
        defaults = field;
        break;
      case kClockSnapshot:
      case kTrackEvent:
      case kTraceStats:
      case kZlibPackets:
      case kTrackDescriptor:
      case kZstdPackets:
        data = field;
    }
  }
  return fields.is_sound();
}

const char* Packet::compression() const noexcept {
  return data.tag == kZlibPackets ? "zlib" : data.tag == kZstdPackets ? "zstd" : nullptr;
}

const Packets::Name* Packets::Sequence::find(Interned kind, uint64_t id) const noexcept {
  const auto found = interned[kind].find(id);
  return found == interned[kind].end() ? nullptr : &found->second;
}

int64_t Packets::Sequence::boot_time_ns(const Packet& packet) noexcept {
  if (!packet.timestamp.tag) return kNull;
  const uint64_t id = packet.clock_id ? packet.clock_id : clock_id;
  const auto found = clocks.find(id);
  if (found == clocks.end())
    return id == kBoottime ? signed_or_null(packet.timestamp.value) : kNull;
  Clock& clock = found->second;
  clock.value = packet.timestamp.value + (clock.is_incremental ? clock.value : 0);
  return signed_or_null(clock.value * clock.unit_ns + clock.offset_ns);
}

bool Packets::take(const Packet& packet) {
  Sequence& sequence = sequence_of(packet);
  if (packet.defaults.tag) {
    const uint64_t clock_id = find(packet.defaults.bytes, varint_tag(58)).value;
    sequence.clock_id = clock_id ? clock_id : kBoottime;
    sequence.track = find(find(packet.defaults.bytes, bytes_tag(11)).bytes, varint_tag(11)).value;
  }
  if (packet.interned.tag && !take_interned(sequence, packet.interned.bytes)) return false;
  const Field& data = packet.data;
  if (data.tag == kClockSnapshot && !take_clocks(sequence, data.bytes)) return false;
  // Every packet moves an incremental clock.
  const int64_t time_ns = sequence.boot_time_ns(packet);
  if (data.tag == kTrackEvent) return take_event(sequence, data.bytes, time_ns);
  if (data.tag == kTrackDescriptor) return take_track(data.bytes);
  if (data.tag == kTraceStats) take_statistics(data.bytes);
  return true;
}

Packets::Sequence& Packets::sequence_of(const Packet& packet) {
  const auto [entry, is_new] = sequences_.try_emplace(packet.sequence.value);
  if (is_new) hold(kEntryBytes + sizeof(Sequence));
  if (packet.clears_state) {
    held_bytes_ -= entry->second.held_bytes;
    entry->second = {};
  }
  return entry->second;
}

Packets::Lane& Packets::lane_of(uint64_t uuid) {
  const auto [entry, is_new] = lanes_.try_emplace(uuid);
  if (is_new) hold(kEntryBytes + sizeof(Lane));
  return entry->second;
}

bool Packets::take_interned(Sequence& sequence, std::string_view data) {
  constexpr uint64_t kTags[kInternedKinds] = {bytes_tag(1), bytes_tag(2), bytes_tag(3),
                                              bytes_tag(29)};
  Fields entries(data);
  for (Field entry; entries.next(entry);) {
    for (int kind = 0; kind < kInternedKinds; ++kind) {
      if (entry.tag != kTags[kind]) continue;
      const std::string_view text = find(entry.bytes, bytes_tag(2)).bytes;
      const size_t size_bytes = kEntryBytes + sizeof(Name) + text.size();
      hold(size_bytes);
      sequence.held_bytes += size_bytes;
      Name& name = sequence.interned[kind][find(entry.bytes, varint_tag(1)).value];
      name = {std::string(text), key_named(text)};
    }
  }
  return entries.is_sound();
}

bool Packets::take_clocks(Sequence& sequence, std::string_view snapshot) {
  Field boot, wall, clock;
  Fields clocks(snapshot);
  while (clocks.next(clock)) {
    const uint64_t id = clock.tag == bytes_tag(1) ? find(clock.bytes, varint_tag(1)).value : 0;
    if (id == kBoottime) boot = clock;
    if (id == kRealtime) wall = clock;
  }
  if (!boot.tag || !clocks.is_sound()) return clocks.is_sound();
  const uint64_t boot_ns = find(boot.bytes, varint_tag(2)).value;
  if (wall.tag && !output_.notes.count("wall_offset_ns")) {
    const uint64_t offset_ns = find(wall.bytes, varint_tag(2)).value - boot_ns;
    output_.note("wall_offset_ns", std::to_string(static_cast<int64_t>(offset_ns)));
  }
  for (Fields again(snapshot); again.next(clock);) {
    if (clock.tag != bytes_tag(1)) continue;
    const auto number = [&](uint64_t field) { return find(clock.bytes, varint_tag(field)).value; };
    const uint64_t now = number(2), unit_ns = number(4) ? number(4) : 1;
    const Clock converted = {unit_ns, boot_ns - now * unit_ns, now, number(3) != 0};
    if (sequence.clocks.insert_or_assign(number(1), converted).second) {
      hold(kEntryBytes + sizeof(Clock));
      sequence.held_bytes += kEntryBytes + sizeof(Clock);
    }
  }
  return true;
}

// Perfetto's SDK describes a track again on its first use, sometimes with fewer fields.
bool Packets::take_track(std::string_view descriptor) {
  const auto update = [](int64_t& known, std::string_view message, uint64_t field) {
    if (const int64_t value = find(message, varint_tag(field)).integer()) known = value;
  };
  Lane& lane = lane_of(find(descriptor, varint_tag(1)).value);
  Fields fields(descriptor);
  for (Field field; fields.next(field);) {
    if (field.tag == bytes_tag(2) && field.value) lane.set_name(field.bytes);
    if (field.tag == varint_tag(5) && field.value) lane.parent = field.value;
    // A process's descriptor, and a thread's.
    if (field.tag == bytes_tag(3) || field.tag == bytes_tag(4)) update(lane.pid, field.bytes, 1);
    if (field.tag == bytes_tag(4)) update(lane.tid, field.bytes, 2);
  }
  return fields.is_sound();
}

void Packets::take_statistics(std::string_view statistics) {
  Field buffer;
  for (Fields buffers(statistics); buffers.next(buffer);) {
    if (buffer.tag != bytes_tag(1)) continue;
    const Field overwritten = find(buffer.bytes, varint_tag(3));
    const Field discarded = find(buffer.bytes, varint_tag(18));
    if (overwritten.value || discarded.value) output_.note("lost_data", "1");
  }
}

bool Packets::take_event(const Sequence& sequence, std::string_view event, int64_t time_ns) {
  uint64_t type = 0, track = sequence.track, name_id = 0;
  std::string_view name;
  Field category_id, category;
  slice_.clear();
  Fields fields(event);
  for (Field field; fields.next(field);) {
    switch (field.tag) {
      case bytes_tag(3):  // The ids of categories may be packed.
        if (!protobuf::take_varint(field.bytes, field.value)) break;
        [[fallthrough]];
      case varint_tag(3):
        if (!category_id.tag) category_id = field;
        break;
      case bytes_tag(4):
        if (!take_annotation(sequence, field.bytes)) return false;
        break;
      case varint_tag(9):
        type = field.value;
        break;
      case varint_tag(10):
        name_id = field.value;
        break;
      case varint_tag(11):
        track = field.value;
        break;
      case bytes_tag(22):
        if (!category.tag) category = field;
        break;
      case bytes_tag(23):
        name = field.bytes;
    }
  }
  if (!fields.is_sound()) return false;
  if (type == kSliceEnd) {
    end_slice(lane_of(track), time_ns);
    return true;
  }
  if (type != kSliceBegin && type != kInstant) {
    output_.leave_out(type == kCounterSample ? "counter samples" : "other events");
    return true;
  }

  if (category_id.tag) {
    const Name* known = sequence.find(Categories, category_id.value);
    category.bytes = known ? std::string_view(known->text) : "";
  }
  const Name* known = name.empty() ? sequence.find(EventNames, name_id) : nullptr;
  slice_.category = category.bytes;
  slice_.name = known ? known->text : name;
  slice_.has_name = known || !name.empty();
  // Slices that overlap on one track end in the wrong order, but their annotations are right.
  slice_.start_ns = slice_.has(Key::BeginNs) ? slice_.number(Key::BeginNs) : time_ns;
  slice_.end_ns = slice_.has(Key::EndNs) ? slice_.number(Key::EndNs) : slice_.start_ns;
  Lane& lane = lane_of(track);
  const bool awaits_end = type == kSliceBegin && !slice_.has(Key::EndNs);
  if (!awaits_end) add(slice_, lane);
  if (type == kSliceBegin) {
    hold(sizeof(Slice*) + (awaits_end ? slice_.size_bytes() : 0));
    lane.open.push_back(awaits_end ? std::make_unique<Slice>(slice_) : nullptr);
    unfinished_ += awaits_end;
  }
  return true;
}

bool Packets::take_annotation(const Sequence& sequence, std::string_view annotation) {
  const Name* known = nullptr;
  std::string_view name;
  Field value;
  Fields fields(annotation);
  for (Field field; fields.next(field);) {
    if (field.tag == varint_tag(1)) {
      known = sequence.find(AnnotationNames, field.value);
    } else if (field.tag == bytes_tag(10)) {
      name = field.bytes;
    } else {
      value = field;
    }
  }
  const Key key = known ? known->key : key_named(name);
  switch (value.tag) {
    case varint_tag(3):
      slice_.set(key, signed_or_null(value.value));
      break;
    case varint_tag(4):
      slice_.set(key, value.integer());
      break;
    case double_tag(5):
      if (known) name = known->text;
      if (name.size() > kMaxCounterNameBytes || slice_.counters.size() == kMaxCounters)
        return false;
      slice_.set(key, kNull);
      slice_.counters.emplace_back(name, value.real());
      break;
    case bytes_tag(6):
      slice_.set(key, value.bytes);
      break;
    case varint_tag(17):
      if (const Name* text = sequence.find(AnnotationValues, value.value)) {
        slice_.set(key, text->text);
      }
  }
  return fields.is_sound();
}

void Packets::end_slice(Lane& lane, int64_t time_ns) {
  if (lane.open.empty()) return;
  const std::unique_ptr<Slice> slice = std::move(lane.open.back());
  lane.open.pop_back();
  held_bytes_ -= sizeof(Slice*) + (slice ? slice->size_bytes() : 0);
  if (!slice) return;
  --unfinished_;
  slice->end_ns = time_ns;
  add(*slice, lane);
}

void Packets::add(const Slice& slice, const Lane& lane) {
  const Lane* owner = &lane;
  for (int climbs = 0; owner->pid == kNull && climbs < kMaxAncestors; ++climbs) {
    const auto parent = lanes_.find(owner->parent);
    if (parent == lanes_.end()) break;
    owner = &parent->second;
  }
  added_ += slice.add_rows(lane, owner->pid, output_);
}

void Packets::hold(size_t size_bytes) {
  if ((held_bytes_ += size_bytes) <= kMaxHeldBytes) return;
  throw LimitError("has more than the limit of " + std::to_string(kMaxHeldBytes >> 20) +
                   " MiB of names, tracks, and slices that begin and do not end");
}

}  // namespace aco::perfetto
