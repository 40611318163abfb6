"""Queues sessions whose incident or slow steps go to an OTLP endpoint. A child sends them."""

import logging
from collections import deque
from collections.abc import Callable

from aco.daemon.analysis_queue import AnalysisOutcome, AnalysisQueue, AnalysisRequest
from aco.daemon.config import Config

_log = logging.getLogger(__name__)
_NICENESS = 10
_MOST_WAITING = 32
_REMEMBERED_STEPS = 4096


class OtlpQueue:
    """It has a child of its own, so an endpoint that hangs delays no analysis or upload."""

    def __init__(self, report: Callable[[AnalysisOutcome], None]) -> None:
        self.failures = 0
        self._queue = AnalysisQueue(_NICENESS, report)
        # The first is being sent.
        self._waiting: deque[str] = deque()
        # A rolling session has the steps that its incidents have sent already.
        self._sent_ids: deque[int] = deque(maxlen=_REMEMBERED_STEPS)
        self._is_failing = False

    @property
    def is_idle(self) -> bool:
        return not self._waiting

    def follow_up(self, outcome: AnalysisOutcome, config: Config) -> None:
        """Queue a session whose analysis has ended, or take the outcome of sending one."""
        if outcome.request.task == "otlp":
            self._waiting.popleft()
            self._sent_ids += outcome.found.get("step_ids", ())
            self._note(outcome.problem)
            self._send_next(config)
        elif config.otlp and outcome.request.task in ("report", "seal") and not outcome.problem:
            if len(self._waiting) >= _MOST_WAITING:
                self._note("too many sessions are waiting for it")
                return
            self._waiting.append(outcome.request.folder)
            if len(self._waiting) == 1:
                self._send_next(config)

    def _send_next(self, config: Config) -> None:
        if not config.otlp:
            self._waiting.clear()
        elif self._waiting:
            options = {
                "factor": config.outlier_factor,
                "excess_ns": config.outlier_excess,
                "sent_ids": list(self._sent_ids),
            }
            self._queue.submit(AnalysisRequest("otlp", self._waiting[0], config.otlp, options))

    def _note(self, problem: str | None) -> None:
        if problem and not self._is_failing:
            # Never the URL, which may be a secret.
            _log.warning("cannot send to the OTLP endpoint: %s", problem)
        self.failures += bool(problem)
        self._is_failing = bool(problem)

    def close(self) -> None:
        self._queue.close()
