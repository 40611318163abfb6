// Comes before every C++ file of a wheel. Built against glibc 2.28, libstdc++ would time its waits
// by the wall clock, so setting that back by an hour would stop the drain for an hour. This makes
// it use the steady waits of glibc 2.30 wherever the host has them.

#pragma once

#include <bits/c++config.h>
#include <pthread.h>
#include <time.h>

extern "C" {
[[gnu::weak]] int pthread_cond_clockwait(pthread_cond_t*, pthread_mutex_t*, clockid_t,
                                         const timespec*);
[[gnu::weak]] int pthread_mutex_clocklock(pthread_mutex_t*, clockid_t, const timespec*);
}

namespace aco::manylinux {

inline timespec on_the_wall_clock(clockid_t clock, const timespec& deadline) noexcept {
  constexpr long kSecond = 1'000'000'000;
  timespec now, wall;
  clock_gettime(clock, &now);
  clock_gettime(CLOCK_REALTIME, &wall);
  // A second is borrowed, so that this is positive.
  const long ns = kSecond + wall.tv_nsec + deadline.tv_nsec - now.tv_nsec;
  return {wall.tv_sec + deadline.tv_sec - now.tv_sec - 1 + ns / kSecond, ns % kSecond};
}

inline int wait(pthread_cond_t* condition, pthread_mutex_t* mutex, clockid_t clock,
                const timespec* deadline) {
  if (pthread_cond_clockwait) return pthread_cond_clockwait(condition, mutex, clock, deadline);
  const timespec wall = on_the_wall_clock(clock, *deadline);
  return pthread_cond_timedwait(condition, mutex, &wall);
}

inline int lock(pthread_mutex_t* mutex, clockid_t clock, const timespec* deadline) {
  if (pthread_mutex_clocklock) return pthread_mutex_clocklock(mutex, clock, deadline);
  const timespec wall = on_the_wall_clock(clock, *deadline);
  return pthread_mutex_timedlock(mutex, &wall);
}

}  // namespace aco::manylinux

#define _GLIBCXX_USE_PTHREAD_COND_CLOCKWAIT 1
#define _GLIBCXX_USE_PTHREAD_MUTEX_CLOCKLOCK 1
#define pthread_cond_clockwait ::aco::manylinux::wait
#define pthread_mutex_clocklock ::aco::manylinux::lock
