#pragma once

// The parts of rocprofiler-sdk 1.x's binary interface that aco uses, under the SDK's own names, so
// that a build needs no ROCm. tests/test_declarations.py compares every declaration here with AMD's
// headers. Fields that aco does not read are `unused`.

#include <cstddef>
#include <cstdint>

namespace aco::gpu::rocm {

enum rocprofiler_status_t : unsigned { ROCPROFILER_STATUS_SUCCESS = 0 };
enum rocprofiler_runtime_library_t : unsigned { ROCPROFILER_LIBRARY = 1 };

using rocprofiler_thread_id_t = uint64_t;
using rocprofiler_tracing_operation_t = int32_t;
using rocprofiler_internal_thread_library_cb_t = void (*)(rocprofiler_runtime_library_t, void*);

struct rocprofiler_context_id_t {
  uint64_t handle;
};
union rocprofiler_user_data_t {
  uint64_t value;
};

// Tools.

struct rocprofiler_client_id_t {
  size_t size;
  const char* name;
  uint32_t unused;
};
using rocprofiler_client_finalize_t = void (*)(rocprofiler_client_id_t);
using rocprofiler_tool_initialize_t = int (*)(rocprofiler_client_finalize_t, void*);
using rocprofiler_tool_finalize_t = void (*)(void*);
struct rocprofiler_tool_configure_result_t {
  size_t size;
  rocprofiler_tool_initialize_t initialize;
  rocprofiler_tool_finalize_t finalize;
  void* tool_data;
};

// Agents, which are CPUs and GPUs.

enum rocprofiler_agent_version_t : unsigned { ROCPROFILER_AGENT_INFO_VERSION_0 = 1 };
enum rocprofiler_agent_type_t : unsigned { ROCPROFILER_AGENT_TYPE_GPU = 2 };
enum HSA_HEAPTYPE : unsigned {
  HSA_HEAPTYPE_FRAME_BUFFER_PUBLIC = 1,
  HSA_HEAPTYPE_FRAME_BUFFER_PRIVATE = 2,
};

struct rocprofiler_agent_id_t {
  uint64_t handle;
};
struct rocprofiler_uuid_t {
  uint8_t bytes[16];
};
struct rocprofiler_agent_mem_bank_t {
  HSA_HEAPTYPE heap_type;
  uint32_t unused[3];
  uint64_t size_in_bytes;
};
// The SDK's may be longer.
struct rocprofiler_agent_v0_t {
  uint64_t size;
  rocprofiler_agent_id_t id;
  rocprofiler_agent_type_t type;
  uint32_t unused_1[2];
  uint32_t mem_banks_count;
  uint32_t unused_2[8];
  uint32_t wave_front_size, num_xcc, cu_count;
  uint32_t unused_3[8];
  uint32_t location_id, domain;
  uint32_t unused_4[6];
  uint32_t max_engine_clk_fcompute;
  uint32_t unused_5[20];
  const rocprofiler_agent_mem_bank_t* mem_banks;
  void* unused_6[2];
  const char* name;
  const char* vendor_name;
  const char* product_name;
  uint32_t unused_7[4];
  int32_t logical_node_type_id;
  uint32_t unused_8;
  rocprofiler_uuid_t uuid;
};
using rocprofiler_query_available_agents_cb_t =
    rocprofiler_status_t (*)(rocprofiler_agent_version_t, const void**, size_t, void*);

// Buffered records of kernels and copies.

enum rocprofiler_buffer_policy_t : unsigned { ROCPROFILER_BUFFER_POLICY_LOSSLESS = 2 };
enum rocprofiler_buffer_category_t : unsigned { ROCPROFILER_BUFFER_CATEGORY_TRACING = 1 };
enum rocprofiler_buffer_tracing_kind_t : unsigned {
  ROCPROFILER_BUFFER_TRACING_MEMORY_COPY = 10,
  ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH = 11,
};
enum rocprofiler_external_correlation_id_request_kind_t : unsigned {
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY = 10,
  ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH = 11,
};
enum rocprofiler_memory_copy_operation_t : unsigned {
  ROCPROFILER_MEMORY_COPY_HOST_TO_HOST = 1,
  ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE = 2,
  ROCPROFILER_MEMORY_COPY_DEVICE_TO_HOST = 3,
  ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE = 4,
};

struct rocprofiler_buffer_id_t {
  uint64_t handle;
};
struct rocprofiler_queue_id_t {
  uint64_t handle;
};
struct rocprofiler_dim3_t {
  uint32_t x, y, z;
};
struct rocprofiler_record_header_t {
  uint32_t category, kind;
  void* payload;
};
struct rocprofiler_async_correlation_id_t {
  uint64_t internal;
  rocprofiler_user_data_t external;
};
// The SDK's may be longer.
struct rocprofiler_kernel_dispatch_info_t {
  uint64_t size;
  rocprofiler_agent_id_t agent_id;
  rocprofiler_queue_id_t queue_id;
  uint64_t kernel_id, dispatch_id;
  uint32_t private_segment_size, group_segment_size;
  rocprofiler_dim3_t workgroup_size, grid_size;
};
// The SDK's may be longer.
struct rocprofiler_buffer_tracing_kernel_dispatch_record_t {
  uint64_t size;
  uint32_t unused[2];
  rocprofiler_async_correlation_id_t correlation_id;
  uint64_t thread_id, start_timestamp, end_timestamp;
  rocprofiler_kernel_dispatch_info_t dispatch_info;
};
// The SDK's may be longer.
struct rocprofiler_buffer_tracing_memory_copy_record_t {
  uint64_t size;
  rocprofiler_buffer_tracing_kind_t kind;
  rocprofiler_memory_copy_operation_t operation;
  rocprofiler_async_correlation_id_t correlation_id;
  uint64_t thread_id, start_timestamp, end_timestamp;
  rocprofiler_agent_id_t dst_agent_id, src_agent_id;
  uint64_t bytes;
};
using rocprofiler_buffer_tracing_cb_t = void (*)(rocprofiler_context_id_t, rocprofiler_buffer_id_t,
                                                 rocprofiler_record_header_t**, size_t, void*,
                                                 uint64_t);
using rocprofiler_external_correlation_id_request_cb_t =
    int (*)(rocprofiler_thread_id_t, rocprofiler_context_id_t,
            rocprofiler_external_correlation_id_request_kind_t, rocprofiler_tracing_operation_t,
            uint64_t, rocprofiler_user_data_t*, void*);

// Callbacks.

enum rocprofiler_callback_tracing_kind_t : unsigned {
  ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API = 5,
  ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API = 7,
  ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT = 10,
  ROCPROFILER_CALLBACK_TRACING_RUNTIME_INITIALIZATION = 17,
};
enum rocprofiler_callback_phase_t : unsigned {
  ROCPROFILER_CALLBACK_PHASE_ENTER = 1,
  ROCPROFILER_CALLBACK_PHASE_LOAD = 1,
  ROCPROFILER_CALLBACK_PHASE_EXIT = 2,
};
enum rocprofiler_runtime_initialization_operation_t : unsigned {
  ROCPROFILER_RUNTIME_INITIALIZATION_HSA = 1,
};
enum rocprofiler_code_object_operation_t : unsigned {
  ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER = 2,
};
enum rocprofiler_marker_core_api_id_t : int {
  ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA = 0,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangePushA = 1,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangePop = 2,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA = 3,
  ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop = 4,
};

struct rocprofiler_correlation_id_t {
  uint64_t internal;
  uint64_t unused[2];
};
struct rocprofiler_callback_tracing_record_t {
  rocprofiler_context_id_t context_id;
  uint64_t thread_id;
  rocprofiler_correlation_id_t correlation_id;
  rocprofiler_callback_tracing_kind_t kind;
  rocprofiler_tracing_operation_t operation;
  rocprofiler_callback_phase_t phase;
  void* payload;
};
// The SDK's may be longer.
struct rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t {
  uint64_t size, kernel_id, code_object_id;
  const char* kernel_name;
  uint32_t unused[7];
  uint32_t arch_vgpr_count, accum_vgpr_count;
};

struct MarkerText {
  const char* message;
};
struct MarkerRange {
  uint64_t id;
};
union rocprofiler_marker_api_args_t {
  MarkerText roctxMarkA, roctxRangePushA, roctxRangeStartA;
  MarkerRange roctxRangeStop;
  uint64_t unused[2];
};
union rocprofiler_marker_api_retval_t {
  uint64_t roctx_range_id_t_retval;
};
struct rocprofiler_callback_tracing_marker_api_data_t {
  uint64_t size;
  rocprofiler_marker_api_args_t args;
  rocprofiler_marker_api_retval_t retval;
};

}  // namespace aco::gpu::rocm
