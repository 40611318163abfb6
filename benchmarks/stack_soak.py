"""10 minutes of stacks at 500 Hz on each Python, with every frame checked

The program has threads that start and end, code that is compiled and freed, deep recursion,
generators, greenlets, tasks, forks and interpreters that shut down while busy. SOAK_PYTHONS lists
the interpreters, as PATH does. Each needs aco and greenlet, and all run at once.
"""

import itertools
import json
import linecache
import os
import re
import subprocess
import sys
import tempfile
from collections import Counter
from pathlib import Path

import aco
from benchmarks.harness import ROOT, note, target

PROGRAM = str(ROOT / "benchmarks/stack_soak_program.py")
DEEPEST = 256
# Run by the Python under test: for each file, the lines that each of its functions has.
LIST_LINES = """
import importlib, json, sys
def add(code, lines):
    lines.setdefault(code.co_qualname, []).extend(line for *_, line in code.co_lines())
    lines[code.co_qualname].append(code.co_firstlineno)
    for constant in code.co_consts:
        if hasattr(constant, "co_lines"): add(constant, lines)
    return lines
def code_of(file):
    if file.startswith("<frozen "):
        file = importlib.import_module(file[8:-1]).__file__
    return compile(open(file, "rb").read(), file, "exec")
print(json.dumps({file: add(code_of(file), {}) for file in json.load(sys.stdin)}))
"""


def frame_is_possible(frame, lines):
    function, file, line = frame
    if made := re.fullmatch(r"made_(\d+)\.py", file):
        own_line = int(made[1]) % 50 + 1
        return (function, line) in (
            (f"made_{made[1]}", own_line),
            ("<module>", own_line),
            ("<module>", 0),
        )
    # Such as a namedtuple's methods, which have no file to check against.
    return file == "<string>" or line in lines.get(file, {}).get(function, ())


def call_is_possible(callee, caller):
    """Only calls of the program's own functions are known, since finalizers may run anywhere."""
    if callee[1] != PROGRAM and not callee[1].startswith("made_"):
        return True
    if caller[1] != PROGRAM:
        return (caller[0], callee[0]) in {
            *itertools.product(["Thread.run"], ["as_step", "for_ever", "tasks"]),
            *itertools.product(["Handle._run"], ["requests", "request", "leaf"]),
        }
    words = {"<module>": "exec", "<listcomp>": " for ", "<genexpr>": " for "}
    name = callee[0].rpartition(".")[2]
    word = "made_" if name.startswith("made_") else words.get(name, name)
    return word in linecache.getline(PROGRAM, caller[2])


def stack_is_possible(frames, lines):
    roots = {"<module>", "Thread._bootstrap", "green", "request"}
    return (
        all(frame_is_possible(frame, lines) for frame in frames)
        and all(call_is_possible(*pair) for pair in itertools.pairwise(frames))
        # aco's own set-up, and exit handlers, begin elsewhere.
        and (frames[-1][0] in roots or len(frames) == DEEPEST or frames[-1][1] != PROGRAM)
    )


def step_is_possible(step, frames):
    """A step's own work is in it, and no other step's."""
    works = {"short_calls", "recursion", "compiling", "generators", "greenlets", "request"}
    return works & {frame[0] for frame in frames if frame[1] == PROGRAM} <= {step}


def check(python, lake):
    """Counts of samples, and the wrong ones."""
    from support.stacks import samples

    rows, torn = [], 0
    for folder in lake.glob("*/*/"):
        session = aco.open(folder)
        # A sample that says that it saw nothing names no code.
        rows += [row for row in samples(session) if row["frames"][0][1]]
        torn += (
            session.summary().completeness.dropped_by_table.get("stack_samples", {}).get("torn", 0)
        )
    stacks = {row["stack_id"]: row["frames"] for row in rows}
    files = {frame[1] for frames in stacks.values() for frame in frames}
    known = [file for file in files if os.path.isfile(file) or file.startswith("<frozen ")]
    listing = subprocess.run(
        [python, "-c", LIST_LINES],
        input=json.dumps(known),
        stdout=subprocess.PIPE,
        text=True,
        check=True,
    )
    lines = json.loads(listing.stdout)
    impossible = {key for key, frames in stacks.items() if not stack_is_possible(frames, lines)}
    wrong = [
        row
        for row in rows
        if row["stack_id"] in impossible
        or (row["step"] and not step_is_possible(row["step"], row["frames"]))
    ]
    return rows, torn, wrong


def run(seconds=None):
    sys.path.insert(0, str(ROOT / "tests"))
    seconds = seconds or float(os.environ.get("SOAK_SECONDS", 600))
    pythons = os.environ.get("SOAK_PYTHONS", sys.executable).split(os.pathsep)
    with tempfile.TemporaryDirectory() as scratch:
        lakes = [Path(scratch, str(index)) for index in range(len(pythons))]
        variables = os.environ | {"ACO_STACK_HZ": "500", "ACO_PROBES": "0"}
        programs = [
            subprocess.Popen(
                [python, PROGRAM, str(seconds)], env=variables | {"ACO_OUT": str(lake)}
            )
            for python, lake in zip(pythons, lakes, strict=True)
        ]
        statuses = [ended(program, seconds + 120) for program in programs]
        for python, lake, status in zip(pythons, lakes, statuses, strict=True):
            name = subprocess.check_output([python, "-V"], text=True).strip()
            rows, torn, wrong = check(python, lake)
            note(f"{name}: samples", f"{len(rows):,}")
            note(f"{name}: frames checked", f"{sum(len(row['frames']) for row in rows):,}")
            note(f"{name}: torn samples dropped", f"{torn:,}")
            kinds = {row["step"] for row in rows} - {None}
            target(f"{name}: kinds of step sampled", len(kinds), at_least=6, digits=0)
            target(f"{name}: crashes or hangs", int(status != 0), at_most=0, digits=0)
            target(f"{name}: wrong samples", len(wrong), at_most=0, digits=0)
            shown = Counter(
                f"{row['step']}: {row['frames'][:3]} to {row['frames'][-1]}" for row in wrong
            )
            for example, count in shown.most_common(5):
                print(f"    {count} in {example.replace(PROGRAM, '')}")


def ended(program, timeout_s):
    try:
        return program.wait(timeout_s)
    except subprocess.TimeoutExpired:
        program.kill()
        return program.wait()
