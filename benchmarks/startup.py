"""wall time in a fresh interpreter; medians of 21 rounds, and of their ratios"""

import operator
import os
import subprocess
import sys
import tempfile
from pathlib import Path

import aco
from benchmarks.harness import median_of, note, target, with_interval

PROGRAM = """
import os, sys, time
sys.path.append(sys.argv[1])
start = time.perf_counter()
{}
print((time.perf_counter() - start) * 1000)
"""
# As in a server that forks for each request.
CHILD = """
import aco
with aco.trace(): pass
aco.flush()
if os.fork():
    os.wait(), sys.exit()
start = time.perf_counter()
with aco.trace(): pass
"""
STATEMENTS = {
    "aco": "import aco",
    "json": "import json",
    "first": "import aco\nstart = time.perf_counter()\nwith aco.trace(): pass",
    "child": CHILD,
    "start": "import aco\nstart = time.perf_counter()\naco.start()",
}
# With -S, nothing is already loaded on aco's behalf but `os`, which Python always loads. With -s,
# Python starts as usual and has its environment's site-packages.
RUNS = [(name, "-S") for name in STATEMENTS] + [("json", "-s"), ("first", "-s")]


def run():
    with tempfile.TemporaryDirectory() as folder:
        package = Path(folder, "aco")
        package.mkdir()
        native = Path(aco._native.__file__)
        for part in [*Path(aco.__file__).parent.iterdir(), native, native.with_name("aco-probes")]:
            if not (package / part.name).exists():
                (package / part.name).symlink_to(part)
        times = {run: [] for run in RUNS}
        # An installed package has its bytecode, even where Python is told to write none.
        cached = {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": f"{folder}/bytecode"}
        variables = os.environ | cached | {"ACO_OUT": folder, "ACO_SOCKET": "off"}
        for _ in range(21):
            for name, flag in RUNS:
                command = [sys.executable, flag, "-c", PROGRAM.format(STATEMENTS[name]), folder]
                times[name, flag].append(float(subprocess.check_output(command, env=variables)))

    def against_json(name, flag="-S"):
        return median_of(map(operator.truediv, times[name, flag], times["json", flag]))

    note("import json, for scale", f"{median_of(times['json', '-S']):.2f} ms")
    target("import aco", median_of(times["aco", "-S"]), " ms", at_most=10)
    for name, what in (
        ("first", "the first aco.trace(), which starts the recorder"),
        ("child", "the same, in a forked child of a process that traces"),
        ("start", "aco.start(), which leaves nothing for later"),
    ):
        note(what, f"{median_of(times[name, '-S']):.2f} ms")
    note("import aco / import json", with_interval(against_json("aco"), "x"))
    target("the first aco.trace() / import json", against_json("first"), "x", at_most=0.5)
    target("the same, with site-packages", against_json("first", "-s"), "x", at_most=0.5)
