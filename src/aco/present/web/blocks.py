"""Fits any number of the timeline's slices into a budget, by merging short neighbours."""

from bisect import bisect_left
from dataclasses import dataclass

import numpy as np

from aco.present.timeline.lanes import outer_first, side_by_side

NAME_BITS = 13
_LONGEST = (1 << (63 - NAME_BITS)) - 1


@dataclass(frozen=True)
class SortedSlices:
    """Slices sorted by row and start. Those of one row do not overlap."""

    rows: np.ndarray
    starts_ns: np.ndarray
    ends_ns: np.ndarray
    # The code of each slice's name, below 2 ** NAME_BITS.
    names: np.ndarray


@dataclass(frozen=True)
class Blocks(SortedSlices):
    """Merged slices. A block represents `counts` slices, and has the name of the longest."""

    # The index of each block's first slice.
    firsts: np.ndarray
    counts: np.ndarray
    busy_ns: np.ndarray
    # Only slices shorter than this were merged, with those that start in the same such interval.
    cell_ns: int


def sort_by_depth(starts: np.ndarray, ends: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Sort one track's slices by depth, then start. Returns the order, and the depths in it."""
    track = np.zeros(len(starts), np.int8)
    order = outer_first(track, starts, ends)
    starts, ends = starts[order], np.maximum(ends, starts + 1)[order]
    # Where slices nest, the depth is the number that are open.
    depths = np.arange(len(starts)) - np.searchsorted(np.sort(ends), starts, "right")
    by_depth = np.argsort(depths, kind="stable")
    overlaps = starts[by_depth][1:] < ends[by_depth][:-1]
    if (overlaps & (np.diff(depths[by_depth]) == 0)).any():
        depths = side_by_side(track, starts, ends)
        by_depth = np.argsort(depths, kind="stable")
    return order[by_depth], depths[by_depth]


def merge(slices: SortedSlices, budget: int, spared: np.ndarray) -> Blocks:
    """Merge slices into about `budget` blocks, using the finest cell that allows it.

    The `spared` slices are never merged.
    """
    lengths = slices.ends_ns - slices.starts_ns
    # For each slice but the first, the bits that a cell must span to join it to the one before.
    apart = np.maximum(lengths[1:], lengths[:-1]) | (slices.starts_ns[1:] ^ slices.starts_ns[:-1])
    forced = (slices.rows[1:] != slices.rows[:-1]) | spared[1:] | spared[:-1]

    def breaks(bits: int) -> np.ndarray:
        return np.asarray(forced | (apart >= 1 << bits))

    if len(lengths) <= budget:
        cell_ns, firsts = 0, np.arange(len(lengths))
    else:
        bits = bisect_left(range(62), True, key=lambda bits: int(breaks(bits).sum()) < budget)
        cell_ns, firsts = 1 << bits, np.flatnonzero(np.append(True, breaks(bits)))
    ranked = np.minimum(lengths, _LONGEST) << NAME_BITS | slices.names
    return Blocks(
        rows=slices.rows[firsts],
        starts_ns=slices.starts_ns[firsts],
        ends_ns=np.maximum.reduceat(slices.ends_ns, firsts),
        names=np.maximum.reduceat(ranked, firsts) & ((1 << NAME_BITS) - 1),
        firsts=firsts,
        counts=np.diff(firsts, append=len(lengths)),
        busy_ns=np.add.reduceat(lengths, firsts),
        cell_ns=cell_ns,
    )
