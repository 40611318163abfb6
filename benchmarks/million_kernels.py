"""A million kernels with their launches in four formats, in CPU time of the whole import"""

import json
import math
import sys
import tempfile
from pathlib import Path

from benchmarks.harness import best_of, note, target
from benchmarks.importing import checked_import, require_corpus
from benchmarks.kernel_traces import WRITERS, launches, times_ns

KERNELS = 1_000_000
ROUNDS = 2


def run():
    require_corpus()
    copies = math.ceil(KERNELS / len(launches()))
    count = copies * len(launches())
    total_ns = copies * sum(end - start for start, end in (times_ns(e.kernel) for e in launches()))
    cpu_seconds = {}
    for name, (file_name, write) in WRITERS.items():
        with tempfile.TemporaryDirectory() as folder:
            write(trace := Path(folder, file_name), copies)
            runs = [checked_import(trace, count, total_ns) for _ in range(ROUNDS)]
            for each in runs:
                check_launches(each.output, count)
            cpu_seconds[name] = best_of([each.cpu_seconds for each in runs])
            figures = f"{cpu_seconds[name]:.2f} s, {max(each.peak_mb for each in runs):,.0f} MB"
            note(f"{name}, {trace.stat().st_size / 1e6:,.0f} MB: CPU time and peak", figures)
    kineto = cpu_seconds.pop("Kineto")
    for name, own in cpu_seconds.items():
        target(f"{name} / Kineto", own / kineto, "x", at_most=1.5)


def check_launches(output, count):
    summary = json.loads(output)
    found = summary["runtime_calls"]["count"], summary["completeness"]["attributed_ratio"]
    if found != (count, 1):
        sys.exit(f"the calls, and the share of kernel time with a launch, are {found}")
