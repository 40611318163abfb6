"""The results of `aco fleet`. docs/internals/fleet.md describes the method."""

from dataclasses import dataclass
from typing import Any, Literal

from aco.analyze.pace import Clock
from aco.govern.fleet.queries import Periods
from aco.store.lake.folders import Skipped

SCHEMA_VERSION = 1
ComparisonBasis = Literal["side by side", "before and after"]


@dataclass(frozen=True)
class FleetHost:
    host: str
    # As of its newest session.
    hardware: str | None
    gpu_count: int
    driver: str | None
    models: list[str]
    sessions: int
    incidents: int
    first_seen_wall_ns: int
    last_seen_wall_ns: int
    # Its daemon has stopped reporting, while others have not.
    silent: bool
    # For each period, its latency over that of its peers, in its worst step.
    ratios: list[float | None]


@dataclass(frozen=True)
class FleetLatency:
    model: str | None
    # With neither label, the program's name.
    service: str | None
    hardware: str | None
    version: str | None
    step: str
    hosts: int
    sessions: int
    count: int
    failed: int
    median_ns: int | None
    p90_ns: int | None
    p99_ns: int | None
    device_median_ns: int | None
    device_p99_ns: int | None
    # None where no SLA covers it.
    sla: str | None
    # As `aco check` gives them.
    sla_findings: list[dict[str, Any]]
    # Breaches that hosts' own daemons recorded, in any step of this group.
    sla_incidents: int


@dataclass(frozen=True)
class SlowHost:
    host: str
    service: str | None
    model: str | None
    step: str
    clock: Clock
    hardware: str | None
    delta_pct: float
    peers: int
    # None if it was slow from the start.
    since_wall_ns: int | None


@dataclass(frozen=True)
class OddGpu:
    host: str
    gpu: str
    name: str | None
    measure: str
    value: float
    peers_value: float
    peers: int


@dataclass(frozen=True)
class Release:
    version: str
    hosts: list[str]


@dataclass(frozen=True)
class Drift:
    """A component of which hosts with the same hardware run different versions."""

    hardware: str | None
    component: str
    # Most hosts first.
    releases: list[Release]


@dataclass(frozen=True)
class Update:
    # "version" for the model's own label; else a driver, library or framework.
    component: str
    base: str
    new: str


@dataclass(frozen=True)
class FleetWorkload:
    service: str | None
    model: str | None
    step: str
    clock: Clock
    hardware: str | None
    delta_pct: float


@dataclass(frozen=True)
class Regression:
    """A slowdown that came with a new release."""

    # More than one if they always came together, and so cannot be told apart.
    updates: list[Update]
    delta_pct: float
    delta_pct_interval: list[float] | None
    basis: ComparisonBasis
    first_seen_wall_ns: int
    # The hosts that ran the new release.
    hosts: list[str]
    # Worst first.
    workloads: list[FleetWorkload]


@dataclass(frozen=True)
class Kernel:
    fingerprint: str
    short_name: str
    family: str
    library: str
    hosts: int
    calls: int
    total_ns: int
    share: float | None


@dataclass(frozen=True)
class Fleet:
    schema_version: int
    lake: str
    sessions: int
    synthetic: int
    periods: Periods
    slow_hosts: list[SlowHost]
    odd_gpus: list[OddGpu]
    regressions: list[Regression]
    drift: list[Drift]
    # The worst state of `latency`; None without an SLA.
    sla: str | None
    latency: list[FleetLatency]
    kernels: list[Kernel]
    hosts: list[FleetHost]
    # What could not be judged.
    notes: list[str]
    skipped: list[Skipped]

    def to_dict(self) -> dict[str, Any]:
        return {key: _plain(value) for key, value in vars(self).items()}


def _plain(value: Any) -> Any:
    """Convert dataclasses to dicts. `asdict` copies deeply, and takes longer than the analysis."""
    if isinstance(value, list):
        return list(map(_plain, value))
    if hasattr(value, "__dataclass_fields__"):
        return {key: _plain(part) for key, part in vars(value).items()}
    return value
