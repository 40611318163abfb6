#include "gpu/rocm/device_work.hpp"

#include <algorithm>
#include <mutex>
#include <string>

#include "gpu/hub/launch_table.hpp"
#include "gpu/rocm/agents.hpp"
#include "gpu/rocm/hip_calls.hpp"
#include "gpu/rocm/leak.hpp"
#include "gpu/rocm/symbols.hpp"

namespace aco::gpu::rocm {
namespace {

using Dispatch = rocprofiler_buffer_tracing_kernel_dispatch_record_t;

// The SDK's writers wait while a batch is read (buffer.hpp), so a batch is kept short: 1,400
// kernels.
constexpr size_t kBufferBytes = 1 << 20, kWatermarkBytes = kBufferBytes / 4;
constexpr size_t kReadAhead = 8;

// The work of one kind that has been queued, and how much of it has been reported. Each piece gets
// a ticket, which the SDK hands back as its external correlation id.
class Ledger {
 public:
  uint64_t issue(const Origin& origin) noexcept {
    // Relaxed: a counter. The SDK's buffer orders the table's entry before its reader.
    const uint64_t serial = issued_.fetch_add(1, std::memory_order_relaxed) + 1;
    launches_.put(serial & kSerialMask, origin.launch);
    return serial << kSerialShift | origin.stream << kBits | origin.graph;
  }

  // The rest need `reading`.
  Origin redeem(uint64_t ticket) noexcept {
    const uint64_t serial = ticket >> kSerialShift;
    // What was given up on is settled already. Serials wrap, so this compares their distance.
    settled_ += static_cast<int64_t>((serial - given_up_to_) << kSerialShift) > 0;
    return {launches_.get(serial), static_cast<uint32_t>(ticket >> kBits) & kNumberMask,
            static_cast<uint32_t>(ticket) & kNumberMask};
  }

  int64_t outstanding() noexcept { return catch_up(issued_); }

  // Returns how many.
  int64_t give_up() noexcept {
    const uint64_t issued = issued_;
    const int64_t count = catch_up(issued);
    settled_ = given_up_to_ = issued;
    return count;
  }

 private:
  static constexpr int kBits = HandleNumbers::kBits, kSerialShift = 2 * kBits;
  static constexpr uint32_t kNumberMask = (1 << kBits) - 1;
  static constexpr uint64_t kSerialMask = ~uint64_t{0} >> kSerialShift;

  int64_t catch_up(uint64_t issued) noexcept {
    settled_ = std::min(settled_, issued);
    // Keeps the distance in `redeem` short in a process that runs for months.
    if (settled_ == issued)
      given_up_to_ = std::max(given_up_to_, issued - std::min(issued, kSerialMask / 4));
    return static_cast<int64_t>(issued - settled_);
  }

  LaunchTable launches_;
  std::atomic<uint64_t> issued_;
  alignas(64) uint64_t settled_;
  uint64_t given_up_to_;
};

struct Direction {
  const Name *name, *kind;
};

Ledger kernels, copies;
// Held for a batch, and never by a thread of the program.
std::mutex reading;
rocprofiler_buffer_id_t buffer;
const Name *source, *peer_to_peer;
Direction directions[ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE + 1];
std::atomic<bool> anything_queued = false;

int32_t known(uint32_t number) noexcept {
  return number == HandleNumbers::kUnknown ? kNull32 : static_cast<int32_t>(number);
}

// HSA counts a grid in work-items, and its last block may be partial.
int32_t blocks(uint32_t items, uint32_t block) noexcept {
  if (block == 1) return narrowed(items);
  return block ? narrowed(items / block + (items % block != 0)) : kNull32;
}

// On the queueing thread. The alternative, a stack of ids for each thread, gives a thread with an
// empty stack the main thread's id (external_correlation.cpp).
int on_queued(rocprofiler_thread_id_t, rocprofiler_context_id_t,
              rocprofiler_external_correlation_id_request_kind_t kind, Operation,
              uint64_t correlation_id, rocprofiler_user_data_t* ticket, void*) {
  const bool is_kernel = kind == ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH;
  if (!anything_queued) anything_queued = true;
  note_correlation_id(correlation_id);
  ticket->value = (is_kernel ? kernels : copies).issue(origin_of_work(is_kernel));
  return 0;
}

void read(const Dispatch& record) noexcept {
  const rocprofiler_kernel_dispatch_info_t& info = record.dispatch_info;
  // One that is too short stays outstanding, and so is counted as lost.
  if (record.size < offsetof(Dispatch, dispatch_info) + sizeof info.size ||
      !ACO_ROCM_HAS(info, grid_size)) {
    return;
  }
  const Origin origin = kernels.redeem(record.correlation_id.external.value);
  const Kernel code = kernel_of(info.kernel_id);
  KernelRecord kernel;
  kernel.start_ns = static_cast<int64_t>(record.start_timestamp);
  kernel.end_ns = static_cast<int64_t>(record.end_timestamp);
  kernel.correlation_id = static_cast<int64_t>(record.correlation_id.internal);
  kernel.dispatch_id = static_cast<int64_t>(info.dispatch_id);
  kernel.device = device_of(info.agent_id);
  kernel.stream = known(origin.stream);
  kernel.queue = narrowed(info.queue_id.handle);
  kernel.graph_id = known(origin.graph);
  kernel.grid_x = blocks(info.grid_size.x, info.workgroup_size.x);
  kernel.grid_y = blocks(info.grid_size.y, info.workgroup_size.y);
  kernel.grid_z = blocks(info.grid_size.z, info.workgroup_size.z);
  kernel.block_x = narrowed(info.workgroup_size.x);
  kernel.block_y = narrowed(info.workgroup_size.y);
  kernel.block_z = narrowed(info.workgroup_size.z);
  kernel.registers = code.registers;
  kernel.shared_bytes = narrowed(info.group_segment_size);
  kernel.scratch_bytes = narrowed(info.private_segment_size);
  record_kernel(kernel, code.name, source, origin.launch);
}

void read(const MemoryCopyRecord& record) noexcept {
  if (!ACO_ROCM_HAS(record, bytes)) return;
  const Origin origin = copies.redeem(record.correlation_id.external.value);
  const auto operation = static_cast<size_t>(record.operation);
  Direction direction = operation < std::size(directions) ? directions[operation] : Direction{};
  if (operation == ROCPROFILER_MEMORY_COPY_DEVICE_TO_DEVICE &&
      record.src_agent_id.handle != record.dst_agent_id.handle) {
    direction.kind = peer_to_peer;
  }
  const bool inward = operation == ROCPROFILER_MEMORY_COPY_HOST_TO_DEVICE;
  CopyRecord copy;
  copy.start_ns = static_cast<int64_t>(record.start_timestamp);
  copy.end_ns = static_cast<int64_t>(record.end_timestamp);
  copy.correlation_id = static_cast<int64_t>(record.correlation_id.internal);
  copy.size_bytes = static_cast<int64_t>(record.bytes);
  copy.device = device_of(inward ? record.dst_agent_id : record.src_agent_id);
  copy.stream = known(origin.stream);
  record_copy(copy, direction.name, direction.kind, origin.launch);
}

// On a thread of the SDK's.
void on_batch(rocprofiler_context_id_t, rocprofiler_buffer_id_t,
              rocprofiler_record_header_t** headers, size_t count, void*, uint64_t) {
  const std::lock_guard lock(reading);
  for (size_t index = 0; index < count; ++index) {
    // Another core wrote them.
    if (index + kReadAhead < count && headers[index + kReadAhead]) {
      const auto* ahead = static_cast<const char*>(headers[index + kReadAhead]->payload);
      for (const int offset : {0, 64, 127}) __builtin_prefetch(ahead + offset);
    }
    const rocprofiler_record_header_t* header = headers[index];
    if (!header || header->category != ROCPROFILER_BUFFER_CATEGORY_TRACING) continue;
    if (header->kind == ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH) {
      read(*static_cast<const Dispatch*>(header->payload));
    } else if (header->kind == ROCPROFILER_BUFFER_TRACING_MEMORY_COPY) {
      read(*static_cast<const MemoryCopyRecord*>(header->payload));
    }
  }
}

bool all_reported() noexcept {
  const std::lock_guard lock(reading);
  return kernels.outstanding() == 0 && copies.outstanding() == 0;
}

}  // namespace

void trace_kernels(rocprofiler_context_id_t context) {
  source = name_for(kSource);
  // The other policy can lose records without counting them (buffer.cpp). This one drops none, and
  // whatever goes missing all the same is found by the ledgers.
  ACO_ROCM_CALL(create_buffer, context, kBufferBytes, kWatermarkBytes,
                ROCPROFILER_BUFFER_POLICY_LOSSLESS, on_batch, nullptr, &buffer);
  const rocprofiler_external_correlation_id_request_kind_t kinds[] = {
      ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_KERNEL_DISPATCH,
      ROCPROFILER_EXTERNAL_CORRELATION_REQUEST_MEMORY_COPY};
  ACO_ROCM_CALL(configure_external_correlation_id_request_service, context, kinds, std::size(kinds),
                on_queued, nullptr);
  ACO_ROCM_CALL(configure_buffer_tracing_service, context,
                ROCPROFILER_BUFFER_TRACING_KERNEL_DISPATCH, nullptr, 0, buffer);
}

void trace_copies(rocprofiler_context_id_t context) {
#define ACO_DIRECTION(name, kind) directions[ROCPROFILER_##name] = {name_for(#name), name_for(kind)}
  ACO_DIRECTION(MEMORY_COPY_HOST_TO_HOST, "host_to_host");
  ACO_DIRECTION(MEMORY_COPY_HOST_TO_DEVICE, "host_to_device");
  ACO_DIRECTION(MEMORY_COPY_DEVICE_TO_HOST, "device_to_host");
  ACO_DIRECTION(MEMORY_COPY_DEVICE_TO_DEVICE, "device_to_device");
  peer_to_peer = name_for("peer_to_peer");
  ACO_ROCM_CALL(configure_buffer_tracing_service, context, ROCPROFILER_BUFFER_TRACING_MEMORY_COPY,
                nullptr, 0, buffer);
}

bool collect_device_work(bool last) noexcept {
  // Before any lock: until work is queued, the process may fork and its child carry on.
  if (!anything_queued || all_reported()) return true;
  try {
    ACO_ROCM_CALL(flush_buffer, buffer);
  } catch (const std::exception& error) {
    report_warning(std::string(error.what()) + ", so kernels may be missing.");
  }
  if (!last) return all_reported();
  std::unique_lock lock(reading);
  const int64_t lost_kernels = kernels.give_up(), lost_copies = copies.give_up();
  lock.unlock();
  count_lost(Table::Kernels, "never_delivered", lost_kernels);
  count_lost(Table::Copies, "never_delivered", lost_copies);
  return true;
}

}  // namespace aco::gpu::rocm
