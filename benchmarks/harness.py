"""What the benchmarks share."""

import importlib
import math
import os
import random
import subprocess
import sys
import sysconfig
import time
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
REHEARSAL = "REHEARSAL on stand-in libraries: no GPU ran, and none of these figures is a GPU's."


def is_rehearsal():
    return "STANDIN_RUNTIME" in os.environ


@dataclass(frozen=True)
class Estimate:
    """A measured figure, and the interval that the noise leaves for it."""

    value: float
    low: float
    high: float

    @classmethod
    def of(cls, figure):
        return figure if isinstance(figure, cls) else cls(figure, figure, figure)

    def reach(self):
        """How far from zero it may be."""
        return max(abs(self.low), abs(self.high))

    def beside(self, control):
        """Widened by all that an A/A control, which should be zero, may amount to."""
        noise = Estimate.of(control).reach()
        low, high = min(self.low, self.value - noise), max(self.high, self.value + noise)
        return Estimate(self.value, low, high)

    def __add__(self, other):
        other = Estimate.of(other)
        return Estimate(self.value + other.value, self.low + other.low, self.high + other.high)

    def __sub__(self, other):
        other = Estimate.of(other)
        return Estimate(self.value - other.value, self.low - other.high, self.high - other.low)

    def __truediv__(self, other):
        """A ratio of two costs. It has no bounds if either of them may be nothing at all."""
        other = Estimate.of(other)
        value = self.value / other.value if other.value else math.nan
        if self.low <= 0 or other.low <= 0:
            return Estimate(value, -math.inf, math.inf)
        return Estimate(value, self.low / other.high, self.high / other.low)

    def __format__(self, spec):
        return format(self.value, spec)


def median_of(values):
    """The median, and its 95% interval from order statistics. Below 9 values, their range."""
    values = sorted(values)
    reach, middle = math.ceil(0.98 * math.sqrt(len(values))), len(values) // 2
    low, high = max(middle - reach, 0), min(middle + reach, len(values) - 1)
    if len(values) < 9:
        low, high = 0, -1
    return Estimate(values[middle], values[low], values[high])


def best_of(times):
    """The shortest time. Its interval reaches the best of the other half of the rounds."""
    halves = [min(half) for half in (times[::2], times[1::2]) if len(half)]
    return Estimate(min(halves), min(halves), max(halves))


def verdict(figure, *, at_most=None, at_least=None, control=None):
    """Judge a number or an Estimate: "met" or "MISSED" only if its whole interval says so.

    It is "unresolved" if the interval holds the bound, if the figure may be negative, which no
    cost or ratio can truly be, or if the A/A `control` may be as large as the figure.
    """
    figure = Estimate.of(figure)
    if control is not None:
        if abs(figure.value) <= Estimate.of(control).reach():
            return "unresolved"
        figure = figure.beside(control)
    if not figure.low >= 0:
        return "unresolved"
    ends = figure.low, figure.high
    within = [end <= at_most if at_least is None else end >= at_least for end in ends]
    return "met" if all(within) else "unresolved" if any(within) else "MISSED"


def note(label, figure):
    print(f"  {label:<58}{figure:>16}", flush=True)


def with_interval(figure, unit="", digits=2):
    """An Estimate as text, such as "0.41% (0.04 to 0.92)"."""
    text = f"{figure:,.{digits}f}{unit}"
    if not isinstance(figure, Estimate) or figure.low == figure.high:
        return text
    if math.isinf(figure.high):
        return f"{text} (no bounds)"
    return f"{text} ({figure.low:,.{digits}f} to {figure.high:,.{digits}f})"


def target(label, figure, unit="", *, at_most=None, at_least=None, control=None, digits=2):
    """Print a figure with its verdict. Give a difference or a noisy ratio as an Estimate."""
    outcome = verdict(figure, at_most=at_most, at_least=at_least, control=control)
    bound = f"at most {at_most}" if at_least is None else f"at least {at_least}"
    noise = "" if control is None else f"; A/A control {with_interval(control, unit, digits)}"
    text = with_interval(figure, unit, digits)
    print(f"  {label:<58}{text:>16}   {outcome}: {bound}{unit}{noise}", flush=True)


def time_interleaved(candidates, rounds=60):
    """Each candidate's thread CPU time for one operation, in nanoseconds, in each round.

    A candidate is (operations, function of that count). Each round runs all, in a new order.
    """
    times = {name: [] for name in candidates}
    order = random.Random(0)
    for _ in range(rounds):
        for name in order.sample(list(candidates), len(candidates)):
            count, function = candidates[name]
            start = time.thread_time_ns()
            function(count)
            times[name].append((time.thread_time_ns() - start) / count)
    return times


def best_of_interleaved(candidates, rounds=60):
    """Each candidate's best time in `time_interleaved`, as a plain number."""
    return {name: min(times) for name, times in time_interleaved(candidates, rounds).items()}


def change_of(ratios):
    """The median change in percent."""
    return median_of(100 * (ratio - 1) for ratio in ratios)


def process_cpu_ns(pid):
    """A process's CPU time, ended threads included. The clock is clock_getcpuclockid(3)'s."""
    return time.clock_gettime_ns(~pid << 3 | 2)


def load_noop(folder):
    """Builds noop.c in `folder`, unless it is there, and imports it."""
    if not (library := Path(folder, "noop.so")).exists():
        flags = ["-O3", "-shared", "-fPIC", f"-I{sysconfig.get_paths()['include']}"]
        subprocess.run(["cc", *flags, ROOT / "benchmarks/noop.c", "-o", library], check=True)
    sys.path.insert(0, str(folder))
    return importlib.import_module("noop")


def minilm():
    from huggingface_hub import hf_hub_download

    return Path(hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx"))


def minilm_inputs(length):
    import numpy as np

    return {
        "input_ids": np.random.default_rng(0).integers(0, 30522, (1, length)),
        "attention_mask": np.ones((1, length), np.int64),
        "token_type_ids": np.zeros((1, length), np.int64),
    }
