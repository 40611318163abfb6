"""False alarms and power of the regression verdict, beside the t-test and pyperf's test

Each benchmark's ten runs of unchanged code are split at random into two sides, and one side is
multiplied to make a known change. The method was chosen on some projects; the rest are held out.
"""

import hashlib
import sys
import warnings
from collections import defaultdict
from functools import cache

import numpy as np
from pyperf._utils import is_significant
from scipy.stats import ttest_ind

from aco.govern.regression.comparison import compare_sides
from aco.govern.regression.runs import Durations, runs_of
from aco.govern.regression.side import Side, StepRuns
from benchmarks.harness import ROOT, note, target

sys.path.insert(0, str(ROOT / "tests"))
from support import timings

SPLITS = 20
# Its test is slow, and far enough from the others to need few.
_PYPERF_SPLITS = 2
SIZES = ((5, 5), (3, 3), (9, 1))
CHANGES = (0, 2, 5, 10)
ODD = "one base run 30% slow"


def is_held_out(name):
    return hashlib.sha256(name.partition("#")[0].encode()).digest()[0] % 2 == 1


def t_test(base, new):
    """One-sided, on the logarithms of the runs' medians, with the same levels as aco's."""
    before, now = np.log(np.median(base, axis=-1)), np.log(np.median(new, axis=-1))
    level, least = (0.01, 1.01) if now.shape[1] > 1 else (0.001, 1.03)
    # Some runs agree exactly, and scipy warns of each.
    with warnings.catch_warnings(action="ignore"):
        chance = ttest_ind(now, before, axis=1, alternative="greater").pvalue
    return (chance <= level) & (now.mean(axis=1) - before.mean(axis=1) >= np.log(least))


def pyperf_test(base, new):
    """As `pyperf compare_to` does it, on all the iterations."""
    before, now = base.ravel().tolist(), new.ravel().tolist()
    try:
        significant, score = is_significant(before, now)
    except ZeroDivisionError:
        return now[0] > before[0]
    return significant and score < 0


def trials(latencies, orders):
    """Each figure's key, and whether it held in each split."""

    @cache
    def run_at(number, factor):
        return runs_of([Durations(latencies[number] * factor)])[0]

    def side(numbers, factors):
        # As aco.compare makes it, less the figures over all runs, which no verdict uses.
        return Side({"step": StepRuns(1, 1, 0, 1, 1, [*map(run_at, numbers, factors)])})

    for size in SIZES:
        picked = orders[:, : size[0]], orders[:, size[0] : sum(size)]
        cases = {change: ([1] * size[0], [1 + change / 100] * size[1]) for change in CHANGES}
        if size == (5, 5):
            cases[ODD] = [1.3, 1, 1, 1, 1], [1.1] * 5
        for change, factors in cases.items():
            base, new = (latencies[picked[own]] * np.c_[factors[own]] for own in (0, 1))
            verdicts = [
                compare_sides(*map(side, pair, factors)) for pair in zip(*picked, strict=True)
            ]
            yield (size, change, "aco"), [verdict.regression for verdict in verdicts]
            yield (size, change, "pass"), [verdict.verdict == "pass" for verdict in verdicts]
            yield (size, change, "t-test"), t_test(base, new)
            # It refuses sides of different sizes.
            if base.shape == new.shape:
                yield (size, change, "pyperf"), [*map(pyperf_test, base[:_PYPERF_SPLITS], new)]
            if change != ODD:
                lows, highs = np.array([verdict.delta_pct_interval for verdict in verdicts]).T
                yield (size, change, "covered"), (lows <= change) & (change <= highs)


def score(results):
    def rate(*key):
        return 100 * np.mean(results[key])

    for size in SIZES:
        print(
            f"    {size[0]} runs against {size[1]}: % flagged at +{' / +'.join(map(str, CHANGES))}%"
        )
        for test in ("aco", "t-test", "pyperf")[: 2 + (size[0] == size[1])]:
            note(f"    {test}", " / ".join(f"{rate(size, own, test):.1f}" for own in CHANGES))
        target("    false alarms", rate(size, 0, "aco"), "%", at_most=1)
        covered = np.mean([rate(size, change, "covered") for change in CHANGES])
        target("    95% intervals that hold the truth", covered, "%", at_least=94, digits=1)
    five = SIZES[0]
    target("  5 a side: +5% found", rate(five, 5, "aco"), "%", at_least=65, digits=1)
    target("  5 a side: +10% found", rate(five, 10, "aco"), "%", at_least=80, digits=1)
    target("  5 a side: unchanged gets pass", rate(five, 0, "pass"), "%", at_least=70, digits=1)
    target("  5 a side: +10% gets pass", rate(five, 10, "pass"), "%", at_most=0.5)
    found = " / ".join(f"{rate(five, ODD, test):.1f}" for test in ("aco", "t-test"))
    note(f"  +10% found with {ODD}: aco / t-test", found)


def run(splits=SPLITS):
    random = np.random.default_rng(0)
    results = {"all": defaultdict(list), "held out": defaultdict(list)}
    for name, latencies in timings.benchmarks().items():
        orders = np.argsort(random.random((splits, timings.RUNS)), axis=1)
        for key, outcomes in trials(latencies, orders):
            for part in ("all", "held out")[: 1 + is_held_out(name)]:
                results[part][key].extend(outcomes)
    for part, own in results.items():
        print(
            f"  {part}: {len(own[SIZES[0], 0, 'aco']) // splits} benchmarks, {splits} splits each"
        )
        score(own)
