// aco._engine, which only the daemon loads. daemon/engine/types.py gives its tuples names.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "base/utf8.hpp"
#include "daemon/engine/server.hpp"
#include "daemon/samplers/gpu_watch.hpp"
#include "daemon/samplers/process_watch.hpp"
#include "python/engine_steps.hpp"
#include "python/system_error.hpp"

namespace py = pybind11;

namespace aco::engine {
namespace {

using Keys = std::vector<uint64_t>;
using WithoutGil = py::call_guard<py::gil_scoped_release>;

// A client answers a prompt as soon as it gets a CPU.
constexpr int64_t kLongestGather = 300 * kMillisecond;

struct Engine {
  Engine(int listener, const std::string& host_root)
      : gpus(registry.telemetry, host_root), listening(Fd::adopt(listener)) {}

  // The first call starts the serving.
  void configure(Limits limits, int64_t sample_period_ns, int64_t gpu_period_ns, bool probes) {
    limits.samples_system = sample_period_ns > 0;
    limits.samples_gpus = gpu_period_ns > 0 && gpus.has_gpus();
    processes.configure(sample_period_ns, probes);
    if (server) {
      server->configure(limits);
    } else {
      locked([&] { registry.configure(limits); });
      server.emplace(registry, std::move(listening));
    }
    gpus.set_period(gpu_period_ns);
  }

  template <typename Work>
  auto locked(Work work) -> decltype(work()) {
    const std::lock_guard lock(registry.mutex);
    return work();
  }

  // For results that are then turned into Python's objects.
  template <typename Work>
  auto locked_without_gil(Work work) -> decltype(work()) {
    const py::gil_scoped_release released;
    return locked(work);
  }

  void catch_up(const Keys& keys) {
    server.value().gather(keys, kLongestGather);
    processes.catch_up(kLongestGather);
  }

  Registry registry{Limits()};
  GpuWatch gpus;
  ProcessWatch processes{registry};
  Fd listening;
  std::optional<Server> server;
};

py::tuple to_python(const Profile& profile) {
  return py::make_tuple(profile.key, profile.pid, profile.uid, profile.instrumented,
                        py::bytes(profile.greeting));
}

std::pair<py::list, py::list> to_python(const Buckets& buckets) {
  py::list numbers, counts;
  for (const auto& [number, count] : buckets) {
    numbers.append(number);
    counts.append(count);
  }
  return {numbers, counts};
}

py::list events(Engine& self, int64_t timeout_ns) {
  constexpr const char* kKinds[] = {"arrived", "left", "died", "outlier", "request"};
  std::vector<Event> taken;
  {
    const py::gil_scoped_release released;
    std::unique_lock lock(self.registry.mutex);
    self.registry.changed.wait_for(lock, std::chrono::nanoseconds(timeout_ns), [&] {
      return !self.registry.events.empty() || self.registry.stopping;
    });
    taken.swap(self.registry.events);
  }
  py::list found;
  for (const Event& event : taken) {
    py::list steps;
    for (const auto& step : event.steps) {
      steps.append(py::make_tuple(step.name, step.id, step.start_ns, step.end_ns));
    }
    found.append(py::make_tuple(kKinds[static_cast<size_t>(event.kind)], to_python(event.profile),
                                event.time_ns, steps, event.median_ns, event.threshold_ns,
                                event.by_gpu_time ? event.took_ns : int64_t{0},
                                shape_to_python(event.shape)));
  }
  return found;
}

py::list take_rollups(Engine& self) {
  py::list found;
  for (const auto& [profile, name, each, device_untimed] :
       self.locked_without_gil([&] { return self.registry.take_rollups(); })) {
    const auto [buckets, counts] = to_python(each.buckets);
    const auto [device_buckets, device_counts] = to_python(each.device_buckets);
    found.append(py::make_tuple(to_python(profile), name, each.first_end_ns, each.last_end_ns,
                                each.count, each.failed, or_none(each.items), each.total_ns,
                                each.min_ns, each.max_ns, each.slowest_step_id, buckets, counts,
                                each.device_total_ns, device_buckets, device_counts, device_untimed,
                                alike_to_python(each), serving_to_python(each)));
  }
  return found;
}

py::list process_statuses(Engine& self) {
  using Ages = std::map<std::string, std::vector<Wait>>;
  using Figures = std::tuple<uint64_t, uint64_t, uint64_t, uint64_t, bool, size_t, size_t, Totals,
                             Ages, decltype(Process::gauges)>;
  using Stuck = decltype(describe_stuck_steps(std::declval<Process>()));
  std::vector<std::tuple<Profile, Figures, Stuck>> statuses;
  self.locked_without_gil([&] {
    self.registry.for_each_live([&](const Process& each) {
      if (!each.spool) return;
      Ages ages;
      each.open_steps.for_each_long([&](const OpenSteps::Begun& step, int64_t age_ns) {
        ages[std::string(each.main.names[step.record.name])].push_back(
            wait_of(step.record, age_ns, each.judge.facts().find(step.record.step_id)));
      });
      statuses.emplace_back(each.profile,
                            Figures(each.steps, each.records, each.dropped, each.spans_skipped,
                                    each.kernels.has_value(), each.open_steps.by_id().size(),
                                    each.flight_bytes(), each.totals, std::move(ages), each.gauges),
                            describe_stuck_steps(each));
    });
  });
  py::list found;
  for (const auto& [profile, figures, groups] : statuses) {
    py::list stuck;
    for (const auto& [step, ids] : groups) stuck.append(stuck_to_python(step, ids));
    found.append(py::make_tuple(to_python(profile), figures, stuck));
  }
  return found;
}

py::list gpu_statuses(Engine& self) {
  py::list found;
  for (const auto& [gpu, source, sample] : self.registry.telemetry.latest()) {
    py::dict readings;
#define ACO_ADD(field) \
  if (known(sample.field)) readings[#field] = sample.field;
    ACO_GPU_READINGS(ACO_ADD)
#undef ACO_ADD
    if (const auto activity = self.registry.telemetry.findings.latest_activity(*gpu)) {
#define ACO_ADD(field) \
  if (known(activity->field)) readings[#field] = activity->field;
      ACO_GPU_ACTIVITY(ACO_ADD)
#undef ACO_ADD
    }
    if (sample.memory_used_bytes != kNull) readings["memory_used_bytes"] = sample.memory_used_bytes;
    if (sample.memory_total_bytes != kNull) {
      readings["memory_total_bytes"] = sample.memory_total_bytes;
    }
    found.append(py::make_tuple(sample.device, gpu->vendor, repair_utf8(gpu->name),
                                gpu->pci_address, sample.start_ns, readings));
  }
  return found;
}

py::list gpu_states(Engine& self) {
  py::list found;
  for (const SourceState& state : self.registry.telemetry.findings.states()) {
    found.append(
        py::make_tuple(state.collector, state.is_on ? "on" : "off", repair_utf8(state.reason)));
  }
  return found;
}

py::list gpu_error_totals(Engine& self) {
  py::list found;
  for (const auto& total : self.registry.telemetry.findings.error_totals()) {
    found.append(py::make_tuple(total.device, total.kind, or_none(total.xid), total.count,
                                or_none(total.last_ns)));
  }
  return found;
}

auto counters(Engine& self) {
  const std::lock_guard lock(self.registry.mutex);
  Counters all = self.registry.counters;
  if (self.gpus.missed()) all.dropped["gpu_unread"] = self.gpus.missed();
  return std::tuple(all.records, all.dropped, all.refused, all.written_bytes,
                    self.registry.flight_bytes());
}

py::object profile_or_none(const std::optional<Profile>& profile) {
  return profile ? py::object(to_python(*profile)) : py::none();
}

py::object watch(Engine& self, int pid, const std::string& greeting) {
  return profile_or_none(self.locked_without_gil([&]() -> std::optional<Profile> {
    if (const Process* known = self.registry.find_pid(pid)) return known->profile;
    const std::optional<uid_t> uid = user_of(pid);
    if (!uid) return std::nullopt;
    return self.registry.add({0, pid, *uid, false, greeting}, pid).profile;
  }));
}

py::object profile_of(Engine& self, uint64_t key) {
  return profile_or_none(self.locked_without_gil([&]() -> std::optional<Profile> {
    const Process* process = self.registry.find(key);
    return process ? std::optional(process->profile) : std::nullopt;
  }));
}

void unwatch(Engine& self, uint64_t key) {
  const std::lock_guard lock(self.registry.mutex);
  Process* process = self.registry.find(key);
  if (process && !process->profile.instrumented && process->ended_ns == kNull) {
    self.registry.end(*process);
  }
}

// The start and end, tid, state, whether it held the GIL, and the frames, innermost first.
using OutsideSample = std::tuple<int64_t, int64_t, int64_t, std::string, std::optional<bool>,
                                 std::vector<std::tuple<std::string, std::string, int64_t>>>;

void add_stacks(Engine& self, uint64_t key, const std::vector<OutsideSample>& samples) {
  const std::lock_guard lock(self.registry.mutex);
  Process* process = self.registry.find(key);
  if (!process || process->ended_ns != kNull) return;
  for (const auto& [start_ns, end_ns, tid, state, holds_gil, places] : samples) {
    StackSampleRecord sample = {start_ns, end_ns};
    sample.tid = narrowed(tid);
    sample.holds_gil = holds_gil ? *holds_gil : kNull32;
    std::vector<Frame> frames;
    for (const auto& [function, file, line] : places) {
      frames.push_back({function, file, narrowed(line)});
    }
    process->add_outside_sample(sample, state, frames);
  }
}

// Says whether a process is being sampled from outside, or else why not.
void note_stacks(Engine& self, uint64_t key, const std::optional<std::string>& problem) {
  const std::lock_guard lock(self.registry.mutex);
  Process* process = self.registry.find(key);
  if (!process) return;
  Names& names = process->main.names;
  process->main.pending.add(NoteRecord{boot_ns(), kNull, names.intern("stacks"),
                                       names.intern(problem ? "off" : "on"),
                                       problem ? names.intern(*problem) : kNoName});
}

// Returns the time of the earliest record.
int64_t freeze(Engine& self, const Keys& keys, const std::string& folder) {
  Spool spool = {folder};
  int64_t start_ns = boot_ns();
  for (const Frozen& part : self.locked([&] { return self.registry.freeze(keys); })) {
    part.write_to(spool);
    start_ns = std::min(start_ns, part.start_ns);
  }
  return start_ns;
}

// {table: {field: its type's name in Arrow}}, so that tables.def can be checked against the schema.
py::dict record_layouts() {
  constexpr const char* kTypeNames[] = {"int64", "double", "string", "int32", "string"};
  py::dict layouts;
  for (size_t table = 0; table < kTableCount; ++table) {
    py::dict fields;
    for (const Field& field : layout_of(table).fields) {
      fields[py::cast(field.name)] = kTypeNames[static_cast<size_t>(field.type)];
    }
    layouts[py::cast(layout_of(table).name)] = fields;
  }
  return layouts;
}

void bind_limits(py::module_& module) {
  py::class_<Limits>(module, "Limits")
      .def(py::init<int64_t, size_t, size_t, double, double, int64_t, size_t, size_t, double,
                    double, std::vector<std::string>, int64_t>(),
           py::kw_only(), py::arg("flight_ns"), py::arg("flight_bytes"), py::arg("memory_bytes"),
           py::arg("overhead_budget"), py::arg("outlier_factor"), py::arg("outlier_min_ns"),
           py::arg("outlier_warmup"), py::arg("user_connections"), py::arg("user_cpu"),
           py::arg("user_bytes_per_s"), py::arg("step_patterns"), py::arg("hang_ns"));
}

void bind_sessions(py::class_<Engine>& engine) {
  using Path = const std::string&;
  const auto def = [&](const char* name, auto function) {
    engine.def(name, function, WithoutGil());
  };
  def("open_session", [](Engine& self, Path spool, Path shown, uid_t uid) {
    self.locked([&] { self.registry.open_session({spool, shown}, uid); });
  });
  def("close_session", [](Engine& self, Path spool, Path successor) {
    self.locked([&] { self.registry.close_session(spool, successor); });
  });
  def("size_of", [](Engine& self, Path spool) {
    const auto size = self.locked([&] { return self.registry.size_of(spool); });
    return std::pair(size.size_bytes, size.processes);
  });
  def("admit", [](Engine& self, uint64_t key, Path spool) {
    const bool admitted = self.server.value().admit(key, spool);
    self.processes.wake();
    return admitted;
  });
  def("refuse", [](Engine& self, uint64_t key, Path why) { self.server.value().refuse(key, why); });
  def("reply",
      [](Engine& self, uint64_t request, int file) { self.server.value().reply(request, file); });
  def("open_window", [](Engine& self, const Keys& keys, int64_t duration_ns) {
    return self.server.value().open_window(keys, duration_ns);
  });
  def("stop", [](Engine& self) {
    self.gpus.set_period(0);
    self.server.value().stop();
  });
}

}  // namespace
}  // namespace aco::engine

PYBIND11_MODULE(_engine, module) {
  using namespace aco::engine;
  py::register_local_exception_translator(aco::python::translate_system_error);
  module.def("record_layouts", record_layouts);
  bind_limits(module);
  py::class_<Engine> engine(module, "Engine");
  engine.def(py::init<int, const std::string&>())
      .def("configure", &Engine::configure, WithoutGil())
      .def("catch_up", &Engine::catch_up, WithoutGil())
      .def("events", events)
      .def("take_rollups", take_rollups)
      .def("process_statuses", process_statuses)
      .def("gpu_statuses", gpu_statuses)
      .def("gpu_states", gpu_states)
      .def("gpu_error_totals", gpu_error_totals)
      .def("counters", counters, WithoutGil())
      .def(
          "exit_status_of",
          [](Engine& self, uint64_t key) {
            if (self.processes.status().has_probes) self.processes.catch_up(kLongestGather);
            return self.processes.exit_status_of(key);
          },
          WithoutGil())
      .def("watch", watch)
      .def("unwatch", unwatch, WithoutGil())
      .def("add_stacks", add_stacks, WithoutGil())
      .def("note_stacks", note_stacks, WithoutGil())
      .def("profile_of", profile_of)
      .def("freeze", freeze, WithoutGil())
      .def("samplers", [](Engine& self) {
        const ProcessWatch::Status probes = self.processes.status();
        return std::tuple(probes.has_probes, probes.problem, self.gpus.has_gpus(),
                          self.gpus.fault());
      });
  bind_sessions(engine);
}
