"""`aco record` on programs that never import aco."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support.programs import ACO, aco_error, aco_json, need, only_session, run, sessions, wait_for
from support.stacks import own_times, samples

PLAIN = """
import sys, threading, time
def nap(seconds): time.sleep(seconds)
def spin(seconds):
    end = time.monotonic() + seconds
    while time.monotonic() < end: pass
seconds = float(sys.argv[1])
threading.Thread(target=nap, args=(seconds,)).start()
print(flush=True)
spin(seconds) if seconds < 100 else nap(seconds)
"""


def plain(seconds):
    Path("plain.py").write_text(PLAIN)
    return [sys.executable, "plain.py", str(seconds)]


@pytest.fixture
def sleeper():
    with subprocess.Popen(plain(1000), stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        yield process
        process.kill()


@pytest.mark.full
def test_a_child_of_the_program_has_stacks_with_their_states_and_times():
    run([*ACO, "record", "--", "sh", "-c", '"$@"; true', "sh", *plain(5)])
    session = only_session()
    running = own_times(samples(session, state="running"))
    waiting = own_times(samples(session, state="waiting"))
    assert 3.5e9 < running["spin"] < 5.5e9
    assert 3.5e9 < waiting["nap"] < 5.5e9
    row = next(row for row in samples(session) if row["functions"][0] == "nap")
    assert row["frames"][0] == ("nap", str(Path("plain.py").absolute()), 3)
    assert (row["role"], row["step_id"]) == ("other", None)
    assert row["tid"] != row["pid"]
    # The shell and Python, and no py-spy.
    assert len(set(session.table("thread_events")["pid"].to_pylist())) <= 2


@pytest.mark.full
def test_a_program_that_samples_itself_is_not_counted_twice():
    source = "import aco, os, time\ntime.sleep(1)\ndef work(): time.sleep(2)\n"
    source += "with aco.trace('request'): work()\nprint(os.environ['ACO_VLLM'])"
    assert run([*ACO, "record", "--", sys.executable, "-c", source]).stdout == "1\n"
    rows = [row for row in samples(only_session()) if row["functions"][0] == "work"]
    assert sum(row["ns"] for row in rows) == pytest.approx(2e9, rel=0.2)
    assert sum(row["ns"] for row in rows if row["role"] == "step") > 1.6e9


def test_a_running_process_is_watched_for_a_while_and_left_running(sleeper):
    summary = aco_json("record", "--pid", sleeper.pid, "--duration", 2)
    assert summary["code"]["top"][0]["function"] == "nap"
    assert {row["pid"] for row in samples(only_session())} == {sleeper.pid}
    assert sleeper.poll() is None


@pytest.mark.full
def test_ctrl_c_ends_the_watch_and_keeps_the_session(sleeper):
    command = [*ACO, "record", "--pid", str(sleeper.pid)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as recorder:
        try:
            wait_for(lambda: sessions() and samples(only_session()), pause=0.5)
        finally:
            recorder.send_signal(signal.SIGINT)
    assert recorder.returncode == 0
    assert only_session().summary().completeness.status == "complete"


@pytest.mark.full
def test_without_the_right_to_read_it_says_how_to_get_it(sleeper):
    need(os.geteuid() == 0, "root, to give up a capability")
    without = ["setpriv", "--bounding-set=-sys_ptrace", "--inh-caps=-sys_ptrace"]
    result = run([*without, *ACO, "record", "--pid", sleeper.pid, "--duration", 1])
    assert "--cap-add SYS_PTRACE" in result.stderr
    assert only_session().summary().completeness.collectors["stacks"].state == "off"


def test_a_pid_that_is_no_process_is_refused():
    assert "there is no process 4194999" in aco_error("record", "--pid", 4194999)
    assert sessions() == []
