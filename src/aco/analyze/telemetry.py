"""Each GPU of a session, and what its telemetry shows."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, groups, integers
from aco.arrays.intervals import Intervals
from aco.store.metadata import Metadata

TEMPERATURES = ("edge_temperature_c", "hotspot_temperature_c", "memory_temperature_c")
# A GPU counts as busy from this reading. An idle MI300X can read 13%.
BUSY_PCT = 30
_FEWEST_SAMPLES = 3
# A reading can be the mean of a whole second, and a second old.
_LOOK_BACK_NS = 2 * 10**9
_LOADED_SHARE = 0.6


@dataclass(frozen=True)
class SampledGpu:
    """One GPU, and its rows of a table of samples."""

    device: int | None
    rank: int | None
    name: str | None
    pci_address: str | None
    rows: pa.Table
    # The highest shader clock that the device is rated for.
    rated_mhz: float | None = None

    @property
    def identity(self) -> tuple[int | None, str | int | None]:
        """A key for this GPU that is the same in every table."""
        return self.rank, self.pci_address or self.device

    @property
    def label(self) -> str:
        address = self.pci_address and f"({self.pci_address})"
        return " ".join(str(part) for part in ("GPU", self.device, address) if part is not None)


@dataclass(frozen=True)
class Activity:
    """Means of a GPU's performance counters over `measured_ns`. None where it lacks one."""

    measured_ns: int
    sm_active_pct: float | None
    sm_occupancy_pct: float | None
    tensor_active_pct: float | None
    dram_active_pct: float | None
    nvlink_rx_bytes_per_s: float | None
    nvlink_tx_bytes_per_s: float | None
    pcie_rx_bytes_per_s: float | None
    pcie_tx_bytes_per_s: float | None


ACTIVITY_COLUMNS = tuple(field.name for field in fields(Activity)[1:])


@dataclass(frozen=True)
class Gpu:
    """The summary of one GPU's telemetry. A figure is None if no sample has it."""

    device: int | None
    rank: int | None
    name: str | None
    pci_address: str | None
    samples: int
    mean_busy_pct: float | None
    max_busy_pct: float | None
    mean_power_w: float | None
    max_power_w: float | None
    min_sclk_mhz: float | None
    max_sclk_mhz: float | None
    max_temperature_c: float | None
    max_memory_used_bytes: int | None
    throttle_ratio: float | None
    activity: Activity | None = None


def sampled_gpus(samples: pa.Table, devices: pa.Table) -> list[SampledGpu]:
    """Split a table of samples by GPU.

    Each process has its own numbers for the GPUs, so those are matched by PCI address.
    """
    listed = devices.to_pylist()
    found: dict[object, tuple[SampledGpu, list[np.ndarray]]] = {}
    for (rank, pid, device), rows in _by_device(samples):
        # A trace and a log can number their devices differently.
        source = samples["source"][rows[0]].as_py()
        own = _described([row for row in listed if row["source"] == source], rank, pid, device)
        address = own.get("pci_address")
        name = own.get("name") or own.get("architecture")
        gpu = SampledGpu(device, rank, name, address, samples, own.get("max_sclk_mhz"))
        key = (rank, address) if pid is not None and address else (rank, pid, device)
        found.setdefault(key, (gpu, []))[1].append(rows)
    return [replace(gpu, rows=samples.take(np.concatenate(parts))) for gpu, parts in found.values()]


def _by_device(rows: pa.Table) -> Iterator[tuple[tuple[int | None, ...], np.ndarray]]:
    """Yield each rank, process and device, with the indexes of its rows."""
    keys = (integers(rows, column) for column in ("rank", "pid", "device"))
    for key, members in sorted(groups(*keys).items()):
        yield tuple(None if value == NULL else value for value in key), members


def _described(
    listed: list[dict[str, Any]], rank: int | None, pid: int | None, device: int | None
) -> dict[str, Any]:
    """The row of the `devices` table for this device, or an empty one."""
    for row in listed:
        same_process = pid is None or row["pid"] in (pid, None)
        if same_process and (row["rank"], row["device"]) == (rank, device):
            return row
    return {}


def measure_gpus(samples: pa.Table, devices: pa.Table, activity: pa.Table) -> list[Gpu]:
    counters = {gpu.identity: _mean_activity(gpu.rows) for gpu in sampled_gpus(activity, devices)}
    return [
        replace(_measure(gpu), activity=counters.get(gpu.identity))
        for gpu in sampled_gpus(samples, devices)
    ]


def _mean_activity(rows: pa.Table) -> Activity:
    """The mean of each counter, weighted by the lengths of the intervals."""
    lengths_ns = integers(rows, "end_ns") - integers(rows, "start_ns")
    # A log gives samples, which have no lengths.
    weights = lengths_ns if lengths_ns.any() else np.ones(len(lengths_ns))

    def mean(column: str) -> float | None:
        values = rows[column].to_numpy()
        known = np.isfinite(values) & (weights > 0)
        return float(np.average(values[known], weights=weights[known])) if known.any() else None

    return Activity(int(lengths_ns.sum()), *map(mean, ACTIVITY_COLUMNS))


def _measure(gpu: SampledGpu) -> Gpu:
    def figure(function: Any, column: str) -> Any:
        return function(gpu.rows[column]).as_py()

    peaks = [figure(pc.max, column) for column in TEMPERATURES]
    return Gpu(
        device=gpu.device,
        rank=gpu.rank,
        name=gpu.name,
        pci_address=gpu.pci_address,
        samples=gpu.rows.num_rows,
        mean_busy_pct=figure(pc.mean, "gpu_busy_pct"),
        max_busy_pct=figure(pc.max, "gpu_busy_pct"),
        mean_power_w=figure(pc.mean, "power_w"),
        max_power_w=figure(pc.max, "power_w"),
        min_sclk_mhz=figure(pc.min, "sclk_mhz"),
        max_sclk_mhz=figure(pc.max, "sclk_mhz"),
        max_temperature_c=max((peak for peak in peaks if peak is not None), default=None),
        max_memory_used_bytes=figure(pc.max, "memory_used_bytes"),
        throttle_ratio=figure(pc.mean, "throttle_ratio"),
    )


def why_not_sampled(metadata: Metadata, collector: str, if_on: str) -> str:
    """Why an NVIDIA-only collector gave nothing. `if_on` is for one that states no reason."""
    if found := metadata.collectors.get(collector):
        return found.reason or if_on
    return "aco has it only from its own sampling of NVIDIA GPUs"


def explain_missing_activity(metadata: Metadata, gpus: list[Gpu]) -> dict[str, str]:
    """The reason for each null among the GPUs' performance counters, by its path in the summary."""
    missing = {}
    if any(gpu.activity is None for gpu in gpus):
        too_brief = "the GPU was not sampled for 0.2 s"
        missing["gpus.activity"] = why_not_sampled(metadata, "gpu_activity", too_brief)
    for column in ACTIVITY_COLUMNS:
        if any(gpu.activity and getattr(gpu.activity, column) is None for gpu in gpus):
            missing[f"gpus.activity.{column}"] = "a GPU does not report it"
    return missing


def contradictions(
    samples: pa.Table, devices: pa.Table, kernels: pa.Table, windows: pa.Table, *, traced: bool
) -> list[str]:
    """Warn where the telemetry and the kernel trace cannot both be right.

    `traced` says that kernels were being traced: within `windows`, or throughout if there are none.
    """
    gpus = sampled_gpus(samples, devices)
    if not gpus:
        return []
    if kernels.num_rows == 0:
        return _unseen_work(gpus, windows) if traced else []
    sources = set(samples["source"].unique().to_pylist())
    listed = [row for row in devices.to_pylist() if row["source"] not in sources]
    starts, ends = integers(kernels, "start_ns"), integers(kernels, "end_ns")
    warnings = []
    for (rank, pid, device), rows in _by_device(kernels):
        if device is None:
            continue
        candidates = _could_be(gpus, _described(listed, rank, pid, device).get("pci_address"))
        if candidates and all(_reads_idle(gpu, starts[rows], ends[rows]) for gpu in candidates):
            warnings.append(
                f"telemetry reads 0% busy on {', '.join(gpu.label for gpu in candidates)} while "
                f"kernels kept device {device} busy. The reading is wrong, or is another GPU's; "
                "trust the kernels"
            )
    return list(dict.fromkeys(warnings))


def _unseen_work(gpus: list[SampledGpu], windows: pa.Table) -> list[str]:
    """Warn if a GPU was busy while a trace that has no kernels was running."""
    busy = []
    for gpu in gpus:
        times, readings = _busy_readings(gpu)
        if windows.num_rows:
            starts, ends = (np.sort(integers(windows, end)) for end in ("start_ns", "end_ns"))
            is_open = np.searchsorted(starts, times, "right") > np.searchsorted(ends, times)
            readings = readings[is_open]
        if (readings >= BUSY_PCT).sum() >= max(_FEWEST_SAMPLES, len(readings) / 10):
            busy.append(f"{gpu.label} was up to {readings.max():.0f}% busy")
    if not busy:
        return []
    return [
        f"NO KERNEL WAS SEEN, yet {' and '.join(busy)} while kernels were traced. Unless another "
        "program was using it, the trace has missed this one's work; `aco doctor --gpu` tests that"
    ]


def _busy_readings(gpu: SampledGpu) -> tuple[np.ndarray, np.ndarray]:
    known = gpu.rows.select(["start_ns", "gpu_busy_pct"])
    known = known.filter(pc.is_valid(known["gpu_busy_pct"]))
    return integers(known, "start_ns"), known["gpu_busy_pct"].to_numpy()


def _could_be(gpus: list[SampledGpu], address: str | None) -> list[SampledGpu]:
    """The sampled GPUs that may be the one at this PCI address.

    Device numbers differ between tools, so without an address it may be any of them.
    """
    if not address:
        return gpus
    # A partition has its number in place of the PCI function, and shares its GPU's sensors.
    for wanted in (address.lower(), address.lower().rpartition(".")[0] + ".0"):
        if same := [gpu for gpu in gpus if (gpu.pci_address or "").lower() == wanted]:
            return same
    return [gpu for gpu in gpus if not gpu.pci_address]


def _reads_idle(gpu: SampledGpu, starts_ns: np.ndarray, ends_ns: np.ndarray) -> bool:
    """Whether the GPU read 0% busy in nine of ten samples taken while kernels kept it busy."""
    times, readings = _busy_readings(gpu)
    times, readings = times[times != NULL], readings[times != NULL]
    busy_ns = Intervals.union(starts_ns, ends_ns).covered(times - _LOOK_BACK_NS, times)
    loaded = readings[busy_ns >= _LOADED_SHARE * _LOOK_BACK_NS]
    return len(loaded) >= _FEWEST_SAMPLES and bool((loaded == 0).mean() >= 0.9)
