#pragma once

// The ids of OpenTelemetry's current span, in a program that has imported it.

#include <Python.h>

#include "python/node.hpp"

namespace aco::python {

// What is known of OpenTelemetry. The GIL guards it, and its references are never released.
struct OpenTelemetry {
  PyObject* modules = nullptr;   // sys.modules.
  Py_ssize_t modules_seen = -1;  // Its size when it last lacked OpenTelemetry.
  PyObject* get_span = nullptr;  // opentelemetry.trace.get_current_span.
  PyObject* variable = nullptr;  // The context variable behind that, if it could be found.
  PyObject* keys[2] = {};        // "trace_id" and "span_id".
};
inline OpenTelemetry open_telemetry;

void init_trace_ids();

// It costs a program without OpenTelemetry one comparison, until it imports another module.
inline bool may_have_trace_ids() noexcept {
  return PyDict_GET_SIZE(open_telemetry.modules) != open_telemetry.modules_seen;
}

class TraceIds {
 public:
  TraceIds() = default;
  TraceIds(const TraceIds&) = delete;
  ~TraceIds();

  // Runs Python code if a span is current. False if a signal handler raised meanwhile.
  bool read();
  bool is_known() const noexcept { return texts_[1] != nullptr; }
  // The step keeps ids that it has already.
  void record(Node& step, int64_t time_ns) const noexcept;

 private:
  PyObject* texts_[2] = {};  // Owned. Null without a current span.
};

}  // namespace aco::python
