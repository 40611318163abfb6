"""The status of `aco-collect` and of the services that it watches: `aco top --json`."""

from dataclasses import dataclass, field
from typing import Any

from aco.analyze.code.frames import Frame
from aco.govern.sla.evaluate import Finding
from aco.store.metadata import Collector

SCHEMA_VERSION = 1
# The upper bounds of the latency histograms that are exported, from 100 µs to 100 s.
BOUNDS_NS = [
    *(factor * 10**power for power in range(4, 10) for factor in (10, 15, 20, 30, 50, 70)),
    10**11,
]


@dataclass(frozen=True)
class GpuTimeStatus:
    """GPU times from timing events. A timed step also stands for those that sampling skipped."""

    # Since the name was first seen.
    count: int
    total_ns: int
    at_most: list[int]


@dataclass(frozen=True)
class TimesStatus:
    """One of the times of requests."""

    # Since the name was first seen.
    count: int
    total_ns: int
    at_most: list[int]
    # Over the last `window_ns`.
    median_ns: int | None
    p99_ns: int | None


@dataclass(frozen=True)
class ServingStatus:
    """Of steps that yield tokens, or have the attributes of a request."""

    # Since the name was first seen. All but `output_tokens` are counted when a request ends.
    requests: int
    output_tokens: int
    prompt_tokens: int
    preemptions: int
    # Over the last `window_ns`.
    tokens_per_s: float
    recent_preemptions: int
    # Each is null until a request has had such a time.
    ttft: TimesStatus | None
    inter_token: TimesStatus | None
    queue: TimesStatus | None


@dataclass(frozen=True)
class StuckStatus:
    """Steps of one name that are stuck at one place. The other fields describe the oldest."""

    name: str
    count: int
    pid: int | None
    age_ns: int
    # How long it has shown no progress.
    quiet_ns: int
    usual_ns: int | None
    attributes: dict[str, Any]
    # The innermost frame of the program's own code.
    frame: Frame | None


@dataclass(frozen=True)
class StepStatus:
    name: str
    # Since the name was first seen.
    count: int
    failed: int
    items: int
    total_ns: int
    # How many took no longer than each of BOUNDS_NS.
    at_most: list[int]
    # Over the last `window_ns`.
    rate_hz: float
    median_ns: int | None
    p99_ns: int | None
    device_median_ns: int | None = None
    device_p99_ns: int | None = None
    # Null until a step has had a GPU time.
    device_times: GpuTimeStatus | None = None
    # The failures in the last `window_ns`. `failed` counts them since the name was first seen.
    recent_failed: int = 0
    serving: ServingStatus | None = None


@dataclass(frozen=True)
class WatchedProcess:
    pid: int | None
    title: str | None
    instrumented: bool
    # CPU use, as a share of one core.
    cpu_ratio: float | None
    rss_bytes: int | None
    open_steps: int
    dropped: int
    spans_skipped: int
    traces_kernels: bool


@dataclass(frozen=True)
class ServiceStatus:
    """The processes of one user that have the same labels."""

    # None for the catch-all that counts short-lived services for which there was no room.
    uid: int | None
    service: str
    model: str | None
    version: str | None
    processes: list[WatchedProcess]
    steps: list[StepStatus]
    sla: list[Finding]
    # The time lost to each cause by all threads, in steps or not: in total, and as a share of the
    # last few seconds.
    time_lost_ns: dict[str, int]
    time_lost_ratio: dict[str, float]
    # Oldest first.
    stuck: list[StuckStatus] = field(default_factory=list)
    # Of its cgroup that is nearest to a memory limit. Reclaimable cache is not counted.
    cgroup_used_bytes: int | None = None
    cgroup_limit_bytes: int | None = None
    # A server's latest `running`, `waiting`, `kv_cache_usage` and `prefix_hit_ratio`.
    load: dict[str, float] = field(default_factory=dict)


@dataclass(frozen=True)
class GpuReading:
    device: int
    name: str | None
    # By the columns of `gpu_events` and `gpu_activity`. What the GPU does not report is left out.
    readings: dict[str, float]


@dataclass(frozen=True)
class GpuErrorTotal:
    """A GPU's errors since the daemon started.

    Each kind that is watched also has a total without an Xid, which starts at 0.
    """

    device: int
    kind: str
    xid: int | None
    count: int
    # How long ago the latest came.
    age_ns: int | None


@dataclass(frozen=True)
class IncidentNotice:
    """An incident, as `aco capture` prints it and as the webhook receives it."""

    schema_version: int
    # Null, with `problem`, if it could not be written.
    path: str | None
    host: str
    uid: int
    labels: dict[str, str]
    trigger: str
    message: str
    wall_ns: int
    cause: str | None = None
    explanation: str | None = None
    report: str | None = None
    problem: str | None = None
    # On a host with a GPU, when none of the processes could open a kernel window.
    why_no_kernels: str | None = None
    # Of the slow or stuck step: its attributes, and the frames that answer for it, each with `ns`.
    attributes: dict[str, Any] = field(default_factory=dict)
    code: list[dict[str, Any]] = field(default_factory=list)
    # The steps that were stuck, oldest first, as in the summary's `steps.open`.
    stuck: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class OwnCost:
    """The daemon's own resource use and counters, since it started."""

    cpu_ns: int
    cpu_ratio: float | None
    # The CPU time of the analysis children that have ended.
    analysis_cpu_ns: int
    rss_bytes: int
    flight_bytes: int
    lake_bytes: int
    max_lake_bytes: int
    sessions_removed: int
    records: int
    dropped: dict[str, int]
    refused: dict[str, int]
    # By trigger.
    incidents: dict[str, int]
    suppressed: dict[str, int]
    # By task.
    failures: dict[str, int]


@dataclass(frozen=True)
class DaemonStatus:
    schema_version: int
    aco_version: str
    host: str
    pid: int
    uptime_ns: int
    out: str
    socket: str
    listen: str | None
    window_ns: int
    collectors: dict[str, Collector]
    services: list[ServiceStatus]
    gpus: list[GpuReading]
    # Newest first.
    incidents: list[IncidentNotice]
    own: OwnCost
    gpu_errors: list[GpuErrorTotal] = field(default_factory=list)
