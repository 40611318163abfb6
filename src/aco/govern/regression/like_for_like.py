"""Judging two sides as if they had served the same traffic."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from aco.govern.regression.pace import inconclusive
from aco.govern.regression.runs import Run
from aco.govern.regression.side import StepRuns
from aco.govern.regression.verdict import StepVerdict
from aco.govern.traffic import Traffic, is_mixed, levels_of

Steps = tuple[StepRuns, StepRuns]

# A step's time grows with its size, but at most as the square, as attention does.
_STEEPEST = 2
_NOTED_CHANGE, _NOTED_SHARE = 0.1, 0.8


def judge_like_for_like(
    steps: Steps, judge: Callable[[Steps], StepVerdict]
) -> tuple[StepVerdict, list[str]]:
    """The verdict of `judge` on runs that are brought to one mix of traffic, and any warnings."""
    base, new = ([run.traffic for run in step.runs if run.traffic] for step in steps)
    if not is_mixed([own.cells for own in base + new]):
        return judge(steps), []
    if not (base and new) or _mean_sizes(base).keys() != _mean_sizes(new).keys():
        warning = "the sides do not record the same sizes, so a change in traffic counts too"
        return judge(steps), [warning]
    change = _described_change(base, new)
    if (on_host := _levelled(steps[0].runs, steps[1].runs)) is None:
        return _without_common_traffic(judge(steps), base, new, change), []
    levelled = [replace(step, runs=runs) for step, runs in zip(steps, on_host, strict=True)]
    before, now = steps[0].device, steps[1].device
    if before and now and (on_device := _levelled(before.runs, now.runs)):
        levelled = [
            replace(step, device=replace(device, runs=runs))
            for step, device, runs in zip(levelled, (before, now), on_device, strict=True)
        ]
    warnings = [f"the traffic changed ({change}), which is not counted"] if change else []
    counts = _mean_counts(base), _mean_counts(new)
    shared = sum(counts[1].get(label, 0) for label in counts[0]) / sum(counts[1].values())
    if shared < _NOTED_SHARE:
        warnings.append(f"only {shared:.0%} of the new steps have their like in the base")
    return replace(judge((levelled[0], levelled[1])), like_for_like=True), warnings


def _levelled(base: list[Run], new: list[Run]) -> tuple[list[Run], list[Run]] | None:
    """The runs with the times that they would have had under one mix. None if they share none."""
    counts = [_mean_counts([run.traffic for run in side if run.traffic]) for side in (base, new)]
    # With the same weights on both sides, an error in a cell's usual time cancels.
    caps = {
        label: min(counts[0][label], counts[1][label]) for label in counts[0].keys() & counts[1]
    }
    if not caps:
        return None
    kept = [
        (is_new, run, run.traffic.mean_ratio, cells)
        for is_new, side in enumerate((base, new))
        for run in side
        if run.traffic
        and (cells := {label: own for label, own in run.traffic.cells.items() if label in caps})
    ]
    levels = levels_of([cells for *_, cells in kept], caps)
    of_base = [np.log(max(run.median_ns, 1)) for is_new, run, *_ in kept if not is_new]
    medians_ns = np.exp(levels + np.mean(of_base - levels[: len(of_base)])).tolist()
    found: tuple[list[Run], list[Run]] = [], []
    for (is_new, run, mean_ratio, _), own_ns in zip(kept, medians_ns, strict=True):
        found[is_new].append(
            replace(run, median_ns=own_ns, p10_ns=own_ns, mean_ns=own_ns * mean_ratio)
        )
    return found


def _without_common_traffic(
    verdict: StepVerdict, base: Sequence[Traffic], new: Sequence[Traffic], change: str
) -> StepVerdict:
    """Keep the verdict only if it holds whatever the change in sizes did to the times."""
    before, now = _mean_sizes(base), _mean_sizes(new)
    ratios = [now[key] / before[key] for key in before if before[key] and now[key]]
    low, high = verdict.delta_pct_interval or (verdict.delta_pct, verdict.delta_pct)
    if ratios and _phases(base) == _phases(new):
        most, least = (pick(1, *ratios) ** _STEEPEST for pick in (max, min))
        if verdict.regression and 1 + low / 100 > most:
            return verdict
        if verdict.verdict == "improvement" and 1 + high / 100 < least:
            return verdict
        if verdict.verdict == "pass" and (100 + high) / least < 100 + verdict.tolerance_pct:
            return verdict
    return inconclusive(
        verdict,
        f"The sides have no steps of like phase and size{f' ({change})' * bool(change)}, so the "
        "change may be the traffic's. Record both under the same traffic.",
    )


def _mean_counts(runs: Sequence[Traffic]) -> dict[str, float]:
    """The number of steps that each cell has in the mean run."""
    counts: defaultdict[str, float] = defaultdict(float)
    for run in runs:
        for label, (count, _) in run.cells.items():
            counts[label] += count / len(runs)
    return dict(counts)


def _mean_sizes(runs: Sequence[Traffic]) -> dict[str, float]:
    keys = dict.fromkeys(key for run in runs for key in run.sizes)
    return {key: float(np.mean([run.sizes.get(key, 0) for run in runs])) for key in keys}


def _phases(runs: Sequence[Traffic]) -> dict[str, float]:
    """The share of the steps that each phase has, to the nearest tenth."""
    counts, shares = _mean_counts(runs), dict[str, float]()
    for label, count in counts.items():
        if phase := " ".join(word for word in label.split() if "=" not in word):
            shares[phase] = shares.get(phase, 0) + count / sum(counts.values())
    return {phase: round(share, 1) for phase, share in shares.items()}


def _described_change(base: Sequence[Traffic], new: Sequence[Traffic]) -> str:
    """The mean sizes and the shares of phases that differ. Empty if none does."""
    before, now = _mean_sizes(base), _mean_sizes(new)
    parts = [
        f"{key} {before[key]:,.4g} -> {now[key]:,.4g} a step"
        for key in before
        if abs(now[key] - before[key]) > _NOTED_CHANGE * before[key]
    ]
    before, now = _phases(base), _phases(new)
    parts += [
        f"{phase} {before.get(phase, 0):.0%} -> {now.get(phase, 0):.0%} of the steps"
        for phase in before | now
        if abs(now.get(phase, 0) - before.get(phase, 0)) > 1.5 * _NOTED_CHANGE
    ]
    return ", ".join(parts)
