"""A session's plots. Their size does not grow with the number of rows."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from aco.analyze.rollups import merged_histogram
from aco.analyze.telemetry import TEMPERATURES, SampledGpu
from aco.arrays.histogram import middle_ns
from aco.arrays.integers import NULL, groups, integers, stable_order
from aco.present.web.charts import BLUE, GREEN, ORANGE, PALETTE, RED, Axis, Chart, Curve, Guide
from aco.present.words.units import TIME_UNITS, unit_for

MOST_GPUS = 2 * len(PALETTE)
# With several columns, the largest reading is drawn.
_GPU_PANELS = {
    ("Busy", "%"): ("gpu_busy_pct",),
    ("Power", "W"): ("power_w",),
    ("Shader clock", "MHz"): ("sclk_mhz",),
    ("Hottest sensor", "°C"): TEMPERATURES,
}
_ACTIVITY_PANELS = {
    ("SMs active", "%"): ("sm_active_pct",),
    ("SM occupancy", "%"): ("sm_occupancy_pct",),
    ("Tensor cores active", "%"): ("tensor_active_pct",),
    ("DRAM bandwidth", "%"): ("dram_active_pct",),
    ("NVLink, busier direction", "GB/s"): ("nvlink_rx_bytes_per_s", "nvlink_tx_bytes_per_s"),
    ("PCIe, busier direction", "GB/s"): ("pcie_rx_bytes_per_s", "pcie_tx_bytes_per_s"),
}
_MOST_POINTS = 5000
_THINNED_GROUPS = 750
_MOST_BINS = 300
# The processes' samples are added up in at most this many intervals for each bin.
_MOST_PARTS = 1000
_PANEL_HEIGHT = 120


def _over_time(title: str, y: Axis, curves: list[Curve], mark_ns: int | None = None) -> Chart:
    """A chart over time. The curves' times and the incident's `mark_ns` count from the origin."""
    scale, unit = unit_for(max(float(np.asarray(own.x).max()) for own in curves), TIME_UNITS)
    curves = [replace(own, x=np.asarray(own.x) / scale) for own in curves]
    guides = [] if mark_ns is None else [Guide("the incident", x=mark_ns / scale, colour=RED)]
    return Chart(title, Axis(f"time into the session ({unit})"), y, curves, guides)


def latency_over_time(
    starts_ns: np.ndarray, durations: np.ndarray, origin_ns: int, mark_ns: int | None = None
) -> Chart:
    if (starts_ns[1:] < starts_ns[:-1]).any():
        durations, starts_ns = durations[stable_order(starts_ns)], np.sort(starts_ns)
    median = float(np.median(durations))
    scale, unit = unit_for(median, TIME_UNITS)
    if len(durations) <= _MOST_POINTS:
        curves = [Curve("a step", starts_ns - origin_ns, durations / scale, "dots")]
    else:
        # Thinning must not hide the slow steps, so each group shows its slowest.
        parts = np.array_split(durations, _THINNED_GROUPS)
        counts = np.array([*map(len, parts)])
        firsts = np.cumsum(counts) - counts
        slowest = firsts + [own.argmax() for own in parts]
        middles = starts_ns[firsts + counts // 2] - origin_ns
        medians = [np.median(own / scale) for own in parts]
        curves = [
            Curve(f"median of about {len(parts[0]):,} steps", middles, medians, "dots"),
            Curve(
                "slowest",
                starts_ns[slowest] - origin_ns,
                durations[slowest] / scale,
                "dots",
                ORANGE,
            ),
        ]
    is_wide = bool(durations.max() > 20 * median > 0)
    axis = Axis(unit, log=True) if is_wide else Axis(unit, low=0)
    return _over_time("Latency", axis, curves, mark_ns)


def latency_distribution(durations: np.ndarray, weights: np.ndarray | None = None) -> Chart:
    """A histogram of latency.

    With `weights`, each duration counts that often, and must be sorted.
    """
    if weights is None:
        low, median, p99 = np.percentile(durations, [0, 50, 99])
    else:
        ranks = np.array([0, 0.5, 0.99]) * weights.sum()
        low, median, p99 = durations[np.searchsorted(np.cumsum(weights), ranks)]
    scale, unit = unit_for(float(median), TIME_UNITS)
    high = max(min(durations.max(), p99 + (p99 - low) * 0.25), low + 1)
    # Bins narrower than a histogram's buckets would be empty by turns.
    bins = 50 if weights is None else min(50, max(int((durations <= high).sum()) // 2, 1))
    counts, edges = np.histogram(durations, bins, (low, high), weights=weights)
    beyond = int((len(durations) if weights is None else weights.sum()) - counts.sum())
    return Chart(
        "Distribution",
        Axis(f"latency ({unit})" + (f"; {beyond:,} slower not shown" if beyond else "")),
        Axis("steps", low=0, whole_numbers=True),
        [Curve("", edges / scale, counts, "bars")],
        [
            Guide("median", x=median / scale, colour=GREEN),
            Guide("P99", x=p99 / scale, colour=ORANGE),
        ],
    )


def rollup_plots(rollups: pa.Table, origin_ns: int, mark_ns: int | None = None) -> list[Chart]:
    """Latency over time and its distribution, from the roll-ups of one step name."""

    ends, whole = integers(rollups, "end_ns") - origin_ns, merged_histogram(rollups)
    scale, unit = unit_for(whole.percentile_ns(50) or 0, TIME_UNITS)
    periods = sorted(groups(ends // (np.ptp(ends) // _MOST_BINS + 1)).items())
    times = [ends[rows].max() for _, rows in periods]
    parts = [merged_histogram(rollups.take(rows)) for _, rows in periods]
    curves = [
        Curve(
            label,
            times,
            np.array([own.percentile_ns(at) for own in parts], float) / scale,
            "line",
            colour,
        )
        for label, at, colour in (("median", 50, BLUE), ("P99", 99, ORANGE))
    ]
    middles = middle_ns(whole.buckets)
    over_time = _over_time("Latency", Axis(unit, low=0), curves, mark_ns)
    return [over_time, latency_distribution(middles, whole.counts)]


def system_plots(samples: pa.Table, origin_ns: int) -> list[Chart]:
    """Plots of CPU, memory, switches and the host's load. The processes are added together."""
    starts, ends = samples["start_ns"].to_numpy(), samples["end_ns"].to_numpy()
    if samples.num_rows < 2 or ends.max() <= starts.min():
        return []
    count = max(int((ends.max() - starts.min()) / max(np.median(ends - starts), 1)), 2)
    bins = min(count, _MOST_BINS)
    # Parts of half a sample's length show each sample's own value, however the two are aligned.
    parts = min(-(-2 * count // bins), _MOST_PARTS) if count > bins else 1
    edges = np.linspace(0, ends.max() - starts.min(), bins * parts + 1)
    begin, finish = (starts - starts.min()).astype(float), (ends - starts.min()).astype(float)
    lengths = np.maximum(finish - begin, 1)

    def column(*names: str) -> np.ndarray:
        return np.asarray(sum(samples[name].to_numpy().astype(float) for name in names))

    def mean_sum(levels: np.ndarray) -> np.ndarray:
        """For each part of a bin, the mean over time of the processes' summed levels, or NaN."""
        known = ~np.isnan(levels)
        area = _area(begin[known], finish[known], levels[known], edges)
        covered = _area(begin[known], finish[known], np.ones(known.sum()), edges)
        return np.where(covered > 1, area / np.clip(covered, 1, np.diff(edges)), np.nan)

    def rate(*names: str) -> np.ndarray:
        return mean_sum(column(*names) / lengths)

    def host_share(name: str) -> np.ndarray:
        # Every process's row repeats the host's figures, so these are averaged, not added.
        whole = column("host_busy_ns", "host_idle_ns", "host_iowait_ns", "host_steal_ns")
        with np.errstate(invalid="ignore", divide="ignore"):
            return np.asarray(100 * mean_sum(column(name) / lengths) / mean_sum(whole / lengths))

    panels = {
        ("CPU", "cores"): {
            "running": rate("cpu_user_ns", "cpu_system_ns"),
            "waiting for a CPU": rate("run_queue_ns"),
        },
        ("Memory", "MB"): {"resident": mean_sum(column("rss_bytes")) / 1e6},
        ("Context switches", "a second"): {
            "voluntary": rate("voluntary_switches") * 1e9,
            "preempted": rate("involuntary_switches") * 1e9,
        },
        ("Whole machine", "% of CPU time"): {
            "busy": host_share("host_busy_ns"),
            "I/O wait": host_share("host_iowait_ns"),
            "stolen": host_share("host_steal_ns"),
        },
    }
    times_ns = edges[::parts] + float(starts.min() - origin_ns)
    drawn = []
    for (title, unit), levels in panels.items():
        curves = [
            _with_ranges(Curve(label, times_ns, (), "steps", colour), values.reshape(bins, parts))
            for (label, values), colour in zip(levels.items(), (BLUE, ORANGE, GREEN), strict=False)
            if not np.isnan(values).all()
        ]
        drawn += [small_chart(title, unit, curves)] if curves else []
    return drawn


def _with_ranges(curve: Curve, values: np.ndarray) -> Curve:
    """Give a curve the mean and range of each row of `values`, without their NaNs."""
    with np.errstate(invalid="ignore"):
        means = np.nansum(values, axis=1) / np.isfinite(values).sum(axis=1)
    return replace(curve, y=means, lows=np.fmin.reduce(values, 1), highs=np.fmax.reduce(values, 1))


def gpu_plots(gpus: list[SampledGpu], origin_ns: int) -> list[Chart]:
    return _gpu_panels(_GPU_PANELS, gpus, origin_ns)


def activity_plots(
    gpus: list[SampledGpu], counters: list[SampledGpu], origin_ns: int
) -> list[Chart]:
    """Plots of the GPUs' performance counters. Each GPU has its colour from `gpu_plots`."""
    if not counters:
        return []
    rows, none = {own.identity: own.rows for own in counters}, counters[0].rows[:0]
    gpus = [replace(gpu, rows=rows.get(gpu.identity, none)) for gpu in gpus]
    return _gpu_panels(_ACTIVITY_PANELS, gpus, origin_ns)


def _gpu_panels(
    panels: Mapping[tuple[str, str], tuple[str, ...]], gpus: list[SampledGpu], origin_ns: int
) -> list[Chart]:
    """A chart for each panel, with a line and a band for each GPU."""
    numbers = [gpu.device for gpu in gpus]
    labels = [gpu.label if numbers.count(gpu.device) > 1 else f"GPU {gpu.device}" for gpu in gpus]
    drawn = []
    for (title, unit), columns in panels.items():
        curves = []
        for number, gpu in enumerate(gpus[:MOST_GPUS]):
            values = np.fmax.reduce([gpu.rows[column].to_numpy() for column in columns])
            values = values / (1e9 if unit == "GB/s" else 1)
            if curve := thinned(integers(gpu.rows, "start_ns"), values, origin_ns):
                lap, colour = divmod(number, len(PALETTE))
                label = labels[number] + " (dashed)" * lap if len(gpus) > 1 else ""
                curve = replace(curve, label=label, colour=PALETTE[colour])
                curves.append(replace(curve, kind="dashes") if lap else curve)
        drawn += [small_chart(title, unit, curves)] if curves else []
    return drawn


def small_chart(title: str, unit: str, curves: list[Curve]) -> Chart:
    axis = Axis(unit, low=0, high=100 if unit == "%" else None)
    return replace(_over_time(title, axis, curves), height=_PANEL_HEIGHT)


def thinned(times: np.ndarray, values: np.ndarray, origin_ns: int) -> Curve | None:
    """A line through the mean of each bin's samples, with their range. It breaks at gaps."""
    known = np.flatnonzero((times != NULL) & ~np.isnan(values))
    known = known[np.argsort(times[known], kind="stable")]
    times, values = times[known] - origin_ns, values[known]
    if len(times) < 2 or np.ptp(times) == 0:
        return None
    width = np.ptp(times) // _MOST_BINS + 1
    _, firsts, counts = np.unique(times // width, return_index=True, return_counts=True)
    times = np.add.reduceat(times.astype(float), firsts) / counts
    gaps = np.flatnonzero(np.diff(times) > 5 * np.median(np.diff(times))) + 1
    sums, lows, highs = (own.reduceat(values, firsts) for own in (np.add, np.minimum, np.maximum))
    means, lows, highs = (np.insert(own, gaps, np.nan) for own in (sums / counts, lows, highs))
    return Curve("", np.insert(times, gaps, times[gaps]), means, lows=lows, highs=highs)


def _area(
    starts: np.ndarray, ends: np.ndarray, levels: np.ndarray, edges: np.ndarray
) -> np.ndarray:
    """Between each pair of edges, the integral of levels that each hold from start to end."""
    if len(starts) == 0:
        return np.zeros(len(edges) - 1)
    moments = np.concatenate([starts, ends])
    order = np.argsort(moments, kind="stable")
    level_after = np.cumsum(np.concatenate([levels, -levels])[order])
    integral = np.concatenate([[0], np.cumsum(level_after[:-1] * np.diff(moments[order]))])
    return np.asarray(np.diff(np.interp(edges, moments[order], integral)))
