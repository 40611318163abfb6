"""Faults in a service's own code, and whether aco names the function and its time

The service has no spans, and aco runs with its defaults but without probes. Each fault is tried ten
times with threads and ten times with asyncio, from 50 to 400 ms. Without a fault it is also
tried while it is stopped, throttled or crowded out. The service and the judging are in
tests/support/faults. `python -m benchmarks.code_scoreboard --help` runs and shows chosen trials.
"""

import argparse
import os
import sys
from contextlib import ExitStack

import numpy as np

from benchmarks.harness import ROOT, note, target

sys.path.insert(0, str(ROOT / "tests"))
from support.faults import outside
from support.faults.code_trials import CULPRITS, STYLES, faulty_service

TRIALS = 10
TOLERANCE = 0.2
HEALTHY = "no fault"
# The service gets half of this, which is less than it needs.
QUOTA_CORES = 0.3
NAMES = (*CULPRITS, HEALTHY)


def disturbed_trials(styles, count):
    """Gives a label and the outcomes of trials without a fault, for each way to hold them up."""
    cpus = sorted(os.sched_getaffinity(0))
    with faulty_service() as trial:
        lengths = np.geomspace(0.02, 0.4, count).tolist()
        yield "stopped", [trial(style, None, 0, own) for style in styles for own in lengths]
        with outside.cpu_hogs(1, None, cpus, None):
            yield "beside hogs", [trial(style, None, 0) for style in styles * count]
    if not outside.has_cgroups():
        return
    with ExitStack() as stack:
        groups = outside.Groups(stack)
        groups.fair_share = QUOTA_CORES / len(cpus)
        trial = stack.enter_context(faulty_service(groups))
        # Its imports would take long under the quota.
        trial(styles[0], None, 0)
        with outside.cpu_quota(0.5, groups, cpus, None):
            yield "under a quota", [trial(style, None, 0) for style in styles * count]


def run(names=NAMES, styles=STYLES, count=TRIALS, verbose=False):
    faulty, healthy = [], []
    with faulty_service() as trial:
        for name, style in ((name, style) for name in names for style in styles):
            outcomes = []
            for seconds in np.geomspace(0.05, 0.4, count).tolist():
                outcomes.append(own := trial(style, None if name == HEALTHY else name, seconds))
                if verbose:
                    verdict = f"{own.error:+.0%}" if own.is_right else "WRONG"
                    print(
                        f"    {name}, {style}, {seconds:.2f} s: {verdict}: {own.said}", flush=True
                    )
            errors, label = [own.error for own in outcomes], f"{name}, {style}"
            if name != HEALTHY:
                label += f": error {min(errors):+.0%} to {max(errors):+.0%}"
            note(label, f"{sum(own.is_right for own in outcomes)} of {count} right")
            (healthy if name == HEALTHY else faulty).extend(outcomes)
    for label, outcomes in disturbed_trials(styles, count) if HEALTHY in names else ():
        held_up = sum(any(own.duration_ns > 20e6 for own in each.slow_steps) for each in outcomes)
        right = sum(own.is_right for own in outcomes)
        note(f"{HEALTHY}, {label}: {held_up} had a slow step", f"{right} of {len(outcomes)} right")
        healthy += outcomes
    for own in healthy:
        if not own.is_right:
            note("blamed without a fault", own.said)
    if faulty:
        named = 100 * np.mean([own.is_right for own in faulty])
        target("the right function is among the first two", named, "%", at_least=95, digits=1)
        timed = 100 * np.mean([own.is_right and abs(own.error) <= TOLERANCE for own in faulty])
        target(f"  and its time is within {TOLERANCE:.0%}", timed, "%", at_least=95, digits=1)
    if healthy:
        blamed = 100 * np.mean([not own.is_right for own in healthy])
        target("trials without a fault in which code is blamed", blamed, "%", at_most=0, digits=1)


if __name__ == "__main__":
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--fault", action="append", choices=NAMES)
    parser.add_argument("--style", action="append", choices=STYLES)
    parser.add_argument("--trials", type=int, default=TRIALS)
    chosen = parser.parse_args()
    run(chosen.fault or NAMES, chosen.style or STYLES, chosen.trials, verbose=True)
