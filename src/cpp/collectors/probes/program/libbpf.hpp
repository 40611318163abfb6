#pragma once

#include <cstddef>
#include <cstdint>

namespace aco {

// The part of libbpf 1 that relocates and loads an object. The rest is plain system calls.
struct Libbpf {
  struct Object;
  struct Program;
  struct Map;

#define ACO_LIBBPF_FUNCTIONS(X)                                             \
  X(libbpf_num_possible_cpus, int())                                        \
  X(bpf_object__open_mem, Object*(const void*, size_t, const void*))        \
  X(bpf_object__load, int(Object*))                                         \
  X(bpf_object__close, void(Object*))                                       \
  X(bpf_object__find_program_by_name, Program*(const Object*, const char*)) \
  X(bpf_object__find_map_by_name, Map*(const Object*, const char*))         \
  X(bpf_program__set_autoload, int(Program*, bool))                         \
  X(bpf_program__fd, int(const Program*))                                   \
  X(bpf_map__set_max_entries, int(Map*, uint32_t))                          \
  X(bpf_map__set_map_flags, int(Map*, uint32_t))                            \
  X(bpf_map__set_initial_value, int(Map*, const void*, size_t))             \
  X(bpf_map__fd, int(const Map*))
  template <typename Function>
  using Pointer = Function*;
#define ACO_DECLARE(name, type) Pointer<type> name = nullptr;
  ACO_LIBBPF_FUNCTIONS(ACO_DECLARE)
#undef ACO_DECLARE
};

// Throws if the library is not installed.
const Libbpf& libbpf();

}  // namespace aco
