"""The stack sampler's CPU time, and its timing of 50 ms faults, alone and in crowds

Each program serves 2 ms requests, with a fault in one of them every 2 s, beside 1,000 threads or
10,000 tasks that wait in open steps. All run at once. The CPU time is that of the second half.
"""

import os
import subprocess
import sys
import tempfile
from pathlib import Path
from statistics import median

import aco
from benchmarks.harness import ROOT, note, target

PROGRAM = """
import asyncio, sys, threading, time
from pathlib import Path
import aco

threads, tasks, seconds = map(int, sys.argv[1:])
def usual(): time.sleep(0.002)
def fault(): time.sleep(0.05)
@aco.trace("thread")
def wait(): threading.Event().wait()
@aco.trace("task")
async def idle(): await asyncio.sleep(1000)
async def crowd(): await asyncio.gather(*(idle() for _ in range(tasks)))
def serve(seconds):
    for _ in range(seconds // 2):
        end = time.monotonic() + 2
        while time.monotonic() < end:
            with aco.trace("request"): usual()
        with aco.trace("request", faulty=True): usual(); fault()
def cpu_ns():
    tasks = Path("/proc/self/task").iterdir()
    own = [task for task in tasks if (task / "comm").read_text() == "aco-stacks\\n"]
    return int((own[0] / "schedstat").read_text().split()[0]), time.monotonic_ns()

aco.start()
for _ in range(threads): threading.Thread(target=wait, daemon=True).start()
if tasks: threading.Thread(target=asyncio.run, args=[crowd()], daemon=True).start()
serve(seconds // 2)
before = cpu_ns()
serve(seconds // 2)
after = cpu_ns()
print(100 * (after[0] - before[0]) / (after[1] - before[1]))
"""
CROWDS = {"alone": (0, 0), "1,000 threads": (1000, 0), "10,000 tasks": (0, 10_000)}


def fault_errors(session):
    """For each fault, how far its sampled time is from its step's extra time, in percent."""
    from support.stacks import own_times, samples

    steps = session.table("steps").to_pylist()
    durations = {step["step_id"]: step["end_ns"] - step["start_ns"] for step in steps}
    usual_ns, rows = median(durations.values()), samples(session, role="step")
    for step_id in session.table("attributes")["step_id"].to_pylist():
        found_ns = own_times(row for row in rows if row["step_id"] == step_id)["fault"]
        yield 100 * abs(found_ns / (durations[step_id] - usual_ns) - 1)


def run(seconds=80):
    sys.path.insert(0, str(ROOT / "tests"))
    with tempfile.TemporaryDirectory() as scratch:
        programs = {
            name: subprocess.Popen(
                [sys.executable, "-c", PROGRAM, *map(str, (*sizes, seconds))],
                stdout=subprocess.PIPE,
                env=os.environ | {"ACO_OUT": f"{scratch}/{name}", "ACO_PROBES": "0"},
            )
            for name, sizes in CROWDS.items()
        }
        for name, program in programs.items():
            share = float(program.communicate()[0])
            [folder] = Path(scratch, name).glob("*/*/")
            errors = list(fault_errors(aco.open(folder)))
            target(f"{name}: CPU of the sampler, of one core", share, "%", at_most=0.5)
            note(f"{name}: median error of {len(errors)} faults", f"{median(errors):.1f}%")
            right = 100 * sum(error <= 20 for error in errors) / len(errors)
            target(f"{name}: faults timed within 20%", right, "%", at_least=95, digits=0)
