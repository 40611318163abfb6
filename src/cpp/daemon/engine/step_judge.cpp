#include "daemon/engine/step_judge.hpp"

namespace aco::engine {
namespace {

// As in analyze/pace.py: a step that waits for its GPU has two times that differ by microseconds.
constexpr double kLongerOnGpu = 1.02;
constexpr size_t kRememberedShapes = 2048, kMostSlowSteps = 4;
// A step with less excess than this has too few samples to show where it went.
constexpr int64_t kLeastSlowNs = 5 * kMillisecond;
// Longer than a step's facts can wait for its beginning, or for its turn to be judged.
constexpr int64_t kFactsLingerNs = 3 * kSecond;
// A step is stuck after this many times the longest ordinary one.
constexpr int64_t kFarBeyond = 3;
// The first step of a name may be loading or compiling a model, so its stack must have stood still
// too. It gets this many times hang_ns, unless the process has had a few steps and all were quick.
constexpr int64_t kFirstStepPatience = 4;
constexpr uint64_t kFewSteps = 5;
// Without samples it gets this many times as long again.
constexpr int64_t kBlindPatience = 10;

}  // namespace

void StepJudge::add(const RecordBuffer& rows) {
  const StepRecord* const steps = rows.begin<StepRecord>();
  const StepDeviceRecord* const device_times = rows.begin<StepDeviceRecord>();
  std::vector<int64_t> ended;
  if (rows.count<AttributeRecord>() || rows.count<LongAttributeRecord>()) {
    for (const StepRecord& step : waiting_) ended.push_back(step.step_id);
    rows.for_each<StepRecord>([&](auto& step, int64_t) { ended.push_back(step.step_id); });
    if (!std::is_sorted(ended.begin(), ended.end())) std::sort(ended.begin(), ended.end());
  }
  facts_.add_attributes(rows, names_, ended);
  add_tokens(rows);
  facts_.add_signs_of_life(rows, open_);
  rows.for_each<StackSampleRecord>([&](const StackSampleRecord& sample, int64_t) {
    if (names_[sample.role] == "step") facts_.add_sample(sample, open_);
  });
  if (rows.count<StepDeviceRecord>()) judged_.resize(kRememberedShapes);
  settle();
  if (facts_.is_used()) {
    waiting_.assign(steps, steps + rows.count<StepRecord>());
    waiting_device_.assign(device_times, device_times + rows.count<StepDeviceRecord>());
    waiting_since_ns_ = boot_ns();
    return;
  }
  rows.for_each<StepRecord>([&](auto& step, int64_t) { judge(step); });
  rows.for_each<StepDeviceRecord>([&](auto& step, int64_t) { judge(step); });
}

void StepJudge::settle(int64_t came_before_ns) {
  if (waiting_since_ns_ >= came_before_ns) return;
  for (const StepRecord& step : std::exchange(waiting_, {})) judge(step);
  for (const StepDeviceRecord& step : std::exchange(waiting_device_, {})) judge(step);
}

void StepJudge::tidy(size_t most_bytes) {
  facts_.most_bytes = most_bytes / 2;
  for (const StepRecord& step : waiting_) facts_.keep_for_now(step.step_id);
  facts_.forget_all_but(open_, boot_ns() - kFactsLingerNs);
  if ((baseline_bytes_ = baselines_.size_bytes()) > most_bytes / 2) baselines_.forget_half();
}

void StepJudge::add_tokens(const RecordBuffer& rows) {
  rows.for_each<TokenRecord>([&](const TokenRecord& token, int64_t) {
    if (!is_sound(token)) return;
    const uint64_t streams = facts_.add_token(token);
    NameBaselines& usual = baselines_.of(token.name);
    usual.note_progress(token.position == 0 ? token.start_ns - token.gap_ns : 0, token.start_ns);
    usual.is_shaped = true;
    Rollup& rollup = rollups_.of(token.name, names_, limits_);
    rollup.is_shaped = true;
    if (streams == 0 || token.position == 0) return;
    if (const Facts* facts = facts_.find(token.step_id); facts->is_run_by_engine) return;
    Shape shape;
    shape.set(Shape::kStreams, static_cast<double>(streams));
    rollup.add_alike(shape, token.step_id, token.gap_ns / token.count, false);
  });
}

void StepJudge::compare(const Outlier& step, const Baseline& baseline) {
  const auto threshold_over = [&](int64_t median_ns) {
    const auto median = static_cast<double>(median_ns);
    return static_cast<int64_t>(
        std::min(std::max(limits_.outlier_factor * median,
                          median + static_cast<double>(limits_.outlier_min_ns)),
                 1e18));
  };
  if (limits_.outlier_factor <= 0 || step.took_ns <= threshold_over(baseline.least_ns())) return;
  const Usual usual = baseline.usual_for(step.shape.sizes);
  const int64_t threshold_ns = std::max(threshold_over(usual.median_ns), usual.longest_ordinary_ns);
  if (usual.seen < std::max<size_t>(limits_.outlier_warmup, 1)) return;
  if (step.took_ns - threshold_ns <= (worst_ ? worst_->took_ns - worst_->threshold_ns : 0)) return;
  worst_ = step;
  worst_->median_ns = usual.median_ns;
  worst_->threshold_ns = threshold_ns;
}

// By the name's plain median, since a reader may well ask what the largest steps ran.
void StepJudge::note_slow(const StepRecord& step, int64_t median_ns) {
  const int64_t excess_ns = step.end_ns - step.start_ns - median_ns;
  if (excess_ns < std::max(kLeastSlowNs, median_ns / 2)) return;
  slow_.push_back({step.step_id, step.start_ns, step.end_ns, excess_ns});
  if (slow_.size() <= kMostSlowSteps) return;
  slow_.erase(std::min_element(slow_.begin(), slow_.end(),
                               [](auto& a, auto& b) { return a.excess_ns < b.excess_ns; }));
}

void StepJudge::judge(const StepRecord& step) {
  const Facts facts = facts_.take(step);
  const Shape& shape = facts.shape;
  NameBaselines& usual = baselines_.of(step.name);
  usual.note_progress(step.start_ns, step.end_ns);
  const int64_t duration_ns = step.end_ns - step.start_ns;
  // A queue is the load's doing.
  const int64_t took_ns = duration_ns - std::clamp<int64_t>(facts.queue_ns, 0, duration_ns);
  Baseline& baseline = usual.of(shape.phase).host;
  // Its time depends on all the other requests. The engine's steps are judged in its place.
  if (!facts.is_run_by_engine) {
    compare({step.name, step.step_id, step.start_ns, step.end_ns, took_ns, 0, 0, false, shape},
            baseline);
    note_slow(step, baseline.overall().median_ns);
  }
  baseline.add(took_ns, shape.sizes);
  if (facts.tokens > 0) usual.silence.add(facts.longest_gap_ns);
  if (!judged_.empty() && !shape.is_plain()) {
    judged_[static_cast<uint64_t>(step.step_id) % judged_.size()] = {step.step_id, shape};
  }

  if (!usual.first_items) usual.first_items = shape.sizes[Shape::kItems];
  Shape unchanging;
  unchanging.sizes[Shape::kItems] = *usual.first_items;
  usual.is_shaped |= shape.phase[0] || shape.sizes != unchanging.sizes || facts.queue_ns != kNull;
  if (!usual.is_shaped && facts.ttft_ns == kNull) return;
  Rollup& rollup = rollups_.of(step.name, names_, limits_);
  rollup.is_shaped |= usual.is_shaped;
  rollup.add_request(step, facts);
  // A stream's pace is followed token by token.
  if (usual.is_shaped && !facts.is_run_by_engine && facts.tokens == 0) {
    rollup.add_alike(shape, step.step_id, took_ns, false);
  }
}

void StepJudge::judge(const StepDeviceRecord& step) {
  if (!is_timed(step)) return;
  NameBaselines& usual = baselines_.of(step.name);
  const Judged& judged = judged_[static_cast<uint64_t>(step.step_id) % judged_.size()];
  const bool is_known = judged.step_id == step.step_id;
  // Without its shape, there is no telling what it is like.
  if (usual.is_shaped && !is_known) return;
  const Shape shape = is_known ? judged.shape : Shape();
  Baseline& baseline = usual.of(shape.phase).device;
  const auto host_ns = static_cast<double>(step.end_ns - step.start_ns);
  if (static_cast<double>(step.device_ns) > kLongerOnGpu * host_ns) {
    compare(
        {step.name, step.step_id, step.start_ns, step.end_ns, step.device_ns, 0, 0, true, shape},
        baseline);
  }
  baseline.add(step.device_ns, shape.sizes);
  if (usual.is_shaped && shape.sizes[Shape::kRowsMeanwhile] == 0) {
    rollups_.of(step.name, names_, limits_).add_alike(shape, step.step_id, step.device_ns, true);
  }
}

bool StepJudge::is_overdue(const StepBeginRecord& step, int64_t age_ns) const {
  const NameBaselines* const usual = baselines_.find(step.name);
  return !usual || age_ns > usual->longest_ordinary_ns();
}

std::optional<StuckStep> StepJudge::if_stuck(const StepBeginRecord& step, int64_t age_ns,
                                             const Usual& of_all_names) const {
  static const Facts kNone;
  const Facts* const known = facts_.find(step.step_id);
  const Facts& facts = known ? *known : kNone;
  const NameBaselines* const of_name = baselines_.find(step.name);
  const int64_t until_ns = step.start_ns + age_ns;
  int64_t since_ns = std::max({step.start_ns, facts.progress_ns, watched_since_ns});
  const bool was_overtaken = of_name && of_name->newest_served_ns > since_ns + kSecond;
  // While older steps are being served, one that has had no token may be waiting for its turn.
  if (of_name && !was_overtaken && facts.tokens == 0) {
    since_ns = std::max(since_ns, of_name->moved_ns);
  }
  const int64_t quiet_ns = until_ns - since_ns;
  if (quiet_ns < limits_.hang_ns) return std::nullopt;

  const Usual whole = of_name ? of_name->usual_for(facts.shape) : Usual();
  const Usual silence = of_name && facts.tokens ? of_name->silence.usual_for({}) : Usual();
  const Usual& usual = silence.seen ? silence : whole;
  if (usual.seen) {
    if (quiet_ns / kFarBeyond < usual.longest_ordinary_ns) return std::nullopt;
  } else {
    const int64_t still_ns = facts.same_stack_since_ns
                                 ? until_ns - std::max(since_ns, facts.same_stack_since_ns)
                                 : quiet_ns / kBlindPatience;
    const bool is_beyond_all =
        of_all_names.seen >= kFewSteps && still_ns / kFarBeyond >= of_all_names.longest_ordinary_ns;
    if (still_ns / (is_beyond_all ? 1 : kFirstStepPatience) < limits_.hang_ns) return std::nullopt;
  }
  return StuckStep{
      step.name,     step.step_id, age_ns, quiet_ns, whole.seen ? whole.median_ns : kNull,
      was_overtaken, known};
}

std::vector<StuckStep> StepJudge::stuck_steps() const {
  std::vector<StuckStep> stuck;
  std::optional<Usual> all;
  open_.for_each_long([&](const OpenSteps::Begun& step, int64_t age_ns) {
    if (!all) all = baselines_.of_all_names();
    if (const auto found = if_stuck(step.record, age_ns, *all)) stuck.push_back(*found);
  });
  std::sort(stuck.begin(), stuck.end(), [](auto& a, auto& b) { return a.age_ns > b.age_ns; });
  return stuck;
}

}  // namespace aco::engine
