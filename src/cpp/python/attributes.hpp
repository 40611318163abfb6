#pragma once

// Recording the attributes of steps and spans. The GIL guards all of it.

#include <Python.h>

#include <cstring>
#include <string_view>
#include <vector>

#include "python/node.hpp"

namespace aco::python {

// Whether a str is this word.
inline bool is_word(PyObject* text, std::string_view word) noexcept {
  return static_cast<size_t>(PyUnicode_GET_LENGTH(text)) == word.size() &&
         PyUnicode_IS_ASCII(text) &&
         std::memcmp(PyUnicode_DATA(text), word.data(), word.size()) == 0;
}

// Attributes that are not recorded yet, as exact strs and plain values. It owns them all.
class AttributeList {
 public:
  struct Entry {
    PyObject* key;
    PyObject* value;
  };

  AttributeList() = default;
  AttributeList(const AttributeList&) = delete;
  ~AttributeList() { clear(); }

  // Converts the value, which may run Python code. False if a signal handler raised meanwhile.
  // Not noexcept: a thread that is in that code when the interpreter ends is unwound.
  bool add(PyObject* key, PyObject* given);
  // As `add`, for each keyword of a vector call.
  bool add_keywords(PyObject* keywords, PyObject* const* values);
  // It keeps a little memory, so that a reused scope allocates nothing.
  void clear() noexcept;
  const std::vector<Entry>& entries() const noexcept { return entries_; }
  // A new reference, or null with an exception.
  PyObject* to_dict() const;

 private:
  std::vector<Entry> entries_;
};

enum class IfSet { Replace, Keep };

// For a node that is open. `value` is plain: see attribute_values.hpp. None removes the attribute.
// It runs no Python code.
void record_attribute(PyThreadState* thread, Node& node, int64_t time_ns, PyObject* key,
                      PyObject* value, IfSet if_set = IfSet::Replace) noexcept;

// Records the keywords of a vector call, where `items` is a step's own number. The node may close
// meanwhile. False if a signal handler raised.
bool set_keywords(Node& node, PyObject* keywords, PyObject* const* values);

}  // namespace aco::python
