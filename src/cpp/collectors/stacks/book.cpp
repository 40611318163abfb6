#include "collectors/stacks/book.hpp"

#include <algorithm>
#include <string>

namespace aco::stacks {
namespace {

// The finalizer of SplitMix64.
uint64_t scramble(uint64_t bits) noexcept {
  bits = (bits ^ bits >> 30) * 0xBF58476D1CE4E5B9;
  bits = (bits ^ bits >> 27) * 0x94D049BB133111EB;
  return bits ^ bits >> 31;
}

// FNV-1a. std::hash may differ between builds.
int64_t hash_text(std::string_view text) noexcept {
  uint64_t hash = 0xCBF29CE484222325;
  for (const char byte : text) hash = (hash ^ static_cast<uint8_t>(byte)) * 0x100000001B3;
  return static_cast<int64_t>(hash);
}

template <typename Map, typename Record>
bool put(Map& map, size_t most, int64_t id, const Record& record, int64_t now_ns) {
  if (const auto found = map.find(id); found != map.end()) {
    found->second.added_ns = now_ns;
    return true;
  }
  return map.size() < most && map.insert({id, {record, now_ns}}).second;
}

template <typename Map>
void erase_before(Map& map, int64_t time_ns) {
  for (auto entry = map.begin(); entry != map.end();) {
    entry = entry->second.added_ns < time_ns ? map.erase(entry) : std::next(entry);
  }
}

}  // namespace

int64_t hash_ids(int64_t first, int64_t second, int64_t third) noexcept {
  uint64_t hash = 0;
  for (const int64_t part : {first, second, third}) {
    hash = scramble(hash + 0x9E3779B97F4A7C15 + static_cast<uint64_t>(part));
  }
  return static_cast<int64_t>(hash >> 1 | 1);
}

StackFunctionRecord describe_function(std::string_view name, std::string_view file) noexcept {
  StackFunctionRecord record;
  record.function.assign(name);
  constexpr size_t kRoom = decltype(record.file)::kCapacity;
  if (file.size() > kRoom) {
    file.remove_prefix(file.size() - kRoom);
    while (!file.empty() && (file.front() & 0xC0) == 0x80) file.remove_prefix(1);
  }
  record.file.assign(file);
  record.function_id = hash_ids(hash_text(*record.function.text()), hash_text(file), 0);
  return record;
}

bool StackBook::add(const StackFrameRecord& frame, int64_t now_ns) {
  return put(frames_, most_frames_, frame.stack_id, frame, now_ns);
}

bool StackBook::add(const StackFunctionRecord& function, int64_t now_ns) {
  return put(functions_, most_frames_ / 8, function.function_id, function, now_ns);
}

int64_t StackBook::add(const std::vector<Location>& innermost_first, int64_t now_ns) {
  const auto innermost = innermost_first.rend();
  const auto outermost =
      innermost - static_cast<ptrdiff_t>(std::min(innermost_first.size(), kDeepest));
  int64_t id = kNull;
  for (auto at = outermost; at != innermost; ++at) {
    id = hash_ids(id, at->function->function_id, at->line);
  }
  // A frame is never added without its callers. Looking all of them up is a sample's main cost.
  const auto found = frames_.find(id);
  if (found != frames_.end() && now_ns - found->second.added_ns < kFreshFor) return id;
  id = kNull;
  for (auto at = outermost; at != innermost; ++at) {
    const auto [function, line] = *at;
    const StackFrameRecord frame = {hash_ids(id, function->function_id, line), id,
                                    function->function_id, line};
    if (!add(*function, now_ns) || !add(frame, now_ns)) return kNull;
    id = frame.stack_id;
  }
  return id;
}

void StackBook::forget_before(int64_t time_ns) {
  erase_before(frames_, time_ns);
  erase_before(functions_, time_ns);
}

}  // namespace aco::stacks
