#include "gpu/rocm/hip_calls.hpp"

#include <cstring>
#include <vector>

#include "base/clock.hpp"
#include "gpu/rocm/hip_arguments.hpp"
#include "gpu/rocm/leak.hpp"

namespace aco::gpu::rocm {
namespace {

constexpr CallbackKind kKind = ROCPROFILER_CALLBACK_TRACING_HIP_RUNTIME_API;
constexpr Operation kMostOperations = 2048;

struct Function {
  const Name* name;
  bool launches;
  bool per_thread;  // The null stream stands for the thread's own.
};

// The outermost traced call that this thread is in. Plain data, so it needs no constructor.
struct OpenCall {
  bool open;
  uint64_t correlation_id, windows_closed;
  int64_t launch_ns, span_id, step_id;
  int32_t tid;
  uint32_t stream, graph, kernels;
};

Function functions[kMostOperations];
const Name* api;
HandleNumbers streams, graphs;
std::atomic<uint64_t> windows_closed = 0;
__thread OpenCall open_call;

const char* pointer_at(const char* bytes, size_t offset) noexcept {
  const char* pointer;
  std::memcpy(&pointer, bytes + offset, sizeof pointer);
  return pointer;
}

// The null stream is 0.
uint32_t number_of(const void* stream, bool per_thread) noexcept {
  const auto handle = reinterpret_cast<uintptr_t>(stream);
  if (handle == kPerThreadStream || (!stream && per_thread)) return streams.number_of(&open_call);
  return stream && handle != kLegacyStream ? streams.number_of(stream) : 0;
}

// The SDK's own stream service is not used: it throws for a stream that it did not see created
// (hip/stream.cpp). So the stream is read from the call's arguments.
uint32_t stream_of(Operation operation, const char* arguments) noexcept {
  const bool per_thread = functions[operation].per_thread;
  switch (operation) {
#define ACO_IN_ARGUMENTS(name, number, offset) \
  case number:                                 \
    return number_of(pointer_at(arguments, offset), per_thread);
    ACO_HIP_CALLS_WITH_A_STREAM(ACO_IN_ARGUMENTS)
#define ACO_IN_CONFIG(name, number, offset) \
  case number:                              \
    if (!pointer_at(arguments, 0)) break;   \
    return number_of(pointer_at(pointer_at(arguments, 0), offset), per_thread);
    ACO_HIP_CALLS_WITH_A_CONFIG(ACO_IN_CONFIG)
#define ACO_NULL_STREAM(name, number) \
  case number:                        \
    return 0;
    ACO_HIP_CALLS_ON_THE_NULL_STREAM(ACO_NULL_STREAM)
  }
  return HandleNumbers::kUnknown;
}

uint32_t graph_of(Operation operation, const char* arguments) noexcept {
  const void* graph = nullptr;
#define ACO_GRAPH(name, number, offset) \
  if (operation == number) graph = pointer_at(arguments, offset);
  ACO_HIP_CALLS_WITH_A_GRAPH(ACO_GRAPH)
  return graph ? graphs.number_of(graph) : HandleNumbers::kUnknown;
}

// Returns when the call began.
int64_t enter(const CallbackRecord& record) noexcept {
  OpenCall& call = open_call;
  if (call.open) return boot_ns();
  const char* arguments = static_cast<const char*>(record.payload) + kHipArgumentsOffset;
  const Launch launch = current_launch();
  call = {true,
          record.correlation_id.internal,
          windows_closed,
          launch.launch_ns,
          launch.span_id,
          launch.step_id,
          launch.tid,
          stream_of(record.operation, arguments),
          graph_of(record.operation, arguments),
          0};
  return launch.launch_ns;
}

void leave(const CallbackRecord& record, int64_t start_ns) noexcept {
  const int64_t end_ns = boot_ns();
  const Function& function = functions[record.operation];
  record_call(start_ns, end_ns, static_cast<int64_t>(record.correlation_id.internal), function.name,
              api);
  OpenCall& call = open_call;
  if (!call.open || call.correlation_id != record.correlation_id.internal) return;
  call.open = false;
  // Counted even if the SDK saw no dispatch, so that the hub notices when none is reported.
  if (function.launches || call.kernels) count_launch(end_ns - start_ns);
  const bool is_graph = call.graph != HandleNumbers::kUnknown;
  static std::atomic<bool> said = false;
  if (is_graph && !call.kernels && call.windows_closed == windows_closed && !said.exchange(true)) {
    report_warning(
        "rocprofiler-sdk saw no kernel in a HIP graph's launch. If the graph has kernels, they are "
        "missing. Run `aco doctor --gpu`.");
  }
}

void on_call(CallbackRecord record, rocprofiler_user_data_t* kept, void*) {
  if (record.phase == ROCPROFILER_CALLBACK_PHASE_ENTER) {
    note_correlation_id(record.correlation_id.internal);
    kept->value = static_cast<uint64_t>(enter(record));
  } else if (record.phase == ROCPROFILER_CALLBACK_PHASE_EXIT) {
    leave(record, static_cast<int64_t>(kept->value));
  }
}

// By name, so that the calls of a ROCm newer than the headers are traced too.
int consider(CallbackKind, Operation operation, void* chosen) {
  const char* name = nullptr;
  sdk.query_callback_tracing_kind_operation_name(kKind, operation, &name, nullptr);
  if (!name || operation < 0 || operation >= kMostOperations) return 0;
  const auto has = [&](const char* part) { return std::strstr(name, part) != nullptr; };
  const bool launches = has("Launch") && !has("HostFunc");
  const bool moves = has("Memcpy") || has("Memset");
  const bool waits = has("Synchronize") || has("StreamWait");
  // Those with "Node" only edit a graph.
  if ((launches || moves || waits) && !has("Node")) {
    functions[operation] = {name_for(name), launches, has("_spt")};
    static_cast<std::vector<Operation>*>(chosen)->push_back(operation);
  }
  return 0;
}

}  // namespace

void trace_hip_calls(rocprofiler_context_id_t context) {
  api = name_for("hip");
  std::vector<Operation> chosen;
  chosen.reserve(kMostOperations);
  ACO_ROCM_CALL(iterate_callback_tracing_kind_operations, kKind, consider, &chosen);
  // An empty list would subscribe to every call.
  if (chosen.empty()) throw std::runtime_error("rocprofiler-sdk lists no HIP calls");
  ACO_ROCM_CALL(configure_callback_tracing_service, context, kKind, chosen.data(), chosen.size(),
                on_call, nullptr);
}

Origin origin_of_work(bool is_kernel) noexcept {
  OpenCall& call = open_call;
  if (!call.open) {
    if (is_kernel) count_launch(0);
    return {current_launch()};
  }
  call.kernels += is_kernel;
  return {{call.launch_ns, call.span_id, call.step_id, call.tid}, call.stream, call.graph};
}

void note_window_closed() noexcept { ++windows_closed; }

}  // namespace aco::gpu::rocm
