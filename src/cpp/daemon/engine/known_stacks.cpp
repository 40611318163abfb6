#include "daemon/engine/known_stacks.hpp"

#include "base/clock.hpp"
#include "base/utf8.hpp"

namespace aco::engine {
namespace {

// Longer than the longest history, and than a client goes without repeating a definition.
constexpr int64_t kKeepStacksNs = 660 * kSecond, kStacksRepeatedNs = 35 * kSecond;
constexpr size_t kBytesOfAUse = 40;

}  // namespace

size_t KnownStacks::size_bytes() const noexcept {
  return book_.size_bytes() + used_ns_.size() * kBytesOfAUse;
}

void KnownStacks::make_room(int64_t now_ns) {
  if (now_ns < tidy_at_ns_ && size_bytes() <= most_bytes) return;
  tidy_at_ns_ = now_ns + kStacksRepeatedNs;
  for (const int64_t age_ns : {kKeepStacksNs, 2 * kStacksRepeatedNs, kStacksRepeatedNs, -kSecond}) {
    book_.forget_before(now_ns - age_ns);
    for (auto use = used_ns_.begin(); use != used_ns_.end();) {
      use = use->second < now_ns - age_ns ? used_ns_.erase(use) : std::next(use);
    }
    if (size_bytes() <= most_bytes / 4 * 3) return;
  }
}

void KnownStacks::add(const RecordBuffer& rows) {
  const int64_t now = boot_ns();
  make_room(now);
  const auto add_definition = [&](const auto& record, int64_t) { book_.add(record, now); };
  rows.for_each<StackFunctionRecord>(add_definition);
  rows.for_each<StackFrameRecord>(add_definition);
  rows.for_each<StackSampleRecord>([&](auto& sample, int64_t) { used_ns_[sample.stack_id] = now; });
}

int64_t KnownStacks::add(const std::vector<Frame>& innermost_first) {
  std::vector<StackFunctionRecord> functions;
  std::vector<stacks::Location> locations;
  functions.reserve(innermost_first.size());
  for (const auto& [function, file, line] : innermost_first) {
    locations.push_back({&functions.emplace_back(stacks::describe_function(function, file)), line});
  }
  return book_.add(locations, boot_ns());
}

bool KnownStacks::define(int64_t stack_id, Written& written, RecordBuffer& rows) const {
  if (written.count(stack_id)) return true;
  // A stack that was written in part would pass for whole the next time.
  if (Written trial; !book_.define(stack_id, trial, [](const auto&) {})) return false;
  return book_.define(stack_id, written, [&](const auto& record) { rows.add(record); });
}

void KnownStacks::define_used(int64_t since_ns, RecordBuffer& rows) const {
  Written written;
  const auto write = [&](const auto& record) { rows.add(record); };
  for (const auto& [id, used_ns] : used_ns_) {
    if (used_ns >= since_ns - kSecond) book_.define(id, written, write);
  }
}

std::vector<Frame> KnownStacks::frames_of(int64_t stack_id) const {
  RecordBuffer rows;
  Written written;
  define(stack_id, written, rows);
  std::unordered_map<int64_t, const StackFunctionRecord*> functions;
  rows.for_each<StackFunctionRecord>(
      [&](auto& row, int64_t) { functions[row.function_id] = &row; });
  std::vector<Frame> frames;
  rows.for_each<StackFrameRecord>([&](const StackFrameRecord& frame, int64_t) {
    // Only a client that gives a function and a frame one id can make it lack.
    const StackFunctionRecord* const function = functions[frame.function_id];
    if (!function) return;
    frames.push_back({repair_utf8(function->function.text().value_or("")),
                      repair_utf8(function->file.text().value_or("")), frame.line});
  });
  return frames;
}

}  // namespace aco::engine
