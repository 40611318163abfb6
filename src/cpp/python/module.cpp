#include <fcntl.h>
#include <pybind11/pybind11.h>

#include <cstring>

#include "collectors/probes/session_probes.hpp"
#include "collectors/system/sampler.hpp"
#include "collectors/telemetry/gpu_sampler.hpp"
#include "core/drain/recovery.hpp"
#include "python/background.hpp"
#include "python/context_stack.hpp"
#include "python/entry_points.hpp"
#include "python/generators.hpp"
#include "python/gpu_steps.hpp"
#include "python/handles.hpp"
#include "python/launch_scope.hpp"
#include "python/segment.hpp"
#include "python/signal_handlers.hpp"
#include "python/slots.hpp"
#include "python/stack_bindings.hpp"
#include "python/stacks/hooks.hpp"
#include "python/system_error.hpp"
#include "python/tables.hpp"

namespace py = pybind11;
using namespace pybind11::literals;

namespace aco::python {
namespace {

using WithoutGil = py::call_guard<py::gil_scoped_release>;

// Weak, so that a finished recorder's memory goes even if Python keeps this.
struct RecorderRef {
  std::weak_ptr<Recorder> recorder;
};

SlotIndex slot_index(bool recording) { return recording ? kRecordingSlot : kProcessSlot; }

ProbeLevel probe_level(bool every_event) {
  return every_event ? ProbeLevel::EveryEvent : ProbeLevel::Totals;
}

// Gathers a recorder's options from Python, where each collector adds its own, and then starts it.
class RecorderBuilder {
 public:
  RecorderBuilder(py::object session, std::string spool_folder, uint64_t max_spool_bytes,
                  bool recording, bool owns_session)
      : session_(std::move(session)), slot_(slot_index(recording)) {
    options_.spool_folder = std::move(spool_folder);
    options_.max_spool_bytes = max_spool_bytes;
    options_.owns_session = owns_session;
    options_.missed_steps = globals.missed_steps;
  }

  void set_rings(std::string folder, size_t size_bytes) {
    options_.ring_folder = std::move(folder);
    options_.ring_bytes = size_bytes;
  }
  void set_window(int64_t open_ns, int64_t close_ns) {
    options_.open_ns = open_ns;
    options_.close_ns = close_ns;
  }
  void link_to_daemon(std::string socket, std::string greeting) {
    options_.link = {std::move(socket), std::move(greeting)};
  }

  void record_gc() { records_gc_ = true; }
  void time_gpu_steps() { times_gpu_steps_ = true; }
  void sample_stacks(double hz) { stack_hz_ = hz; }
  void sample_system(int64_t period_ns, bool sample_self) {
    options_.sample_period_ns = period_ns;
    options_.sample_self = sample_self;
  }
  // The sampler's thread drives the probes, so they have no effect without sample_system().
  void run_probes(std::string_view role, bool every_event, bool required) {
    probes_ = std::make_unique<SessionProbes>(probe_level(every_event),
                                              role == "owner"     ? ProbeRole::Owner
                                              : role == "command" ? ProbeRole::Command
                                              : role == "member"  ? ProbeRole::Member
                                                                  : ProbeRole::Peer,
                                              required);
  }

  // Keeps the GIL, so that Python cannot fork while a descriptor holds the arena's leases.
  RecorderRef start(bool in_background, bool forked) {
    options_.starts_in_background = in_background;
    options_.forked = forked;
    if (!options_.sample_period_ns) probes_.reset();
    configure_gpu_time(slot_, times_gpu_steps_);
    options_.on_start = stacks::prepare_sampler(slot_, next_generation(), stack_hz_);
    const std::shared_ptr<Recorder> recorder = Recorder::start(options_, std::move(probes_));
    attach(slot_, recorder, session_.ptr(), records_gc_);
    return {recorder};
  }

 private:
  py::object session_;
  SlotIndex slot_;
  RecorderOptions options_;
  std::unique_ptr<ThreadSource> probes_;
  bool records_gc_ = false, times_gpu_steps_ = false;
  double stack_hz_ = 0;
};

void connect(const py::object& start, const py::object& decorate, const py::object& summarize,
             bool disabled) {
  globals.disabled |= disabled;
  if (globals.disabled) globals.ask_on_step = globals.ask_on_event = false;
  Py_XSETREF(globals.start_hook, globals.disabled ? nullptr : Py_NewRef(start.ptr()));
  Py_XSETREF(handle_hooks.decorate, Py_NewRef(decorate.ptr()));
  Py_XSETREF(handle_hooks.summarize, Py_NewRef(summarize.ptr()));
}

void bind_recorder(py::module_& module) {
  py::class_<RecorderRef>(module, "Recorder")
      .def("placement",
           [](const RecorderRef& self) -> py::object {
             const auto recorder = self.recorder.lock();
             const auto found = recorder ? recorder->placement() : std::nullopt;
             if (!found) return py::none();
             return py::make_tuple(py::bytes(found->socket), py::bytes(found->session),
                                   found->ids.process_key, found->ids.id_base);
           })
      .def("ordinal",
           [](const RecorderRef& self) {
             const auto recorder = self.recorder.lock();
             return recorder ? recorder->arena()->origin().ordinal : 0;
           })
      .def("watch",
           [](const RecorderRef& self, int pid) {
             if (const auto recorder = self.recorder.lock()) recorder->watch(pid);
           })
      .def("sample_gpus",
           [](const RecorderRef& self, const std::string& host_root, int64_t period_ns) {
             if (const auto recorder = self.recorder.lock())
               sample_gpus(recorder, host_root, period_ns);
           })
      .def(
          "flush",
          [](const RecorderRef& self, int64_t timeout_ns) {
            const auto recorder = self.recorder.lock();
            return !recorder || recorder->flush(timeout_ns);
          },
          WithoutGil())
      .def(
          "wait_until_finished",
          [](const RecorderRef& self, int64_t timeout_ns) {
            const auto recorder = self.recorder.lock();
            return !recorder || recorder->wait_until_finished(timeout_ns);
          },
          WithoutGil());
  py::class_<RecorderBuilder>(module, "RecorderBuilder")
      .def(py::init<py::object, std::string, uint64_t, bool, bool>(), "session"_a, "spool_folder"_a,
           py::kw_only(), "max_spool_bytes"_a, "recording"_a, "owns_session"_a)
      .def("set_rings", &RecorderBuilder::set_rings)
      .def("set_window", &RecorderBuilder::set_window)
      .def("link_to_daemon", &RecorderBuilder::link_to_daemon)
      .def("record_gc", &RecorderBuilder::record_gc)
      .def("time_gpu_steps", &RecorderBuilder::time_gpu_steps)
      .def("sample_stacks", &RecorderBuilder::sample_stacks)
      .def("sample_system", &RecorderBuilder::sample_system, "period_ns"_a, py::kw_only(),
           "sample_self"_a)
      .def("run_probes", &RecorderBuilder::run_probes, "role"_a, py::kw_only(), "every_event"_a,
           "required"_a)
      .def("start", &RecorderBuilder::start, py::kw_only(), "in_background"_a, "forked"_a);
  module.def("socket_paths", [](const std::string& setting) {
    py::list paths;
    for (const std::string& path : wire::socket_paths(setting)) paths.append(py::bytes(path));
    return paths;
  });
  module.def("stop_recorder", [](bool recording) { detach(slot_index(recording)); }, "recording"_a);
  module.def("stop_all", stop_all);
  module.def("connect", connect, "start"_a, "decorate"_a, "summarize"_a, "disabled"_a);
  module.def("disabled", [] { return globals.disabled; });
  module.attr("scope_finder_address") = reinterpret_cast<uintptr_t>(&find_launch_scope);
  module.def("set_traceable_call", set_traceable_call);
}

// Not through pybind11's dispatcher, which would catch the unwinding of a thread at the exit.
template <HandlerErrors kWhen>
PyObject* call_hook_for_host(PyObject*, PyObject* function) {
  bool interrupted;
  return call_for_host(function, nullptr, kWhen, interrupted);
}

void bind_start(py::module_& module) {
  static PyMethodDef methods[] = {
      {"call_for_host", call_hook_for_host<HandlerErrors::AtOnce>, METH_O, nullptr},
      {"call_uninterrupted", call_hook_for_host<HandlerErrors::AfterTheCall>, METH_O, nullptr},
      {}};
  if (PyModule_AddFunctions(module.ptr(), methods) != 0) throw py::error_already_set();
  module.def("run_in_background", run_in_background);
  module.def("stop_background", stop_background);
  module.def("missed_steps", [] { return globals.missed_steps->load(); });
  module.def("count_missed_steps_in", count_missed_steps_in);
  module.def("warn_of_failed_start", warn_of_failed_start);
  module.def("offer_broker", offer_broker_across_exec);
  module.def("spool_is_open", [](const std::string& spool) {
    return identify_spool(spool) && !spool_is_closed(spool);
  });
  module.def("open_session_file", [](const std::string& spool) {
    Fd file = open_in_spool(spool, kSessionFileName, O_RDONLY);
    if (!file) throw_errno("cannot read the session of", spool);
    return file.release();
  });
}

void bind_probes(py::module_& module) {
  module.def("evident_probes_obstacle", evident_probes_obstacle, "asked_for"_a);
  module.def("probes_obstacle", probes_obstacle, "asked_for"_a = true);
  module.def("without_probes", without_probes);
  module.def("load_probes", [](bool every_event, bool asked_for, int64_t timeout_ns) {
    constexpr const char* kStates[] = {"unloaded", "loading", "ready", "failed"};
    ProbeService& service = ProbeService::of(probe_level(every_event), asked_for);
    const py::gil_scoped_release released;
    service.prepare();
    const ProbeService::Status status = service.settle(timeout_ns);
    return std::pair(kStates[static_cast<size_t>(status.state)], status.problem);
  });
}

void bind_spool(py::module_& module) {
  bind_segment(module);
  module.def("arena_belongs_to", arena_belongs_to);
  module.def("arena_in_use",
             [](const std::string& path) { return Lease::is_held(path, kOwnerLease); });
  module.def(
      "recover_arena",
      [](const std::string& arena, const std::string& spool) {
        constexpr const char* kOutcomes[] = {"done", "in use", "missing", "failed"};
        return kOutcomes[static_cast<size_t>(recover_arena(arena, spool))];
      },
      WithoutGil());
}

py::dict to_columns(const std::vector<SystemRecord>& records) {
  const TableLayout& layout = layout_of(index_of(Table::SystemEvents));
  ColumnTable table = {std::string(layout.name), {}};
  for (const Field& field : layout.fields) {
    Column& column =
        table.columns.emplace_back(Column{std::string(field.name), ColumnType::Integer});
    for (const SystemRecord& record : records) {
      std::memcpy(&column.values.emplace_back(),
                  reinterpret_cast<const char*>(&record) + field.offset, sizeof(int64_t));
    }
  }
  return to_python({std::move(table)});
}

// The recorder's sampler on its own, so that it can be checked and timed.
void bind_sampler(py::module_& module) {
  py::class_<SystemSampler>(module, "SystemSampler")
      .def(py::init<std::string>(), "proc"_a = "/proc")
      .def("watch", &SystemSampler::watch)
      .def("sample", [](SystemSampler& self) { return to_columns(self.sample()); })
      .def("skip", [](SystemSampler& self) { self.sample(); });
}

}  // namespace
}  // namespace aco::python

PYBIND11_MODULE(_native, module) {
  using namespace aco::python;
  py::register_local_exception_translator(translate_system_error);
  init_slots();
  init_signal_handlers();
  init_background();
  init_context_stack();
  init_generators();
  init_handles(module);
  init_entry_points(module);
  init_tables(module);
  bind_recorder(module);
  bind_start(module);
  bind_probes(module);
  bind_spool(module);
  bind_sampler(module);
  bind_stacks(module);
}
