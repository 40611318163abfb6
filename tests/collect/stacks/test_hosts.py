"""The sampler in programs that hang, fork, idle, confine themselves or fill their spool."""

import os
import re
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import psutil
import pytest
from support.programs import need, only_session, run, run_program, sessions, wait_for, write_program
from support.stacks import samples

import aco


@contextmanager
def running(source):
    with subprocess.Popen(write_program(source), stdout=subprocess.PIPE) as process:
        try:
            process.stdout.readline()
            yield process
        finally:
            process.kill()


def test_a_hang_that_holds_the_gil_reaches_the_spool_with_all_other_threads():
    source = """
        import re, threading
        def bystander(): time.sleep(1000)
        threading.Thread(target=bystander, daemon=True).start()
        for length in [1] * 20 + [100]:
            with aco.trace("request"):
                if length > 1: print(flush=True)
                re.fullmatch("(a+)+b", "a" * length)
    """
    with running(source):
        others = wait_for(lambda: samples(only_session(), role="other"), pause=0.5)
        stuck = samples(only_session(), role="step")[-1]
    assert ["bystander", "Thread.run"] in [row["functions"][:2] for row in others]
    assert (stuck["functions"], stuck["state"]) == (["fullmatch", "<module>"], "running")
    assert stuck["holds_gil"]
    assert stuck["stalled_ns"] > 10**9


@pytest.mark.full
def test_streams_are_not_stalled_and_polls_and_deadlocks_are():
    source = """
        import asyncio, threading
        def same():
            while True:
                time.sleep(0.05)
                yield b"x"
        def stream():
            for _ in same(): pass
        def chunks():
            for index in range(10**6): time.sleep(0.05)
        def spans():
            while True:
                with aco.span("part"): time.sleep(0.05)
        async def sends():
            for index in range(10**6): await asyncio.sleep(0.05)
        def tasks(): asyncio.run(sends())
        def poll():
            never = threading.Event()
            while not never.wait(0.05): pass
        def deadlock():
            with (lock := threading.Lock()), lock: pass
        for work in (stream, chunks, spans, tasks, poll, deadlock):
            threading.Thread(target=aco.trace(work.__name__)(work)).start()
        print(flush=True)
    """

    def stalled_s():
        rows = samples(only_session(), role="step") if sessions() else []
        latest = {row["step"]: row["stalled_ns"] / 1e9 for row in rows}
        return latest if latest.get("deadlock", 0) > 4 else None

    with running(source):
        latest = wait_for(stalled_s, pause=1)
    assert len(latest) == 6
    assert {name for name, seconds in latest.items() if seconds > 2} == {"poll", "deadlock"}


def test_a_seccomp_filter_on_all_threads_neither_kills_nor_stops_it():
    run([sys.executable, Path(__file__).with_name("seccomp_later.py")], ACO_STACK_HZ=1000)
    assert "confined" in {row["functions"][0] for row in samples(only_session())}


@pytest.mark.full
def test_the_sampler_makes_no_system_call_that_a_filter_would_single_out(tmp_path):
    # A filter can arrive after any check, so no check may stand in front of an unusual call.
    need(shutil.which("strace"), "strace")
    command = write_program("""
        with aco.trace("request"): time.sleep(2.5)
        for tid in os.listdir("/proc/self/task"):
            if open(f"/proc/self/task/{tid}/comm").read() == "aco-stacks\\n": print(tid)
    """)
    log = tmp_path / "calls"
    tid = int(subprocess.check_output(["strace", "-ff", "-o", log, *command]))
    calls = set(re.findall(r"^(\w+)\(", Path(f"{log}.{tid}").read_text(), re.MULTILINE))
    of_files = {"openat", "pread64", "fstat", "newfstatat", "statx", "fcntl", "close"}
    of_memory = {"mmap", "munmap", "mprotect", "madvise", "brk"}
    of_threads = {"rseq", "set_robust_list", "rt_sigprocmask", "prctl", "futex", "exit"}
    assert "pread64" in calls
    assert calls <= of_files | of_memory | of_threads | {"clock_gettime", "getpid", "gettid"}


def test_a_forked_child_is_sampled_and_cannot_read_its_parent():
    run_program("""
        def in_child(): time.sleep(0.3)
        with aco.trace("parent"): time.sleep(0.2)
        if os.fork() == 0:
            files = [os.path.realpath(entry.path) for entry in os.scandir("/proc/self/fd")]
            assert not [file for file in files if file.endswith("/mem")]
            with aco.trace("child"): in_child()
            sys.exit()
        assert os.wait()[1] == 0
    """)
    session = only_session()
    [child] = {row["pid"] for row in samples(session) if row["functions"][0] == "in_child"}
    assert {row["tid"] for row in samples(session, pid=child, role="step")} == {child}


@pytest.mark.full
def test_a_process_that_may_not_open_its_own_memory_is_sampled():
    need(os.geteuid() == 0, "root, to become another user")
    os.chmod(os.environ["ACO_RING_DIR"], 0o777)
    run_program("""
        import threading
        def unprivileged(): time.sleep(0.5)
        aco.start()
        time.sleep(4)  # An idle sampler closes its file.
        os.setuid(65534)
        assert not os.access("/proc/self/mem", os.R_OK)
        with aco.trace("request"): unprivileged()
    """)
    rows = samples(only_session())
    assert ("unprivileged", "waiting") in {(row["functions"][0], row["state"]) for row in rows}


@pytest.mark.full
def test_it_does_not_wake_while_no_step_is_open():
    with running(
        "with aco.trace('request'): time.sleep(0.1)\nprint(flush=True)\ntime.sleep(1000)"
    ) as process:
        tasks = [
            Path(f"/proc/{process.pid}/task/{each.id}")
            for each in psutil.Process(process.pid).threads()
        ]
        [task] = [task for task in tasks if (task / "comm").read_text() == "aco-stacks\n"]
        seen = []

        def is_still():
            seen.append((task / "schedstat").read_text())
            return len(seen) > 3 and seen[-1] == seen[-4]

        wait_for(is_still, pause=0.5)


@pytest.mark.full
def test_samples_keep_their_stacks_when_the_oldest_segments_are_evicted():
    run_program(
        """
        def work():
            for _ in range(300):
                with aco.span("filler"): pass
            time.sleep(0.002)
        for _ in range(1500):
            with aco.trace("request"): work()
        """,
        ACO_MAX_SIZE="1M",
        ACO_STACK_HZ=100,
    )
    [folder] = sessions()
    session = aco.open(folder)
    assert session.table("steps").num_rows < 1200
    assert "work" in {row["functions"][0] for row in samples(session)}
