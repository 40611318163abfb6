"""Spreading a track's slices over lanes. src/cpp/export/lanes.hpp has the rules."""

import numpy as np

from aco._traces import Nested, SideBySide
from aco.arrays.integers import stable_order


def outer_first(tracks: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The order by track and start in which a slice comes before those inside it."""
    return stable_order(tracks, starts, ~ends)


def in_order_of_start(starts: np.ndarray, ends: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """Slices that start together go by `ranks`, and then from the outside in."""
    order = stable_order(starts)
    is_tied = np.diff(starts[order]) == 0
    if is_tied.any():
        ties = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
        tied = order[ties]
        order[ties] = tied[stable_order(starts[tied], ranks[tied], ~ends[tied])]
    return order


def side_by_side(tracks: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The lane of each slice, such that none overlaps another."""
    return place(SideBySide(), outer_first(tracks, starts, ends), tracks, starts, ends)


def place(
    lanes: SideBySide | Nested,
    order: np.ndarray,
    tracks: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    alone: np.ndarray | None = None,
) -> np.ndarray:
    """The lane of each slice. They are placed in that order, after those of earlier calls."""
    found = np.empty(len(order), np.int64)
    columns = (np.ascontiguousarray(own, np.int64) for own in (order, tracks, starts, ends))
    lanes.place(*columns, np.zeros(len(order), bool) if alone is None else alone, found)
    return found
