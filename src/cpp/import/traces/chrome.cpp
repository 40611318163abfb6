#include "import/traces/chrome.hpp"

#include <cmath>

namespace aco::traces {
namespace {

using json::Node;

constexpr size_t kMaxBegunBytes = 64 << 20;
constexpr Text kUnpaired = "begin or end events without a partner";

int64_t lane_number(const Node& node) {
  const int64_t number = node.integer();
  return number == kNull && node.kind == json::Kind::String ? json::first_integer(node.text)
                                                            : number;
}

// Flows repeat what correlation ids say, and metadata names lanes. Neither is an event of the run.
bool is_decoration(char phase) {
  return phase == 's' || phase == 't' || phase == 'f' || phase == 'M';
}

// Reads the members that all of Chrome's events share. Times that cannot be read are null.
Event read_event(const Node& node) {
  Event event;
  event.node = &node;
  Text duration;
  for (const Node& member : node) {
    if (json::equals(member.key, "ph")) {
      event.phase = member.text.size() == 1 ? member.text[0] : '\0';
    } else if (json::equals(member.key, "ts")) {
      event.start_ns = json::microseconds_to_ns(member.text);
    } else if (json::equals(member.key, "cat")) {
      event.category = member.text;
    } else if (json::equals(member.key, "pid")) {
      event.pid = lane_number(member);
      if (member.kind == json::Kind::String) event.process_label = member.text;
    } else if (json::equals(member.key, "tid")) {
      event.tid = lane_number(member);
    } else if (json::equals(member.key, "dur")) {
      duration = member.text;
    } else if (json::equals(member.key, "name")) {
      event.name = member.text;
    } else if (json::equals(member.key, "args") && member.kind == json::Kind::Object) {
      event.arguments = &member;
    }
  }
  event.end_ns = event.phase == 'X'
                     ? json::checked_sum(event.start_ns, json::microseconds_to_ns(duration))
                     : event.start_ns;
  return event;
}

std::string lane_of(const Event& event) {
  return std::string((*event.node)["pid"].text) + '\0' + std::string((*event.node)["tid"].text);
}

}  // namespace

json::Visit ChromeDialect::visit(std::string_view path, bool is_array) {
  if (is_array && (path.empty() || path == "/traceEvents")) return {json::Visit::Records, "ph"};
  return {path.empty() ? json::Visit::Enter : json::Visit::Skip};
}

void ChromeDialect::record(const Node& node) {
  // Several tools open their list with {}, to be able to write a comma before every event.
  if (node.count == 1) return;
  const Event event = read_event(node);
  if (!seen_event_) {
    seen_event_ = true;
    surveying_ |= needs_survey(event);
  }
  if (is_decoration(event.phase)) {
    if (surveying_) survey(event);
  } else if (event.end_ns == kNull || event.phase == '\0') {
    output.unreadable += !surveying_;
  } else if (event.phase == 'B') {
    begin(event);
  } else if (event.phase == 'E') {
    end(event);
  } else {
    dispatch(event);
  }
}

void ChromeDialect::dispatch(const Event& event) {
  if (surveying_) return survey(event);
  switch (event.phase) {
    case 'X':
      return interval(event);
    case 'i':
    case 'I':
    case 'R':
      return instant(event);
    case 'C':
      return counter(event);
    default:
      return other(event);
  }
}

void ChromeDialect::begin(const Event& event) {
  const std::string lane = lane_of(event);
  begun_bytes_ += event.node->text.size();
  if (begun_bytes_ > kMaxBegunBytes) {
    throw LimitError("has more than " + std::to_string(kMaxBegunBytes >> 20) +
                     " MiB of events that begin and do not end");
  }
  begun_[lane].emplace_back(event.node->text);
}

void ChromeDialect::end(const Event& event) {
  const auto lane = begun_.find(lane_of(event));
  if (lane == begun_.end()) return skip(kUnpaired);
  const std::string text = std::move(lane->second.back());
  lane->second.pop_back();
  if (lane->second.empty()) begun_.erase(lane);
  begun_bytes_ -= text.size();
  if (const Node* node = begun_parser_.parse(text)) {
    Event whole = read_event(*node);
    whole.phase = 'X';
    whole.end_ns = event.end_ns;
    if (whole.arguments->count == 1) whole.arguments = event.arguments;
    dispatch(whole);
  } else {
    output.unreadable += !surveying_;
  }
}

void ChromeDialect::skip(Text kind, int64_t count) {
  if (!surveying_) output.leave_out(kind, count);
}

bool ChromeDialect::end_pass() {
  for (const auto& [lane, events] : begun_) skip(kUnpaired, static_cast<int64_t>(events.size()));
  begun_.clear();
  begun_bytes_ = 0;
  if (!surveying_) {
    end_events();
    return false;
  }
  end_survey();
  surveying_ = false;
  return true;
}

void ChromeDialect::instant(const Event& event) { output.add(Mark{event}); }

void ChromeDialect::counter(const Event& event) { add_counters(event, *event.arguments); }

void ChromeDialect::other(const Event& event) {
  skip(std::string("events of phase ") + event.phase);
}

void ChromeDialect::add_counters(Timed timed, const Node& values) {
  const std::string family(timed.name);
  bool added = false;
  for (const Node& series : values) {
    const double value = series.real();
    if (std::isnan(value)) continue;
    std::string name = family;
    if (family.empty()) {
      name = series.key;
    } else if (values.count > 2) {
      name += '.' + std::string(series.key);
    }
    timed.name = name;
    output.add(Counter{timed, value});
    added = true;
  }
  if (!added) output.leave_out("counters without a number");
}

}  // namespace aco::traces
