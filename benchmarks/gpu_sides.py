"""The sides of gpu_overhead: each is a way to trace, and a process that times inferences so."""

import contextlib
import importlib
import os
import random
import time

import aco
from benchmarks import graph_records
from benchmarks.harness import is_rehearsal

MODELS = ["decoder", "graphed_decoder", "resnet"]
ABSENT, CONTROL, DEFAULT = "absent", "A/A control", "default"
CLOSED, OPEN, EVERY_KERNEL = "windows closed", "windows open", "every kernel"
PROFILER, GRAPHS_CLOSED, GRAPHS_OPEN = "torch.profiler", "graph-level closed", "graph-level open"
SIDES = [ABSENT, CONTROL, DEFAULT, CLOSED, OPEN, EVERY_KERNEL, PROFILER, GRAPHS_CLOSED, GRAPHS_OPEN]
BLOCK_SECONDS = 0.03
PAIRED_BLOCK_SECONDS, PAIRED_SECONDS = 0.003, 0.2 if is_rehearsal() else 1.5
# With fewer, no interval of order statistics reaches 95%.
FEWEST_ROUNDS = 6
# The start-up allowance is half a second, and a launch is charged 6 µs or more.
LAUNCHES_THAT_SPEND_THE_CREDIT = 100_000
_SETTINGS = {
    DEFAULT: {},
    CLOSED: {"kernels": True, "kernel_budget": 1e-6},
    OPEN: {"kernels": True, "kernel_budget": 1.0},
}


def time_steps(infer, seconds, scope, name):
    """The mean latency of one inference or more, in seconds."""
    count, began = 0, time.perf_counter()
    while not count or time.perf_counter() < began + seconds:
        with scope(name):
            infer()
        count += 1
    return (time.perf_counter() - began) / count


def serve(side, workloads, folder, graph_library, pipe):
    """Answers a method's name and a model with its result, and None with what was recorded.

    An exception is sent in place of an answer, as its text.
    """
    try:
        worker = _Worker(side, workloads, folder, graph_library)
        pipe.send(None)
        while request := pipe.recv():
            method, model = request
            pipe.send(getattr(worker, method)(model))
        pipe.send(worker.finish())
    except Exception as error:
        pipe.send(f"{type(error).__name__}: {error}")


class _Worker:
    def __init__(self, side, workloads, folder, graph_library):
        self._side, self._stack = side, contextlib.ExitStack()
        self._scope, self._around = aco.trace, contextlib.nullcontext
        # Before the framework is imported, which on ROCm can start the runtime.
        if side in _SETTINGS:
            aco.start(out=folder, **_SETTINGS[side])
        elif side == EVERY_KERNEL:
            self._recording = self._stack.enter_context(aco.record(folder, kernels=True))
        else:
            self._scope = contextlib.nullcontext
        self._workloads = importlib.import_module(workloads)
        if side in (GRAPHS_CLOSED, GRAPHS_OPEN):
            self._close_graph_records = graph_records.open_records(graph_library)
        elif side == PROFILER:
            self._around = self._workloads.profiler
        self._models = {name: getattr(self._workloads, name)() for name in MODELS}
        for model in MODELS:
            self.time_block(model, "warm-up")
        if side == CLOSED:
            self._workloads.launch_small_kernels(LAUNCHES_THAT_SPEND_THE_CREDIT)
            aco.flush()
            # The hub looks at the credit ten times a second.
            time.sleep(0.3)
        elif side == GRAPHS_CLOSED:
            self._replays = self._close_graph_records()
        # This thread only, and only now: aco's threads and the vendor's run where they like.
        os.sched_setaffinity(0, [max(os.sched_getaffinity(0))])
        self._began_ns = time.clock_gettime_ns(time.CLOCK_BOOTTIME)

    def time_block(self, model, step_name=None):
        infer = self._models[model]
        with self._around():
            time_steps(infer, BLOCK_SECONDS / 5, self._scope, "warm-up")
            mean = time_steps(infer, BLOCK_SECONDS, self._scope, step_name or model)
        # All sides share the GPU's memory.
        self._workloads.release_memory(model)
        return mean

    def time_pairs(self, model):
        """Rounds of short blocks with and without steps, free of the luck of two processes."""
        scopes = dict.fromkeys([ABSENT, CONTROL], contextlib.nullcontext) | {DEFAULT: aco.trace}
        infer, order, rounds = self._models[model], random.Random(0), []
        end = time.perf_counter() + PAIRED_SECONDS
        while len(rounds) < FEWEST_ROUNDS or time.perf_counter() < end:
            rounds.append(
                {
                    side: time_steps(infer, PAIRED_BLOCK_SECONDS, scopes[side], model)
                    for side in order.sample(list(scopes), len(scopes))
                }
            )
        self._workloads.release_memory(model)
        return rounds

    def finish(self):
        """Raises unless the side was in the state that it is named for, since it would be cheap."""
        if self._side == GRAPHS_OPEN:
            self._replays = self._close_graph_records()
        if self._side in (GRAPHS_CLOSED, GRAPHS_OPEN) and not self._replays:
            raise RuntimeError("CUPTI gave no graph-level record")
        if self._scope is not aco.trace:
            return {}
        self._stack.close()
        session = aco.open(self._recording.path if self._side == EVERY_KERNEL else aco.flush())
        summary = session.summary()
        if problem := self._problem(session, summary):
            raise RuntimeError(problem)
        steps = summary.to_dict()["steps"]["by_name"]
        times = {model: steps.get(model, {}).get("device_median_ns") for model in MODELS}
        return {"gpu_time_ns": times, "dropped": summary.completeness.dropped}

    def _problem(self, session, summary):
        if self._side == DEFAULT:
            return "it traced kernels" if summary.kernels.count else None
        if not summary.kernels.count:
            return f"no kernel was traced: {summary.completeness.collectors['kernels'].reason}"
        if self._side != CLOSED:
            return "its window closed" if summary.kernels.sampled else None
        last_ns = max(session.table("kernel_windows")["end_ns"].to_pylist())
        return "a window was open while it was timed" if last_ns > self._began_ns else None
