"""Takes each of the daemon's sessions through its life: marked, analysed, uploaded, deleted."""

import logging
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aco.daemon import folders
from aco.daemon.analysis_queue import AnalysisOutcome, AnalysisQueue, AnalysisRequest, Task
from aco.daemon.config import SECOND_NS, Config
from aco.daemon.retention import Retention
from aco.store.kinds import policy_of
from aco.store.metadata import METADATA_FILE, Kind, now_ns

_log = logging.getLogger(__name__)
_FIRST_RETRY_NS, _LAST_RETRY_NS = 5 * SECOND_NS, 3600 * SECOND_NS
# An explanation is wanted in seconds, even while something else hogs the CPUs.
_INCIDENT_NICENESS, _ROUTINE_NICENESS = 5, 10


@dataclass
class _Unfinished:
    task: Task
    failures: int = 0
    # When to try again. None while the task is queued or running.
    due_ns: int | None = None


def _first_task(kind: str) -> Task:
    return "explain" if policy_of(kind).excerpt else "seal"


class SessionLifecycle:
    """Queues the tasks that follow each session's end, and retries those that fail."""

    def __init__(self, report: Callable[[AnalysisOutcome], None]) -> None:
        self.retention = Retention()
        self.failures: Counter[str] = Counter()
        urgent = AnalysisQueue(_INCIDENT_NICENESS, report)
        self._queues: dict[Task, AnalysisQueue] = {
            "explain": urgent,
            "report": urgent,
            "seal": AnalysisQueue(_ROUTINE_NICENESS, report),
            "upload": AnalysisQueue(_ROUTINE_NICENESS, report),
        }
        self._spare = AnalysisQueue(_INCIDENT_NICENESS, report)
        self._unfinished: dict[Path, _Unfinished] = {}

    def recover(self) -> None:
        """Take over the sessions of earlier daemons, and queue the work that they left."""
        for folder, marker in sorted(folders.own_folders().items(), reverse=True):
            if not (folder / METADATA_FILE).exists():
                folders.remove_folder(folder)
                continue
            self.retention.add(folder, marker)
            if not folders.is_finished(folder):
                self._begin(folder, _first_task(marker.kind))

    def adopt(self, folder: Path, kind: Kind, uid: int) -> None:
        """Mark the session as the daemon's, so that retention counts it and may delete it."""
        # A user may already have deleted the session, or deleted its marker to keep it.
        with suppress(FileNotFoundError):
            if not self.retention.is_marked(folder) and (marker := folders.mark(folder, kind, uid)):
                self.retention.add(folder, marker)
        self.retention.measure(folder)

    def finish(self, folder: Path, kind: Kind, uid: int) -> None:
        """Queue the first task of a session to which the engine will add no more."""
        self.adopt(folder, kind, uid)
        if folder not in self._unfinished:
            self._begin(folder, _first_task(kind))

    def expect_incident(self, seconds: float) -> None:
        """Have a child process ready to explain an incident that is due in this many seconds."""
        self._queue_for("explain").expect(seconds)

    def _queue_for(self, task: Task) -> AnalysisQueue:
        """The queue for a task.

        Explanations and reports share one, to save starting a second child process. But an
        explanation must not wait for a report, and then takes the spare queue.
        """
        is_reporting = task == "explain" and any(
            own.task == "report" and own.due_ns is None for own in self._unfinished.values()
        )
        return self._spare if is_reporting else self._queues[task]

    def _begin(self, folder: Path, task: Task, destination: str | None = None) -> None:
        self._unfinished.setdefault(folder, _Unfinished(task)).due_ns = None
        self._queue_for(task).submit(AnalysisRequest(task, str(folder), destination))

    def follow_up(self, outcome: AnalysisOutcome, config: Config) -> None:
        """Queue the session's next task, or schedule a retry of the one that failed."""
        folder, task = Path(outcome.request.folder), outcome.request.task
        earlier = self._unfinished.pop(folder)
        self.retention.measure(folder)
        if folder not in self.retention or not folder.exists():
            return
        if outcome.problem:
            self.failures[task] += 1
            if not earlier.failures:
                _log.warning("cannot %s %s for now: %s", task, config.out / folder, outcome.problem)
            pause_ns = min(_FIRST_RETRY_NS << earlier.failures, _LAST_RETRY_NS)
            self._unfinished[folder] = _Unfinished(task, earlier.failures + 1, now_ns() + pause_ns)
        elif task == "explain":
            self._begin(folder, "report")
        elif task != "upload" and config.upload:
            self._begin(folder, "upload", config.upload)
        else:
            with suppress(OSError):
                folders.mark_finished(folder)

    def sweep_and_retry(self, config: Config, open_sessions: list[Path]) -> int:
        """Apply retention, and retry the failed tasks that are due. Returns open sessions' size."""
        open_bytes = sum(self.retention.measure(folder) for folder in open_sessions)
        # Only incidents that are being analysed are protected. Other sessions may be deleted while
        # they are queued, so that the cap holds even if no child process gets the CPU.
        awaited = [folder for folder, own in self._unfinished.items() if own.due_ns is None]
        explaining = [own for own in awaited if self._unfinished[own].task in ("explain", "report")]
        self.retention.sweep(config, {*open_sessions, *explaining})
        for folder, own in list(self._unfinished.items()):
            if own.due_ns is None:
                continue
            if folder not in self.retention or (own.task == "upload" and not config.upload):
                del self._unfinished[folder]
            elif own.due_ns <= now_ns():
                self._begin(folder, own.task, config.upload)
        return open_bytes

    @property
    def is_busy(self) -> bool:
        return any(own.due_ns is None for own in self._unfinished.values())

    def close(self) -> None:
        for queue in {*self._queues.values(), self._spare}:
            queue.close()
