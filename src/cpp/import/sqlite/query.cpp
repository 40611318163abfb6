#include "import/sqlite/query.hpp"

#include <dlfcn.h>

#include <cstring>

#include "import/json/numbers.hpp"

namespace aco::sqlite {
namespace {

// From SQLite's documented interface, whose numbers never change.
constexpr int kOk = 0, kRow = 100, kDone = 101;
constexpr int kOpenReadOnly = 0x1, kOpenUri = 0x40, kOpenNoMutex = 0x8000;
constexpr int kLimitLength = 0;
constexpr int kInteger = 1, kFloat = 2, kText = 3, kNullType = 5;

constexpr int kCountedEvery = 1000;
constexpr size_t kMaxBatchTextBytes = 64 << 20;

// Any column can hold any type: rocmProfileData writes '' for an unknown number.
int64_t integer_in(std::string_view text) noexcept {
  const std::string_view digits = text.substr(!text.empty() && text[0] == '-');
  const bool is_integer =
      digits.size() <= 18 && digits.find_first_not_of("0123456789") == text.npos;
  return is_integer ? json::to_integer(text) : kNull;
}

}  // namespace

struct Query::Api {
  // It stays loaded, as Python's extensions do.
  void* library;
  bool is_whole = library != nullptr;

  template <typename Function>
  Function* find(const char* name) {
    void* const address = library ? dlsym(library, name) : nullptr;
    is_whole &= address != nullptr;
    return reinterpret_cast<Function*>(address);
  }

#define ACO_SQLITE(name, ...) \
  std::add_pointer_t<__VA_ARGS__> name = find<__VA_ARGS__>("sqlite3_" #name)
  ACO_SQLITE(open_v2, int(const char*, void**, int, const char*));
  ACO_SQLITE(close, int(void*));
  ACO_SQLITE(limit, int(void*, int, int));
  ACO_SQLITE(progress_handler, void(void*, int, int (*)(void*), void*));
  ACO_SQLITE(prepare_v2, int(void*, const char*, int, void**, const char**));
  ACO_SQLITE(finalize, int(void*));
  ACO_SQLITE(step, int(void*));
  ACO_SQLITE(column_count, int(void*));
  ACO_SQLITE(column_value, void*(void*, int));
  ACO_SQLITE(value_type, int(void*));
  ACO_SQLITE(value_int64, int64_t(void*));
  ACO_SQLITE(value_double, double(void*));
  ACO_SQLITE(value_text, const char*(void*));
  ACO_SQLITE(value_bytes, int(void*));
#undef ACO_SQLITE

  std::string_view text_of(void* value) const {
    const char* const text = value_text(value);
    return {text ? text : "", text ? static_cast<size_t>(value_bytes(value)) : 0};
  }
};

Query::Query(const std::string& library, const std::string& uri, const std::string& sql,
             std::vector<Column> columns, Limits limits)
    : api_(new Api{dlopen(library.c_str(), RTLD_NOW | RTLD_LOCAL)}),
      columns_(std::move(columns)),
      instructions_left_(limits.instructions) {
  // Without a mutex the values of a row may be read directly, since one thread at a time reads.
  constexpr int kFlags = kOpenReadOnly | kOpenUri | kOpenNoMutex;
  if (!api_->is_whole || api_->open_v2(uri.c_str(), &connection_, kFlags, nullptr) != kOk) return;
  api_->limit(connection_, kLimitLength, limits.value_bytes);
  const auto must_stop = [](void* left) -> int {
    return (*static_cast<int64_t*>(left) -= kCountedEvery) <= 0;
  };
  api_->progress_handler(connection_, kCountedEvery, must_stop, &instructions_left_);
  if (api_->prepare_v2(connection_, sql.c_str(), -1, &statement_, nullptr) == kOk &&
      api_->column_count(statement_) == static_cast<int>(columns_.size())) {
    state_ = State::Reading;
  }
}

Query::~Query() {
  if (statement_) api_->finalize(statement_);
  if (connection_) api_->close(connection_);
}

ColumnTable Query::next(size_t most_rows) {
  ColumnTable table{"rows", columns_};
  for (Column& column : table.columns) {
    if (column.type != ColumnType::Text) column.values.reserve(most_rows);
  }
  size_t rows = 0;
  while (rows < most_rows && state_ == State::Reading) {
    const int outcome = api_->step(statement_);
    if (outcome == kRow && append_row(table)) {
      ++rows;
    } else {
      state_ = outcome == kDone ? State::Complete : State::GaveUp;
    }
  }
  // A row that was given up may have filled some columns.
  for (Column& column : table.columns) {
    if (column.type == ColumnType::Text) {
      column.codes.resize(rows);
    } else {
      column.values.resize(rows);
    }
  }
  return table;
}

bool Query::append_row(ColumnTable& table) {
  const Api& api = *api_;
  int place = 0;
  for (Column& column : table.columns) {
    void* const value = api.column_value(statement_, place++);
    const int type = api.value_type(value);
    int64_t cell = kNull;
    if (column.type == ColumnType::Text) {
      if (column.dictionary.size_bytes() > kMaxBatchTextBytes) return false;
      column.codes.push_back(type == kNullType ? kNullCode
                                               : column.dictionary.intern(api.text_of(value)));
      continue;
    }
    if (column.type == ColumnType::Integer && type == kInteger) {
      cell = api.value_int64(value);
    } else if (column.type == ColumnType::Integer && type == kText) {
      cell = integer_in(api.text_of(value));
    } else if (column.type == ColumnType::Real && (type == kInteger || type == kFloat)) {
      // The bits of -0.0 are kNull, and adding 0 makes it 0.0.
      const double real = api.value_double(value) + 0.0;
      std::memcpy(&cell, &real, sizeof cell);
    } else if (type != kNullType) {
      return false;
    }
    column.values.push_back(cell);
  }
  return true;
}

}  // namespace aco::sqlite
