"""aco's threads sleep while there is little to do, and are woken when there is more."""

import time
from pathlib import Path

from support.engines import WatchedEngine, client
from support.programs import rows, wait_for

from aco.daemon.engine.types import Joined

THREADS = "aco-drain", "aco-sampler"


def sleeps_of(pid, name):
    """How often that thread has gone to sleep."""
    for task in Path(f"/proc/{pid}/task").iterdir():
        status = dict(line.split(":\t") for line in (task / "status").read_text().splitlines())
        if status["Name"] == name:
            return int(status["voluntary_ctxt_switches"])
    raise AssertionError(f"there is no thread named {name}")


def test_beside_the_daemon_an_idle_process_seldom_wakes_yet_answers_it_and_outlives_it():
    with WatchedEngine() as engine, client() as program:
        program("steps(1); served()")
        pid, process = program.process.pid, engine.next(Joined).process
        began, before = time.monotonic(), {own: sleeps_of(pid, own) for own in THREADS}
        time.sleep(1)
        drain, sampler = (sleeps_of(pid, own) - before[own] for own in THREADS)
        assert drain <= 4 + 3 * (time.monotonic() - began)
        assert sampler <= 2

        # A flush has just begun the drain's half second of sleep.
        program("aco.flush(); steps(1, 'latest')")
        assert "latest" in {row["name"] for row in rows(engine.capture(process), "steps")}

        resting = sleeps_of(pid, "aco-sampler")
        engine.close()
        wait_for(lambda: sleeps_of(pid, "aco-sampler") > resting + 2)
        program.end()
