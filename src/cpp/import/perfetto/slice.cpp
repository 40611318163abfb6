#include "import/perfetto/slice.hpp"

#include <algorithm>

#include "base/text.hpp"
#include "import/json/numbers.hpp"
#include "import/traces/vocabulary.hpp"

namespace aco::perfetto {
namespace {

using traces::Text;

// In the order of Key.
constexpr Text kKeyNames[] = {"begin_ns",
                              "end_ns",
                              "tid",
                              "corr_id",
                              "agent",
                              "src_agent",
                              "dst_agent",
                              "stream_ID",
                              "stream_id",
                              "queue",
                              "grid_size",
                              "workgroup_size",
                              "VGPR_Count",
                              "Accum_VGPR_Count",
                              "LDS_Block_Size",
                              "group_segment_size",
                              "Scratch_Size",
                              "private_segment_size",
                              "copy_bytes"};
static_assert(std::size(kKeyNames) == static_cast<size_t>(Key::Other));

constexpr Text kApis[] = {"hip", "hsa", "rccl", "rocdecode", "rocjpeg"};
constexpr Text kLetters = "ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz";

// Removes the characters of `set` that `text` starts with, and returns them.
Text take_any_of(Text& text, Text set) noexcept {
  const Text taken = text.substr(0, text.find_first_not_of(set));
  text.remove_prefix(taken.size());
  return taken;
}

int64_t take_number(Text& text) noexcept {
  return json::to_integer(take_any_of(text, "0123456789"));
}

// "hip" for the category "hip_api", and so on. Null for any other.
Text api_of(Text category) noexcept {
  if (!ends_with(category, "_api")) return {};
  category.remove_suffix(4);
  return std::find(std::begin(kApis), std::end(kApis), category) == std::end(kApis) ? Text()
                                                                                    : category;
}

int64_t first_known(int64_t value, int64_t otherwise) noexcept {
  return value == kNull ? otherwise : value;
}

}  // namespace

Key key_named(Text name) noexcept {
  return static_cast<Key>(std::find(std::begin(kKeyNames), std::end(kKeyNames), name) - kKeyNames);
}

void Track::set_name(Text name) noexcept {
  stream = device = kNull;
  if (starts_with(name, "STREAM [")) {
    name.remove_prefix(8);
    take_any_of(name, "\" ");
    stream = take_number(name);
  } else if (starts_with(name, "COMPUTE ")) {
    name.remove_prefix(8);
    take_any_of(name, kLetters);
    if (take_any_of(name, " [") == " [") device = take_number(name);
  }
}

void Slice::clear() noexcept {
  present_ = numbered_by_type_ = 0;
  counters.clear();
}

void Slice::set(Key key, int64_t value) noexcept {
  if (key == Key::Other) return;
  present_ |= 1u << static_cast<int>(key);
  numbers_[static_cast<size_t>(key)] = value;
}

// Only an agent's text is a number: `2`, `Agent-2` or `GPU 0`.
void Slice::set(Key key, Text text) noexcept {
  if (key != Key::Agent && key != Key::SourceAgent && key != Key::TargetAgent) {
    return set(key, kNull);
  }
  const Text kind = take_any_of(text, kLetters);
  take_any_of(text, "- ");
  const int64_t agent = take_number(text);
  set(key, text.empty() ? agent : kNull);
  if (kind == "GPU" && number(key) != kNull) numbered_by_type_ |= 1u << static_cast<int>(key);
}

int64_t Slice::number(Key key, Key otherwise) const noexcept {
  if (!has(key)) key = otherwise;
  return has(key) ? numbers_[static_cast<size_t>(key)] : kNull;
}

size_t Slice::size_bytes() const noexcept {
  size_t size = sizeof *this + category.size() + name.size();
  for (const auto& counter : counters) size += sizeof counter + counter.first.size();
  return size;
}

int64_t Slice::agent(Key key, traces::Output& output) const {
  if (numbered_by_type_ >> static_cast<int>(key) & 1) output.note("agents_by_type", "1");
  return number(key);
}

bool Slice::add_rows(const Track& track, int64_t pid, traces::Output& output) const {
  const int64_t tid = first_known(traces::null_if_zero(number(Key::Tid)), track.tid);
  const traces::Timed timed{has_name ? Text(name) : Text(), start_ns, end_ns, pid, tid};
  traces::DeviceWork work{timed};
  work.stream = first_known(number(Key::Stream, Key::OlderStream), track.stream);
  work.correlation_id = traces::null_if_zero(number(Key::CorrelationId));
  const Text kind = category;
  if (const Text api = api_of(kind); api.data()) {
    output.add(traces::RuntimeCall{timed, api, work.correlation_id});
  } else if (kind == "kernel_dispatch") {
    add_kernel(work, track, output);
  } else if (kind == "memory_copy") {
    if (!contains(name, "HOST_TO_HOST")) {
      work.device = agent(contains(name, "HOST_TO_") ? Key::TargetAgent : Key::SourceAgent, output);
    }
    output.add(traces::Copy{work, traces::copy_kind(name), number(Key::CopyBytes)});
  } else if (kind == "marker_api" && start_ns == end_ns) {
    output.add(traces::Mark{timed});
  } else if (kind == "marker_api") {
    output.add(traces::Span{timed});
  } else {
    output.leave_out(kind.empty() ? "slices without a category" : kind);
    return false;
  }
  return true;
}

void Slice::add_kernel(traces::DeviceWork work, const Track& track, traces::Output& output) const {
  work.device = first_known(agent(Key::Agent, output), track.device);
  traces::Kernel row{work};
  row.queue = number(Key::Queue);
  // Only the product of the three axes is recorded.
  row.block[0] = number(Key::WorkgroupSize);
  row.grid[0] = traces::null_if_zero(traces::workgroups(number(Key::GridSize), row.block[0]));
  const int64_t more_registers = first_known(number(Key::AccumulationRegisters), 0);
  row.registers = number(Key::Registers);
  if (row.registers) row.registers = json::checked_sum(row.registers, more_registers);
  row.shared_bytes = number(Key::SharedBytes, Key::OlderSharedBytes);
  row.scratch_bytes = number(Key::ScratchBytes, Key::OlderScratchBytes);
  output.add(row);
  for (const auto& [counter, value] : counters) {
    traces::KernelCounter counted{work, work.name, kNull, value};
    counted.name = counter;
    output.add(counted);
  }
}

}  // namespace aco::perfetto
