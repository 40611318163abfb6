"""A session's step times, summarised for each process run. The tests compare runs, not steps."""

import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import chain, compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze import gpu_time
from aco.analyze.latency import timed_steps_by_name
from aco.analyze.like_steps import STEP_COLUMNS, read_sizes
from aco.analyze.rollups import merged_histograms, rollups_by_name
from aco.arrays.grouped import Grouped, Ranked, sliced
from aco.arrays.grouped_histograms import Histograms
from aco.arrays.histogram import bounds_ns
from aco.arrays.integers import NULL, integers, narrow_integers, otherwise
from aco.govern.traffic import MOST_ROWS_SHARE, Traffic, traffic_of
from aco.store.bundle import Bundle
from aco.store.kinds import policy_of
from aco.store.metadata import ENVIRONMENT_FILE
from aco.store.narrow import pieces_in_phase, read_narrow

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


# Not frozen, which takes several times as long to make, since each name has one for each run.
@dataclass(eq=False, slots=True)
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


# The values of `Latencies`.
Figures = tuple[int, float, float, float, float]
_RunsByName = dict[str, list[Durations]]


def measure_each(sets: Sequence[Sequence[Durations]]) -> list[tuple[Figures, float]]:
    """For each set of runs, the figures of all its steps, and their P10."""
    is_weighted = np.array([any(run.weights is not None for run in own) for own in sets], bool)
    found = np.empty((len(sets), 6), object)
    for chosen, measure in ((~is_weighted, _of_values), (is_weighted, _of_weighted_values)):
        if own := [*compress(sets, chosen)]:
            runs = [*chain.from_iterable(own)]
            ends = np.cumsum([0, *(len(run.values_ns) for run in runs)])
            bounds = ends[np.cumsum([0, *map(len, own)])]
            columns = measure(np.concatenate([run.values_ns for run in runs]), bounds, runs)
            for column, values in enumerate(columns):
                found[chosen, column] = values
    *figures, p10_ns = found.T.tolist()
    return [*zip(zip(*figures, strict=True), p10_ns, strict=True)]


def _of_values(values: np.ndarray, bounds: np.ndarray, _: object) -> list[np.ndarray]:
    counts = np.diff(bounds)
    means = np.add.reduceat(values, bounds[:-1], dtype=float) / counts
    ranked = Ranked.sorting(values, bounds)
    median, p99, p10 = map(ranked.percentiles, (50, 99, 10))
    return [counts, median, ranked.deviations(), p99, means, p10]


def _of_weighted_values(
    values: np.ndarray, bounds: np.ndarray, runs: Sequence[Durations]
) -> list[np.ndarray]:
    groups = Grouped(np.repeat(np.arange(len(bounds) - 1), np.diff(bounds)), len(bounds) - 1)
    weights = np.concatenate(
        [np.ones(len(run.values_ns)) if run.weights is None else run.weights for run in runs]
    )
    median, p99, p10 = groups.weighted_percentiles(values, weights, 50, 99, 10)
    [mad] = groups.weighted_percentiles(np.abs(values - median[groups.codes]), weights, 50)
    counts = groups.sums(weights)
    means = groups.sums(values * weights) / counts
    return [np.rint(counts).astype(np.int64), median, mad, p99, means, p10]


def runs_of(durations: Sequence[Durations]) -> list[Run]:
    each = zip(measure_each([[own] for own in durations]), durations, strict=True)
    return [
        Run(*figures, p10_ns, own.process, own.failed, own.traffic)
        for (figures, p10_ns), own in each
    ]


def durations_by_name(bundle: Bundle) -> dict[str, list[Durations]]:
    """The runs of each step name, the name with most total time first.

    Roll-ups count every step, so they are preferred to rows.
    """
    of_rows, totals_ns = _from_rows(bundle)
    of_rollups, rolled_ns = _from_rollups(bundle, of_rows)
    found, totals_ns = of_rows | of_rollups, totals_ns | rolled_ns
    order = sorted(found, key=totals_ns.__getitem__, reverse=True)
    return {name: found[name] for name in order} or dict(_whole_trace(bundle))


def failed_outside(bundle: Bundle, by_name: Mapping[str, Sequence[Durations]]) -> dict[str, int]:
    """For each name, how many steps failed in runs that were left out for having no success."""
    rows = read_narrow(bundle, "steps", ["name", "failed"], "timed")
    failed = pc.value_counts(rows.filter(rows["failed"])["name"].cast(pa.string())).to_pylist()
    outside = {
        own["values"]: own["counts"] - sum(run.failed for run in by_name.get(own["values"], []))
        for own in failed
    }
    return {name: count for name, count in outside.items() if count > 0}


def _from_rows(bundle: Bundle) -> tuple[_RunsByName, dict[str, float]]:
    """Each name's runs, and their total time."""
    columns = ["name", "start_ns", "end_ns", "failed", "pid", "rank", "run", "phase"]
    columns += STEP_COLUMNS
    policy = policy_of(bundle.metadata.kind)
    waits = policy.steps_wait_for_gpu
    timed = timed_steps_by_name(
        read_narrow(bundle, "steps", columns) if waits else gpu_time.read_steps(bundle, columns)
    )
    steps, durations = timed.table.drop_columns(["start_ns", "end_ns"]), timed.times_ns
    texts, by_name = timed.names, timed.groups
    del timed
    runs, names, pids = _by_run(steps, by_name, policy.imported)
    # A step that fails early must not pass for a fast one.
    failed = np.asarray(steps["failed"].fill_null(False))
    failures = runs.sums(failed).tolist()
    if any(failures):
        steps, runs = steps.filter(~failed), runs[~failed]
        durations = durations[~failed]
    sizes = read_sizes(bundle, steps)
    processes, traffics = _Processes(bundle).of(pids), traffic_of(sizes, durations, runs)
    each = zip(runs.split(durations), processes, failures, traffics, strict=True)
    found = [
        Durations(own, None, process, count, traffic=traffic)
        for own, process, count, traffic in each
    ]
    if not waits:
        on_gpu = gpu_time.gpu_times_by_group(steps, runs)
        rows, repeated = np.flatnonzero(on_gpu.weights), on_gpu.each_step()
        traffics = traffic_of(sizes[rows], on_gpu.times_ns[rows], runs[rows])
        times_ns = runs[repeated].split(on_gpu.times_ns[repeated])
        for run, source, untimed, own, traffic in zip(
            found, on_gpu.sources, on_gpu.untimed, times_ns, traffics, strict=True
        ):
            run.device_source, run.untimed = source, untimed
            run.device = Durations(own, process=run.process, traffic=traffic) if source else None
    return _by_name(texts, names, found, runs.sums(durations != 0) > 0, runs.sums(durations))


def _by_run(
    steps: pa.Table, by_name: Grouped, is_import: bool
) -> tuple[Grouped, Grouped, np.ndarray]:
    """The steps by name and run, those runs by name, and the pid of each run."""
    # The ranks of one job wait for each other, so they are one run.
    is_one_run = (integers(steps, "rank") != NULL) | is_import
    pids = narrow_integers(steps, "pid")
    if is_one_run.any():
        pids = np.where(is_one_run, NULL, pids.astype(np.int64))
    by_run, names_of_runs, _ = by_name.distinct(integers(steps, "run"))
    runs, owners, pids = by_run.distinct(pids)
    return runs, Grouped(names_of_runs.codes[owners.codes], by_name.count), pids


def _from_rollups(bundle: Bundle, of_rows: _RunsByName) -> tuple[_RunsByName, dict[str, float]]:
    if (rollups := bundle.table("rollups")).num_rows == 0:
        return {}, {}
    rolled = rollups_by_name(rollups)
    runs, names, pids = rolled.groups.distinct(integers(rollups, "pid"))
    host, device = (merged_histograms(rollups, runs, prefix) for prefix in ("", "device_"))
    processes = _Processes(bundle).of(pids)
    found, totals_ns = _spread(host, processes)
    failures = runs.sums(otherwise(integers(rollups, "failed"), 0))
    columns = (column.tolist() for column in (names.codes, host.totals, failures))
    for run, on_device, code, count, failed in zip(
        found, _spread(device, processes)[0], *columns, strict=True
    ):
        run.failed = failed
        if len(on_device.values_ns):
            run.device, run.device_source = on_device, "events"
        # Only a step's own row says why it has no GPU time, and what its size was.
        alike = (own for own in of_rows.get(rolled.names[code], []) if own.process == run.process)
        if kept := next(alike, None):
            run.untimed = kept.untimed
            if len(kept.values_ns) >= MOST_ROWS_SHARE * count:
                run.traffic, on_device.traffic = kept.traffic, kept.device and kept.device.traffic
    return _by_name(rolled.names, names, found, host.totals > 0, totals_ns)


def _by_name(
    names: list[str], groups: Grouped, runs: list[Durations], kept: np.ndarray, times_ns: np.ndarray
) -> tuple[_RunsByName, dict[str, float]]:
    """The `kept` runs of each name, and their time. `groups` has the name of each run, in order."""
    each = sliced([*compress(runs, kept)], groups[kept].bounds)
    found = {name: own for name, own in zip(names, each, strict=True) if own}
    totals = zip(names, groups.sums(times_ns).tolist(), strict=True)
    return found, dict(compress(totals, each))


def _spread(
    histograms: Histograms, processes: list[str | None]
) -> tuple[list[Durations], np.ndarray]:
    """Turn each histogram into weighted values. Also returns the total time of each.

    Each count is spread over its bucket, so that a median moves smoothly and not in jumps of 1%.
    """
    lowest, highest = bounds_ns(histograms.buckets)
    places = (np.arange(_POINTS_IN_BUCKET) + 0.5) / _POINTS_IN_BUCKET
    values = lowest[:, None] + (highest - lowest)[:, None] * places
    weights = np.repeat(histograms.counts / _POINTS_IN_BUCKET, _POINTS_IN_BUCKET)
    bounds = histograms.groups.bounds * _POINTS_IN_BUCKET
    each = map(Durations, sliced(values.ravel(), bounds), sliced(weights, bounds), processes)
    return list(each), histograms.groups.sums(values.mean(axis=1) * histograms.counts)


def _whole_trace_ns(bundle: Bundle) -> int:
    """The time from the first kernel or span to the last, or else the statistics' total."""
    for table in ("kernels", "operators", "spans"):
        pieces = pieces_in_phase(bundle, table, ["start_ns", "end_ns"], "profiled")
        bounds = [(pc.min(own[0]).as_py(), pc.max(own[1]).as_py()) for own in pieces if own]
        if bounds:
            return int(max(last for _, last in bounds) - min(first for first, _ in bounds))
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

    def of(self, pids: np.ndarray) -> list[str | None]:
        known = {pid: self._hash(pid) for pid in set(pids.tolist())}
        return [*map(known.__getitem__, pids.tolist())]

    def _hash(self, pid: int) -> str | None:
        if self._boot is None or pid == NULL:
            return None
        return hashlib.sha256(f"{self._boot} {pid}".encode(errors="replace")).hexdigest()[:12]
