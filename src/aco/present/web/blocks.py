"""Fits any number of the timeline's slices into a budget, by merging short neighbours.

The slices arrive in batches, in order of time. What is held is merged as far as it is already
certain to be in the end, so memory depends on the budget and not on the number of slices.
"""

from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import IntFlag

import numpy as np

from aco.arrays.integers import NULL, stable_order
from aco.arrays.intervals import Bounds

_NEVER_JOINED = np.iinfo(np.int64).max
_MOST_BITS = 62
# The slices in focus may take a quarter of the budget, and one block in 25 may have details.
_BLOCKS_FOR_EACH_IN_FOCUS, _BLOCKS_FOR_EACH_DETAIL = 4, 25


class Detail(IntFlag):
    """The reasons for giving a slice details of its own."""

    ATTRIBUTES = 1
    SAMPLED = 2
    # The page has a link to it, so it always gets them.
    LINKED = 4


@dataclass(frozen=True)
class Slices(Bounds):
    rows: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    # A number for each slice's name.
    names: np.ndarray
    # The id of each step or span, or NULL, and its `Detail`.
    ids: np.ndarray
    details: np.ndarray


@dataclass(frozen=True)
class Blocks(Slices):
    """Merged slices, sorted by row and start.

    A block represents `counts` slices. It has the name of the longest, or of those the highest.
    """

    counts: np.ndarray
    busy_ns: np.ndarray
    longest_ns: np.ndarray
    # A cell must be wider than this to join the block to the one before it in its row.
    apart_ns: np.ndarray


@dataclass(frozen=True)
class Merged:
    # Only those that there is room to describe still have `details`.
    blocks: Blocks
    # Only slices shorter than this were merged, with those that start in the same such interval.
    cell_ns: int
    # How many of the intervals in focus kept every slice.
    whole: int


class Merger:
    """Merges slices into about `budget` blocks, using the finest cell that allows it.

    The slices in the intervals of `focus` are not merged, as far as there is room, and earlier
    intervals come first. Nor are the longest of the slices that have details.
    """

    def __init__(self, row_count: int, budget: int, focus: Sequence[tuple[int, int]] = ()) -> None:
        self._budget, self._focus = budget, list(focus)
        self._last_starts, self._last_lengths = np.full(row_count, NULL), np.full(row_count, 0)
        self._parts = [Blocks(*[np.empty(0, np.int64)] * len(Blocks.__dataclass_fields__))]
        self._slice_count = self._bits = 0

    def add(self, slices: Slices) -> None:
        """Takes slices that are sorted by row and start, and follow those that their rows have."""
        if len(slices) == 0:
            return
        rows, starts, lengths = slices.rows, slices.starts, slices.lengths
        firsts = np.flatnonzero(np.append(True, rows[1:] != rows[:-1]))
        starts_before, lengths_before = np.roll(starts, 1), np.roll(lengths, 1)
        own, lasts = rows[firsts], np.append(firsts[1:], len(rows)) - 1
        starts_before[firsts], lengths_before[firsts] = (
            self._last_starts[own],
            self._last_lengths[own],
        )
        apart_ns = np.maximum(lengths, lengths_before) | (starts ^ starts_before)
        apart_ns[firsts[self._last_starts[own] == NULL]] = _NEVER_JOINED
        self._last_starts[own], self._last_lengths[own] = starts[lasts], lengths[lasts]

        blocks = Blocks(
            **vars(slices),
            counts=np.ones_like(lengths),
            busy_ns=lengths,
            longest_ns=lengths,
            apart_ns=apart_ns,
        )
        self._slice_count += len(slices)
        self._parts.append(self._reduced(blocks) if self._slice_count > self._budget else blocks)
        if sum(map(len, self._parts[1:])) > self._budget:
            self._parts = [self._reduced(self._all())]

    def finish(self) -> Merged:
        blocks = self._with_fewer_details(self._all())
        spared, whole = np.zeros(len(blocks), bool), 0
        for interval in self._focus:
            wider = spared | _in_focus(blocks, *interval)
            if np.count_nonzero(wider) <= self._budget // _BLOCKS_FOR_EACH_IN_FOCUS:
                spared, whole = wider, whole + 1
        if self._slice_count <= self._budget:
            return Merged(blocks, 0, whole)
        forced = _forced_breaks(blocks, spared | (blocks.details != 0))
        self._widen(blocks.apart_ns[~forced], self._budget - int(forced.sum()))
        return Merged(_joined(blocks, forced, 1 << self._bits), 1 << self._bits, whole)

    def _all(self) -> Blocks:
        blocks = self._parts.pop(0).followed_by(self._parts)
        self._parts = []
        return blocks[stable_order(blocks.rows)]

    def _reduced(self, blocks: Blocks) -> Blocks:
        """Merges some of the blocks. Those that may yet be spared stay as they are."""
        self._widen(blocks.apart_ns, self._budget)
        blocks = self._with_fewer_details(blocks)
        spared = blocks.details != 0
        first_ns, last_ns = blocks.starts.min(), blocks.ends.max()
        for interval in [own for own in self._focus if own[0] <= last_ns and own[1] >= first_ns]:
            inside = _in_focus(blocks, *interval)
            if np.count_nonzero(inside) <= self._budget // _BLOCKS_FOR_EACH_IN_FOCUS:
                spared |= inside
            else:
                self._focus.remove(interval)
        return _joined(blocks, _forced_breaks(blocks, spared), 1 << self._bits)

    def _widen(self, apart_ns: np.ndarray, room: int) -> None:
        """Widens the cell until no more than `room` of these blocks stay apart."""

        def fits(bits: int) -> bool:
            return int(np.count_nonzero(apart_ns >= 1 << bits)) <= room

        if not fits(self._bits):
            self._bits = bisect_left(range(_MOST_BITS), True, self._bits, key=fits)

    def _with_fewer_details(self, blocks: Blocks) -> Blocks:
        ranked = ranked_details(blocks)
        linked = np.count_nonzero(blocks.details[ranked] & Detail.LINKED.value)
        details = blocks.details.copy()
        details[ranked[max(self._budget // _BLOCKS_FOR_EACH_DETAIL, linked) :]] = 0
        return replace(blocks, details=details)


def ranked_details(blocks: Blocks) -> np.ndarray:
    """The blocks that have details: the linked ones, and then the longest."""
    own = np.flatnonzero(blocks.details)
    is_unlinked = blocks.details[own] & Detail.LINKED.value == 0
    return np.asarray(own[stable_order(is_unlinked, -blocks.longest_ns[own])])


def _in_focus(blocks: Blocks, from_ns: int, to_ns: int) -> np.ndarray:
    # A merged block can only span the interval: any slice that touches it was spared.
    return np.asarray((blocks.starts <= to_ns) & (blocks.ends >= from_ns) & (blocks.counts == 1))


def _forced_breaks(blocks: Blocks, spared: np.ndarray) -> np.ndarray:
    """Which blocks cannot join the one before them, whatever the cell."""
    forced = spared | np.roll(spared, 1) | (blocks.rows != np.roll(blocks.rows, 1))
    forced[0] = True
    return np.asarray(forced)


def _joined(blocks: Blocks, forced: np.ndarray, cell_ns: int) -> Blocks:
    firsts = np.flatnonzero(forced | (blocks.apart_ns >= cell_ns))
    longest_ns = np.maximum.reduceat(blocks.longest_ns, firsts)
    is_longest = blocks.longest_ns == np.repeat(longest_ns, np.diff(firsts, append=len(blocks)))
    return replace(
        blocks[firsts],
        ends=np.maximum.reduceat(blocks.ends, firsts),
        names=np.maximum.reduceat(blocks.names * is_longest, firsts),
        counts=np.add.reduceat(blocks.counts, firsts),
        busy_ns=np.add.reduceat(blocks.busy_ns, firsts),
        longest_ns=longest_ns,
    )
