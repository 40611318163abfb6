#pragma once

#include <netinet/in.h>
#include <netinet/tcp.h>
#include <sys/socket.h>

#include <algorithm>

#include "base/clock.hpp"

namespace aco {

// A lower bound on the time since a TCP socket last received data. -1 for any other descriptor.
inline int64_t tcp_data_age_ns(int socket) noexcept {
  tcp_info info = {};
  socklen_t size = sizeof info;
  timespec tick;
  if (getsockopt(socket, IPPROTO_TCP, TCP_INFO, &info, &size) != 0 ||
      clock_getres(CLOCK_MONOTONIC_COARSE, &tick) != 0) {
    return -1;
  }
  // The kernel counts the ticks that have begun since, so an instant can read as a whole one.
  return std::max<int64_t>(info.tcpi_last_data_recv * kMillisecond - tick.tv_nsec, 0);
}

}  // namespace aco
