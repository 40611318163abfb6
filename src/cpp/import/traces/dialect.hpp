#pragma once

#include <map>
#include <memory>

#include "import/json/stream.hpp"
#include "import/traces/output.hpp"

namespace aco::traces {

// One tool's way of writing a trace in JSON.
class Dialect : public json::Handler {
 public:
  // Called at the end of the text. Returning true asks for a second pass over all of it, for events
  // that depend on what follows them.
  virtual bool end_pass() { return false; }

  Output output;
};

// A dialect whose file is one list of objects. `anchor` is a key that each of them has.
class ListDialect : public Dialect {
 public:
  json::Visit visit(std::string_view, bool) final { return {json::Visit::Records, anchor_}; }
  void scalar(std::string_view, std::string_view) final {}

 protected:
  explicit ListDialect(std::string_view anchor) : anchor_(anchor) {}

 private:
  std::string_view anchor_;
};

using DialectMakers = std::map<std::string_view, std::unique_ptr<Dialect> (*)()>;

// Every dialect, by the name that Python asks for. It is filled while the library loads.
inline DialectMakers& dialect_makers() {
  static DialectMakers makers;
  return makers;
}

// A constant of this type, in a dialect's own file, makes the dialect known to Reader.
//
// Nothing refers to that constant. The linker keeps it because CMake compiles this folder as one
// unit; with an object file for each dialect, the static library would have to be linked whole.
template <typename Concrete>
struct Registration {
  explicit Registration(const char* name) {
    dialect_makers()[name] = []() -> std::unique_ptr<Dialect> {
      return std::make_unique<Concrete>();
    };
  }
};

}  // namespace aco::traces
