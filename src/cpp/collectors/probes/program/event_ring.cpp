#include "collectors/probes/program/event_ring.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include "base/file.hpp"

namespace aco {
namespace {

uint64_t* map_pages(int map, size_t offset, size_t size_bytes, int protection) noexcept {
  void* pages = mmap(nullptr, size_bytes, protection, MAP_SHARED, map, static_cast<off_t>(offset));
  return pages == MAP_FAILED ? nullptr : static_cast<uint64_t*>(pages);
}

}  // namespace

// The map is a page for each position, then the data twice. No record is longer than a page, so
// one page of the repeat is enough for those that wrap around.
EventRing::EventRing(int map, size_t size_bytes)
    : size_bytes_(size_bytes),
      page_bytes_(static_cast<size_t>(sysconf(_SC_PAGESIZE))),
      consumed_(map_pages(map, 0, page_bytes_, PROT_READ | PROT_WRITE)),
      produced_(consumed_ ? map_pages(map, page_bytes_, size_bytes + 2 * page_bytes_, PROT_READ)
                          : nullptr) {
  if (!produced_) {
    if (consumed_) munmap(consumed_, page_bytes_);
    throw_errno("cannot map", "the probes' ring");
  }
  data_ = reinterpret_cast<const char*>(produced_) + page_bytes_;
}

EventRing::~EventRing() {
  munmap(consumed_, page_bytes_);
  munmap(produced_, size_bytes_ + 2 * page_bytes_);
}

double EventRing::consume_until(uint64_t position) noexcept {
  const uint64_t freed = position - *consumed_;
  // Release: the kernel may overwrite the records once it sees this.
  __atomic_store_n(consumed_, position, __ATOMIC_RELEASE);
  return static_cast<double>(freed) / static_cast<double>(size_bytes_);
}

}  // namespace aco
