#pragma once

// What is usual for the steps of one process. docs/internals/daemon.md has the rules.

#include <map>
#include <optional>
#include <vector>

#include "core/ring/records.hpp"
#include "daemon/engine/step_shape.hpp"

namespace aco::engine {

struct Usual {
  int64_t median_ns = 0;
  // A step that takes longer than this is not an ordinary one.
  int64_t longest_ordinary_ns = 0;
  uint64_t seen = 0;  // How many steps there have been.
};

// The latest few hundred durations of some kind, so a lasting change soon counts as normal.
class Baseline {
 public:
  void add(int64_t duration_ns, const Shape::Sizes& sizes = {});
  // For a step of these sizes, from the steps that are most like it. Unknown sizes are ignored.
  Usual usual_for(const Shape::Sizes& sizes) const;
  // No usual_for() has a lower median than this, so a caller can often spare itself the search.
  int64_t least_ns() const noexcept { return sizes_.empty() ? usual_.median_ns : fastest_ns_; }
  // Of all the recent steps, whatever their sizes.
  const Usual& overall() const noexcept { return usual_; }
  size_t size_bytes() const noexcept;

 private:
  void review();

  std::vector<int64_t> recent_;
  // Of each of those. It stays empty while all have had `first_sizes_`.
  std::vector<Shape::Sizes> sizes_;
  Shape::Sizes first_sizes_ = {};
  uint64_t seen_ = 0, review_at_ = 0;
  Usual usual_;
  int64_t fastest_ns_ = INT64_MAX;
};

struct NameBaselines {
  struct OfPhase {
    Shape::Phase phase;
    Baseline host, device;
  };
  // Past a few phases, new ones share the last.
  OfPhase& of(const Shape::Phase& phase);
  // Of the host's times. A step with no phase yet may turn out to have the slowest.
  Usual usual_for(const Shape& shape) const;
  // Of the slowest phase, whatever the sizes.
  int64_t longest_ordinary_ns() const noexcept;
  // Notes that a step which began then has ended, or yielded a token.
  void note_progress(int64_t start_ns, int64_t time_ns) noexcept {
    newest_served_ns = std::max(newest_served_ns, start_ns);
    moved_ns = std::max(moved_ns, time_ns);
  }

  std::vector<OfPhase> phases;
  // Of each step that yielded tokens: its longest wait for one.
  Baseline silence;
  int64_t newest_served_ns = 0, moved_ns = 0;
  // Whether its steps have differed in more than their duration, or yielded tokens.
  bool is_shaped = false;
  std::optional<float> first_items;
  uint64_t uses = 0;
};

class Baselines {
 public:
  // Makes room for a new name by forgetting the half that were used least of late.
  NameBaselines& of(NameId name);
  const NameBaselines* find(NameId name) const noexcept;
  // How many steps of any name there have been, and the longest ordinary one.
  Usual of_all_names() const noexcept;
  void forget_half();
  size_t size_bytes() const noexcept;

 private:
  std::map<NameId, NameBaselines> by_name_;
};

}  // namespace aco::engine
