// The part of Rounds that finds whose stacks a step has: its threads', or its suspended task's.

#include "collectors/stacks/thread_activity.hpp"
#include "python/stacks/interpreter.hpp"
#include "python/stacks/rounds.hpp"

namespace aco::stacks {
namespace {

bool contains(const std::vector<Address>& addresses, Address wanted) noexcept {
  return std::find(addresses.begin(), addresses.end(), wanted) != addresses.end();
}

}  // namespace

bool Rounds::works_for(const Thread& thread, const Sight& sight, const Step& step,
                       const python::Node& node, bool insists) {
  if (sight.scope.step_id == step.id) return true;
  if (node.generator) {
    return contains(sight.generators, address_of(node.generator) - layout.generator_exceptions);
  }
  // A step from aco.begin is in no context. It gets its thread when nothing else has a claim.
  if (node.context || sight.scope.place || thread.address != address_of(step.thread)) return false;
  if (step.outer) return contains(sight.generators, address_of(step.outer));
  return insists || steps_.count_on(step.thread) == 1;
}

void Rounds::read(const Step& step, const python::Node& node, bool insists,
                  std::vector<Reading>& readings) {
  std::vector<Thread*>& candidates = candidates_;
  candidates.assign(1, &threads_.at(address_of(step.thread)));
  for (const auto& [step_id, helper] : helpers_) {
    if (step_id == step.id) candidates.push_back(helper);
  }
  // Any thread may resume a generator.
  if (node.generator) {
    candidates.insert(candidates.end(), in_generators_.begin(), in_generators_.end());
  }
  candidates.resize(std::min(candidates.size(), kThreadsInRound));
  readings.clear();
  for (auto next = candidates.begin(); next != candidates.end(); ++next) {
    if (std::find(candidates.begin(), next, *next) != next) continue;
    const Sight* sight = threads_.look_at(**next, now_ns_);
    if (sight && works_for(**next, *sight, step, node, insists)) readings.push_back({*next, sight});
  }
  if (step.outer && (readings.empty() || readings.front().thread != candidates.front())) {
    wanted_loops_[address_of(step.thread)] = address_of(step.loop_context);
  }
  read_workers(step, readings);
  if (readings.empty() && read_suspended(step, node, candidates.front()->sight.tid)) {
    readings.push_back({nullptr, &suspended_});
  }
}

void Rounds::read_workers(const Step& step, std::vector<Reading>& readings) {
  const auto waits = [](const Reading& own) { return !own.sight->jobs.awaited.empty(); };
  const bool is_suspended = step.outer && (readings.empty() || readings.front().thread->address !=
                                                                   address_of(step.thread));
  if (!is_suspended && std::none_of(readings.begin(), readings.end(), waits)) return;
  auto& all = threads_.all();
  if (!std::exchange(has_read_pools_, true)) {
    for (size_t left = all.size(), count = 0; left > 0 && count < kThreadsInRound; --left) {
      auto next = all.upper_bound(worker_cursor_);
      Thread& thread = (next == all.end() ? all.begin() : next)->second;
      worker_cursor_ = thread.address;
      if (!thread.sight.jobs.may_take_jobs) continue;
      threads_.look_at(thread, now_ns_);
      ++count;
    }
  }
  const auto is_worker = [&](const Sight& sight) {
    if (sight.scope.place) return sight.scope.step_id == step.id;
    return std::any_of(readings.begin(), readings.end(),
                       [&](const Reading& own) { return own.sight->jobs.waits_for(sight.jobs); });
  };
  for (auto& entry : all) {
    Thread& thread = entry.second;
    const auto is_it = [&](const Reading& own) { return own.thread == &thread; };
    if (readings.size() >= kThreadsInRound) break;
    // Its latest reading may be old, so one that fits is checked.
    if (!is_worker(thread.sight) || std::any_of(readings.begin(), readings.end(), is_it)) continue;
    const Sight* sight = threads_.look_at(thread, now_ns_);
    if (sight && is_worker(*sight)) readings.push_back({&thread, sight});
  }
}

bool Rounds::read_suspended(const Step& step, const python::Node& node, int32_t tid) {
  constexpr int kTries = 4;
  Frames frames;
  Scope later_scope;
  const auto read_again = [&](Frames& later) {
    return tasks_.read_suspended(step, step.id, node, now_ns_, later, later_scope);
  };
  for (int tries = 0; tries < kTries; ++tries) {
    const int64_t cpu_ns = thread_cpu_ns(tid);
    if (!tasks_.read_suspended(step, step.id, node, now_ns_, frames, suspended_.scope))
      return false;
    // If its loop ran meanwhile, the task may have moved on in the middle of the reading.
    if (thread_cpu_ns(tid) == cpu_ns) {
      frames_.known().add(frames);
    } else if (frames_.known().count_unconfirmed(frames, read_again) > 0) {
      continue;
    }
    suspended_.state = State::Awaiting;
    suspended_.tid = tid;
    suspended_.describe(frames, writer_, now_ns_);
    return suspended_.stack_id != kNull;
  }
  writer_.lose("torn");
  return false;
}

}  // namespace aco::stacks
