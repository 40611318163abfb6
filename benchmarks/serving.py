"""Everything on, against off: an HTTP server on MiniLM with stacks, attributes, daemon and probes

Two processes that run the same code differ by more than the target, so the cost is taken in two
parts, each of which can be resolved, from one server on one CPU:

- The slowdown of a request that has a step, three attributes and three spans. It takes turns in
  random order with two plain ones, whose ratio is the A/A control.
- All that runs beside the requests, which no pair can see. While every request is traced, this is
  the CPU time of aco's threads, the daemon, its probes' process and the probes in the kernel, over
  the CPU time of the server's own thread. So it counts as if no core were free for it.

Everything on is their sum. It leaves out the kernel's calling of the probes, the caches that aco's
threads disturb, and the analysis of incidents, which a healthy service does not have.
"""

import ctypes
import os
import random
import re
import subprocess
import sys
import time
from collections import Counter
from contextlib import closing, contextmanager, suppress
from dataclasses import replace
from http.client import HTTPConnection
from pathlib import Path

import numpy as np
import onnxruntime

import aco
from aco.collect.stacks_py_spy import find_py_spy
from aco.config.setting_values import DEFAULTS
from benchmarks.embedding_server import embedding_server
from benchmarks.harness import (
    ROOT,
    change_of,
    median_of,
    minilm,
    note,
    process_cpu_ns,
    target,
    with_interval,
)

# Long enough for the stack sampler to have spent what it may save up.
WARM_UP_S = 15
# Each has one scrape of /metrics.
INTERVALS, INTERVAL_S = 6, 15
PAIRED_S = 300
SPY_ROUNDS, SPY_S = 6, 1.5


def take_turns(seconds, *requests):
    """The times of each function's requests. Each round runs them all, in a new order."""
    times, order, end = [[] for _ in requests], random.Random(0), time.monotonic() + seconds
    while time.monotonic() < end:
        for index in order.sample(range(len(requests)), len(requests)):
            times[index].append(requests[index]())
    return map(np.array, times)


def cpu_ns_by_thread(pid):
    used = Counter()
    for task in Path(f"/proc/{pid}/task").iterdir():
        with suppress(OSError):
            name = (task / "comm").read_text().strip()
            used[name] += int((task / "schedstat").read_text().split()[0])
    return used


@contextmanager
def timing_probes():
    """Has the kernel time every run of an eBPF program, until the block ends."""
    descriptor = ctypes.CDLL("libbpf.so.1", use_errno=True).bpf_enable_stats(0)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), "cannot time the probes")
    try:
        yield
    finally:
        os.close(descriptor)


def probes_run_ns(pid):
    total = 0
    for file in Path(f"/proc/{pid}/fdinfo").iterdir():
        with suppress(OSError):
            total += sum(map(int, re.findall(r"run_time_ns:\s+(\d+)", file.read_text())))
    return total


def costs_beside_requests(daemon, probes_pid, pid, request, intervals):
    """For each interval, each part's CPU time as a percentage of the serving thread's.

    Also returns the least share of a core that this thread had.
    """

    def read():
        threads = cpu_ns_by_thread(pid)
        parts = Counter({name: ns for name, ns in threads.items() if name.startswith("aco-")})
        work_ns = threads.total() - parts.total()
        parts["the daemon"] = process_cpu_ns(daemon.process.pid)
        parts["its probes' process"] = process_cpu_ns(probes_pid)
        parts["the probes in the kernel"] = probes_run_ns(probes_pid)
        return work_ns, parts

    shares, busy, address = [], 1, daemon.status().listen
    with timing_probes():
        for _ in range(intervals):
            work_before_ns, before = read()
            take_turns(INTERVAL_S / 2, request)
            with closing(HTTPConnection(address, timeout=30)) as scraper:
                scraper.request("GET", "/metrics")
                assert b"aco_" in scraper.getresponse().read()
            take_turns(INTERVAL_S / 2, request)
            work_ns, after = read()
            work_ns -= work_before_ns
            busy = min(busy, work_ns / INTERVAL_S / 1e9)
            shares.append({name: 100 * (after[name] - before[name]) / work_ns for name in after})
    assert all(own["the probes in the kernel"] > 0 for own in shares)
    return shares, busy


def total_of(shares, busy, prefix=""):
    """The sum of the parts with such names. Had the server a whole core, it might be less."""
    total = median_of(sum(own[name] for name in own if name.startswith(prefix)) for own in shares)
    return replace(total, low=total.low * busy)


def py_spy_costs(pid, request, reference):
    """Its slowdown of that server, against another's requests with and without it, and its CPU."""
    command = [find_py_spy(), "record", f"--pid={pid}", f"--rate={DEFAULTS['stack_hz']:.0f}"]

    def ratio(seconds):
        return np.median(np.divide(*take_turns(seconds, request, reference)))

    ratios, shares = [], []
    for _ in range(SPY_ROUNDS):
        without = ratio(SPY_S)
        with subprocess.Popen([*command, "--output=/dev/null"], stdout=subprocess.DEVNULL) as spy:
            ratio(0.5)
            before_ns = process_cpu_ns(spy.pid)
            ratios.append(ratio(SPY_S) / without)
            shares.append((process_cpu_ns(spy.pid) - before_ns) / SPY_S / 1e7)
            spy.terminate()
    return change_of(ratios), median_of(shares)


def check_recorded(daemon, pid, steps):
    """What was lost or switched off would have been cheaper."""
    sessions = [aco.open(folder) for folder in daemon.sessions("rolling")]

    def column(table, name):
        return [value for own in sessions for value in own.table(table)[name].to_pylist()]

    assert len(column("steps", "pid")) == steps
    assert len(column("attributes", "key")) == 3 * steps
    assert pid in column("stack_rollups", "pid")
    assert "bpf" in column("thread_events", "source")


def run(intervals=INTERVALS, paired_s=PAIRED_S):
    sys.path.insert(0, str(ROOT / "tests"))
    from support.probing import probe_programs
    from support.running_daemon import running_daemon

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    model = onnxruntime.InferenceSession(minilm(), options, providers=["CPUExecutionProvider"])
    steps = 0

    def traced():
        nonlocal steps
        steps += 1
        return plain(is_traced=True)

    with running_daemon(probes=True) as daemon:
        if (probes := daemon.status().collectors["os"]).state != "on":
            note("not run", f"needs the probes: {probes.reason}")
            return
        [program] = probe_programs(daemon.process.pid)
        variables = daemon.variables | {"ACO_OUT": str(daemon.folder / "unserved")}
        with embedding_server(model, variables) as (pid, plain):
            take_turns(WARM_UP_S, traced)
            shares, busy = costs_beside_requests(daemon, program.pid, pid, traced, intervals)
            base, control, on = take_turns(paired_s, plain, plain, traced)
            with embedding_server(model) as spied:
                spy_slowdown, spy_share = py_spy_costs(*spied, plain)
        own = daemon.status().own
        daemon.stop()
        check_recorded(daemon, pid, steps)

    note(f"a plain request, median of {len(base):,}", f"{np.median(base) / 1e6:.2f} ms")
    note(
        "P99, plain and traced",
        "{:.2f} and {:.2f} ms".format(*np.percentile([base, on], 99, 1) / 1e6),
    )
    note("the serving thread's share of a core, at least", f"{busy:.0%}")
    for name in shares[-1]:
        note(
            f"CPU of {name}", with_interval(median_of(each.get(name, 0) for each in shares), "%", 3)
        )
    incidents = sum(own.incidents.values())
    note(
        f"not counted: the analysis of {incidents} incidents", f"{own.analysis_cpu_ns / 1e9:.1f} s"
    )
    note("py-spy: slowdown of a request", with_interval(spy_slowdown, "%"))
    note("py-spy: CPU, of one core", with_interval(spy_share, "%"))
    slowdown, noise = change_of(on / base), change_of(control / base)
    target("slowdown of a traced request", slowdown, "%", at_most=0.5, control=noise)
    target("CPU of aco's threads in the server", total_of(shares, busy, "aco-"), "%", at_most=0.5)
    everything = slowdown + total_of(shares, busy)
    target("everything on", everything, "%", at_most=0.5, control=noise)
