"""Reads a session's samples of stacks, and chooses among them."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.profile import Profile, State
from aco.analyze.code.stacks import Stacks
from aco.arrays.ids import IdSet
from aco.arrays.integers import NULL, integers, with_columns
from aco.arrays.intervals import Bounds, Intervals, LaneIntervals
from aco.store.bundle import Bundle
from aco.store.narrow import read_narrow

_COLUMNS = ["start_ns", "end_ns", "pid", "stack_id", "state", "role", "holds_gil"]


class Role(IntEnum):
    """The `role` of a sample."""

    STEP = 0
    LOOP = 1
    GIL = 2
    OTHER = 3


@dataclass(frozen=True)
class SampleRows(Bounds):
    """Samples, or a rolling session's sums of them. Index it with a mask to choose some."""

    starts: np.ndarray
    ends: np.ndarray
    # The time that each stands for in sums, which may be more or less than its length.
    times_ns: np.ndarray
    # The index of its stack in `Stacks`.
    stacks: np.ndarray
    states: np.ndarray
    roles: np.ndarray
    holds_gil: np.ndarray
    pids: np.ndarray
    # The rest are NULL for a sum. `wants_gil` is 0 or 1, or NULL if the sampler could not tell.
    wants_gil: np.ndarray
    stalled_ns: np.ndarray
    unhindered_ns: np.ndarray
    cpu_ns: np.ndarray
    tids: np.ndarray
    step_ids: np.ndarray

    def __getitem__(self, kept: np.ndarray | slice) -> "SampleRows":
        is_all = isinstance(kept, np.ndarray) and kept.dtype == bool and kept.all()
        return self if is_all else super().__getitem__(kept)

    @classmethod
    def joined(cls, parts: list["SampleRows"]) -> "SampleRows":
        return cls(*map(np.concatenate, zip(*(vars(own).values() for own in parts), strict=True)))


@dataclass(frozen=True)
class Samples:
    stacks: Stacks
    rows: SampleRows
    # A rolling session sums all its samples, and has `rows` only for its slow and open steps.
    sums: SampleRows
    sum_names: pa.ChunkedArray

    def __bool__(self) -> bool:
        return bool(len(self.rows) or len(self.sums))

    def profile(self, rows: SampleRows) -> Profile:
        return Profile.of(self.stacks, rows.stacks, rows.states, rows.times_ns)

    def counted(self) -> SampleRows:
        """What the session's top functions are made of.

        That is the threads' time in steps. A process without steps on its threads has no way to
        tell its idle threads from its waits, so only its running threads and what held its event
        loop count, unless nothing ever ran.
        """
        rows = self.sums if len(self.sums) else self.rows
        in_step = rows.roles == Role.STEP
        is_stepless = ~np.isin(rows.pids, pc.unique(rows.pids[in_step]))
        is_other = is_stepless & (rows.roles == Role.OTHER)
        kept = in_step & (rows.states != State.AWAITING)
        kept |= is_stepless & (rows.roles == Role.LOOP)
        kept |= is_other & (rows.states == State.RUNNING)
        return rows[(kept if kept.any() else is_other) & (rows.times_ns > 0)]

    def awaited(self) -> SampleRows:
        """The time for which asyncio steps were suspended, with what they awaited."""
        rows = self.sums if len(self.sums) else self.rows
        is_awaiting = (rows.roles == Role.STEP) & (rows.states == State.AWAITING)
        return rows[is_awaiting & (rows.times_ns > 0)]

    def of_steps(self, step_ids: np.ndarray) -> SampleRows:
        """What these steps ran, waited in and awaited."""
        is_chosen = IdSet([step_ids]).holds(self.rows.step_ids)
        return self.rows[is_chosen & (self.rows.roles == Role.STEP)]

    def near(self, when: Intervals) -> "Samples":
        """Only the samples that overlap these intervals."""
        return replace(self, rows=self.rows[when.touched(self.rows.starts, self.rows.ends)])

    def sums_of(self, name: str | None) -> SampleRows:
        """A rolling session's sums for all the steps of one name."""
        is_named = np.asarray(pc.equal(self.sum_names, name or "").fill_null(False))
        return self.sums[is_named & (self.sums.roles == Role.STEP)]

    def during(self, when: Mapping[tuple[int, int], Intervals]) -> Profile:
        """The code that threads ran or waited in, given the intervals for each pid and tid."""
        found = self.profile(self.rows[np.arange(0)])
        for (pid, tid), intervals in when.items():
            rows = self.rows
            rows = rows[(rows.tids == tid) & (rows.pids == pid) & (rows.states != State.AWAITING)]
            # A thread that holds up several steps can have a row for each.
            flat = LaneIntervals.flattened(np.zeros(len(rows), np.int64), rows.starts, rows.ends)
            times_ns = intervals.covered(flat.starts, flat.ends)
            found += self.profile(replace(rows[flat.rows], times_ns=times_ns))
        return found


def read_samples(bundle: Bundle) -> Samples:
    """The result is false if the session has none. Under `aco run`, only timed steps count."""
    stacks = Stacks(bundle.table("stacks", ["stack_id", "functions", "files", "lines"]))
    details = ["tid", "step_id", "wants_gil", "stalled_ns", "weight_ns", "unhindered_ns", "cpu_ns"]
    rows = read_narrow(bundle, "stack_samples", [*_COLUMNS, *details], "timed")
    rows = with_columns(rows, wants_gil=rows["wants_gil"].cast(pa.int8()))
    sums = bundle.table("stack_rollups", [*_COLUMNS, "step_name", "total_ns"])
    (own, _), (summed, kept) = _as_arrays(rows, stacks), _as_arrays(sums, stacks)
    return Samples(stacks, own, summed, sums["step_name"].filter(kept))


def _as_arrays(table: pa.Table, stacks: Stacks) -> tuple[SampleRows, np.ndarray]:
    """The rows whose stack, state and role are known, and which rows those are."""
    starts, ends = integers(table, "start_ns"), integers(table, "end_ns")
    weights = integers(table, "total_ns" if "total_ns" in table.column_names else "weight_ns")
    rows = SampleRows(
        starts=starts,
        ends=ends,
        times_ns=np.where(weights == NULL, ends - starts, weights),
        stacks=stacks.find(integers(table, "stack_id")).astype(np.int32),
        states=_codes(table, "state", State),
        roles=_codes(table, "role", Role),
        holds_gil=np.asarray(table["holds_gil"].fill_null(False), bool),
        pids=integers(table, "pid"),
        wants_gil=integers(table, "wants_gil"),
        stalled_ns=integers(table, "stalled_ns"),
        unhindered_ns=integers(table, "unhindered_ns"),
        cpu_ns=integers(table, "cpu_ns"),
        tids=integers(table, "tid"),
        step_ids=integers(table, "step_id"),
    )
    kept = (rows.stacks >= 0) & (rows.states >= 0) & (rows.roles >= 0)
    kept &= (starts != NULL) & (ends != NULL) & (rows.times_ns >= 0)
    return rows if kept.all() else rows[kept], kept


def _codes(table: pa.Table, column: str, kinds: type[IntEnum]) -> np.ndarray:
    """The member of `kinds` that each row names, or -1."""
    values = table[column].combine_chunks()
    places = pc.index_in(values.dictionary, pa.array([kind.name.lower() for kind in kinds]))
    return np.asarray(places.cast(pa.int8()).take(values.indices).fill_null(-1))
