"""The triggers for states that last: stuck steps, and memory that is near its limit.

Each state gets one incident. One that the rate limits suppress is tried again while it lasts.
"""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from aco.analyze.code.frames import Frame, owner_of
from aco.daemon.config import Config
from aco.daemon.engine.types import ProcessInfo, StuckSteps
from aco.daemon.incidents import Incidents
from aco.daemon.services import Service
from aco.daemon.triggers import Alarm, AlarmSeverity, who
from aco.govern.daemon_status import StuckStatus
from aco.present.words import units
from aco.present.words.stuck import stuck_steps
from aco.store.metadata import Incident

# Memory has to fall this far below `memory_near` before it can be near its limit again.
_MEMORY_RECOVERY = 0.05
MOST_STUCK_IDS = 1000


class Stuck(NamedTuple):
    process: ProcessInfo
    steps: StuckSteps

    @property
    def marks(self) -> set[Hashable]:
        """What tells that it is an earlier hang still: the same steps, or more at the same line."""
        place = self.process.key, self.steps.name, self.status().frame
        return {place, *self.steps.step_ids[:MOST_STUCK_IDS]}

    def status(self) -> StuckStatus:
        steps, stack = self.steps, [Frame(*frame) for frame in self.steps.stack]
        return StuckStatus(
            name=steps.name,
            count=len(steps.step_ids),
            pid=self.process.pid,
            age_ns=steps.age_ns,
            quiet_ns=steps.quiet_ns,
            usual_ns=steps.usual_ns,
            attributes={key: own for key, own in steps.attributes.items() if own is not None},
            frame=max(stack, key=lambda frame: owner_of(frame.file), default=None),
        )


def judge_hangs(service: Service, time_ns: int, config: Config, incidents: Incidents) -> None:
    """Set the service's `stuck`, and raise an alarm if any of them is new."""
    found = sorted(stuck_in(service, time_ns, config), key=lambda own: -own.steps.age_ns)
    service.stuck = [own.status() for own in found]
    new = [own for own in found if not any(map(service.hangs.get, own.marks))]
    # It waits for a tick, since the steps of one deadlock are not all found stuck at once.
    seen = [own for own in new if not service.hangs.keys().isdisjoint(own.marks)]
    outcome = None
    if seen:
        is_repeat = False in map(service.hangs.get, seen[0].marks)
        alarm = _of_hang(service, new[0], found, time_ns)
        outcome = incidents.raise_alarm(alarm, config, is_repeat)
    elif new and "hang" in config.triggers:
        incidents.expect(2)
    service.hangs = {mark: outcome if own in new else True for own in found for mark in own.marks}


def stuck_in(service: Service, time_ns: int, config: Config) -> Iterator[Stuck]:
    """The stuck steps, less the requests that are waiting their turn for a working engine."""
    engine = service.engine_steps()
    is_working = any(time_ns - own.active_ns < config.hang_after for own in engine)
    for status in service.processes:
        for steps in status.stuck:
            is_in_engine = any(own.name == steps.name for own in engine)
            if is_in_engine or steps.was_overtaken or not is_working:
                yield Stuck(status.process, steps)


def _of_hang(service: Service, first: Stuck, found: list[Stuck], time_ns: int) -> Alarm:
    steps = first.steps
    step_ids = [step_id for own in found for step_id in own.steps.step_ids]
    message = f"in {who(first.process)}, {stuck_steps(first.status())}"
    if others := len(step_ids) - len(steps.step_ids):
        message += f"; {others:,} more stuck elsewhere"
    incident = Incident(
        "hang",
        message,
        time_ns,
        first.process.pid,
        steps.step_ids[0],
        steps.name,
        attributes=first.status().attributes,
        stuck_step_ids=step_ids[:MOST_STUCK_IDS],
        usual_ns=steps.usual_ns,
    )
    # What a step waits for may be in another process of its service.
    processes = [status.process for status in service.processes]
    return Alarm(incident, service.key, processes, AlarmSeverity(len(step_ids)))


def judge_memory(service: Service, time_ns: int, config: Config, incidents: Incidents) -> None:
    """Raise an alarm if a cgroup of the service's processes has come near its limit."""
    used, limit = service.fullest_cgroup() or (0, 1)
    if used < (config.memory_near - _MEMORY_RECOVERY) * limit:
        service.has_memory_incident = None
    if used < config.memory_near * limit or service.has_memory_incident:
        return
    inside = [own for own in service.processes if own.totals.get("cgroup_limit_bytes") == limit]
    largest = max(inside, key=lambda own: own.totals.get("rss_bytes", 0))
    message = (
        f"the cgroup of {who(largest.process)} uses {units.size(used)} of its limit of "
        f"{units.size(limit)} ({used / limit:.0%}), not counting cache"
    )
    if rss_bytes := largest.totals.get("rss_bytes"):
        message += f"; that process has {units.size(rss_bytes)}"
    incident = Incident("memory", message, time_ns, largest.process.pid)
    alarm = Alarm(incident, service.key, [own.process for own in inside], AlarmSeverity())
    is_repeat = service.has_memory_incident is False
    service.has_memory_incident = incidents.raise_alarm(alarm, config, is_repeat)
