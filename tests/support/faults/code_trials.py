"""Trials of the faults in `in_code.py`, judged by that service's own clock."""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import aco
from aco.lab.ort.demo_model import write_demo_model
from aco.present.words import code, time_lost
from support.faults import outside
from support.programs import read_line

STYLES = ("threads", "asyncio")
# The function that aco should name. For a leak it is the step.
CULPRITS = {
    "regular expression": "redact",
    "blocking call": "load_profile",
    "slow dependency": "fetch",
    "serialiser": "serialise",
    "lock convoy": "read_cache",
    "NumPy": "rank_items",
    "ONNX Runtime": "embed",
    "longer input": "tokenize",
    "deadlock": "transfer",
    "leak": "upload",
}
_FAULTY_ID = "r60"


@dataclass(frozen=True)
class Outcome:
    is_right: bool
    # Of the time or rate that aco gives, as a share of the service's own figure.
    error: float
    said: str
    # Of a trial without a fault.
    slow_steps: tuple = ()


@contextmanager
def faulty_service(groups=None):
    """Gives a function of a style, a fault (or None) and its seconds, which returns an Outcome.

    With `stop_seconds`, the whole service is also stopped for that long, several times a second.
    """
    with tempfile.TemporaryDirectory(prefix="aco-faults-") as folder:
        write_demo_model(Path(folder, "model.onnx"))
        command = [sys.executable, "-m", "support.faults.in_code", f"{folder}/model.onnx", folder]
        variables = {
            "PYTHONPATH": str(Path(__file__).parents[2]),
            "OPENBLAS_NUM_THREADS": "1",
            "ACO_PROBES": "false",
            "ACO_SOCKET": f"{folder}/no-daemon",
        }
        with outside.child(
            command, groups, stdin=subprocess.PIPE, env=os.environ | variables
        ) as child:

            def trial(style, fault, seconds, stop_seconds=0):
                asked = {"style": style, "fault": fault, "seconds": seconds}
                asked["stop_seconds"] = stop_seconds
                print(json.dumps(asked), file=child.stdin, flush=True)
                answer = json.loads(read_line(child.stdout))
                judge = {None: _healthy, "deadlock": _stuck, "leak": _leaking}.get(fault, _slow)
                return judge(aco.open(answer["session"]).summary(), answer, fault)

            yield trial


def _healthy(summary, *_):
    said = [time_lost.slow_step(step) for step in summary.forensics.slowest_steps if step.code]
    said += [code.open_step(step) for step in summary.steps.open]
    said += map(code.growth, summary.memory.growth)
    return Outcome(not said, 0, " ".join(said), tuple(summary.forensics.slowest_steps))


def _is_named(frames, fault):
    return [own for own in frames[:2] if own.function.rpartition(".")[2] == CULPRITS[fault]]


def _slow(summary, answer, fault):
    """Both the slowest request, which may be a victim, and the faulty one must name the code."""
    steps = summary.forensics.slowest_steps
    faulty = [step for step in steps if step.attributes["request_id"] == _FAULTY_ID]
    judged, errors = steps[:1] + faulty, []
    for step in judged:
        request_id = step.attributes["request_id"]
        start, end = answer["requests"][request_id]
        called, returned = answer["calls"].get(request_id) or answer["calls"][_FAULTY_ID]
        spent_ns = max(min(end, returned) - max(start, called), 1)
        errors += [place.ns / spent_ns - 1 for place in _is_named(step.code, fault)[:1]]
    is_right = bool(faulty) and len(errors) == len(judged)
    if is_right:
        stood_out = [own.key for own in faulty[0].standing_out]
        is_right = stood_out == ["items"] * (fault == "longer input")
        is_right &= faulty[0].cause != "event_loop"
    said = " | ".join(dict.fromkeys(map(time_lost.slow_step, judged)))
    return Outcome(is_right, max(errors, key=abs, default=-1), said)


def _stuck(summary, answer, fault):
    stuck = [step for step in summary.steps.open if step.stuck]
    errors = []
    for step in stuck:
        start, flushed = answer["requests"][step.attributes["request_id"]]
        # The step aged until its process ended, some time after it flushed.
        now = min(max(start + step.age_ns, flushed), time.monotonic_ns())
        errors += [step.age_ns / (now - start) - 1] * len(
            _is_named([step.place] * bool(step.place), fault)
        )
    said = " ".join(map(code.open_step, summary.steps.open))
    return Outcome(len(errors) == len(stuck) == 2, max(errors, key=abs, default=-1), said)


def _leaking(summary, answer, fault):
    for growth in summary.memory.growth:
        is_right = [step.name for step in growth.steps] == [CULPRITS[fault]]
        return Outcome(is_right, growth.bytes_per_s / answer["rate"] - 1, code.growth(growth))
    return Outcome(False, -1, "No growth was found.")
