// Spreads the slices of tracks over lanes, since viewers drop or garble slices that do not nest.
//
// Slices must be placed in order of start, each before those inside it. Only the slices that are
// still open are remembered.

#pragma once

#include <cstdint>
#include <functional>
#include <queue>
#include <unordered_map>
#include <utility>
#include <vector>

namespace aco::exporting {

// Lanes that are in use, each with the time at which it is empty again. The earliest is on top.
using BusyLanes = std::priority_queue<std::pair<int64_t, int64_t>,
                                      std::vector<std::pair<int64_t, int64_t>>, std::greater<>>;

// Gives each slice the lowest lane that is empty at its start.
class SideBySide {
 public:
  int64_t place(int64_t track, int64_t start_ns, int64_t end_ns);

 private:
  struct Track {
    BusyLanes busy;
    std::priority_queue<int64_t, std::vector<int64_t>, std::greater<>> empty;
  };
  std::unordered_map<int64_t, Track> tracks_;
};

// Gives each slice the first lane in which it nests.
class Nested {
 public:
  // No slice is put inside one that `is_alone` and starts at the same time.
  int64_t place(int64_t track, int64_t start_ns, int64_t end_ns, bool is_alone);

 private:
  struct Lane {
    bool take(int64_t start_ns, int64_t end_ns, bool is_alone);

    // The ends of the open slices, outermost first.
    std::vector<int64_t> ends_ns;
    // The start of the last slice, if that is alone.
    int64_t closed_at_ns = INT64_MIN;
  };
  struct Track {
    std::vector<Lane> lanes;
    // Of the lanes past those that are searched: all of them, and the one that was used last.
    BusyLanes further;
    size_t latest = 0;
  };
  std::unordered_map<int64_t, Track> tracks_;
  Track* last_track_ = nullptr;
  int64_t last_key_ = 0;
};

}  // namespace aco::exporting
