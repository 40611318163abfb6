"""Which step owns each moment of each thread and process.

There are two or more such intervals for each step. They are made a window of time at a time, and
kept as their distances from their steps' own times, which are mostly zero and then take no memory.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from aco.analyze.time_lost.evidence import Evidence, ThreadSteps
from aco.arrays.ids import IdIndex
from aco.arrays.in_order import StartIndex
from aco.arrays.integers import batches, integers, narrowed, stable_order
from aco.arrays.intervals import LaneIntervals
from aco.arrays.lane_parts import NO_INTERVALS, flattened_in_parts

_PART_SIZE = 1 << 16

# Gives some intervals, which may overlap. Their rows are steps.
Source = Callable[[], LaneIntervals]


@dataclass(frozen=True)
class _Part:
    """One `LaneIntervals` whose rows are steps, packed."""

    lanes: np.ndarray
    counts: np.ndarray
    first_row: int
    last_row: int
    # From the middle of those two.
    row_offsets: np.ndarray
    # How much later each starts than its step, and how much earlier it ends.
    late_ns: np.ndarray
    early_ns: np.ndarray

    @classmethod
    def of(cls, own: LaneIntervals, steps: ThreadSteps) -> "_Part":
        firsts = np.flatnonzero(np.diff(own.lanes, prepend=-1))
        first, last = int(own.rows.min()), int(own.rows.max())
        offsets = (
            own.rows - (first + last) // 2,
            own.starts - steps.starts[own.rows],
            steps.ends_of(own.rows) - own.ends,
        )
        packed = (narrowed(one) if one.any() else np.zeros(1, np.int8) for one in offsets)
        return cls(own.lanes[firsts], np.diff(firsts, append=len(own)), first, last, *packed)

    @property
    def rows(self) -> np.ndarray:
        rows = np.add(self.row_offsets, (self.first_row + self.last_row) // 2, dtype=np.int64)
        return np.broadcast_to(rows, self.counts.sum())

    def unpacked(self, steps: ThreadSteps) -> LaneIntervals:
        rows = self.rows
        starts, ends = steps.starts[rows] + self.late_ns, steps.ends_of(rows) - self.early_ns
        return LaneIntervals(np.repeat(self.lanes, self.counts), starts, ends, rows)


class Owners:
    """Intervals whose rows are steps. Iterating gives them in parts, for `arrays.lane_parts`."""

    def __init__(self, steps: ThreadSteps) -> None:
        self._steps, self._parts = steps, list[_Part]()
        self._whole: LaneIntervals | None = None

    def add(self, sources: Sequence[Source]) -> None:
        """Adds new lanes. Where intervals overlap, the one that started last has the moment."""
        index = StartIndex()
        for number, source in enumerate(sources):
            index.add(number, source().starts)
        parts = flattened_in_parts(index.windows(lambda number: sources[number](), _PART_SIZE))
        self._parts += [_Part.of(own, self._steps) for own in parts]
        self._whole = None
        if sum(own.counts.sum() for own in self._parts) <= _PART_SIZE:
            whole = NO_INTERVALS.followed_by(list(self))
            self._whole = whole[stable_order(whole.lanes)]

    def __iter__(self) -> Iterator[LaneIntervals]:
        if self._whole is not None:
            return iter([self._whole])
        return (own.unpacked(self._steps) for own in self._parts)

    def sources(self) -> list[Source]:
        return [partial(own.unpacked, self._steps) for own in self._parts]

    def on_own_threads(self) -> Iterator[LaneIntervals]:
        """Only the intervals on the thread of their own step."""
        return (own[own.lanes == self._steps.lanes[own.rows]] for own in self)

    def of_steps(self, rows: np.ndarray) -> Iterator[LaneIntervals]:
        """Only the intervals of these steps."""
        is_wanted = np.zeros(len(self._steps), bool)
        is_wanted[rows] = True
        parts: Iterable[LaneIntervals] = self
        if self._whole is None and len(rows):
            first, last = rows.min(), rows.max()
            near = (own for own in self._parts if own.first_row <= last and first <= own.last_row)
            parts = (own.unpacked(self._steps) for own in near if is_wanted[own.rows].any())
        return (own[is_wanted[own.rows]] for own in parts if len(rows))


def find_owners(evidence: Evidence) -> Owners:
    """The lanes are the threads, and then the processes."""
    steps, threads = evidence.steps, evidence.threads

    def of_steps(batch: slice) -> LaneIntervals:
        lanes, rows = steps.lanes[batch].astype(np.int64), np.arange(batch.start, batch.stop)
        own = steps.starts[batch], steps.ends_of(batch), rows
        shared = LaneIntervals(len(threads) + threads.processes[lanes], *own)
        return LaneIntervals(lanes, *own).followed_by([shared])

    def in_steps(read: Callable[[], pa.Table]) -> LaneIntervals:
        """The rows that name a step, clipped to it: a task can outlive the step that made it."""
        table = read()
        named = index.rows_of(integers(table, "step_id"))
        lanes, starts, ends = (
            threads.of(table),
            integers(table, "start_ns"),
            integers(table, "end_ns"),
        )
        own = LaneIntervals(lanes, starts, ends, named)[(named >= 0) & (lanes >= 0)]
        starts = np.maximum(own.starts, steps.starts[own.rows])
        own = LaneIntervals(
            own.lanes, starts, np.minimum(own.ends, steps.ends_of(own.rows)), own.rows
        )
        return own[own.ends > own.starts]

    pauses, tables = evidence.pauses.table, list(evidence.spans.pieces)
    if pauses["step_id"].null_count < pauses.num_rows:
        tables.append(lambda: pauses)
    index = IdIndex(steps.ids if tables else steps.ids[:0])
    owners = Owners(steps)
    sources = [partial(of_steps, batch) for batch in batches(len(steps), _PART_SIZE // 2)]
    owners.add([*sources, *(partial(in_steps, read) for read in tables)])
    return owners
