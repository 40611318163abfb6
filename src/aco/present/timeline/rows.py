"""Reading the rows of a session that have valid times, and so can be drawn."""

from collections import Counter
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.arrays.integers import NULL, integers
from aco.present.timeline.columns import NEVER
from aco.present.timeline.sources import COUNTERS, SLICES
from aco.present.timeline.window import Window
from aco.store.bundle import Bundle

_BATCH_ROWS = 1 << 16
_TIMES = ["start_ns", "end_ns"]
_DRAWN = tuple(dict.fromkeys([*SLICES, *dict(COUNTERS)]))
_OPEN = {table for table, slices in SLICES.items() if slices.is_open}


@dataclass(frozen=True)
class TimeRange:
    first_ns: int | None
    last_ns: int | None
    # By table: rows that lack a time, or end before they start.
    unplaced: Counter[str]


def times_of(table: str, rows: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The starts and ends of the rows. An open step ends at NEVER."""
    ends = np.full(rows.num_rows, NEVER) if table in _OPEN else integers(rows, "end_ns")
    return integers(rows, "start_ns"), ends


def _placeable(starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    return np.asarray((starts != NULL) & (starts <= ends))


def starts_in(window: Window, table: str, rows: pa.Table) -> np.ndarray:
    """Each row's start, or NULL if it cannot be drawn or is not in the window."""
    starts, ends = times_of(table, rows)
    return np.where(_placeable(starts, ends) & window.holds(starts, ends), starts, NULL)


def extent_of(bundle: Bundle, tables: Iterable[str] = _DRAWN) -> TimeRange:
    """The first and last times in these tables."""
    bounds: list[int] = []
    unplaced: Counter[str] = Counter()
    for table in tables:
        for piece in bundle.pieces(table, _TIMES):
            starts, ends = times_of(table, piece)
            placeable = _placeable(starts, ends)
            unplaced[table] += int((~placeable).sum())
            if placeable.any():
                last = starts if table in _OPEN else ends
                bounds += [int(starts[placeable].min()), int(last[placeable].max())]
    return TimeRange(min(bounds, default=None), max(bounds, default=None), +unplaced)


def batches(bundle: Bundle, table: str, columns: list[str], window: Window) -> Iterator[pa.Table]:
    """The rows in the window, always in the same order. Each column is one chunk."""
    for piece in bundle.pieces(table, list(dict.fromkeys([*_TIMES, *columns]))):
        for first in range(0, piece.num_rows, _BATCH_ROWS):
            rows = piece.slice(first, _BATCH_ROWS)
            starts, ends = times_of(table, rows)
            kept = _placeable(starts, ends) & window.holds(starts, ends)
            if kept.any():
                yield rows.filter(kept).unify_dictionaries().combine_chunks()
