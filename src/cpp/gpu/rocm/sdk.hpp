#pragma once

// rocprofiler-sdk 1.x, found at run time.

#include <stdexcept>

#include "gpu/rocm/sdk_types.hpp"

namespace aco::gpu::rocm {

constexpr const char* kSource = "rocprofiler-sdk";

using Operation = rocprofiler_tracing_operation_t;
using CallbackKind = rocprofiler_callback_tracing_kind_t;
using CallbackRecord = rocprofiler_callback_tracing_record_t;
using Callback = void (*)(CallbackRecord, rocprofiler_user_data_t*, void*);
using OperationVisitor = int (*)(CallbackKind, Operation, void*);
using MemoryCopyRecord = rocprofiler_buffer_tracing_memory_copy_record_t;

// Each function's name after `rocprofiler_`, and its parameters. tests/test_declarations.py checks
// the first list against the subset of AMD's headers that PyPI has, and both against a whole ROCm.
#define ACO_ROCM_SUBSET_FUNCTIONS(X)                                                               \
  X(create_buffer, rocprofiler_context_id_t, size_t, size_t, rocprofiler_buffer_policy_t,          \
    rocprofiler_buffer_tracing_cb_t, void*, rocprofiler_buffer_id_t*)                              \
  X(at_internal_thread_create, rocprofiler_internal_thread_library_cb_t,                           \
    rocprofiler_internal_thread_library_cb_t, int, void*)                                          \
  X(flush_buffer, rocprofiler_buffer_id_t)                                                         \
  X(configure_buffer_tracing_service, rocprofiler_context_id_t, rocprofiler_buffer_tracing_kind_t, \
    const Operation*, size_t, rocprofiler_buffer_id_t)                                             \
  X(configure_callback_tracing_service, rocprofiler_context_id_t, CallbackKind, const Operation*,  \
    size_t, Callback, void*)                                                                       \
  X(configure_external_correlation_id_request_service, rocprofiler_context_id_t,                   \
    const rocprofiler_external_correlation_id_request_kind_t*, size_t,                             \
    rocprofiler_external_correlation_id_request_cb_t, void*)                                       \
  X(query_available_agents, rocprofiler_agent_version_t, rocprofiler_query_available_agents_cb_t,  \
    size_t, void*)
#define ACO_ROCM_OTHER_FUNCTIONS(X)                                                  \
  X(create_context, rocprofiler_context_id_t*)                                       \
  X(start_context, rocprofiler_context_id_t)                                         \
  X(stop_context, rocprofiler_context_id_t)                                          \
  X(iterate_callback_tracing_kind_operations, CallbackKind, OperationVisitor, void*) \
  X(query_callback_tracing_kind_operation_name, CallbackKind, Operation, const char**, uint64_t*)

struct Sdk {
#define ACO_DECLARE(name, ...) rocprofiler_status_t (*name)(__VA_ARGS__);
  ACO_ROCM_SUBSET_FUNCTIONS(ACO_DECLARE)
  ACO_ROCM_OTHER_FUNCTIONS(ACO_DECLARE)
#undef ACO_DECLARE
  const char* (*get_status_string)(rocprofiler_status_t);
};
// Filled once, before the SDK is given any callback.
extern Sdk sdk;

// Uses the copy of the SDK that holds `address`: a process may have two. Throws.
void load_sdk(const void* address);

// Throws an error that names the function and the status, unless that is success.
void check(rocprofiler_status_t status, const char* function);
#define ACO_ROCM_CALL(name, ...) check(sdk.name(__VA_ARGS__), "rocprofiler_" #name)

// Whether a vendor's struct, which begins with its size, is long enough to have that field.
#define ACO_ROCM_HAS(record, field) \
  ((record).size >= offsetof(std::decay_t<decltype(record)>, field) + sizeof((record).field))

}  // namespace aco::gpu::rocm
