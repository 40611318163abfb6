// rocprofv3's results.json: for each process, lists of names and then records that refer to them.

#include <cmath>
#include <cstdio>
#include <set>
#include <unordered_map>

#include "base/text.hpp"
#include "import/traces/dialect.hpp"
#include "import/traces/vocabulary.hpp"

namespace aco::traces {
namespace {

using json::Node;
using json::Visit;

constexpr Text kProcess = "/rocprofiler-sdk-tool/[]";
constexpr size_t kMaxNameBytes = 512 << 20;
constexpr int64_t kGpuAgent = 2;

// An id is a number in some versions and {"handle": number} in others.
int64_t id_of(const Node& node) { return node["handle"].otherwise(node).integer(); }

Dimensions dimensions(const Node& size) {
  return {size["x"].integer(), size["y"].integer(), size["z"].integer()};
}

template <typename Map>
const typename Map::mapped_type* find(const Map& map, const typename Map::key_type& key) {
  const auto found = map.find(key);
  return found == map.end() ? nullptr : &found->second;
}

struct Symbol {
  std::string name;
  int64_t registers;
};

// What one process's records refer to.
struct Process {
  int64_t pid = kNull;
  std::unordered_map<int64_t, int64_t> gpus;
  std::unordered_map<int64_t, Symbol> symbols;
  // A counter's id takes all 64 bits, so it stays text.
  std::unordered_map<std::string, std::string> counters;
  std::unordered_map<int64_t, std::string> messages;
  // By a record's kind, then by its operation.
  std::vector<std::vector<std::string>> operations;

  std::set<std::string> parts_seen;
  // The lists of records that came before what they refer to, and wait for the second pass.
  std::set<std::string> put_off;
  bool has_dispatches = false;
};

class Rocprofv3 final : public Dialect {
 public:
  Visit visit(std::string_view path, bool is_array) override {
    if (path.empty() || path == "/rocprofiler-sdk-tool") return {Visit::Enter};
    if (!starts_with(path, kProcess)) return {};
    path.remove_prefix(kProcess.size());
    if (path.empty()) {
      if (entered_++ == processes_.size()) {
        spend(sizeof(Process) * 16);
        processes_.emplace_back();
      }
      return {Visit::Enter};
    }
    if (entered_ == 0) return {};
    if (path == "/buffer_records" || path == "/callback_records") return {Visit::Enter};
    if (starts_with(path, "/buffer_records/") || starts_with(path, "/callback_records/")) {
      return is_array ? visit_records(path.substr(path.rfind('/') + 1)) : Visit{};
    }
    return second_pass_ ? Visit{} : visit_names(path);
  }

  void scalar(std::string_view path, std::string_view text) override {
    if (entered_ == 0 || !starts_with(path, kProcess)) return;
    path.remove_prefix(kProcess.size());
    if (path == "/metadata/pid") process().pid = json::to_integer(text);
    if (path == "/metadata/node/hostname") output.note("host", text);
  }

  void record(const Node& node) override { (this->*read_)(node); }

  bool end_pass() override {
    if (second_pass_) return false;
    if (processes_.size() == 1) output.note("pid", std::to_string(processes_[0].pid));
    for (const Process& known : processes_) second_pass_ |= !known.put_off.empty();
    entered_ = 0;
    return second_pass_;
  }

 private:
  using Read = void (Rocprofv3::*)(const Node&);

  Process& process() { return processes_[entered_ - 1]; }

  Visit records(Read read, Text anchor) {
    read_ = read;
    return {Visit::Records, anchor};
  }

  Visit visit_names(Text path) {
    Visit visit;
    if (path == "/metadata" || path == "/metadata/node" || path == "/strings")
      visit = {Visit::Enter};
    if (path == "/agents") visit = records(&Rocprofv3::read_agent, "gpu_id");
    if (path == "/counters") visit = records(&Rocprofv3::read_counter_name, "is_derived");
    if (path == "/kernel_symbols") visit = records(&Rocprofv3::read_symbol, "kernel_id");
    if (path == "/strings/buffer_records") visit = records(&Rocprofv3::read_operations, "kind");
    if (path == "/strings/marker_api") visit = records(&Rocprofv3::read_message, "key");
    if (visit.mode != Visit::Skip) process().parts_seen.emplace(path);
    return visit;
  }

  Visit visit_records(Text list) {
    list_ = list.substr(0, 100);
    const bool counts = list == "counter_collection";
    if (!second_pass_) {
      bool ready = !counts || process().parts_seen.count("/buffer_records/kernel_dispatch");
      for (const char* part :
           {"/metadata", "/agents", "/counters", "/kernel_symbols", "/strings"}) {
        ready &= process().parts_seen.count(part) != 0;
      }
      if (list == "kernel_dispatch")
        process().parts_seen.emplace("/buffer_records/kernel_dispatch");
      if (!ready) return records(&Rocprofv3::put_off, "thread_id");
    } else if (!process().put_off.count(list_)) {
      return records(&Rocprofv3::pass_over, "thread_id");
    }
    if (counts) return records(&Rocprofv3::read_counted_dispatch, "dispatch_data");
    if (list == "kernel_dispatch") return records(&Rocprofv3::read_dispatch, "thread_id");
    if (list == "memory_copy") return records(&Rocprofv3::read_copy, "thread_id");
    if (list == "marker_api") return records(&Rocprofv3::read_marker, "thread_id");
    if (ends_with(list, "_api")) return records(&Rocprofv3::read_call, "thread_id");
    return records(&Rocprofv3::leave_out, "thread_id");
  }

  void put_off(const Node&) {
    if (process().put_off.insert(list_).second) spend(list_.size());
    process().has_dispatches |= list_ == "kernel_dispatch";
  }
  void pass_over(const Node&) {}
  void leave_out(const Node&) { output.leave_out(list_); }

  // Names are the one thing that must be kept to the end of the file.
  void spend(size_t bytes) {
    if ((name_bytes_ += bytes + 100) <= kMaxNameBytes) return;
    throw LimitError("has more than " + std::to_string(kMaxNameBytes >> 20) +
                     " MiB of kernel names and marker messages");
  }

  std::string keep(Text name) {
    spend(name.size());
    return std::string(name);
  }

  void read_agent(const Node& agent) {
    if (agent["type"].integer() != kGpuAgent) return;
    Device row{agent["logical_node_id"].otherwise(agent["node_id"]).integer(), "amd"};
    spend(sizeof row);
    process().gpus[id_of(agent["id"])] = row.device;
    // Each process lists the same agents.
    if (!devices_.insert(row.device).second) return;
    row.name = null_if_empty(agent["product_name"].text);
    row.architecture = null_if_empty(agent["name"].text);
    row.compute_units = agent["cu_count"].integer();
    row.warp_size = agent["wave_front_size"].integer();
    row.max_sclk_mhz = null_if_zero(agent["max_engine_clk_fcompute"].integer());
    int64_t memory_bytes = 0;
    for (const Node& bank : agent["mem_banks"]) {
      memory_bytes = json::checked_sum(memory_bytes, bank["size_in_bytes"].integer());
    }
    row.memory_bytes = null_if_zero(memory_bytes);
    char address[16];
    const int64_t domain = agent["domain"].integer(), location = agent["location_id"].integer();
    if (domain >= 0 && location > 0) {
      const auto bits = static_cast<unsigned>(location);
      std::snprintf(address, sizeof address, "%04x:%02x:%02x.%x",
                    static_cast<unsigned>(domain) & 0xFFFF, bits >> 8 & 0xFF, bits >> 3 & 0x1F,
                    bits & 7);
      row.pci_address = address;
    }
    output.add(row);
  }

  void read_symbol(const Node& symbol) {
    // The list is padded with entries that have no name and the id 0.
    if (symbol["kernel_name"] && symbol["kernel_name"].text.empty()) return;
    const Text name = symbol["formatted_kernel_name"].otherwise(symbol["kernel_name"]).text;
    process().symbols[symbol["kernel_id"].integer()] = {keep(name),
                                                        symbol["arch_vgpr_count"].integer()};
  }

  void read_counter_name(const Node& counter) {
    process().counters[keep(counter["id"]["handle"].text)] = keep(counter["name"].text);
  }

  void read_operations(const Node& kind) {
    spend(0);
    auto& names = process().operations.emplace_back();
    for (const Node& name : kind["operations"]) names.push_back(keep(name.text));
  }

  void read_message(const Node& entry) {
    process().messages[entry["key"].integer()] = keep(entry["value"].text);
  }

  // A stand-in for a name that the file has lost.
  Text unnamed(Text what, Text id) {
    if (output.notes.count("unnamed") == 0) output.note("unnamed", "1");
    return unnamed_.assign(what).append(" ").append(id);
  }

  Text operation_of(const Node& node) {
    const auto& kinds = process().operations;
    const auto kind = static_cast<size_t>(node["kind"].integer());
    const auto operation = static_cast<size_t>(node["operation"].integer());
    if (kind < kinds.size() && operation < kinds[kind].size()) return kinds[kind][operation];
    return unnamed(list_, node["operation"].text);
  }

  static int64_t correlation_of(const Node& node) {
    return null_if_zero(node["correlation_id"]["internal"].integer());
  }

  int64_t gpu_of(const Node& agent) {
    const int64_t* device = find(process().gpus, id_of(agent));
    return device ? *device : kNull;
  }

  // Returns false, and counts the record as unreadable, if it has no times.
  bool read_timed(const Node& node, Timed& timed) {
    timed.start_ns = node["start_timestamp"].integer();
    timed.end_ns = node["end_timestamp"].integer();
    timed.pid = process().pid;
    timed.tid = null_if_zero(node["thread_id"].integer());
    const bool sound = timed.start_ns != kNull && timed.end_ns != kNull;
    output.unreadable += !sound;
    return sound;
  }

  void describe_dispatch(const Node& node, Kernel& row) {
    const Node& info = node["dispatch_info"];
    const Symbol* symbol = find(process().symbols, info["kernel_id"].integer());
    row.name = symbol ? Text(symbol->name) : unnamed("kernel", info["kernel_id"].text);
    row.registers = symbol ? symbol->registers : kNull;
    row.device = gpu_of(info["agent_id"]);
    row.stream = id_of(node["stream_id"]);
    row.queue = id_of(info["queue_id"]);
    row.correlation_id = correlation_of(node);
    row.dispatch_id = info["dispatch_id"].integer();
    row.block = dimensions(info["workgroup_size"]);
    row.grid = workgroups(dimensions(info["grid_size"]), row.block);
    row.shared_bytes = info["group_segment_size"].integer();
    row.scratch_bytes = info["private_segment_size"].integer();
  }

  void read_dispatch(const Node& node) {
    process().has_dispatches = true;
    Kernel row;
    if (!read_timed(node, row)) return;
    describe_dispatch(node, row);
    output.add(row);
  }

  void read_counted_dispatch(const Node& node) {
    const Node& dispatch = node["dispatch_data"];
    Kernel kernel;
    describe_dispatch(dispatch, kernel);
    kernel.pid = process().pid;
    kernel.tid = null_if_zero(node["thread_id"].integer());
    kernel.stream = id_of(node["stream_id"]);
    // The first versions give counted dispatches no times.
    kernel.start_ns = null_if_zero(dispatch["start_timestamp"].integer());
    kernel.end_ns = null_if_zero(dispatch["end_timestamp"].integer());
    if (!process().has_dispatches && kernel.start_ns != kNull && kernel.end_ns != kNull) {
      output.add(kernel);
    }

    // A counter has a record for each instance of its hardware block. rocprofv3's CSV sums them
    // too.
    std::map<Text, double> totals;
    for (const Node& instance : node["records"]) {
      const double value = instance["value"].real();
      if (std::isnan(value)) {
        ++output.unreadable;
      } else {
        totals[instance["counter_id"]["handle"].text] += value;
      }
    }
    const std::string kernel_name(kernel.name);
    for (const auto& [id, total] : totals) {
      KernelCounter row{kernel, kernel_name, kernel.dispatch_id, total};
      const std::string* name = find(process().counters, std::string(id));
      row.name = name ? Text(*name) : unnamed("counter", id);
      output.add(row);
    }
  }

  void read_copy(const Node& node) {
    Copy row;
    if (!read_timed(node, row)) return;
    row.name = operation_of(node);
    row.kind = copy_kind(row.name);
    const int64_t source = gpu_of(node["src_agent_id"]), target = gpu_of(node["dst_agent_id"]);
    row.device = source == kNull ? target : source;
    if (source != kNull && target != kNull && source != target) row.kind = "peer_to_peer";
    row.stream = id_of(node["stream_id"]);
    row.correlation_id = correlation_of(node);
    row.size_bytes = node["bytes"].integer();
    output.add(row);
  }

  void read_marker(const Node& node) {
    Timed timed;
    if (!read_timed(node, timed)) return;
    const std::string* message = find(process().messages, correlation_of(node));
    timed.name = message ? Text(*message) : operation_of(node);
    timed.start_ns == timed.end_ns ? output.add(Mark{timed}) : output.add(Span{timed});
  }

  void read_call(const Node& node) {
    RuntimeCall row;
    if (!read_timed(node, row)) return;
    row.name = operation_of(node);
    row.api = Text(list_).substr(0, list_.rfind("_api"));
    row.correlation_id = correlation_of(node);
    output.add(row);
  }

  std::vector<Process> processes_;
  size_t entered_ = 0;
  bool second_pass_ = false;
  Read read_ = nullptr;
  std::string list_, unnamed_;
  std::set<int64_t> devices_;
  size_t name_bytes_ = 0;
};

const Registration<Rocprofv3> kRocprofv3Dialect("rocprofv3");

}  // namespace
}  // namespace aco::traces
