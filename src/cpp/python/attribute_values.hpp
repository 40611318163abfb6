#pragma once

// Turning whatever the host gives as an attribute into a value that a record can hold.

#include <Python.h>

namespace aco::python {

// Stands for a value that cannot be an attribute, and is counted as invalid.
inline PyObject* const kInvalidValue = Py_Ellipsis;

[[gnu::cold]] PyObject* convert_to_plain_value(PyObject* given);

// A new reference to None, a bool, an int of 64 bits, a finite float, a str, or kInvalidValue. None
// of them is of a subclass, so using it runs no Python code. Null only if a signal handler raised.
inline PyObject* plain_value(PyObject* given) {
  int overflow = 0;
  const bool is_plain =
      PyUnicode_CheckExact(given) ||
      (PyLong_CheckExact(given) && PyLong_AsLongLongAndOverflow(given, &overflow) != LLONG_MIN &&
       !overflow) ||
      (PyFloat_CheckExact(given) && __builtin_isfinite(PyFloat_AS_DOUBLE(given))) ||
      PyBool_Check(given) || given == Py_None;
  return is_plain ? Py_NewRef(given) : convert_to_plain_value(given);
}

}  // namespace aco::python
