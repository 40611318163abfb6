#include "export/lanes.hpp"

namespace aco::exporting {
namespace {

// Older versions of Perfetto drop what is more than 255 deep.
constexpr size_t kMostLevels = 250;
// Only this many lanes are searched for each slice, so that finding one stays quick.
constexpr size_t kSearchedLanes = 8;

// An instant is inside what starts with it, and outside what ends at it.
int64_t occupied_until(int64_t start_ns, int64_t end_ns) {
  return end_ns > start_ns || start_ns == INT64_MAX ? end_ns : start_ns + 1;
}

}  // namespace

int64_t SideBySide::place(int64_t track, int64_t start_ns, int64_t end_ns) {
  auto& [busy, empty] = tracks_[track];
  for (; !busy.empty() && busy.top().first <= start_ns; busy.pop()) empty.push(busy.top().second);
  auto lane = static_cast<int64_t>(busy.size());
  if (!empty.empty()) {
    lane = empty.top();
    empty.pop();
  }
  busy.emplace(occupied_until(start_ns, end_ns), lane);
  return lane;
}

bool Nested::Lane::take(int64_t start_ns, int64_t end_ns, bool is_alone) {
  while (!ends_ns.empty() && ends_ns.back() <= start_ns) ends_ns.pop_back();
  if (!ends_ns.empty() &&
      (end_ns > ends_ns.back() || ends_ns.size() == kMostLevels || closed_at_ns == start_ns)) {
    return false;
  }
  ends_ns.push_back(end_ns);
  closed_at_ns = is_alone ? start_ns : INT64_MIN;
  return true;
}

int64_t Nested::place(int64_t track, int64_t start_ns, int64_t end_ns, bool is_alone) {
  if (!last_track_ || track != last_key_) last_track_ = &tracks_[last_key_ = track];
  auto& [lanes, further, latest] = *last_track_;
  end_ns = occupied_until(start_ns, end_ns);
  for (size_t lane = 0; lane < kSearchedLanes; ++lane) {
    if (lane == lanes.size()) lanes.emplace_back();
    if (lanes[lane].take(start_ns, end_ns, is_alone)) return static_cast<int64_t>(lane);
  }
  // A very deep stack goes on in the lane that it last used, and so fills each in turn.
  const bool nests = latest != 0 && lanes[latest].ends_ns.front() > start_ns &&
                     lanes[latest].take(start_ns, end_ns, is_alone);
  if (!nests) {
    if (!further.empty() && further.top().first <= start_ns) {
      latest = static_cast<size_t>(further.top().second);
      further.pop();
    } else {
      latest = lanes.size();
      lanes.emplace_back();
    }
    lanes[latest].take(start_ns, end_ns, is_alone);
    further.emplace(end_ns, latest);
  }
  return static_cast<int64_t>(latest);
}

}  // namespace aco::exporting
