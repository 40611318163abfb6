#pragma once

#include <map>

#include "import/traces/dialect.hpp"
#include "import/traces/vocabulary.hpp"

namespace aco::traces {

// An event of Chrome's trace format. As a Timed, its pid and tid are the numbers of its lane.
struct Event : Timed {
  char phase = '\0';
  Text category = {};
  // The pid, where the file gives it as a string.
  Text process_label = {};
  const json::Node* node = nullptr;
  const json::Node* arguments = &json::kAbsent;

  [[gnu::always_inline]] const json::Node& operator[](Text key) const noexcept {
    return (*arguments)[key];
  }
};

// What the dialects of Chrome's format share: the envelope, the times, and B and E pairs.
class ChromeDialect : public Dialect {
 public:
  json::Visit visit(std::string_view path, bool is_array) override;
  void scalar(std::string_view, std::string_view) override {}
  void record(const json::Node& node) final;
  bool end_pass() final;

 protected:
  // With `surveys`, a first pass gives every event to survey(), and adds no rows.
  explicit ChromeDialect(bool surveys = false) : surveying_(surveys) {}

  // Asked of the file's first event, for dialects that need that pass only for some files.
  virtual bool needs_survey(const Event&) const { return false; }
  virtual void survey(const Event&) {}
  virtual void end_survey() {}
  // A complete event, or a B joined to its E.
  virtual void interval(const Event& event) = 0;
  virtual void instant(const Event& event);
  virtual void counter(const Event& event);
  // An event of any other phase. Unless a dialect takes it, it is counted as left out.
  virtual void other(const Event& event);
  // Called after the last event of the pass that adds rows.
  virtual void end_events() {}

  // A row for each of the event's numbers.
  void add_counters(Timed timed, const json::Node& values);

 private:
  void dispatch(const Event& event);
  void begin(const Event& event);
  void end(const Event& event);
  void skip(Text kind, int64_t count = 1);

  bool surveying_;
  bool seen_event_ = false;
  // The text of each B that awaits its E, by lane.
  std::map<std::string, std::vector<std::string>> begun_;
  size_t begun_bytes_ = 0;
  json::Parser begun_parser_;
};

}  // namespace aco::traces
