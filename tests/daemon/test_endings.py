"""Which endings of real processes are incidents, and steps that never end."""

import signal
import time

import pytest
from support.engines import WatchedEngine, client, daemon, metadata_of
from support.programs import ACO, need, only_session, rows, run, sessions, wait_for
from support.running_daemon import running_daemon

import aco
from aco.daemon import triggers
from aco.daemon.engine.exits import Exits
from aco.daemon.engine.types import Died, Left

POOL = """
import multiprocessing, signal
def work(number):
    steps(3)
    served()
    return os.getpid()
"""


@pytest.mark.parametrize("is_reaped", [False, True])
@pytest.mark.parametrize(
    ("ending", "status"), [("os._exit(3)", 3), ("os.kill(os.getpid(), 11)", -signal.SIGSEGV)]
)
def test_the_exit_status_is_found(ending, status, is_reaped):
    with WatchedEngine() as engine, client() as program:
        program("import resource; resource.setrlimit(resource.RLIMIT_CORE, (0, 0))")
        program("steps(3); served()")
        program.tell(ending)
        if is_reaped:
            assert program.process.wait(60) == status
        found = engine.next(Died).exit_status
    # Older kernels forget it once the parent has waited.
    assert found == status or (found is None and is_reaped and not kernel_keeps_status())


def test_the_probes_give_the_exit_status_where_the_kernel_does_not(monkeypatch):
    monkeypatch.setattr(Exits, "take_status", lambda *_: None)
    with WatchedEngine(probes=None) as engine, client() as program:
        need(engine.status().collectors["os"].state == "on", "permission to load eBPF programs")
        program("steps(3); served()")

        def is_probed():
            # The probes report a thread only once it has run under them.
            program("time.sleep(0.01)")
            return "blocked_ns" in engine.status().processes[0].totals

        wait_for(is_probed)
        program.process.kill()
        program.process.wait(60)
        assert engine.next(Died).exit_status == -signal.SIGKILL


def kernel_keeps_status():
    return tuple(map(int, run(["uname", "-r"]).stdout.split(".")[:2])) >= (6, 15)


def test_a_pool_that_terminates_its_workers_is_no_incident_but_a_killed_worker_is():
    with WatchedEngine() as engine, client(POOL) as program:
        program("steps(1); served(); pool = multiprocessing.get_context('fork').Pool(2)")
        workers = int(program("answer = len(set(pool.map(work, range(4), 1))); pool.terminate()"))
        wait_for(lambda: len(engine.all(Left | Died)) >= workers)
        assert not any(map(triggers.of_death, engine.all(Died)))
        program("os.fork() or (work(0), os.kill(os.getpid(), 9))")
        [alarm] = wait_for(lambda: list(filter(None, map(triggers.of_death, engine.all(Died)))))
    assert alarm.incident.message.endswith("by SIGKILL, with no step open")


def test_a_normal_shutdown_is_no_incident_and_a_lesser_death_does_not_hide_a_kill():
    with running_daemon(triggers="death") as collector:
        graceful, busy, killed = (collector.client("api") for _ in range(3))
        for each in (graceful, busy, killed):
            each.do("steps(3), aco.flush()")
        collector.wait_for_steps("api", 9)
        # As uvicorn does when it has finished.
        graceful.do(
            "(s := __import__('signal')).signal(15, "
            "lambda *_, s=s: (s.signal(15, s.SIG_DFL), s.raise_signal(15)))"
        )
        graceful.process.terminate()
        wait_for(lambda: len(collector.service("api").processes) == 2, pause=0.2)
        assert graceful.process.wait(60) == -signal.SIGTERM
        busy.do("hang('request')")
        busy.process.terminate()
        collector.wait_for_incident("api", "death")
        killed.process.kill()
        wait_for(lambda: len(collector.status().incidents) == 2, 120, 0.2)
        status = collector.status()
    assert (status.own.incidents["death"], status.own.suppressed["death"]) == (2, 0)
    assert f"(pid {killed.pid}) ended abruptly by SIGKILL" in status.incidents[0].message
    assert f"(pid {busy.pid}) ended abruptly by SIGTERM" in status.incidents[1].message


def test_a_hung_service_breaches_live_and_in_its_lake():
    sla = {"sla.yaml": "slowest: 1s\n"}
    with running_daemon(files=sla, sla="sla.yaml", triggers="death") as collector:
        hung = collector.client("hung")
        hung.do("steps(20), globals().update(held=[aco.begin('request') for _ in range(50)])")

        def breach():
            service = collector.service("hung")
            return service and [own for own in service.sla if own.status == "breach"]

        [finding] = wait_for(breach, pause=0.2)
        assert finding.reason == "with the ages of the steps still open: 50"
        [folder] = collector.sessions("rolling")
        wait_for(lambda: len(rows(aco.open(folder), "open_steps")) == 50, pause=0.2)
        command = [*ACO, "check", "latest", "--sla", collector.folder / "sla.yaml"]
        assert "still open: 50" in run(command, 1, ACO_OUT=collector.lake, COLUMNS=200).stdout


def test_a_daemon_that_starts_later_sees_the_steps_that_hang():
    with client() as program:
        program("hung, ended = aco.begin('hung'), aco.begin('ended'); steps(5); aco.flush()")
        for _ in range(2):
            with WatchedEngine() as engine:
                program("ended.end(); served()")
                waits = wait_for(lambda engine=engine: engine.status().processes[0].open_waits)
                [step] = rows(engine.capture(engine.status().processes[0].process), "open_steps")
            assert ([*waits], step["name"], step["tid"]) == (
                ["hung"],
                "hung",
                program.process.pid,
            )


def test_a_frozen_client_s_steps_grow_old():
    with WatchedEngine() as engine, client() as program:
        program("steps(1); t = aco.begin('request'); served()")
        program.process.send_signal(signal.SIGSTOP)
        waits = wait_for(lambda: engine.status().processes[0].open_waits)
    assert list(waits) == ["request"]


def test_only_unusually_long_steps_are_open_in_a_rolling_session():
    with WatchedEngine() as engine, client() as program:
        program("steps(1); served(); late, hung, slow = map(aco.begin, ('late', 'hung', 'slow'))")
        program("time.sleep(3); slow.end(); late.end(); slow = aco.begin('slow')")
        wait_for(lambda: "slow" in engine.status().processes[0].open_waits)
        program("young = aco.begin('request'); served()")
        engine.rotate()
        time.sleep(0.3)
        program("[step.end() for step in (hung, slow, young)]")
        program.end()
    first, second = sorted(map(aco.open, sessions("lake")), key=lambda s: metadata_of(s).start_ns)
    assert [step["name"] for step in rows(first, "open_steps")] == ["hung"]
    assert rows(second, "open_steps") == []
    assert [metadata_of(own).warnings for own in (first, second)] == [[], []]


def test_a_step_that_ends_while_the_daemon_stalls_does_not_stay_open_in_the_lake():
    with daemon() as stalled, client() as program:
        program("steps(1); served(); long = aco.begin('long')")
        wait_for(lambda: rows(only_session("lake"), "open_steps"), pause=0.2)
        stalled.send_signal(signal.SIGSTOP)
        program("long.end()")
        wait_for(lambda: program("answer = 'lake' in aco.flush().parts") == "False")
        stalled.send_signal(signal.SIGCONT)
        program("served()")
        assert rows(only_session("lake"), "open_steps") == []
