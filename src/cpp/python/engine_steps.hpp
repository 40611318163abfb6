#pragma once

// For engine_module.cpp: what the engine knows of steps, as Python's objects.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>

#include "base/utf8.hpp"
#include "core/ring/attributes.hpp"
#include "daemon/engine/registry.hpp"

namespace aco::engine {

namespace py = pybind11;

inline py::object or_none(int64_t value) {
  return value == kNull ? py::object(py::none()) : py::int_(value);
}

// Pairs of a name and a value, in a tuple so that it can be a key.
inline py::tuple shape_to_python(const Shape& shape) {
  py::list parts;
  if (shape.phase[0]) parts.append(py::make_tuple("phase", repair_utf8(shape.phase.data())));
  for (size_t size = 0; size < Shape::kSizeCount; ++size) {
    const auto value = static_cast<int64_t>(shape.sizes[size]);
    if (value) parts.append(py::make_tuple(Shape::kSizeNames[size], value));
  }
  return py::tuple(parts);
}

inline py::dict counts_to_python(const Buckets& buckets) {
  py::dict counts;
  for (const auto& [number, count] : buckets) counts[py::int_(number)] = count;
  return counts;
}

inline py::object alike_to_python(const Rollup& rollup) {
  if (!rollup.is_shaped) return py::none();
  py::dict classes;
  for (const auto& [shape, times] : rollup.alike) {
    classes[shape_to_python(shape)] =
        py::make_tuple(counts_to_python(times.host), counts_to_python(times.device),
                       or_none(times.latest_step_id));
  }
  return classes;
}

inline py::object serving_to_python(const Rollup& rollup) {
  if (!rollup.serving) return py::none();
  const ServingFigures& figures = *rollup.serving;
  const auto times = [](const Times& each) {
    return py::make_tuple(counts_to_python(each.buckets), each.total_ns);
  };
  std::vector<int64_t> requests;
  for (const ServedRequest& each : figures.requests) {
    requests.insert(requests.end(), {each.duration_ns, each.ttft_ns, each.mean_gap_ns,
                                     each.output_tokens, int64_t{each.failed}});
  }
  const py::bytes packed(reinterpret_cast<const char*>(requests.data()),
                         requests.size() * sizeof(int64_t));
  return py::make_tuple(times(figures.ttft), times(figures.inter_token), times(figures.queue),
                        figures.output_tokens, figures.prompt_tokens, figures.preemptions,
                        figures.request_count, packed);
}

// Of an open step: its age, its time to first token, and the time since its last token.
using Wait = std::tuple<int64_t, std::optional<int64_t>, std::optional<int64_t>>;

inline Wait wait_of(const StepBeginRecord& step, int64_t age_ns, const Facts* facts) {
  if (!facts || facts->tokens == 0) return {age_ns, {}, {}};
  return {age_ns, facts->first_gap_ns == kNull ? std::nullopt : std::optional(facts->first_gap_ns),
          std::max<int64_t>(step.start_ns + age_ns - facts->latest_token_ns, 0)};
}

// A stuck step with its texts, which needs nothing of the engine's any more.
struct DescribedStep {
  StuckStep step;
  std::string name;
  std::vector<std::pair<std::string, Attribute>> attributes;
  std::vector<Frame> stack;
};

// The oldest of each name and stack, with how many are like it. It needs the registry's mutex.
inline std::vector<std::pair<DescribedStep, std::vector<int64_t>>> describe_stuck_steps(
    const Process& process) {
  constexpr size_t kMostGroups = 16;
  std::vector<std::pair<DescribedStep, std::vector<int64_t>>> groups;
  std::map<std::pair<NameId, int64_t>, size_t> places;
  for (const StuckStep& step : process.judge.stuck_steps()) {
    const bool is_sampled = step.facts && !step.facts->threads.empty();
    const int64_t stack_id = is_sampled ? step.facts->threads.back().second : kNull;
    const size_t place = std::min(
        places.try_emplace({step.name, stack_id}, groups.size()).first->second, kMostGroups - 1);
    if (place == groups.size()) {
      DescribedStep& described = groups.emplace_back().first;
      described = {step,
                   std::string(process.main.names[step.name]),
                   {},
                   process.main.detail.stacks().frames_of(stack_id)};
      for (size_t index = 0; step.facts && index < step.facts->attributes.size(); ++index) {
        const Attribute& attribute = step.facts->attributes[index];
        described.attributes.emplace_back(process.main.names[attribute.key], attribute);
      }
    }
    groups[place].second.push_back(step.step_id);
  }
  return groups;
}

inline py::object value_to_python(const Attribute& attribute) {
  if (attribute.text) return py::str(repair_utf8(*attribute.text));
  if (attribute.int_value == kNull) {
    // JSON has no other numbers.
    return std::isfinite(attribute.float_value) ? py::float_(attribute.float_value)
                                                : py::object(py::none());
  }
  return attribute.flags & kIsBoolean ? py::object(py::bool_(attribute.int_value != 0))
                                      : py::int_(attribute.int_value);
}

inline py::tuple stuck_to_python(const DescribedStep& described, const std::vector<int64_t>& ids) {
  py::dict attributes;
  for (const auto& [key, attribute] : described.attributes) {
    attributes[py::str(key)] = value_to_python(attribute);
  }
  py::list stack;
  for (const auto& [function, file, line] : described.stack) {
    stack.append(py::make_tuple(function, file, or_none(line == kNull32 ? kNull : line)));
  }
  const StuckStep& step = described.step;
  return py::make_tuple(described.name, ids, step.age_ns, step.quiet_ns, or_none(step.usual_ns),
                        step.was_overtaken, attributes, stack);
}

}  // namespace aco::engine
