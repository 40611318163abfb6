// PyTorch's profiler.

#include <cmath>
#include <optional>
#include <unordered_map>

#include "base/text.hpp"
#include "import/traces/chrome.hpp"
#include "import/traces/rank_labels.hpp"

namespace aco::traces {
namespace {

using json::equals;
using json::Node;

constexpr Text kModulePrefix = "nn.Module: ";
constexpr size_t kMaxAwaitedLaunches = 1 << 21;

struct Launch {
  Dimensions grid, block;
  int64_t shared_bytes;
};

Dimensions listed_dimensions(const Node& list) {
  return {list.at(0).integer(), list.at(1).integer(), list.at(2).integer()};
}

class Kineto final : public ChromeDialect {
 public:
  Kineto() { output.drops_empty_columns = true; }

  json::Visit visit(std::string_view path, bool is_array) override {
    if (path == "/deviceProperties/[]") ++listed_devices_;
    if (path == "/distributedInfo" || path == "/deviceProperties" ||
        path == "/deviceProperties/[]") {
      return {json::Visit::Enter};
    }
    return ChromeDialect::visit(path, is_array);
  }

  void scalar(std::string_view path, std::string_view text) override {
    constexpr Text kDevice = "/deviceProperties/[]/";
    if (starts_with(path, kDevice)) {
      const std::string key(path.substr(kDevice.size()));
      output.note("device/" + std::to_string(listed_devices_ - 1) + '/' + key, text);
    } else {
      output.note(path.substr(1), text);
    }
  }

 private:
  bool needs_survey(const Event& event) const override {
    return !split_rank_label(event.process_label).label.empty();
  }

  void survey(const Event& event) override {
    ranks_.add(split_rank_label(event.process_label).label);
  }

  void end_survey() override {
    ranks_.number();
    listed_devices_ = 0;
  }

  // Only files that merge the traces of several ranks give each event a rank.
  Timed on_host(const Event& event) {
    Timed timed = event;
    timed.rank = event["rank"].integer();
    if (const auto [label, rest] = split_rank_label(event.process_label); !label.empty()) {
      timed.pid = json::first_integer(rest);
      if (timed.rank == kNull) timed.rank = ranks_.rank_of(label);
    }
    if (timed.rank != kNull && !events_have_ranks_) {
      events_have_ranks_ = true;
      output.note("events_have_ranks", "1");
    }
    return timed;
  }

  void interval(const Event& event) override {
    const Text category = event.category;
    if (equals(category, "python_function")) {
      add_frame(event);
    } else if (equals(category, "cpu_op") || equals(category, "Operator") ||
               equals(category, "operator")) {
      add_operator(event);
    } else if (equals(category, "kernel") || equals(category, "Kernel")) {
      add_kernel(event);
    } else if (equals(category, "Runtime") || equals(category, "runtime")) {
      add_call(event, "cuda_runtime");
    } else if (ends_with(category, "_runtime") || ends_with(category, "_driver")) {
      add_call(event, category);
    } else if (equals(category, "gpu_memcpy") || equals(category, "Memcpy") ||
               equals(category, "memcpy")) {
      output.add(Copy{on_device(event), copy_kind(event.name), event["bytes"].integer()});
    } else if (equals(category, "gpu_memset") || equals(category, "Memset") ||
               equals(category, "memset")) {
      output.add(Copy{on_device(event), "fill", event["bytes"].integer()});
    } else if (equals(category, "cuda_sync")) {
      output.add(DeviceWait{on_device(event)});
    } else if (equals(category, "cuda_profiler_range")) {
      add_kernel_counters(event);
    } else if (equals(category, "user_annotation") ||
               (is_step(event) && !starts_with(category, "gpu_"))) {
      output.add(Span{on_host(event)});
    } else {
      output.leave_out(category);
    }
  }

  void instant(const Event& event) override {
    if (!equals(event.name, "[memory]")) return output.add(Mark{on_host(event)});
    // PyTorch's device type 0 is the CPU.
    const std::string place =
        event["Device Type"].integer() == 0 ? "cpu" : "gpu" + std::string(event["Device Id"].text);
    const bool allocated = add_memory(event, place + "_allocated_bytes", event["Total Allocated"]);
    const bool reserved = add_memory(event, place + "_reserved_bytes", event["Total Reserved"]);
    if (!allocated && !reserved) output.leave_out("memory events without totals");
  }

  bool add_memory(const Event& event, Text name, const Node& total) {
    const int64_t bytes = total.integer();
    if (bytes < 0) return false;
    Counter row{on_host(event), static_cast<double>(bytes)};
    row.name = name;
    output.add(row);
    return true;
  }

  static bool is_step(const Event& event) { return starts_with(event.name, "ProfilerStep#"); }

  static int64_t external_id(const Event& event) {
    const Node& id = event["External id"];
    return null_if_zero((id ? id : event["external id"]).integer());
  }

  // Some versions of 2023 write the correlation id in place of the operator's, on every event.
  int64_t launching_operator(const Event& event, int64_t correlation_id) {
    const int64_t id = external_id(event);
    names_operators_ |= id != kNull && id != correlation_id;
    return names_operators_ ? id : kNull;
  }

  DeviceWork on_device(const Event& event) {
    DeviceWork work{on_host(event)};
    const Node &device = event["device"], &stream = event["stream"];
    work.device = null_if_negative(device ? device.integer() : work.pid);
    work.pid = work.tid = kNull;
    work.stream = null_if_negative(stream ? stream.integer() : event.tid);
    // A wait for the whole device has -1 for its stream, in some versions as 32 unsigned bits.
    if (work.stream == UINT32_MAX) work.stream = kNull;
    work.correlation_id = null_if_zero(event["correlation"].integer());
    work.operator_id = launching_operator(event, work.correlation_id);
    return work;
  }

  void add_frame(const Event& event) {
    if (!starts_with(event.name, kModulePrefix)) return output.add(PythonCall{on_host(event)});
    Module row{on_host(event)};
    row.name.remove_prefix(kModulePrefix.size());
    output.add(row);
  }

  void add_operator(const Event& event) {
    if (is_step(event)) return output.add(Span{on_host(event)});
    Operator row{on_host(event), external_id(event)};
    for (const Node& argument : *event.arguments) {
      if (argument.kind != json::Kind::Array) continue;
      if (equals(argument.key, "Input Dims") || equals(argument.key, "Input dims")) {
        row.input_shapes = json::compact(argument, texts_[0]);
      } else if (equals(argument.key, "Input type")) {
        row.input_types = json::compact(argument, texts_[1]);
      } else if (equals(argument.key, "Input Strides")) {
        row.input_strides = json::compact(argument, texts_[2]);
      } else if (equals(argument.key, "Concrete Inputs")) {
        row.input_values = json::compact(argument, texts_[3]);
      }
    }
    output.add(row);
  }

  void add_call(const Event& event, Text api) {
    // AMD's calls are in the category cuda_runtime too.
    const Text rocm = rocm_api(event.name);
    RuntimeCall row{on_host(event), rocm.empty() ? api : rocm};
    row.correlation_id = null_if_zero(event["correlation"].integer());
    row.operator_id = launching_operator(event, row.correlation_id);
    output.add(row);
    if (rocm == "hip" && row.correlation_id != kNull && event["grid"]) {
      remember_launch(event, row);
    }
  }

  // On AMD only the call says what unit a grid is in, and in older files only it has the grid.
  void remember_launch(const Event& call, const RuntimeCall& row) {
    if (awaited_launches_ == kMaxAwaitedLaunches) {
      forgot_launches_ = true;
      return;
    }
    Launch launch = {listed_dimensions(call["grid"]), listed_dimensions(call["block"]),
                     call["shared memory"].integer()};
    if (call.name == "hipExtModuleLaunchKernel" || call.name == "hipHccModuleLaunchKernel") {
      launch.grid = workgroups(launch.grid, launch.block);
    }
    awaited_launches_ += launches_[row.rank].insert_or_assign(row.correlation_id, launch).second;
  }

  std::optional<Launch> take_launch(const Kernel& kernel) {
    const auto of_rank = launches_.find(kernel.rank);
    if (of_rank == launches_.end()) return std::nullopt;
    const auto launch = of_rank->second.extract(kernel.correlation_id);
    if (!launch) return std::nullopt;
    --awaited_launches_;
    return launch.mapped();
  }

  void add_kernel(const Event& event) {
    Kernel row{on_device(event)};
    row.graph_id = null_if_zero(event["graph id"].integer());
    row.registers = event["registers per thread"].integer();
    if (const auto launch = take_launch(row)) {
      row.grid = launch->grid;
      row.block = launch->block;
      row.shared_bytes = launch->shared_bytes;
    } else {
      if (!forgot_launches_) row.grid = listed_dimensions(event["grid"]);
      row.block = listed_dimensions(event["block"]);
      row.shared_bytes = event["shared memory"].integer();
    }
    if (const Node& collective = event["Collective name"]) {
      row.collective = collective.text;
      row.collective_type = event["dtype"].text;
      row.collective_elements = event["In msg nelems"].integer();
      row.collective_ranks = event["Group size"].integer();
    }
    output.add(row);
  }

  void add_kernel_counters(const Event& event) {
    KernelCounter row{on_device(event), event.name, ++counted_ranges_};
    bool added = false;
    for (const Node& counter : *event.arguments) {
      row.name = counter.key;
      row.value = counter.real();
      // CUPTI's metrics are named unit__quantity.
      if (std::isnan(row.value) || !contains(row.name, "__")) continue;
      output.add(row);
      added = true;
    }
    if (!added) output.leave_out(event.category);
  }

  RankLabels ranks_;
  bool events_have_ranks_ = false;
  int64_t listed_devices_ = 0;
  int64_t counted_ranges_ = 0;
  bool names_operators_ = false;
  // By rank, since each counts its own correlation ids.
  std::unordered_map<int64_t, std::unordered_map<int64_t, Launch>> launches_;
  size_t awaited_launches_ = 0;
  bool forgot_launches_ = false;
  std::array<std::string, 4> texts_;
};

const Registration<Kineto> kKinetoDialect("kineto");

}  // namespace
}  // namespace aco::traces
