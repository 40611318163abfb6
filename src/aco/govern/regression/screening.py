"""Testing thousands of step names at once, to choose those that get a verdict of their own."""

from collections import Counter
from collections.abc import Sequence
from itertools import chain
from operator import attrgetter

import numpy as np

from aco.arrays.integers import groups
from aco.govern.regression.change import WORST_FIRST, Outcome, compare_runs, severity_of
from aco.govern.regression.pace import is_paced_by_gpu
from aco.govern.regression.runs import Run
from aco.govern.regression.side import StepRuns
from aco.govern.regression.step_verdict import stalls_of

MOST_LISTED = 300
_COSTLIEST = 100
_REGRESSION, _INCONCLUSIVE = map(WORST_FIRST.index, ("regression", "inconclusive"))
_FIGURES = attrgetter("median_ns", "p10_ns", "mean_ns", "count")

_Pair = tuple[StepRuns, StepRuns]
_Runs = tuple[list[Run], list[Run]]


def screen(pairs: Sequence[_Pair], tolerance_pct: float) -> tuple[list[int], dict[Outcome, int]]:
    """Returns which pairs to judge in full, and how many of the others had each outcome.

    The pairs must come costliest first. The first are chosen, and then those that fared worst. A
    pair that is not chosen is inconclusive if its verdict takes more than the test of its medians.
    """
    paced = np.array([is_paced_by_gpu(base) or is_paced_by_gpu(new) for base, new in pairs])
    on_host = [(base.runs, new.runs) for base, new in pairs]
    outcomes, changes, is_sure, stalls = _test(on_host, tolerance_pct, len(pairs) * (1 + paced))
    if len(rows := np.flatnonzero(paced)):
        chosen = [pairs[row] for row in rows.tolist()]
        at_pace = [(_at_its_pace(base), _at_its_pace(new)) for base, new in chosen]
        tests = np.full(len(rows), 2 * len(pairs))
        found, own, sure, own_stalls = _test(at_pace, tolerance_pct, tests)
        stalls[rows] |= own_stalls
        by_host = _severities(outcomes[rows], changes[rows]) > _severities(found, own)
        outcomes[rows] = np.where(by_host, outcomes[rows], found)
        changes[rows] = np.where(by_host, changes[rows], own)
        is_sure[rows] &= sure & [bool(base.device and new.device) for base, new in chosen]
    is_unknown = np.array([bool(base.unknown_pace or new.unknown_pace) for base, new in pairs])
    looks_slower = outcomes == _REGRESSION
    outcomes[~is_sure | (is_unknown & ~looks_slower)] = _INCONCLUSIVE
    # Of the inconclusive, those come first that a full verdict may yet show to have regressed.
    is_cheap = np.arange(len(pairs)) >= _COSTLIEST
    order = np.lexsort((-changes, is_sure, ~stalls, ~looks_slower, outcomes, is_cheap))
    rest = Counter(outcomes[order[MOST_LISTED:]].tolist())
    return sorted(order[:MOST_LISTED].tolist()), {
        WORST_FIRST[own]: rest[own] for own in sorted(rest)
    }


def _at_its_pace(step: StepRuns) -> list[Run]:
    return step.device.runs if step.device and is_paced_by_gpu(step) else step.runs


def _severities(outcomes: np.ndarray, changes_pct: np.ndarray) -> np.ndarray:
    levels = {"low": 1, "medium": 2, "high": 3}
    found = np.zeros(len(outcomes), np.int64)
    is_slower = outcomes == _REGRESSION
    found[is_slower] = [levels[severity_of(own)] for own in changes_pct[is_slower].tolist()]
    return found


def _test(
    pairs: Sequence[_Runs], tolerance_pct: float, tests: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Each pair's outcome and change in percent.

    Also returns whether that outcome would be its verdict, and whether its new runs stall more.
    """
    stalls = np.empty(len(pairs), np.int64)
    outcomes, changes = np.empty(len(pairs), np.int64), np.empty(len(pairs))
    is_sure = np.array([*map(_is_plain, pairs)])
    sides = [*zip(*pairs, strict=True)]
    counts = [np.array([*map(len, side)]) for side in sides]
    figures = [np.array([*map(_FIGURES, chain.from_iterable(side))]) for side in sides]
    # Names with as many runs as each other are the rows of a matrix.
    for lengths, rows in groups(*counts).items():
        medians, fast, means, steps = zip(
            *(
                np.moveaxis(own[(np.cumsum(count) - count)[rows, None] + np.arange(length)], -1, 0)
                for own, count, length in zip(figures, counts, lengths, strict=True)
            ),
            strict=True,
        )
        is_sure[rows] &= np.hstack(medians).min(axis=1) > 0
        medians = tuple(np.where(own > 0, own, 1) for own in medians)
        found = compare_runs(medians, tolerance_pct, tests[rows], fast)
        outcomes[rows], changes[rows] = found.outcomes, found.delta_pct
        stalls[rows] = stalls_of(medians, means, steps)
    return outcomes, changes, is_sure & (stalls == 0), stalls > 0


def _is_plain(pair: _Runs) -> bool:
    """Whether each run is a process of its own, and all had the same traffic."""
    if len(runs := pair[0] + pair[1]) == 2:
        # One run a side is inconclusive in any case.
        return True
    processes = [run.process for run in runs if run.process]
    if len(set(processes)) < len(processes):
        before, now = ([run.process for run in side if run.process] for side in pair)
        if any(side.count(own) > 1 for side in (before, now) for own in {*before} ^ {*now}):
            return False
    return len({label for run in runs if run.traffic for label in run.traffic.cells}) < 2
