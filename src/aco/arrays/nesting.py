"""Which of some overlapping intervals lies inside which. `intervals.py` defines the terms."""

from collections.abc import Sequence

import numpy as np

from aco.arrays.integers import NULL, groups, stable_order

# Climbing from parent to parent is fastest for ordinary depths, but each level costs a pass over
# all the open questions. The kernels of one graph launch can nest 100,000 deep.
_MOST_CLIMBS = 32


class Nesting:
    """The tree of intervals on each lane. Here an interval includes its end.

    `lanes` are the columns that together identify a lane, such as process and thread. With no
    columns there is one lane. `parents` has the row of the innermost interval around each.
    """

    def __init__(self, lanes: Sequence[np.ndarray], starts: np.ndarray, ends: np.ndarray) -> None:
        self._ends = ends
        self._lanes: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}
        self.parents = np.full(len(starts), -1)
        for key, rows in _by_lane(lanes, len(starts)).items():
            rows = outermost_first(rows, starts, ends)
            self._lanes[key] = rows, starts[rows]
            own_ends = ends[rows]
            is_inside = np.maximum.accumulate(own_ends)[:-1] >= own_ends[1:]
            self.parents[rows[1:]] = np.where(is_inside, rows[:-1], -1)
        # So far each interval that has a parent points at its predecessor. The pointers are updated
        # as they are followed, so each round jumps twice as far along a run of siblings.
        self._climb(self.parents, ends)

    def innermost(self, lanes: Sequence[np.ndarray], moments: np.ndarray) -> np.ndarray:
        """For each moment, the row of the last interval to start among those that contain it."""
        found = np.full(len(moments), -1)
        for key, asked in _by_lane(lanes, len(moments)).items():
            if key in self._lanes:
                rows, starts = self._lanes[key]
                before = np.searchsorted(starts, moments[asked], side="right")
                found[asked] = np.where(before > 0, rows[before - 1], -1)
        found[moments == NULL] = -1
        self._climb(found, moments)
        return found

    def _climb(self, candidates: np.ndarray, reach: np.ndarray) -> None:
        """Replace each candidate that ends before `reach` by its nearest ancestor that does not."""
        unsettled = np.flatnonzero(candidates >= 0)
        for _ in range(_MOST_CLIMBS):
            unsettled = unsettled[self._ends[candidates[unsettled]] < reach[unsettled]]
            candidates[unsettled] = self.parents[candidates[unsettled]]
            unsettled = unsettled[candidates[unsettled] >= 0]
            if len(unsettled) == 0:
                return
        candidates[unsettled] = self._search(candidates[unsettled], reach[unsettled])

    def _search(self, candidates: np.ndarray, reach: np.ndarray) -> np.ndarray:
        """Find the same ancestors as climbing does, in logarithmic time."""
        by_lane = [rows for rows, _ in self._lanes.values()]
        order = np.concatenate(by_lane)
        positions = np.empty_like(order)
        positions[order] = np.arange(len(order))
        asked = positions[candidates]
        found = _last_at_least(self._ends[order], asked, reach)
        lane_edges = np.cumsum([0, *map(len, by_lane)])
        lane_starts = lane_edges[np.searchsorted(lane_edges, asked, "right") - 1]
        return np.where(found >= lane_starts, order[found], -1)


def outermost_first(rows: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """Sort `rows` by start, so that an interval comes before those inside it."""
    # Few starts are tied, so this is quicker than a sort by two keys.
    rows = rows[stable_order(starts[rows])]
    is_tied = np.diff(starts[rows]) == 0
    ties = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
    tied = rows[ties]
    rows[ties] = tied[np.lexsort((-ends[tied], starts[tied]))]
    return np.asarray(rows)


def count_enclosed(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """For intervals sorted by start, count the later ones that start inside each.

    The last of those does not count if it ends outside.
    """
    own = np.arange(len(starts))
    last = np.maximum(np.searchsorted(starts, ends, side="left") - 1, own)
    return np.asarray(last - own - (ends[last] > ends))


def _by_lane(lanes: Sequence[np.ndarray], count: int) -> dict[tuple[int, ...], np.ndarray]:
    return groups(*lanes or [np.zeros(count, np.int8)])


def _last_at_least(values: np.ndarray, indexes: np.ndarray, least: np.ndarray) -> np.ndarray:
    """For each index, the last one up to it whose value is at least `least`, or -1."""
    # Level n holds the maximum of each aligned block of 2**n values.
    levels = [values]
    while len(below := levels[-1]) > 1:
        levels.append(np.maximum(below[:-1:2], below[1::2]))
    stops = indexes + 1

    def skip_small_blocks(level: int, may_skip: np.ndarray) -> None:
        asked = np.flatnonzero(may_skip)
        is_small = levels[level][(stops[asked] >> level) - 1] < least[asked]
        stops[asked[is_small]] -= 1 << level

    # Go back over ever larger blocks until one holds a large enough value, then narrow that down.
    for level in range(len(levels)):
        skip_small_blocks(level, stops & -stops == 1 << level)
    for level in reversed(range(len(levels))):
        skip_small_blocks(level, stops & -stops >= 1 << level)
    return np.asarray(stops - 1)
