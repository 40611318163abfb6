// The trace files of Triton Inference Server. A request's records share an id, and come in any
// order, so Python puts them together.

#include "import/traces/dialect.hpp"

namespace aco::traces {
namespace {

struct TritonRequest {
  static constexpr const char* kTable = "requests";
  const json::Node& node;

  template <typename Cell>
  void cells(Cell& cell) const {
    cell("id", node["id"].integer())("parent_id", node["parent_id"].integer());
    cell("model", node["model_name"].text)("model_version", node["model_version"].integer());
    cell("request_id", node["request_id"].text);
  }
};

struct TritonTimestamp {
  static constexpr const char* kTable = "timestamps";
  int64_t id;
  const json::Node& node;

  template <typename Cell>
  void cells(Cell& cell) const {
    cell("id", id)("name", node["name"].text)("time_ns", node["ns"].integer());
  }
};

class Triton final : public ListDialect {
 public:
  Triton() : ListDialect("id") {}

  void record(const json::Node& node) override {
    const int64_t id = node["id"].integer();
    if (id == kNull) {
      ++output.unreadable;
      return;
    }
    if (node["model_name"]) output.add(TritonRequest{node});
    for (const json::Node& stamp : node["timestamps"]) output.add(TritonTimestamp{id, stamp});
    if (node["tensor"]) output.leave_out("tensors");
  }
};

const Registration<Triton> kTritonDialect("triton");

}  // namespace
}  // namespace aco::traces
