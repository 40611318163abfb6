#include "collectors/stacks/sample_writer.hpp"

#include "collectors/stacks/signals.hpp"
#include "core/recorder/notes.hpp"

namespace aco::stacks {
namespace {

constexpr int64_t kAgeEvery = 2 * kSecond;
// aco-collect relies on this: it forgets definitions that have not come again for minutes.
constexpr int64_t kRenewEvery = 30 * kSecond;

}  // namespace

SampleWriter::SampleWriter(const std::shared_ptr<Arena>& arena, NameTable& names)
    : arena_(arena), names_(names), rings_(arena), destination_(destination()) {}

uint64_t SampleWriter::destination() const noexcept {
  const ArenaHeader& header = arena_->header();
  const uint64_t dropped = header.overflowed[index_of(Table::StackFrames)] +
                           header.overflowed[index_of(Table::StackFunctions)];
  return static_cast<uint64_t>(hash_ids(signals.segments, static_cast<int64_t>(header.served_by),
                                        static_cast<int64_t>(dropped)));
}

int64_t SampleWriter::add_stack(const std::vector<Location>& innermost_first, int64_t now_ns) {
  const int64_t id = book_.add(innermost_first, now_ns);
  if (id == kNull && !innermost_first.empty()) {
    is_full_ = true;
    lose("too_many_stacks");
  }
  return id;
}

void SampleWriter::define(int64_t stack_id) {
  book_.define(stack_id, written_, [&](const auto& record) { rings_.write(record); });
}

void SampleWriter::write(const StackSampleRecord& sample) {
  define(sample.stack_id);
  recent_.push_back(sample.stack_id);
  rings_.write(sample);
}

void SampleWriter::tend(int64_t now_ns) {
  if (destination() != destination_) {
    written_.clear();
    for (const int64_t id : less_recent_) define(id);
    for (const int64_t id : recent_) define(id);
    // Only now, or full rings would have this repeat itself at every call.
    destination_ = destination();
  }
  if (now_ns - aged_ns_ < kAgeEvery) return;
  aged_ns_ = now_ns;
  less_recent_ = std::exchange(recent_, {});
  report_losses();
  if (!std::exchange(is_full_, false) && now_ns - renewed_ns_ < kRenewEvery) return;
  renewed_ns_ = now_ns;
  written_.clear();
  book_.forget_before(now_ns - kIdsLast - StackBook::kFreshFor);
}

void SampleWriter::report_losses() {
  for (const auto& [cause, count] : losses_) {
    note_loss(names_, rings_, "stack_samples", cause, count);
  }
  losses_.clear();
}

}  // namespace aco::stacks
