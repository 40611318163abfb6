#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

namespace aco {

// The reading end of a BPF ring buffer. libbpf's reader maps the data twice over, which doubles
// its share of resident memory, and cannot look at records without consuming them.
class EventRing {
 public:
  EventRing(int map, size_t size_bytes);
  EventRing(const EventRing&) = delete;
  EventRing& operator=(const EventRing&) = delete;
  ~EventRing();

  // Shows `visit` each finished record that begins before `end`, and returns where it stopped.
  template <typename Visit>
  uint64_t peek(uint64_t end, Visit visit) const {
    constexpr uint32_t kBusy = 1u << 31, kDiscarded = 1u << 30, kHeaderBytes = 8;
    uint64_t position = *consumed_;
    while (position < end) {
      const char* record = data_ + (position & (size_bytes_ - 1));
      // Acquire: pairs with the kernel's store when the record is submitted.
      const uint32_t header =
          __atomic_load_n(reinterpret_cast<const uint32_t*>(record), __ATOMIC_ACQUIRE);
      if (header & kBusy) break;
      const uint32_t length = header & ~kDiscarded;
      if (!(header & kDiscarded)) visit(std::string_view(record + kHeaderBytes, length));
      position += kHeaderBytes + (length + 7) / 8 * 8;
    }
    return position;
  }

  // Acquire: the headers before this position have been written.
  uint64_t produced() const noexcept { return __atomic_load_n(produced_, __ATOMIC_ACQUIRE); }
  // Returns the share of the ring that this frees.
  double consume_until(uint64_t position) noexcept;

 private:
  size_t size_bytes_, page_bytes_;
  uint64_t* consumed_;
  uint64_t* produced_;
  const char* data_;
};

}  // namespace aco
