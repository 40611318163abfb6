"""The step figures of a session's entry. They come from the same functions as the summary's."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze import gpu_time, latency
from aco.analyze.like_steps import Sizes, read_sizes
from aco.analyze.pace import why_pace_is_unknown
from aco.analyze.rollups import merged_histogram, rollups_by_name, with_rollups
from aco.arrays.columns import durations_ns, total
from aco.arrays.histogram import Histogram, histogram_of
from aco.arrays.integers import NULL, groups, integers, with_columns
from aco.govern.traffic import MOST_ROWS_SHARE, as_text, traffic_of
from aco.store.bundle import Bundle
from aco.store.lake.entries import StepEntry

# The tables that give a step's GPU time where its kernels were traced.
TRACED_WORK = ("kernels", "copies", "kernel_windows")


def has_traced_work(bundle: Bundle) -> bool:
    ends = bundle.table("steps", ["device_end_ns"])["device_end_ns"]
    return bool(ends.null_count < len(ends))


def describe_steps(bundle: Bundle) -> list[StepEntry]:
    rows = bundle.table("steps", [*latency.COLUMNS, *gpu_time.STEP_COLUMNS, "items"])
    if rows["device_end_ns"].null_count < rows.num_rows:
        kernels = bundle.table("kernels", [*gpu_time.WORK_COLUMNS, "source"])
        rows = gpu_time.with_traced_times(bundle, rows, kernels)
    rollups = bundle.table("rollups")
    steps, _ = with_rollups(latency.measure_steps(rows), rollups)
    sizes, rows = read_sizes(bundle, rows), with_columns(rows, row=np.arange(rows.num_rows))
    timed, rolled_up = latency.timed_steps_by_name(rows), dict(rollups_by_name(rollups))
    # `aco run` traces kernels in a process of its own, and times steps in the others.
    profiled = rows.filter(pc.equal(rows["phase"], "profiled"))
    has_profile = profiled.num_rows and "traced_ns" in rows.column_names
    entries = []
    for name, figures in steps.by_name.items():
        if name in timed and timed[name].num_rows == figures.count:
            on_gpu = profiled.filter(pc.equal(profiled["name"], name)) if has_profile else None
            entries.append(_from_rows(name, figures, timed[name], on_gpu or timed[name]))
        else:
            entries.append(_from_rollups(name, figures, rolled_up[name]))
        if name in timed and timed[name].num_rows >= MOST_ROWS_SHARE * figures.count:
            entries[-1] = _with_traffic(
                entries[-1], timed[name], sizes[integers(timed[name], "row")]
            )
    return entries


def _with_traffic(entry: StepEntry, rows: pa.Table, sizes: Sizes) -> StepEntry:
    durations = durations_ns(rows)
    if (traffic := traffic_of(sizes, durations)) is None:
        return entry
    found = gpu_time.gpu_times(rows)
    timed, longer_ns = found.weights > 0, np.maximum(found.times_ns, durations)
    on_device = traffic_of(sizes[timed], longer_ns[timed]) if timed.any() else None
    return replace(entry, traffic=as_text(traffic), device_traffic=as_text(on_device))


def _from_rows(name: str, figures: latency.Latency, rows: pa.Table, on_gpu: pa.Table) -> StepEntry:
    durations = durations_ns(rows)
    found = gpu_time.gpu_times(on_gpu)
    gpu_ns, runs = found.each_step_ns(), np.repeat(integers(on_gpu, "run"), found.weights)
    host, device = histogram_of(durations), histogram_of(gpu_ns)
    return _entry(
        name,
        figures,
        items=total(rows, "items"),
        total_ns=int(durations.sum()),
        host=host,
        device=device,
        device_run_medians_ns=[
            round(np.median(gpu_ns[places]))
            for (run,), places in sorted(groups(runs).items())
            if run != NULL
        ],
    )


def _from_rollups(name: str, figures: latency.Latency, rollups: pa.Table) -> StepEntry:
    return _entry(
        name,
        figures,
        items=total(rollups, "items"),
        total_ns=total(rollups, "total_ns") or 0,
        host=merged_histogram(rollups),
        device=merged_histogram(rollups, "device_"),
        device_run_medians_ns=[],
    )


def _entry(
    name: str,
    figures: latency.Latency,
    *,
    items: int | None,
    total_ns: int,
    host: Histogram,
    device: Histogram,
    device_run_medians_ns: list[int],
) -> StepEntry:
    return StepEntry(
        name=name,
        count=figures.count,
        failed=figures.failed,
        items=items,
        total_ns=total_ns,
        median_ns=figures.median_ns,
        p99_ns=figures.p99_ns,
        buckets=host.buckets.tolist(),
        counts=host.counts.tolist(),
        run_medians_ns=figures.run_medians_ns,
        device_median_ns=figures.device_median_ns,
        device_p99_ns=figures.device_p99_ns,
        device_count=figures.device_count,
        device_source=figures.device_source,
        device_buckets=device.buckets.tolist(),
        device_counts=device.counts.tolist(),
        device_run_medians_ns=device_run_medians_ns,
        unknown_pace=why_pace_is_unknown(figures.device_untimed, figures.count),
    )
