import os
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest
from support.cgroups import in_cgroup_namespace
from support.engines import WatchedEngine, running
from support.programs import need, run, wait_for, write_program
from support.running_daemon import running_daemon

import aco
from aco.collect.daemon_client import ask_for_bytes
from aco.daemon.chosen import ProcessFinder, ProcessWatcher
from aco.daemon.config import ProcessSelector
from aco.daemon.engine.types import Joined
from aco.jobs.daemon_requests import capture


@pytest.fixture
def sleeper(tmp_path):
    program = shutil.copy(shutil.which("sleep"), tmp_path / "aco-chosen-one")
    with subprocess.Popen([program, "600"]) as process:
        yield process
        process.kill()


@pytest.fixture(autouse=True)
def as_another_process(monkeypatch):
    """The daemon leaves out its own children."""
    monkeypatch.setattr("aco.daemon.chosen._OWN_PID", -1)


def scan(**choice):
    return ProcessFinder([ProcessSelector(**choice)]).scan()


def test_a_process_must_meet_every_condition(sleeper):
    cgroup = Path(f"/proc/{sleeper.pid}/cgroup").read_text().splitlines()[-1].split(":")[2]
    assert scan(pid=sleeper.pid, service="tts") == {sleeper.pid: {"service": "tts"}}
    assert sleeper.pid in scan(name="aco-chosen-*")
    assert sleeper.pid in scan(name="aco-chosen-one", cgroup=f"/sys/fs/cgroup{cgroup}")
    assert scan(name="aco-chosen-one", cgroup="no.such.slice") == {}
    assert scan(pid=sleeper.pid, name="aco-chosen") == {}


def test_a_cgroup_goes_by_the_host_s_path_in_a_cgroup_namespace(sleeper):
    v1 = Path("/sys/fs/cgroup/cpu")
    pods = (v1 if v1.is_dir() else v1.parent) / f"aco-chosen-{os.getpid()}"
    need(os.geteuid() == 0 and os.access(pods.parent, os.W_OK), "root, and cgroups")
    program = f"""
        from aco.daemon.chosen import ProcessFinder
        from aco.daemon.config import ProcessSelector
        for group in ("server", "other"):
            print(list(ProcessFinder([ProcessSelector(cgroup=f"{pods.name}/{{group}}")]).scan()))
    """
    with ExitStack() as stack:
        for group in (pods, pods / "daemon", pods / "server"):
            group.mkdir()
            stack.callback(group.rmdir)
        (pods / "server/cgroup.procs").write_text(str(sleeper.pid))
        stack.callback(lambda: (sleeper.kill(), sleeper.wait()))
        printed = run([*in_cgroup_namespace(pods / "daemon"), *write_program(program)]).stdout
    assert printed.splitlines() == [f"[{sleeper.pid}]", "[]"]


def test_a_process_that_has_ended_is_no_longer_chosen(sleeper):
    chooser = ProcessFinder([ProcessSelector(pid=sleeper.pid)])
    assert chooser.scan()
    sleeper.kill()
    sleeper.wait()
    assert chooser.scan() == {}


def test_a_process_is_watched_once_the_lake_can_be_written_again(sleeper):
    with WatchedEngine(gpu_hz=0) as engine:
        Path("lake").rmdir()
        Path("lake").touch()
        watcher = ProcessWatcher(engine, [ProcessSelector(pid=sleeper.pid)])
        watcher.tick()
        # Requests and arrivals are taken in order, so the refusal is over by the answer.
        ask_for_bytes({"engine": "snapshot"}, engine.socket, 60)
        assert engine.status().processes == []
        Path("lake").unlink()
        watcher.tick(), watcher.tick()
        watcher.note_joined(process := engine.next(Joined).process)
        watcher.tick(), watcher.tick()
        assert [own.process for own in engine.status().processes] == [process]
        assert process.pid == sleeper.pid


@pytest.mark.full
def test_a_watched_python_process_has_its_stacks_in_incidents_and_rolling_sessions():
    Path("plain.py").write_text("def crunch():\n    while True:\n        pass\n\ncrunch()\n")
    with (
        running([sys.executable, "plain.py"]) as program,
        running_daemon(watch=[{"pid": program.pid, "service": "plain"}], triggers=[]) as daemon,
    ):

        def top_function(folder):
            code = aco.open(folder).summary().code
            return code and (code.top[0].function, code.top[0].line in (2, 3))

        wait_for(lambda: daemon.service("plain"))
        found = wait_for(lambda: top_function(capture({}, daemon.socket).path), 120, pause=2)
        daemon.stop()
        assert found == top_function(daemon.sessions("rolling")[0]) == ("crunch", True)
