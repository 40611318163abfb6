"""One side of a round of `aco ab`: `python -m aco.lab.ab.worker REQUEST_JSON`.

Each message from the parent has an `action`. The first is "warm_up". Then "block" runs `untimed`
iterations followed by `timed` ones, "shared" runs one iteration while the other side runs on the
same CPU, and "finish" ends the process.
"""

import ctypes
import os
import signal
import time
from collections.abc import Callable
from contextlib import nullcontext

from aco.collect import recorders
from aco.collect.phases import begin_phase
from aco.host.json_child import receive, send
from aco.lab.ort.session import open_runtime_session
from aco.lab.warmup import warm_up
from aco.lab.worker import RunOutcome, RunRequest, infer, load_inputs, serve, step_of

_PR_SET_PDEATHSIG = 1


def _both_times(iterate: Callable[[], int]) -> tuple[int, int]:
    """Run one iteration, and return its latency and its CPU time."""
    before_ns = time.thread_time_ns()
    return iterate(), time.thread_time_ns() - before_ns


def take_turns(request: RunRequest) -> RunOutcome:
    # This process is stopped between its turns, and would stay so for ever if aco were killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    inputs = load_inputs(request)
    session = open_runtime_session(request.model, request.provider, request.options, None)

    def iterate() -> int:
        return infer(request, session, inputs, step_of(request))

    def unrecorded() -> int:
        return infer(request, session, inputs, nullcontext())

    recorders.start({})
    send(loaded=True)
    receive()
    begin_phase(request.run, "warmup")
    settled = None
    if request.warmup is None:
        warm, settled = warm_up(iterate)
    else:
        warm = [iterate() for _ in range(request.warmup)]
    begin_phase(request.run, "timed")
    send(latencies_ns=warm)

    iterations = 0
    while (message := receive()) and message["action"] != "finish":
        if message["action"] == "shared":
            # Not recorded as a step, since its wall time includes the other side's turns.
            send(cpu_ns=[_both_times(unrecorded)[1]])
            continue
        untimed, timed = message["untimed"], message["timed"]
        for _ in range(untimed):
            unrecorded()
        times = [_both_times(iterate) for _ in range(timed)]
        send(latencies_ns=[wall for wall, _ in times], cpu_ns=[cpu for _, cpu in times])
        iterations += timed
    return RunOutcome(os.getpid(), session.get_providers(), len(warm), settled, iterations)


if __name__ == "__main__":
    serve(take_turns)
