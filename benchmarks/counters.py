"""Figures derived from hardware counters, against the vendors' own"""

import csv
import tempfile

import numpy as np

from aco.analyze.counters.amd import amd_figures
from aco.analyze.counters.dispatches import known_sum, read_dispatches
from aco.jobs.import_ import import_files
from aco.store.bundle import Bundle
from aco.store.metadata import read_metadata
from benchmarks.families import CORPUS
from benchmarks.harness import note, target

RECORDED = CORPUS.parent / "cases/recorded"
# What rocprof-compute printed for pmc_perf.csv: sample/compute-csv/2.1_Speed-of-Light.csv and
# sysinfo.csv in ROCm/roc-optiq. Each is a plain mean over the dispatches.
ARCHITECTURE, COMPUTE_UNITS = "gfx942", 80
SPEED_OF_LIGHT = {
    "FLOP/s": 58.97e9,
    "bytes/s": (115.42 + 317.54) * 1e9,
    "L1 hit rate": 0.4259,
    "L2 hit rate": 0.712,
    "occupancy": 0.2171,
    "vector units busy": 0.2493,
}


def imported(name, scratch):
    return import_files([RECORDED / name], scratch, False, lambda *_: None)


def of_rocprof_compute(scratch):
    folder = imported("pmc_perf.csv", scratch).path
    counters = read_dispatches(Bundle(folder, read_metadata(folder)))
    found = amd_figures(counters, ARCHITECTURE, COMPUTE_UNITS)
    seconds = (counters.ends - counters.starts) / 1e9
    ours = {
        "FLOP/s": known_sum(*found.vector_flops.values(), *found.matrix_flops.values()) / seconds,
        "bytes/s": found.bytes / seconds,
        "L1 hit rate": found.l1_hit_rate,
        "L2 hit rate": found.l2_hit_rate,
        "occupancy": found.device_occupancy,
        "vector units busy": found.compute_busy,
    }
    return {name: (np.nanmean(ours[name]), theirs) for name, theirs in SPEED_OF_LIGHT.items()}


def of_nsight_compute(scratch):
    """The bandwidth is derived from the bytes and the duration. The others are passed through."""
    with (RECORDED / "ncu.details.csv").open() as file:
        theirs = {(own["Metric Name"], own["Metric Unit"]): own for own in csv.DictReader(file)}
    [kernel] = imported("ncu.details.csv", scratch).summary().kernel_counters.kernels
    pairs = {
        "bytes/s": (kernel.bytes_per_s, "Memory Throughput", "Gbyte/s", 1e9),
        "L1 hit rate": (kernel.l1_hit_rate, "L1/TEX Hit Rate", "%", 0.01),
        "L2 hit rate": (kernel.l2_hit_rate, "L2 Hit Rate", "%", 0.01),
        "occupancy": (kernel.occupancy, "Achieved Occupancy", "%", 0.01),
    }
    return {
        name: (ours, float(theirs[metric, unit]["Metric Value"]) * scale)
        for name, (ours, metric, unit, scale) in pairs.items()
    }


def run():
    errors = []
    with tempfile.TemporaryDirectory() as scratch:
        for tool, compare in (("rocprof-compute", of_rocprof_compute), ("ncu", of_nsight_compute)):
            for name, (ours, theirs) in compare(scratch).items():
                errors.append(100 * abs(ours / theirs - 1))
                note(f"{tool}, {name}: {ours:.4g} against {theirs:.4g}", f"{errors[-1]:.2f}%")
    target("largest difference from the vendor's figure", np.max(errors), "%", at_most=2)
