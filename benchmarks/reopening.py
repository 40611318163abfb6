"""Reading long sessions again: `aco show`, `aco ls` beside a live one, and `t.summary()`"""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import long_sessions
from benchmarks.harness import ROOT, best_of, note, target

ACO = [sys.executable, "-m", "aco"]
SPANS, NEW_SPANS, ROUNDS = 10_000_000, 50_000, 10
# A session with scheduler events, if the probes can run here: threads that hand work to each other.
BUSY_PROGRAM = """
import aco, concurrent.futures, time
with aco.record(), concurrent.futures.ThreadPoolExecutor(4) as pool:
    for _ in range(2000):
        with aco.trace("request"):
            list(pool.map(time.sleep, [1e-5] * 8))
"""


def measured(command, **variables):
    """A command's CPU time in seconds, and its peak memory in MB."""
    environment = os.environ | variables
    with subprocess.Popen(command, stdout=subprocess.DEVNULL, env=environment) as program:
        _, status, usage = os.wait4(program.pid, 0)
    if status:
        sys.exit(f"{command} failed")
    return usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 1e3


def interleaved(commands, before_each_round=lambda: None):
    times = {name: [] for name in commands}
    for _ in range(ROUNDS):
        before_each_round()
        for name, command in commands.items():
            times[name].append(measured(command)[0])
    return {name: best_of(own) for name, own in times.items()}


def imported_trace(root):
    events = [
        {"ph": "X", "cat": "kernel", "name": f"kernel_{n % 200}", "ts": 10 * n, "dur": 7}
        | {"pid": 0, "tid": 7, "args": {"device": 0, "stream": 7, "correlation": n}}
        for n in range(100_000)
    ]
    (file := Path(root, "trace.json")).write_text(json.dumps({"traceEvents": events}))
    measured([*ACO, "import", file, "--out", root / "imported"])
    return root / "imported"


def show_again(root, folder):
    measured([sys.executable, "-c", BUSY_PROGRAM], ACO_OUT=str(root / "busy"))
    seconds, peak_mb = measured([*ACO, "show", folder])
    note(f"the first `aco show` of {SPANS:,} spans", f"{seconds:.1f} s, {peak_mb:.0f} MB")
    commands = {
        f"{SPANS:,} spans": [*ACO, "show", folder],
        "the same with --json": [*ACO, "show", "--json", folder],
        "an imported trace": [*ACO, "show", imported_trace(root)],
        "a recording with OS events": [*ACO, "show", root / "busy"],
    }
    for command in commands.values():
        measured(command)
    times = interleaved(commands | {"floor": [sys.executable, "-c", "import pyarrow.parquet"]})
    note("`import pyarrow.parquet`", f"{times['floor']:.2f} s")
    for name in commands:
        target(f"`aco show` again: {name}", times[name] / times["floor"], "x", at_most=2)


def list_live(root):
    """Returns the long session, whose program has then ended."""
    short = SPANS // 50
    with (
        long_sessions.live(root / "long", SPANS) as (folder, add_to_long),
        long_sessions.live(root / "short", short) as (_, add_to_short),
    ):
        seconds, _ = measured([*ACO, "ls", root / "long"])
        note(f"the first `aco ls` beside {SPANS:,} live spans", f"{seconds:.1f} s")
        commands = {name: [*ACO, "ls", root / name] for name in ("long", "short")}
        times = interleaved(commands, lambda: (add_to_long(NEW_SPANS), add_to_short(NEW_SPANS)))
    note(f"after {NEW_SPANS:,} more, beside a session of {short:,}", f"{times['short']:.2f} s")
    target("the same beside the long one", times["long"] / times["short"], "x", at_most=1.5)
    return folder


def summarize_steps(spans):
    """In a process of its own: prints what `t.summary()` costs after that many spans."""
    long_sessions.fill(spans)
    chance, times = random.Random(0), []
    for _ in range(2 * ROUNDS + 1):
        step, start = long_sessions.serve(1, chance), time.process_time()
        if step.summary().spans.count != long_sessions.SPANS_A_STEP:
            sys.exit("the step's summary lacks spans")
        times.append(time.process_time() - start)
        # Keeps the session as busy before each step as it was while it filled.
        if spans == long_sessions.CAP:
            long_sessions.fill(NEW_SPANS)
    print(json.dumps([times, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3]))


def one_step(root):
    def costs(spans):
        program = f"from benchmarks.reopening import summarize_steps; summarize_steps({spans!r})"
        environment = os.environ | {"ACO_OUT": str(root / "steps")}
        output = subprocess.check_output([sys.executable, "-c", program], env=environment, cwd=ROOT)
        times, peak_mb = json.loads(output)
        return times[0], best_of(times[1:]), peak_mb

    new, full = costs(long_sessions.SPANS_A_STEP), costs(long_sessions.CAP)
    figures = f"{new[0] * 1e3:.0f} ms, {new[1].value * 1e3:.0f} ms, {new[2]:.0f} MB"
    note("`t.summary()` in a new session: first, later, the host", figures)
    for what, short, long in zip(("first call", "later calls", "memory"), new, full, strict=True):
        target(f"at the size cap: {what}", long / short, "x", at_most=2)


def assemble_at_the_cap(root):
    folder = max((root / "steps").glob("*/*"), key=lambda own: len(os.listdir(own / "spool")))
    program = "import sys, pathlib, aco.spool.assemble as a; a.assemble(pathlib.Path(sys.argv[1]))"
    seconds, peak_mb = measured([sys.executable, "-c", program, folder])
    note("making its tables", f"{seconds:.1f} s")
    target("the memory for that", peak_mb, " MB", at_most=700, digits=0)


def run():
    with tempfile.TemporaryDirectory() as scratch:
        root = Path(scratch)
        show_again(root, list_live(root))
        one_step(root)
        assemble_at_the_cap(root)
