"""`Breakdown`: the time of a typical step, as a list of parts."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np

from aco.govern.regression.breakdown.functions import StepCode, pooled

BreakdownBasis = Literal["nodes", "kernels", "operators", "spans"]
# A "host" or "idle" part is named after a cause of lost time. An "other" part has one of a few
# fixed names, such as those below.
PartKind = Literal["node", "kernel", "operator", "span", "host", "idle", "other"]
WORK = ("node", "kernel", "operator", "span")
# The device's busy time in the step minus the sum of its kernels. Negative if kernels overlap.
OVERLAP = "overlap"
DISPATCH = "dispatch"
SMALL_PARTS = "small_parts"

_MOST_PARTS = 1500


@dataclass(frozen=True)
class Part:
    """One node, kernel, operator, span or cause of waiting, and its time in one step."""

    kind: PartKind
    name: str
    ns: int
    calls: float | None = None
    # A node's type, or the operator that launched a kernel.
    operator: str | None = None
    fingerprint: str | None = None
    # The full name of the costliest kernel that has this fingerprint.
    symbol: str | None = None
    family: str | None = None
    provider: str | None = None
    # The input shapes of the most frequent call.
    shapes: str | None = None
    # The nodes of the original graph that a node was made of.
    nodes: list[str] = field(default_factory=list)
    culprits: list[str] = field(default_factory=list)


@dataclass(frozen=True)
class Breakdown:
    # The duration of the median step. Whatever the parts do not add up to is unexplained.
    step_ns: float
    basis: BreakdownBasis | None
    parts: list[Part]
    # The time lost to the host, averaged over all steps, so it includes stalls that miss the median
    # step. None if the host was not watched.
    stalls: list[Part] | None = None
    clock_mhz: float | None = None
    # The mean time for which a step ran on a CPU, itself or in its workers. None if not sampled.
    running_ns: float | None = None
    # The same time divided another way: by Python function. None without samples of stacks.
    code: StepCode | None = None


def bounded(parts: list[Part]) -> list[Part]:
    """Merge the smallest parts into one if there are too many, so that a baseline stays small."""
    if len(parts) <= _MOST_PARTS:
        return parts
    least_ns = sorted(abs(part.ns) for part in parts)[-_MOST_PARTS]
    small_ns = sum(part.ns for part in parts if abs(part.ns) <= least_ns)
    kept = [part for part in parts if abs(part.ns) > least_ns]
    return [*kept, Part("other", SMALL_PARTS, small_ns)]


def scaled(parts: Sequence[Part], factor: float) -> list[Part]:
    return [replace(part, ns=round(part.ns * factor)) for part in parts]


def device_times(breakdown: Breakdown | None, step_ns: float) -> tuple[int | None, int | None]:
    """The kernels' time and the device's idle time, in a step scaled to `step_ns`."""
    if breakdown is None or breakdown.basis != "kernels":
        return None, None
    parts = scaled(breakdown.parts, step_ns / (breakdown.step_ns or 1))
    kernels_ns = sum(part.ns for part in parts if part.kind == "kernel" or part.name == SMALL_PARTS)
    # A profiler's statistics have no timestamps, and so no overlap part.
    overlap_ns = next((part.ns for part in parts if part.name == OVERLAP), None)
    if overlap_ns is None:
        return kernels_ns, None
    return kernels_ns, max(round(step_ns) - kernels_ns - overlap_ns, 0)


def combined(breakdowns: Sequence[Breakdown]) -> Breakdown:
    """Combine sessions' breakdowns by each part's median. Only the most detailed basis is used."""
    basis = min((own.basis for own in breakdowns), key=_FINEST_FIRST.index)
    alike = [own for own in breakdowns if own.basis == basis]
    watched = [own.stalls for own in alike if own.stalls is not None]
    clocks = [own.clock_mhz for own in alike if own.clock_mhz]
    running = [own.running_ns for own in alike if own.running_ns is not None]
    return Breakdown(
        step_ns=float(np.median([own.step_ns for own in alike])),
        basis=basis,
        parts=bounded(_medians([own.parts for own in alike])),
        stalls=_medians(watched) if watched else None,
        clock_mhz=float(np.median(clocks)) if clocks else None,
        running_ns=float(np.median(running)) if running else None,
        code=pooled([own.code for own in breakdowns if own.code]),
    )


_FINEST_FIRST = ("kernels", "nodes", "operators", "spans", None)


def _medians(sessions: Sequence[list[Part]]) -> list[Part]:
    """Each part's median time, for the parts that at least half of the sessions have."""
    found = defaultdict(list)
    for parts in sessions:
        for part in parts:
            found[part.kind, part.name, part.fingerprint, part.operator].append(part)

    def median_ns(alike: list[Part]) -> int:
        times = sorted([part.ns for part in alike] + [0] * (len(sessions) - len(alike)))
        return (times[len(times) // 2] + times[(len(times) - 1) // 2]) // 2

    return [
        replace(max(alike, key=lambda part: part.ns), ns=median_ns(alike))
        for alike in found.values()
        if 2 * len(alike) >= len(sessions)
    ]
