#include "gpu/rocm/program_events.hpp"

#include <atomic>
#include <string>

#include "gpu/rocm/agents.hpp"
#include "gpu/rocm/leak.hpp"
#include "gpu/rocm/other_tools.hpp"
#include "gpu/rocm/symbols.hpp"

namespace aco::gpu::rocm {
namespace {

using Symbol = rocprofiler_callback_tracing_code_object_kernel_symbol_register_data_t;

constexpr char kRangeDomain = 0;

std::atomic<bool> started = false;
void (*on_start)() noexcept = nullptr;

void note_start() noexcept try {
  if (started.exchange(true)) return;
  on_start();
  warn_of_missed_tools();
  find_devices();
} catch (const std::exception& error) {
  report_warning(std::string(error.what()) + ", so kernels have no device.");
}

void on_runtime(CallbackRecord, rocprofiler_user_data_t*, void*) { note_start(); }

void on_symbol(CallbackRecord record, rocprofiler_user_data_t*, void*) {
  if (record.phase != ROCPROFILER_CALLBACK_PHASE_LOAD) return;
  // A tool that joins after another may have missed the start itself.
  note_start();
  // A framework that is imported later still has to load its kernels.
  warn_of_missed_tools();
  const auto& symbol = *static_cast<const Symbol*>(record.payload);
  if (!ACO_ROCM_HAS(symbol, accum_vgpr_count) || !symbol.kernel_name) return;
  add_symbol(symbol.kernel_id, symbol.kernel_name,
             static_cast<int32_t>(symbol.arch_vgpr_count + symbol.accum_vgpr_count));
}

std::string_view text(const char* message) noexcept { return message ? message : ""; }

void on_marker(CallbackRecord record, rocprofiler_user_data_t*, void*) {
  // Only then is a started range's id known.
  if (record.phase != ROCPROFILER_CALLBACK_PHASE_EXIT) return;
  note_correlation_id(record.correlation_id.internal);
  const auto& call = *static_cast<rocprofiler_callback_tracing_marker_api_data_t*>(record.payload);
  switch (record.operation) {
    case ROCPROFILER_MARKER_CORE_API_ID_roctxMarkA:
      record_mark(text(call.args.roctxMarkA.message));
      break;
    case ROCPROFILER_MARKER_CORE_API_ID_roctxRangePushA:
      push_range(&kRangeDomain, text(call.args.roctxRangePushA.message));
      break;
    case ROCPROFILER_MARKER_CORE_API_ID_roctxRangePop:
      pop_range(&kRangeDomain);
      break;
    case ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStartA:
      start_range(&kRangeDomain, call.retval.roctx_range_id_t_retval,
                  text(call.args.roctxRangeStartA.message));
      break;
    case ROCPROFILER_MARKER_CORE_API_ID_roctxRangeStop:
      end_range(&kRangeDomain, call.args.roctxRangeStop.id);
      break;
  }
}

void subscribe(rocprofiler_context_id_t context, CallbackKind kind, Operation operation,
               Callback callback) {
  ACO_ROCM_CALL(configure_callback_tracing_service, context, kind, &operation, 1, callback,
                nullptr);
}

}  // namespace

void follow_runtime(rocprofiler_context_id_t context, void (*when_started)() noexcept) {
  on_start = when_started;
  subscribe(context, ROCPROFILER_CALLBACK_TRACING_RUNTIME_INITIALIZATION,
            ROCPROFILER_RUNTIME_INITIALIZATION_HSA, on_runtime);
  subscribe(context, ROCPROFILER_CALLBACK_TRACING_CODE_OBJECT,
            ROCPROFILER_CODE_OBJECT_DEVICE_KERNEL_SYMBOL_REGISTER, on_symbol);
}

void follow_ranges(rocprofiler_context_id_t context) {
  ACO_ROCM_CALL(configure_callback_tracing_service, context,
                ROCPROFILER_CALLBACK_TRACING_MARKER_CORE_API, nullptr, 0, on_marker, nullptr);
}

void abandon_open_ranges() noexcept { abandon_ranges(&kRangeDomain); }

bool runtime_has_started() noexcept { return started; }

}  // namespace aco::gpu::rocm
