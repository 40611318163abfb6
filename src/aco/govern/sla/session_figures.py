"""Computing the figures that an SLA is checked against, from a session's tables."""

from collections import defaultdict
from dataclasses import asdict, replace
from functools import cached_property, lru_cache
from itertools import compress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze import gpu_time, latency
from aco.analyze.open_ages import lost_steps, read_open_ages
from aco.analyze.pace import why_pace_is_unknown
from aco.analyze.rollups import rollups_by_name
from aco.analyze.summary import Summary
from aco.analyze.telemetry import SampledGpu, sampled_gpus
from aco.arrays.integers import NULL, integers, looked_up, otherwise
from aco.govern.sla.evaluate import Figures
from aco.govern.sla.name_figures import (
    NameFigures,
    RunPeriods,
    figures_of_rollups,
    figures_of_steps,
)
from aco.govern.sla.quantities import DERIVED, is_of_requests
from aco.govern.sla.session_serving import RequestsByName
from aco.store.bundle import Bundle
from aco.store.kinds import policy_of
from aco.store.metadata import RUNTIME_FILE
from aco.store.narrow import read_narrow

GPU_METRICS = ("gpu_memory", "power", "energy_per_item")
# An energy counter is read seldom, and moves in jumps.
_SHORTEST_COUNTER_NS = 10**9


class SessionFigures:
    """The figures for each step name, or under the name None for a session without steps."""

    def __init__(self, bundle: Bundle, summary: Summary) -> None:
        self._bundle, self._summary, self._lost = bundle, summary, lost_steps(bundle)
        self._waits = policy_of(bundle.metadata.kind).steps_wait_for_gpu
        columns = [*latency.COLUMNS, "items", "pid", "tid"]
        rows = (
            read_narrow(bundle, "steps", columns)
            if self._waits
            else gpu_time.read_steps(bundle, columns)
        )
        timed, rolled = latency.timed_steps_by_name(rows), rollups_by_name(bundle.table("rollups"))
        self._of_steps = figures_of_steps(bundle, timed, with_gpu=not self._waits)
        self._of_rollups = figures_of_rollups(rolled)
        self._open_ages_ns = _open_ages_ns(bundle)
        self._system = bundle.table("system_events", ["pid", "rss_bytes"])
        self._cases = (bundle.document(RUNTIME_FILE) or {}).get("cases", [])
        self._models = {case["name"]: case["model"] for case in self._cases}
        self.gpus = sampled_gpus(bundle.table("gpu_events"), bundle.table("devices"))
        names = list(dict.fromkeys([*timed, *rolled, *self._open_ages_ns]))
        self.names: list[str | None] = [*names] or [None]
        kept = otherwise(looked_up(timed.groups.counts, timed.places(rolled.names)), 0)
        self._rolled_up = {*compress(rolled.names, rolled.totals("count") > kept)}
        self._remembered = lru_cache(self._figures)

    @property
    def sources(self) -> np.ndarray:
        """A number for each name. Names share one if they share a model and a `plain_source`."""
        numbers: dict[tuple[str | None, NameFigures | None], int] = {}
        keys = zip(map(self.model_of, self.names), map(self.plain_source, self.names), strict=True)
        return np.array([numbers.setdefault(key, len(numbers)) for key in keys])

    def plain_source(self, name: str | None) -> NameFigures | None:
        """What holds the name's figures, if nothing but its own ended steps bears on them."""
        if self._lost or name in self._open_ages_ns or name in self._models:
            return None
        return self._source(name)

    def _source(self, name: str | None) -> NameFigures | None:
        if name in self._rolled_up:
            return self._of_rollups
        return self._of_steps if name in self._of_steps.named else None

    def model_of(self, name: str | None) -> str | None:
        model: str | None = self._models.get(name, self._bundle.metadata.labels.get("model"))
        return model

    def gives_tokens(self, name: str | None) -> bool:
        return name in self.requests

    def unknown_pace(self, name: str | None) -> str | None:
        own = None if self._waits or name is None else self._summary.steps.by_name.get(name)
        return why_pace_is_unknown(own.device_untimed, own.count) if own else None

    def why_missing(self, metric: str) -> str:
        return self._shared.missing.get(metric, "it was not measured")

    def of(self, name: str | None, metric: str) -> Figures:
        """The name's figures, as far as a limit on that metric needs them."""
        return self._remembered(name, is_of_requests(metric), metric in GPU_METRICS)

    def _figures(self, name: str | None, with_requests: bool, with_gpus: bool) -> Figures:
        source, timed = self._source(name), self._of_steps.named
        figures, periods = (
            source.of(source.named.numbers[name])
            if source and name is not None
            else (Figures(), [])
        )
        memory_bytes = self._shared.memory_bytes
        if name in self._models:
            memory_bytes = _peak_memory(self._system, timed.get(name or ""))
        figures = replace(
            figures,
            model=self.model_of(name),
            step=name,
            unknown_pace=self.unknown_pace(name),
            open_ages_ns=self._open_ages_ns.get(name, ()),
            lost=self._lost,
            serving=self.requests.figures(name) if with_requests else None,
            window_ns=sum(end - start for start, end in periods) or None,
            memory_bytes=memory_bytes,
            derived=self._shared.derived,
            missing=self._shared.missing,
        )
        return _with_gpus(figures, self.gpus, periods) if with_gpus else figures

    @cached_property
    def requests(self) -> RequestsByName:
        return RequestsByName(self._bundle)

    @cached_property
    def _shared(self) -> Figures:
        figures = Figures(memory_bytes=_peak_memory(self._system, None))
        return _with_derived(figures, self._summary, is_one_case=len(self._cases) < 2)


def uncounted_steps(bundle: Bundle) -> list[str]:
    """Warnings about steps that the figures leave out."""
    warnings = []
    if dropped := lost_steps(bundle):
        warnings.append(f"{dropped:,} steps were dropped from the recording, and are not checked")
    if bundle.metadata.status != "complete":
        warnings.append(f"the session is not complete ({bundle.metadata.status})")
    return warnings


def _open_ages_ns(bundle: Bundle) -> dict[str | None, list[int]]:
    """How long each step that never ended has been open, by name."""
    ages = defaultdict(list)
    for step in read_open_ages(bundle).to_pylist():
        ages[step["name"]].append(step["age_ns"])
    return dict(ages)


def _peak_memory(samples: pa.Table, own_steps: pa.Table | None) -> int | None:
    """The peak resident memory: of the processes that ran `own_steps`, if those are given.

    For a case of `aco run`, that leaves out the other cases and the profiled run.
    """
    if own_steps is not None:
        samples = samples.filter(
            pc.is_in(samples["pid"], pc.unique(own_steps["pid"]).cast(pa.int64()))
        )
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
    missing = dict.fromkeys(GPU_METRICS, why)
    if gpus and not periods:
        missing["energy_per_item"] = "there are no steps"
    return replace(
        figures,
        gpu_memory_bytes=max((peak for peak in peaks if peak is not None), default=None),
        power_w=max(known, default=None),
        energy_j=energy_j,
        missing={**missing, **figures.missing},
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
