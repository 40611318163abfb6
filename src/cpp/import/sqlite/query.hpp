#pragma once

#include <memory>
#include <string>
#include <vector>

#include "arrow/columns.hpp"

namespace aco::sqlite {

// One SELECT on a connection of its own, read straight into columns. Python's sqlite3 makes an
// object of every value, which takes four times as long.
//
// It handles only the usual case. At any error, limit or odd value, and where no SQLite library can
// be loaded, it gives up. The caller then reads the remaining rows through sqlite3.
class Query {
 public:
  struct Limits {
    int value_bytes;
    int64_t instructions;
  };

  // `library` is a shared object that has SQLite's functions, or links to them. `columns` names the
  // results and their types.
  Query(const std::string& library, const std::string& uri, const std::string& sql,
        std::vector<Column> columns, Limits limits);
  ~Query();

  // Up to that many rows. There are none after the last, or once it has given up.
  ColumnTable next(size_t most_rows);

  bool is_complete() const noexcept { return state_ == State::Complete; }
  int64_t instructions_left() const noexcept { return instructions_left_; }

 private:
  struct Api;
  enum class State { Reading, Complete, GaveUp };

  bool append_row(ColumnTable& table);

  std::unique_ptr<Api> api_;
  void* connection_ = nullptr;
  void* statement_ = nullptr;
  std::vector<Column> columns_;
  int64_t instructions_left_;
  State state_ = State::GaveUp;
};

}  // namespace aco::sqlite
