#pragma once

#include <string>
#include <vector>

#include "import/json/extent.hpp"
#include "import/json/parser.hpp"
#include "import/limit_error.hpp"

namespace aco::json {

// What to do with an array or an object.
struct Visit {
  enum Mode { Skip, Enter, Records } mode = Skip;
  // For Records, an array of objects: a key that each has, by which the next is found after damage.
  std::string_view anchor = {};
};

// A path is "" at the top, with "/KEY" added for a member and "/[]" for an element.
class Handler {
 public:
  virtual ~Handler() = default;
  virtual Visit visit(std::string_view path, bool is_array) = 0;
  // A string or an atom in a container that was entered.
  virtual void scalar(std::string_view path, std::string_view text) = 0;
  // An object in the latest array of Records.
  virtual void record(const Node& node) = 0;
};

struct Findings {
  int64_t unreadable_records = 0;
  int64_t repaired_records = 0;
  // The first place outside the records where the text is not JSON.
  int64_t stray_text_at = kNull;
  bool cut_off = false;
  bool holds_environment = false;
};

// Walks a JSON text that arrives in pieces of any size, and holds one record of it at a time.
class Stream {
 public:
  explicit Stream(Handler& handler) : handler_(handler) {}

  // Both throw LimitError.
  void feed(std::string_view bytes);
  Findings finish();

 private:
  struct Container {
    char closer;
    Visit visit;
    size_t path_length;
    bool is_environment;
  };

  void advance();
  // These return false when they need more text.
  bool step();
  bool take_key();
  bool take_scalar();
  bool take_record();
  bool find_next_record();

  void open(bool is_array);
  void close(char closer);
  void take_sound_records();
  const Node* parse_repairing(std::string_view text);
  void note_stray_text() noexcept;
  Extent measure() const noexcept;
  // As measure(), but refuses what is past a limit.
  Extent next_extent() const;
  std::string_view rest() const noexcept { return std::string_view(buffer_).substr(at_); }
  size_t position() const noexcept { return dropped_bytes_ + at_; }

  Handler& handler_;
  Parser parser_;
  Findings findings_;

  std::string buffer_;
  size_t at_ = 0;
  size_t dropped_bytes_ = 0;
  size_t awaited_bytes_ = 0;
  bool finishing_ = false;

  std::vector<Container> containers_;
  std::string path_;
  bool has_key_ = false;

  // Up to this position, records are cut out and parsed one by one.
  size_t careful_until_ = 0;
  // Damage has hidden where the next record starts.
  bool lost_ = false;
  size_t searched_bytes_ = 0;
  std::string repaired_;
};

}  // namespace aco::json
