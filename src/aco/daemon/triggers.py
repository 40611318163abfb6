"""What raises an incident: outliers, deaths, shifts in latency, and breaches of the SLA."""

import signal
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass, replace
from statistics import fmean
from typing import NamedTuple

from aco.daemon.config import Config
from aco.daemon.engine.types import CRASHES, Died, GpuStatus, Outlier, ProcessInfo, Shape
from aco.daemon.services import Service, ServiceKey, service_of
from aco.govern.sla.evaluate import BY_GPU_TIME, Figures, Finding, evaluate
from aco.govern.sla.limits import Sla
from aco.govern.sla.quantities import DERIVED
from aco.present.words import units
from aco.present.words.sla import describe
from aco.store.metadata import Incident, now_ns

_NAMED_STEPS = 3
# vLLM stops its engine and workers with SIGKILL. The plugin records this step just before.
_SHUTDOWN_STEP, _SHUTDOWN_NS = "vllm.shutdown", 30 * 10**9
# A pause that the reader of a stream notices; and how many shorter ones make an incident.
_FELT_PAUSE_NS = 500 * 10**6
_REPEATED_HICCUPS, _HICCUPS_WITHIN_NS = 3, 30 * 10**9
# Sizes that the engine works out for itself, and that would tell a reader nothing.
_INNER_SIZES = ("rows_meanwhile",)
# An alarm is graver than another of its rank only if it is over this many times the size.
_WORSE = 4
# The ways in which a process can end, from the mildest to the gravest.
_ASKED_TO_END, _UNKNOWN_END, _CRASH, _OUT_OF_MEMORY = range(4)
# The size of a breach whose figure or limit is 0.
_LARGEST_BREACH = 1e6
_WHY_UNKNOWN = dict.fromkeys(DERIVED, "it takes a session; use `aco check`") | dict.fromkeys(
    ("throughput", "step_rate", "token_rate"), "the first window is not yet full"
)


class AlarmSeverity(NamedTuple):
    """How bad an alarm is. Only alarms of one kind of trigger can be compared."""

    size: float = 0
    rank: int = 0

    def is_graver_than(self, other: "AlarmSeverity") -> bool:
        return (self.rank, self.size) > (other.rank, _WORSE * other.size)


@dataclass(frozen=True)
class Alarm:
    """An incident that a trigger asks for, before the rate limits are applied."""

    incident: Incident
    service: ServiceKey
    processes: list[ProcessInfo]
    severity: AlarmSeverity


def who(process: ProcessInfo) -> str:
    return f"{service_of(process).service} (pid {process.pid or 'unknown'})"


def _in_words(shape: Shape) -> str:
    """A step's phase and sizes, as in `decode, batch_size 4`."""
    return ", ".join(
        f"{name} {value:,}" if isinstance(value, int) else value
        for name, value in shape
        if name not in _INNER_SIZES
    )


def _engine_step_ns(service: Service | None, name: str) -> int:
    """For a step beside a server's engine: the usual step of that engine. Otherwise 0.

    Scheduling and the like only delay an engine step, so their delays are measured against that.
    """
    engine = service.engine_steps() if service else []
    if not engine or any(own.name == name for own in engine):
        return 0
    return max(engine, key=lambda own: own.recent_count).usual_ns()


def _is_lone_hiccup(service: Service, time_ns: int, excess_ns: int) -> bool:
    """Whether a server's engine was only a little late, and has not been so repeatedly.

    A request takes hundreds of engine steps, so one late step costs it next to nothing. An engine
    takes so many that any host makes one late now and then.
    """
    if excess_ns >= _FELT_PAUSE_NS or not service.engine_steps():
        return False
    recent = [own for own in service.hiccups_ns if abs(time_ns - own) < _HICCUPS_WITHIN_NS]
    service.hiccups_ns = [*recent, time_ns][-_REPEATED_HICCUPS:]
    return len(service.hiccups_ns) < _REPEATED_HICCUPS


def of_outlier(outlier: Outlier, service: Service | None, config: Config) -> Alarm | None:
    """None if the step's delay was too small to matter to its service."""
    process, took_ns = outlier.process, outlier.device_ns or outlier.end_ns - outlier.start_ns
    least_ns = (config.outlier_factor - 1) * _engine_step_ns(service, outlier.name)
    excess_ns = took_ns - outlier.median_ns
    if excess_ns < least_ns or (service and _is_lone_hiccup(service, outlier.end_ns, excess_ns)):
        return None
    took = units.duration(took_ns) + " of GPU time" * bool(outlier.device_ns)
    message = (
        f"{outlier.name} of {who(process)} took {took}, against a running median "
        f"of {units.duration(outlier.median_ns)}"
    )
    if like := _in_words(outlier.shape):
        message += f" for steps like it ({like})"
    # The end time comes from the client, and could be any number.
    time_ns = min(max(outlier.end_ns, 0), now_ns())
    incident = Incident("outlier", message, time_ns, process.pid, outlier.step_id, outlier.name)
    incident = replace(incident, by_gpu_time=bool(outlier.device_ns))
    processes = [process]
    # The requests that an engine's step held up are in the server's other processes.
    if service and service.engine_steps():
        processes += [own.process for own in service.processes if own.process != process]
    return Alarm(incident, service_of(process), processes, AlarmSeverity(excess_ns))


def _how_it_ended(death: Died) -> tuple[str, int]:
    """How a process ended, in words and as a rank."""
    status = death.exit_status
    if death.oom_kill_seen and status in (None, -signal.SIGKILL):
        return "died as the out-of-memory killer struck", _OUT_OF_MEMORY
    if status is None:
        return "ended abruptly", _UNKNOWN_END
    if status >= 0:
        return f"ended abruptly with exit code {status}", _UNKNOWN_END if status else _ASKED_TO_END
    name = next((own.name for own in signal.Signals if own == -status), f"signal {-status}")
    return f"ended abruptly by {name}", _CRASH if status in CRASHES else _ASKED_TO_END


def of_death(death: Died) -> Alarm | None:
    """The alarm for a process that died.

    None if it may be a normal shutdown: with no step open, servers end by SIGTERM and workers by
    _exit.
    """
    process, steps = death.process, sorted(death.open_steps, key=lambda step: step.start_ns)
    how, rank = _how_it_ended(death)
    if not steps and rank < _CRASH:
        return None
    named = [
        f"{units.duration(max(death.time_ns - step.start_ns, 0))} into {step.name}"
        for step in steps[:_NAMED_STEPS]
    ]
    if more := len(steps) - len(named):
        named.append(f"with {more:,} more open")
    message = f"{who(process)} {how}, {', '.join(named) or 'with no step open'}"
    incident = Incident("death", message, death.time_ns, process.pid)
    if steps:
        incident = replace(incident, step_id=steps[0].step_id, step_name=steps[0].name)
    # Of two that ended alike, the one that cut steps short is the graver.
    return Alarm(incident, service_of(process), [process], AlarmSeverity(bool(steps), rank))


def may_be_shutdown(death: Died, service: Service | None) -> bool:
    """Whether an idle process was killed, perhaps by another of its service that is stopping."""
    is_killed = death.exit_status == -signal.SIGKILL and not death.oom_kill_seen
    return is_killed and not death.open_steps and bool(service and service.most_processes > 1)


def was_shut_down(service: Service | None, death_ns: int) -> bool:
    """Whether the server said at about that time that it was stopping its other processes."""
    return any(
        own.name == _SHUTDOWN_STEP and own.active_ns > death_ns - _SHUTDOWN_NS
        for own in (service.names.judged() if service else ())
    )


def shifts(service: Service, time_ns: int, config: Config) -> Iterator[Alarm]:
    """Tick each of the service's step names, and yield an alarm for each large enough slowdown."""
    for steps in service.names.judged():
        for alert, since_ns, by_gpu_time, shape, step_id in steps.tick(time_ns, config.sla_window):
            usual_ns = max(alert.baseline, _engine_step_ns(service, steps.name))
            if alert.level - alert.baseline < config.least_shift * usual_ns:
                continue
            time = " time between tokens" if "streams" in dict(shape) else " GPU time" * by_gpu_time
            like = f" ({words})" if (words := _in_words(shape)) else ""
            message = (
                f"the median{time} of {steps.name}{like} in {service.key.service} "
                f"rose by {alert.change_pct:.0f}%, "
                f"from {units.duration(alert.baseline)} to {units.duration(alert.level)}"
            )
            incident = Incident(alert.detector, message, time_ns, by_gpu_time=by_gpu_time)
            incident = replace(incident, step_id=step_id, step_name=steps.name, since_ns=since_ns)
            yield _of_service(service, incident, alert.change_pct)


def size_of_breach(finding: Finding) -> float:
    """By what factor the limit is missed."""
    least, most = sorted((finding.value or 0, finding.limit or 0))
    return min(most / least, _LARGEST_BREACH) if least > 0 else _LARGEST_BREACH


def of_breach(service: Service, finding: Finding, time_ns: int, config: Config) -> Alarm:
    message = f"in {service.key.service}, {describe(finding)}"
    by_gpu_time = (finding.reason or "").startswith(BY_GPU_TIME)
    incident = Incident("sla", message, time_ns, by_gpu_time=by_gpu_time, metric=finding.metric)
    if finding.unit in ("ns", "per_s") or finding.metric == "goodput":
        incident = replace(incident, step_name=finding.step, since_ns=time_ns - config.sla_window)
    return _of_service(service, incident, size_of_breach(finding))


def _of_service(service: Service, incident: Incident, size: float) -> Alarm:
    processes = [status.process for status in service.processes]
    return Alarm(incident, service.key, processes, AlarmSeverity(size))


class SlaWatch:
    """Checks services against an SLA. The host's GPU readings count for every service."""

    def __init__(self) -> None:
        self._watts: deque[tuple[int, list[float]]] = deque()
        self._gpu_memory_bytes: int | None = None

    def see_gpus(self, gpus: list[GpuStatus], time_ns: int, window_ns: int) -> None:
        def readings(column: str) -> list[float]:
            return [gpu.readings[column] for gpu in gpus if column in gpu.readings]

        if watts := readings("power_w"):
            self._watts.append((time_ns, watts))
        while self._watts and self._watts[0][0] < time_ns - window_ns:
            self._watts.popleft()
        self._gpu_memory_bytes = max(map(int, readings("memory_used_bytes")), default=None)

    def judge(self, sla: Sla, service: Service) -> Iterator[Finding]:
        sizes = [own.totals["rss_bytes"] for own in service.processes if "rss_bytes" in own.totals]
        by_gpu = zip(*(watts for _, watts in self._watts), strict=False)
        means_w = [fmean(watts) for watts in by_gpu]
        lost = sum(count for _, count in service.lost_steps)
        for figures in list(_figures_to_judge(sla, service)) or [Figures()]:
            seconds = (figures.window_ns or 0) / 1e9
            figures = replace(
                figures,
                model=service.key.model,
                lost=lost,
                memory_bytes=max(sizes, default=None),
                gpu_memory_bytes=self._gpu_memory_bytes,
                power_w=max(means_w, default=None),
                energy_j=sum(means_w) * seconds or None,
                missing=_WHY_UNKNOWN if figures.step is not None else {},
            )
            yield from evaluate(sla, figures)


def _figures_to_judge(sla: Sla, service: Service) -> Iterator[Figures]:
    """The figures of each name that could breach a limit or is shown.

    An idle name without a label is shown nowhere, and can breach only a minimum.
    """
    for steps in service.names.judged():
        if (
            steps.name in service.names.labelled
            or steps.recent_count
            or any(own.side == "min" for own in sla.limits_for(service.key.model, steps.name))
        ):
            yield steps.figures()
