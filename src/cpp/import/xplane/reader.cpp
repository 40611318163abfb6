// The fields' numbers are those of xplane.proto.

#include "import/xplane/reader.hpp"

#include <algorithm>

#include "import/json/numbers.hpp"
#include "import/limit_error.hpp"

namespace aco::xplane {
namespace {

using protobuf::bytes_tag;
using protobuf::Field;
using protobuf::Fields;
using protobuf::find;
using protobuf::varint_tag;
using traces::Text;
using traces::XlaEvent;

constexpr uint64_t kPlane = bytes_tag(1), kLine = bytes_tag(3), kEvent = bytes_tag(4);
constexpr size_t kReadBytes = 256 << 10;
constexpr size_t kMaxPlaneBytes = 1 << 30, kMaxEventBytes = 16 << 20;
constexpr int64_t kMaxNames = 2'000'000;
constexpr int64_t kLargest = int64_t{1} << 62;

int64_t within_range(int64_t value) noexcept {
  return value > -kLargest && value < kLargest ? value : kNull;
}

int64_t rounded_ns(int64_t ps) noexcept {
  const int64_t rest = ps % 1000;
  return ps / 1000 + (rest >= 500) - (rest < -500);
}

// Protobuf leaves out empty text, which is not null.
Text text_in(std::string_view message, uint64_t number) noexcept {
  const Text text = find(message, bytes_tag(number)).bytes;
  return text.data() ? text : "";
}

template <size_t kCount>
int place_among(const char* const (&names)[kCount], Text name) noexcept {
  const auto found = std::find(names, names + kCount, name);
  return found == names + kCount ? -1 : static_cast<int>(found - names);
}

[[noreturn]] void refuse_size(size_t most_bytes, const char* what) {
  throw LimitError("has more than the limit of " + std::to_string(most_bytes >> 20) + " MiB " +
                   what);
}

}  // namespace

std::string_view Reader::bytes_at(Range range) {
  const size_t size = range.end - range.start;
  if (range.start < window_start_ || range.end > window_start_ + window_.size()) {
    window_start_ = range.start;
    window_.resize(std::max(size, kReadBytes));
    window_.resize(source_(window_start_, window_.data(), window_.size()));
  }
  return std::string_view(window_).substr(range.start - window_start_, size);
}

bool Reader::take_field(Range& message, Field& field, Range& content) {
  if (message.start == message.end) return false;
  const Range head = {message.start,
                      std::min(message.end, message.start + protobuf::kMaxHeadBytes)};
  std::string_view rest = bytes_at(head);
  const size_t available = rest.size();
  if (protobuf::take_head(rest, field)) {
    content.start = message.start + available - rest.size();
    const uint64_t size = field.has_bytes() ? field.value : 0;
    if (size <= message.end - content.start) {
      message.start = content.end = content.start + size;
      return true;
    }
  }
  is_damaged = true;
  message.start = message.end;
  return false;
}

std::optional<std::pair<uint64_t, std::string_view>> Reader::next_field() {
  Field field;
  Range content;
  if (!take_field(file_, field, content)) return std::nullopt;
  ++field_count;
  lines_ = events_ = {content.end, content.end};
  if (field.tag == kPlane && open_plane(content)) return {{1, plane_}};
  if (field.tag == kPlane || !field.has_bytes()) {
    is_damaged = true;
    return {{0, ""}};
  }
  // The other fields are short texts.
  content.end = std::min(content.end, content.start + kReadBytes);
  return {{field.tag >> 3, bytes_at(content)}};
}

bool Reader::open_plane(Range plane) {
  plane_.clear();
  Field field;
  int64_t names = 0;
  for (Range rest = plane, content; rest.start < rest.end;) {
    const uint64_t start = rest.start;
    if (!take_field(rest, field, content)) return false;
    if (field.tag == kLine) continue;
    if (plane_.size() + content.end - start > kMaxPlaneBytes) {
      refuse_size(kMaxPlaneBytes, "of names and programs for one host or device");
    }
    if (++names > kMaxNames) {
      throw LimitError("has more than the limit of 2,000,000 names for one host or device");
    }
    for (uint64_t at = start; at < content.end; at += kReadBytes) {
      plane_ += bytes_at({at, std::min(at + kReadBytes, content.end)});
    }
  }
  read_kinds();
  lines_ = plane;
  return true;
}

void Reader::read_kinds() {
  stat_kinds_.clear();
  event_kinds_.clear();
  kind_texts_.clear();
  plane_name_ = text_in(plane_, 2);
  // Both are maps, whose entries have a key and a value.
  Field entry;
  for (Fields entries(plane_); entries.next(entry);) {
    if (entry.tag != bytes_tag(5)) continue;
    const Text name = text_in(find(entry.bytes, bytes_tag(2)).bytes, 2);
    stat_kinds_[find(entry.bytes, varint_tag(1)).value] = {
        name, place_among(XlaEvent::kIntegerStats, name), place_among(XlaEvent::kTextStats, name)};
  }
  for (Fields entries(plane_); entries.next(entry);) {
    if (entry.tag != bytes_tag(4)) continue;
    const std::string_view kind = find(entry.bytes, bytes_tag(2)).bytes;
    XlaEvent& event = event_kinds_[find(entry.bytes, varint_tag(1)).value] = {};
    event.name = text_in(kind, 2);
    if (const Text display_name = text_in(kind, 4); !display_name.empty()) {
      event.texts[XlaEvent::kLongName] = std::exchange(event.name, display_name);
    }
    Field stat;
    for (Fields stats(kind); stats.next(stat);) {
      if (stat.tag == bytes_tag(5)) take_stat(stat.bytes, event, kind_texts_);
    }
  }
}

bool Reader::open_line() {
  Field field;
  do {
    if (!take_field(lines_, field, events_)) return false;
  } while (field.tag != kLine);
  int64_t id = 0, display_id = 0;
  line_name_.clear();
  line_start_ns_ = 0;
  for (Range rest = events_, content; take_field(rest, field, content);) {
    if (field.tag == varint_tag(1)) id = field.integer();
    if (field.tag == varint_tag(3)) line_start_ns_ = field.integer();
    if (field.tag == varint_tag(10)) display_id = field.integer();
    if (field.tag == bytes_tag(2)) {
      line_name_ = bytes_at({content.start, std::min(content.end, content.start + kReadBytes)});
    }
  }
  line_tid_ = (display_id ? display_id : id) & 0xFFFFFFFF;
  return true;
}

std::vector<ColumnTable> Reader::next_events() {
  Field field;
  for (Range content;;) {
    if (!take_field(events_, field, content)) {
      if (open_line()) continue;
      events_ = {};
      return output.take(/*only_large=*/false);
    }
    if (field.tag != kEvent) continue;
    if (field.value > kMaxEventBytes) refuse_size(kMaxEventBytes, "in one event");
    add_event(bytes_at(content));
    if (++event_count % 256) continue;
    if (auto tables = output.take(/*only_large=*/true); !tables.empty()) return tables;
  }
}

void Reader::add_event(std::string_view bytes) {
  const auto kind = event_kinds_.find(find(bytes, varint_tag(1)).value);
  XlaEvent event = kind == event_kinds_.end() ? XlaEvent() : kind->second;
  int64_t offset_ps = 0, duration_ps = 0;
  bool is_sum = false;
  if (!event_texts_.empty()) event_texts_.clear();
  Fields fields(bytes);
  for (Field field; fields.next(field);) {
    if (field.tag == varint_tag(2)) offset_ps = field.integer();
    if (field.tag == varint_tag(3)) duration_ps = field.integer();
    if (field.tag == bytes_tag(4)) take_stat(field.bytes, event, event_texts_);
    if (field.tag == varint_tag(5)) is_sum = field.value;
  }
  if (!fields.is_sound()) {
    ++output.unreadable;
    is_damaged = true;
    return;
  }
  if (is_sum) return output.leave_out("events that are sums");
  event.plane = plane_name_;
  event.line = line_name_;
  event.tid = line_tid_;
  event.start_ns = within_range(json::checked_sum(line_start_ns_, rounded_ns(offset_ps)));
  event.end_ns = within_range(json::checked_sum(event.start_ns, rounded_ns(duration_ps)));
  output.add(event);
}

void Reader::take_stat(std::string_view stat, XlaEvent& event, std::deque<std::string>& texts) {
  uint64_t id = 0;
  Field value, field;
  for (Fields fields(stat); fields.next(field);) {
    if (field.tag == varint_tag(1)) {
      id = field.value;
    } else {
      value = field;
    }
  }
  const auto found = stat_kinds_.find(id);
  if (found == stat_kinds_.end()) return;
  const StatKind& kind = found->second;
  if (kind.integer < 0 && kind.text < 0) return;

  Text text = value.has_bytes() ? value.bytes : "";
  // A text that many events have is stored as the name of a stat, and referred to.
  if (value.tag == varint_tag(7)) {
    if (const auto named = stat_kinds_.find(value.value); named != stat_kinds_.end()) {
      text = named->second.name;
    }
  }
  const bool is_unsigned = value.tag == varint_tag(3), is_signed = value.tag == varint_tag(4);
  if (kind.text >= 0) {
    if (is_unsigned) text = texts.emplace_back(std::to_string(value.value));
    if (is_signed) text = texts.emplace_back(std::to_string(value.integer()));
    event.texts[static_cast<size_t>(kind.text)] = text;
    return;
  }
  int64_t number = json::to_integer(text.substr(0, text.find_first_not_of("0123456789")));
  if (is_signed || (is_unsigned && value.integer() >= 0)) number = value.integer();
  event.integers[static_cast<size_t>(kind.integer)] = within_range(number);
}

}  // namespace aco::xplane
