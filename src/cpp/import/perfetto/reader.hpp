#pragma once

#include <optional>

#include "import/perfetto/packets.hpp"

namespace aco::perfetto {

// Cuts packets out of bytes that arrive in pieces of any size.
class Framing {
 public:
  void feed(std::string_view bytes);
  // The next whole packet. It lasts until the next call of feed().
  std::optional<std::string_view> next();
  // Why the bytes so far do not end with a whole packet, or null if they do. The text continues a
  // sentence that starts with the file's name.
  const char* problem() const noexcept;
  // Whether no more packets can be found, whatever follows.
  bool is_broken() const noexcept { return damage_; }

 private:
  std::string buffer_;
  size_t at_ = 0;
  const char* damage_ = nullptr;
};

// Whether these first bytes of a file are packets of a Perfetto trace.
bool starts_a_trace(std::string_view head);

// Takes a Perfetto trace in pieces of any size, and gives its rows in batches.
//
// The caller unpacks compressed packets, since Python has the libraries for that. Whenever
// compression() is set after feed(), it unpacks compressed(), passes the result to feed_unpacked(),
// calls end_unpacked(), and goes on with feed(""). All three feeds throw LimitError.
class Reader {
 public:
  Reader() { output.drops_empty_columns = true; }

  std::vector<ColumnTable> feed(std::string_view bytes);
  std::vector<ColumnTable> feed_unpacked(std::string_view bytes);
  void end_unpacked(bool is_whole);
  std::vector<ColumnTable> finish() { return output.take(/*only_large=*/false); }

  const char* compression() const noexcept { return compression_; }
  std::string_view compressed() const noexcept { return compressed_; }
  const Framing& framing() const noexcept { return framing_; }
  const Packets& packets() const noexcept { return packets_; }

  // `unreadable` counts the damaged packets.
  traces::Output output;
  int64_t packet_count = 0, packet_bytes = 0;

 private:
  void take(const Packet& packet, bool is_sound, size_t size_bytes);

  Framing framing_, unpacked_;
  Packets packets_{output};
  const char* compression_ = nullptr;
  std::string_view compressed_;
};

}  // namespace aco::perfetto
