"""Reads the tables of the analysis into arrays.

A thread is identified by its index in `Threads`.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import IntEnum
from functools import cached_property, partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.samples import Samples, read_samples
from aco.analyze.like_steps import LikeSteps, read_like_steps
from aco.analyze.standing_out import LOOP_WAIT
from aco.analyze.step_rows import STEP_COLUMNS, StepRows
from aco.analyze.time_lost.late_waits import with_waits_in_place
from aco.arrays.columns import by_text, timed_rows
from aco.arrays.ids import IdSet
from aco.arrays.integers import NULL, batches, integers, looked_up, narrowed, otherwise
from aco.arrays.intervals import LaneIntervals
from aco.store.attributes import attribute_rows, keys_among, read_numbers
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.narrow import gathered, pieces_in_phase

_PLACE = ["start_ns", "end_ns", "pid", "tid"]
_TID_BITS = 32
# Up to this many rows of attributes are read once and kept.
_KEPT_ATTRIBUTES = 1 << 18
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


def _distinct_keys(*tables: pa.Table) -> np.ndarray:
    found = (pc.unique(_keys(rows[own])) for rows in tables for own in batches(rows.num_rows))
    return np.unique(np.concatenate([np.arange(0), *found]))


class Threads:
    """Numbers the threads and processes that occur in some tables, from 0."""

    def __init__(self, *tables: pa.Table) -> None:
        self._keys = _distinct_keys(*tables)
        self.pids, self.tids = np.divmod(self._keys, 1 << _TID_BITS)
        self._pids, self.processes = np.unique(self.pids, return_inverse=True)
        self.process_count = len(self._pids)

    def __len__(self) -> int:
        return len(self._keys)

    def of(self, rows: pa.Table, prefix: str = "") -> np.ndarray:
        """The number of each row's thread, or -1 if it is not one of the session's."""
        return _find(self._keys, _keys(rows, prefix))

    def narrowly_of(self, rows: pa.Table, prefix: str = "") -> np.ndarray:
        """As `of`, in the narrowest type."""
        found = (narrowed(self.of(rows[own], prefix)) for own in batches(rows.num_rows))
        return np.concatenate([np.empty(0, np.int8), *found])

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

    @cached_property
    def flat(self) -> LaneIntervals:
        """The rows as disjoint intervals."""
        return LaneIntervals.flattened(self.lanes, self.starts, self.ends)

    def flattened(self, kept: np.ndarray | bool) -> LaneIntervals:
        """The rows in `kept` as disjoint intervals."""
        if isinstance(kept, bool) and kept:
            return LaneIntervals.flattened(self.lanes, self.starts, self.ends)
        rows = np.flatnonzero(kept)
        flat = LaneIntervals.flattened(self.lanes[rows], self.starts[rows], self.ends[rows])
        return flat.relabelled(rows)


@dataclass(frozen=True)
class ThreadSteps(StepRows):
    # Each step's thread, narrowed.
    lanes: np.ndarray

    def times_of(self, rows: np.ndarray | slice) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The threads, starts and ends of some steps."""
        return self.lanes[rows].astype(np.int64), self.starts[rows], self.ends_of(rows)


@dataclass(frozen=True)
class HandedSpans:
    """The spans that ran on threads which have no steps of their own, such as a pool's workers."""

    # The columns `pid` and `tid`, with each such thread at least once.
    threads: pa.Table
    # Each reads some of them.
    pieces: list[Callable[[], pa.Table]]


@dataclass(frozen=True)
class Events(ThreadRows):
    kinds: np.ndarray
    # The thread that had the CPU, or that ended the sleep; -1 if it is not the session's.
    others: np.ndarray

    def others_of(self, rows: np.ndarray) -> np.ndarray:
        """`others[rows]`, with -1 for the row -1."""
        return otherwise(looked_up(self.others, rows), -1)

    def others_named(self, beginnings: tuple[str, ...]) -> np.ndarray:
        return by_text(self.table, "other_name", lambda name: name.startswith(beginnings))

    @cached_property
    def has_other_task(self) -> np.ndarray:
        """Whether each event names another task. One outside our pid namespace has no tid."""
        is_named = np.asarray(pc.is_valid(self.table["other_name"])) & ~self.others_named(_NO_TASK)
        tids = integers(self.table, "other_tid")
        return np.where(tids == NULL, is_named, tids > 0)


@dataclass(frozen=True)
class Evidence:
    """Steps, OS events, per-thread totals, per-process samples and stops, and collections."""

    bundle: Bundle
    threads: Threads
    steps: ThreadSteps
    events: Events
    totals: ThreadRows
    samples: ThreadRows
    pauses: ThreadRows
    stops: ThreadRows
    spans: HandedSpans

    @cached_property
    def stack_samples(self) -> Samples:
        return read_samples(self.bundle)

    @cached_property
    def like(self) -> LikeSteps:
        return read_like_steps(self.bundle, self.steps)

    def attributes_of(self, keys: list[str], step_ids: np.ndarray) -> pa.Table:
        """The rows of these attributes of these steps."""
        return attribute_rows(self._with_attributes, keys, step_ids)

    @cached_property
    def _with_attributes(self) -> Bundle:
        if (bundle := self.bundle).row_count("attributes") > _KEPT_ATTRIBUTES:
            return bundle
        return replace(bundle, held={**bundle.held, "attributes": bundle.table("attributes")})

    @cached_property
    def loop_wait_ns(self) -> np.ndarray:
        """How long each step waited for its event loop before it first ran."""
        steps = self.steps
        if not keys_among(self.bundle, [LOOP_WAIT]):
            return np.broadcast_to(steps.lengths.dtype.type(0), len(steps))
        waits_ns = np.nan_to_num(read_numbers(self.bundle, LOOP_WAIT, steps.ids), copy=False)
        return np.asarray(np.clip(waits_ns, 0, steps.lengths, waits_ns).astype(steps.lengths.dtype))

    def step_table(self, rows: np.ndarray) -> pa.Table:
        """Some steps as rows of their table."""
        lanes, starts, ends = self.steps.times_of(rows)
        threads = self.threads.pids[lanes], self.threads.tids[lanes]
        place = dict(zip(_PLACE, (starts, ends, *threads), strict=True))
        own = self.steps.table.take(rows)
        return conform("steps", pa.table(place | {name: own[name] for name in own.column_names}))

    def processes_of(self, threads: np.ndarray) -> np.ndarray:
        return looked_up(self.threads.processes, threads)


def _read_timed(bundle: Bundle, table: str, columns: list[str] | None = None) -> pa.Table:
    pieces = map(timed_rows, bundle.pieces(table, columns))
    return gathered(pieces, bundle.row_count(table), conform(table, pa.table({}), columns))


def read_evidence(bundle: Bundle) -> Evidence | None:
    """Returns None without steps, or without any record of what delayed them."""
    details = ["other_pid", "other_tid", "other_name", "other_ns", "cpu"]
    events = _read_timed(bundle, "os_events", [*_PLACE, *details, "name", "reason", "unfinished"])
    totals = with_waits_in_place(_read_timed(bundle, "thread_events"))
    pauses = _read_timed(bundle, "gc_pauses", [*_PLACE, "step_id"])
    is_observed = bool(events.num_rows or totals.num_rows)
    if not (is_observed or pauses.num_rows or bundle.row_count("stacks")):
        return None
    steps = StepRows.of(_step_pieces(bundle), bundle.row_count("steps"), ["pid", "tid"])
    if len(steps) == 0:
        return None
    spans = _handed_spans(bundle, steps.table, is_observed)
    threads = Threads(steps.table, events, totals, pauses, spans.threads)

    def of_processes(name: str) -> pa.Table:
        table = _read_timed(bundle, name)
        return table.filter(threads.processes_of(table) >= 0)

    def rows(table: pa.Table) -> ThreadRows:
        lanes = threads.of(table) if "tid" in table.column_names else threads.processes_of(table)
        return ThreadRows(table, lanes, integers(table, "start_ns"), integers(table, "end_ns"))

    kinds = _codes(events, "name", [kind.name.lower() for kind in EventKind]).astype(np.int8)
    # A sleep that outlasted the session says nothing about what wakes its thread.
    is_endless = (kinds == EventKind.BLOCKED) & np.asarray(events["unfinished"].fill_null(False))
    if not (kept := (kinds >= 0) & ~is_endless).all():
        events, kinds = events.filter(kept), kinds[kept]
    lanes = threads.narrowly_of(steps.table)
    steps = replace(steps, table=steps.table.drop_columns(["pid", "tid"]))
    return Evidence(
        bundle=bundle,
        threads=threads,
        steps=ThreadSteps(**vars(steps), lanes=lanes),
        events=Events(**vars(rows(events)), kinds=kinds, others=threads.of(events, "other_")),
        totals=rows(totals),
        samples=rows(of_processes("system_events")),
        pauses=rows(pauses),
        stops=rows(of_processes("stops")),
        spans=spans,
    )


def _step_pieces(bundle: Bundle) -> Iterator[pa.Table]:
    """The timed steps that ran on a thread."""

    def pieces() -> Iterable[pa.Table]:
        columns = [*STEP_COLUMNS, "pid", "tid"]
        return map(timed_rows, pieces_in_phase(bundle, "steps", columns, "timed"))

    served = IdSet([integers(attribute_rows(bundle, [_SERVED_ELSEWHERE]), "step_id")])
    # By name, since a request that began before an incident's window lacks the attribute.
    names = set()
    for own in pieces() if served else ():
        names.update(
            own["name"].filter(served.holds(integers(own, "step_id"))).unique().to_pylist()
        )
    for own in pieces():
        is_served = pc.is_in(own["name"], pa.array(list(names), pa.string())) if names else None
        yield own.filter(pc.invert(is_served)) if names else own


def _handed_spans(bundle: Bundle, steps: pa.Table, is_needed: bool) -> HandedSpans:
    stepping, columns = pa.array(_distinct_keys(steps)), [*_PLACE, "step_id"]
    nothing = conform("spans", pa.table({}), columns)

    def is_elsewhere(piece: pa.Table) -> pa.BooleanArray:
        return pc.invert(pc.is_in(_keys(piece), stepping))

    def read(number: int) -> pa.Table:
        piece = next(bundle.pieces("spans", columns, only=[number]), nothing)
        return timed_rows(piece.filter(is_elsewhere(piece)).drop_null())

    # Most sessions have none, which two columns are enough to show.
    pieces = enumerate(bundle.pieces("spans", ["pid", "tid"]) if is_needed else ())
    readers = [partial(read, number) for number, own in pieces if is_elsewhere(own).true_count]
    keys = np.concatenate([np.arange(0), *(_distinct_keys(own()) for own in readers)])
    pids, tids = np.divmod(keys, 1 << _TID_BITS)
    return HandedSpans(pa.table({"pid": pids, "tid": tids}), [*readers])
