"""Steps' GPU time under the daemon, through the stand-in for CUDA's driver."""

import subprocess
from pathlib import Path

import pytest
from support.engines import WatchedEngine, client
from support.programs import ACO, aco_json, only_session, rows, run, wait_for
from support.running_daemon import running_daemon
from support.standins import timed

import aco
from aco.store.metadata import read_metadata

MS = 10**6
SETUP = """
import torch
torch.cuda.set_device(0)
def queue(count, duration_ms):
    # Behind long work, so that each step's time is exact.
    torch.work(1000)
    for _ in range(count):
        with aco.trace("request"):
            torch.work(duration_ms)
    torch.cuda.synchronize()
    aco.flush()
"""


def test_it_reaches_top_prometheus_incidents_and_rollups():
    with running_daemon() as daemon:
        given = timed.environment("cuda") | {"ACO_SOCKET": daemon.socket, "ACO_SERVICE": "model"}
        with client(SETUP, **given) as program:
            program("aco.start(); served(); queue(20, 8)")
            wait_for(lambda: timed_count(daemon.get("/metrics")[1]) == 20, pause=0.2)
            page = daemon.get("/metrics")[1]
            [step] = daemon.service("model").steps
            top = run([*ACO, "top", "--once"], ACO_SOCKET=daemon.socket, COLUMNS=120).stdout
            incident = aco_json("capture", ACO_SOCKET=daemon.socket)
            program.end()
        daemon.stop()
        assert step.device_median_ns == pytest.approx(8 * MS, rel=0.008)
        assert "GPU time" in top
        assert f"{step.device_median_ns / MS:.2f} ms" in top
        buckets = {
            line.split('le="')[1].split('"')[0]: float(line.split()[-1])
            for line in page.splitlines()
            if line.startswith("aco_step_device_seconds_bucket")
        }
        assert (buckets["0.007"], buckets["0.01"]) == (0, 20)
        subprocess.run(["promtool", "check", "metrics"], input=page, text=True, check=True)
        assert aco.open(incident["path"]).summary().steps.device_median_ns == 8 * MS
        [rolling] = [
            session
            for session in map(aco.open, daemon.sessions("rolling"))
            if session.table("steps").num_rows
        ]
        assert rolling.summary().steps.device_median_ns == 8 * MS
        assert sum(row["device_count"] for row in rows(rolling, "rollups")) == 20


def test_a_slow_gpu_breaches_the_live_sla_and_is_an_outlier():
    settings = {"outlier_excess": "900ms", "triggers": "outlier sla", "sla": "sla.yaml"}
    with running_daemon(files={"sla.yaml": "median: 15ms\n"}, **settings) as daemon:
        given = timed.environment("cuda") | {"ACO_SOCKET": daemon.socket, "ACO_SERVICE": "model"}
        with client(SETUP, **given) as program:
            program("aco.start(); served(); queue(40, 20); queue(1, 1200)")
            breach, outlier = (daemon.wait_for_incident("model", own) for own in ("sla", "outlier"))
        assert all(read_metadata(Path(own.path)).incident.by_gpu_time for own in (breach, outlier))
    assert "GPU time" in breach.message
    assert (breach.cause, outlier.cause) == (None, None)
    assert "took 1.20 s of GPU time, against a running median of 20.0 ms" in outlier.message


def timed_count(page):
    lines = [line for line in page.splitlines() if line.startswith("aco_step_device_seconds_count")]
    return sum(float(line.split()[-1]) for line in lines)


def test_steps_whose_rows_the_daemon_cannot_keep_have_it_in_their_rollups():
    with (
        WatchedEngine(user_bytes_per_s=1000) as engine,
        client(SETUP, **timed.environment("cuda")) as program,
    ):
        program("aco.start(); served(); [(steps(3000, 'flood'), aco.flush()) for _ in range(3)]")
        program("queue(30, 3)")
        program.end()
        assert engine.status().dropped["size_cap"] > 0
    session = only_session("lake")
    assert "request" not in session.table("steps")["name"].to_pylist()
    steps = session.summary().steps.by_name["request"]
    assert (steps.count, steps.device_count, steps.device_source) == (30, 30, "events")
    assert steps.device_median_ns == pytest.approx(3 * MS, rel=0.008)
