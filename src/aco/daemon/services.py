"""Live figures for each service.

A service that has a process is always kept, so only the engine's limit on connections bounds their
number.
"""

from collections import Counter, deque
from collections.abc import Hashable
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from aco.daemon.engine.types import ProcessInfo, ProcessStatus, Rollup
from aco.daemon.live_steps import LiveSteps
from aco.daemon.step_names import LONGEST_NAME, StepNames
from aco.govern.daemon_status import ServiceStatus, StuckStatus, WatchedProcess
from aco.govern.sla.evaluate import STATUSES, Finding

# The most services without a process that are kept, and the most step names with a label in all
# services. One user may have half of each.
MOST_KEPT = 256
# A service that has a process gets this many labels, whatever the others have taken.
_OWN_LABELS = 16
# How many of a user's step names without a label are judged one by one.
MOST_JUDGED = 1024
_ABSENT_NS, _LONGEST_RECENT_NS = 300 * 10**9, 30 * 10**9
_RECENT_TICKS = 5
_CAUSE_OF_TOTAL = {
    "run_queue_ns": "cpu_contention",
    "throttled_ns": "cpu_throttling",
    "fault_ns": "page_faults",
    "io_wait_ns": "io_wait",
    "irq_ns": "irq",
    "gc_ns": "gc",
}


class ServiceKey(NamedTuple):
    uid: int | None
    service: str
    model: str | None = None
    version: str | None = None


_OTHER_SERVICES = ServiceKey(None, "(other services)")


def service_of(process: ProcessInfo) -> ServiceKey:
    """The service that a process belongs to. Without a label, its program's name is used."""
    labels = process.labels
    name = labels.get("service") or (process.title or "unnamed")[:LONGEST_NAME]
    return ServiceKey(process.uid, name, labels.get("model") or None, labels.get("version") or None)


@dataclass
class Service:
    key: ServiceKey
    present_ns: int
    processes: list[ProcessStatus] = field(default_factory=list)
    most_processes: int = 0
    names: StepNames = field(default_factory=StepNames)
    # Each time in the window at which full rings dropped steps, and how many.
    lost_steps: deque[tuple[int, int]] = field(default_factory=deque)
    findings: list[Finding] = field(default_factory=list)
    # The limits in breach, by step and metric, and whether each has had its incident.
    reported: dict[tuple[str | None, str], bool] = field(default_factory=dict)
    lost_ns: Counter[str] = field(default_factory=Counter)
    history: deque[tuple[int, Counter[str]]] = field(
        default_factory=lambda: deque(maxlen=_RECENT_TICKS + 1)
    )
    stuck: list[StuckStatus] = field(default_factory=list)
    # What marks each of those hangs, and whether it has had its incident. None if it is new.
    hangs: dict[Hashable, bool | None] = field(default_factory=dict)
    # When its engine's latest steps that were a little late ended.
    hiccups_ns: list[int] = field(default_factory=list)
    # None while its memory is not near a limit.
    has_memory_incident: bool | None = None

    def engine_steps(self) -> list[LiveSteps]:
        """The names whose steps prefill and decode for a server's requests."""
        return [steps for steps in self.names.judged() if steps.is_of_engine]

    def fullest_cgroup(self) -> tuple[int, int] | None:
        """The bytes in use and the limit of its cgroup that is nearest to a memory limit."""
        groups = [
            (own.totals["cgroup_used_bytes"], own.totals["cgroup_limit_bytes"])
            for own in self.processes
            if "cgroup_limit_bytes" in own.totals
        ]
        return max(groups, key=lambda group: group[0] / group[1], default=None)


class Services:
    def __init__(self, time_ns: int) -> None:
        self.by_key: dict[ServiceKey, Service] = {}
        self._ticked_ns = time_ns
        # Each process's totals at the last tick, and the share of a core that it took until then.
        self._totals: dict[int, dict[str, int]] = {}
        self._cpu_ratios: dict[int, float] = {}
        self._labels: Counter[int | None] = Counter()
        self._patterns: tuple[str, ...] = ()

    def update(
        self,
        time_ns: int,
        processes: list[ProcessStatus],
        rollups: list[Rollup],
        patterns: tuple[str, ...] = (),
    ) -> None:
        """Take in a tick's processes and roll-ups. `patterns` are the SLA's step patterns."""
        self._patterns, self._labels = patterns, Counter()
        for service in self.by_key.values():
            service.processes = []
            self._labels[service.key.uid] += len(service.names.labelled)
        self._see_processes(time_ns, processes)
        for rollup in rollups:
            service = self._service_of_steps(rollup.process, time_ns)
            steps = self._steps_named(service, rollup.name)
            # Steps that the daemon missed arrive all at once, and may cover far more than the
            # window.
            is_recent = rollup.end_ns - rollup.start_ns <= _LONGEST_RECENT_NS
            service.names.add(steps, rollup, self._ticked_ns, is_recent)
        self._bound_judged_names()
        for service in self.by_key.values():
            service.history.append((time_ns, service.lost_ns.copy()))
        self._ticked_ns = time_ns

    def _see_processes(self, time_ns: int, processes: list[ProcessStatus]) -> None:
        before, self._totals, self._cpu_ratios = self._totals, {}, {}
        for status in processes:
            service, key = self._service(service_of(status.process), time_ns), status.process.key
            service.processes.append(status)
            service.most_processes = max(service.most_processes, len(service.processes))
            self._totals[key], earlier = status.totals, before.get(key, {})
            service.lost_ns.update(_losses_ns(status.totals, earlier))
            if "cpu_ns" in earlier and "cpu_ns" in status.totals:
                used_ns = status.totals["cpu_ns"] - earlier["cpu_ns"]
                self._cpu_ratios[key] = used_ns / max(time_ns - self._ticked_ns, 1)
            if lost := status.totals.get("lost_steps", 0) - earlier.get("lost_steps", 0):
                service.lost_steps.append((time_ns, lost))
        for service in self.by_key.values():
            for status in service.processes:
                for name, waits in status.open_waits.items():
                    self._steps_named(service, name).add_open(waits)

    def end_tick(self, window_ns: int) -> None:
        """Forget idle services and names. Call it after every `LiveSteps` has ticked."""
        kept: Counter[int | None] = Counter()
        for service in sorted(self.by_key.values(), key=lambda own: -own.present_ns):
            key = service.key
            if not service.processes:
                is_old = self._ticked_ns - service.present_ns > _ABSENT_NS
                if is_old or not (key == _OTHER_SERVICES or _has_room(key.uid, kept)):
                    del self.by_key[key]
                    continue
                kept[key.uid] += key != _OTHER_SERVICES
            service.names.end_tick(self._ticked_ns, window_ns)
            while service.lost_steps and service.lost_steps[0][0] <= self._ticked_ns - window_ns:
                service.lost_steps.popleft()

    def _service(self, key: ServiceKey, time_ns: int) -> Service:
        if key not in self.by_key:
            self.by_key[key] = Service(key, time_ns)
        self.by_key[key].present_ns = time_ns
        return self.by_key[key]

    def _service_of_steps(self, process: ProcessInfo, time_ns: int) -> Service:
        """The service for a roll-up, whose process may have come and gone since the last tick."""
        key = service_of(process)
        if key not in self.by_key:
            passing = Counter(
                own.key.uid
                for own in self.by_key.values()
                if own.present_ns == time_ns and not own.processes
            )
            key = key if _has_room(key.uid, passing) else _OTHER_SERVICES
        return self._service(key, time_ns)

    def _steps_named(self, service: Service, name: str) -> LiveSteps:
        def take_label() -> bool:
            uid = service.key.uid
            is_owed = len(service.names.labelled) < _OWN_LABELS or name in self._patterns
            if uid is None or not ((is_owed and service.processes) or _has_room(uid, self._labels)):
                return False
            self._labels[uid] += 1
            return True

        return service.names.steps_named(name, self._ticked_ns, take_label)

    def _bound_judged_names(self) -> None:
        """Share MOST_JUDGED evenly among a user's services. What one leaves goes to the rest."""
        by_user: dict[int | None, list[StepNames]] = {}
        for key, service in self.by_key.items():
            by_user.setdefault(key.uid, []).append(service.names)
        for users in by_user.values():
            room = MOST_JUDGED
            for place, names in enumerate(sorted(users, key=lambda own: len(own.unlabelled))):
                names.pool_all_but(room // (len(users) - place), self._patterns, self._ticked_ns)
                room -= len(names.unlabelled)

    def statuses(self, uid: int | None) -> list[ServiceStatus]:
        """The services of one user, or of all users for None."""
        return [self._status(own) for key, own in self.by_key.items() if uid in (None, key.uid)]

    def _status(self, service: Service) -> ServiceStatus:
        since_ns, earlier = service.history[0]
        cgroup = service.fullest_cgroup()
        return ServiceStatus(
            *service.key,
            processes=[
                WatchedProcess(
                    pid=status.process.pid,
                    title=status.process.title,
                    instrumented=status.process.instrumented,
                    cpu_ratio=self._cpu_ratios.get(status.process.key),
                    rss_bytes=status.totals.get("rss_bytes"),
                    open_steps=status.open_steps,
                    dropped=status.dropped,
                    spans_skipped=status.spans_skipped,
                    traces_kernels=status.traces_kernels,
                )
                for status in service.processes
            ],
            steps=service.names.statuses(),
            sla=_shown_findings(service),
            time_lost_ns=dict(service.lost_ns),
            time_lost_ratio={
                cause: (lost_ns - earlier[cause]) / max(self._ticked_ns - since_ns, 1)
                for cause, lost_ns in service.lost_ns.items()
            },
            stuck=service.stuck,
            cgroup_used_bytes=cgroup and cgroup[0],
            cgroup_limit_bytes=cgroup and cgroup[1],
            load=_load_of(service),
        )


def _load_of(service: Service) -> dict[str, float]:
    """The gauges of its processes. Counts are added up, and shares averaged."""
    values: dict[str, list[float]] = {}
    for status in service.processes:
        for name, value in status.gauges.items():
            values.setdefault(name.partition(".")[2], []).append(value)
    return {
        name: sum(own) / (1 if name in ("running", "waiting") else len(own))
        for name, own in values.items()
    }


def _has_room(uid: int | None, counts: Counter[int | None]) -> bool:
    return counts.total() < MOST_KEPT and counts[uid] < MOST_KEPT // 2


def _shown_findings(service: Service) -> list[Finding]:
    """Every finding for a step name that has a label, and the worst few of the others."""
    shown: list[Finding] = []
    rest: list[Finding] = []
    for finding in service.findings:
        if finding.step is None or finding.step in service.names.labelled:
            shown.append(finding)
        elif finding.status in ("warn", "breach"):
            rest.append(finding)
    shown += sorted(rest, key=lambda own: (-STATUSES.index(own.status), -own.steps))[:_OWN_LABELS]
    return [replace(own, step=own.step and own.step[:LONGEST_NAME]) for own in shown]


def _losses_ns(totals: dict[str, int], earlier: dict[str, int]) -> dict[str, int]:
    """The time that a process lost to each cause between two readings of its totals."""
    lost_ns = {
        cause: max(totals[total] - earlier.get(total, 0), 0)
        for total, cause in _CAUSE_OF_TOTAL.items()
        if total in totals
    }
    # Throttling is counted for the whole cgroup, and a throttled thread is in a run queue.
    if "cpu_throttling" in lost_ns and "cpu_contention" in lost_ns:
        lost_ns["cpu_throttling"] = min(lost_ns["cpu_throttling"], lost_ns["cpu_contention"])
        lost_ns["cpu_contention"] -= lost_ns["cpu_throttling"]
    return lost_ns
