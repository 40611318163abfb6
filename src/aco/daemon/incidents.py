"""Turns alarms and capture requests into incident sessions, and announces their explanations."""

import logging
import os
import time
from collections import Counter, deque
from collections.abc import Callable
from dataclasses import asdict, dataclass, replace
from pathlib import Path

from aco.daemon.analysis_queue import AnalysisOutcome
from aco.daemon.config import SECOND_NS, Config
from aco.daemon.engine.engine import Engine
from aco.daemon.engine.types import ProcessInfo
from aco.daemon.lifecycle import SessionLifecycle
from aco.daemon.rate_limits import RateLimits
from aco.daemon.triggers import Alarm
from aco.daemon.webhook import Webhook
from aco.govern.daemon_status import SCHEMA_VERSION, IncidentNotice
from aco.host.gpus import HOW_TO_GET_KERNELS, vendors
from aco.store.metadata import Incident, now_ns

_log = logging.getLogger(__name__)
# For this long after a trigger, every span is kept, processes that have kernel windows trace every
# kernel, and the samples that cover the trigger come in.
AFTERMATH_NS = SECOND_NS // 2
_LISTED = 20
_NO_KERNELS = f"none of these processes traces kernels; {HOW_TO_GET_KERNELS} when a process starts"
Reply = Callable[[IncidentNotice], None]


@dataclass(frozen=True)
class _Due:
    """An incident that will be frozen at `time_ns`."""

    time_ns: int
    incident: Incident
    processes: list[ProcessInfo]
    uid: int
    reply: Reply | None
    why_no_kernels: str | None


class Incidents:
    def __init__(self, engine: Engine, lifecycle: SessionLifecycle) -> None:
        self._engine, self._lifecycle = engine, lifecycle
        self.limits, self.webhook = RateLimits(), Webhook()
        self.frozen: Counter[str] = Counter()
        self.suppressed: Counter[str] = Counter()
        self._due: list[_Due] = []
        self._awaited: dict[Path, tuple[IncidentNotice, Reply | None]] = {}
        self._listed: dict[int, deque[IncidentNotice]] = {}

    def raise_alarm(self, alarm: Alarm, config: Config, is_repeat: bool = False) -> bool:
        """Schedules an incident for an alarm. Returns False if a rate limit held it back."""
        if alarm.incident.trigger not in config.triggers or alarm.service.uid is None:
            return True
        if not self.limits.admits(alarm, config, now_ns()):
            self.suppressed[alarm.incident.trigger] += not is_repeat
            return False
        wait_ns = 0 if alarm.incident.trigger == "death" else AFTERMATH_NS
        self.schedule(alarm.incident, alarm.processes, alarm.service.uid, wait_ns)
        return True

    def expect(self, seconds: float) -> None:
        """Has a child ready to explain an incident that is likely within that time."""
        self._lifecycle.expect_incident(seconds)

    def schedule(
        self,
        incident: Incident,
        processes: list[ProcessInfo],
        uid: int,
        window_ns: int,
        reply: Reply | None = None,
    ) -> None:
        """Lifts the processes' overhead budget for a window, and then freezes their history.

        It never makes a process load a vendor's tracer.
        """
        why_no_kernels = None
        if window_ns:
            tracing = self._engine.open_window([own.key for own in processes], window_ns / 1e9)
            why_no_kernels = _NO_KERNELS if not tracing and vendors() else None
        self._lifecycle.expect_incident(window_ns / 1e9 + 1)
        self._due.append(
            _Due(now_ns() + window_ns, incident, processes, uid, reply, why_no_kernels)
        )

    @property
    def next_due_ns(self) -> int | None:
        return min((due.time_ns for due in self._due), default=None)

    def freeze_due(self, config: Config, everything: bool = False) -> None:
        for due in [due for due in self._due if everything or due.time_ns <= now_ns()]:
            self._due.remove(due)
            self._freeze(due, config)

    def _freeze(self, due: _Due, config: Config) -> None:
        incident, labels = due.incident, [process.labels.items() for process in due.processes]
        notice = IncidentNotice(
            schema_version=SCHEMA_VERSION,
            path=None,
            host=os.uname().nodename,
            uid=due.uid,
            labels=dict(sorted(set.intersection(*map(set, labels)))) if labels else {},
            trigger=incident.trigger,
            message=incident.message,
            wall_ns=time.time_ns() - (now_ns() - incident.time_ns),
            why_no_kernels=due.why_no_kernels,
            attributes=incident.attributes,
        )
        try:
            folder = self._engine.freeze([own.key for own in due.processes], incident, due.uid)
        except OSError as error:
            self._lifecycle.failures["freeze"] += 1
            notice = replace(notice, problem=f"it could not be written: {error.strerror}")
            self._announce(notice, config)
            if due.reply:
                due.reply(notice)
            return
        self.frozen[incident.trigger] += 1
        self._awaited[folder] = replace(notice, path=str(config.out / folder)), due.reply
        self._lifecycle.finish(folder, "incident", due.uid)

    def follow_up(self, outcome: AnalysisOutcome, config: Config) -> None:
        """Passes on the result of an incident's analysis.

        The webhook is called as soon as there is an explanation. A waiting command gets its reply
        once the report is written too.
        """
        folder = Path(outcome.request.folder)
        if folder not in self._awaited:
            return
        notice, reply = self._awaited.pop(folder)
        notice = replace(notice, problem=outcome.problem, **outcome.found)
        if outcome.request.task == "explain":
            if not outcome.problem:
                notice = replace(notice, report=f"{notice.path}/report/report.html")
            self._announce(notice, config)
        if reply and outcome.request.task == "explain" and not outcome.problem:
            self._awaited[folder] = notice, reply
        elif reply:
            reply(replace(notice, report=None) if outcome.problem else notice)

    def _announce(self, notice: IncidentNotice, config: Config) -> None:
        self._listed.setdefault(notice.uid, deque(maxlen=_LISTED)).append(notice)
        parts = (notice.message, notice.explanation, notice.problem, notice.path)
        _log.warning("incident (%s): %s", notice.trigger, "; ".join(filter(None, parts)))
        if config.webhook:
            self.webhook.announce(config.webhook, asdict(notice))

    def latest(self, uid: int | None) -> list[IncidentNotice]:
        """The newest incidents of one user, or with None of all users."""
        notices = [one for key, own in self._listed.items() if uid in (None, key) for one in own]
        return sorted(notices, key=lambda notice: -notice.wall_ns)[:_LISTED]
