"""Intervals on lanes that are too many for one `LaneIntervals`, and so come in parts.

The parts do not overlap on any lane, and each has later intervals of a lane than the one before.
"""

from collections.abc import Callable, Iterable, Iterator

import numpy as np

from aco.arrays.integers import NULL, stable_order
from aco.arrays.intervals import LaneIntervals

NO_INTERVALS = LaneIntervals(*[np.empty(0, np.int64)] * 4)


def flattened_in_parts(batches: Iterable[LaneIntervals]) -> Iterator[LaneIntervals]:
    """As `LaneIntervals.flattened`, for batches that each start after all those before.

    The intervals of a batch may overlap and be in any order. Their rows are kept as labels.
    """
    carried, crossing, from_ns = NO_INTERVALS, NO_INTERVALS, NULL
    batches = iter(batches)
    batch = next(batches, None)
    while batch is not None:
        own, batch = carried.followed_by([batch]), next(batches, None)
        flat = LaneIntervals.flattened(own.lanes, own.starts, own.ends).relabelled(own.rows)
        if len(carried):
            # Only the batch before knows where the intervals began that reach into this one.
            flat = flat[flat.ends >= from_ns]
            flat.starts[flat.starts < from_ns] = crossing.starts
        if batch is not None:
            from_ns = int(batch.starts.min())
            carried = own[own.ends >= from_ns]
            crossing = flat[(flat.starts < from_ns) & (flat.ends >= from_ns)]
            flat = flat[flat.ends < from_ns]
        if len(flat):
            yield flat


def near(part: LaneIntervals, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    """The indexes of the given intervals that touch the part's stretch of time."""
    if len(part) == 0:
        return np.arange(0)
    return np.flatnonzero((ends >= part.starts.min()) & (starts <= part.ends.max()))


def covered(
    parts: Iterable[LaneIntervals],
    lanes: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    weights: Callable[[np.ndarray], np.ndarray] | None = None,
) -> np.ndarray:
    """As `LaneIntervals.covered`. `weights` gives the weights of some rows."""
    found = np.zeros(len(lanes), float if weights else np.int64)
    for part in parts if len(lanes) else ():
        if len(own := near(part, starts, ends)):
            scale = weights(part.rows) if weights else None
            found[own] += part.covered(lanes[own], starts[own], ends[own], scale)
    return found


def rows_at(parts: Iterable[LaneIntervals], lanes: np.ndarray, moments: np.ndarray) -> np.ndarray:
    """The row of the lane's interval that contains each moment, or NULL."""
    rows = np.full(len(lanes), NULL)
    for part in parts if len(lanes) else ():
        own = near(part, moments, moments)
        found = part.at(lanes[own], moments[own])
        rows[own[found >= 0]] = part.rows[found[found >= 0]]
    return rows


def within(
    parts: Iterable[LaneIntervals], lanes: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> tuple[np.ndarray, LaneIntervals]:
    """As `LaneIntervals.within`."""
    places, pieces = [np.arange(0)], []
    for part in parts if len(lanes) else ():
        if len(own := near(part, starts, ends)):
            asked, cut = part.within(lanes[own], starts[own], ends[own])
            places.append(own[asked])
            pieces.append(cut)
    if len(pieces) == 1:
        return places[1], pieces[0]
    asked = np.concatenate(places)
    order = stable_order(asked)
    return asked[order], NO_INTERVALS.followed_by(pieces)[order]
