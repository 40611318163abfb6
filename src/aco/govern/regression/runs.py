"""A session's step times, summarised for each process run. The tests compare runs, not steps."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze import gpu_time
from aco.analyze.latency import timed_steps_by_name
from aco.analyze.like_steps import STEP_COLUMNS, Sizes, read_sizes
from aco.analyze.rollups import merged_histogram
from aco.arrays.columns import durations_ns, in_phase
from aco.arrays.histogram import Histogram, bounds_ns
from aco.arrays.integers import NULL, groups, integers, with_columns
from aco.govern.traffic import MOST_ROWS_SHARE, Traffic, traffic_of
from aco.store.bundle import Bundle
from aco.store.kinds import policy_of
from aco.store.metadata import ENVIRONMENT_FILE

# The name of the one step that stands for a trace that marks none.
WHOLE_TRACE = "(whole trace)"
_POINTS_IN_BUCKET = 8
_BOOT_RESOLUTION_NS = 60 * 10**9


@dataclass(frozen=True)
class Latencies:
    count: int
    median_ns: float
    mad_ns: float
    p99_ns: float
    mean_ns: float


@dataclass(frozen=True)
class Run(Latencies):
    """The figures of one process run."""

    p10_ns: float
    # Identifies the process, which several sessions may each hold a stretch of.
    process: str | None = None
    failed: int = 0
    # Its steps by phase and size, if they have any.
    traffic: Traffic | None = None


@dataclass(frozen=True, eq=False)
class Durations:
    """The step times of one name in one run. Each value stands for `weights` steps, or for one."""

    values_ns: np.ndarray
    weights: np.ndarray | None = None
    process: str | None = None
    failed: int = 0
    # The same steps' GPU times, if they have any.
    device: "Durations | None" = None
    device_source: gpu_time.GpuTimeSource | None = None
    # How many steps may have used a GPU for an unknown time, by reason.
    untimed: Mapping[str, int] = field(default_factory=dict)
    traffic: Traffic | None = None


def measure(runs: Sequence[Durations]) -> Latencies:
    """The figures for the steps of all these runs together."""
    values = np.concatenate([run.values_ns for run in runs])
    weights = None
    if any(run.weights is not None for run in runs):
        weights = np.concatenate(
            [np.ones(len(own.values_ns)) if own.weights is None else own.weights for own in runs]
        )
    median = percentile(values, weights, 50)
    return Latencies(
        count=len(values) if weights is None else round(weights.sum()),
        median_ns=median,
        mad_ns=percentile(np.abs(values - median), weights, 50),
        p99_ns=percentile(values, weights, 99),
        mean_ns=float(values.mean() if weights is None else np.average(values, weights=weights)),
    )


def run_of(durations: Durations) -> Run:
    p10_ns = percentile(durations.values_ns, durations.weights, 10)
    return Run(
        **vars(measure([durations])),
        p10_ns=p10_ns,
        process=durations.process,
        failed=durations.failed,
        traffic=durations.traffic,
    )


def percentile(values: np.ndarray, weights: np.ndarray | None, percent: float) -> float:
    """A percentile of weighted values, or of plain ones if `weights` is None."""
    if weights is None:
        # As np.percentile, at a tenth of its cost for a run's few hundred steps.
        below, fraction = divmod((len(values) - 1) * percent / 100, 1)
        low, high = np.sort(values)[int(below) : int(below) + 2][[0, -1]].tolist()
        return float(low + (high - low) * fraction)
    order = np.argsort(values)
    middles = np.cumsum(weights[order]) - weights[order] / 2
    return float(np.interp(weights.sum() * percent / 100, middles, values[order]))


def durations_by_name(bundle: Bundle) -> dict[str, list[Durations]]:
    """The runs of each step name, the name with most total time first.

    Roll-ups count every step, so they are preferred to rows.
    """
    of_rows = dict(_from_rows(bundle))
    found = of_rows | _from_rollups(bundle, of_rows) or dict(_whole_trace(bundle))

    def total_ns(name: str) -> float:
        return sum(
            float(np.sum(run.values_ns * (1 if run.weights is None else run.weights)))
            for run in found[name]
        )

    return {name: found[name] for name in sorted(found, key=total_ns, reverse=True)}


def failed_outside(bundle: Bundle, by_name: Mapping[str, Sequence[Durations]]) -> dict[str, int]:
    """For each name, how many steps failed in runs that were left out for having no success."""
    rows = in_phase(bundle.table("steps", ["name", "failed", "phase"]), "timed")
    failed = pc.value_counts(rows.filter(rows["failed"])["name"].cast(pa.string())).to_pylist()
    outside = {
        own["values"]: own["counts"] - sum(run.failed for run in by_name.get(own["values"], []))
        for own in failed
    }
    return {name: count for name, count in outside.items() if count > 0}


def _from_rows(bundle: Bundle) -> Iterator[tuple[str, list[Durations]]]:
    columns = ["name", "start_ns", "end_ns", "failed", "pid", "rank", "run", "phase"]
    columns += STEP_COLUMNS
    process_of = _Processes(bundle)
    policy = policy_of(bundle.metadata.kind)
    waits = policy.steps_wait_for_gpu
    steps = bundle.table("steps", columns) if waits else gpu_time.read_steps(bundle, columns)
    all_sizes = read_sizes(bundle, steps)
    steps = with_columns(steps, row=np.arange(steps.num_rows))
    for name, rows in timed_steps_by_name(steps).items():
        durations, failed = durations_ns(rows), np.asarray(rows["failed"].fill_null(False))
        # The ranks of one job wait for each other, so they are one run.
        is_one_run = (integers(rows, "rank") != NULL) | policy.imported
        pids = np.where(is_one_run, NULL, integers(rows, "pid"))
        runs = []
        for (_, pid), own in sorted(groups(integers(rows, "run"), pids).items()):
            # A step that fails early must not pass for a fast one.
            kept = own[~failed[own]]
            if durations[kept].any():
                run = Durations(durations[kept], None, process_of(pid), len(own) - len(kept))
                sizes = all_sizes[integers(rows, "row")[kept]]
                run = replace(run, traffic=traffic_of(sizes, run.values_ns))
                runs.append(run if waits else _with_gpu_times(run, rows.take(kept), sizes))
        if runs:
            yield name, runs


def _with_gpu_times(run: Durations, steps: pa.Table, sizes: Sizes) -> Durations:
    found = gpu_time.gpu_times(steps)
    device = None
    if found.source:
        traffic = traffic_of(sizes[found.weights > 0], found.times_ns[found.weights > 0])
        device = Durations(found.each_step_ns(), process=run.process, traffic=traffic)
    return replace(run, device=device, device_source=found.source, untimed=found.untimed)


def _from_rollups(
    bundle: Bundle, of_rows: Mapping[str, Sequence[Durations]]
) -> dict[str, list[Durations]]:
    rollups, found = bundle.table("rollups"), defaultdict(list)
    if rollups.num_rows == 0:
        return {}
    names, process_of = rollups["name"].combine_chunks(), _Processes(bundle)
    codes = np.asarray(names.indices, np.int64)
    for (code, pid), own in sorted(groups(codes, integers(rollups, "pid")).items()):
        rows, name, process = rollups.take(own), names.dictionary[code].as_py(), process_of(pid)
        if run := _spread(merged_histogram(rows), process):
            device = _spread(merged_histogram(rows, "device_"), process)
            # Only a step's own row says why it has no GPU time, and what its size was.
            kept = next((own for own in of_rows.get(name, []) if own.process == process), None)
            if kept and len(kept.values_ns) >= MOST_ROWS_SHARE * measure([run]).count:
                run = replace(run, traffic=kept.traffic)
                if device and kept.device:
                    device = replace(device, traffic=kept.device.traffic)
            found[name].append(
                replace(
                    run,
                    failed=pc.sum(rows["failed"]).as_py() or 0,
                    device=device,
                    device_source="events" if device else None,
                    untimed=kept.untimed if kept else {},
                )
            )
    return dict(found)


def _spread(histogram: Histogram, process: str | None) -> Durations | None:
    """Turn a histogram into weighted values.

    Each count is spread over its bucket, so that a median moves smoothly and not in jumps of 1%.
    """
    if not histogram.count:
        return None
    lowest, highest = bounds_ns(histogram.buckets)
    places = (np.arange(_POINTS_IN_BUCKET) + 0.5) / _POINTS_IN_BUCKET
    values = lowest[:, None] + (highest - lowest)[:, None] * places
    weights = np.repeat(histogram.counts / _POINTS_IN_BUCKET, _POINTS_IN_BUCKET)
    return Durations(values.ravel(), weights, process)


def _whole_trace_ns(bundle: Bundle) -> int:
    """The time from the first kernel or span to the last, or else the statistics' total."""
    for table in ("kernels", "operators", "spans"):
        rows = in_phase(bundle.table(table, ["start_ns", "end_ns", "phase"]), "profiled")
        if rows.num_rows:
            return int(pc.max(rows["end_ns"]).as_py() - pc.min(rows["start_ns"]).as_py())
    listed: pa.Table = bundle.table("statistics")
    return pc.sum(listed.filter(pc.equal(listed["kind"], "kernel"))["total_ns"]).as_py() or 0


def _whole_trace(bundle: Bundle) -> Iterator[tuple[str, list[Durations]]]:
    if length_ns := _whole_trace_ns(bundle):
        yield WHOLE_TRACE, [Durations(np.array([length_ns]))]


class _Processes:
    """Identifies a process by a hash of its host, boot and pid, so a baseline reveals none."""

    def __init__(self, bundle: Bundle) -> None:
        metadata, policy = bundle.metadata, policy_of(bundle.metadata.kind)
        self._boot = None
        # Every process of `aco run` and `aco record` is new.
        if metadata.anchors and not (policy.made_by_command or policy.imported):
            environment = bundle.document(ENVIRONMENT_FILE) or {}
            anchor = metadata.anchors[0]
            booted = (anchor.wall_ns - anchor.session_ns) // _BOOT_RESOLUTION_NS
            self._boot = f"{(environment.get('host') or {}).get('name')} {booted}"

    def __call__(self, pid: int) -> str | None:
        if self._boot is None or pid == NULL:
            return None
        return hashlib.sha256(f"{self._boot} {pid}".encode(errors="replace")).hexdigest()[:12]
