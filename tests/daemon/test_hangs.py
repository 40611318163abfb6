"""Steps that are stuck, and steps that are merely long."""

import time
from pathlib import Path

import pytest
from support.programs import ACO, aco_json, run, wait_for
from support.running_daemon import receiving, running_daemon

import aco


def line_of(text):
    lines = (Path(__file__).parents[1] / "support/troubled.py").read_text().splitlines()
    [number] = [number for number, line in enumerate(lines, 1) if text in line]
    return number


@pytest.fixture(scope="module")
def received():
    with receiving() as (url, received):
        yield url, received


@pytest.fixture(scope="module")
def daemon(received):
    settings = {"triggers": "hang", "hang_after": "2s", "history": "2s", "cooldown": "0s"}
    with running_daemon(webhook=received[0], **settings) as daemon:
        yield daemon


def test_a_deadlock_is_one_incident_that_names_its_requests_and_their_line(daemon, received):
    client = daemon.client("bank")
    client.trouble("warm_up()"), client.trouble("deadlock()")
    notice = daemon.wait_for_incident("bank", "hang")
    place = f"`transfer`, troubled.py:{line_of('second.acquire()')}"
    assert place in notice.message
    # The attributes are older than the history.
    assert sorted(step["attributes"]["request_id"] for step in notice.stuck) == ["7f3", "8a4"]
    assert {step["stack"][0]["function"] for step in notice.stuck} == {"transfer"}
    assert min(step["age_ns"] for step in notice.stuck) >= 2e9
    [sent] = wait_for(lambda: [own for _, own in received[1] if own["path"] == notice.path])
    assert sent["attributes"]["request_id"] in ("7f3", "8a4")
    assert sent["code"][0]["function"] == "transfer"

    top = run([*ACO, "top", "--socket", daemon.socket], COLUMNS=200).stdout
    assert top.index(place) < top.index("median")
    assert 'aco_stuck_steps{model="",service="bank",uid=' in daemon.get("/metrics")[1]
    assert daemon.status().own.incidents["hang"] == 1
    client.process.kill()


@pytest.mark.full
def test_a_capture_and_the_rolling_session_lead_with_stuck_steps(daemon):
    client = daemon.client("shop")
    client.trouble("warm_up()"), client.trouble("deadlock('first of its name')")
    daemon.wait_for_incident("shop", "hang")
    shown = run([*ACO, "capture", "--service", "shop", "--socket", daemon.socket], COLUMNS=200)
    first = shown.stdout.splitlines()[0]
    assert "`transfer`" in first
    assert "7f3" in first or "8a4" in first
    steps = aco_json("show", client.do("aco.flush()"))["steps"]["open"]
    assert sorted(step["attributes"]["request_id"] for step in steps) == ["7f3", "8a4"]
    assert {step["stack"][0]["function"] for step in steps} == {"transfer"}
    client.process.kill()


@pytest.mark.full
def test_a_step_that_holds_the_gil_for_ever_is_a_hang_with_the_other_threads(daemon):
    client = daemon.client("regex")
    client.trouble("warm_up()")
    client.trouble("hold_the_gil()", waits=False)
    notice = daemon.wait_for_incident("regex", "hang")
    client.process.kill()
    assert (notice.code[0]["function"], notice.attributes) == ("redact", {"request_id": "7f3"})
    stacks = aco.open(notice.path).table("stacks")["functions"].to_pylist()
    assert any("bystander" in functions for functions in stacks)


@pytest.mark.full
def test_a_stream_and_a_moving_queue_are_no_hang_until_they_stop(daemon):
    streamer, queuer = daemon.client("streamer"), daemon.client("queuer")
    streamer.trouble("warm_up()"), queuer.trouble("warm_up()")
    streamer.trouble("in_background('stream', 40, 0.2, 'request', True)")
    queuer.trouble("queue_up(30, 0.2)")
    notice = daemon.wait_for_incident("streamer", "hang")
    assert notice.stuck[0]["age_ns"] >= 10e9
    assert "without progress" in notice.message
    assert "queuer" not in [own.labels["service"] for own in daemon.status().incidents]
    streamer.process.kill(), queuer.leave()


@pytest.mark.full
def test_a_first_step_is_given_longer_and_then_is_a_hang_too(daemon):
    client = daemon.client("newborn")
    client.do("0")
    began = time.monotonic()
    client.trouble("deadlock('first')")
    notice = daemon.wait_for_incident("newborn", "hang")
    assert time.monotonic() - began > 4 * 2
    assert "`transfer`" in notice.message
    assert "usual" not in notice.message
    client.process.kill()
