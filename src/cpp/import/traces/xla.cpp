// The Chrome traces of JAX and TensorFlow. A lane's name says what its events are, so each event is
// handed to Python with that name, in the form that readers/xla/events.py declares.

#include "import/traces/chrome.hpp"

namespace aco::traces {
namespace {

constexpr size_t kMaxLaneNames = 1 << 16;
constexpr const char* kXlaIntegers[] = {"correlation_id", "group_id", "step_num", "program_id",
                                        "cuda_graph_id"};
constexpr const char* kXlaTexts[] = {"long_name",      "hlo_op",        "hlo_module",
                                     "tf_op",          "level 0",       "kernel_details",
                                     "memcpy_details", "memset_details"};

struct XlaEvent {
  static constexpr const char* kTable = "xla_events";
  const Event& event;
  Text plane, line;

  template <typename Cell>
  void cells(Cell& cell) const {
    cell("plane", plane)("line", line)("tid", event.tid)("name", event.name);
    cell("start_ns", event.start_ns)("end_ns", event.end_ns)("scope", event["name"].text);
    for (const char* key : kXlaIntegers) cell(key, event[key].integer());
    for (const char* key : kXlaTexts) cell(key, event[key].text);
  }
};

class Xla final : public ChromeDialect {
 public:
  Xla() : ChromeDialect(/*surveys=*/true) {}

 private:
  // A process's own name is under the thread kNull.
  using Lane = std::pair<int64_t, int64_t>;

  void survey(const Event& event) override {
    const bool of_process = event.name == "process_name";
    if (event.phase != 'M' || !(of_process || event.name == "thread_name")) return;
    if (names_.size() == kMaxLaneNames) return;
    names_[{event.pid, of_process ? kNull : event.tid}] = event["name"].text.substr(0, 200);
  }

  Text name_of(Lane lane) const {
    const auto found = names_.find(lane);
    return found == names_.end() ? Text() : Text(found->second);
  }

  void interval(const Event& event) override {
    output.add(XlaEvent{event, name_of({event.pid, kNull}), name_of({event.pid, event.tid})});
  }
  void instant(const Event& event) override { interval(event); }

  std::map<Lane, std::string> names_;
};

const Registration<Xla> kXlaDialect("xla");

}  // namespace
}  // namespace aco::traces
