"""Each step's GPU time: from the work that it launched, or else from its timing events."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa

from aco.analyze.pace import REASONS
from aco.arrays.columns import by_text
from aco.arrays.grouped import Grouped, Ranked, rounded
from aco.arrays.ids import IdIndex
from aco.arrays.in_order import StartIndex
from aco.arrays.integers import (
    NULL,
    batches,
    groups,
    integers,
    narrow_integers,
    otherwise,
    with_columns,
)
from aco.arrays.intervals import Intervals, LaneIntervals, sums_within, union_by_lane
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.kinds import policy_of
from aco.store.narrow import read_narrow
from aco.store.schema import NODE_SOURCE

GpuTimeSource = Literal["kernels", "events"]

_TIMES = ["start_ns", "end_ns"]
STEP_COLUMNS = [
    *("step_id", "pid", "rank"),
    *("device_end_ns", "device_ns", "device_stride", "device_reason"),
]
WORK_COLUMNS = ["start_ns", "end_ns", "launch_ns", "step_id", "pid", "rank", "device"]
# A step's traced time is unknown if more than this share of its work may be missing from it.
_MOST_UNPLACED = 0.05
_MOST_LOST = 0.01
_WINDOW_ROWS = 1 << 18


@dataclass(frozen=True)
class GpuTime:
    """The GPU time of the steps of one name."""

    device_median_ns: int | None = None
    device_p99_ns: int | None = None
    # How many steps were timed.
    device_count: int = 0
    # Kernels give the time that the GPU was busy. Events also count the gaps between kernels.
    device_source: GpuTimeSource | None = None
    # Steps that may have used a GPU for an unknown time, by the keys of REASONS.
    device_untimed: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class GpuTimes:
    """The GPU time of each of some steps.

    A weight is how many steps that time represents: more than 1 if steps were sampled, and 0 if
    this one was not timed.
    """

    times_ns: np.ndarray
    weights: np.ndarray
    source: GpuTimeSource | None
    untimed: dict[str, int]

    def each_step_ns(self) -> np.ndarray:
        return np.repeat(self.times_ns, self.weights)


@dataclass(frozen=True, eq=False)
class GpuTimesByGroup:
    """As `GpuTimes`, for groups of steps. Each group has its own source and its own `untimed`."""

    groups: Grouped
    times_ns: np.ndarray
    weights: np.ndarray
    sources: list[GpuTimeSource | None]
    untimed: list[dict[str, int]]

    def each_step(self) -> np.ndarray:
        """The rows, each as many times as its weight."""
        rows = np.flatnonzero(self.weights > 0)
        return rows if self.weights.max(initial=0) < 2 else np.repeat(rows, self.weights[rows])

    @cached_property
    def ranked(self) -> Ranked:
        rows = self.each_step()
        return self.groups[rows].ranked(self.times_ns[rows])

    def figures(self) -> list[list[Any]]:
        """For each field of `GpuTime`, the value of each group."""
        counts = self.groups[self.weights > 0].counts
        times_ns = (rounded(self.ranked.percentiles(percent), counts > 0) for percent in (50, 99))
        return [*times_ns, counts.tolist(), self.sources, self.untimed]


def with_traced_times(bundle: Bundle, steps: pa.Table, kernels: pa.Table) -> pa.Table:
    """Add the columns `traced_ns` and `is_partly_traced` to the steps.

    `traced_ns` is the union of a step's kernels and copies. It is null unless all of those were
    traced.
    """
    if (is_node := by_text(kernels, "source", NODE_SOURCE.__eq__)).all() or not steps.num_rows:
        return steps
    on_device = kernels.select(WORK_COLUMNS).filter(~is_node) if is_node.any() else kernels
    tables = on_device, read_narrow(bundle, "copies", WORK_COLUMNS)
    pieces = [rows.select(WORK_COLUMNS)[own] for rows in tables for own in batches(rows.num_rows)]
    traced_ns = _union_by_step(pieces, narrow_integers(steps, "step_id"))
    has_work = (traced_ns > 0) & (integers(steps, "device_end_ns") != NULL)

    lost = sum(bundle.metadata.dropped.get("kernels", {}).values())
    unplaced_ns = _unplaced_ns(steps, _without_a_step(pieces))
    is_whole = unplaced_ns <= _MOST_UNPLACED * traced_ns
    is_whole &= _in_windows(bundle, steps) & (lost <= _MOST_LOST * kernels.num_rows)
    return with_columns(
        steps,
        traced_ns=np.where(has_work & is_whole, traced_ns, NULL),
        is_partly_traced=pa.array((traced_ns + unplaced_ns > 0) & ~(has_work & is_whole)),
    )


def _union_by_step(work: list[pa.Table], step_ids: np.ndarray) -> np.ndarray:
    """For each step, the time in which any of its work ran."""
    steps, index = IdIndex(step_ids), StartIndex()

    def read(number: int) -> LaneIntervals:
        owners = steps.rows_of(integers(work[number], "step_id"))
        starts, ends = (integers(work[number], column) for column in _TIMES)
        return LaneIntervals(owners, starts, ends, owners)[owners >= 0]

    for number, piece in enumerate(work):
        index.add(number, integers(piece, "start_ns"))
    totals_ns, reached_ns = np.zeros(len(step_ids), np.int64), np.full(len(step_ids), NULL)
    for own in index.windows(read, _WINDOW_ROWS):
        starts = np.maximum(own.starts, reached_ns[own.lanes])
        ends, owners = np.maximum(own.ends, starts), Grouped.of(own.lanes)
        rows = owners.any_of(own.lanes)
        totals_ns[rows] += union_by_lane(owners.codes, starts, ends, owners.count)
        reached_ns[rows] = owners.maxima(ends)
    return totals_ns


def _without_a_step(work: list[pa.Table]) -> pa.Table:
    """The work that has no step, but for what was already queued when the trace began."""
    wide = (conform("kernels", own, WORK_COLUMNS) for own in work if own["step_id"].null_count)
    kept = [own.filter(own["step_id"].is_null()) for own in wide]
    unplaced = pa.concat_tables([conform("kernels", pa.table({}), WORK_COLUMNS), *kept])
    if unplaced["launch_ns"].null_count == 0:
        return unplaced
    # What precedes a device's first work with a known launch was launched before the trace.
    firsts: dict[tuple[int, ...], int] = {}
    for own in work:
        own = own.filter(own["launch_ns"].is_valid())
        for device, rows in groups(integers(own, "rank"), integers(own, "device")).items():
            first_ns = int(integers(own, "start_ns")[rows].min())
            firsts[device] = min(firsts.get(device, first_ns), first_ns)
    starts, is_later = integers(unplaced, "start_ns"), np.ones(unplaced.num_rows, bool)
    for device, rows in groups(integers(unplaced, "rank"), integers(unplaced, "device")).items():
        is_later[rows] = starts[rows] >= firsts.get(device, NULL)
    return unplaced.filter(is_later)


def _unplaced_ns(steps: pa.Table, unplaced: pa.Table) -> np.ndarray:
    """For each step, the time of work that has no step but may have been launched during it."""
    totals = np.zeros(steps.num_rows, np.int64)
    if unplaced.num_rows == 0:
        return totals
    starts, ends = integers(steps, "start_ns"), integers(steps, "end_ns")
    device_ends = np.maximum(ends, integers(steps, "device_end_ns"))
    pids, ranks = integers(steps, "pid"), integers(steps, "rank")
    for (rank, pid), rows in groups(integers(unplaced, "rank"), integers(unplaced, "pid")).items():
        work = unplaced.take(rows)
        # Work without a launch often has no process either.
        own = (ranks == rank) & ((pids == pid) | (pid == NULL))
        launches, began = integers(work, "launch_ns"), integers(work, "start_ns")
        lengths, is_known = integers(work, "end_ns") - began, launches != NULL
        totals[own] += sums_within(launches[is_known], lengths[is_known], starts[own], ends[own])
        totals[own] += sums_within(
            began[~is_known], lengths[~is_known], starts[own], device_ends[own]
        )
    return totals


def _in_windows(bundle: Bundle, steps: pa.Table) -> np.ndarray:
    """Whether kernels were being traced throughout each step."""
    collector = bundle.metadata.collectors.get("kernels")
    is_inside = np.full(steps.num_rows, not (collector and collector.sampled))
    if is_inside.all():
        return is_inside
    windows = bundle.table("kernel_windows")
    starts, ends, pids = (integers(steps, column) for column in ("start_ns", "end_ns", "pid"))
    for (pid,), rows in groups(integers(windows, "pid")).items():
        traced = Intervals.union(*(integers(windows, key)[rows] for key in ("start_ns", "end_ns")))
        own = pids == pid
        is_inside[own] = traced.covered(starts[own], ends[own]) == (ends - starts)[own]
    return is_inside


def read_steps(bundle: Bundle, columns: list[str], kernels: pa.Table | None = None) -> pa.Table:
    """Read the steps with these columns and those that `gpu_times` needs, in narrow types.

    Pass the `kernels` if they have been read already.
    """
    steps = read_narrow(bundle, "steps", [*columns, *_TIMES, *STEP_COLUMNS])
    if steps.num_rows == 0:
        return steps
    if kernels is None:
        kernels = read_narrow(bundle, "kernels", [*WORK_COLUMNS, "source"])
    return with_traced_times(bundle, steps, kernels)


def gpu_times(steps: pa.Table) -> GpuTimes:
    """The GPU times of steps that share a name."""
    found = gpu_times_by_group(steps, Grouped.whole(steps.num_rows))
    return GpuTimes(found.times_ns, found.weights, found.sources[0], found.untimed[0])


def gpu_times_by_group(steps: pa.Table, groups: Grouped) -> GpuTimesByGroup:
    """The GPU times of each group's steps, from their kernels or from their timing events.

    The two sources differ in meaning, so they are never mixed in a group.
    """
    untimed = _reasons(steps, groups)
    if "traced_ns" not in steps.column_names and steps["device_ns"].null_count == steps.num_rows:
        # These take no memory, however many steps there are.
        nulls, zeros = (np.broadcast_to(own, steps.num_rows) for own in (NULL, 0))
        return GpuTimesByGroup(groups, nulls, zeros, [None] * groups.count, untimed)
    times_ns = integers(steps, "device_ns")
    weights = np.where(times_ns == NULL, 0, otherwise(integers(steps, "device_stride"), 1))
    timed = groups.sums(weights)
    sources = np.where(timed > 0, "events", np.array(None))
    if "traced_ns" in steps.column_names:
        traced_ns = integers(steps, "traced_ns")
        traced = groups.sums(traced_ns != NULL)
        # Kernels that were traced only in windows are few, and slowed by the tracer.
        by_kernels = (traced > 0) & (2 * traced >= timed)
        times_ns = np.where(by_kernels[groups.codes], traced_ns, times_ns)
        weights = np.where(by_kernels[groups.codes], traced_ns != NULL, weights)
        sources[by_kernels] = "kernels"
        partly = groups.sums(np.asarray(steps["is_partly_traced"])).tolist()
        untimed = [
            own
            if source == "events" or (own and not source)
            else ({"incomplete_trace": count} if count else {})
            for own, source, count in zip(untimed, sources, partly, strict=True)
        ]
    return GpuTimesByGroup(groups, times_ns, weights, sources.tolist(), untimed)


def _reasons(steps: pa.Table, groups: Grouped) -> list[dict[str, int]]:
    """How many of each group's steps give each reason for having no GPU time, commonest first."""
    found: list[dict[str, int]] = [{} for _ in range(groups.count)]
    if steps["device_reason"].null_count < steps.num_rows:
        reasons = steps["device_reason"].combine_chunks()
        owners, codes = groups.codes[np.asarray(reasons.is_valid())], reasons.indices.drop_null()
        pairs, texts = Grouped.of(owners, codes.to_numpy()), reasons.dictionary.to_pylist()
        columns = np.array([pairs.any_of(owners), pairs.any_of(codes.to_numpy()), pairs.counts])
        for owner, code, count in columns.T[np.argsort(-pairs.counts, kind="stable")].tolist():
            found[owner][texts[code]] = count
    return found


def explain_no_gpu_time(bundle: Bundle, found: GpuTime) -> str:
    if found.device_untimed:
        reason = next(iter(found.device_untimed))
        return REASONS.get(reason, reason)
    if bundle.metadata.settings.get("gpu_time") is False:
        return "the gpu_time setting is off"
    if policy_of(bundle.metadata.kind).imported:
        return "the input has no kernel times for any step"
    return "no step is known to have used a GPU"
