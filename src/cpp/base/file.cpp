#include "base/file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cerrno>
#include <memory>
#include <mutex>
#include <system_error>

#include "base/fork_gate.hpp"

namespace aco {
namespace {

struct flock lock_on(off_t byte) noexcept {
  struct flock range = {};
  range.l_type = F_WRLCK;
  range.l_whence = SEEK_SET;
  range.l_start = byte;
  range.l_len = 1;
  return range;
}

Fd open_for_lease(const std::string& path) {
  Fd file = Fd::open(path, O_RDWR | O_NOFOLLOW);
  if (!file) throw_errno("cannot open", path);
  return file;
}

}  // namespace

void throw_errno(std::string_view action, const std::string& path) {
  const int code = errno;
  throw std::system_error(code, std::generic_category(), std::string(action) + " " + path);
}

Fd Fd::open(const std::string& path, int flags, mode_t mode) noexcept {
  Fd file;
  do {
    file.fd_ = ::open(path.c_str(), flags | O_CLOEXEC, mode);
  } while (file.fd_ < 0 && errno == EINTR);
  return file;
}

Fd::~Fd() {
  const int code = errno;
  if (fd_ >= 0) close(fd_);
  errno = code;
}

bool Fd::write_at(std::string_view bytes, uint64_t offset) const noexcept {
  while (!bytes.empty()) {
    const ssize_t written = pwrite(fd_, bytes.data(), bytes.size(), static_cast<off_t>(offset));
    if (written < 0 && errno == EINTR) continue;
    if (written <= 0) return false;
    bytes.remove_prefix(static_cast<size_t>(written));
    offset += static_cast<uint64_t>(written);
  }
  return true;
}

bool Fd::read_at(void* bytes, size_t size_bytes, uint64_t offset) const noexcept {
  for (size_t done = 0; done < size_bytes;) {
    const ssize_t count = pread(fd_, static_cast<char*>(bytes) + done, size_bytes - done,
                                static_cast<off_t>(offset + done));
    if (count < 0 && errno == EINTR) continue;
    if (count <= 0) return false;
    done += static_cast<size_t>(count);
  }
  return true;
}

bool Fd::try_lock(off_t byte) const noexcept {
  struct flock range = lock_on(byte);
  return fcntl(fd_, F_OFD_SETLK, &range) == 0;
}

void Fd::unlock(off_t byte) const noexcept {
  struct flock range = lock_on(byte);
  range.l_type = F_UNLCK;
  fcntl(fd_, F_OFD_SETLK, &range);
}

bool Fd::is_locked(off_t byte) const noexcept {
  struct flock range = lock_on(byte);
  return fcntl(fd_, F_OFD_GETLK, &range) == 0 && range.l_type != F_UNLCK;
}

KeptFd::KeptFd(Fd file) noexcept : file_(std::move(file)) {
  struct stat status;
  if (!file_ || fstat(file_.get(), &status) != 0) return;
  device_ = status.st_dev;
  inode_ = status.st_ino;
}

KeptFd& KeptFd::operator=(KeptFd&& other) noexcept {
  std::swap(file_, other.file_);
  std::swap(device_, other.device_);
  std::swap(inode_, other.inode_);
  return *this;
}

const Fd& KeptFd::get() noexcept {
  struct stat status;
  if (file_ &&
      (fstat(file_.get(), &status) != 0 || status.st_dev != device_ || status.st_ino != inode_)) {
    file_.release();
  }
  return file_;
}

Fd KeptFd::duplicate() noexcept {
  return get() ? Fd::adopt(fcntl(file_.get(), F_DUPFD_CLOEXEC, 0)) : Fd();
}

Mapping::Mapping(void* data, size_t size_bytes) noexcept
    : data_(static_cast<std::byte*>(data)), size_bytes_(size_bytes), owner_(getpid()) {
  madvise(data, size_bytes, MADV_DONTFORK);
}

Mapping Mapping::shared(const Fd& file, size_t size_bytes, const std::string& path) {
  void* data = mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_SHARED, file.get(), 0);
  if (data == MAP_FAILED) throw_errno("cannot map", path);
  return Mapping(data, size_bytes);
}

Mapping Mapping::anonymous(size_t size_bytes) {
  void* data =
      mmap(nullptr, size_bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (data == MAP_FAILED) throw_errno("cannot map", "private memory");
  return Mapping(data, size_bytes);
}

Mapping& Mapping::operator=(Mapping&& other) noexcept {
  std::swap(data_, other.data_);
  std::swap(size_bytes_, other.size_bytes_);
  std::swap(owner_, other.owner_);
  return *this;
}

bool Mapping::populate(size_t offset, size_t size_bytes) const noexcept {
  const auto page_bytes = static_cast<size_t>(getpagesize());
  std::byte* const end = data_ + offset + size_bytes;
  std::byte* page = data_ + offset / page_bytes * page_bytes;
  constexpr int kPopulateWrite = 23;
  if (madvise(page, static_cast<size_t>(end - page), kPopulateWrite) == 0) return true;
  // That advice needs Linux 5.14. This has the kernel add 0 to a word, atomically, and where the
  // page cannot be had it fails with EFAULT.
  for (uint32_t unwatched = 0; page < end; page += page_bytes) {
    if (syscall(SYS_futex, &unwatched, FUTEX_WAKE_OP_PRIVATE, 0, nullptr, page,
                FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0)) < 0) {
      return false;
    }
  }
  return true;
}

Mapping::~Mapping() {
  // In a forked child these addresses may hold something else by now.
  if (data_ && owner_ == getpid()) munmap(data_, size_bytes_);
}

bool Lease::is_held(const std::string& path, off_t byte) {
  return open_for_lease(path).is_locked(byte);
}

std::optional<Lease> Lease::try_take(const std::string& path, off_t byte) {
  // A child that inherited the descriptor would hold the lease for as long as it lives.
  const std::lock_guard no_fork(fork_gate);
  const Fd file = open_for_lease(path);
  if (file.try_lock(byte)) return Lease(Mapping::shared(file, 1, path));
  if (errno == EAGAIN || errno == EACCES) return std::nullopt;
  throw_errno("cannot lock", path);
}

std::optional<std::string> read_file(const std::string& path) {
  const Fd file = Fd::open(path, O_RDONLY);
  if (!file) return std::nullopt;
  std::string content(4096, '\0');
  size_t size = 0;
  for (;;) {
    const ssize_t count = read(file.get(), content.data() + size, content.size() - size);
    if (count < 0 && errno == EINTR) continue;
    if (count < 0) return std::nullopt;
    if (count == 0) break;
    size += static_cast<size_t>(count);
    if (size == content.size()) content.resize(size * 2);
  }
  content.resize(size);
  return content;
}

std::vector<std::string> list_folder(const std::string& path) {
  std::vector<std::string> names;
  const std::unique_ptr<DIR, int (*)(DIR*)> folder(opendir(path.c_str()), closedir);
  if (!folder) return names;
  while (const dirent* entry = readdir(folder.get())) {
    const std::string_view name = entry->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
  }
  return names;
}

}  // namespace aco
