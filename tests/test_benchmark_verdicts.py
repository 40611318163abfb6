"""When a benchmark may say that a target is met."""

import math

import numpy as np
import pytest

from benchmarks import probes
from benchmarks.harness import Estimate, best_of, median_of, target, verdict


def probes_verdict(capsys, aco_ns, runqlat_ns, control_ns):
    added = {"bare": 0, "A/A control": control_ns, "runqlat -p": runqlat_ns}
    probes.report({side: [3000 + ns] for side, ns in (added | {"aco, always on": aco_ns}).items()})
    return capsys.readouterr().out.splitlines()[-1]


@pytest.mark.parametrize(
    ("aco_ns", "runqlat_ns", "control_ns", "expected"),
    [
        (-38, -675, -1042, "unresolved"),
        (-38, -675, 0, "unresolved"),
        (-38, 675, 5, "unresolved"),
        (38, 675, -1042, "unresolved"),
        (38, 675, 38, "unresolved"),
        (516, 0, 0, "unresolved"),
        (516, 937, 300, "unresolved"),
        (516, 937, -28, "met"),
        (1314, 937, -28, "MISSED"),
    ],
)
def test_a_ratio_of_costs_counts_only_if_both_stand_clear_of_the_control(
    capsys, aco_ns, runqlat_ns, control_ns, expected
):
    assert f" {expected}: at most 1x" in probes_verdict(capsys, aco_ns, runqlat_ns, control_ns)


@pytest.mark.parametrize(
    ("slowdown", "control", "expected"),
    [
        ((0.41, 0.04, 0.92), (0.31, -0.34, 1.07), "unresolved"),
        ((2.46, -1.35, 5.29), (0.46, -3.43, 4.02), "unresolved"),
        ((0.43, 0.35, 0.51), (0, -0.09, 0.08), "unresolved"),
        ((0.05, 0.04, 0.06), (0, -0.09, 0.08), "unresolved"),
        ((-0.2, -0.25, -0.15), (0, -0.02, 0.02), "unresolved"),
        ((0.4, 0.38, 0.42), (-0.2, -0.22, -0.18), "unresolved"),
        ((0.3, 0.22, 0.38), (0, -0.09, 0.08), "met"),
        ((1.48, 0.72, 2.21), (0, -0.09, 0.08), "MISSED"),
    ],
)
def test_a_slowdown_is_judged_by_its_whole_interval_and_its_control(slowdown, control, expected):
    assert verdict(Estimate(*slowdown), at_most=0.5, control=Estimate(*control)) == expected


def test_a_plain_figure_is_judged_as_it_is_unless_it_is_negative_or_missing():
    found = [verdict(figure, at_most=0) for figure in (0, 1, -1, math.nan)]
    assert found == ["met", "MISSED", "unresolved", "unresolved"]
    found = [verdict(figure, at_least=5) for figure in (5, 0, Estimate(5.2, 4.9, 5.5))]
    assert found == ["met", "MISSED", "unresolved"]


def test_a_best_time_that_only_one_round_came_near_resolves_nothing():
    floor = best_of([44, 45, 44, 46])
    assert verdict(best_of([66, 67, 90, 95]) / floor, at_most=1.6) == "met"
    assert verdict(best_of([66, 88, 90, 95]) / floor, at_most=1.6) == "unresolved"


@pytest.mark.parametrize("count", [6, 9, 20, 48, 500])
def test_the_interval_of_a_median_holds_the_truth_95_times_in_100(count):
    found = map(median_of, np.random.default_rng(0).standard_cauchy((1000, count)).tolist())
    assert 0.94 <= np.mean([each.low <= 0 <= each.high for each in found]) < 1


def test_the_line_shows_the_interval_and_the_control(capsys):
    target("on", Estimate(0.41, 0.04, 0.92), "%", at_most=0.5, control=Estimate(0.31, -0.34, 1.07))
    assert capsys.readouterr().out.endswith(
        "0.41% (0.04 to 0.92)   unresolved: at most 0.5%; A/A control 0.31% (-0.34 to 1.07)\n"
    )
