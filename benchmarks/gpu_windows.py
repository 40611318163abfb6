"""What kernel windows add to PyTorch models on a GPU, beyond the cost of an attached tracer

Each model runs without a pause in a process of its own, under the default budget.
"""

import multiprocessing
import sys
import tempfile
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import aco
from aco.host.gpus import vendors
from benchmarks.gpu_sides import LAUNCHES_THAT_SPEND_THE_CREDIT, MODELS, time_steps
from benchmarks.harness import ROOT, change_of, note, target

SECONDS = 20


def run_under_budget(name, folder):
    aco.start(out=folder, kernels=True)
    from support import gpu_models

    gpu_models.launch_small_kernels(LAUNCHES_THAT_SPEND_THE_CREDIT)
    time_steps(getattr(gpu_models, name)(), SECONDS, aco.trace, name)
    return aco.flush()


def show_budget(name, path):
    session = aco.open(path)
    steps = session.table("steps").sort_by("start_ns")
    starts, ends = steps["start_ns"].to_numpy(), steps["end_ns"].to_numpy()
    is_inside = np.zeros(len(starts), bool)
    for window in session.table("kernel_windows").to_pylist():
        # Starting and stopping the tracer can hold up the steps on either side.
        is_inside |= (ends > window["start_ns"] - 20e6) & (starts < window["end_ns"] + 20e6)
    times = ends - starts
    assert session.table("kernels")["step_id"].null_count < session.table("kernels").num_rows
    target(f"{name}: records lost", session.summary().completeness.dropped, at_most=0, digits=0)
    note(f"{name}: steps in or beside a window", f"{100 * is_inside.mean():.1f}%")
    outside = times[~is_inside]
    added = 100 * (times.mean() / outside.mean() - 1)
    # The control puts the windows where there were none.
    shifts = np.random.default_rng(0).integers(len(outside), size=8)
    pretended = [np.roll(np.resize(is_inside, len(outside)), shift) for shift in shifts]
    control = change_of(outside.mean() / outside[~each].mean() for each in pretended)
    target(f"{name}: time that windows add", added, "%", at_most=1, control=control)


def run():
    if not vendors():
        note("not run", "needs a GPU")
        return
    sys.path.insert(0, str(ROOT / "tests"))
    with tempfile.TemporaryDirectory() as folder:
        for name in MODELS:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                path = process.submit(run_under_budget, name, f"{folder}/{name}").result()
            show_budget(name, path)
