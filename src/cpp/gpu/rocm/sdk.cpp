#include "gpu/rocm/sdk.hpp"

#include <dlfcn.h>

#include <string>

namespace aco::gpu::rocm {
namespace {

template <typename Function>
void find(void* library, const char* name, Function& function) {
  function = reinterpret_cast<Function>(dlsym(library, name));
  if (!function) throw std::runtime_error(std::string("rocprofiler-sdk has no ") + name);
}

}  // namespace

Sdk sdk;

void load_sdk(const void* address) {
  Dl_info place;
  void* library =
      dladdr(address, &place) ? dlopen(place.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : nullptr;
  // Another tool may have wrapped the call.
  if (!library || !dlsym(library, "rocprofiler_create_context")) library = RTLD_DEFAULT;
#define ACO_FIND(name, ...) find(library, "rocprofiler_" #name, sdk.name);
  ACO_ROCM_SUBSET_FUNCTIONS(ACO_FIND)
  ACO_ROCM_OTHER_FUNCTIONS(ACO_FIND)
  ACO_FIND(get_status_string, )
}

void check(rocprofiler_status_t status, const char* function) {
  if (status == ROCPROFILER_STATUS_SUCCESS) return;
  const char* text = sdk.get_status_string(status);
  throw std::runtime_error(std::string(function) + " failed with status " + std::to_string(status) +
                           (text ? std::string(" (") + text + ")" : ""));
}

}  // namespace aco::gpu::rocm
