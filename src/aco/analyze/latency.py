"""How long steps took."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.open_steps import OpenStep
from aco.analyze.gpu_time import GpuTime, measure_gpu_time
from aco.arrays.columns import durations_ns, in_phase, totals_by_name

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


def timed_steps_by_name(steps: pa.Table) -> dict[str, pa.Table]:
    """Split the steps by name, most total time first. Warm-up and profiled steps are left out."""
    return _by_name(in_phase(steps, "timed"))


def _by_name(steps: pa.Table) -> dict[str, pa.Table]:
    if steps.num_rows == 0:
        return {}
    names = steps["name"].combine_chunks()
    codes = names.indices.to_numpy()
    grouped = steps.take(np.argsort(codes, kind="stable"))
    counts = np.bincount(codes, minlength=len(names.dictionary))
    places = zip(np.cumsum(counts) - counts, counts, strict=True)
    place_of = dict(zip(names.dictionary.to_pylist(), places, strict=True))
    return {total.name: grouped.slice(*place_of[total.name]) for total in totals_by_name([steps])}


def measure_steps(steps: pa.Table) -> Steps:
    """`steps` also needs `gpu_time.STEP_COLUMNS`, and what `gpu_time.with_traced_times` adds."""
    # `aco run` traces kernels in a process of its own, and times steps in the others.
    profiled = {}
    if "traced_ns" in steps.column_names and steps["phase"].null_count < steps.num_rows:
        profiled = _by_name(in_phase(steps, "profiled"))
    by_name = {
        name: Latency(**vars(measure(rows)), **vars(measure_gpu_time(profiled.get(name, rows))))
        for name, rows in timed_steps_by_name(steps).items()
    }
    main = next(iter(by_name), None)
    figures = Latency(0, None, None, None, 0, []) if main is None else by_name[main]
    return Steps(**vars(figures), name=main, by_name=by_name)


def measure(rows: pa.Table) -> HostTime:
    durations = durations_ns(rows)
    median = np.median(durations)
    runs = rows["run"].fill_null(-1).to_numpy()
    return HostTime(
        count=len(durations),
        median_ns=round(median),
        mad_ns=round(np.median(np.abs(durations - median))),
        p99_ns=round(np.percentile(durations, 99)),
        failed=pc.sum(rows["failed"]).as_py() or 0,
        run_medians_ns=[
            round(np.median(durations[runs == run])) for run in np.unique(runs[runs >= 0])
        ],
    )
