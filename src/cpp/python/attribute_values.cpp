#include "python/attribute_values.hpp"

#include <algorithm>
#include <string_view>

#include "core/ring/attributes.hpp"
#include "python/signal_handlers.hpp"

namespace aco::python {
namespace {

constexpr Py_ssize_t kMostListedItems = 16;
// Enough of a text to tell that it is too long.
constexpr auto kTellingLength = static_cast<Py_ssize_t>(kMostAttributeBytes) + 1;

// Each of these returns a new reference, or null with an exception.

PyObject* exact_text_of(PyObject* object) {
  PyObject* const text = PyUnicode_Check(object) ? Py_NewRef(object) : PyObject_Str(object);
  PyObject* const exact = text ? PyUnicode_FromObject(text) : nullptr;
  Py_XDECREF(text);
  return exact;
}

// A number that a record or JSON cannot hold is kept as text: "nan", or the digits of a UUID.
PyObject* exact_integer_of(PyObject* object) {
  PyObject* const number = PyNumber_Index(object);
  if (!number) return nullptr;
  int overflow = 0;
  const bool fits = PyLong_AsLongLongAndOverflow(number, &overflow) != LLONG_MIN && !overflow;
  PyObject* const result = fits ? Py_NewRef(number) : PyObject_Str(number);
  Py_DECREF(number);
  return result;
}

PyObject* exact_real_of(PyObject* object) {
  const double number = PyFloat_AsDouble(object);
  if (number == -1 && PyErr_Occurred()) return nullptr;
  if (__builtin_isfinite(number)) return PyFloat_FromDouble(number);
  return PyUnicode_FromString(number > 0 ? "inf" : number < 0 ? "-inf" : "nan");
}

// Such as a tensor's shape.
bool is_short_list(PyObject* object) {
  if (!PyTuple_Check(object) && !PyList_Check(object)) return false;
  const Py_ssize_t size = PySequence_Fast_GET_SIZE(object);
  PyObject** const items = PySequence_Fast_ITEMS(object);
  return size <= kMostListedItems && std::all_of(items, items + size, [](PyObject* item) {
           return PyLong_Check(item) || PyFloat_Check(item) ||
                  (PyUnicode_Check(item) && PyUnicode_GET_LENGTH(item) < kTellingLength);
         });
}

bool has_length(const PyTypeObject* type) {
  return (type->tp_as_sequence && type->tp_as_sequence->sq_length) ||
         (type->tp_as_mapping && type->tp_as_mapping->mp_length);
}

PyObject* converted_value(PyObject* given) {
  const PyTypeObject* const type = Py_TYPE(given);
  // A decorator gives its converted values again at each call.
  if (given == kInvalidValue) return Py_NewRef(given);
  if (PyUnicode_Check(given)) return exact_text_of(given);
  if (PyLong_Check(given)) return exact_integer_of(given);
  if (PyBytes_Check(given)) {
    return PyUnicode_DecodeUTF8(PyBytes_AS_STRING(given),
                                std::min(PyBytes_GET_SIZE(given), kTellingLength + 4),
                                "backslashreplace");
  }
  if (const std::string_view name = type->tp_name; name == "numpy.bool" || name == "numpy.bool_") {
    return PyBool_FromLong(PyObject_IsTrue(given));
  }
  if (is_short_list(given)) return exact_text_of(given);
  // The text of a container can take any time to make, and reading a tensor waits for its GPU.
  if (has_length(type)) return Py_NewRef(kInvalidValue);
  const bool is_real = type->tp_as_number && type->tp_as_number->nb_float;
  if (!PyIndex_Check(given) && !is_real) return exact_text_of(given);
  PyObject* const number = PyIndex_Check(given) ? exact_integer_of(given) : exact_real_of(given);
  // NumPy's dates claim to be numbers.
  return number || !clear_unless_interrupted() ? number : exact_text_of(given);
}

}  // namespace

PyObject* convert_to_plain_value(PyObject* given) {
  if (PyObject* const value = converted_value(given)) return value;
  return clear_unless_interrupted() ? Py_NewRef(kInvalidValue) : nullptr;
}

}  // namespace aco::python
