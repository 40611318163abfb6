"""MiniLM at sequence length 32, a step and 10 spans for each inference, samplers on

Traced and plain inferences alternate in random order, and each pair gives a ratio. Pairing cannot
see aco's background threads, which run beside both sides, so their CPU time is measured apart. A
fourth side has the same `with` blocks around a C no-op, to show how much of the cost is Python's.

That is without the eBPF probes, which would slow both sides of a pair. For everything on, each
side is a block of inferences in a forked copy of one process, which starts aco or does not. So the
probes exist only during a traced block, and each round of blocks gives a ratio of their medians.
"""

import multiprocessing
import random
import tempfile
import time
from pathlib import Path

import numpy as np
import onnxruntime

import aco
from benchmarks.harness import (
    change_of,
    load_noop,
    minilm,
    minilm_inputs,
    note,
    target,
    with_interval,
)

SECONDS = 240
BLOCK_ROUNDS, BLOCK_INFERENCES = 120, 60
STAGES = [f"stage {number}" for number in range(9)]


def aco_threads_cpu_ns():
    tasks = Path("/proc/self/task").iterdir()
    ours = [task for task in tasks if (task / "comm").read_text().startswith("aco-")]
    assert len(ours) == 3
    return sum(int((task / "schedstat").read_text().split()[0]) for task in ours)


def compare_single_inferences():
    session = onnxruntime.InferenceSession(minilm(), providers=["CPUExecutionProvider"])
    inputs = minilm_inputs(32)

    def plain():
        session.run(None, inputs)

    def control():
        session.run(None, inputs)

    def traced():
        with aco.trace("request"):
            for stage in STAGES:
                with aco.span(stage):
                    pass
            with aco.span("model"):
                session.run(None, inputs)

    def blocks_alone():
        with noop.span("request"):
            for stage in STAGES:
                with noop.span(stage):
                    pass
            with noop.span("model"):
                session.run(None, inputs)

    with tempfile.TemporaryDirectory() as folder:
        noop = load_noop(folder)
        aco.start(out=folder, probes=False)
        for _ in range(500):
            traced()
        times = {plain: [], control: [], blocks_alone: [], traced: []}
        order = random.Random(0)
        start, cpu_ns = time.perf_counter(), aco_threads_cpu_ns()
        while time.perf_counter() - start < SECONDS:
            for side in order.sample(list(times), len(times)):
                began = time.perf_counter_ns()
                side()
                times[side].append(time.perf_counter_ns() - began)
        background = (aco_threads_cpu_ns() - cpu_ns) / 1e7 / (time.perf_counter() - start)
        assert aco.open(aco.flush()).summary().spans.count == 10 * (len(times[traced]) + 500)
        aco._native.stop_all()

    base = np.array(times[plain])
    note(f"plain inference, median of {len(base):,}", f"{np.median(base) / 1e6:.2f} ms")
    change = {side: change_of(np.array(own) / base) for side, own in times.items()}
    note("no-op blocks: paired median", with_interval(change[blocks_alone], "%"))
    note("CPU of aco's threads, of one core", f"{background:.2f}%")
    target("traced: paired median", change[traced], "%", at_most=0.5, control=change[control])


def time_block(model, folder, results):
    """In a process of its own. With a folder, under aco as a server would run it."""
    if folder:
        aco.start(out=folder)
        if not wait_for_probes():
            results.put((None, False))
            return
    session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
    inputs, times = minilm_inputs(32), []
    warm_at = time.perf_counter() + 0.4
    while len(times) < BLOCK_INFERENCES:
        began = time.perf_counter()
        if folder:
            with aco.trace("request"):
                for stage in STAGES:
                    with aco.span(stage):
                        pass
                with aco.span("model"):
                    session.run(None, inputs)
        else:
            session.run(None, inputs)
        if began > warm_at:
            times.append(time.perf_counter() - began)
    results.put((np.median(times), True))


def wait_for_probes():
    """A forked process loads them only once it has lived for a second. False if it never does."""
    lease, deadline = aco.flush() / "spool/probes", time.monotonic() + 5
    began = time.time()
    while not (lease.exists() and lease.stat().st_size and lease.stat().st_mtime > began):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def compare_blocks():
    forking, model, order = multiprocessing.get_context("fork"), minilm(), random.Random(0)
    medians = {"plain": [], "A/A control": [], "everything on": []}
    with tempfile.TemporaryDirectory() as folder:
        for _ in range(BLOCK_ROUNDS):
            for side in order.sample(list(medians), len(medians)):
                results = forking.SimpleQueue()
                out = folder if side == "everything on" else None
                process = forking.Process(target=time_block, args=[model, out, results])
                process.start()
                process.join()
                assert process.exitcode == 0
                median, is_probed = results.get()
                if not is_probed:
                    note("everything on: not run", "needs the probes")
                    return
                medians[side].append(median)
        [path] = Path(folder).glob("*/*")
        checker = forking.Process(target=check_probed, args=[path])
        checker.start()
        checker.join()
        assert checker.exitcode == 0
    base = np.array(medians.pop("plain"))
    control, change = (change_of(np.array(found) / base) for found in medians.values())
    target("everything on, median of the rounds", change, "%", at_most=0.5, control=control)


def check_probed(path):
    session = aco.open(path)
    totals = session.table("thread_events").to_pylist()
    probed = {row["pid"] for row in totals if row["source"] == "bpf"}
    assert set(session.table("steps")["pid"].to_pylist()) <= probed


def run():
    # First, while this process has no threads to lose in a fork.
    compare_blocks()
    compare_single_inferences()
