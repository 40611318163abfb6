"""Measuring each case in several fresh processes, since timings vary most between processes."""

import os
import subprocess
import tempfile
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from aco.config.run_config import RunConfig
from aco.errors import HostError
from aco.host.json_child import JsonChild, Message, describe_exit
from aco.lab.cases import Case
from aco.lab.laboratory import Lab
from aco.lab.ort.feeds import NARROW_FLOATS
from aco.lab.worker import RunOutcome, RunRequest
from aco.store.progress import Progress

_PROFILED_ITERATIONS = 20
_PROFILE_WARMUP = 5
# ONNX Runtime stops at a million events, and holds 2.5 KB for each.
_PROFILED_NODES = 100_000


@dataclass(frozen=True)
class Measured:
    """The outcomes of a case's timed runs, and of its one profiled run."""

    case: Case
    timed: list[RunOutcome]
    profiled: RunOutcome


Measure = Callable[[list[Case], RunConfig, Path, Progress, Lab | None], list[Measured]]


def measure_cases(
    cases: list[Case], config: RunConfig, scratch: Path, progress: Progress, lab: Lab | None = None
) -> list[Measured]:
    """Run every case. The workers record into the session that this process offers its children."""
    run_count = len(cases) * (config.runs + 1)
    done = 0

    def perform(request: RunRequest, label: str) -> RunOutcome:
        nonlocal done
        outcome = run_worker(request, lambda share: report(f"{request.name}: {label}", share), lab)
        done += 1
        return outcome

    def report(label: str, share: float) -> None:
        progress(label, (done + share) / run_count)
        if lab:
            lab.look()

    # Cases take turns, so that a slow spell of the machine falls on all of them.
    timed: list[list[RunOutcome]] = [[] for _ in cases]
    for run in range(config.runs):
        for case, outcomes in zip(cases, timed, strict=True):
            iterations = outcomes[0].iterations if outcomes else config.iterations
            request = request_for(case, run, config.warmup, iterations)
            outcomes.append(perform(request, f"run {run + 1} of {config.runs}"))

    measured = []
    for number, (case, outcomes) in enumerate(zip(cases, timed, strict=True)):
        prefix = scratch / f"profile-{number}"
        request = profiled_request(case, len(outcomes), outcomes[0].iterations, prefix)
        measured.append(Measured(case, outcomes, perform(request, "profiled run")))
    return measured


def profiled_request(case: Case, run: int, most_iterations: int, prefix: Path) -> RunRequest:
    """The request for a profiled run, short enough for ONNX Runtime's profiler to hold."""
    affordable = max(_PROFILED_NODES // case.model.nodes.num_rows, 2)
    iterations = min(_PROFILED_ITERATIONS, most_iterations, affordable // 2)
    request = request_for(case, run, min(_PROFILE_WARMUP, affordable // 2), iterations)
    return replace(request, profile_prefix=str(prefix))


def request_for(case: Case, run: int, warmup: int | None, iterations: int | None) -> RunRequest:
    return RunRequest(
        name=case.name,
        # ONNX Runtime encodes a path as UTF-8, whatever the locale.
        model=os.fsencode(case.model.path).decode(errors="surrogateescape"),
        provider=case.provider,
        options=case.options,
        inputs_file=str(case.inputs_file),
        inputs=case.inputs,
        # The runtime cannot hand such a result to numpy.
        has_narrow_outputs=any(
            output["dtype"] in NARROW_FLOATS for output in case.model.meta["outputs"]
        ),
        batch_size=case.batch_size,
        run=run,
        warmup=warmup,
        iterations=iterations,
    )


@dataclass(frozen=True)
class Worker:
    """A running process that measures one case."""

    name: str
    child: JsonChild

    def receive(self) -> Message:
        """The worker's next message. Raises the error that it reports, or HostError if it died."""
        if message := self.child.receive():
            return message
        ending = describe_exit(self.child.process.wait())
        last_line = "".join(f": {line}" for line in self.child.log_lines()[-1:])
        raise HostError(
            f"the process that ran {self.name} died ({ending}){last_line}",
            "If it was killed, it may have run out of memory: try a smaller shape.",
        )


@contextmanager
def started(module: str, request: RunRequest, lab: Lab | None) -> Iterator[Worker]:
    """Start a worker. Leaving the block waits for it to end, and an error kills it first."""
    request = replace(request, seed=lab.seed) if lab else request
    with tempfile.TemporaryFile("w+", errors="replace") as log:
        child = JsonChild(module, asdict(request), log, lab.spawn if lab else subprocess.Popen)
        with child.process:
            try:
                yield Worker(request.name, child)
            except BaseException:
                child.process.kill()
                raise


def run_worker(request: RunRequest, report: Callable[[float], None], lab: Lab | None) -> RunOutcome:
    """Do one run in a fresh process. `report` is called with the share that is done."""
    report(0)
    with started("aco.lab.worker", request, lab) as worker:
        while "progress" in (message := worker.receive()):
            report(message["progress"])
    return RunOutcome(**message["outcome"])
