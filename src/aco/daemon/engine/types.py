"""The engine's options, events and statuses. docs/internals/engine.md explains the options."""

import json
import os
import signal
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from itertools import starmap
from pathlib import Path
from typing import Any, NamedTuple

from aco.config.setting_values import LABELS, LONGEST_LABEL, MIB
from aco.govern.daemon_status import GpuErrorTotal
from aco.store.metadata import Collector

# The exit statuses that mean a crash.
CRASHES = {
    -signal.Signals[f"SIG{name}"]
    for name in ("KILL", "SEGV", "ABRT", "BUS", "ILL", "FPE", "SYS", "TRAP")
}


@dataclass(frozen=True)
class EngineOptions:
    # It may be a relative path. Clients are told `shown_lake` in its place, if that is set.
    lake: Path
    socket: str = "auto"
    shown_lake: Path | None = None
    rotate_s: float = 300
    session_bytes: int = 64 * MIB
    flight_s: float = 30
    flight_bytes: int = 16 * MIB
    memory_bytes: int = 64 * MIB
    sample_hz: float = 10
    gpu_hz: float = 100
    probes: bool | None = None
    overhead_budget: float = 0.01
    outlier_factor: float = 3
    outlier_min_ns: int = 10_000_000
    outlier_warmup: int = 30
    user_connections: int = 256
    user_cpu: float = 0.5
    user_bytes_per_s: int = 8 * MIB
    step_patterns: tuple[str, ...] = ()
    hang_ns: int = 8 * 10**9


@dataclass(frozen=True)
class ProcessInfo:
    key: int
    # As the daemon sees it. None if it is outside the daemon's pid namespace.
    pid: int | None
    uid: int
    # The client states these two itself, so they cannot be trusted.
    title: str | None
    labels: dict[str, str] = field(hash=False)
    instrumented: bool


Profile = tuple[int, int, int, bool, bytes]
# How much work a step had: its phase and its sizes, as pairs of a name and a value.
Shape = tuple[tuple[str, str | int], ...]
# For a class of like steps: counts by bucket of the host's and the GPU's times, and one step's id.
AlikeTimes = tuple[dict[int, int], dict[int, int], int | None]


@lru_cache(1024)
def process_info(profile: Profile) -> ProcessInfo:
    key, pid, uid, instrumented, greeting = profile
    document = parse_object(greeting) or {}
    given = document["labels"] if isinstance(document.get("labels"), dict) else {}
    labels = {name: text for name in LABELS if (text := _text(given.get(name)))}
    labels = {"host": os.uname().nodename} | labels
    return ProcessInfo(key, pid or None, uid, _text(document.get("title")), labels, instrumented)


def parse_object(text: bytes) -> dict[str, Any] | None:
    try:
        document = json.loads(text)
    except (ValueError, RecursionError):
        return None
    return document if isinstance(document, dict) else None


def _text(value: object) -> str | None:
    if not isinstance(value, str):
        return None
    return value[:LONGEST_LABEL].encode(errors="replace").decode() or None


@dataclass(frozen=True)
class Joined:
    process: ProcessInfo


@dataclass(frozen=True)
class Left:
    """A process exited normally, went back to its own session, or is no longer watched."""

    process: ProcessInfo


@dataclass(frozen=True)
class OpenStep:
    name: str
    step_id: int
    start_ns: int


@dataclass(frozen=True)
class Died:
    """A process ended without telling the daemon, which a normal shutdown can do too."""

    process: ProcessInfo
    time_ns: int
    open_steps: list[OpenStep]
    # The kernel killed some process of the host for memory at about that time.
    oom_kill_seen: bool
    # The exit code, or minus the signal, if that is known.
    exit_status: int | None = None


@dataclass(frozen=True)
class Outlier:
    """A step took far longer than the recent ones like it."""

    process: ProcessInfo
    name: str
    step_id: int
    start_ns: int
    end_ns: int
    median_ns: int
    threshold_ns: int
    # Not 0 if it is the step's GPU time that was long. The two above are then GPU times too.
    device_ns: int = 0
    shape: Shape = ()


@dataclass(frozen=True)
class SessionOpened:
    folder: Path
    uid: int


@dataclass(frozen=True)
class SessionClosed:
    folder: Path
    uid: int


@dataclass(frozen=True)
class ClientRequest:
    uid: int
    pid: int | None
    body: dict[str, Any]
    reply: Callable[[dict[str, Any]], None]


Event = Joined | Left | Died | Outlier | SessionOpened | SessionClosed | ClientRequest


class ServingRollup(NamedTuple):
    """The part of a roll-up that only requests have."""

    # Each has its counts by bucket, and its total in nanoseconds.
    ttft: tuple[dict[int, int], int]
    inter_token: tuple[dict[int, int], int]
    queue: tuple[dict[int, int], int]
    output_tokens: int
    prompt_tokens: int
    preemptions: int
    requests: int
    # Five 64-bit integers for each request that ended, or for the first if there were many.
    outcomes: bytes


@dataclass(frozen=True)
class Rollup:
    """Totals and histograms of one process's steps of one name."""

    process: ProcessInfo
    name: str
    # When the first and the last of its steps ended.
    start_ns: int
    end_ns: int
    count: int
    failed: int
    items: int | None
    total_ns: int
    min_ns: int
    max_ns: int
    slowest_step_id: int
    buckets: list[int]
    counts: list[int]
    # GPU times come after their steps, so these may be of earlier ones. In the total and the
    # counts, a step that was timed also stands for those that the budget left out.
    device_total_ns: int = 0
    device_buckets: list[int] = field(default_factory=list)
    device_counts: list[int] = field(default_factory=list)
    # Steps that have no GPU time, by reason.
    device_untimed: dict[str, int] = field(default_factory=dict)
    # None unless the steps differ in their shapes. These two can be of the last roll-up's steps.
    alike: dict[Shape, AlikeTimes] | None = None
    serving: ServingRollup | None = None


class OpenWait(NamedTuple):
    """How long an open step has waited. The last two are None before its first token."""

    age_ns: int
    ttft_ns: int | None = None
    silent_ns: int | None = None


class StuckSteps(NamedTuple):
    """Stuck steps with one name and stack, oldest first. The other fields describe the oldest."""

    name: str
    step_ids: list[int]
    age_ns: int
    # How long it has shown no progress.
    quiet_ns: int
    usual_ns: int | None
    # A step of its name that began later has been served, so it is not waiting in a queue.
    was_overtaken: bool
    attributes: dict[str, Any]
    # The function, file and line of each frame, innermost first.
    stack: list[tuple[str, str, int | None]]


@dataclass(frozen=True)
class ProcessStatus:
    """A process's counts since it joined."""

    process: ProcessInfo
    steps: int
    records: int
    dropped: int
    spans_skipped: int
    traces_kernels: bool
    open_steps: int
    flight_bytes: int
    # Sums over all its threads, inside steps or not. Those that end in `_bytes` are the latest
    # values. An unknown figure is absent.
    totals: dict[str, int]
    # By name, of the steps that are known to have been open for a second or more.
    open_waits: dict[str, list[OpenWait]] = field(default_factory=dict)
    # The latest values of the counters that describe a server's load.
    gauges: dict[str, float] = field(default_factory=dict)
    stuck: list[StuckSteps] = field(default_factory=list)


@dataclass(frozen=True)
class GpuStatus:
    device: int
    vendor: str
    name: str
    pci_address: str
    time_ns: int
    readings: dict[str, float]


@dataclass(frozen=True)
class EngineStatus:
    processes: list[ProcessStatus]
    gpus: list[GpuStatus]
    collectors: dict[str, Collector]
    records: int
    # Records and connections, by cause.
    dropped: dict[str, int]
    refused: dict[str, int]
    written_bytes: int
    flight_bytes: int
    clock_jumps: int = 0
    gpu_errors: list[GpuErrorTotal] = field(default_factory=list)


def process_status(profile: Profile, figures: tuple[Any, ...], stuck: list[Any]) -> ProcessStatus:
    *counts, waits, gauges = figures
    return replace(
        ProcessStatus(process_info(profile), *counts),
        open_waits={name: list(starmap(OpenWait, own)) for name, own in waits.items()},
        gauges=gauges,
        stuck=list(starmap(StuckSteps, stuck)),
    )


def rollup_of(profile: Profile, *figures: Any) -> Rollup:
    rollup = Rollup(process_info(profile), *figures)
    return replace(rollup, serving=ServingRollup(*rollup.serving)) if rollup.serving else rollup
