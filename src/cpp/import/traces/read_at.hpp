#pragma once

#include <unistd.h>

#include <cerrno>
#include <cstdint>
#include <system_error>

namespace aco::traces {

// Reads until `out` is full or the file ends, and returns the number of bytes. Throws
// std::system_error.
inline size_t read_at(int file, uint64_t offset, char* out, size_t size) {
  size_t done = 0;
  while (done < size) {
    const ssize_t count = pread(file, out + done, size - done, static_cast<off_t>(offset + done));
    if (count == 0) break;
    if (count < 0 && errno != EINTR) throw std::system_error(errno, std::generic_category());
    if (count > 0) done += static_cast<size_t>(count);
  }
  return done;
}

}  // namespace aco::traces
