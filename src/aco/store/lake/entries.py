"""What the index holds of each session. docs/lake.md says what the fields mean."""

from dataclasses import dataclass
from typing import Any, get_args, get_origin, get_type_hints

import pyarrow as pa

from aco.arrays.histogram import Histogram, summed

# Raise it when a field or its meaning changes.
ENTRY_VERSION = 3


# Not frozen, which takes several times as long to make, since there is one for each step name.
@dataclass
class StepEntry:
    """A session's figures for the steps of one name."""

    name: str
    count: int
    failed: int
    items: int | None
    total_ns: int
    # Exact where every step has a row; otherwise from the histogram.
    median_ns: int | None
    p99_ns: int | None
    buckets: list[int]
    counts: list[int]
    # One for each process of `aco run`.
    run_medians_ns: list[int]
    # The same figures for their GPU time. None or empty where no step has one.
    device_median_ns: int | None
    device_p99_ns: int | None
    # The number of steps with a GPU time. The histogram weights each by the steps it stands for.
    device_count: int
    # `kernels` or `events`. The two differ in meaning, so their times are never merged.
    device_source: str | None
    device_buckets: list[int]
    device_counts: list[int]
    device_run_medians_ns: list[int]
    # Why the host time may not be the whole time, if most steps used a GPU and have no GPU time.
    unknown_pace: str | None = None
    # As JSON, the count and median of the steps of each phase and size. None if they have neither.
    traffic: str | None = None
    # The same, for the longer of each step's GPU time and host time.
    device_traffic: str | None = None

    @property
    def histogram(self) -> Histogram:
        return summed(self.buckets, self.counts)

    @property
    def device_histogram(self) -> Histogram:
        return summed(self.device_buckets, self.device_counts)


@dataclass(frozen=True)
class KernelEntry:
    fingerprint: str
    short_name: str
    family: str
    library: str
    calls: int
    total_ns: int


@dataclass(frozen=True)
class GpuEntry:
    # Its PCI address, or else its rank and number.
    gpu: str
    name: str | None
    samples: int
    # Means of the samples in which it was busy.
    busy_sclk_mhz: float | None
    busy_temperature_c: float | None
    busy_power_w: float | None
    throttle_ratio: float | None


@dataclass(frozen=True)
class Recorded:
    """Where and when the daemon took a session's records. It shows which sessions overlap."""

    # The daemon's host. The label `host` may be that of a client's container.
    machine: str
    # On its boot clock. There is no end while the session is open.
    start_ns: int
    end_ns: int | None
    pids: list[int]


@dataclass(frozen=True)
class Entry:
    """One session's row in the index."""

    id: str
    # Its folder, or its address in a bucket.
    path: str
    kind: str
    status: str
    title: str | None
    # The name of its date's folder: the day, in UTC, on which it was made.
    date: str
    start_wall_ns: int
    end_wall_ns: int
    host: str | None
    service: str | None
    model: str | None
    version: str | None
    # The GPUs' name, or else the CPU's.
    hardware: str | None
    gpu_count: int
    driver: str | None
    # Versions of the driver, the kernel, Python, and GPU libraries and frameworks.
    software: dict[str, str]
    # A hash of `software`.
    software_id: int
    commit: str | None
    branch: str | None
    incident_trigger: str | None
    incident_message: str | None
    bottleneck: str | None
    synthetic: bool
    # Most total time first.
    steps: list[StepEntry]
    kernel_total_ns: int | None
    # The groups with the most time.
    kernels: list[KernelEntry]
    gpus: list[GpuEntry]
    # The tables that have a file.
    tables: list[str]
    # None unless the daemon made it.
    recorded: Recorded | None
    # When an incident happened, which is near the end of its session, and why.
    incident_wall_ns: int | None = None
    incident_cause: str | None = None
    incident_explanation: str | None = None
    # It is a process's own session, and has no steps because the daemon took them.
    handed_over: bool = False


def _arrow_type(kind: Any) -> pa.DataType:
    plain = {str: pa.string(), int: pa.int64(), float: pa.float64(), bool: pa.bool_()}
    if kind in plain:
        return plain[kind]
    if not (parts := get_args(kind)):
        return pa.struct({name: _arrow_type(part) for name, part in get_type_hints(kind).items()})
    if get_origin(kind) is dict:
        return pa.map_(*map(_arrow_type, parts))
    return pa.list_(_arrow_type(parts[0])) if get_origin(kind) is list else _arrow_type(parts[0])


SCHEMA = pa.schema(_arrow_type(Entry))
_NESTED = {"steps": StepEntry, "kernels": KernelEntry, "gpus": GpuEntry}


def as_row(entry: Entry) -> dict[str, Any]:
    nested = {name: list(map(vars, getattr(entry, name))) for name in _NESTED}
    return vars(entry) | nested | {"recorded": entry.recorded and vars(entry.recorded)}


def from_row(row: dict[str, Any]) -> Entry:
    fields: dict[str, Any] = dict(row, software=dict(row["software"]))
    for name, kind in _NESTED.items():
        fields[name] = [kind(**item) for item in row[name]]
    fields["recorded"] = row["recorded"] and Recorded(**row["recorded"])
    return Entry(**fields)
