"""One fresh process of `aco run`: `python -m aco.lab.worker REQUEST_JSON`."""

import os
import statistics
import time
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any

from aco._native import trace
from aco.collect import recorders
from aco.collect.phases import begin_phase
from aco.errors import AcoError
from aco.host import json_child
from aco.lab.ort import feeds
from aco.lab.ort.installed import require
from aco.lab.ort.session import open_runtime_session, plain_message
from aco.lab.warmup import warm_up
from aco.store.metadata import anchor_now

_TIMED_NS = 2 * 10**9
_TIMED_ITERATIONS = (20, 1000)
_REPORT_EVERY_NS = 250_000_000


@dataclass(frozen=True)
class RunRequest:
    name: str
    model: str
    provider: str
    options: dict[str, Any]
    inputs_file: str
    inputs: dict[str, dict[str, Any]]
    run: int
    warmup: int | None
    iterations: int | None
    profile_prefix: str | None = None
    # For the model's random operators.
    seed: int | None = None
    has_narrow_outputs: bool = False
    batch_size: int | None = None


@dataclass(frozen=True)
class RunOutcome:
    pid: int
    providers: list[str]
    warmup: int
    # None when the number of warm-up iterations was given.
    settled: bool | None
    iterations: int
    profile_file: str | None = None
    # The time on the session's clock from which the profile's times count.
    profile_start_ns: int | None = None
    # The optimised graph, and the providers' partitions of it.
    graph_file: str | None = None
    assignments: list[tuple[str, list[str]]] = field(default_factory=list)


def load_inputs(request: RunRequest) -> dict[str, Any]:
    return feeds.load_inputs(request.inputs_file, request.inputs, request.has_narrow_outputs)


def step_of(request: RunRequest) -> AbstractContextManager[Any]:
    """The step around one inference. Its items are those of the batch."""
    return trace(request.name, items=request.batch_size or 1)


def infer(
    request: RunRequest,
    session: Any,
    inputs: dict[str, Any],
    step: AbstractContextManager[Any],
) -> int:
    """Run one inference inside `step`, and return its latency."""
    run = session.run_with_ort_values if request.has_narrow_outputs else session.run
    start_ns = time.perf_counter_ns()
    try:
        with step:
            run(None, inputs)
    except Exception as error:
        raise AcoError(
            f"{request.model} fails on these inputs: {plain_message(error)}",
            "Check the shapes, or supply real values with --inputs FILE.npz.",
        ) from None
    return time.perf_counter_ns() - start_ns


def measure(request: RunRequest) -> RunOutcome:
    """Load the model, warm it up, and record its timed or profiled iterations."""
    inputs = load_inputs(request)
    if request.profile_prefix and request.provider != "CPUExecutionProvider":
        # Tracing must start before the provider starts the GPU runtime.
        recorders.start({})
        recorders.trace_kernels()
    if request.seed is not None:
        require("onnxruntime").set_seed(request.seed)
    before_profile = anchor_now()
    if request.profile_prefix:
        # Imported here, so that a timed run does not load the libraries for reading graphs.
        from aco.lab.ort.optimized import Inspected, assignments_of

        model = Inspected.of(request.model, request.options, Path(f"{request.profile_prefix}.onnx"))
        session = model.open(request.provider, request.profile_prefix)
    else:
        session = open_runtime_session(request.model, request.provider, request.options, None)

    def iterate() -> int:
        return infer(request, session, inputs, step_of(request))

    recorders.start({})
    begin_phase(request.run, "warmup")
    settled = None
    if request.warmup is None:
        warm, settled = warm_up(iterate)
    else:
        warm = [iterate() for _ in range(request.warmup)]
    iterations = request.iterations or _iterations_to_fill_the_time(warm)

    begin_phase(request.run, "profiled" if request.profile_prefix else "timed")
    unreported_ns = 0
    for done in range(iterations):
        unreported_ns += iterate()
        if unreported_ns >= _REPORT_EVERY_NS:
            json_child.send(progress=(done + 1) / iterations)
            unreported_ns = 0

    outcome = RunOutcome(os.getpid(), session.get_providers(), len(warm), settled, iterations)
    if not request.profile_prefix:
        return outcome
    # ONNX Runtime keeps wall-clock time.
    wall_ns = session.get_profiling_start_time_ns()
    outcome = replace(
        outcome,
        profile_start_ns=wall_ns - before_profile.wall_ns + before_profile.session_ns,
        profile_file=session.end_profiling(),
        assignments=assignments_of(session),
    )
    # Free the session first, so that two copies of the weights are never in memory.
    session = None
    level = "disable" if request.options["graph_optimization"] == "disable" else "basic"
    is_saved = model.graph_file.exists() or model.save_graph(level)
    return replace(outcome, graph_file=str(model.graph_file) if is_saved else None)


def _iterations_to_fill_the_time(warm_ns: list[int]) -> int:
    fewest, most = _TIMED_ITERATIONS
    if not warm_ns:
        return fewest
    typical_ns = statistics.median(warm_ns[len(warm_ns) // 2 :])
    return max(fewest, min(most, round(_TIMED_NS / typical_ns / 10) * 10))


def serve(work: Callable[[RunRequest], RunOutcome]) -> None:
    """Carry out the parent's request, and send it the outcome."""
    json_child.serve(lambda fields: json_child.send(outcome=asdict(work(RunRequest(**fields)))))


if __name__ == "__main__":
    serve(measure)
