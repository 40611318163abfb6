"""Verdicts where the host runs ahead of its GPU."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support import corpus
from support.programs import ACO, aco_json, need, run
from support.synthetic_lake import index_of, plan_fleet

import aco
from aco.api.lake import open_lake
from aco.arrays.histogram import bucket_of
from aco.govern.history.series import history_of
from aco.govern.regression.comparison import compare_sides
from aco.govern.regression.runs import Durations
from aco.govern.regression.side import OnDevice, Side, StepRuns, side_of_durations
from aco.jobs.fleet import survey_fleet
from aco.jobs.import_ import import_files
from aco.present.words import verdict as words

MS = 10**6


@pytest.fixture(scope="module")
def lakes(tmp_path_factory):
    """Steps of 100 µs on the host, which need 10 ms of the GPU and then 20."""
    cases, root = corpus.ROOT.parent / "cases/made/async_gate", tmp_path_factory.mktemp("gate")
    need(cases.exists(), "the shared cases (set ACO_SHARED)")
    for side in ("base", "new"):
        for path in sorted(cases.glob(f"{side}*")):
            import_files([path], str(root / side), False, lambda *_: None)
    return root / "base", root / "new"


def test_a_gpu_that_is_twice_as_slow_is_a_high_regression(lakes):
    verdict = aco.compare(*lakes)
    assert (verdict.verdict, verdict.severity, verdict.clock) == ("regression", "high", "device")
    assert (verdict.base_ns, verdict.new_ns) == pytest.approx((10 * MS, 20 * MS), rel=0.02)
    assert verdict.causes[0].cause == "kernel_slower"
    assert verdict.causes[0].ns == pytest.approx(10 * MS, rel=0.03)
    assert "median GPU time 10.0 ms -> 20.0 ms" in words.headline(verdict)
    assert aco.compare(*reversed(lakes)).verdict == "improvement"
    assert aco.compare(lakes[0], lakes[0]).verdict == "pass"


def test_a_baseline_keeps_it_and_a_released_one_gives_its_kernels(lakes):
    run([*ACO, "baseline", lakes[0], "-o", "baseline.json"])
    document = json.loads(Path("baseline.json").read_text())
    for step in document["steps"].values():
        del step["device"]
    Path("released.json").write_text(json.dumps(document))
    for baseline in ("baseline.json", "released.json"):
        verdict = aco.compare(baseline, lakes[1])
        assert (verdict.severity, verdict.delta_pct) == ("high", pytest.approx(100, abs=3))
        assert aco.compare(baseline, lakes[0]).verdict == "pass"


def test_limits_and_the_headline_go_by_it_too(lakes):
    session = sorted(lakes[1].glob("*/*"))[0]
    Path("sla.yaml").write_text("slowest: 15ms\nstep_rate: 100/s")
    findings = aco_json("check", session, "--sla", "sla.yaml", status=1)["findings"]
    assert [finding["status"] for finding in findings] == ["breach", "breach"]
    assert [finding["value"] for finding in findings] == pytest.approx([20 * MS, 50], rel=0.03)
    assert "The GPU sets the pace" in run([*ACO, "show", session]).stdout


def test_history_finds_the_change_on_the_gpu(lakes):
    entries = [replace(own, model="one") for lake in lakes for own in open_lake(lake).entries()]
    on_gpu, on_host = history_of(entries, None, []).series
    assert (on_gpu.clock, on_host.clock, on_host.changes) == ("device", "host", [])
    [change] = on_gpu.changes
    assert (change.index, change.delta_pct) == (5, pytest.approx(100, abs=3))


def test_the_fleet_finds_a_host_whose_gpu_is_slow_and_holds_it_against_the_sla():
    lake = index_of(plan_fleet(20, 10, 0, faults=False, models=1)[0])
    rows = lake.table.to_pylist()
    slow_host = rows[0]["host"]
    for row in rows:
        for step in row["steps"]:
            device_ns = step["median_ns"] * (200 if row["host"] == slow_host else 100)
            step |= {"device_median_ns": device_ns, "device_source": "events"}
            step |= {
                "device_buckets": [int(bucket_of(device_ns))],
                "device_counts": [step["count"]],
            }
    longest_ms = max(step["median_ns"] for row in rows for step in row["steps"]) // MS + 1
    Path("sla.yaml").write_text(f"median: {longest_ms}ms")
    lake = replace(lake, table=pa.Table.from_pylist(rows, lake.table.schema))
    fleet = survey_fleet(lake, Path("sla.yaml"))
    assert {(own.host, own.clock) for own in fleet.slow_hosts} == {(slow_host, "device")}
    assert {own.sla for own in fleet.latency} == {"breach"}


def side(host_ns, device_ns=None, source="events", unknown=None):
    """From each run's median."""

    def figures(medians):
        runs = [Durations(np.array([median])) for median in medians]
        found = vars(side_of_durations({"step": runs}).steps["step"])
        return {key: found[key] for key in found if key.endswith(("count", "_ns", "runs"))}

    device = None if device_ns is None else OnDevice(**figures(device_ns), source=source)
    return Side({"step": StepRuns(**figures(host_ns), device=device, unknown_pace=unknown)})


def runs(median_ms):
    return median_ms * MS * np.array([0.998, 0.999, 1, 1.001, 1.002])


@pytest.mark.parametrize(
    ("base", "new", "expected"),
    [
        ((10, 9), (0.1, 10), ("pass", "device")),
        ((10, 9), (0.1, 12), ("regression", "device")),
        ((0.1, 10), (0.2, 10), ("regression", "host")),
        ((0.2, 10), (0.1, 10), ("pass", "device")),
        ((10, 2), (10, 4), ("pass", "host")),
        ((0.1,), (0.1, 10), ("inconclusive", "device")),
        ((20,), (0.1, 10), ("improvement", "device")),
        ((0.1, 10), (0.1,), ("inconclusive", "device")),
    ],
    ids=[
        "it stops waiting",
        "it stops waiting and slows",
        "the host slows",
        "only the host speeds up",
        "the host sets the pace",
        "the base was not timed",
        "the base was slower even so",
        "the new side was not timed",
    ],
)
def test_the_longer_time_decides_and_the_host_s_can_still_regress(base, new, expected):
    verdict = compare_sides(side(*map(runs, base)), side(*map(runs, new)))
    assert (verdict.verdict, verdict.clock) == expected


@pytest.mark.parametrize(
    ("new_ms", "expected"), [(1, "inconclusive"), (0.5, "inconclusive"), (2, "regression")]
)
def test_steps_that_used_a_gpu_for_an_unknown_time_cannot_pass(new_ms, expected):
    verdict = compare_sides(side(runs(1)), side(runs(new_ms), unknown="they overlap"))
    assert verdict.verdict == expected
    assert ("they overlap" in verdict.reason) == (expected == "inconclusive")


def test_false_alarms_stay_under_one_percent_with_both_times_judged():
    random, trials = np.random.default_rng(0), 3000

    def noisy():
        return side(*(ms * MS * random.lognormal(0, 0.05, 5) for ms in (0.1, 10)))

    alarms = sum(compare_sides(noisy(), noisy()).regression for _ in range(trials))
    # Two tests at the full level would give 60.
    assert alarms <= 0.01 * trials + 2 * np.sqrt(0.01 * trials)


def test_a_side_has_one_median_on_the_screen():
    base = side(np.array([1, 1, 1, 1.3, 1.3]) * MS)
    verdict = compare_sides(base, base)
    assert f"median {words.side_rows(verdict)[0]['median']} ->" in words.headline(verdict)
