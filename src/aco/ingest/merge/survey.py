"""Finding the valid rows of an imported file, and the time that they cover."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, integers, with_columns
from aco.ingest.merge.scopes import profiler_step_numbers
from aco.ingest.reading import Reading
from aco.store.schema import TABLES

# No absolute clock is this young: a tool has moved the trace's origin to its first event.
_MOVED_ORIGIN_NS = 10**6
_YEAR_2000_NS = 946_684_800 * 10**9
# The coarsest formats keep whole microseconds.
_ROUNDING_NS = 1000


@dataclass(frozen=True)
class Extent:
    """The number of some rows, their first and last times, and the sum of their durations."""

    rows: int
    first_ns: int
    last_ns: int
    total_ns: int

    @classmethod
    def of(cls, starts: np.ndarray, ends: np.ndarray) -> "Extent":
        return cls(len(starts), int(starts.min()), int(ends.max()), int((ends - starts).sum()))

    def is_same_as(self, other: "Extent") -> bool:
        """Whether both are of the same rows, but for rounding."""
        return (
            self.rows == other.rows
            and abs(self.first_ns - other.first_ns) <= _ROUNDING_NS
            and abs(self.total_ns - other.total_ns) <= _ROUNDING_NS * self.rows
        )

    def holds(self, other: "Extent") -> bool:
        """Whether the other's rows could be some of these."""
        return (
            other.rows <= self.rows
            and self.first_ns - _ROUNDING_NS <= other.first_ns
            and other.last_ns <= self.last_ns + _ROUNDING_NS
        )

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(
            self.rows + other.rows,
            min(self.first_ns, other.first_ns),
            max(self.last_ns, other.last_ns),
            self.total_ns + other.total_ns,
        )


class Survey:
    """A file's rows without the invalid ones, and their extent for each table.

    A row is invalid if it ends before it starts, has no time, or starts at 0 on an absolute clock.
    """

    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.extents: dict[str, Extent] = {}
        self.invalid: dict[str, int] = {}
        self._origin_is_first_event = False
        self._measure()
        if self.invalid and (whole := self.whole) and whole.first_ns < _MOVED_ORIGIN_NS:
            self._origin_is_first_event = True
            self._measure()

    @property
    def whole(self) -> Extent | None:
        """The extent of all its timed rows, of any table."""
        extents = list(self.extents.values())
        return sum(extents[1:], extents[0]) if extents else None

    @property
    def wall_offset_ns(self) -> int | None:
        """What to add to its times to get wall-clock times, if that is known."""
        offset_ns = self.reading.facts.wall_offset_ns
        if offset_ns is None and self.reading.format.clock == "wall":
            offset_ns = 0
        # Tools that merge or trim traces leave times that only look like the wall clock's.
        plausible = self.whole and self.whole.first_ns + (offset_ns or 0) > _YEAR_2000_NS
        return offset_ns if plausible else None

    @cached_property
    def pids(self) -> set[int]:
        """The processes that its events on the host are of."""
        return self.values("pid", "spans", "operators", "runtime_calls")

    @cached_property
    def step_numbers(self) -> set[int]:
        """The numbers of its `ProfilerStep#N` annotations."""
        named = (piece for piece in self.pieces("spans") if "name" in piece.column_names)
        numbers = (profiler_step_numbers(piece).drop_null().to_pylist() for piece in named)
        return set().union(*numbers)

    def values(self, column: str, *tables: str) -> set[int]:
        """The different values in a column of integers."""
        pieces = (piece for table in tables for piece in self.pieces(table))
        return set().union(*(np.unique(integers(each, column)).tolist() for each in pieces)) - {
            NULL
        }

    def rows(self, table: str) -> int:
        return self.reading.rows.get(table, 0) - self.invalid.get(table, 0)

    def listed_kernel_ns(self) -> int | None:
        """The kernel time that its statistics add up to."""
        sums = [
            pc.sum(piece.filter(pc.equal(piece["kind"], "kernel"))["total_ns"]).as_py()
            for piece in self.reading.pieces("statistics")
            if {"kind", "total_ns"} <= set(piece.column_names)
        ]
        return sum(filter(None, sums)) or None

    def pieces(self, table: str) -> Iterator[pa.Table]:
        for piece in self.reading.pieces(table):
            if table in self.invalid or TABLES[table].imported.is_instant:
                starts, ends, valid = self._times(table, piece)
                if TABLES[table].imported.is_instant:
                    piece = with_columns(piece, start_ns=starts, end_ns=ends)
                if not valid.all():
                    piece = piece.filter(valid)
            if piece.num_rows:
                yield piece

    def _times(self, table: str, piece: pa.Table) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The rows' starts and ends, and which rows are valid."""
        starts, ends = integers(piece, "start_ns"), integers(piece, "end_ns")
        if TABLES[table].imported.is_instant:
            ends = np.where(ends == NULL, starts, ends)
        valid = (starts != NULL) & (ends >= starts)
        if self.reading.format.clock != "capture":
            valid &= (starts != 0) | ((ends > 0) & self._origin_is_first_event)
        if TABLES[table].imported.time_is_optional:
            valid |= starts == NULL
        return starts, ends, valid

    def _measure(self) -> None:
        self.extents.clear()
        self.invalid.clear()
        for table in self.reading.rows:
            if not TABLES[table].is_timed:
                continue
            for piece in self.reading.pieces(table):
                starts, ends, valid = self._times(table, piece)
                if invalid := int((~valid).sum()):
                    self.invalid[table] = self.invalid.get(table, 0) + invalid
                timed = valid & (starts != NULL)
                if not timed.all():
                    starts, ends = starts[timed], ends[timed]
                if len(starts):
                    extent = Extent.of(starts, ends)
                    before = self.extents.get(table)
                    self.extents[table] = before + extent if before else extent
