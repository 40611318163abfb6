"""Each step's GPU time: from the work that it launched, or else from its timing events."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.pace import REASONS
from aco.arrays.columns import by_text
from aco.arrays.grouped import Grouped, Ranked, rounded
from aco.arrays.integers import NULL, groups, integers, otherwise, with_columns
from aco.arrays.intervals import Intervals, sums_within, union_by_lane
from aco.store.bundle import Bundle
from aco.store.kinds import policy_of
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
        return np.repeat(np.arange(len(self.weights)), self.weights)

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
    on_device = kernels.filter(~by_text(kernels, "source", NODE_SOURCE.__eq__))
    if not (on_device.num_rows and steps.num_rows):
        return steps
    work = pa.concat_tables([on_device.select(WORK_COLUMNS), bundle.table("copies", WORK_COLUMNS)])
    owners = pc.index_in(work["step_id"], steps["step_id"].combine_chunks(), skip_nulls=True)
    owners = owners.fill_null(-1).to_numpy()
    is_owned = owners >= 0
    starts, ends = (integers(work, column)[is_owned] for column in _TIMES)
    traced_ns = union_by_lane(owners[is_owned], starts, ends, steps.num_rows)
    has_work = (traced_ns > 0) & (integers(steps, "device_end_ns") != NULL)

    unplaced = work.filter((integers(work, "step_id") == NULL) & ~_is_from_before_the_trace(work))
    lost = sum(bundle.metadata.dropped.get("kernels", {}).values())
    unplaced_ns = _unplaced_ns(steps, unplaced)
    is_whole = unplaced_ns <= _MOST_UNPLACED * traced_ns
    is_whole &= _in_windows(bundle, steps) & (lost <= _MOST_LOST * kernels.num_rows)
    return with_columns(
        steps,
        traced_ns=np.where(has_work & is_whole, traced_ns, NULL),
        is_partly_traced=pa.array((traced_ns + unplaced_ns > 0) & ~(has_work & is_whole)),
    )


def _is_from_before_the_trace(work: pa.Table) -> np.ndarray:
    """Which work was already queued when the trace began, so that its launch is missing."""
    starts, has_launch = integers(work, "start_ns"), integers(work, "launch_ns") != NULL
    is_earlier = np.zeros(work.num_rows, bool)
    if has_launch.all():
        return is_earlier
    for rows in groups(integers(work, "rank"), integers(work, "device")).values():
        if len(launched := starts[rows][has_launch[rows]]):
            is_earlier[rows] = starts[rows] < launched.min()
    return is_earlier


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


def read_steps(bundle: Bundle, columns: list[str]) -> pa.Table:
    """Read the steps with these columns, and with those that `gpu_times` needs."""
    steps = bundle.table("steps", list(dict.fromkeys([*columns, *_TIMES, *STEP_COLUMNS])))
    if steps.num_rows == 0:
        return steps
    return with_traced_times(bundle, steps, bundle.table("kernels", [*WORK_COLUMNS, "source"]))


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
