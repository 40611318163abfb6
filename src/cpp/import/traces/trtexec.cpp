// What TensorRT's trtexec writes for --exportTimes and --exportProfile. Its times are milliseconds.

#include "import/traces/dialect.hpp"

namespace aco::traces {
namespace {

int64_t milliseconds_to_ns(const json::Node& node) { return json::scaled_decimal(node.text, 6); }

struct TrtInference {
  static constexpr const char* kTable = "inferences";
  const json::Node& node;

  // TensorRT 7 calls the copies In and Out.
  template <typename Cell>
  void cells(Cell& cell) const {
    const auto time = [&](Text key, Text older = {}) {
      return milliseconds_to_ns(older.empty() ? node[key] : node[key].otherwise(node[older]));
    };
    cell("start_ns", time("startH2dMs", "startInMs"))("latency_ns", time("latencyMs"));
    cell("enqueue_start_ns", time("startEnqMs"))("enqueue_end_ns", time("endEnqMs"));
    cell("input_copy_ns", time("h2dMs", "inMs"))("compute_ns", time("computeMs"));
    cell("output_copy_ns", time("d2hMs", "outMs"));
  }
};

struct TrtLayerTime {
  static constexpr const char* kTable = "layers";
  const json::Node& node;

  template <typename Cell>
  void cells(Cell& cell) const {
    cell("name", node["name"].text)("total_ns", milliseconds_to_ns(node["timeMs"]));
    cell("mean_ns", milliseconds_to_ns(node["averageMs"]));
  }
};

class TrtTimes final : public ListDialect {
 public:
  TrtTimes() : ListDialect("computeMs") {}
  void record(const json::Node& node) override { output.add(TrtInference{node}); }
};

class TrtProfile final : public ListDialect {
 public:
  TrtProfile() : ListDialect("name") {}
  void record(const json::Node& node) override {
    node["count"] ? output.note("count", node["count"].text) : output.add(TrtLayerTime{node});
  }
};

const Registration<TrtTimes> kTrtTimesDialect("trtexec-times");
const Registration<TrtProfile> kTrtProfileDialect("trtexec-profile");

}  // namespace
}  // namespace aco::traces
