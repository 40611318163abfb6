"""MiniLM at sequence length 32, a step and 10 spans for each inference, samplers on

Traced and plain inferences alternate in random order, and each pair gives a ratio. Pairing cannot
see aco's background threads, which run beside both sides, so their CPU time is measured apart. A
fourth side has the same `with` blocks around a C no-op, to show how much of the cost is Python's.

That is without the daemon and the eBPF probes. `serving` has everything on.
"""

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
STAGES = [f"stage {number}" for number in range(9)]


def aco_threads_cpu_ns():
    tasks = Path("/proc/self/task").iterdir()
    ours = [task for task in tasks if (task / "comm").read_text().startswith("aco-")]
    assert len(ours) == 3
    return sum(int((task / "schedstat").read_text().split()[0]) for task in ours)


def run():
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
    target("CPU of aco's threads, of one core", background, "%", at_most=0.5)
    target("traced: paired median", change[traced], "%", at_most=0.5, control=change[control])
