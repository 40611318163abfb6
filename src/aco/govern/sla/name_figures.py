"""The figures of a session's steps that an SLA is checked against, with an entry for each name."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
import pyarrow.compute as pc

from aco.analyze.gpu_time import gpu_times_by_group
from aco.analyze.latency import RowsByName
from aco.analyze.open_ages import last_moment_ns
from aco.analyze.pace import LONGER
from aco.analyze.rollups import merged_histograms
from aco.arrays.grouped import Grouped, Ranked
from aco.arrays.grouped_histograms import Histograms
from aco.arrays.histogram import Histogram, bounds_ns, middle_ns
from aco.arrays.integers import NULL, integers, otherwise
from aco.govern.sla.evaluate import Figures
from aco.store.bundle import Bundle

# The first start and last end of each run. Only `aco run` has more than one run.
RunPeriods = list[tuple[int, int]]


@dataclass(frozen=True, eq=False)
class Times:
    """The host times or the GPU times of each name: every step's, or histograms of them."""

    spread: Ranked | Histograms
    counts: np.ndarray
    totals_ns: np.ndarray
    # 0 where it is not known, or is simply the last of `spread`.
    max_ns: np.ndarray

    @classmethod
    def of_steps(cls, groups: Grouped, times_ns: np.ndarray) -> Self:
        return cls(groups.ranked(times_ns), groups.counts, groups.sums(times_ns), 0 * groups.counts)

    def __getitem__(self, name: int) -> Histogram | np.ndarray:
        if isinstance(self.spread, Histograms):
            return self.spread[name]
        return self.spread.values[slice(*self.spread.bounds[name : name + 2])].astype(np.int64)

    def percentiles_ns(self, percent: float) -> np.ndarray:
        if isinstance(self.spread, Ranked):
            return np.asarray(np.rint(self.spread.percentiles(percent)).astype(np.int64))
        middles = self.spread.percentiles_ns(percent)
        return np.where(self.max_ns > 0, np.minimum(middles, self.max_ns), middles)

    def count_over(self, limit_ns: float) -> np.ndarray:
        """How many of each name's steps surely took longer."""
        if isinstance(own := self.spread, Ranked):
            return np.diff(np.searchsorted(np.flatnonzero(own.values > limit_ns), own.bounds))
        return own.groups.sums(own.counts * (bounds_ns(own.buckets)[0] > limit_ns))


@dataclass(frozen=True, eq=False)
class NameFigures:
    named: RowsByName
    host: Times
    device: Times
    # NULL where no step says whether it failed.
    failed: np.ndarray
    items: np.ndarray
    # The name, the first start and the last end of each run.
    runs: Grouped
    starts_ns: np.ndarray
    ends_ns: np.ndarray

    @cached_property
    def windows_ns(self) -> np.ndarray:
        return self.runs.sums(self.ends_ns - self.starts_ns)

    def of(self, name: int) -> tuple[Figures, RunPeriods]:
        figures = Figures(
            latency=self.host[name],
            device_latency=self.device[name] if self.device.counts[name] else None,
            total_ns=int(self.host.totals_ns[name]),
            max_ns=int(self.host.max_ns[name]) or None,
            failed=None if self.failed[name] == NULL else int(self.failed[name]),
            items=int(self.items[name]),
        )
        rows = self.runs.rows(name)
        periods = zip(self.starts_ns[rows].tolist(), self.ends_ns[rows].tolist(), strict=True)
        return figures, list(periods)


def figures_of_steps(bundle: Bundle, timed: RowsByName, with_gpu: bool) -> NameFigures:
    steps, groups = timed.table, timed.groups
    host = Times.of_steps(groups, timed.times_ns)
    device = Times.of_steps(groups[np.arange(0)], np.arange(0))
    runs, starts_ns, ends_ns = _periods(timed)
    if with_gpu and any((found := gpu_times_by_group(steps, groups)).sources):
        rows = found.each_step()
        device = Times.of_steps(groups[rows], found.times_ns[rows])
        # The period lasts until the GPU has finished the last step's work.
        done_ns = np.where(device.counts > 0, groups.maxima(integers(steps, "device_end_ns")), NULL)
        ends_ns = np.maximum(ends_ns, done_ns[runs.codes])
        is_queued = np.array(found.sources) == "events"
        is_queued &= device.percentiles_ns(50) > LONGER * host.percentiles_ns(50)
        if is_queued.any():
            # One thread's steps run in turn on its stream. If it uses several, their sum is too
            # long, so the session's end bounds it.
            threads = Grouped.of(groups.codes, integers(steps, "pid"), integers(steps, "tid"))
            owners = Grouped(threads.any_of(groups.codes), groups.count)
            queued_ns = owners.maxima(threads[rows].sums(found.times_ns[rows])) * is_queued
            last_ns = last_moment_ns(bundle) or ends_ns
            ends_ns = np.maximum(ends_ns, np.minimum(starts_ns + queued_ns[runs.codes], last_ns))
    items = groups.sums(steps["items"].fill_null(1).to_numpy())
    return NameFigures(timed, host, device, timed.totals("failed"), items, runs, starts_ns, ends_ns)


def figures_of_rollups(rolled: RowsByName) -> NameFigures:
    rollups, groups = rolled.table, rolled.groups
    on_host, on_gpu = (merged_histograms(rollups, groups, prefix) for prefix in ("", "device_"))
    max_ns = groups.maxima(otherwise(integers(rollups, "max_ns"), 0))
    gpu_ns = on_gpu.groups.sums(middle_ns(on_gpu.buckets) * on_gpu.counts)
    items = pc.coalesce(rollups["items"], rollups["count"], 0).to_numpy()
    return NameFigures(
        rolled,
        Times(on_host, on_host.totals, rolled.totals_ns, max_ns),
        Times(on_gpu, on_gpu.totals, gpu_ns, 0 * max_ns),
        rolled.totals("failed"),
        groups.sums(items),
        *_periods(rolled),
    )


def _periods(named: RowsByName) -> tuple[Grouped, np.ndarray, np.ndarray]:
    runs, owners, _ = named.groups.distinct(integers(named.table, "run"))
    starts, ends = integers(named.table, "start_ns"), integers(named.table, "end_ns")
    return owners, runs.minima(starts), runs.maxima(ends)
