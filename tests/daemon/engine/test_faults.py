"""The daemon is killed, stopped, or out of room. Each step is stored once or counted."""

import json
import os
import signal
import sys
import time
from pathlib import Path

import psutil
import pytest
from support.engines import WatchedEngine, client, daemon, metadata_of, stored
from support.programs import ROOT, only_session, rows, run, sessions, wait_for, with_tmpfs
from support.running_daemon import running_daemon

import aco
from aco.daemon.engine.types import SessionClosed

# Numbers its steps through their items, from a thread, until it is told to stop.
BUSY = """
import threading
count, stop = 0, threading.Event()
def work():
    global count
    while not stop.wait(0.002):
        for _ in range(20):
            with aco.trace(items=count), aco.span("part"):
                count += 1
def unserved():
    while "lake" in aco.flush().parts:
        time.sleep(0.01)
worker = threading.Thread(target=work)
worker.start()
"""


def finish(program):
    count = int(program("stop.set(); worker.join(); answer = count"))
    program.end()
    return count


def assert_each_once(count):
    items, dropped = stored("lake", "sessions")
    assert set(items.values()) == {1}
    assert (len(items) + dropped, set(items) - set(range(count))) == (count, set())


def test_steps_survive_a_daemon_that_is_stopped_killed_and_restarted():
    with client(BUSY) as program:
        with daemon() as first:
            program("served()")
            first.send_signal(signal.SIGSTOP)
            program("unserved()")
            first.send_signal(signal.SIGCONT)
            program("served(); time.sleep(0.1)")
        program("unserved()")
        with daemon() as second:
            program("served()")
            second.terminate()
            assert second.wait(60) == 0
        count = finish(program)
    assert_each_once(count)
    killed, stopped = sorted(map(aco.open, sessions("lake")), key=lambda s: metadata_of(s).start_ns)
    assert [metadata_of(each).status for each in (killed, stopped)] == ["interrupted", "complete"]
    assert metadata_of(killed).sealed
    assert all(rows(each, "steps") for each in (killed, stopped, only_session()))
    assert rows(only_session(), "open_steps") == []


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_daemon_that_dies_as_it_writes_a_batch_neither_loses_nor_repeats_it(when, monkeypatch):
    source = Path(__file__).with_name("die_writing.c")
    run(["cc", "-shared", "-fPIC", f"-DAFTER={int(when == 'after')}", source, "-o", "die.so"])
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", os.path.abspath("die.so"))
        with daemon(sample_hz=0) as doomed:
            patch.delenv("LD_PRELOAD")
            with client(ACO_SAMPLE_HZ=0, ACO_GC=0) as program:
                program("steps(10); served()")
                Path("die").touch()
                program("steps(7); aco.flush()")
                assert doomed.wait(60) == -signal.SIGKILL
                program("steps(1)")
                program.end()
    in_lake = 17 if when == "after" else 10
    assert (stored("lake"), stored("sessions")) == (({2: in_lake}, 0), ({2: 18 - in_lake}, 0))


@pytest.mark.parametrize("when", ["before", "after"])
def test_a_batch_is_counted_once_if_its_client_dies_with_the_daemon(when, monkeypatch):
    source = Path(__file__).with_name("die_writing.c")
    flags = [f"-DAFTER={int(when == 'after')}", "-DWITH_CLIENT"]
    run(["cc", "-shared", "-fPIC", *flags, source, "-o", "die.so"])
    with monkeypatch.context() as patch:
        patch.setenv("LD_PRELOAD", os.path.abspath("die.so"))
        with daemon(sample_hz=0) as doomed:
            patch.delenv("LD_PRELOAD")
            with client(ACO_SAMPLE_HZ=0, ACO_GC=0) as program:
                program("steps(10); served()")
                Path("die").write_text(str(program.process.pid))
                program.tell("steps(7); aco.flush()")
                assert (doomed.wait(60), program.process.wait(60)) == (-signal.SIGKILL,) * 2
    own, in_lake = stored("sessions"), 17 if when == "after" else 10
    assert (stored("lake"), own[0].total(), own[1]) == (({2: in_lake}, 0), 17 - in_lake, 0)


def test_metrics_count_the_steps_of_a_stall_too():
    with running_daemon(triggers="death") as collector:
        program = collector.client("api")
        program.do("steps(5, 0), aco.flush()")
        collector.wait_for_steps("api", 5)
        collector.process.send_signal(signal.SIGSTOP)
        program.do("steps(40, 0.02, 'meanwhile')")
        wait_for(lambda: "unserved" in program.do("aco.flush()"))
        program.do("steps(300, 0), aco.flush()")
        collector.process.send_signal(signal.SIGCONT)
        steps = {step.name: step for step in collector.wait_for_steps("api", 345).steps}
        page = collector.get("/metrics")[1].splitlines()
    counts = [line for line in page if line.startswith("aco_step_duration_seconds_count")]
    assert sorted(float(line.split()[-1]) for line in counts) == [40, 305]
    assert (steps["meanwhile"].items, steps["meanwhile"].median_ns >= 19_800_000) == (80, True)


def test_metrics_count_the_steps_of_clients_that_exit_during_a_stall():
    names = [letter * 4000 for letter in "abcde"]
    with running_daemon(triggers="death") as collector:
        served = collector.client("served")
        served.do("steps(5, 0), aco.flush()")
        collector.wait_for_steps("served", 5)
        collector.process.send_signal(signal.SIGSTOP)
        never_served = collector.client("late")
        never_served.do(f"[steps(3, 0, name) for name in {names}]")
        served.do("steps(40, 0), steps(7, 0, 'other')")
        served.leave(), never_served.leave()
        collector.process.send_signal(signal.SIGCONT)
        collector.wait_for_steps("served", 52)
        late = collector.wait_for_steps("late", 15)
        page, refused = collector.get("/metrics")[1].splitlines(), collector.status().own.refused
    counts = [line for line in page if line.startswith("aco_step_duration_seconds_count")]
    assert sorted(float(line.split()[-1]) for line in counts) == [3] * 5 + [7, 45]
    assert sorted(step.name[0] for step in late.steps) == list("abcde")
    assert not any(refused.values())


@pytest.mark.parametrize("is_recovered_first", [False, pytest.param(True, marks=pytest.mark.full)])
def test_metrics_count_the_steps_of_clients_that_die_during_a_stall(is_recovered_first):
    endings = {"killed": "os.kill(os.getpid(), 9)", "abrupt": "os._exit(0)"}
    endings["late"] = endings["killed"]
    with running_daemon(triggers=[]) as collector:
        programs = {name: collector.client(name) for name in ("killed", "abrupt")}
        for name, program in programs.items():
            program.do("steps(5, 0), aco.flush()")
            collector.wait_for_steps(name, 5)
        collector.process.send_signal(signal.SIGSTOP)
        programs["late"] = collector.client("late")
        for name, program in programs.items():
            program.send(f"steps({45 if name == 'late' else 40}, 0)")
        for name, program in programs.items():
            program.process.stdout.readline()
            wait_for(lambda program=program: "unserved" in program.do("aco.flush()"))
            # These are still in the rings when it ends.
            program.send(f"steps(7, 0, 'last'), {endings[name]}")
            program.process.wait(60)
        if is_recovered_first:
            stored(collector.folder / "unserved")
        collector.process.send_signal(signal.SIGCONT)
        for name in programs:
            collector.wait_for_steps(name, 52)
        wait_for(lambda: not any(own.processes for own in collector.status().services))
        page = collector.get("/metrics")[1].splitlines()
        collector.stop()
        assert stored(collector.lake, collector.folder / "unserved") == ({2: 3 * 52}, 0)
    counts = [line for line in page if line.startswith("aco_step_duration_seconds_count")]
    assert sorted(float(line.split()[-1]) for line in counts) == [7] * 3 + [45] * 3


def test_metrics_count_the_steps_of_a_dead_client_whose_memory_outlasts_its_socket():
    with running_daemon(triggers=[]) as collector:
        os.mkfifo(gate := collector.folder / "gate")
        collector.process.send_signal(signal.SIGSTOP)
        program = collector.client("late", ACO_PROBES="false")
        program.do("steps(45, 0)")
        wait_for(lambda: "unserved" in program.do("aco.flush()"))
        # Until its exec, the child shares the memory, and with it the lock on the rings.
        closing = [(os.POSIX_SPAWN_CLOSE, number) for number in range(3, 100)]
        actions = [*closing, (os.POSIX_SPAWN_OPEN, 3, "gate", os.O_RDONLY, 0)]
        program.send(f"os.posix_spawn('/bin/true', ['true'], {{}}, file_actions={actions})")
        wait_for(psutil.Process(program.pid).children)
        program.process.kill()
        program.process.wait(60)
        collector.process.send_signal(signal.SIGCONT)
        # The daemon has dealt with the client's connection by the time that it answers twice.
        collector.status(), collector.status()
        gate.open("w").close()
        assert [step.count for step in collector.wait_for_steps("late", 45).steps] == [45]


def test_a_client_exits_promptly_though_the_daemon_is_stopped():
    with daemon() as stopped, client() as early, client() as late:
        early("steps(3); served()")
        stopped.send_signal(signal.SIGSTOP)
        for program in (early, late):
            program("steps(4)")
            program.end()
        stopped.send_signal(signal.SIGCONT)
        stopped.terminate()
        assert stopped.wait(60) == 0
    assert (stored("lake"), stored("sessions")) == (({2: 3}, 0), ({2: 8}, 0))


def test_a_client_that_dies_after_its_daemon_is_recovered_into_its_own_session():
    with client() as program:
        with daemon():
            program("steps(3); served()")
            program.process.send_signal(signal.SIGSTOP)
        program.process.send_signal(signal.SIGCONT)
        program.tell("steps(4); os.kill(os.getpid(), 9)")
        program.process.wait(60)
    with WatchedEngine() as engine:
        assert engine.next(SessionClosed).folder.absolute() == sessions("lake")[0]
    assert (stored("lake"), stored("sessions")) == (({2: 3}, 0), ({2: 4}, 0))


def test_a_client_that_closes_every_descriptor_keeps_its_files_and_comes_back():
    with WatchedEngine(), client() as program:
        program("steps(3); served(); os.closerange(3, 1024)")
        program("files = [open(f'own{number}', 'w') for number in range(20)]")
        program("steps(4); aco.flush(); served(); steps(5)")
        program("[file.close() for file in files]")
        program.end()
    assert {path.stat().st_size for path in Path().glob("own*")} == {0}
    assert stored("lake", "sessions") == ({2: 12}, 0)


def test_steps_past_a_user_s_share_of_the_disk_are_counted_and_rolled_up():
    with WatchedEngine(user_bytes_per_s=8000) as engine, client() as program:
        program("[(steps(1000), aco.flush()) for _ in range(20)]")
        program.end()
        assert engine.status().dropped["size_cap"] > 0
    session = only_session("lake")
    kept, dropped = len(rows(session, "steps")), metadata_of(session).dropped["steps"]
    assert 0 < kept < 10_000
    assert kept + sum(dropped.values()) == 20_000
    rollups = rows(session, "rollups")
    assert sum(row["count"] for row in rollups) == sum(sum(r["counts"]) for r in rollups) == 20_000
    assert sum(row["items"] for row in rollups) == 40_000


FULL_DISK = """
import json, os, sys
sys.path.insert(0, sys.argv[1])
from contextlib import suppress
import pytest
from support.engines import *
from support.programs import *

with WatchedEngine() as engine, client() as program:
    program("steps(100); served()")
    with suppress(OSError), open("lake/filler", "wb", 0) as filler:
        while True:
            filler.write(bytes(4096))
    program("[(steps(1000), aco.flush()) for _ in range(3)]")
    engine.rotate()
    with pytest.raises(OSError):
        engine.capture(engine.status().processes[0].process)
    with client() as newcomer:
        newcomer("steps(5)")
        newcomer.end()
    status = engine.status()
    os.unlink("lake/filler")
    program("steps(100)")
    program.end()
session = only_session("lake")
print(json.dumps([
    len(rows(session, "steps")), metadata_of(session).dropped["steps"],
    sum(row["count"] for row in rows(session, "rollups")), status.refused,
    len(rows(only_session(), "steps")),
]))
"""


def test_a_full_disk_is_survived_and_counted_and_the_rollups_stay_exact():
    result = run(with_tmpfs("lake", "2m", [sys.executable, "-c", FULL_DISK, ROOT / "tests"]))
    kept, dropped, rolled_up, refused, own = json.loads(result.stdout)
    assert (list(dropped), kept + dropped["write_failed"], rolled_up) == (
        ["write_failed"],
        3200,
        3200,
    )
    assert (kept >= 200, refused, own) == (True, {"disk": 1}, 5)
    assert "cannot write to its lake (No space left on device)" in result.stderr


def test_a_jump_of_the_wall_clock_is_counted_and_starts_a_new_session(monkeypatch):
    with WatchedEngine() as engine, client() as program:
        program("steps(7); served()")
        real = time.time_ns
        monkeypatch.setattr(time, "time_ns", lambda: real() - 400 * 86400 * 10**9)
        wait_for(lambda: engine.status().clock_jumps == 1)
        program("steps(5)")
        program.end()
    assert [len(rows(aco.open(folder), "steps")) for folder in sessions("lake")] == [5, 7]
