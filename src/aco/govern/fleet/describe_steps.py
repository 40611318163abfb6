"""The step figures of a session's entry. They come from the same functions as the summary's."""

from typing import Any

import numpy as np
import pyarrow as pa

from aco.analyze import gpu_time, latency
from aco.analyze.latency import RowsByName
from aco.analyze.like_steps import read_sizes
from aco.analyze.pace import why_pace_is_unknown
from aco.analyze.rollups import merged_histograms, rollups_by_name, with_rollups
from aco.arrays.grouped import rounded
from aco.arrays.grouped_histograms import Histograms
from aco.arrays.histogram import bucket_of
from aco.arrays.integers import NULL, batches, integers
from aco.govern.traffic import MOST_ROWS_SHARE, as_text, traffic_of
from aco.store.bundle import Bundle
from aco.store.lake.entries import StepEntry
from aco.store.narrow import read_narrow

# The tables that give a step's GPU time where its kernels were traced.
TRACED_WORK = ("kernels", "copies", "kernel_windows")
# By name: its items, its total time, the buckets and counts of its host times and of its GPU times,
# and the median GPU time of each run.
_Spreads = dict[str, tuple[Any, ...]]


def has_traced_work(bundle: Bundle) -> bool:
    pieces = bundle.pieces("steps", ["device_end_ns"])
    return any(own["device_end_ns"].null_count < own.num_rows for own in pieces)


def describe_steps(bundle: Bundle) -> list[StepEntry]:
    rows = read_narrow(bundle, "steps", [*latency.COLUMNS, *gpu_time.STEP_COLUMNS, "items"])
    if rows["device_end_ns"].null_count < rows.num_rows:
        kernels = read_narrow(bundle, "kernels", [*gpu_time.WORK_COLUMNS, "source"])
        rows = gpu_time.with_traced_times(bundle, rows, kernels)
    rollups, timed = bundle.table("rollups"), latency.timed_steps_by_name(rows)
    on_gpu, gpu_rows = latency.gpu_times_of_names(rows, timed)
    exact = latency.measure_names(timed, on_gpu)
    steps, _ = with_rollups(exact, rollups)
    of_rows, traffic = _from_rows(timed, on_gpu, gpu_rows), _traffic(bundle, timed)
    of_rollups = {} if steps is exact else _from_rollups(rollups_by_name(rollups))
    entries = []
    for name, own in steps.by_name.items():
        kept = exact.by_name[name].count if name in exact.by_name else -1
        spread = (of_rows if kept == own.count else of_rollups)[name]
        items, total_ns, buckets, counts, *on_device = spread
        texts = traffic[name] if kept >= MOST_ROWS_SHARE * own.count else (None, None)
        entries.append(
            StepEntry(
                name=name,
                count=own.count,
                failed=own.failed,
                items=items,
                total_ns=total_ns,
                median_ns=own.median_ns,
                p99_ns=own.p99_ns,
                buckets=buckets,
                counts=counts,
                run_medians_ns=own.run_medians_ns,
                device_median_ns=own.device_median_ns,
                device_p99_ns=own.device_p99_ns,
                device_count=own.device_count,
                device_source=own.device_source,
                device_buckets=on_device[0],
                device_counts=on_device[1],
                device_run_medians_ns=on_device[2],
                unknown_pace=why_pace_is_unknown(own.device_untimed, own.count),
                traffic=texts[0],
                device_traffic=texts[1],
            )
        )
    return entries


def _traffic(bundle: Bundle, timed: RowsByName) -> dict[str, tuple[str | None, str | None]]:
    """Each name's cells as text: by host time, and by the longer of host time and GPU time."""
    sizes, durations = read_sizes(bundle, timed.table), timed.times_ns
    on_host = traffic_of(sizes, durations, timed.groups)
    found = gpu_time.gpu_times_by_group(timed.table, timed.groups)
    rows = np.flatnonzero(found.weights)
    longer_ns = np.maximum(found.times_ns[rows], durations[rows])
    on_device = traffic_of(sizes[rows], longer_ns, timed.groups[rows])
    texts = zip(map(as_text, on_host), map(as_text, on_device), strict=True)
    return dict(zip(timed.names, texts, strict=True))


def _from_rows(timed: RowsByName, on_gpu: gpu_time.GpuTimesByGroup, gpu_rows: pa.Table) -> _Spreads:
    rows = on_gpu.each_step()
    groups, gpu_ns = on_gpu.groups[rows], on_gpu.times_ns[rows]
    host = Histograms.summed(timed.groups, _buckets(timed.times_ns))
    medians_ns = latency.run_medians_ns(groups, integers(gpu_rows, "run")[rows], gpu_ns)
    return _spreads(timed, host, Histograms.summed(groups, _buckets(gpu_ns)), medians_ns)


def _buckets(times_ns: np.ndarray) -> np.ndarray:
    found = np.empty(len(times_ns), np.int16)
    for own in batches(len(found)):
        found[own] = bucket_of(times_ns[own])
    return found


def _from_rollups(rolled: RowsByName) -> _Spreads:
    host, device = (merged_histograms(rolled.table, rolled.groups, own) for own in ("", "device_"))
    return _spreads(rolled, host, device, [[] for _ in rolled])


def _spreads(
    named: RowsByName, host: Histograms, device: Histograms, device_runs_ns: list[list[int]]
) -> _Spreads:
    items = named.totals("items")
    totals = rounded(items, items != NULL), named.totals_ns.tolist()
    each = zip(*totals, *host.lists(), *device.lists(), device_runs_ns, strict=True)
    return dict(zip(named.names, each, strict=True))
