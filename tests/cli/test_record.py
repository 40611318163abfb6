import json
import os
import signal
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
from support import models
from support.programs import (
    ACO,
    ROOT,
    aco_error,
    aco_json,
    only_session,
    paths,
    ring_files,
    rows,
    run,
    sessions,
    wait_for,
    write_program,
)

RECORD = [*ACO, "record"]
SERVER = """
    open("pid", "w").write(str(os.getpid()))
    while not os.path.exists("stop"):
        with aco.trace("tick"):
            time.sleep(0.01)
    sys.exit(9)
"""


def test_a_program_that_knows_nothing_of_aco_is_sampled_with_its_children():
    spin = f"{sys.executable} -c 'import time\nwhile time.process_time() < 1: pass'"
    result = run([*RECORD, "--json", "--", "sh", "-c", f"echo out --json; {spin}; exit 3"], 3)
    system = json.loads(result.stdout)["system"]
    assert result.stderr == "out --json\n"
    assert system["processes"] >= 2
    assert 0.5e9 < system["cpu_ns"] < 1.3e9


def test_without_json_standard_output_is_the_program_s_alone():
    result = subprocess.run([*RECORD, "cat", "-n"], input="in\n", capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (0, ["1", "in"])
    assert f"session: {sessions()[0]}" in result.stderr


def test_every_process_of_the_program_lands_in_one_session():
    command = write_program("""
        import subprocess
        aco.start(out="ignored")
        with aco.span("loading"):
            pass
        with aco.trace(sys.argv[1]), aco.span("work"):
            if sys.argv[1] == "parent":
                subprocess.run([sys.executable, __file__, "child"], cwd="/")
    """)
    summary = aco_json("record", "--out", "chosen", "--", *command, "parent")
    assert paths(only_session("chosen")) == ["-/loading", "-/loading", "child/work", "parent/work"]
    assert (summary["title"], summary["completeness"]["status"]) == (
        f"{Path(sys.executable).name} program.py",
        "complete",
    )
    assert (ring_files(), Path("ignored").exists()) == ([], False)


def test_a_killed_program_gives_its_steps_and_the_shell_s_status():
    command = write_program("with aco.trace(): pass\nos.kill(os.getpid(), signal.SIGKILL)")
    summary = aco_json("record", "--", *command, status=128 + signal.SIGKILL)
    assert (summary["steps"]["count"], summary["completeness"]["status"]) == (1, "interrupted")


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT])
def test_a_signal_sent_to_aco_reaches_the_program_s_own_handler(number):
    command = write_program(f"    signal.signal({number}, lambda *_: sys.exit(42))" + SERVER)
    with subprocess.Popen([*RECORD, "--", *command], start_new_session=True) as recording:
        wait_for(lambda: any(file.stat().st_size for file in Path().glob("*/*/*/spool/p1-*")))
        recording.send_signal(number)
    assert (recording.returncode, only_session().summary().steps.count > 0) == (42, True)


def test_a_lingering_grandchild_does_not_hold_up_the_exit():
    command = write_program("""
        ready, tell = os.pipe()
        if os.fork() == 0:
            with aco.trace("grandchild"):
                open("pid", "w").write(str(os.getpid()))
            os.write(tell, b".")
            time.sleep(600)
        os.read(ready, 1)
        sys.exit(4)
    """)
    try:
        assert subprocess.run([*RECORD, "--", *command], timeout=60).returncode == 4
        summary = only_session().summary()
        assert (summary.steps.name, summary.completeness.status) == ("grandchild", "complete")
    finally:
        os.kill(int(Path("pid").read_text()), signal.SIGKILL)


def test_a_window_is_reported_when_it_ends_and_the_server_runs_on():
    command = [*RECORD, "--json", "--delay=1", "--duration=1.5", "--", *write_program(SERVER)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as recording:
        try:
            summary = json.load(recording.stdout)
            server = psutil.Process(int(Path("pid").read_text()))
            wait_for(lambda: server.num_threads() == 1)
            assert (server.status() != psutil.STATUS_ZOMBIE, ring_files()) == (True, [])
        finally:
            Path("stop").touch()
    assert recording.returncode == 9
    session = only_session()
    metadata = json.loads((session.path / "session.json").read_text())
    start_ns = metadata["anchors"][0]["session_ns"] + 10**9
    for table in ("steps", "system_events"):
        assert all(0 <= row["start_ns"] - start_ns < 1.5e9 for row in rows(session, table))
    assert summary["steps"]["count"] == session.summary().steps.count > 20
    assert summary["system"]["samples"] > 5


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--", "no-such-program"], "cannot run no-such-program"),
        (["--duration=0", "true"], "--duration cannot be 0"),
        (["--delay=nan", "true"], "--delay cannot be nan"),
        ([], "either a command or --pid"),
    ],
)
def test_bad_usage_gets_one_message_and_leaves_nothing(arguments, message):
    assert message in aco_error("record", *arguments)
    assert (sessions(), ring_files()) == ([], [])


def test_the_example_serving_loop_gives_its_own_session():
    model = models.embedding(Path("m.onnx"))
    printed = run([sys.executable, ROOT / "examples/serving_loop.py", model]).stdout
    session = only_session()
    assert printed == f"{session.path}\n"
    stages = ("model", "pool", "queue", "tokenize")
    assert paths(session) == [f"embed/{stage}" for stage in stages for _ in range(300)]
