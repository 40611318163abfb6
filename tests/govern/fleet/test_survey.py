import io
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import typer
from rich.console import Console
from support.lakes import AWKWARD, make_session
from support.programs import aco_json
from support.synthetic_lake import DAY_NS, FIRST_DAY_NS, index_of, plan_fleet, score, write_lake

from aco.api.lake import open_lake
from aco.cli.fleet import fleet as fleet_command
from aco.govern.fleet.part import with_findings_of_whole
from aco.govern.fleet.queries import _QUERIES
from aco.jobs.fleet import survey_fleet
from aco.present.terminal.fleet import print_fleet
from aco.store.lake.views import INDEX_TABLES, mentioned

FAULTS = {"slow host", "bad driver", "bad rollout", "throttled GPU", "silent host"}


def healthy(hosts=40, days=10, seed=0, **options):
    return plan_fleet(hosts, days, seed, faults=False, models=1, **options)[0]


def slowed(plans, factor, applies, **changes):
    return [
        replace(plan, factor=plan.factor * factor, **changes) if applies(plan) else plan
        for plan in plans
    ]


def day(plan):
    return (plan.wall_ns - FIRST_DAY_NS) // DAY_NS


def survey(plans):
    return survey_fleet(index_of(plans))


@pytest.mark.parametrize("seed", range(3))
def test_the_planted_faults_are_found_and_nothing_else(seed):
    plans, planted = plan_fleet(100, seed=seed, models=2)
    fleet = survey(plans)
    assert score(fleet, planted) == (FAULTS, set())
    assert fleet.slow_hosts[0].delta_pct == pytest.approx(25, abs=8)
    driver = next(own for own in fleet.regressions if own.updates[0].component == "amdgpu")
    assert set(driver.hosts) == set(planted.bad_driver_hosts) - {planted.slow_host}
    assert driver.delta_pct == pytest.approx(12, abs=3)
    [drift] = [own for own in fleet.drift if own.component == "amdgpu"]
    assert drift.releases[1].hosts == planted.bad_driver_hosts


@pytest.mark.parametrize(("days", "noise"), [(10, 1), (10, 2), (1, 1), (3, 1)])
def test_a_healthy_fleet_has_no_findings(days, noise):
    assert score(survey(healthy(60, days, noise=noise)), None) == (set(), set())


def test_a_host_that_turned_slow_is_dated_and_one_that_was_mended_is_not_named():
    plans = slowed(healthy(), 1.5, lambda plan: plan.host == "node-0003" and day(plan) >= 6)
    plans = slowed(plans, 1.5, lambda plan: plan.host == "node-0004" and day(plan) < 7)
    fleet = survey(plans)
    [slow] = fleet.slow_hosts
    assert (slow.host, slow.since_wall_ns) == ("node-0003", FIRST_DAY_NS + 6 * DAY_NS)
    ratios = fleet.hosts[3].ratios
    assert (fleet.periods.length_ns, len(ratios)) == (DAY_NS, 10)
    assert np.median(ratios[6:]) / np.median(ratios[:6]) == pytest.approx(1.5, rel=0.1)


def test_load_that_slows_every_host_is_not_blamed_on_the_rollout_that_it_overlaps():
    assert score(survey(slowed(healthy(), 1.4, lambda plan: day(plan) >= 5)), None)[1] == set()


def test_a_rollout_to_all_hosts_at_once_is_judged_before_and_after():
    plans = [replace(plan, version="1") for plan in healthy(days=14)]
    fleet = survey(slowed(plans, 1.25, lambda plan: day(plan) >= 7, version="2"))
    [found] = fleet.regressions
    assert (found.basis, found.first_seen_wall_ns) == (
        "before and after",
        FIRST_DAY_NS + 7 * DAY_NS,
    )
    assert found.delta_pct == pytest.approx(25, abs=8)
    assert survey(slowed(plans, 0.8, lambda plan: day(plan) >= 7, version="2")).regressions == []


def test_updates_that_always_came_together_are_one_finding():
    plans = [replace(plan, version="1", driver="old") for plan in healthy()]
    changed = {"version": "2", "driver": "new"}
    canaries = ("node-0000", "node-0002", "node-0004", "node-0006")
    fleet = survey(slowed(plans, 1.3, lambda plan: plan.host in canaries, **changed))
    [found] = fleet.regressions
    assert [(own.component, own.new) for own in found.updates] == [
        ("version", "2"),
        ("amdgpu", "new"),
    ]
    assert (found.hosts, fleet.slow_hosts) == (list(canaries), [])


def test_a_lone_host_on_a_driver_of_its_own_is_named_as_a_host():
    fleet = survey(slowed(healthy(), 1.4, lambda plan: plan.host == "node-0002", driver="odd"))
    assert ([own.host for own in fleet.slow_hosts], fleet.regressions) == (["node-0002"], [])


def test_a_canary_is_held_against_the_hosts_that_were_not_updated():
    plans = slowed(healthy(days=14), 1.4, lambda plan: day(plan) >= 7)
    plans = [replace(plan, version="1", driver="old") for plan in plans]

    def regressions(factor):
        canary = slowed(plans, factor, lambda p: p.host == "node-0002" and day(p) >= 7, version="2")
        return [own.delta_pct for own in survey(canary).regressions]

    assert regressions(1) == []
    assert regressions(1.5) == [pytest.approx(50, abs=12)]


def test_the_fleet_reads_only_the_index():
    assert {name for query in _QUERIES.values() for name in mentioned(query)} <= {*INDEX_TABLES}


def test_percentiles_are_those_of_all_the_steps_together():
    random = np.random.default_rng(0)
    parts = [random.integers(10**6, 2 * 10**6, 5000), random.integers(10**8, 2 * 10**8, 100)]
    for number, durations in enumerate(parts):
        make_session("sessions", number, durations, host=f"h{number}", model="m")
    fleet = survey_fleet(open_lake())
    [row] = fleet.latency
    expected = np.percentile(np.concatenate(parts), [50, 90, 99], method="inverted_cdf")
    assert [row.median_ns, row.p90_ns, row.p99_ns] == pytest.approx(expected, rel=0.008)
    assert (row.count, row.hosts) == (5100, 2)
    assert fleet.notes[0].startswith("2 of 2 hosts could not be compared")


def test_the_command_judges_an_sla_and_ranks_kernels():
    write_lake("sessions", hosts=4, days=2, models=1, faults=False)
    Path("sla.yaml").write_text("limits:\n- {step: decode, p99: 1s}\n- {step: prefill, p99: 9ms}\n")
    fleet = aco_json("fleet", "--sla", "sla.yaml", status=1)
    assert {(row["step"], row["sla"]) for row in fleet["latency"]} == {
        ("decode", "pass"),
        ("prefill", "breach"),
    }
    assert (fleet["sla"], fleet["synthetic"], len(fleet["hosts"])) == ("breach", 8, 4)
    assert [own["family"] for own in fleet["kernels"][:2]] == ["gemm", "gemm"]
    assert sum(own["share"] for own in fleet["kernels"]) == pytest.approx(1)


def test_a_model_s_hosts_are_compared_with_those_of_other_models(monkeypatch, capsys):
    # Among the sessions of its model alone, nothing shows that the host has stopped sending.
    plans = [own for own in healthy(8) if own.host != "node-0003" or day(own) < 5]
    lake = index_of(
        [replace(own, model="vision") if own.host == "node-0003" else own for own in plans]
    )
    assert not survey_fleet(lake.where(model="vision")).hosts[0].silent
    monkeypatch.setattr("aco.api.lake.open_lake", lambda *_: lake)
    with pytest.raises(typer.Exit):
        fleet_command(model="vision", as_json=True)
    hosts = json.loads(capsys.readouterr().out)["hosts"]
    assert [(own["host"], own["silent"]) for own in hosts] == [("node-0003", True)]


def test_a_finding_has_the_same_figures_for_its_model_as_for_the_whole_fleet():
    lake = index_of(plan_fleet(100, seed=0, models=2)[0])
    whole = survey_fleet(lake)
    [slow] = whole.slow_hosts
    for model in ("chat", "ranker"):
        part = with_findings_of_whole(survey_fleet(lake.where(model=model)), whole, None, model)
        assert part.slow_hosts == [slow] * (slow.model == model)
        named = [own for own in whole.regressions if model in {w.model for w in own.workloads}]
        assert part.regressions[: len(named)] == named != []


def test_a_limit_that_cannot_be_judged_does_not_pass():
    make_session("sessions", 0, [10**6] * 9)
    Path("sla.yaml").write_text("limits:\n- {median: 1s, memory: 1GB}\n")
    fleet = aco_json("fleet", "--sla", "sla.yaml", status=4)
    assert "the SLA's memory cannot be judged" in fleet["notes"][-1]
    Path("sla.yaml").write_text("limits:\n- {median: 1s}\n- {step: misspelt, median: 1s}\n")
    fleet = aco_json("fleet", "--sla", "sla.yaml", "--no-require-verdict")
    assert fleet["sla"] == "inconclusive"
    assert fleet["notes"][-1] == "the SLA's rule for misspelt matches no step of this lake"


@pytest.mark.parametrize("labels", [{}, {"host": AWKWARD + "\x1b[2J", "model": "[red]"}])
def test_any_session_can_be_shown(labels):
    folder = make_session("sessions", **labels)
    for _ in range(2):
        output = io.StringIO()
        print_fleet(Console(file=output), survey_fleet(open_lake()), everything=True)
        assert "Nothing stands out" in output.getvalue()
        assert "\x1b" not in output.getvalue()
        assert labels.get("model", "name no host") in output.getvalue()
        (folder / "metrics/inference_iters.parquet").unlink(missing_ok=True)


@pytest.mark.parametrize("days", [-3000, 30_000])
def test_a_session_with_a_wrong_clock_changes_no_finding(days):
    plans, planted = plan_fleet(100, models=2)
    stray = next(plan for plan in plans if plan.host != planted.silent_host)
    fleet = survey([*plans, replace(stray, wall_ns=stray.wall_ns + days * DAY_NS)])
    assert fleet.periods == survey(plans).periods
    assert score(fleet, planted) == (FAULTS, set())
