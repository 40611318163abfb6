"""`aco.open(where=)`, `aco show --where`, and attributes over a lake."""

import time

import pyarrow as pa
import pytest
from support.lakes import SECOND_NS, make_daemon_lake, make_daemon_session
from support.programs import aco_error, aco_json, rows
from support.running_daemon import running_daemon

import aco
from aco.arrays.histogram import bucket_of, middle_ns
from aco.store.bundle import write_table


@pytest.fixture
def session():
    with aco.record() as recording:
        for number in range(30):
            tier = "free" if number % 3 else "paid"
            with aco.trace(
                "request", request_id=str(number), tier=tier, size=number, odd=number % 2 == 1
            ):
                with aco.span("lookup", cache="miss" if number < 4 else "hit"):
                    time.sleep(0.05 if number == 21 else 0)
        stuck = aco.begin("stuck", request_id="open")
    del stuck
    return recording.path


def test_only_the_steps_that_meet_every_condition_are_there(session):
    for where, count in (
        ({"tier": "paid"}, 10),
        ({"tier": "paid", "odd": True}, 5),
        ({"odd": "false"}, 15),
        ({"size": "7"}, 1),
        ({"size": 7.0}, 1),
        ({"request_id": 7}, 1),
        ({"cache": "miss"}, 4),
        ({"name": "request", "failed": False}, 30),
    ):
        narrowed = aco.open(session, where)
        assert [narrowed.table(name).num_rows for name in ("steps", "spans")] == [count] * 2, where


def test_show_gives_one_request_against_the_usual_one(session):
    summary = aco_json("show", session, "--where", "request_id=21", "--where=tier=paid")
    assert (summary["steps"]["count"], summary["spans"]["count"]) == (1, 1)
    assert summary["steps"]["median_ns"] > 50e6
    [slow] = summary["forensics"]["slowest_steps"]
    assert slow["attributes"]["request_id"] == "21"
    assert slow["median_ns"] < 25e6


def test_an_open_step_is_found(session):
    narrowed = aco.open(session, {"request_id": "open"})
    assert [row["name"] for row in rows(narrowed, "open_steps")] == ["stuck"]
    assert narrowed.summary().steps.count == 0


def test_a_condition_that_nothing_meets_is_explained(session):
    with pytest.raises(aco.AcoError, match="no step has tier=gold and size=1"):
        aco.open(session, {"tier": "gold", "size": 1})
    with pytest.raises(aco.AcoError, match=r"no step has an attribute named 'teir'.*tier"):
        aco.open(session, {"teir": "free"})
    assert "Give KEY=VALUE" in aco_error("show", session, "--where", "tier")


@pytest.fixture
def daemon_lake():
    """Each step has its id and a tier. The step of second 50 began in the first session."""
    folders = make_daemon_lake("sessions")
    for folder, (first, end) in zip(folders, [(0, 51), (50, 100), (40, 60), (50, 70)], strict=True):
        attributes = [
            {"start_ns": (1000 + second) * SECOND_NS - (second == 50), "step_id": second + 1}
            | {"pid": 7, "key": key, "text_value": text}
            for second in range(first, end)
            for key, text in (("request_id", f"r{second}"), ("tier", "free"))
        ]
        write_table(folder, "attributes", pa.Table.from_pylist(attributes))
    return folders


def test_over_a_lake_each_attribute_counts_once_and_joins_its_step(daemon_lake):
    query = """SELECT (SELECT count(*) FROM attributes) AS stored, count(*) AS joined
        FROM attributes JOIN steps USING (session_id, step_id)"""
    assert aco.sql(query).to_pylist() == [{"stored": 200, "joined": 200}]


def test_a_lake_is_searched_and_an_incident_is_preferred_for_its_detail(daemon_lake):
    older, newer, incident, _ = daemon_lake
    for where, folder, steps in (
        ({"request_id": "r3"}, older, 1),
        ({"request_id": "r45"}, incident, 1),
        ({"tier": "free"}, newer, 50),
    ):
        found = aco.open("sessions", where)
        assert (found.path, found.table("steps").num_rows) == (folder, steps)
    with pytest.raises(aco.AcoError, match=r"no step in .* has request_id=r100"):
        aco.open("sessions", {"request_id": "r100"})


def test_span_histograms_have_a_row_for_each_bucket_on_the_wall_clock():
    folder = make_daemon_session("sessions", "rolling", 0, 50)
    buckets = bucket_of([5, 1234, 7_654_321]).tolist()
    row = {"name": "tokenize", "end_ns": 1010 * SECOND_NS, "buckets": buckets, "counts": [3, 2, 1]}
    write_table(folder, "span_rollups", pa.Table.from_pylist([row]))
    found = aco.sql(
        """SELECT h.count, duration_ns, h.end_wall_ns - start_wall_ns AS after_ns
        FROM span_histograms h JOIN sessions USING (session_id) ORDER BY 2"""
    )
    assert found.to_pydict() == {
        "count": [3, 2, 1],
        "duration_ns": middle_ns(buckets).tolist(),
        "after_ns": [10 * SECOND_NS] * 3,
    }


@pytest.mark.full
def test_a_daemon_s_sessions_keep_the_attributes_and_tokens_of_steps():
    with running_daemon(triggers="death") as daemon:
        client = daemon.client("chat", ACO_OUT=str(daemon.lake))
        begin = "aco.begin('reply', request_id=f'r{n}', note='x' * n)"
        client.do(f"[(s.token(2), s.end()) and 0 for n in range(100) for s in [{begin}]]")
        daemon.wait_for_steps("chat", 100)
        aco.sql("SELECT * FROM sessions", daemon.lake)
        client.leave()
        daemon.stop()
        found = aco.open(daemon.lake, {"request_id": "r99"})
        assert set(found.table("attributes")["text_value"].to_pylist()) == {"r99", "x" * 99}
        totals = """SELECT (SELECT count(*) FROM attributes), (SELECT sum(count) FROM tokens),
            (SELECT count(*) FROM sessions WHERE status <> 'complete')"""
        assert [own[0].as_py() for own in aco.sql(totals, daemon.lake).columns] == [200, 200, 0]
