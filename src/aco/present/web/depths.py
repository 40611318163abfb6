"""Stacking the slices of one of the report's tracks, so that those of one depth do not overlap."""

import numpy as np

from aco.arrays.integers import ascending, stable_order
from aco.arrays.nesting import outermost_first
from aco.present.timeline.lanes import side_by_side


def sort_by_depth(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort one track's slices by depth, then start. Returns the order, and the depths in it."""
    order = outermost_first(np.arange(len(starts)), starts, ends)
    starts, ends = starts[order], np.maximum(ends, starts + 1)[order]
    # Where slices nest, the depth is the number that are open.
    depths = np.arange(len(starts)) - np.searchsorted(ascending(ends), starts, "right")
    by_depth = stable_order(depths)
    overlaps = starts[by_depth][1:] < ends[by_depth][:-1]
    if (overlaps & (np.diff(depths[by_depth]) == 0)).any():
        depths = side_by_side(np.zeros(len(starts), np.int8), starts, ends)
        by_depth = stable_order(depths)
    return order[by_depth], depths[by_depth]


class Stacker:
    """Stacks a track's slices in batches, each of which starts after all those before it."""

    def __init__(self) -> None:
        # For each depth, the end of its last slice.
        self._ends = np.empty(0, np.int64)

    def sort_by_depth(self, starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        first_ns = starts.min()
        count = int(np.flatnonzero(self._ends > first_ns).max(initial=-1)) + 1
        # A made-up slice for each depth, just before the batch, holds it for as long as is needed.
        starts = np.append(np.arange(first_ns - count, first_ns), starts)
        ends = np.append(np.maximum(self._ends[:count], first_ns), ends)
        order, depths = sort_by_depth(starts, ends)
        lasts = np.flatnonzero(np.diff(depths, append=-1))
        self._ends = np.full(depths[-1] + 1, first_ns)
        self._ends[depths[lasts]] = np.maximum(ends[order[lasts]], starts[order[lasts]] + 1)
        return order[order >= count] - count, depths[order >= count]
