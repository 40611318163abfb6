"""Over a daemon's lake each row counts once, whichever sessions repeat it."""

import json
import shutil
from pathlib import Path

import pyarrow as pa
import pytest
from support.lakes import SECOND_NS, make_daemon_lake, make_daemon_session
from support.manual import blocks
from support.programs import aco_json
from support.running_daemon import running_daemon

import aco
from aco.api.compare import read_side
from aco.api.lake import open_lake
from aco.api.session import open_session, save_results
from aco.errors import AcoError
from aco.jobs.daemon_requests import capture
from aco.store.bundle import write_table

TOTALS = """SELECT
    (SELECT count(*) FROM steps), (SELECT sum(count) FROM session_steps),
    (SELECT sum(count) FROM session_histograms), (SELECT count(*) FROM kernels),
    (SELECT sum(calls) FROM session_kernels), (SELECT sum(calls) FROM kernel_groups),
    (SELECT sum(kernel_total_ns) // 100 FROM sessions)"""
JOINED = """SELECT
    (SELECT count(*) FROM spans), (SELECT count(*) FROM os_events),
    (SELECT count(*) FROM spans JOIN steps USING (session_id, step_id))"""


def answer(query, source="sessions"):
    return [column[0].as_py() for column in aco.sql(query, source).columns]


def test_steps_and_kernels_count_once_and_so_do_rows_that_only_incidents_hold():
    make_daemon_lake("sessions")
    assert answer(TOTALS) == [100] * 7
    # The incidents hold seconds 40 to 70 between them.
    assert answer(JOINED) == [30] * 3
    within = """SELECT count(*) FROM os_events e JOIN steps t
        ON e.session_id = t.session_id AND e.start_ns BETWEEN t.start_ns AND t.end_ns"""
    assert answer(within) == [30]
    first_example = next(own.text for own in blocks("docs/sql.md") if own.language == "sql")
    assert aco.sql(first_example)["steps"].to_pylist() == [100]


@pytest.mark.full
def test_a_real_daemon_s_lake_has_each_step_and_span_once():
    with running_daemon(triggers="death") as daemon:
        client = daemon.client("served")
        for count in (20, 40):
            client.do("steps(20)")
            daemon.wait_for_steps("served", count)
            incident = capture({"pids": [client.pid]}, daemon.socket).path
        client.do("steps(10)")
        client.leave()
        daemon.stop()
        assert answer(TOTALS, daemon.lake)[:3] == [50] * 3
        assert answer("SELECT count(*) FROM stored_steps", daemon.lake) == [110]
        spans = aco.open(incident).table("spans").num_rows
        assert answer(JOINED, daemon.lake)[::2] == [spans] * 2 != [0, 0]


def test_an_incident_s_own_rows_stay_reachable():
    incident = make_daemon_lake("sessions")[3]
    assert answer("SELECT count(*) FROM steps", incident) == [20]
    where = f"WHERE session_id = '{incident.name}'"
    assert answer(f"SELECT count(*) FROM stored_spans {where}") == [20]
    assert answer(f"SELECT count FROM stored_session_steps {where}") == [20]


@pytest.mark.parametrize(("removed", "steps"), [(1, 60), (2, 30)])
def test_an_incident_s_rows_count_once_its_rolling_sessions_are_gone(removed, steps):
    for folder in make_daemon_lake("sessions")[:removed]:
        shutil.rmtree(folder)
    assert answer(TOTALS) == [steps] * 7
    assert answer(JOINED) == [30] * 3


def test_steps_that_a_rolling_session_has_only_in_roll_ups_count_once():
    rolling = make_daemon_session("sessions", "rolling", 10, 50)
    write_table(rolling, "steps", aco.open(rolling).table("steps").slice(0, 5))
    rows = {"name": ["request"], "count": [40], "buckets": [[10]], "counts": [[40]]}
    write_table(rolling, "rollups", pa.table(rows))
    make_daemon_session("sessions", "incident", 5, 30)
    assert answer(TOTALS)[:2] == [25, 45]


@pytest.mark.parametrize("other", [{"pid": 8}, {"machine": "other"}, {"boot_day": 1}])
def test_another_process_host_or_boot_is_no_repeat(other):
    make_daemon_session("sessions", "rolling", 0, 50)
    make_daemon_session("sessions", "incident", 10, 20, **other)
    assert answer(TOTALS) == [60] * 7


def test_gpu_samples_that_several_services_share_count_once():
    make_daemon_lake("sessions")
    make_daemon_session("sessions", "rolling", 0, 110, pid=8)
    assert answer("SELECT count(*), max(start_ns) FROM gpu_events") == [110, 1109 * SECOND_NS]


def test_latest_is_never_an_incident_where_it_is_judged():
    rolling = make_daemon_session("sessions", "rolling", 0, 50)
    incident = make_daemon_session("sessions", "incident", 10, 20)
    Path("sla.yaml").write_text("limits:\n  p99: 1s\n")
    checked = aco_json("check", "latest", "--sla", "sla.yaml", "--no-require-verdict")
    assert str(rolling) in checked.values()
    assert read_side("latest", "new side")[0].sessions == [rolling.name]
    assert aco.open("latest").path == incident
    shutil.rmtree(rolling)
    with pytest.raises(AcoError, match="has only incidents"):
        open_session("latest", to_judge=True)


def test_a_class_that_an_earlier_release_saved_is_found_again():
    folder = make_daemon_session("sessions", "rolling", 0, 50)
    save_results(folder, aco.open(folder))
    for file, change in (
        ("bottleneck", {"class": "outdated"}),
        ("lake_entry", {"version": [1, 1]}),
    ):
        path = folder / f"metrics/{file}.json"
        path.write_text(json.dumps(json.loads(path.read_text()) | change))
    [entry] = open_lake().entries()
    assert entry.bottleneck == aco.open(folder).summary().to_dict()["bottleneck"]["class"]
