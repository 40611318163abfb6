#pragma once

#include <optional>

#include "import/traces/dialect.hpp"

namespace aco::traces {

// Takes a trace's bytes in pieces of any size, and gives its rows in batches.
class Reader {
 public:
  // Throws std::invalid_argument if no dialect has this name.
  explicit Reader(std::string_view dialect);

  // All three throw LimitError.
  std::vector<ColumnTable> feed(std::string_view bytes);
  // Feeds that part of an open file, which saves copying it. Also says whether it was all blank.
  std::vector<ColumnTable> feed_file(int file, uint64_t start, uint64_t end, bool& is_blank);
  std::vector<ColumnTable> finish();

  // After finish(): the same bytes must be fed again, and finish() called again.
  bool wants_another_pass() const noexcept { return wants_another_pass_; }
  const json::Findings& findings() const noexcept { return findings_; }
  const Output& output() const noexcept { return dialect_->output; }

 private:
  std::unique_ptr<Dialect> dialect_;
  std::optional<json::Stream> stream_;
  json::Findings findings_;
  std::string piece_;
  bool wants_another_pass_ = false;
};

}  // namespace aco::traces
