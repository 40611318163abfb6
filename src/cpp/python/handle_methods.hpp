#pragma once

// What can be added to a step or span while it is open. All are METH_FASTCALL | METH_KEYWORDS.

#include <Python.h>

namespace aco::python {

// handle.set(**attributes)
PyObject* set_on_handle(PyObject* self, PyObject* const* args, Py_ssize_t count,
                        PyObject* keywords);
// handle.token(count=1)
PyObject* token_on_handle(PyObject* self, PyObject* const* args, Py_ssize_t count,
                          PyObject* keywords);
// handle._amend(name, waited_ns), for aco.asgi. It renames the step unless `name` is None, makes it
// begin `waited_ns` earlier, and gives it OpenTelemetry's current ids if it has none.
PyObject* amend_on_handle(PyObject* self, PyObject* const* args, Py_ssize_t count,
                          PyObject* keywords);
// aco.annotate(**attributes), as a vector call.
PyObject* call_annotate(PyObject*, PyObject* const* args, size_t flags, PyObject* keywords);

}  // namespace aco::python
