#pragma once

#include <deque>
#include <functional>
#include <optional>
#include <unordered_map>

#include "import/protobuf/wire.hpp"
#include "import/traces/output.hpp"
#include "import/traces/xla_event.hpp"

namespace aco::xplane {

// Reads the events of XLA's xplane.pb in batches, and holds only one plane's names at a time.
//
// A plane names its events after it has listed them, so each is walked twice.
class Reader {
 public:
  // Copies up to `size` bytes from `offset` of the file, and returns their number.
  using Source = std::function<size_t(uint64_t offset, char* out, size_t size)>;

  Reader(Source source, uint64_t size_bytes) : source_(std::move(source)), file_{0, size_bytes} {}

  // Moves to the file's next field. Gives its number and content, or nothing at the end. The
  // content of a plane lacks its lines, and lasts until the next call. Throws LimitError.
  std::optional<std::pair<uint64_t, std::string_view>> next_field();
  // The next batch of the latest plane's events. It is empty after the last.
  std::vector<ColumnTable> next_events();

  // How far into the file the reader has come.
  uint64_t position() const noexcept { return lines_.start; }

  traces::Output output;
  bool is_damaged = false;
  int64_t field_count = 0, event_count = 0;

 private:
  // The part of a message that is still to be read.
  struct Range {
    uint64_t start = 0, end = 0;
  };
  // A stat's name, and its place among the integers or the texts of an event if it has one.
  struct StatKind {
    std::string_view name;
    int integer = -1, text = -1;
  };

  // Takes a field's head off `message`. `content` is where its bytes are.
  bool take_field(Range& message, protobuf::Field& field, Range& content);
  // The view lasts until the next call.
  std::string_view bytes_at(Range range);
  bool open_plane(Range plane);
  void read_kinds();
  bool open_line();
  void add_event(std::string_view bytes);
  void take_stat(std::string_view stat, traces::XlaEvent& event, std::deque<std::string>& texts);

  Source source_;
  std::string window_;
  uint64_t window_start_ = 0;
  Range file_, lines_, events_;

  // The plane without its lines. The views in its kinds of events and stats point here.
  std::string plane_;
  std::unordered_map<uint64_t, StatKind> stat_kinds_;
  std::unordered_map<uint64_t, traces::XlaEvent> event_kinds_;
  // The numbers that stand where text is expected, in the kinds and in the latest event.
  std::deque<std::string> kind_texts_, event_texts_;
  traces::Text plane_name_;
  std::string line_name_;
  int64_t line_tid_ = 0, line_start_ns_ = 0;
};

}  // namespace aco::xplane
