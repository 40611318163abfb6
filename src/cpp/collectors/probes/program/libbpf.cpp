#include "collectors/probes/program/libbpf.hpp"

#include <dlfcn.h>

#include <stdexcept>

namespace aco {

const Libbpf& libbpf() {
  static const Libbpf loaded = [] {
    void* library = dlopen("libbpf.so.1", RTLD_NOW | RTLD_LOCAL);
    const auto find = [&](const char* name) {
      if (void* function = library ? dlsym(library, name) : nullptr) return function;
      throw std::runtime_error("the probes need libbpf.so.1 (libbpf1 on Debian and Ubuntu)");
    };
    Libbpf functions;
#define ACO_FIND(name, type) \
  functions.name = reinterpret_cast<decltype(functions.name)>(find(#name));
    ACO_LIBBPF_FUNCTIONS(ACO_FIND)
#undef ACO_FIND
    return functions;
  }();
  return loaded;
}

}  // namespace aco
