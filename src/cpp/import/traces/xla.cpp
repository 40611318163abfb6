// The Chrome traces of JAX and TensorFlow. A lane's name says what its events are, so each event is
// handed to Python with that name, in the form that readers/xla/events.py declares.

#include "import/traces/chrome.hpp"
#include "import/traces/xla_event.hpp"

namespace aco::traces {
namespace {

constexpr size_t kMaxLaneNames = 1 << 16;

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
    XlaEvent row{name_of({event.pid, kNull}),
                 name_of({event.pid, event.tid}),
                 event.name,
                 event.tid,
                 event.start_ns,
                 event.end_ns};
    for (size_t at = 0; at < row.integers.size(); ++at) {
      row.integers[at] = event[XlaEvent::kIntegerStats[at]].integer();
    }
    for (size_t at = 0; at < row.texts.size(); ++at) {
      row.texts[at] = event[XlaEvent::kTextStats[at]].text;
    }
    output.add(row);
  }
  void instant(const Event& event) override { interval(event); }

  std::map<Lane, std::string> names_;
};

const Registration<Xla> kXlaDialect("xla");

}  // namespace
}  // namespace aco::traces
