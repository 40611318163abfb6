"""What each level of tracing adds to PyTorch models on a GPU

A tracer cannot be detached, so each side has a process of its own. They take turns in random order
on one CPU, a block of inferences each, and each round gives a ratio of mean latencies. Processes
differ by luck too, so all are replaced a few times, and a second untraced one is the control.
"""

import argparse
import importlib
import json
import multiprocessing
import os
import random
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import suppress
from pathlib import Path

from aco.host.gpus import vendors
from benchmarks import gpu_sides, gpu_verdicts, graph_records
from benchmarks.gpu_sides import DEFAULT, GRAPHS_CLOSED, GRAPHS_OPEN, MODELS, SIDES
from benchmarks.harness import REHEARSAL, ROOT, is_rehearsal, note

# Sets of processes, and the rounds of each.
SIZE, REHEARSAL_SIZE = (5, 10), (1, 6)
START_SECONDS, BLOCK_SECONDS, FINISH_SECONDS = 90, 20, 15


class SideFailed(Exception):
    pass


class Side:
    """One side's process, from outside."""

    def __init__(self, context, *arguments):
        self._pipe, theirs = context.Pipe()
        self._process = context.Process(target=gpu_sides.serve, args=[*arguments, theirs])
        self._process.start()
        theirs.close()

    def send(self, message):
        # If it has died, `receive` says so.
        with suppress(OSError):
            self._pipe.send(message)

    def receive(self, until):
        try:
            if not self._pipe.poll(max(until - time.monotonic(), 0)):
                raise SideFailed("it did not answer in time")
            answer = self._pipe.recv()
        except (EOFError, OSError):
            self._process.join(1)
            raise SideFailed(f"it died with status {self._process.exitcode}") from None
        if isinstance(answer, str):
            raise SideFailed(answer)
        return answer

    def stop(self):
        self._process.kill()
        self._process.join(1)


class Comparison:
    """A side that fails is left out of that set of processes, with its reason. The rest go on."""

    def __init__(self, workloads, folder, graph_library, deadline):
        self._arguments = workloads, folder, graph_library
        self._deadline, self._order = deadline, random.Random(0)
        # A longer limit is for a slower host, where processes take longer to start too.
        self._start_seconds = max(START_SECONDS, (deadline - time.monotonic()) / 2)
        self._rounds = {model: [] for model in MODELS}
        self._pairs = {model: [] for model in MODELS}
        self._recorded, self._problems = defaultdict(list), {}
        self._names = list(SIDES)
        if not graph_library:
            self._names = [side for side in SIDES if side not in (GRAPHS_OPEN, GRAPHS_CLOSED)]
        if not graph_library and "cuda" in vendors():
            self._problems["graph-level records"] = "their probe could not be built"
        # A fork gives all sides one memory layout, but ROCm must be armed before the import.
        self._context = multiprocessing.get_context("spawn" if "rocm" in vendors() else "fork")
        if self._context.get_start_method() == "fork":
            importlib.import_module(workloads)

    def result(self):
        return gpu_verdicts.judge(self._rounds, self._pairs, self._recorded, self._problems)

    def run_fresh_processes(self, round_count):
        workloads, parent, graph_library = self._arguments
        sides = {}
        try:
            for name in self._names:
                folder = tempfile.mkdtemp(dir=parent)
                sides[name] = Side(self._context, name, workloads, folder, graph_library)
            self._receive_all(sides, self._start_seconds)
            rounds = []
            for _ in range(round_count):
                if time.monotonic() < self._deadline - FINISH_SECONDS:
                    rounds += [(model, self._time_round(sides, model)) for model in MODELS]
            pairs = {model: self._ask(sides, DEFAULT, "time_pairs", model) for model in MODELS}
            for side in sides.values():
                side.send(None)
            recorded = self._receive_all(sides, self._start_seconds)
        finally:
            for side in sides.values():
                side.stop()
        # Only the times of those that were in the right state to the end.
        for model, means in rounds:
            self._rounds[model].append({name: means[name] for name in recorded})
        if DEFAULT in recorded:
            for model in MODELS:
                self._pairs[model] += pairs[model][DEFAULT]
        for name, facts in recorded.items():
            self._recorded[name].append(facts)

    def _time_round(self, sides, model):
        means = {}
        for name in self._order.sample(list(sides), len(sides)):
            means |= self._ask(sides, name, "time_block", model)
        return means

    def _ask(self, sides, name, method, model):
        if name not in sides:
            return {}
        sides[name].send((method, model))
        return self._receive_all(sides, BLOCK_SECONDS, [name])

    def _receive_all(self, sides, seconds, names=None):
        """The answers by side. A side that gives none is stopped and removed."""
        answers, until = {}, min(time.monotonic() + seconds, self._deadline)
        for name in names or list(sides):
            try:
                answers[name] = sides[name].receive(until)
            except SideFailed as failure:
                self._problems[name] = str(failure)
                sides.pop(name).stop()
        return answers


def measure(seconds, workloads="support.gpu_models", graph_library=None):
    """Yields the result so far after each set of processes, and ends within `seconds`."""
    deadline = time.monotonic() + seconds
    sys.path.insert(0, str(ROOT / "tests"))
    for name in ("ACO_KERNELS", "ACO_KERNEL_BUDGET", "ACO_GPU_TIME", "ACO_DISABLE"):
        os.environ.pop(name, None)
    sets, round_count = REHEARSAL_SIZE if is_rehearsal() else SIZE
    with tempfile.TemporaryDirectory() as folder:
        graph_library = (graph_library or _built_probe(folder)) if "cuda" in vendors() else None
        comparison = Comparison(workloads, folder, graph_library, deadline)
        for _ in range(sets):
            began = time.monotonic()
            comparison.run_fresh_processes(round_count)
            yield comparison.result()
            took = time.monotonic() - began
            if time.monotonic() + took > deadline:
                break


def _built_probe(folder):
    try:
        return graph_records.build(folder)
    except (OSError, ImportError, AttributeError, subprocess.CalledProcessError):
        return None


def run():
    if not vendors():
        note("not run", "needs a GPU")
        return
    *_, result = measure(seconds=900)
    for line in [REHEARSAL] * is_rehearsal() + list(gpu_verdicts.lines(result)):
        print(f"  {line}")


def main():
    """For gpu_check, which reads the file even if this process has to be killed."""
    parser = argparse.ArgumentParser()
    parser.add_argument("output", type=Path)
    parser.add_argument("--seconds", type=float, required=True)
    parser.add_argument("--workloads", required=True)
    parser.add_argument("--graph-library")
    options = parser.parse_args()
    for result in measure(options.seconds, options.workloads, options.graph_library):
        partial = options.output.with_suffix(".partial")
        partial.write_text(json.dumps({"lines": list(gpu_verdicts.lines(result)), **result}))
        partial.replace(options.output)


if __name__ == "__main__":
    main()
