"""How long steps took."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.open_steps import OpenStep
from aco.analyze.gpu_time import GpuTime, GpuTimesByGroup, gpu_times_by_group
from aco.arrays.columns import in_phase, largest_first, narrow_durations_ns
from aco.arrays.grouped import Grouped, rounded
from aco.arrays.integers import NULL, integers

COLUMNS = ["name", "start_ns", "end_ns", "failed", "run", "phase"]


@dataclass(frozen=True)
class HostTime:
    """The durations of the steps of one name."""

    count: int
    median_ns: int | None
    mad_ns: int | None
    p99_ns: int | None
    failed: int
    # One for each process of `aco run`. Their spread is the measurement's real uncertainty.
    run_medians_ns: list[int]


@dataclass(frozen=True)
class Latency(GpuTime, HostTime):
    """The host and GPU times of the steps of one name."""


@dataclass(frozen=True, kw_only=True)
class Steps(Latency):
    """The figures of every step name.

    Those of the name with most total time are also at the top.
    """

    name: str | None
    by_name: dict[str, Latency]
    # The steps that had not ended, stuck ones first.
    open: list[OpenStep] = field(default_factory=list)


class RowsByName(Mapping[str, pa.Table]):
    """A table's rows in a group for each name, the name with most total time first.

    There may be tens of thousands of names. Work on all of them should use `groups`, and only work
    on a few should look their rows up.
    """

    def __init__(self, table: pa.Table, times_ns: np.ndarray) -> None:
        column = table["name"].combine_chunks()
        if column.null_count:
            column = column.cast(pa.string()).fill_null("").dictionary_encode()
        found = Grouped(column.indices.to_numpy(), len(column.dictionary))
        totals_ns = found.sums(times_ns)
        order = largest_first(column.dictionary, totals_ns)
        order = order[found.counts[order] > 0]
        self.table, self.groups, self.totals_ns = table, found.reordered(order), totals_ns[order]
        self.times_ns = times_ns
        self.names: list[str] = column.dictionary.take(order).to_pylist()

    @cached_property
    def numbers(self) -> dict[str, int]:
        """The group of each name."""
        return dict(zip(self.names, range(len(self.names)), strict=True))

    def __len__(self) -> int:
        return len(self.names)

    def __iter__(self) -> Iterator[str]:
        return iter(self.names)

    def __contains__(self, name: object) -> bool:
        return name in self.numbers

    def __getitem__(self, name: str) -> pa.Table:
        number = self.numbers[name]
        return self.table if len(self) == 1 else self.table.filter(self.groups.codes == number)

    def places(self, names: list[str]) -> np.ndarray:
        """The group of each of these names, or -1."""
        return np.array([self.numbers.get(name, -1) for name in names], np.int64)

    def totals(self, column: str) -> np.ndarray:
        """For each name, the sum of the column's known values, or NULL if it has none."""
        if self.table[column].null_count == self.table.num_rows:
            return np.full(len(self), NULL)
        values = self.table[column]
        values = values.cast(pa.int8()) if values.type == pa.bool_() else values
        is_known = self.groups.sums(np.asarray(values.is_valid())) > 0
        return np.where(is_known, self.groups.sums(values.fill_null(0).to_numpy()), NULL)


def timed_steps_by_name(steps: pa.Table) -> RowsByName:
    """Warm-up and profiled steps are left out."""
    timed = in_phase(steps, "timed")
    return RowsByName(timed, narrow_durations_ns(timed))


def measure_steps(steps: pa.Table) -> Steps:
    """`steps` also needs `gpu_time.STEP_COLUMNS`, and what `gpu_time.with_traced_times` adds."""
    timed = timed_steps_by_name(steps)
    return measure_names(timed, gpu_times_of_names(steps, timed)[0])


def gpu_times_of_names(steps: pa.Table, timed: RowsByName) -> tuple[GpuTimesByGroup, pa.Table]:
    """The GPU times of each name of the `timed` steps, and the steps that they are from."""
    rows, groups = timed.table, timed.groups
    if "traced_ns" in steps.column_names and steps["phase"].null_count < steps.num_rows:
        # `aco run` traces kernels in a process of its own, and times steps in the others.
        profiled = in_phase(steps, "profiled")
        codes = timed.places(profiled["name"].to_pylist())
        profiled, codes = profiled.filter(codes >= 0), codes[codes >= 0]
        unprofiled = ~np.isin(groups.codes, codes)
        rows = pa.concat_tables([profiled, rows.filter(unprofiled)])
        groups = Grouped(np.append(codes, groups.codes[unprofiled]), groups.count)
    return gpu_times_by_group(rows, groups), rows


def measure_names(timed: RowsByName, on_gpu: GpuTimesByGroup) -> Steps:
    if not timed:
        return Steps(0, None, None, None, 0, [], name=None, by_name={})
    groups, durations = timed.groups, timed.times_ns
    ranked = groups.ranked(durations)
    each = map(
        Latency,
        groups.counts.tolist(),
        *map(rounded, (ranked.percentiles(50), ranked.deviations(), ranked.percentiles(99))),
        groups.sums(np.asarray(pc.fill_null(timed.table["failed"], False))).tolist(),
        run_medians_ns(groups, integers(timed.table, "run"), durations),
        *on_gpu.figures(),
    )
    by_name = dict(zip(timed.names, each, strict=True))
    return Steps(**vars(by_name[timed.names[0]]), name=timed.names[0], by_name=by_name)


def run_medians_ns(groups: Grouped, runs: np.ndarray, times_ns: np.ndarray) -> list[list[int]]:
    """For each group, the median of each process of `aco run`."""
    in_run = runs >= 0
    by_run, owners, _ = groups[in_run].distinct(runs[in_run])
    return owners.lists(np.rint(by_run.medians(times_ns[in_run])).astype(np.int64))
