"""Waste planted in real architectures on a GPU: what aco says a mend saves, against what it does

gpu_wastes.py records the traces, times and counters, here or on another machine. ACO_GPU_WASTES
names an archive that it has left.
"""

import json
import os
import tarfile
import tempfile
from pathlib import Path

from aco.host.gpus import vendors
from aco.jobs.import_ import import_files
from benchmarks import gpu_wastes
from benchmarks.harness import note
from benchmarks.savings import count_within, judge


def summary_of(file):
    return import_files([file], str(file.parent / "lake"), False, lambda *_: None).summary()


def run():
    with tempfile.TemporaryDirectory() as scratch:
        if not (archive := os.environ.get("ACO_GPU_WASTES")):
            if "cuda" not in vendors():
                note("skipped: it needs an NVIDIA GPU, or ACO_GPU_WASTES", "")
                return
            gpu_wastes.record(scratch, 300)
            archive = f"{scratch}/wastes.tar.gz"
        with tarfile.open(archive) as files:
            files.extractall(scratch, filter="data")
        outcomes = []
        for trace in sorted(Path(scratch).glob("*.slow.json")):
            name = trace.name.removesuffix(".slow.json")
            times = json.loads(trace.with_name(f"{name}.times.json").read_text())
            found = summary_of(trace).bottleneck
            outcomes.append(judge(name, name.partition(".")[0], found, times))
        count_within(outcomes)
