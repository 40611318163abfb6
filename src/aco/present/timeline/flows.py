"""Joining device work to the calls that launched it.

The two may be in different stretches of time. So each row of work is also read at the time of its
launch, as a claim on a call, and both ends know the flow by the number of that row.
"""

from dataclasses import dataclass, fields
from functools import partial

import numpy as np
import pyarrow as pa

from aco.arrays.integers import NULL, integers
from aco.present.timeline.columns import distinct, joined
from aco.present.timeline.rows import starts_in
from aco.present.timeline.sources import SLICES, columns_among
from aco.present.timeline.stretches import ROW, Schedule, Source, Stretch
from aco.present.timeline.tracks import Tracks
from aco.present.timeline.window import Window
from aco.store.schema import TABLES
from aco.store.table_spec import THREAD

_WORK_TABLES = [table for table in SLICES if TABLES[table].is_device_work]
LAUNCH_COLUMNS = ["start_ns", "end_ns", "launch_ns", "correlation_id", *THREAD.keys]


@dataclass(frozen=True)
class FlowEnds:
    """Where flows touch slices. A graph's launch is the end of many."""

    slices: np.ndarray
    ids: np.ndarray
    # Flows run forward in time, so this is the launch unless the clocks put its work before it.
    is_first: np.ndarray


@dataclass(frozen=True)
class Launches:
    """Launches, either as the calls' own rows give them or as the device work's rows do."""

    threads: np.ndarray
    times_ns: np.ndarray
    correlations: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> "Launches":
        return Launches(self.threads[rows], self.times_ns[rows], self.correlations[rows])


def _together(parts: list[Launches]) -> Launches:
    return Launches(*(joined(getattr(own, key.name) for own in parts) for key in fields(Launches)))


def _match(calls: Launches, claims: Launches) -> np.ndarray:
    """The row of each claim's call. Without one, it is the first like claim, counted after them."""
    both = _together([calls, claims])
    firsts, codes = distinct(both.correlations, both.threads, both.times_ns)
    return np.asarray(firsts[codes[len(calls.threads) :]])


class Flows:
    def __init__(self, window: Window, tracks: Tracks) -> None:
        self._window, self._tracks = window, tracks
        self._sources = [
            Source(
                table, columns_among(table, LAUNCH_COLUMNS), partial(self._claimed_ns, table), True
            )
            for table in _WORK_TABLES
        ]
        # The calls that began before the window, and reach into it.
        self._early_calls: list[Launches] = []
        # How many flows there have been, and how many of those run from work to its launch.
        self.count = self.reversed = 0

    def note_calls(self, rows: pa.Table, times_ns: np.ndarray) -> None:
        if (is_early := (times_ns != NULL) & (times_ns < self._window.start_ns)).any():
            self._early_calls.append(self._launches(rows.filter(is_early), "start_ns"))

    def survey(self, schedule: Schedule) -> list[int]:
        """Call it once all calls are noted. Returns the first and last launch of each piece."""
        bounds = []
        for source in self._sources:
            for _, times_ns in schedule.survey(source, source.columns):
                if len(known := times_ns[times_ns != NULL]):
                    bounds += [int(known.min()), int(known.max())]
        return bounds

    def _claimed_ns(self, table: str, rows: pa.Table) -> np.ndarray:
        """When each row of work was launched, or NULL unless both ends of its flow are exported."""
        times_ns = integers(rows, "launch_ns")
        is_drawn = (starts_in(self._window, table, rows) != NULL) & (times_ns != NULL)
        has_flow = self._window.holds(times_ns, times_ns)
        if self._early_calls and (is_early := is_drawn & ~has_flow).any():
            calls = _together(self._early_calls)
            claims = self._launches(rows.filter(is_early), "launch_ns")
            has_flow[is_early] = _match(calls, claims) < len(calls.threads)
        return np.where(is_drawn & has_flow, times_ns, NULL)

    def _launches(self, rows: pa.Table, column: str) -> Launches:
        threads = self._tracks.of_rows(rows, (THREAD,))
        return Launches(threads, integers(rows, column), integers(rows, "correlation_id"))

    def join(
        self, stretch: Stretch, batches: list[tuple[str, pa.Table]]
    ) -> tuple[FlowEnds, Launches]:
        """The ends of flows among the batches' slices, and the launches whose call has no row.

        Slices are numbered through the batches, and then through those launches.
        """
        calls, call_slices, ends, count = [], [], [], 0
        for table, rows in batches:
            if SLICES[table].launches:
                calls.append(self._launches(rows, "start_ns"))
                call_slices.append(count + np.arange(rows.num_rows))
            if table in _WORK_TABLES:
                own = np.flatnonzero(self._claimed_ns(table, rows) != NULL)
                ends.append((count + own, _flow_ids(table, rows)[own], _is_reversed(rows)[own]))
            count += rows.num_rows
        claimed = [(own.table, rows) for own in self._sources for rows in stretch.batches[own]]
        claims = _together([self._launches(rows, "launch_ns") for _, rows in claimed])
        numbers, bare = joined(call_slices), np.arange(0)
        if claimed:
            found = _match(_together(calls), claims) - len(numbers)
            bare = np.flatnonzero(found == np.arange(len(found)))
            launchers = np.append(numbers, count + np.searchsorted(bare, np.arange(len(found))))
            is_reversed = joined((_is_reversed(rows) for _, rows in claimed), bool)
            ids = joined(_flow_ids(*own) for own in claimed)
            ends.append((launchers[found + len(numbers)], ids, ~is_reversed))
            self.count += len(ids)
            self.reversed += int(is_reversed.sum())
        columns = (joined((own[place] for own in ends), kind) for place, kind in enumerate("qq?"))
        return FlowEnds(*columns), claims[bare]


def _flow_ids(table: str, work: pa.Table) -> np.ndarray:
    return np.asarray(integers(work, ROW) * len(_WORK_TABLES) + _WORK_TABLES.index(table) + 1)


def _is_reversed(work: pa.Table) -> np.ndarray:
    return np.asarray(integers(work, "start_ns") < integers(work, "launch_ns"))
