"""Each thread's totals without the probes."""

import mmap
import os
import resource
import subprocess
import threading
import time
from pathlib import Path

import pytest
from support.probing import (
    CPU,
    MS,
    is_contiguous,
    length,
    matching,
    queued_ns,
    rival,
    spin,
    total,
    with_capabilities,
)
from support.programs import ACO, need, only_session, rows, run, write_program

import aco


def test_a_thread_s_totals_match_schedstat_and_getrusage():
    done, leave, counts = threading.Event(), threading.Event(), []

    def work():
        os.sched_setaffinity(0, [CPU])
        with mmap.mmap(-1, 2000 * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            memory[:: mmap.PAGESIZE] = bytes(2000)
        for _ in range(30):
            spin(0.004)
            time.sleep(0.001)
        counts.extend(
            [resource.getrusage(resource.RUSAGE_THREAD), time.thread_time_ns(), queued_ns()]
        )
        done.set()
        leave.wait()

    worker = threading.Thread(target=work)
    with rival("hog", "pass"), aco.record(probes=False) as recording:
        worker.start()
        done.wait()
    session, tid = recording.session, worker.native_id
    leave.set()
    usage, cpu_ns, waited_ns = counts
    assert total(session, "cpu_ns", tid=tid) == pytest.approx(cpu_ns, abs=10 * MS)
    assert total(session, "run_queue_ns", tid=tid) == pytest.approx(waited_ns, rel=0.1, abs=30 * MS)
    assert total(session, "minor_faults", tid=tid) == pytest.approx(usage.ru_minflt, abs=20)
    assert total(session, "voluntary_switches", tid=tid) == pytest.approx(usage.ru_nvcsw, abs=5)
    assert total(session, "involuntary_switches", tid=tid) == pytest.approx(usage.ru_nivcsw, abs=5)
    own = matching(session, "thread_events", tid=tid)
    assert is_contiguous(own)
    for column in ("blocked_ns", "hard_irq_ns", "soft_irq_ns", "fault_ns"):
        assert {row[column] for row in own} == {None}


def test_a_recording_shorter_than_a_sample_is_covered_without_aco_s_threads():
    with aco.record(probes=False, sample_hz=0.01) as recording, aco.trace():
        spin(0.03)
        files = Path("/proc/self/task").glob("*/comm")
        own = {int(file.parent.name) for file in files if file.read_text().startswith("aco-")}
    [step] = rows(recording.session, "steps")
    totals = matching(recording.session, "thread_events", tid=step["tid"])
    assert is_contiguous(totals)
    assert totals[0]["start_ns"] < step["start_ns"] < step["end_ns"] < totals[-1]["end_ns"]
    assert 20 * MS < sum(row["cpu_ns"] for row in totals) < sum(map(length, totals)) + 10 * MS
    assert own
    assert not own & {row["tid"] for row in rows(recording.session, "thread_events")}


def test_a_program_s_set_up_has_totals_of_its_own():
    with aco.record(probes=False, sample_hz=0.01) as recording:
        spin(0.1)
        with aco.trace():
            time.sleep(0.5)
    [step] = rows(recording.session, "steps")
    set_up, _ = matching(recording.session, "thread_events", tid=step["tid"])
    assert step["start_ns"] < set_up["end_ns"] < step["end_ns"]
    assert set_up["cpu_ns"] > 80 * MS


def test_among_hundreds_of_threads_idle_ones_take_one_row_and_a_busy_one_is_read_each_time():
    source = """
    import threading
    for _ in range(300):
        threading.Thread(target=time.sleep, args=[600], daemon=True).start()
    time.sleep(0.2)
    with aco.record(sample_hz=50), aco.trace():
        end = time.monotonic() + 1
        while time.monotonic() < end:
            pass
    """
    run([*with_capabilities(), *write_program(source)])
    session = only_session()
    [step] = rows(session, "steps")
    idle = [row for row in rows(session, "thread_events") if row["tid"] != step["tid"]]
    assert len(idle) == len({row["tid"] for row in idle}) == 300
    assert {(row["cpu_ns"], row["state"]) for row in idle} == {(0, "sleep")}
    busy = matching(session, "thread_events", tid=step["tid"])
    assert len(busy) >= len(rows(session, "system_events")) - 6


def test_aco_record_counts_a_program_s_threads_from_their_birth():
    source = """
    import resource
    time.sleep(0.3)
    print(os.getpid(), resource.getrusage(resource.RUSAGE_SELF).ru_minflt, flush=True)
    time.sleep(0.3)
    os._exit(0)
    """
    result = run([*with_capabilities(), *ACO, "record", "--", *write_program(source)])
    pid, faults = map(int, result.stdout.split()[:2])
    assert total(only_session(), "minor_faults", pid=pid) == pytest.approx(faults, abs=50)


def test_under_another_namespace_s_proc_threads_have_the_ids_of_their_steps():
    prefix = ["unshare", "--fork", "--pid"]
    need(subprocess.run([*prefix, "true"]).returncode == 0, "pid namespaces")
    run([*prefix, *write_program("with aco.trace(): time.sleep(0.01)")], ACO_PROBES="false")
    assert {(row["pid"], row["tid"]) for row in rows(only_session(), "thread_events")} == {(1, 1)}
