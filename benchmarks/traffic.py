"""Verdicts when the traffic changes too

The steps come from a simulated serving engine (tests/support/traffic.py). Each side has three runs,
which differ by 1%, and a random share of prefills, batch size and prompt length.
"""

import sys
from dataclasses import replace

import numpy as np

from aco.govern.regression.comparison import compare_sides
from aco.govern.regression.side import side_of_sessions
from benchmarks.harness import ROOT, note, target

sys.path.insert(0, str(ROOT / "tests"))
from support.traffic import engine_sessions

TRIALS = 1000


def random_side(random, slower=1):
    traffic = {
        "prefills": random.uniform(0.03, 0.4),
        "batch": random.uniform(3, 12),
        "prompt": random.uniform(120, 480),
    }
    return side_of_sessions(engine_sessions(random, slower=slower, **traffic))


def without_traffic(side):
    steps = {
        name: replace(step, runs=[replace(run, traffic=None) for run in step.runs])
        for name, step in side.steps.items()
    }
    return replace(side, steps=steps)


def run(trials=TRIALS):
    random = np.random.default_rng(0)
    pairs = [(random_side(random), random_side(random)) for _ in range(trials)]
    alarms = [compare_sides(*pair).regression for pair in pairs]
    target("false alarms, when only the traffic changes", 100 * np.mean(alarms), "%", at_most=1)
    plain = [compare_sides(*map(without_traffic, pair)).regression for pair in pairs]
    note("  the same, comparing plain medians", f"{np.mean(plain):.1%}")
    found = [compare_sides(base, random_side(random, 1.1)) for base, _ in pairs[: trials // 5]]
    caught = 100 * np.mean([verdict.regression for verdict in found])
    target("slowdowns of 10% found under changed traffic", caught, "%", at_least=95, digits=1)
    low, high = np.percentile([verdict.delta_pct for verdict in found], [5, 95])
    note("  their measured size, 5th to 95th percentile", f"{low:.1f} to {high:.1f}%")
