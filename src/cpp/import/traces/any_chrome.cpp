// A Chrome trace of a tool that aco does not know, and that of PyTorch's legacy profiler.

#include "base/text.hpp"
#include "import/traces/chrome.hpp"

namespace aco::traces {
namespace {

// Lanes that have a name in place of a number are numbered from past Linux's largest pid.
constexpr int64_t kFirstNamedLane = 1 << 22;
constexpr size_t kMaxNamedLanes = 1 << 16;
constexpr size_t kMaxAwaitedBytes = 64 << 20;
constexpr Text kUnpairedAsync = "asynchronous events without a partner";

class AnyChrome final : public ChromeDialect {
  struct Begun {
    std::string name;
    int64_t start_ns, pid, tid;
  };

  void interval(const Event& event) override { output.add(Span{on_lane(event)}); }
  void instant(const Event& event) override { output.add(Mark{on_lane(event)}); }
  void counter(const Event& event) override { add_counters(on_lane(event), *event.arguments); }

  // Asynchronous events pair up by category and id. S and F are their older letters.
  void other(const Event& event) override {
    if (event.phase == 'b' || event.phase == 'S') return begin_async(event);
    if (event.phase == 'e' || event.phase == 'F') return end_async(event);
    event.phase == 'n' ? instant(event) : ChromeDialect::other(event);
  }

  void begin_async(const Event& event) {
    const std::string key = async_key(event);
    awaited_bytes_ += cost(key, event.name);
    if (awaited_bytes_ > kMaxAwaitedBytes) {
      throw LimitError("has more than " + std::to_string(kMaxAwaitedBytes >> 20) +
                       " MiB of events that begin and do not end");
    }
    const Timed timed = on_lane(event);
    awaited_[key].push_back({std::string(event.name), timed.start_ns, timed.pid, timed.tid});
  }

  void end_async(const Event& event) {
    const auto found = awaited_.find(async_key(event));
    if (found == awaited_.end()) return output.leave_out(kUnpairedAsync);
    const Begun& begun = found->second.back();
    output.add(Span{{begun.name, begun.start_ns, event.start_ns, begun.pid, begun.tid}});
    awaited_bytes_ -= cost(found->first, begun.name);
    found->second.pop_back();
    if (found->second.empty()) awaited_.erase(found);
  }

  void end_events() override {
    for (const auto& [key, events] : awaited_) {
      output.leave_out(kUnpairedAsync, static_cast<int64_t>(events.size()));
    }
    awaited_.clear();
  }

  static size_t cost(Text key, Text name) { return key.size() + name.size() + 128; }

  static std::string async_key(const Event& event) {
    const json::Node& node = *event.node;
    return std::string(event.category) + '\0' + std::string(node["id"].otherwise(node["id2"]).text);
  }

  Timed on_lane(const Event& event) {
    Timed timed = event;
    timed.pid = numbered((*event.node)["pid"]);
    timed.tid = numbered((*event.node)["tid"]);
    return timed;
  }

  int64_t numbered(const json::Node& lane) {
    if (lane.kind != json::Kind::String || lane.integer() != kNull) return lane.integer();
    const Text name = lane.text.substr(0, 200);
    if (const auto found = lanes_.find(name); found != lanes_.end()) return found->second;
    if (lanes_.size() == kMaxNamedLanes) return kNull;
    const int64_t number = kFirstNamedLane + static_cast<int64_t>(lanes_.size());
    lanes_.emplace(name, number);
    return number;
  }

  std::map<std::string, int64_t, std::less<>> lanes_;
  std::map<std::string, std::vector<Begun>> awaited_;
  size_t awaited_bytes_ = 0;
};

class TorchLegacy final : public ChromeDialect {
  // Its "CUDA functions" are the times between events around each operator, and not kernels.
  void interval(const Event& event) override {
    if (!starts_with(event.process_label, "CPU")) return output.leave_out(event.process_label);
    starts_with(event.name, "ProfilerStep#") ? output.add(Span{event})
                                             : output.add(Operator{event});
  }
};

const Registration<AnyChrome> kAnyChromeDialect("chrome");
const Registration<TorchLegacy> kTorchLegacyDialect("torch-legacy");

}  // namespace
}  // namespace aco::traces
