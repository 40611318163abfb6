"""No test can wait for ever."""

import os
import sys
import textwrap
from pathlib import Path

import psutil
import pytest
from support.programs import ROOT, read_line, run


def outcome_of(source):
    Path("pytest.ini").write_text("[pytest]\nlimit_s = 1\n")
    Path("test_stuck.py").write_text(textwrap.dedent(source))
    command = [sys.executable, "-m", "pytest", "-p", "support.time_limits"]
    return run(command, 1, PYTHONPATH=ROOT / "tests", PYTEST_DISABLE_PLUGIN_AUTOLOAD=1)


@pytest.mark.full
def test_a_stuck_test_fails_with_its_children_and_its_stuck_teardown_fails_too():
    printed = outcome_of("""
        import subprocess, threading, pytest

        @pytest.fixture
        def stuck():
            yield
            threading.Event().wait()

        def test_reads(stuck):
            with subprocess.Popen(["sleep", "900"], stdout=subprocess.PIPE) as child:
                open("pid", "w").write(str(child.pid))
                child.stdout.readline()

        def test_next():
            pass
    """).stdout
    assert "1 failed, 1 passed" in printed
    assert "1 error" in printed
    assert "the test took over 1 s" in printed
    assert not psutil.pid_exists(int(Path("pid").read_text()))


@pytest.mark.full
def test_a_wait_in_native_code_ends_the_process_and_shows_where():
    printed = outcome_of("""
        import ctypes

        def test_deadlocks():
            mutex = ctypes.create_string_buffer(64)
            for _ in range(2):
                ctypes.PyDLL(None).pthread_mutex_lock(mutex)
    """).stderr
    assert "in test_deadlocks" in printed


@pytest.mark.parametrize("mode", ["r", "rb"])
def test_lines_are_read_one_at_a_time_and_one_that_never_ends_fails(mode):
    reader, writer = os.pipe()
    text = str if mode == "r" else str.encode
    with open(reader, mode) as pipe:
        os.write(writer, b"one\ntwo\nthr")
        assert [read_line(pipe), read_line(pipe)] == [text("one\n"), text("two\n")]
        with pytest.raises(AssertionError, match="timed out"):
            read_line(pipe, 0.01)
        os.write(writer, b"last")
        os.close(writer)
        assert [read_line(pipe), read_line(pipe)] == [text("last"), text("")]
