#include "import/perfetto/reader.hpp"

namespace aco::perfetto {
namespace {

constexpr size_t kMaxPacketBytes = 64 << 20;
// A trace repeats one field.
constexpr char kPacketTag = protobuf::bytes_tag(1);

}  // namespace

void Framing::feed(std::string_view bytes) {
  if (damage_ || bytes.empty()) return;
  buffer_.erase(0, std::exchange(at_, 0));
  buffer_ += bytes;
}

std::optional<std::string_view> Framing::next() {
  std::string_view rest(buffer_.data() + at_, buffer_.size() - at_);
  if (damage_ || rest.empty()) return std::nullopt;
  if (rest[0] != kPacketTag) {
    damage_ = "is damaged (bytes that are no packet)";
    return std::nullopt;
  }
  rest.remove_prefix(1);
  uint64_t size_bytes = 0;
  const bool has_size = protobuf::take_varint(rest, size_bytes);
  if (has_size ? size_bytes > kMaxPacketBytes : rest.size() >= 10) {
    damage_ = "has a packet over the limit of 64 MiB";
  }
  if (damage_ || !has_size || size_bytes > rest.size()) return std::nullopt;
  at_ = buffer_.size() - rest.size() + size_bytes;
  return std::string_view(rest.data(), size_bytes);
}

const char* Framing::problem() const noexcept {
  return damage_ ? damage_ : at_ < buffer_.size() ? "is cut off" : nullptr;
}

bool starts_a_trace(std::string_view head) {
  Framing framing;
  framing.feed(head);
  bool has_known_field = false, has_control_byte = false;
  for (int count = 0; count < 4; ++count) {
    const auto bytes = framing.next();
    if (!bytes) break;
    Packet packet;
    if (!packet.parse(*bytes)) return false;
    has_known_field |= packet.data.tag || packet.sequence.tag || packet.timestamp.tag;
    // Text can be framed like a trace by chance, but a trace's tags include control characters.
    for (const char byte : *bytes) {
      const auto code = static_cast<uint8_t>(byte);
      has_control_byte |= code <= 0x08 || (code >= 0x0E && code <= 0x1A);
    }
  }
  return has_known_field && has_control_byte && !framing.is_broken();
}

std::vector<ColumnTable> Reader::feed(std::string_view bytes) {
  compression_ = nullptr;
  compressed_ = {};
  framing_.feed(bytes);
  while (const auto frame = framing_.next()) {
    Packet packet;
    const bool is_sound = packet.parse(*frame);
    if (is_sound && (compression_ = packet.compression())) {
      compressed_ = packet.data.bytes;
      ++packet_count;
      packet_bytes += static_cast<int64_t>(frame->size());
      break;
    }
    take(packet, is_sound, frame->size());
  }
  return output.take(/*only_large=*/true);
}

std::vector<ColumnTable> Reader::feed_unpacked(std::string_view bytes) {
  unpacked_.feed(bytes);
  while (const auto frame = unpacked_.next()) {
    Packet packet;
    const bool is_sound = packet.parse(*frame) && !packet.compression();
    take(packet, is_sound, frame->size());
  }
  return output.take(/*only_large=*/true);
}

void Reader::end_unpacked(bool is_whole) {
  output.unreadable += !is_whole || unpacked_.problem();
  unpacked_ = {};
}

void Reader::take(const Packet& packet, bool is_sound, size_t size_bytes) {
  ++packet_count;
  packet_bytes += static_cast<int64_t>(size_bytes);
  output.unreadable += !is_sound || !packets_.take(packet);
}

}  // namespace aco::perfetto
