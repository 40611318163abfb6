"""Reads the tables of the analysis into arrays.

A thread is identified by its index in `Threads`.
"""

from dataclasses import dataclass
from enum import IntEnum
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.samples import Samples, read_samples
from aco.analyze.like_steps import LikeSteps, read_like_steps
from aco.analyze.standing_out import LOOP_WAIT
from aco.analyze.time_lost.late_waits import with_waits_in_place
from aco.arrays.columns import by_text, in_phase
from aco.arrays.integers import NULL, groups, integers, looked_up, otherwise
from aco.arrays.intervals import LaneIntervals
from aco.store.attributes import attribute_numbers, attribute_rows
from aco.store.bundle import Bundle

_PLACE = ["start_ns", "end_ns", "pid", "tid"]
_TID_BITS = 32
# A request with this attribute runs on no thread. An engine's steps do its work.
_SERVED_ELSEWHERE = "engine_request_id"
_NO_TASK = ("(timer)", "(interrupt)", "(idle)")


class EventKind(IntEnum):
    """The names in the `os_events` table."""

    RUN_QUEUE = 0
    BLOCKED = 1
    IO_WAIT = 2
    HARD_IRQ = 3
    SOFT_IRQ = 4
    MINOR_FAULT = 5
    MAJOR_FAULT = 6


def is_text(rows: pa.Table, column: str, text: str) -> np.ndarray:
    return by_text(rows, column, text.__eq__)


def _codes(rows: pa.Table, column: str, texts: list[str]) -> np.ndarray:
    """The index of each row's value in `texts`, or -1."""
    values = rows[column].combine_chunks()
    places = pc.index_in(values.dictionary, pa.array(texts)).take(values.indices)
    return np.asarray(places.fill_null(-1))


def _keys(rows: pa.Table, prefix: str = "") -> np.ndarray:
    """Each row's pid and tid, packed into one integer."""
    pids, tids = (otherwise(integers(rows, prefix + name), 0) for name in ("pid", "tid"))
    return np.asarray(pids << _TID_BITS | tids)


def _find(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index of each wanted value in `known`, or -1."""
    return np.asarray(pc.index_in(wanted, pa.array(known)).fill_null(-1)).astype(np.int64)


class Threads:
    """Numbers the threads and processes that occur in some tables, from 0."""

    def __init__(self, *tables: pa.Table) -> None:
        self._keys = np.unique(np.concatenate([pc.unique(_keys(rows)) for rows in tables]))
        self.pids, self.tids = np.divmod(self._keys, 1 << _TID_BITS)
        self._pids, self.processes = np.unique(self.pids, return_inverse=True)
        self.process_count = len(self._pids)

    def __len__(self) -> int:
        return len(self._keys)

    def of(self, rows: pa.Table, prefix: str = "") -> np.ndarray:
        """The number of each row's thread, or -1 if it is not one of the session's."""
        return _find(self._keys, _keys(rows, prefix))

    def processes_of(self, rows: pa.Table) -> np.ndarray:
        return _find(self._pids, integers(rows, "pid"))


@dataclass(frozen=True)
class ThreadRows:
    """A table of timed rows, with their lanes and times as arrays."""

    table: pa.Table
    # Threads, or processes where the table has no thread.
    lanes: np.ndarray
    starts: np.ndarray
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.lanes)

    @property
    def lengths(self) -> np.ndarray:
        return np.asarray(self.ends - self.starts)

    def amounts(self, column: str) -> np.ndarray:
        """A column of counts or times, with 0 where the value is unknown."""
        return np.asarray(np.maximum(integers(self.table, column), 0))

    def flattened(self, kept: np.ndarray | bool = True) -> LaneIntervals:
        """The rows in `kept` as disjoint intervals."""
        return LaneIntervals.flattened(
            self.lanes, self.starts, np.where(kept, self.ends, self.starts)
        )


@dataclass(frozen=True)
class Events(ThreadRows):
    kinds: np.ndarray
    # The thread that had the CPU, or that ended the sleep; -1 if it is not the session's.
    others: np.ndarray

    def others_named(self, beginnings: tuple[str, ...]) -> np.ndarray:
        return by_text(self.table, "other_name", lambda name: name.startswith(beginnings))

    @property
    def has_other_task(self) -> np.ndarray:
        """Whether each event names another task. One outside our pid namespace has no tid."""
        is_named = np.asarray(pc.is_valid(self.table["other_name"])) & ~self.others_named(_NO_TASK)
        tids = integers(self.table, "other_tid")
        return np.where(tids == NULL, is_named, tids > 0)


@dataclass(frozen=True)
class Evidence:
    """Steps, OS events, per-thread totals, per-process samples and collections."""

    bundle: Bundle
    threads: Threads
    steps: ThreadRows
    events: Events
    totals: ThreadRows
    samples: ThreadRows
    pauses: ThreadRows
    # Spans that ran on threads which have no steps of their own.
    spans: ThreadRows

    @cached_property
    def stack_samples(self) -> Samples:
        return read_samples(self.bundle)

    @cached_property
    def like(self) -> LikeSteps:
        return read_like_steps(self.bundle, self.steps.table)

    @cached_property
    def attributes(self) -> pa.Table:
        """The rows of the steps' attributes."""
        return attribute_rows(self.bundle)

    def numbers(self, key: str) -> np.ndarray:
        """One attribute of each step, with NaN where it has none."""
        return attribute_numbers(self.attributes, key, integers(self.steps.table, "step_id"))

    @cached_property
    def loop_wait_ns(self) -> np.ndarray:
        """How long each step waited for its event loop before it first ran."""
        waits_ns = np.clip(np.nan_to_num(self.numbers(LOOP_WAIT)), 0, self.steps.lengths)
        return np.asarray(waits_ns.astype(np.int64))

    def steps_of(self, rows: ThreadRows) -> np.ndarray:
        """The row of the step that each row's `step_id` names, or -1."""
        named = integers(rows.table, "step_id")
        return np.where(named == NULL, -1, _find(integers(self.steps.table, "step_id"), named))

    @property
    def step_names(self) -> np.ndarray:
        """A number for each step's name."""
        return np.asarray(self.steps.table["name"].combine_chunks().indices.fill_null(-1))

    def steps_by_name(self) -> list[np.ndarray]:
        """The rows of the steps, in one array for each name."""
        return list(groups(self.step_names).values())

    def processes_of(self, threads: np.ndarray) -> np.ndarray:
        return looked_up(self.threads.processes, threads)


def timed_rows(rows: pa.Table) -> pa.Table:
    """Drop the rows that lack a time, or end before they start."""
    return rows.filter(pc.greater_equal(rows["end_ns"], rows["start_ns"]))


def read_evidence(bundle: Bundle) -> Evidence | None:
    """Returns None without steps, or without any record of what delayed them."""
    details = ["other_pid", "other_tid", "other_name", "other_ns", "cpu"]
    events = timed_rows(
        bundle.table("os_events", [*_PLACE, *details, "name", "reason", "unfinished"])
    )
    totals = with_waits_in_place(timed_rows(bundle.table("thread_events")))
    pauses = timed_rows(bundle.table("gc_pauses", [*_PLACE, "step_id"]))
    is_observed = bool(events.num_rows or totals.num_rows)
    if not (is_observed or pauses.num_rows or bundle.table("stacks", ["stack_id"]).num_rows):
        return None
    steps = bundle.table("steps", [*_PLACE, "name", "step_id", "step_number", "items", "phase"])
    steps = timed_rows(in_phase(steps, "timed"))
    if len(served := attribute_rows(bundle, [_SERVED_ELSEWHERE])["step_id"]):
        # By name, since a request that began before an incident's window lacks the attribute.
        names = steps["name"].cast(pa.string())
        served_names = names.filter(pc.is_in(steps["step_id"], served.combine_chunks())).unique()
        steps = steps.filter(pc.invert(pc.is_in(names, served_names)))
    if steps.num_rows == 0:
        return None
    spans = _handed_spans(bundle, steps, is_observed)
    threads = Threads(steps, events, totals, pauses, spans)
    samples = timed_rows(bundle.table("system_events"))
    samples = samples.filter(threads.processes_of(samples) >= 0)

    def rows(table: pa.Table) -> ThreadRows:
        lanes = threads.of(table) if "tid" in table.column_names else threads.processes_of(table)
        return ThreadRows(table, lanes, integers(table, "start_ns"), integers(table, "end_ns"))

    kinds = _codes(events, "name", [kind.name.lower() for kind in EventKind])
    # A sleep that outlasted the session says nothing about what wakes its thread.
    is_endless = (kinds == EventKind.BLOCKED) & np.asarray(events["unfinished"].fill_null(False))
    kept = (kinds >= 0) & ~is_endless
    events, kinds = events.filter(kept), kinds[kept]
    return Evidence(
        bundle=bundle,
        threads=threads,
        steps=rows(steps),
        events=Events(**vars(rows(events)), kinds=kinds, others=threads.of(events, "other_")),
        totals=rows(totals),
        samples=rows(samples),
        pauses=rows(pauses),
        spans=rows(spans),
    )


def _handed_spans(bundle: Bundle, steps: pa.Table, is_needed: bool) -> pa.Table:
    """The spans on threads that have no steps, such as a pool's workers."""
    kept = [steps.select([*_PLACE, "step_id"]).slice(0, 0)]
    stepping = pc.unique(_keys(steps))

    def is_elsewhere(piece: pa.Table) -> pa.BooleanArray:
        return pc.invert(pc.is_in(_keys(piece), stepping))

    # Most sessions have none, which two columns are enough to show.
    threads = bundle.pieces("spans", ["pid", "tid"])
    if is_needed and any(is_elsewhere(piece).true_count for piece in threads):
        for piece in bundle.pieces("spans", kept[0].column_names):
            kept.append(timed_rows(piece.filter(is_elsewhere(piece)).drop_null()))
    return pa.concat_tables(kept)
