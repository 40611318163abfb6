#include "daemon/engine/step_facts.hpp"

#include "core/ring/attributes.hpp"

namespace aco::engine {
namespace {

constexpr int64_t kTokenClockTick = 10 * kMillisecond;
constexpr size_t kMostTokenClockTicks = 8192, kMostThreads = 8;
constexpr double kLargestFigure = 1e15;

size_t bytes_of(const Attribute& attribute) noexcept {
  return sizeof attribute + (attribute.text ? attribute.text->size() : 0);
}

size_t bytes_of(const std::vector<Attribute>& attributes) noexcept {
  size_t total = 0;
  for (const Attribute& attribute : attributes) total += bytes_of(attribute);
  return total;
}

// Negative unless it is a count or a time.
template <typename Record>
double figure_of(const Record& row) noexcept {
  const double value = row.int_value != kNull          ? static_cast<double>(row.int_value)
                       : std::signbit(row.float_value) ? -1
                                                       : row.float_value;
  return value <= kLargestFigure ? value : -1;
}

// Sets what the engine itself uses of an attribute. With null, only tells whether there is any.
template <typename Record>
bool interpret(std::string_view key, const Record& row, Facts* facts) {
  constexpr std::pair<std::string_view, int64_t Facts::*> kFigures[] = {
      {"queue_ns", &Facts::queue_ns},
      {"ttft_ns", &Facts::ttft_ns},
      {"preemptions", &Facts::preemptions},
      {"prompt_tokens", &Facts::prompt_tokens},
      {"output_tokens", &Facts::output_tokens}};
  if (key == "phase") {
    if (facts) facts->shape.set_phase(row.text_value.text().value_or(""));
    return true;
  }
  if (key == "prefill_ns" || key == "decode_ns" || key == "requests_ahead") {
    if (facts) facts->is_run_by_engine = true;
    return true;
  }
  bool is_used = false;
  const double value = figure_of(row);
  for (const auto& [name, figure] : kFigures) {
    if (key != name) continue;
    if (facts) facts->*figure = value >= 0 ? static_cast<int64_t>(value) : kNull;
    is_used = true;
  }
  for (size_t size = 0; size <= Shape::kItems; ++size) {
    if (key != Shape::kSizeNames[size]) continue;
    if (facts) facts->shape.set(static_cast<Shape::Size>(size), value);
    is_used = true;
  }
  return is_used;
}

template <typename Record>
void write_as(RecordBuffer& rows, int64_t step_id, const Attribute& from) {
  Record row = {from.time_ns,     step_id,  kNull,     from.int_value,
                from.float_value, from.key, from.flags};
  if (from.text) row.text_value.assign(*from.text);
  rows.add(row, from.tid);
}

}  // namespace

Facts* StepFacts::find_or_add(int64_t step_id) {
  auto found = by_id_.find(step_id);
  if (found == by_id_.end()) {
    if (step_id == kNull || size_bytes() >= most_bytes) return nullptr;
    found = by_id_.try_emplace(step_id).first;
  }
  found->second.heard_ns = now_ns_;
  return &found->second;
}

const Facts* StepFacts::find(int64_t step_id) const noexcept {
  const auto found = by_id_.find(step_id);
  return found == by_id_.end() ? nullptr : &found->second;
}

void StepFacts::keep(Facts& facts, Attribute attribute) {
  auto& all = facts.attributes;
  const auto same = std::find_if(all.begin(), all.end(),
                                 [&](const Attribute& each) { return each.key == attribute.key; });
  if (same != all.end()) {
    if (same->time_ns > attribute.time_ns) return;
    attribute_bytes_ -= bytes_of(*same);
    all.erase(same);
  }
  // Attributes leave half of the room to the steps' other facts.
  if (all.size() >= kMostAttributes || attribute_bytes_ >= most_bytes / 2) return;
  attribute_bytes_ += bytes_of(all.emplace_back(std::move(attribute)));
}

template <typename Record>
void StepFacts::add_attribute(const Record& row, int64_t tid, const Names& names, bool is_open) {
  const std::string_view key = names[row.key];
  if (!is_open && !interpret(key, row, nullptr)) return;
  Facts* const facts = find_or_add(row.step_id);
  if (!facts) return;
  interpret(key, row, facts);
  if (!is_open) return;
  keep(*facts, {row.start_ns, tid, row.int_value, row.float_value, row.key, row.flags,
                std::optional<std::string>(row.text_value.text())});
}

void StepFacts::add_attributes(const RecordBuffer& rows, const Names& names,
                               const std::vector<int64_t>& ended) {
  now_ns_ = boot_ns();
  const auto add = [&](const auto& row, int64_t tid) {
    if (row.span_id != kNull || row.key == kNoName) return;
    is_used_ = true;
    add_attribute(row, tid, names, !std::binary_search(ended.begin(), ended.end(), row.step_id));
  };
  rows.for_each<AttributeRecord>(add);
  rows.for_each<LongAttributeRecord>(add);
}

uint64_t StepFacts::add_token(const TokenRecord& token) {
  is_used_ = true;
  if (token_clock_.empty() || token.start_ns - token_clock_.back().first >= kTokenClockTick) {
    token_clock_.emplace_back(token.start_ns, token_rows_);
    if (token_clock_.size() > kMostTokenClockTicks) token_clock_.pop_front();
  }
  ++token_rows_;
  Facts* const facts = find_or_add(token.step_id);
  if (!facts) return 0;
  facts->tokens = saturating_sum(facts->tokens, token.count);
  facts->progress_ns = std::max(facts->progress_ns, token.start_ns);
  facts->latest_token_ns = std::max(facts->latest_token_ns, token.start_ns);
  facts->longest_gap_ns = std::max(facts->longest_gap_ns, token.gap_ns);
  if (token.position == 0) {
    facts->first_gap_ns = token.gap_ns;
    facts->first_tokens = token.count;
  } else {
    facts->later_gaps_ns = saturating_sum(facts->later_gaps_ns, token.gap_ns);
  }
  const uint64_t previous = std::exchange(facts->latest_token_row, token_rows_);
  return previous ? token_rows_ - previous : 0;
}

uint64_t StepFacts::token_rows_since(int64_t time_ns) const noexcept {
  const auto next = std::lower_bound(token_clock_.begin(), token_clock_.end(),
                                     std::pair(time_ns - kTokenClockTick, uint64_t{0}));
  return next == token_clock_.end() ? 0 : token_rows_ - next->second;
}

void StepFacts::add_signs_of_life(const RecordBuffer& rows, const OpenSteps& open) {
  if (open.by_id().empty()) return;
  int64_t latest_id = kNull;
  Facts* latest = nullptr;
  const auto facts_of = [&](int64_t step_id) {
    if (std::exchange(latest_id, step_id) == step_id) return latest;
    return latest = open.by_id().count(step_id) ? find_or_add(step_id) : nullptr;
  };
  const auto note = [&](int64_t step_id, int64_t time_ns) {
    if (Facts* facts = facts_of(step_id))
      facts->progress_ns = std::max(facts->progress_ns, time_ns);
  };
  rows.for_each<SpanRecord>(
      [&](const SpanRecord& span, int64_t) { note(span.step_id, span.end_ns); });
  rows.for_each<MarkRecord>(
      [&](const MarkRecord& mark, int64_t) { note(mark.step_id, mark.start_ns); });
}

void StepFacts::add_sample(const StackSampleRecord& sample, const OpenSteps& open) {
  const auto step = open.by_id().find(sample.step_id);
  Facts* const facts = step == open.by_id().end() ? nullptr : find_or_add(sample.step_id);
  if (!facts) return;
  if (sample.stalled_ns >= 0 && sample.stalled_ns <= sample.end_ns) {
    facts->progress_ns = std::max(facts->progress_ns, sample.end_ns - sample.stalled_ns);
  }
  auto known = std::find_if(facts->threads.begin(), facts->threads.end(),
                            [&](const auto& each) { return each.first == sample.tid; });
  if (known == facts->threads.end()) {
    if (facts->threads.size() >= kMostThreads) facts->threads.erase(facts->threads.begin());
    known = facts->threads.emplace(facts->threads.end(), sample.tid, kNull);
  }
  if (std::exchange(known->second, sample.stack_id) != sample.stack_id) {
    facts->same_stack_since_ns = std::max(facts->same_stack_since_ns, sample.start_ns);
  }
}

Facts StepFacts::take(const StepRecord& step) {
  Facts facts;
  if (const auto found = by_id_.empty() ? by_id_.end() : by_id_.find(step.step_id);
      found != by_id_.end()) {
    attribute_bytes_ -= bytes_of(found->second.attributes);
    facts = std::move(found->second);
    by_id_.erase(found);
  }
  if (step.items != kNull) facts.shape.set(Shape::kItems, static_cast<double>(step.items));
  if (facts.tokens > 0) {
    facts.shape.set(Shape::kOutputTokens, static_cast<double>(facts.tokens));
    const uint64_t later = token_rows_ - facts.latest_token_row;
    const uint64_t rows = std::max(token_rows_since(step.start_ns), later) - later;
    facts.shape.set(Shape::kRowsMeanwhile, static_cast<double>(rows));
  }
  return facts;
}

void StepFacts::keep_for_now(int64_t step_id) noexcept {
  if (const auto found = by_id_.find(step_id); found != by_id_.end())
    found->second.heard_ns = boot_ns();
}

void StepFacts::forget_all_but(const OpenSteps& open, int64_t heard_after_ns) {
  for (auto entry = by_id_.begin(); entry != by_id_.end();) {
    if (entry->second.heard_ns > heard_after_ns || open.by_id().count(entry->first)) {
      ++entry;
      continue;
    }
    attribute_bytes_ -= bytes_of(entry->second.attributes);
    entry = by_id_.erase(entry);
  }
}

void StepFacts::write_attributes(RecordBuffer& rows, const OpenSteps& open,
                                 int64_t before_ns) const {
  for (const auto& [id, begun] : open.by_id()) {
    const Facts* const facts = find(id);
    if (!facts) continue;
    for (const Attribute& attribute : facts->attributes) {
      if (attribute.time_ns >= before_ns) continue;
      const bool is_long = attribute.text && attribute.text->size() >
                                                 decltype(AttributeRecord::text_value)::kCapacity;
      (is_long ? write_as<LongAttributeRecord> : write_as<AttributeRecord>)(rows, id, attribute);
    }
  }
}

}  // namespace aco::engine
