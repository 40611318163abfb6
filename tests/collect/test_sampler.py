import mmap
import os
import resource
import subprocess
import sys
import threading
import time
from contextlib import ExitStack
from pathlib import Path

import psutil
import pyarrow as pa
import pytest
from support.cgroups import in_cgroup_namespace
from support.programs import need, rows, run, write_program

import aco
from aco._native import SystemSampler

TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")


def sample(sampler):
    return pa.table(sampler.sample()["system_events"]).to_pylist()


def watching(pid, proc="/proc"):
    sampler = SystemSampler(str(proc))
    sampler.watch(pid)
    return sampler


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def test_a_sample_agrees_with_the_work_done_and_with_psutil():
    sampler, before = watching(os.getpid()), time.process_time_ns()
    switches = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw
    memory = mmap.mmap(-1, 5000 * mmap.PAGESIZE)
    memory.madvise(mmap.MADV_NOHUGEPAGE)
    memory.write(bytes(len(memory)))
    worker = threading.Thread(target=spin, args=[0.2])
    worker.start()
    worker.join()
    for _ in range(50):
        time.sleep(0.001)
    cpu_ns = time.process_time_ns() - before
    switches = resource.getrusage(resource.RUSAGE_SELF).ru_nvcsw - switches
    process = psutil.Process()
    rss, threads = process.memory_info().rss, process.num_threads()
    [row] = sample(sampler)
    assert row["cpu_user_ns"] + row["cpu_system_ns"] == pytest.approx(cpu_ns, abs=3 * TICK_NS)
    assert 5000 <= row["minor_faults"] < 15000
    assert 50 <= switches <= row["voluntary_switches"] <= switches + 20
    assert (row["rss_bytes"], row["threads"]) == (pytest.approx(rss, rel=0.05), threads)
    assert row["host_available_bytes"] == pytest.approx(psutil.virtual_memory().available, rel=0.1)
    assert row["host_busy_ns"] >= cpu_ns * 0.7


def test_run_queue_time_is_summed_over_more_threads_than_are_kept_open():
    source = """
import hashlib, os, sys, threading, time
os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
gates = threading.Barrier(101)
def work():
    gates.wait(); hashlib.sha256(bytes(1 << 22)); gates.wait(); time.sleep(600)
for _ in range(100): threading.Thread(target=work, daemon=True).start()
print(flush=True); input(); gates.wait(); gates.wait(); time.sleep(0.3); print(flush=True); input()
"""

    def waited_ns(pid):
        files = Path(f"/proc/{pid}/task").glob("*/schedstat")
        return sum(int(file.read_text().split()[1]) for file in files)

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([sys.executable, "-c", source], **pipes) as child:
        child.stdout.readline()
        time.sleep(0.1)
        sampler, before = watching(child.pid), waited_ns(child.pid)
        child.stdin.write(b"\n")
        child.stdout.readline()
        sampled = sum(sample(sampler)[0]["run_queue_ns"] for _ in range(3))
        expected = waited_ns(child.pid) - before
        child.kill()
    assert expected > 10**8
    assert sampled == pytest.approx(expected, rel=0.02)
    assert sample(sampler) == []


def test_real_throttling_matches_the_cgroup_s_own_count():
    v1 = Path("/sys/fs/cgroup/cpu")
    group = (v1 if v1.is_dir() else v1.parent) / f"aco-test-{os.getpid()}"
    need(os.access(group.parent, os.W_OK), "permission to make a cgroup")
    group.mkdir()
    try:
        quota = group / ("cpu.cfs_quota_us" if v1.is_dir() else "cpu.max")
        need(quota.exists(), "the cgroup CPU controller")
        quota.write_text("20000")
        source = "import time\ninput()\nwhile time.process_time() < 0.2: pass"
        with subprocess.Popen([sys.executable, "-c", source], stdin=subprocess.PIPE) as child:
            (group / "cgroup.procs").write_text(str(child.pid))
            sampler = watching(child.pid)
            os.write(child.stdin.fileno(), b"\n")
            os.waitid(os.P_PID, child.pid, os.WEXITED | os.WNOWAIT)
            [row] = sample(sampler)
        counts = dict(line.split() for line in (group / "cpu.stat").read_text().splitlines())
    finally:
        group.rmdir()
    throttled_ns = int(counts.get("throttled_time") or int(counts["throttled_usec"]) * 1000)
    assert row["throttled_ns"] == pytest.approx(throttled_ns, abs=1e8)
    assert row["throttled_periods"] >= 5
    assert row["rss_bytes"] is None


def test_real_throttling_is_seen_from_a_sibling_s_cgroup_namespace():
    v1 = Path("/sys/fs/cgroup/cpu")
    pods = (v1 if v1.is_dir() else v1.parent) / f"aco-test-{os.getpid()}"
    need(os.geteuid() == 0 and os.access(pods.parent, os.W_OK), "root, and cgroups")
    spinner = [sys.executable, "-c", "while True: pass"]
    watcher = """
        import pyarrow as pa
        from aco._native import SystemSampler
        assert ":/../server" in open(f"/proc/{sys.argv[1]}/cgroup").read()
        sampler = SystemSampler("/proc")
        sampler.watch(int(sys.argv[1]))
        while (ns := pa.table(sampler.sample()["system_events"])["throttled_ns"][0].as_py()) == 0:
            time.sleep(0.1)
        print(ns)
    """
    with ExitStack() as stack:
        for group in (pods, pods / "daemon", pods / "server"):
            group.mkdir()
            stack.callback(group.rmdir)
        if not v1.is_dir():
            (pods / "cgroup.subtree_control").write_text("+cpu")
        (pods / "server" / ("cpu.cfs_quota_us" if v1.is_dir() else "cpu.max")).write_text("1000")
        server = stack.enter_context(subprocess.Popen(spinner))
        stack.callback(server.kill)
        (pods / "server/cgroup.procs").write_text(str(server.pid))
        printed = run([*in_cgroup_namespace(pods / "daemon"), *write_program(watcher), server.pid])
    assert printed.stdout.strip().isdecimal()


def plant(files):
    for name, text in files.items():
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        Path(name).write_text(text)


def counters(n):
    """Each total is a different multiple of n, laid out as proc(5) and the cgroup docs say."""
    pressure = "some avg10=0.00 avg60=0.00 avg300=0.00 total={}\nfull avg10=0.00 total=1\n"
    return {
        "proc/stat": f"cpu  {n} {n} {n} {4 * n} {5 * n} {n} {2 * n} {8 * n} {9 * n} 0\ncpu0 1\n",
        "proc/meminfo": "MemTotal: 999 kB\nMemFree: 1 kB\nMemAvailable:   500 kB\n",
        "proc/pressure/cpu": pressure.format(11 * n),
        "proc/pressure/memory": pressure.format(12 * n),
        "proc/pressure/io": pressure.format(13 * n),
        "proc/7/stat": f"7 (a) 9 (b) S 1 7 7 0 -1 0 {14 * n} 0 {15 * n} 0 {16 * n} {17 * n} "
        "0 0 20 0 1 0 5 6000 30 0\n",
        "proc/7/io": f"rchar: 1\nread_bytes: {18 * n}\nwrite_bytes: {19 * n}\n"
        "cancelled_write_bytes: 3\n",
        "proc/7/task/7/schedstat": f"{1 + n} {20 * n} 3\n",
        "proc/7/task/7/status": f"Name:\ta\nvoluntary_ctxt_switches:\t{21 * n}\n"
        f"nonvoluntary_ctxt_switches:\t{22 * n}\n",
        "groups/pod/cpu.stat": f"nr_periods 1\nnr_throttled {23 * n}\nthrottled_usec {24 * n}\n",
    }


@pytest.mark.parametrize(
    ("path", "mounts", "throttled_ns"),
    [
        ("/../../pod/app", {"own": "/", "host": "/../../.."}, 24_000),
        ("/../../../pods/pod/app", {"own": "/", "host": "/../../.."}, 24_000),
        ("/../../pod/app", {"host/pods/pod": "/../../pod"}, 24_000),
        # Without the host's tree, no other group's file may pass for its own.
        ("/../../pod/app", {"host/pods/daemon/app": "/"}, None),
        ("/pods/pod", {"host/pods/po": "/pods/po"}, None),
    ],
)
def test_a_group_outside_the_cgroup_namespace_is_found_in_the_host_s_tree(
    path, mounts, throttled_ns
):
    """cgroup_namespaces(7): both kinds of path start from the reader's own root group."""

    def files(n):
        own = counters(n)
        return own | {"host/pods/pod/cpu.stat": own["groups/pod/cpu.stat"]}

    lines = [
        f"1 0 0:1 {root} {Path(at).absolute()} ro - cgroup2 none rw" for at, root in mounts.items()
    ]
    plant({"proc/7/cgroup": f"0::{path}\n", "proc/self/mountinfo": "\n".join(lines)})
    plant({"host/pods/pod/cpu.max": "50000 100000\n", "host/pods/pod/app/cgroup.procs": "6\n7\n"})
    plant({"host/pods/daemon/app/cpu.max": "max 100000\n"})
    for namesake in ("a", "z"):
        plant({f"host/{namesake}/pod/app/cgroup.procs": "77\n"})
    plant(files(100))
    sampler = watching(7, "proc")
    plant(files(101))
    assert sample(sampler)[0]["throttled_ns"] == throttled_ns


def test_every_field_is_read_from_its_place_with_a_quota_on_a_v2_ancestor():
    plant(counters(100))
    plant(
        {
            "proc/7/cgroup": "0::/outside/pod/app\n",
            "proc/self/mountinfo": f"1 0 0:1 /outside {Path.cwd()}/groups rw - cgroup2 none rw\n",
            "groups/pod/cpu.max": "50000 100000\n",
            "groups/pod/app/cpu.max": "max 100000\n",
            "groups/pod/app/cpu.stat": "nr_throttled 0\nthrottled_usec 0\n",
        }
    )
    sampler = watching(7, "proc")
    plant(counters(101))
    [row] = sample(sampler)
    assert row.pop("start_ns") < row.pop("end_ns")
    assert row == {
        "pid": 7,
        "host_busy_ns": 6 * TICK_NS,
        "host_idle_ns": 4 * TICK_NS,
        "host_iowait_ns": 5 * TICK_NS,
        "host_steal_ns": 8 * TICK_NS,
        "host_available_bytes": 512_000,
        "host_cpu_pressure_ns": 11_000,
        "host_memory_pressure_ns": 12_000,
        "host_io_pressure_ns": 13_000,
        "minor_faults": 14,
        "major_faults": 15,
        "cpu_user_ns": 16 * TICK_NS,
        "cpu_system_ns": 17 * TICK_NS,
        "threads": 1,
        "rss_bytes": 30 * mmap.PAGESIZE,
        "read_bytes": 18,
        "write_bytes": 19,
        "run_queue_ns": 20,
        "voluntary_switches": 21,
        "involuntary_switches": 22,
        "throttled_periods": 23,
        "throttled_ns": 24_000,
    }


def test_what_the_kernel_does_not_give_is_null_not_zero():
    plant({"proc/7/stat": counters(1)["proc/7/stat"]})
    [row] = sample(watching(7, "proc"))
    known = {name for name, value in row.items() if value is not None}
    from_stat = {"cpu_user_ns", "cpu_system_ns", "minor_faults", "major_faults", "rss_bytes"}
    assert known == {"start_ns", "end_ns", "pid", "threads", *from_stat}


def test_a_recording_is_covered_by_samples_end_to_end_at_ten_a_second():
    with aco.record() as recording, aco.trace():
        time.sleep(1)
    [step], samples = rows(recording.session, "steps"), rows(recording.session, "system_events")
    assert [row["start_ns"] for row in samples[1:]] == [row["end_ns"] for row in samples[:-1]]
    assert samples[0]["start_ns"] <= step["start_ns"] < step["end_ns"] <= samples[-1]["end_ns"]
    assert 5 <= len(samples) <= (samples[-1]["end_ns"] - samples[0]["start_ns"]) / 1e8 + 2
