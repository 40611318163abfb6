"""CPU time added to a context switch, beside runqlat from libbpf-tools

Two threads pass a byte through pipes on one CPU. Each side attaches its probes in turn, in random
order, and its figure is the best round. The CPU time of the tool's own process is counted too.
"""

import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

from aco.collect.probes import try_probes
from benchmarks.harness import ROOT, best_of, note, target, with_interval

TURNS, ROUNDS = 9, 20
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "bufsize": 0}
# The workload is its child, and takes over its input. Afterwards it checks what it recorded.
HOST = """
import contextlib, os, subprocess, sys, time, aco
with aco.record(sys.argv[2]) if sys.argv[1] == "record" else contextlib.nullcontext():
    if sys.argv[1] == "start":
        aco.start(out=sys.argv[2])
    time.sleep(0.7)
    subprocess.run(sys.argv[3:], check=True)
    path = aco.flush()
assert "bpf" in aco.open(path).table("thread_events")["source"].to_pylist()
os._exit(0)
"""


def cpu_ns(process):
    files = Path(f"/proc/{process.pid}/task").glob("*/schedstat")
    return sum(int(file.read_text().split()[0]) for file in files)


def play(process):
    process.stdin.write(b"\n")
    return [int(word) for word in process.stdout.readline().split()]


def measure(workload, tool):
    """Nanoseconds for a switch: the workload's best round, plus the tool's mean."""
    play(workload)
    before = cpu_ns(tool) if tool else 0
    rounds = [play(workload) for _ in range(ROUNDS)]
    tool_ns = cpu_ns(tool) - before if tool else 0
    return min(ns / count for ns, count in rounds) + tool_ns / sum(count for _, count in rounds)


@contextmanager
def running(*command):
    with subprocess.Popen(command, **PIPES) as process:
        yield process
    assert process.returncode == 0, command


def run():
    runqlat = shutil.which("runqlat") or shutil.which("runqlat", path="/usr/sbin")
    probes, _ = try_probes()
    if not runqlat or probes.state != "on":
        note("not run", probes.reason or "needs runqlat (libbpf-tools on Debian)")
        return
    time.sleep(1.5)

    with tempfile.TemporaryDirectory() as folder:
        program = f"{folder}/ping_pong"
        source = ROOT / "benchmarks/ping_pong.c"
        subprocess.run(["cc", "-O2", "-pthread", source, "-o", program], check=True)

        def bare():
            with running(program) as workload:
                return measure(workload, None)

        def with_runqlat():
            with running(program) as workload, running(runqlat, "-p", str(workload.pid)) as tool:
                with ExitStack() as stack:
                    stack.callback(tool.send_signal, signal.SIGINT)
                    while "link_type" not in "".join(descriptors(tool)):
                        assert tool.poll() is None
                        time.sleep(0.05)
                    time.sleep(0.1)
                    figure = measure(workload, tool)
                assert b"distribution" in tool.stdout.read()
                return figure

        def with_aco(mode):
            with running(sys.executable, "-c", HOST, mode, folder, program) as host:
                return measure(host, host)

        def as_bystander():
            with running(sys.executable, "-c", HOST, "start", folder, program) as host:
                play(host)
                return bare()

        sides = {
            "bare": bare,
            "A/A control": bare,
            "runqlat -p": with_runqlat,
            "aco, always on": lambda: with_aco("start"),
            "aco, every event": lambda: with_aco("record"),
            "aco, always on, for a process that is not traced": as_bystander,
        }
        times = {name: [] for name in sides}
        order = random.Random(0)
        for _ in range(TURNS):
            for name in order.sample(list(sides), len(sides)):
                times[name].append(sides[name]())

    report(times)


def report(times):
    """`times` has each side's nanoseconds for a switch, in each turn."""
    base = best_of(times["bare"])
    note("a switch with no probes", f"{base:,.0f} ns")
    added = {name: best_of(own) - base for name, own in times.items() if name != "bare"}
    for name, figure in added.items():
        note(f"added: {name}", with_interval(figure, " ns", digits=0))
    ours, peer = (
        added[name].beside(added["A/A control"]) for name in ("aco, always on", "runqlat -p")
    )
    target("aco, always on / runqlat", ours / peer, "x", at_most=1)


def descriptors(process):
    for path in Path(f"/proc/{process.pid}/fdinfo").iterdir():
        try:
            yield path.read_text()
        except OSError:
            continue
