"""Shares of a steady workload, as aco and py-spy sample the same process at the same time

Both run at 100 Hz for 40 s, so that chance is worth about one point. py-spy pauses the process for
each sample, which makes its stacks exact. A second py-spy, which does not, is the control.
"""

import json
import os
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import aco
from aco.collect.stacks_py_spy import find_py_spy
from benchmarks.harness import ROOT, Estimate, note, target

HZ = 100
PARTS = ("parse", "match", "multiply", "score", "wait")
WORKLOAD = """
import json, random, re, sys, threading, time
import numpy as np
import aco

text = json.dumps([{"id": n, "text": "word " * 20} for n in range(800)])
matrix = np.ones((220, 220))
def parse(): return json.loads(text)
def match(): return re.findall(r"(\\w+)\\s+\\1", text[:30000])
def multiply(): return matrix @ matrix
def weight(n): return n * n % 7
def score(): return sum(weight(n) for n in range(random.choice([5000] * 9 + [100_000])))
def wait(): time.sleep(0.001)

threading.Thread(target=sys.stdin.read, daemon=True).start()
aco.start()
print(flush=True)
spent = dict.fromkeys([parse, match, multiply, score, wait], 0)
while threading.active_count() > 1:
    with aco.trace("request"):
        for part in spent:
            began = time.perf_counter()
            part()
            spent[part] += time.perf_counter() - began
print(json.dumps([[[part.__name__], seconds] for part, seconds in spent.items()]))
"""


def shares(weighted_stacks):
    """Percent of the time in each part. A stack is a list of functions."""
    times = Counter()
    for functions, weight in weighted_stacks:
        for part in set(functions) & set(PARTS):
            times[part] += weight
    return {part: 100 * times[part] / times.total() for part in PARTS}


def shares_in_speedscope(path):
    document = json.loads(path.read_text())
    names = [frame["name"] for frame in document["shared"]["frames"]]
    stacks = [stack for profile in document["profiles"] for stack in profile["samples"]]
    return shares(([names[index] for index in stack], 1) for stack in stacks)


def run(seconds=40):
    sys.path.insert(0, str(ROOT / "tests"))
    from support.stacks import samples

    with tempfile.TemporaryDirectory() as scratch:
        variables = {"ACO_OUT": scratch, "ACO_STACK_HZ": str(HZ), "OPENBLAS_NUM_THREADS": "1"}
        with subprocess.Popen(
            [sys.executable, "-c", WORKLOAD],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
        ) as program:
            program.stdout.readline()
            common = [find_py_spy(), "record", f"--pid={program.pid}", f"--rate={HZ}", "--idle"]
            common += [f"--duration={seconds}", "--format=speedscope"]
            files = [Path(scratch, "py-spy.json"), Path(scratch, "control.json")]
            # Only one tracer at a time can pause a process.
            spies = [
                subprocess.Popen([*common, f"--output={file}", *more], stdout=subprocess.DEVNULL)
                for file, more in zip(files, ([], ["--nonblocking"]), strict=True)
            ]
            assert [spy.wait() for spy in spies] == [0, 0]
            timed = shares(json.loads(program.communicate()[0]))
        [folder] = Path(scratch).glob("*/*/")
        own = shares(
            (row["functions"], row["weight_ns"]) for row in samples(aco.open(folder), role="step")
        )
        peer, control = map(shares_in_speedscope, files)
    for part in PARTS:
        figures = ", ".join(f"{each[part]:.1f}%" for each in (own, peer, timed))
        note(f"{part}: aco, py-spy, the program's own clock", figures)
    noise, gap = (max(abs(each[part] - peer[part]) for part in PARTS) for each in (control, own))
    note("py-spy without pauses against py-spy: largest difference", f"{noise:.1f} points")
    # Noise only adds to a largest difference. It may explain a miss, and must be within the bound.
    apart = Estimate(gap, max(gap - noise, 0), max(gap, noise))
    target("aco against py-spy: largest difference", apart, " points", at_most=5, digits=1)
