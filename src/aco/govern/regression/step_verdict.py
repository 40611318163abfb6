"""The verdict on the steps of one name: which runs count, and which statistic is tested."""

from collections import defaultdict
from collections.abc import Callable, Sequence

import numpy as np

from aco.arrays.grouped import Grouped
from aco.errors import AcoError
from aco.govern.regression.breakdown.parts import device_times
from aco.govern.regression.change import Change, judge_change
from aco.govern.regression.root_cause.code import grown_code, with_code
from aco.govern.regression.root_cause.explain import Context, explain
from aco.govern.regression.runs import Run
from aco.govern.regression.side import StepRuns
from aco.govern.regression.verdict import Sample, Statistic, StepVerdict

# Takes each side's run medians, the tolerance and the number of tests.
Judge = Callable[[Sequence[float], Sequence[float], float, int], Change]
RunsBySide = tuple[list[Run], list[Run]]

# Stalls have changed if the ratio of mean to median has moved by this factor, in runs of at least
# this many steps.
_STALL_RATIO, _STEPS_FOR_A_MEAN = 1.15, 20
_HOST_STALL_SHARE = 0.05
# A second test of the same runs is allowed a tenth of the false alarms.
_SECOND_LOOK = 10


def judge_step(
    names: tuple[str, str],
    steps: tuple[StepRuns, StepRuns],
    context: Context,
    tolerance_pct: float,
    tests: int,
    judge: Judge | None,
) -> StepVerdict:
    """Test the runs' medians, and their means too if stalls have changed. Then find the causes."""
    runs = _independent(steps)
    values = [run.median_ns for run in runs[0]], [run.median_ns for run in runs[1]]
    if not min(map(min, values)) > 0:
        raise AcoError(
            f"a run of {names[1]} has a median of 0 ns",
            "Time more work in a step than the clock's resolution.",
        )
    statistic: Statistic = "median"
    if judge:
        change = judge(*values, tolerance_pct, tests)
    else:
        fast = [run.p10_ns for run in runs[0]], [run.p10_ns for run in runs[1]]
        change = judge_change(*values, tolerance_pct, tests, fast)
    medians_ns = change.base_ns, change.new_ns
    if not judge and (stalls := _stalls(runs) or _host_stalls(steps)):
        means = [run.mean_ns for run in runs[0]], [run.mean_ns for run in runs[1]]
        looks = 1 if change.regression else _SECOND_LOOK
        of_means = judge_change(*means, tolerance_pct, tests * looks)
        if _should_use_means(of_means, change, stalls):
            statistic, change, values = "mean", of_means, means
    delta_ns = change.new_ns - change.base_ns
    base, new = (_sample(*side) for side in zip(names, steps, values, medians_ns, strict=True))
    breakdowns = steps[0].breakdown, steps[1].breakdown
    causes = explain(*breakdowns, medians_ns, statistic == "mean", change, context)
    code = grown_code(*breakdowns, statistic == "mean", change, causes)
    return StepVerdict(
        **vars(change),
        name=names[1],
        statistic=statistic,
        delta_ns=delta_ns,
        causes=with_code(causes, code),
        base=base,
        new=new,
        code=code,
    )


def _sample(name: str, step: StepRuns, runs_ns: list[float], median_ns: float) -> Sample:
    latencies = step.count, step.median_ns, step.mad_ns, step.p99_ns, step.mean_ns
    return Sample(*latencies, name, runs_ns, *device_times(step.breakdown, median_ns))


def _independent(steps: tuple[StepRuns, StepRuns]) -> RunsBySide:
    """Each side's independent runs.

    The sessions of one process count as one run, unless it is on both sides and its bias cancels.
    """
    on_both = set.intersection(*({run.process for run in step.runs} for step in steps))

    def merged(runs: list[Run]) -> list[Run]:
        by_process = defaultdict(list)
        for number, run in enumerate(runs):
            is_apart = run.process is None or run.process in on_both
            by_process[number if is_apart else run.process].append(run)
        return [own[0] if len(own) == 1 else _middle(own) for own in by_process.values()]

    return merged(steps[0].runs), merged(steps[1].runs)


def _middle(runs: list[Run]) -> Run:
    """The run whose median is nearest to the middle of them all."""
    medians, counts = np.array([(run.median_ns, run.count) for run in runs]).T
    [middle] = Grouped.whole(len(runs)).weighted_percentiles(medians, counts, 50)
    return runs[int(np.abs(medians - middle).argmin())]


def _stalls(runs: RunsBySide) -> int:
    """1 if the new runs all stall more than the base's, -1 for the reverse, and otherwise 0."""
    if min(run.count for side in runs for run in side) < _STEPS_FOR_A_MEAN:
        return 0
    figures = ([(run.median_ns, run.mean_ns, run.count) for run in side] for side in runs)
    return int(stalls_of(*zip(*(np.array(side).T for side in figures), strict=True)))


def stalls_of(
    medians_ns: Sequence[np.ndarray], means_ns: Sequence[np.ndarray], counts: Sequence[np.ndarray]
) -> np.ndarray:
    """As `_stalls`, given an array for each side whose last axis is its runs."""
    base, new = (means / medians for medians, means in zip(medians_ns, means_ns, strict=True))

    def exceeds(more: np.ndarray, fewer: np.ndarray) -> np.ndarray:
        usual = np.median(fewer, -1)
        return np.asarray((np.median(more, -1) >= _STALL_RATIO * usual) & (more.min(-1) > usual))

    has_means = np.concatenate(counts, -1).min(-1) >= _STEPS_FOR_A_MEAN
    return np.asarray(has_means * (exceeds(new, base).astype(int) - exceeds(base, new)))


def _host_stalls(steps: tuple[StepRuns, StepRuns]) -> int:
    """As `_stalls`, but from the time that the host was seen to take from atypical steps."""
    beyond_ns = []
    for step in steps:
        if not (own := step.breakdown) or own.stalls is None or step.count < _STEPS_FOR_A_MEAN:
            return 0
        usual_ns = sum(part.ns for part in own.parts if part.kind == "host")
        beyond_ns.append(sum(part.ns for part in own.stalls) - usual_ns)
    grown = (beyond_ns[1] - beyond_ns[0]) / steps[0].median_ns
    return int(np.sign(grown)) if abs(grown) >= _HOST_STALL_SHARE else 0


def _should_use_means(of_means: Change, of_medians: Change, stalls: int) -> bool:
    """Whether to report the test of the means. It never hides a regression of the medians."""
    if stalls < 0:
        return of_means.verdict == "improvement" and not of_medians.regression
    return of_means.regression or not of_medians.regression
