"""Helpers for the tests of OS events."""

import json
import os
import subprocess
import sys
import threading
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil

from aco.collect.probes import try_probes
from support.programs import join, need, read_line, rows, wait_for

MS = 10**6
CPU = min(os.sched_getaffinity(0))
# For the top of a program.
HELPERS = """
    import json, mmap, subprocess, threading
    def touch(pages):
        with mmap.mmap(-1, pages * mmap.PAGESIZE, mmap.MAP_PRIVATE) as memory:
            memory.madvise(mmap.MADV_NOHUGEPAGE)
            for offset in range(0, len(memory), mmap.PAGESIZE):
                memory[offset] = 1
    def wait_for_probes():
        deadline = time.monotonic() + 240
        lease = aco.flush() / "spool/probes"
        while not lease.exists() or not lease.read_text():
            assert time.monotonic() < deadline
            time.sleep(0.02)
        aco.flush()
"""


def need_probes():
    collector, _ = try_probes(every_event=True)
    need(collector.state == "on", f"the probes: {collector.reason}")


def with_capabilities(*names):
    """A command prefix. The user stays the same, so that it can still read the interpreter."""
    if os.geteuid() != 0:
        need(not names, "root")
        return []
    kept = ",".join(["-all", *(f"+{name}" for name in names)])
    return ["setpriv", f"--bounding-set={kept}", "--inh-caps=-all"]


def now_ns():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def spin(seconds):
    end = time.thread_time() + seconds
    while time.thread_time() < end:
        pass


def queued_ns():
    return int(Path("/proc/thread-self/schedstat").read_text().split()[1])


def in_thread(work):
    """Runs it in a new thread. Returns that thread's id and the result."""
    results = []
    thread = threading.Thread(target=lambda: results.append(work()))
    thread.start()
    join(thread)
    # join returns a little before the kernel's thread ends.
    wait_for(lambda: not Path(f"/proc/self/task/{thread.native_id}").exists())
    return thread.native_id, *results


@contextmanager
def rival(name, loop):
    """A process of that name that repeats a statement on the first CPU."""
    source = (
        f"import os, time\nos.sched_setaffinity(0, [{CPU}])\n"
        f"open('/proc/self/comm', 'w').write({name!r})\nprint(flush=True)\nwhile True: {loop}"
    )
    with subprocess.Popen([sys.executable, "-S", "-c", source], stdout=subprocess.PIPE) as process:
        try:
            read_line(process.stdout)
            yield process.pid
        finally:
            process.kill()


def matching(session, table, **wanted):
    return [row for row in rows(session, table) if wanted.items() <= row.items()]


def total(session, column, **wanted):
    return sum(row[column] for row in matching(session, "thread_events", **wanted))


def length(*events):
    return sum(event["end_ns"] - event["start_ns"] for event in events)


def is_contiguous(intervals):
    return [row["start_ns"] for row in intervals[1:]] == [row["end_ns"] for row in intervals[:-1]]


def os_collector(session):
    return session.summary().completeness.collectors["os"]


def probe_programs(pid):
    """The aco-probes processes that serve a process."""
    return [
        process
        for process in psutil.process_iter(["name", "cmdline"])
        if process.info["name"] == "aco-probes"
        and (process.info["cmdline"] or [])[2:] == [str(pid)]
    ]


def kernel_objects(kind, pid=None):
    """The ids of the BPF objects of that kind ("prog", "link" or "map") held for a process."""
    found = set()
    for program in probe_programs(pid or os.getpid()):
        for path in Path(f"/proc/{program.pid}/fdinfo").glob("*"):
            with suppress(OSError):
                lines = path.read_text().splitlines()
                found |= {int(line.split()[1]) for line in lines if line.startswith(f"{kind}_id")}
    return found


def bpftool(*arguments):
    tool = next(
        (path for path in ("/usr/sbin/bpftool", "/usr/bin/bpftool") if os.path.exists(path)), None
    )
    need(tool, "bpftool")
    return json.loads(
        subprocess.run([tool, "--json", *map(str, arguments)], capture_output=True).stdout
    )


def traced_thread_count(pid):
    own = kernel_objects("map", pid)
    maps = [item for item in bpftool("map", "show") if item.get("id") in own]
    [threads] = [item["id"] for item in maps if item.get("name") == "threads"]
    return len(bpftool("map", "dump", "id", threads))
