#include "python/stacks/open_steps.hpp"

namespace aco::stacks {
namespace {

// For the first steps of a name, which have no usual time.
constexpr UsualTime kWithoutHistory = {0, 20 * kMillisecond};

}  // namespace

void OpenSteps::catch_up(uint32_t index) {
  Place& place = places_[index];
  // Acquire, twice: see begin_step().
  const int64_t id = board.ids[index].load(std::memory_order_acquire);
  if (id == place.id) return;
  Step& step = steps_[index];
  if (step.held || step.last_row) ended_.push_back(step);
  step = {};
  place = {};
  if (id == 0) return;
  static_cast<OpenStep&>(step) = board.steps[index];
  std::atomic_thread_fence(std::memory_order_acquire);
  if (!is_on_board(index, id)) return;
  place.id = id;
  if (step.generation != generation_) return;
  step.id = id;
  step.place = index;
  step.usual = usual_times_.of(step.name);
  const UsualTime usual = step.usual.value_or(kWithoutHistory);
  step.late_at_ns = step.start_ns + usual.late_ns;
  step.overdue_at_ns = step.start_ns + std::max(usual.late_ns, kLookEvery);
  step.changed_ns = step.progressed_ns = step.start_ns;
  // Waking for every step's deadline would cost more than all the samples.
  const int64_t suspect_ns = step.start_ns + (usual.median_ns + usual.late_ns) / 2;
  place = {id, true, step.usual ? suspect_ns : 0, step.late_at_ns, 0};
}

void OpenSteps::look(int64_t now_ns) {
  // Acquire: see end_step().
  const uint32_t ended = board.ended_count.load(std::memory_order_acquire);
  for (uint32_t left = std::min(ended - ended_seen_, StepBoard::kEnded); left > 0; --left) {
    const EndedStep step = board.ended[(ended - left) % StepBoard::kEnded].load();
    usual_times_.add(step.name, step.duration_ns);
  }
  const size_t used = board.last_place.load() + size_t{1};
  if (used > places_.size()) {
    places_.resize(used);
    steps_.resize(used);
  }
  due_.clear();
  awake_.clear();
  if (!counts_by_thread_.empty()) counts_by_thread_.clear();
  count_ = 0;
  next_due_ns_ = INT64_MAX;
  size_t last_taken = 0;
  for (uint32_t index = 1; index < places_.size(); ++index) {
    const Place& place = places_[index];
    if (!is_on_board(index, place.id)) catch_up(index);
    if (place.id) last_taken = index;
    if (!place.is_ours) continue;
    ++count_;
    if (place.rests_until_ns <= now_ns) awake_.push_back(index);
    if (place.due_ns <= now_ns) {
      due_.push_back(index);
    } else if (place.suspect_ns <= now_ns) {
      next_due_ns_ = std::min(next_due_ns_, place.due_ns);
    }
  }
  places_.resize(std::max(used, last_taken + 1));
  steps_.resize(places_.size());
  is_active_ = std::exchange(ended_seen_, ended) != ended || count_ > 0;

  // If there are too many, it is those that have only just become due that can still be timed.
  constexpr size_t kMostDue = 8;
  if (due_.size() <= kMostDue) return;
  std::nth_element(
      due_.begin(), due_.begin() + kMostDue, due_.end(),
      [&](uint32_t one, uint32_t other) { return places_[one].due_ns > places_[other].due_ns; });
  for (size_t index = kMostDue; index < due_.size(); ++index) {
    places_[due_[index]].due_ns = INT64_MAX;
  }
  due_.resize(kMostDue);
}

Step* OpenSteps::at(uint32_t place) {
  if (place == 0 || place >= places_.size()) return nullptr;
  catch_up(place);
  return places_[place].is_ours ? &steps_[place] : nullptr;
}

std::vector<uint32_t> OpenSteps::oldest(size_t most) const {
  std::vector<uint32_t> found;
  for (uint32_t index = 1; index < places_.size(); ++index) {
    if (places_[index].is_ours) found.push_back(index);
  }
  std::sort(found.begin(), found.end(),
            [&](uint32_t one, uint32_t other) { return places_[one].id < places_[other].id; });
  found.resize(std::min(found.size(), most));
  return found;
}

size_t OpenSteps::count_on(const void* thread) {
  if (counts_by_thread_.empty()) {
    for (const Step& step : steps_)
      counts_by_thread_[step.thread] += step.id && !step.is_threadless;
  }
  return counts_by_thread_[thread];
}

void OpenSteps::schedule(const Step& step, int64_t due_ns, int64_t rests_until_ns) noexcept {
  Place& place = places_[step.place];
  place.due_ns = due_ns;
  place.rests_until_ns = rests_until_ns;
  if (due_ns != step.late_at_ns) next_due_ns_ = std::min(next_due_ns_, due_ns);
}

void OpenSteps::write_held_rows() {
  for (Step& step : steps_) {
    if (step.held) writer_.write(*std::exchange(step.held, std::nullopt));
  }
}

}  // namespace aco::stacks
