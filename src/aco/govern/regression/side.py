"""One side of a comparison: all that is needed from its sessions. A baseline stores this."""

from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain, islice

from aco.analyze.gpu_time import GpuTimeSource
from aco.analyze.pace import why_pace_is_unknown
from aco.errors import AcoError
from aco.govern.regression.breakdown.parts import Breakdown, combined
from aco.govern.regression.breakdown.steps import break_down
from aco.govern.regression.conditions import Conditions, case_conditions, joined, session_conditions
from aco.govern.regression.runs import (
    Durations,
    Figures,
    Latencies,
    Run,
    durations_by_name,
    failed_outside,
    measure_each,
    runs_of,
)
from aco.store.bundle import Bundle
from aco.store.kinds import policy_of

# Breaking down is the slow part, so it is done for the newest sessions and the costliest names.
_BROKEN_DOWN_SESSIONS, _BROKEN_DOWN_NAMES = 9, 20
# Among this many names, the twentieth has too little of the time to be worth it.
_MANY_NAMES, _BROKEN_DOWN_OF_MANY = 1000, 5


@dataclass(frozen=True)
class OnDevice(Latencies):
    """The GPU times of the steps of one name."""

    source: GpuTimeSource
    runs: list[Run]


@dataclass(frozen=True)
class StepRuns(Latencies):
    """The runs of one step name, and the figures over all of them."""

    runs: list[Run]
    conditions: Conditions = field(default_factory=dict)
    breakdown: Breakdown | None = None
    device: OnDevice | None = None
    # Why the host time may not be the whole time, if most steps used a GPU and have no GPU time.
    unknown_pace: str | None = None


@dataclass(frozen=True)
class Side:
    # Most total time first.
    steps: dict[str, StepRuns]
    # The ids of its sessions.
    sessions: list[str] = field(default_factory=list)
    environment: Conditions = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


def side_of_sessions(bundles: Sequence[Bundle]) -> Side:
    """Summarise sessions as one side. Raises if none has a finished step or a kernel."""
    durations: defaultdict[str, list[Durations]] = defaultdict(list)
    cases, breakdowns = defaultdict(list), defaultdict(list)
    used, warnings, failures = [], [], []
    routine = [bundle for bundle in bundles if not policy_of(bundle.metadata.kind).excerpt]
    # An incident is the worst moment of a process that the other sessions already cover.
    if 0 < len(routine) < len(bundles):
        warnings.append(f"incidents left out: {len(bundles) - len(routine)}")
        bundles = routine
    for bundle in sorted(bundles, key=lambda bundle: bundle.metadata.id):
        if by_name := durations_by_name(bundle):
            used.append((bundle, by_name))
        else:
            warnings.append(f"{bundle.metadata.id} has no finished steps, and was left out")
        failures += [
            f"{count:,} steps of {name} failed in {bundle.metadata.id}, in runs with no success"
            for name, count in failed_outside(bundle, by_name).items()
        ]
    if failures and not used:
        raise AcoError(failures[0], "Fix the failing steps, and record again.")
    if not used:
        places = ", ".join(str(bundle.path or "the session") for bundle in bundles[:3])
        raise AcoError(
            f"there are no finished steps or kernels in {places}",
            "Wrap each request or iteration in `with aco.trace():`, or use `aco run`.",
        )
    for bundle, by_name in used:
        for name, runs in by_name.items():
            durations[name] += runs
        for name, conditions in case_conditions(bundle).items():
            cases[name].append(conditions)
        if bundle.metadata.interrupted or bundle.metadata.status == "interrupted":
            warnings.append(f"{bundle.metadata.id} was interrupted")
    for bundle, by_name in used[-_BROKEN_DOWN_SESSIONS:]:
        names = list(by_name)[
            : _BROKEN_DOWN_NAMES if len(by_name) < _MANY_NAMES else _BROKEN_DOWN_OF_MANY
        ]
        each = zip(names, measure_each([by_name[name] for name in names]), strict=True)
        medians_ns = {name: median_ns for name, ((_, median_ns, *_), _) in each}
        for name, breakdown in break_down(bundle, medians_ns).items():
            breakdowns[name].append(breakdown)
    steps = side_of_durations(durations).steps
    for name in steps.keys() & {*cases, *breakdowns}:
        whole = combined(breakdowns[name]) if breakdowns[name] else None
        steps[name] = replace(steps[name], conditions=joined(cases[name]), breakdown=whole)
    return Side(
        steps=dict(sorted(steps.items(), key=lambda item: -item[1].count * item[1].mean_ns)),
        sessions=[bundle.metadata.id for bundle, _ in used],
        environment=joined(session_conditions(bundle) for bundle, _ in used),
        warnings=warnings + failures,
    )


def side_of_durations(by_name: Mapping[str, Sequence[Durations]]) -> Side:
    sets = list(by_name.values())
    on_device = [*map(_on_device, sets)]
    gpu_figures = iter(_measured([runs for source, runs in on_device if source]))
    steps = {}
    for name, own, (figures, runs), (source, _) in zip(
        by_name, sets, _measured(sets), on_device, strict=True
    ):
        device = None
        if source:
            of_device, device_runs = next(gpu_figures)
            device = OnDevice(*of_device, source, device_runs)
        steps[name] = StepRuns(*figures, runs, {}, None, device, _why_unknown(own, figures[0]))
    return Side(steps)


def _measured(sets: Sequence[Sequence[Durations]]) -> list[tuple[Figures, list[Run]]]:
    """For each set of runs, the values of its `Latencies`, and the figures of each run."""
    runs = runs_of([*chain.from_iterable(sets)])
    if len(runs) == len(sets):
        # Each set is one run, and has that run's figures.
        return [
            ((own.count, own.median_ns, own.mad_ns, own.p99_ns, own.mean_ns), [own]) for own in runs
        ]
    each, remaining = zip(measure_each(sets), sets, strict=True), iter(runs)
    return [(figures, [*islice(remaining, len(own))]) for (figures, _), own in each]


def _on_device(runs: Sequence[Durations]) -> tuple[GpuTimeSource | None, list[Durations]]:
    """The runs' GPU times. Kernels and events differ in meaning, so only the commoner is used."""
    if not (sources := [run.device_source for run in runs if run.device_source]):
        return None, []
    source = max(dict.fromkeys(sources), key=sources.count)
    return source, [run.device for run in runs if run.device and run.device_source == source]


def _why_unknown(runs: Sequence[Durations], count: int) -> str | None:
    untimed: dict[str, int] = {}
    for run in runs:
        for reason, steps in run.untimed.items():
            untimed[reason] = untimed.get(reason, 0) + steps
    return why_pace_is_unknown(untimed, count)
