"""Running analysis in a short-lived child of low priority, so that the daemon stays small."""

import os
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from typing import Any, Literal

from aco.host.json_child import JsonChild

Task = Literal["explain", "report", "seal", "upload", "otlp"]
_TIMEOUT_S = 600
_REQUESTS_PER_CHILD = 64
_ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS"), "1")


@dataclass(frozen=True)
class AnalysisRequest:
    task: Task
    # Relative to the lake, which is the working folder.
    folder: str
    destination: str | None = None
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class AnalysisOutcome:
    request: AnalysisRequest
    problem: str | None = None
    found: dict[str, Any] = field(default_factory=dict)


class AnalysisQueue:
    """Runs requests in order, in one child that lives while there is work.

    `report` is called with each outcome, on the queue's own thread.
    """

    def __init__(self, niceness: int, report: Callable[[AnalysisOutcome], None]) -> None:
        self._niceness, self._report = niceness, report
        self._changed = threading.Condition()
        self._waiting: tuple[deque[AnalysisRequest], deque[AnalysisRequest]] = deque(), deque()
        self._expected_until = 0.0
        self._child: JsonChild | None = None
        self._is_closed = False
        self._thread = threading.Thread(target=self._work, name="analysis", daemon=True)
        self._thread.start()

    def submit(self, request: AnalysisRequest) -> None:
        with self._changed:
            # Every explanation goes ahead of any report.
            self._waiting[request.task == "report"].append(request)
            self._changed.notify()

    def expect(self, seconds: float) -> None:
        """Keep a child ready for a request that will come within that time."""
        with self._changed:
            self._expected_until = max(self._expected_until, time.monotonic() + seconds)
            self._changed.notify()

    def close(self) -> None:
        """Stop at once. A request that is cut short is repeated when the daemon next starts."""
        with self._changed:
            self._is_closed = True
            if self._child:
                self._child.process.kill()
            self._changed.notify()
        self._thread.join()

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(
                    lambda: self._has_work_or_is_closed() or time.monotonic() < self._expected_until
                )
                if self._is_closed:
                    return
            try:
                self._run_child()
            except OSError as error:
                if request := self._next():
                    self._report(
                        AnalysisOutcome(request, f"no child could be started: {error.strerror}")
                    )

    def _has_work_or_is_closed(self) -> bool:
        return self._is_closed or any(self._waiting)

    def _next(self) -> AnalysisRequest | None:
        """The next request, waited for while one is expected. None if there is none."""
        with self._changed:
            while (
                not self._has_work_or_is_closed()
                and (left := self._expected_until - time.monotonic()) > 0
            ):
                self._changed.wait(left)
            requests = next(filter(None, self._waiting), None)
            return requests.popleft() if requests and not self._is_closed else None

    def _run_child(self) -> None:
        lake = os.stat(".")
        variables = os.environ | _ONE_THREAD | {"ACO_DISABLE": "1"}
        child = JsonChild("aco.daemon.child", self._niceness, env=variables)
        with self._changed:
            self._child = child
        try:
            for _ in range(_REQUESTS_PER_CHILD):
                if child.process.returncode is not None or (request := self._next()) is None:
                    break
                # The lake in which this child works was deleted and made again.
                if not os.path.samestat(lake, os.stat(".")):
                    self.submit(request)
                    break
                outcome = _ask(child, request)
                # Another request often follows, and starting a child costs more than most requests.
                self.expect(0.5)
                self._report(outcome)
        finally:
            with child.process:
                child.process.kill()


def _ask(child: JsonChild, request: AnalysisRequest) -> AnalysisOutcome:
    child.send(**asdict(request))
    # TimeoutError is an OSError.
    with suppress(OSError, ValueError):
        if reply := child.receive(time.monotonic() + _TIMEOUT_S):
            return AnalysisOutcome(request, **reply)
    child.process.kill()
    return AnalysisOutcome(request, f"its child ended with status {child.process.wait()}")
