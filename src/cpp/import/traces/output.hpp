#pragma once

#include <cstring>
#include <map>
#include <string>
#include <vector>

#include "arrow/columns.hpp"
#include "import/traces/rows.hpp"

namespace aco::traces {

// What a dialect reads from a file: rows, notes, and counts of the events that gave no row.
class Output {
 public:
  template <typename Row>
  void add(const Row& row) {
    Batch& batch = batch_of(Row::kTable);
    if (batch.table.columns.empty()) {
      Declare declare{batch.table};
      row.cells(declare);
    }
    Append append{batch.table.columns.data(), batch.rows++};
    row.cells(append);
  }

  // Hands over the tables: with `only_large`, just those that have grown to a full batch.
  std::vector<ColumnTable> take(bool only_large);

  // Counts valid events of a kind that no table holds.
  void leave_out(std::string_view kind, int64_t count = 1);
  // Keeps a fact about the run, such as its host, for the reader in Python.
  void note(std::string_view key, std::string_view value);

  std::map<std::string, int64_t, std::less<>> left_out;
  std::map<std::string, std::string> notes;
  int64_t unreadable = 0;
  // Whether take() leaves out the columns that are all null. It keeps at least one.
  bool drops_empty_columns = false;

 private:
  struct Declare {
    ColumnTable& table;
    Declare& operator()(const char* name, int64_t) { return add(name, ColumnType::Integer); }
    Declare& operator()(const char* name, double) { return add(name, ColumnType::Real); }
    Declare& operator()(const char* name, Text) { return add(name, ColumnType::Text); }
    Declare& add(const char* name, ColumnType type);
  };

  // Most columns of most traces are all null. So nulls are only written when a value follows them.
  struct Append {
    Column* column;
    size_t row;
    [[gnu::always_inline]] Append& operator()(const char*, int64_t value) {
      if (value != kNull) put(*column, row, value);
      ++column;
      return *this;
    }
    Append& operator()(const char* name, double value) {
      // The bits of -0.0 are kNull.
      int64_t bits = 0;
      if (value != 0) std::memcpy(&bits, &value, sizeof bits);
      return (*this)(name, bits);
    }
    [[gnu::always_inline]] Append& operator()(const char*, Text text) {
      if (text.data()) put(*column, row, text);
      ++column;
      return *this;
    }
  };

  struct Batch {
    // A row's kTable. Its address finds the batch.
    const char* name;
    ColumnTable table;
    size_t rows = 0;
  };

  static void put(Column& column, size_t row, int64_t value);
  static void put(Column& column, size_t row, Text text);
  Batch& batch_of(const char* name);

  std::vector<Batch> batches_;
};

}  // namespace aco::traces
