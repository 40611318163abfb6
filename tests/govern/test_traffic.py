"""A change in traffic is no regression, and hides none."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pytest
from support.sampled_stacks import PREDICT, REDACT, Sampled
from support.scheduling import MS, bundle_of
from support.traffic import engine_sessions

from aco.govern.fleet.describe import describe
from aco.govern.history.series import history_of
from aco.govern.regression.baseline import read_baseline, write_baseline
from aco.govern.regression.breakdown.functions import GrownFunction
from aco.govern.regression.comparison import compare_sides
from aco.govern.regression.root_cause.causes import REMAINDER, RootCause
from aco.govern.regression.root_cause.code import with_code
from aco.govern.regression.side import side_of_sessions
from aco.jobs.fleet import survey_fleet
from aco.present.words import verdict as words
from aco.store.lake.entries import SCHEMA, as_row
from aco.store.lake.index import Lake

BUSIER = {"prefills": 0.3, "batch": 10, "prompt": 350}


def side(seed, **traffic):
    return side_of_sessions(engine_sessions(np.random.default_rng(seed), **traffic))


def test_a_change_in_traffic_is_no_regression():
    verdict = compare_sides(side(0), side(1, **BUSIER))
    assert verdict.new.median_ns > 1.25 * verdict.base.median_ns
    assert (verdict.verdict, verdict.delta_pct) == ("pass", pytest.approx(0, abs=2))
    assert "like-for-like median" in words.headline(verdict)
    assert "the traffic changed (tokens" in verdict.warnings[0]


def test_a_slowdown_under_lighter_traffic_is_a_regression():
    write_baseline(Path("base.json"), side(0, **BUSIER))
    verdict = compare_sides(read_baseline(Path("base.json")), side(1, slower=1.1))
    assert verdict.new.median_ns < verdict.base.median_ns
    assert (verdict.verdict, verdict.delta_pct) == ("regression", pytest.approx(10, abs=2.5))


def test_a_slowdown_of_the_rarer_phase_is_a_regression():
    assert compare_sides(side(0), side(1, slower=(1.6, 1))).verdict == "regression"


def test_a_baseline_without_traffic_is_compared_as_it_is():
    write_baseline(Path("base.json"), side(0))
    document = json.loads(Path("base.json").read_text())
    for run in document["steps"]["step"]["runs"]:
        del run["traffic"]
    Path("base.json").write_text(json.dumps(document))
    verdict = compare_sides(read_baseline(Path("base.json")), side(1, slower=1.2))
    assert (verdict.verdict, verdict.like_for_like) == ("regression", False)
    assert "do not record the same sizes" in verdict.warnings[0]


def even_side(*parts, items=None):
    """Three runs of 100 steps, each of which runs these pairs of a stack and milliseconds."""
    session, length = Sampled(), sum(ms for _, ms in parts)
    for start in range(0, 100 * length, length):
        step_id = session.step(start, start + length, items=items)
        for stack, ms in parts:
            session.samples(start, start + ms, stack, step_id)
            start += ms
    return side_of_sessions([bundle_of(**session.tables)] * 3)


@pytest.mark.parametrize(
    ("items", "ms", "expected"),
    [(16, 20, "inconclusive"), (9, 20, "regression"), (4, 14, "regression"), (16, 10, "pass")],
)
def test_sides_with_no_size_in_common_get_only_a_verdict_that_holds_anyway(items, ms, expected):
    base, new = even_side((PREDICT, 10), items=8), even_side((PREDICT, ms), items=items)
    assert compare_sides(base, new).verdict == expected


def test_a_diff_names_the_function_that_grew():
    write_baseline(Path("base.json"), even_side((PREDICT, 8), (REDACT, 2)))
    verdict = compare_sides(read_baseline(Path("base.json")), even_side((PREDICT, 8), (REDACT, 6)))
    assert [(own.function, own.ns) for own in verdict.code] == [
        ("redact", pytest.approx(4 * MS, 0.001))
    ]
    assert "`redact`, clean.py:31 grew by 4.00 ms a step (2.00 ms -> 6.00 ms)." in words.grounds(
        verdict
    )
    grown, remainder = verdict.causes
    assert (grown.cause, grown.subject) == ("function_slower", "redact")
    assert (grown.ns, grown.ns + remainder.ns) == (pytest.approx(4 * MS, 0.001), 4 * MS)


def test_a_function_takes_only_the_time_that_no_other_cause_has():
    causes = [RootCause("span_slower", "clean", 30), RootCause(REMAINDER, "not explained", 70)]
    found = with_code(causes, [GrownFunction("redact", "clean.py", 31, 90, 10, 100)])
    assert [(own.cause, own.ns) for own in found] == [
        ("function_slower", 60),
        ("span_slower", 30),
        (REMAINDER, 10),
    ]
    assert with_code(causes, [GrownFunction("redact", "clean.py", 31, 25, 10, 35)]) == causes


def entry_of(random, number, host="a", **traffic):
    [session] = engine_sessions(random, runs=1, count=150, **traffic)
    times = {"start_wall_ns": number * 10**12, "end_wall_ns": number * 10**12 + 10**9}
    return replace(describe(session, f"s{number}"), id=f"{host}{number}", host=host, **times)


def test_history_finds_the_slowdown_and_not_the_change_in_traffic():
    random = np.random.default_rng(0)
    stages = [{}] * 12 + [BUSIER] * 12 + [{"slower": 1.15}] * 12
    entries = [entry_of(random, number, **traffic) for number, traffic in enumerate(stages)]
    [series] = history_of(entries, None, []).series
    assert [(own.index, round(own.delta_pct / 5)) for own in series.changes] == [(24, 3)]


def test_a_fleet_s_slow_host_is_not_the_one_with_heavier_traffic():
    random = np.random.default_rng(0)
    hosts = {host: {} for host in "abcd"} | {"busy": BUSIER, "slow": {"slower": 1.3}}
    rows = [
        as_row(entry_of(random, number, host, **traffic))
        for number in range(3)
        for host, traffic in hosts.items()
    ]
    fleet = survey_fleet(Lake("built", pa.Table.from_pylist(rows, SCHEMA), []))
    assert [own.host for own in fleet.slow_hosts] == ["slow"]
