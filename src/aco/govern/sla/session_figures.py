"""Computing the figures that an SLA is checked against, from a session's tables."""

from collections import defaultdict
from dataclasses import asdict, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze import gpu_time, latency
from aco.analyze.open_ages import last_moment_ns, lost_steps, read_open_ages
from aco.analyze.pace import gpu_sets_pace, why_pace_is_unknown
from aco.analyze.rollups import merged_histogram
from aco.analyze.summary import Summary
from aco.analyze.telemetry import SampledGpu, sampled_gpus
from aco.arrays.columns import durations_ns, total
from aco.arrays.integers import NULL, groups, integers
from aco.govern.sla.evaluate import Figures
from aco.govern.sla.quantities import DERIVED
from aco.govern.sla.session_serving import serving_figures
from aco.store.bundle import Bundle
from aco.store.kinds import policy_of
from aco.store.metadata import RUNTIME_FILE

# The first start and last end of each run. Only `aco run` has more than one run.
RunPeriods = list[tuple[int, int]]
# An energy counter is read seldom, and moves in jumps.
_SHORTEST_COUNTER_NS = 10**9


def session_figures(bundle: Bundle, summary: Summary) -> list[Figures]:
    """The figures for each step name, or one set for the whole session if it has no steps."""
    waits = policy_of(bundle.metadata.kind).steps_wait_for_gpu
    columns = [*latency.COLUMNS, "items", "pid", "tid"]
    rows = bundle.table("steps", columns) if waits else gpu_time.read_steps(bundle, columns)
    steps, open_ages_ns = latency.timed_steps_by_name(rows), _open_ages_ns(bundle)
    rollups = bundle.table("rollups")
    system = bundle.table("system_events", ["pid", "rss_bytes"])
    gpus = sampled_gpus(bundle.table("gpu_events"), bundle.table("devices"))
    cases = (bundle.document(RUNTIME_FILE) or {}).get("cases", [])
    models = {case["name"]: case["model"] for case in cases}
    label = bundle.metadata.labels.get("model")

    serving, found = serving_figures(bundle), []
    names: list[Any] = [*steps, *rollups["name"].unique().to_pylist(), *open_ages_ns]
    for name in dict.fromkeys(names or [None]):
        figures, periods = Figures(), []
        rolled = rollups.filter(pc.equal(rollups["name"], name)) if name else rollups
        if (total(rolled, "count") or 0) > (steps[name].num_rows if name in steps else 0):
            figures, periods = _of_rollups(rolled), _run_periods(rolled)
        elif name in steps:
            figures, periods = _of_rows(steps[name]), _run_periods(steps[name])
            if not waits:
                figures, periods = _with_gpu_times(figures, periods, steps[name], bundle)
        if not waits and (measured := summary.steps.by_name.get(name)):
            unknown = why_pace_is_unknown(measured.device_untimed, measured.count)
            figures = replace(figures, unknown_pace=unknown)
        figures = replace(
            figures,
            open_ages_ns=open_ages_ns.get(name, ()),
            lost=lost_steps(bundle),
            model=models.get(name, label),
            step=name,
            serving=serving.get(name),
            window_ns=sum(end - start for start, end in periods) or None,
            memory_bytes=_peak_memory(system, steps.get(name) if name in models else None),
        )
        figures = _with_gpus(figures, gpus, periods)
        found.append(_with_derived(figures, summary, is_one_case=len(cases) < 2))
    return found


def uncounted_steps(bundle: Bundle) -> list[str]:
    """Warnings about steps that the figures leave out."""
    warnings = []
    if dropped := lost_steps(bundle):
        warnings.append(f"{dropped:,} steps were dropped from the recording, and are not checked")
    if bundle.metadata.status != "complete":
        warnings.append(f"the session is not complete ({bundle.metadata.status})")
    return warnings


def _open_ages_ns(bundle: Bundle) -> dict[str, list[int]]:
    """How long each step that never ended has been open, by name."""
    ages = defaultdict(list)
    for step in read_open_ages(bundle).to_pylist():
        ages[step["name"]].append(step["age_ns"])
    return dict(ages)


def _with_gpu_times(
    figures: Figures, periods: RunPeriods, steps: pa.Table, bundle: Bundle
) -> tuple[Figures, RunPeriods]:
    """Add the GPU times, and extend the period to when the GPU finished the last step's work."""
    found = gpu_time.gpu_times(steps)
    if found.source is None:
        return figures, periods
    times_ns, [(start_ns, end_ns)] = found.each_step_ns(), periods
    end_ns = max(end_ns, int(integers(steps, "device_end_ns").max()))
    host_ns = float(np.median(durations_ns(steps)))
    if found.source == "events" and gpu_sets_pace(float(np.median(times_ns)), host_ns):
        # One thread's steps run in turn on its stream. If it uses several, their sum is too long,
        # so the session's end bounds it.
        threads = groups(integers(steps, "pid"), integers(steps, "tid")).values()
        queued_ns = max(int(found.times_ns[own] @ found.weights[own]) for own in threads)
        end_ns = max(end_ns, min(start_ns + queued_ns, last_moment_ns(bundle) or end_ns))
    return replace(figures, device_latency=times_ns), [(start_ns, end_ns)]


def _of_rows(steps: pa.Table) -> Figures:
    durations = durations_ns(steps)
    return Figures(
        latency=durations,
        total_ns=int(durations.sum()),
        max_ns=int(durations.max()),
        failed=total(steps, "failed"),
        items=pc.sum(steps["items"].fill_null(1)).as_py(),
    )


def _of_rollups(rollups: pa.Table) -> Figures:
    device = merged_histogram(rollups, "device_")
    return Figures(
        latency=merged_histogram(rollups),
        device_latency=device if device.count else None,
        total_ns=total(rollups, "total_ns"),
        max_ns=pc.max(rollups["max_ns"]).as_py(),
        failed=total(rollups, "failed"),
        items=pc.sum(pc.coalesce(rollups["items"], rollups["count"])).as_py(),
    )


def _run_periods(rows: pa.Table) -> RunPeriods:
    starts, ends = integers(rows, "start_ns"), integers(rows, "end_ns")
    runs = groups(integers(rows, "run")).values()
    return [(int(starts[run].min()), int(ends[run].max())) for run in runs]


def _peak_memory(samples: pa.Table, own_steps: pa.Table | None) -> int | None:
    """The peak resident memory: of the processes that ran `own_steps`, if those are given.

    For a case of `aco run`, that leaves out the other cases and the profiled run.
    """
    if own_steps is not None:
        samples = samples.filter(pc.is_in(samples["pid"], pc.unique(own_steps["pid"])))
    peak: int | None = pc.max(samples["rss_bytes"]).as_py()
    return peak


def _with_gpus(figures: Figures, gpus: list[SampledGpu], periods: RunPeriods) -> Figures:
    samples = [_during(gpu.rows, periods) for gpu in gpus]
    peaks = [pc.max(rows["memory_used_bytes"]).as_py() for rows in samples]
    powers = [_mean_power_w(rows, use_counter=len(periods) < 2) for rows in samples]
    known = [power for power in powers if power is not None]
    energy_j = None
    if known and len(known) == len(powers) and figures.window_ns:
        energy_j = sum(known) * figures.window_ns / 1e9
    why = "the session has no GPU telemetry"
    if gpus:
        why = "a GPU has no reading of it" + " from while these steps ran" * bool(periods)
    missing = dict.fromkeys(("gpu_memory", "power", "energy_per_item"), why)
    if gpus and not periods:
        missing["energy_per_item"] = "there are no steps"
    return replace(
        figures,
        gpu_memory_bytes=max((peak for peak in peaks if peak is not None), default=None),
        power_w=max(known, default=None),
        energy_j=energy_j,
        missing=missing,
    )


def _during(samples: pa.Table, periods: RunPeriods) -> pa.Table:
    if not periods:
        return samples
    times = integers(samples, "start_ns")
    return samples.filter(np.any([(start <= times) & (times <= end) for start, end in periods], 0))


def _mean_power_w(samples: pa.Table, use_counter: bool) -> float | None:
    """The mean power. The energy counter is preferred, since it misses nothing between samples."""
    counted = samples.filter(pc.is_valid(samples["energy_j"])).sort_by("start_ns")
    times, joules = integers(counted, "start_ns"), counted["energy_j"].to_numpy()
    if use_counter and len(times) > 1 and NULL not in times:
        elapsed_ns, rises = int(times[-1] - times[0]), np.diff(joules)
        if elapsed_ns >= _SHORTEST_COUNTER_NS and rises.min() >= 0 and rises.sum() > 0:
            return float(rises.sum() * 1e9 / elapsed_ns)
    mean: float | None = pc.mean(samples["power_w"]).as_py()
    return mean


def _with_derived(figures: Figures, summary: Summary, is_one_case: bool) -> Figures:
    """Add the session's derived metrics, unless it has several cases, which they would mix."""
    reasons = summary.completeness.missing
    missing = {name: reasons.get(f"metrics.{name}", "it was not measured") for name in DERIVED}
    derived = asdict(summary.metrics)
    if not is_one_case:
        derived = {}
        missing = dict.fromkeys(DERIVED, "the session mixes several cases; run this one alone")
    missing["memory"] = reasons.get("system.peak_rss_bytes", "its processes were not sampled")
    missing["error_rate"] = "no step says whether it failed"
    return replace(figures, derived=derived, missing={**figures.missing, **missing})
