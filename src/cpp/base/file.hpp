#pragma once

#include <sys/types.h>

#include <cstddef>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

namespace aco {

// Throws std::system_error for errno, with "<action> <path>" as its text.
[[noreturn]] void throw_errno(std::string_view action, const std::string& path);

class Fd {
 public:
  Fd() = default;
  // Always close-on-exec. On failure the result is empty and errno says why.
  static Fd open(const std::string& path, int flags, mode_t mode = 0666) noexcept;
  static Fd adopt(int descriptor) noexcept {
    Fd file;
    file.fd_ = descriptor;
    return file;
  }
  Fd(Fd&& other) noexcept : fd_(other.release()) {}
  Fd& operator=(Fd&& other) noexcept {
    std::swap(fd_, other.fd_);
    return *this;
  }
  ~Fd();

  explicit operator bool() const noexcept { return fd_ >= 0; }
  int get() const noexcept { return fd_; }
  int release() noexcept { return std::exchange(fd_, -1); }
  // False, with errno set, unless every byte was written.
  bool write_at(std::string_view bytes, uint64_t offset) const noexcept;
  // False unless the file has all those bytes.
  bool read_at(void* bytes, size_t size_bytes, uint64_t offset) const noexcept;
  // Takes an exclusive lock that lasts as long as the open file. False, with errno set, if not.
  bool try_lock(off_t byte) const noexcept;
  void unlock(off_t byte) const noexcept;
  // Whether another open file has that lock.
  bool is_locked(off_t byte) const noexcept;

 private:
  int fd_ = -1;
};

// A descriptor that is kept for long. A host that closes every descriptor may have given the number
// to another file, so it is checked before each use, and before it is closed.
class KeptFd {
 public:
  KeptFd() = default;
  explicit KeptFd(Fd file) noexcept;
  KeptFd(KeptFd&&) noexcept = default;
  KeptFd& operator=(KeptFd&&) noexcept;
  ~KeptFd() { get(); }

  // Empty once the host has closed it.
  const Fd& get() noexcept;
  // A descriptor of the caller's own.
  Fd duplicate() noexcept;

 private:
  Fd file_;
  dev_t device_ = 0;
  ino_t inode_ = 0;
};

// A forked child inherits no Mapping, so it can neither write to its parent's rings nor keep its
// parent's leases alive.
class Mapping {
 public:
  Mapping() = default;
  static Mapping shared(const Fd& file, size_t size_bytes, const std::string& path);
  static Mapping anonymous(size_t size_bytes);
  Mapping(Mapping&& other) noexcept { *this = std::move(other); }
  Mapping& operator=(Mapping&& other) noexcept;
  ~Mapping();

  std::byte* data() const noexcept { return data_; }
  size_t size_bytes() const noexcept { return size_bytes_; }
  // Gives these bytes memory, and leaves them as they are. False where a store would raise SIGBUS.
  bool populate(size_t offset, size_t size_bytes) const noexcept;

 private:
  Mapping(void* data, size_t size_bytes) noexcept;

  std::byte* data_ = nullptr;
  size_t size_bytes_ = 0;
  pid_t owner_ = 0;
};

// An exclusive lock on one byte of a file, which ends with this object or its process. A mapping
// holds it, not a descriptor, so a host that closes every descriptor cannot release it.
class Lease {
 public:
  // Empty when someone else holds it.
  static std::optional<Lease> try_take(const std::string& path, off_t byte);
  // Asking takes nothing, so it misleads nobody else who asks. Throws if the file cannot be opened.
  static bool is_held(const std::string& path, off_t byte);

 private:
  explicit Lease(Mapping holder) : holder_(std::move(holder)) {}
  Mapping holder_;
};

std::optional<std::string> read_file(const std::string& path);
// Entry names without "." and "..". Empty when the folder cannot be read.
std::vector<std::string> list_folder(const std::string& path);

}  // namespace aco
