#include "collectors/stacks/own_memory.hpp"

#include <fcntl.h>
#include <pthread.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cerrno>
#include <mutex>

#include "base/fork_gate.hpp"

namespace aco::stacks {
namespace {

// The open files. A forked child closes them, since they would show it its parent's memory.
std::atomic<KeptFd*> open_files[16];

[[maybe_unused]] const int closing_registered = pthread_atfork(nullptr, nullptr, [] {
  for (auto& place : open_files) {
    if (KeptFd* file = place.exchange(nullptr)) *file = KeptFd();
  }
});

bool replace_open_file(KeptFd* from, KeptFd* to) noexcept {
  return std::any_of(std::begin(open_files), std::end(open_files), [&](auto& place) {
    KeptFd* expected = from;
    return place.compare_exchange_strong(expected, to);
  });
}

}  // namespace

// After a setuid, /proc/self/mem belongs to root. But a write to a file fails just as gently if its
// source is not mapped, and the bytes can then be read back.
Fd OwnMemory::open_scratch_file() const {
  for (const std::string& folder : {scratch_folder_, std::string("/dev/shm")}) {
    const Fd file = Fd::open(folder, O_TMPFILE | O_RDWR | O_EXCL, 0600);
    // Only a tmpfs has seals. The program's memory must not reach a disk.
    if (!file || fcntl(file.get(), F_GET_SEALS) < 0) continue;
    // A host that closes every descriptor will not get this number for its next file.
    constexpr int kHighDescriptor = 63;
    return Fd::adopt(fcntl(file.get(), F_DUPFD_CLOEXEC, kHighDescriptor));
  }
  errno = EACCES;
  return {};
}

bool OwnMemory::open() {
  if (descriptor_ >= 0 && file_.get()) return true;
  close();
  const std::lock_guard no_fork(fork_gate);
  Fd file = Fd::open("/proc/thread-self/mem", O_RDONLY);
  uses_scratch_file_ = !file && errno != EMFILE && errno != ENFILE;
  if (uses_scratch_file_) file = open_scratch_file();
  if (!file) return false;
  if (!replace_open_file(nullptr, &file_)) {
    errno = EMFILE;
    return false;
  }
  descriptor_ = file.get();
  file_ = KeptFd(std::move(file));
  return true;
}

void OwnMemory::close() noexcept {
  if (std::exchange(descriptor_, -1) < 0) return;
  const std::lock_guard no_fork(fork_gate);
  replace_open_file(&file_, nullptr);
  file_ = KeptFd();
}

bool OwnMemory::read(Address address, void* bytes, size_t size_bytes) const noexcept {
  if (address < kPageBytes) return false;
  const auto size = static_cast<ssize_t>(size_bytes);
  if (!uses_scratch_file_) {
    return pread(descriptor_, bytes, size_bytes, static_cast<off_t>(address)) == size;
  }
  return pwrite(descriptor_, reinterpret_cast<const void*>(address), size_bytes, 0) == size &&
         pread(descriptor_, bytes, size_bytes, 0) == size;
}

bool OwnMemory::read_paged(Address address, void* bytes, size_t size_bytes) noexcept {
  const size_t offset = address % kPageBytes;
  const Address page = address - offset;
  if (!page || offset + size_bytes > kPageBytes) return read(address, bytes, size_bytes);
  auto index = static_cast<size_t>(std::find(page_addresses_.begin(), page_addresses_.end(), page) -
                                   page_addresses_.begin());
  if (index == kPages) {
    index = next_page_++ % kPages;
    page_addresses_[index] = read(page, pages_[index], kPageBytes) ? page : 0;
    if (!page_addresses_[index]) return false;
  }
  std::memcpy(bytes, pages_[index] + offset, size_bytes);
  return true;
}

}  // namespace aco::stacks
