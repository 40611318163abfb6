import sys

import numpy as np
import pytest
from support.programs import run

from aco.arrays.histogram import histogram_of
from aco.govern.sla.evaluate import Figures, evaluate, unjudged_limits, worst
from aco.govern.sla.limits import Sla
from aco.present.words.sla import describe

MS = 10**6


def judge(limits, **figures):
    [finding] = evaluate(Sla.model_validate(limits), Figures(step="request", **figures))
    return finding


@pytest.mark.parametrize(
    ("power_w", "status"), [(250, "pass"), (251, "warn"), (300, "warn"), (301, "breach")]
)
def test_a_maximum_and_its_warning_level(power_w, status):
    assert judge({"power": {"max": "300W", "warn": "250W"}}, power_w=power_w).status == status


@pytest.mark.parametrize(("items", "status"), [(600, "pass"), (500, "warn"), (399, "breach")])
def test_a_minimum_and_its_warning_level(items, status):
    limits = {"throughput": {"min": "200/s", "warn": "300/s"}}
    assert judge(limits, items=items, window_ns=2 * 10**9).status == status


@pytest.mark.parametrize("form", [np.asarray, histogram_of])
def test_a_percentile_passes_only_with_enough_steps(form):
    assert judge({"p99": "5ms"}, latency=form([MS] * 100)).status == "pass"
    finding = judge({"p99": "5ms"}, latency=form([MS] * 99))
    assert describe(finding) == (
        "p99 of request cannot be judged: p99 needs 100 steps, and there are 99"
    )
    assert judge({"p99.9": "5ms"}, latency=form([MS] * 999)).status == "inconclusive"


@pytest.mark.parametrize("form", [np.asarray, histogram_of])
def test_few_steps_breach_a_percentile_only_beyond_chance(form):
    assert judge({"p99": "5ms"}, latency=form([MS] * 19 + [9 * MS])).status == "inconclusive"
    assert judge({"p99": "5ms"}, latency=form([MS] * 15 + [9 * MS] * 5)).status == "breach"


@pytest.mark.parametrize("value", [None, float("nan")])
def test_a_missing_metric_is_inconclusive_with_its_reason(value):
    finding = judge({"lts": "20%"}, derived={"lts": value}, missing={"lts": "no kernel ran"})
    assert (finding.status, finding.value, finding.reason) == (
        "inconclusive",
        None,
        "no kernel ran",
    )


@pytest.mark.parametrize("line", ["p50 1s", "mean 1s", "slowest 1s", "error_rate 1%"])
def test_an_empty_window_passes_nothing(line):
    finding = judge(dict([line.split()]), latency=histogram_of([]), failed=0, total_ns=0)
    assert finding.status == "inconclusive"


def test_a_rule_that_matches_no_step_does_not_pass():
    sla = Sla.model_validate({"limits": [{"memory": "1GB"}, {"step": "reqest", "p50": "1s"}]})
    findings = evaluate(sla, Figures(step="request", memory_bytes=1))
    findings += unjudged_limits(sla, [(None, "request")], lambda name: False)
    assert [finding.status for finding in findings] == ["pass", "inconclusive"]
    assert findings[1].reason == "no step matches; there are: request"
    assert worst(findings) == worst([]) == "inconclusive"


def test_what_the_daemon_uses_loads_no_heavy_library():
    program = "import sys, aco.present.words.sla, aco.govern.history.detectors; print(*sys.modules)"
    assert not {"pyarrow", "scipy", "rich"} & set(
        run([sys.executable, "-c", program]).stdout.split()
    )


def test_gpu_time_is_held_against_a_latency_limit_where_it_is_the_longer():
    host = np.full(200, MS)
    for device in (np.full(200, 20 * MS), histogram_of(np.full(200, 20 * MS))):
        for metric in ("p99", "mean", "slowest"):
            found = judge({metric: "10ms"}, latency=host, total_ns=200 * MS, device_latency=device)
            assert (found.status, found.value) == ("breach", pytest.approx(20 * MS, rel=0.008))
    assert judge({"p99": "10ms"}, latency=host, device_latency=host // 2).value == MS


def test_an_unknown_gpu_time_can_breach_a_latency_limit_but_not_pass_it():
    figures = {"latency": np.full(200, MS), "failed": 0, "unknown_pace": "they overlap"}
    assert judge({"p99": "10ms"}, **figures).reason == "they overlap"
    assert judge({"p99": "0.5ms"}, **figures).status == "breach"
    assert judge({"error_rate": "1%"}, **figures).status == "pass"


@pytest.mark.parametrize("metric", ["slowest", "p99", "mean"])
@pytest.mark.parametrize("ended", [0, 100])
def test_open_steps_count_with_their_ages(metric, ended):
    figures = {"latency": np.full(ended, MS), "total_ns": ended * MS}
    found = judge({metric: "1s"}, **figures, open_ages_ns=[4000 * MS] * 50)
    assert (found.status, found.value > 1000 * MS) == ("breach", True)


def test_young_open_steps_make_no_figure_better_and_no_pass():
    young = {"open_ages_ns": [MS] * 1000}
    assert judge({"median": "1s"}, latency=np.full(10, 2000 * MS), **young).status == "breach"
    assert judge({"slowest": "1s"}, **young).status == "inconclusive"


@pytest.mark.parametrize(
    ("limits", "lost", "status"),
    [
        ({"p99": "10ms"}, 5, "pass"),
        ({"p99": "10ms"}, 20, "inconclusive"),
        ({"median": "10ms"}, 820, "pass"),
        ({"slowest": "10ms"}, 1, "inconclusive"),
        ({"mean": "10ms"}, 1, "inconclusive"),
        ({"slowest": "0.5ms"}, 820, "breach"),
        ({"median": "0.5ms"}, 2000, "inconclusive"),
        ({"error_rate": "1%"}, 5, "pass"),
        ({"error_rate": "1%"}, 20, "inconclusive"),
        ({"step_rate": "900/s"}, 820, "pass"),
        ({"step_rate": "1500/s"}, 820, "inconclusive"),
        ({"throughput": "2000/s"}, 820, "breach"),
    ],
)
def test_a_limit_that_lost_steps_could_decide_is_inconclusive(limits, lost, status):
    figures = {"latency": np.full(1000, MS), "total_ns": 1000 * MS, "window_ns": 1000 * MS}
    assert judge(limits, **figures, failed=0, lost=lost).status == status
