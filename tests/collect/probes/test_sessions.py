"""Who runs the probes, over whom, and for how long."""

import json
import os
import signal
import subprocess
import sys
import time
from itertools import pairwise

import pytest
from support.probing import (
    HELPERS,
    MS,
    bpftool,
    is_contiguous,
    kernel_objects,
    length,
    matching,
    need_probes,
    os_collector,
    rival,
    total,
    traced_thread_count,
    with_capabilities,
)
from support.programs import ACO, need, only_session, rows, run, wait_for, write_program

import aco

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}


@pytest.fixture(autouse=True)
def probes():
    need_probes()


def program(source):
    return write_program(HELPERS + source)


def isolated(*flags):
    prefix = ["unshare", "--fork", *flags]
    need(subprocess.run([*prefix, "true"]).returncode == 0, f"unshare {' '.join(flags)}")
    return prefix


def test_a_process_s_own_recorder_goes_from_proc_to_totals_and_long_events():
    source = """
    with aco.trace():
        wait_for_probes()
        time.sleep(0.1)
        aco.flush()
    with aco.trace():
        touch(3000)
        for _ in range(100):
            time.sleep(0.0001)
        time.sleep(0.05)
    """
    result = run([*with_capabilities("bpf", "perfmon"), *program(source)])
    session = only_session()
    assert (os_collector(session).state, result.stderr) == ("on", "")
    first, second = rows(session, "steps")
    intervals = matching(session, "thread_events", tid=first["tid"])
    assert intervals[0]["start_ns"] < first["start_ns"] < second["end_ns"] < intervals[-1]["end_ns"]
    assert all(one["end_ns"] <= other["start_ns"] for one, other in pairwise(intervals))
    assert (intervals[0]["source"], intervals[-1]["source"]) == ("proc", "bpf")
    assert total(session, "minor_faults", source="bpf") >= 3000
    assert total(session, "fault_ns", source="bpf") > 0

    events = [row for row in rows(session, "os_events") if row["start_ns"] > second["start_ns"]]
    # A wait that the session's end cuts short is written whatever its length, with its sleep apart.
    cut_at = {(event["tid"], event["start_ns"]) for event in events if event["unfinished"]}
    whole = [row for row in events if (row["tid"], row["end_ns"]) not in cut_at]
    assert all(length(event) >= 200_000 for event in whole if not event["unfinished"])
    assert any(event["name"] == "blocked" and length(event) > 45 * MS for event in events)


def test_aco_record_sees_a_program_from_its_birth_and_not_itself():
    script = "echo $$ >pids; sleep 0.05 & echo $! >>pids; wait"
    run([*ACO, "record", "--", "sh", "-c", script])
    session = only_session()
    shell, sleeper = map(int, open("pids").read().split())  # noqa: SIM115
    assert {row["pid"] for row in rows(session, "os_events")} == {shell, sleeper}
    assert matching(session, "os_events", pid=shell)[0]["reason"] == "woken"
    assert matching(session, "os_events", pid=shell, name="blocked", other_pid=sleeper)
    assert {row["source"] for row in rows(session, "thread_events")} == {"bpf"}


def test_a_delayed_window_still_finds_a_process_that_was_orphaned_before_it():
    script = "(sleep 2 & echo $! >orphan); sleep 2"
    run([*ACO, "record", "--delay=1", "--duration=0.3", "--", "sh", "-c", script])
    session = only_session()
    with open("orphan") as file:
        [wait] = matching(session, "os_events", pid=int(file.read()))
    assert wait["unfinished"]
    assert wait["start_ns"] >= json.loads((session.path / "session.json").read_text())["start_ns"]


@pytest.mark.full
def test_the_workers_of_aco_run_share_the_command_s_probes_and_keep_their_phases():
    run([*ACO, "demo", "--runs=1", "--iterations=400"])
    session = only_session()
    runs = {step["pid"]: step["run"] for step in rows(session, "steps")}
    intervals = [row for row in rows(session, "thread_events") if row["pid"] in runs]
    assert {(row["pid"], row["run"], row["source"]) for row in intervals} == {
        (pid, run, "bpf") for pid, run in runs.items()
    }
    assert "timed" in {row["phase"] for row in intervals + rows(session, "os_events")}
    assert not matching(session, "os_events", name="migration")


def test_sibling_workers_share_one_set_of_probes_and_take_over_from_one_that_dies():
    source = """
    for _ in range(3):
        if os.fork() == 0:
            with aco.trace():
                wait_for_probes()
            os.write(1, b"%d\\n" % os.getpid())
            while True:
                time.sleep(0.02)
    input()
    """
    with subprocess.Popen(program(source), **PIPES) as parent:
        workers = [int(parent.stdout.readline()) for _ in range(3)]
        try:
            [first] = [pid for pid in workers if kernel_objects("prog", pid)]
            os.kill(first, signal.SIGKILL)
            others = [pid for pid in workers if pid != first]
            wait_for(lambda: any(kernel_objects("link", pid) for pid in others))
            killed_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)

            def both_are_covered():
                found = matching(only_session(), "thread_events", source="bpf")
                return set(others) <= {row["pid"] for row in found if row["start_ns"] > killed_ns}

            wait_for(both_are_covered)
            assert sum(bool(kernel_objects("prog", pid)) for pid in others) == 1
        finally:
            for pid in workers:
                os.kill(pid, signal.SIGKILL)
            parent.stdin.write(b"\n")
    for pid in workers:
        own = matching(only_session(), "thread_events", tid=pid)
        assert all(one["end_ns"] <= other["start_ns"] for one, other in pairwise(own))


def test_nothing_stays_attached_after_a_kill_though_a_forked_child_lives_on():
    source = """
    with aco.record():
        if os.fork():
            print(flush=True)
        input()
    """
    with subprocess.Popen(program(source), stderr=subprocess.DEVNULL, **PIPES) as parent:
        parent.stdout.readline()
        held = {kind: kernel_objects(kind, parent.pid) for kind in ("prog", "link", "map")}
        assert all(held.values())
        parent.kill()
        for kind, ids in held.items():
            # An entry without an id is bpftool's error, for an object that went while it listed.
            gone = ids | {None}
            wait_for(lambda: not gone & {item.get("id") for item in bpftool(kind, "show")})  # noqa: B023


def test_many_recordings_share_one_load_which_detaches_and_attaches_again():
    def record():
        with aco.record() as recording, aco.trace():
            time.sleep(0.002)
        return recording

    def attached():
        own = kernel_objects("link")
        # A link that goes while it is being listed leaves an entry with no id.
        links = [link for link in bpftool("link", "show") if link.get("id") in own]
        return [link for link in links if link["type"] != "iter"]

    record()
    loaded = kernel_objects("prog")
    assert attached()
    for _ in range(50):
        record()
    wait_for(lambda: not attached())
    session = record().session
    assert kernel_objects("prog") <= loaded
    [step] = rows(session, "steps")
    sleeps = matching(session, "os_events", tid=step["tid"], other_name="(timer)")
    assert any(step["start_ns"] < sleep["start_ns"] < step["end_ns"] for sleep in sleeps)


def test_threads_and_processes_that_end_or_are_killed_asleep_leave_the_map():
    source = """
    with aco.record():
        sleepers = [subprocess.Popen(["sleep", "600"]) for _ in range(70)]
        for _ in range(300):
            thread = threading.Thread()
            thread.start(), thread.join()
        time.sleep(0.15)
        for sleeper in sleepers:
            sleeper.kill(), sleeper.wait()
        print(sleepers[0].pid, flush=True)
        input()
    """
    with subprocess.Popen(program(source), **PIPES) as process:
        sleeper = int(process.stdout.readline())
        count = traced_thread_count(process.pid)
        process.stdin.write(b"\n")
    session = only_session()
    assert (count, len(matching(session, "thread_events", state="ended"))) == (1, 370)
    assert matching(session, "os_events", pid=sleeper, name="blocked", other_pid=process.pid)


def test_a_host_that_closes_all_its_descriptors_keeps_its_probes():
    source = """
    with aco.record():
        os.closerange(3, 1000)
        touch(2000)
        time.sleep(0.15)
    """
    run(program(source))
    assert len(matching(only_session(), "os_events", name="minor_fault")) >= 2000


def test_in_a_pid_namespace_ids_are_its_own_and_a_reused_one_starts_afresh():
    source = """
    os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
    with aco.record():
        # Once the drain answers it has started the sampler, whose thread could take the id.
        aco.flush()
        for pages in (3000, 1000):
            with open("/proc/sys/kernel/ns_last_pid", "w") as file:
                file.write("499")
            if os.fork() == 0:
                touch(pages), os._exit(0)
            print(os.wait()[0])
        end = time.thread_time() + 0.05
        while time.thread_time() < end:
            pass
    """
    with rival("outsider", "pass"):
        result = run([*isolated("--pid", "--mount-proc"), *program(source)])
    session = only_session()
    assert result.stdout.split() == ["500", "500"]
    assert {(row["pid"], row["tid"]) for row in rows(session, "os_events")} == {(1, 1), (500, 500)}
    outsider = matching(session, "os_events", other_name="outsider")
    assert {(row["other_pid"], row["other_tid"]) for row in outsider} == {(None, None)}

    lives = [[]]
    for row in matching(session, "thread_events", pid=500):
        lives[-1].append(row)
        lives += [[]] * (row["state"] == "ended")
    faults = [sum(row["minor_faults"] for row in life) for life in lives]
    assert faults == [pytest.approx(3400, abs=400), pytest.approx(1400, abs=400), 0]
    assert all(map(is_contiguous, lives))


def test_a_child_in_a_deeper_pid_namespace_has_the_ids_that_aco_sees():
    inner = [sys.executable, "-S", "-c", "print(open('/proc/self/stat').read().split()[0])"]
    with aco.record() as recording:
        pid = json.loads(run([*isolated("--pid"), *inner]).stdout)
    assert total(recording.session, "cpu_ns", pid=pid, tid=pid) > 0


def test_in_a_time_namespace_events_are_on_the_steps_clock():
    source = """
    with aco.record(), aco.trace():
        time.sleep(0.1)
    """
    run([*isolated("--time", "--boottime=100000"), *program(source)])
    [step] = rows(only_session(), "steps")
    sleep = max(matching(only_session(), "os_events", name="blocked"), key=length)
    assert step["start_ns"] < sleep["start_ns"] < sleep["end_ns"] < step["end_ns"]
