"""Adds up the counters' figures for each kernel, and decides what limits it."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from aco.analyze.counters.amd import amd_figures
from aco.analyze.counters.dispatches import (
    Dispatches,
    Figures,
    first_known,
    is_known,
    known_sum,
    read_dispatches,
)
from aco.analyze.counters.nvidia import DURATION, is_nvidia, nvidia_figures
from aco.analyze.fingerprints.labels import distinct_labels
from aco.analyze.twin.ceilings import Ceilings, of_gpus
from aco.analyze.twin.limits import by_intensity, gpu_ridges
from aco.analyze.twin.roofline import Bound
from aco.arrays.integers import NULL, groups, integers
from aco.store.bundle import Bundle
from aco.store.schema import DURATION_COUNTER

# Nsight Compute takes a kernel under this share of both peaks to be held up by latency.
BUSY_SHARE = 0.6
# This is far below the bandwidth of any GPU, so it shows latency even without a datasheet.
_SLOW_BYTES_PER_S = 40e9


@dataclass(frozen=True)
class KernelCounters:
    """One kernel, over all its counted dispatches. Shares run from 0 to 1."""

    name: str
    label: str
    calls: int
    total_ns: int | None
    # `bytes` and `flops` are for the mean call. The bytes are those that left the last cache.
    bytes: int | None
    flops: int | None
    # The precision with the most FLOPs.
    precision: str | None
    flops_per_byte: float | None
    bytes_per_s: float | None
    flops_per_s: float | None
    bandwidth_utilization: float | None
    compute_utilization: float | None
    l1_hit_rate: float | None
    l2_hit_rate: float | None
    occupancy: float | None
    bound: Bound | None
    # True if it is far from both ceilings. `bound` is then only the nearer one.
    held_by_latency: bool | None


@dataclass(frozen=True)
class Counters:
    vendor: str
    ceilings: Ceilings | None
    # "device", or "active" if occupancy is that of the compute units which had work.
    occupancy_basis: str | None
    # Which of "bytes" and "flops" are lower bounds, since some of their counters were left out.
    partial: list[str]
    # True if the session's timeline is that of the counting run, which runs one kernel at a time.
    serialised: bool
    # Most time first.
    kernels: list[KernelCounters]


def measure_counters(bundle: Bundle, kernels: pa.Table) -> Counters | None:
    """Returns None if the session has no counters."""
    if (dispatches := read_dispatches(bundle)) is None:
        return None
    devices: list[dict[str, Any]] = bundle.table("devices").to_pylist()
    # PyTorch's trace does not name an AMD GPU's architecture, but a counter run beside it does.
    devices.sort(key=lambda row: not row["architecture"])
    device = next((row for row in devices if row["compute_units"]), devices[0] if devices else {})
    sheet = of_gpus([device] if device else [], [])
    ceilings = None if isinstance(sheet, str) else sheet
    vendor = "nvidia" if is_nvidia(dispatches) else "amd"
    if vendor == "nvidia":
        figures = nvidia_figures(dispatches)
    else:
        architecture = (device.get("architecture") or "").partition(":")[0]
        figures = amd_figures(dispatches, architecture, device.get("compute_units"))

    # PyTorch's profiler makes up the times of counted kernels, and lists no such kernel.
    is_traced = np.isin(dispatches.starts, integers(kernels, "start_ns"))
    is_traced &= dispatches.starts != NULL
    traced_ns = np.where(is_traced, dispatches.ends - dispatches.starts, np.nan)
    durations = first_known(dispatches[DURATION], dispatches[DURATION_COUNTER], traced_ns)
    labels = distinct_labels(dispatches.kernels.names)
    found = [
        _of_kernel(name, labels[name], rows, durations, figures, ceilings)
        for name, rows in _by_kernel(dispatches).items()
    ]
    found.sort(key=lambda own: (-(own.total_ns or 0), -(own.flops or 0) * own.calls, own.name))
    bases = {"device": figures.device_occupancy, "active": figures.active_occupancy}
    return Counters(
        vendor=vendor,
        ceilings=ceilings,
        occupancy_basis=next((basis for basis, own in bases.items() if is_known(own)), None),
        partial=[
            key for key in figures.partial if any(getattr(own, key) is not None for own in found)
        ],
        serialised=bool(is_traced.any()),
        kernels=found,
    )


def _by_kernel(dispatches: Dispatches) -> dict[str, np.ndarray]:
    names = dispatches.kernels
    return {names.names[code]: rows for (code,), rows in groups(names.codes).items() if code >= 0}


def _of_kernel(
    name: str,
    label: str,
    rows: np.ndarray,
    durations: np.ndarray,
    figures: Figures,
    ceilings: Ceilings | None,
) -> KernelCounters:
    time_ns = durations[rows]

    def mean(values: np.ndarray, weights: np.ndarray | None = None) -> float | None:
        weights = np.ones(len(rows)) if weights is None or not (weights > 0).any() else weights
        is_used = ~np.isnan(values[rows]) & (weights > 0)
        if not is_used.any():
            return None
        return float(np.average(values[rows][is_used], weights=weights[is_used]))

    def share(values: np.ndarray) -> float | None:
        found = mean(values, time_ns)
        return None if found is None else min(max(found, 0), 1)

    def rate(values: np.ndarray) -> float | None:
        is_used = ~np.isnan(values[rows]) & (time_ns > 0)
        if not is_used.any():
            return None
        return float(values[rows][is_used].sum() / time_ns[is_used].sum() * 1e9)

    by_precision = [*figures.vector_flops.items(), *figures.matrix_flops.items()]
    all_flops = known_sum(*(own for _, own in by_precision))
    size, flops = mean(figures.bytes), mean(all_flops)
    precision = max(by_precision, key=lambda pair: mean(pair[1]) or 0)[0] if flops else None
    bytes_per_s, flops_per_s = rate(figures.bytes), rate(all_flops)
    moving, computing = share(figures.memory_busy), share(figures.compute_busy)
    # A rate from only some of the counters can show that a unit is busy, but not that it is idle.
    is_sure = {"bytes": moving is not None, "flops": computing is not None}
    if ceilings and moving is None and bytes_per_s is not None:
        moving = min(bytes_per_s / ceilings.bandwidth.per_s, 1)
    if ceilings and computing is None and flops_per_s is not None:
        peak = ceilings.flops.get(precision or "fp32")
        computing = min(flops_per_s / peak.per_s, 1) if peak else None
    is_whole = all(is_sure[key] for key in figures.partial)
    intensity = flops / size if flops is not None and size else None

    bound: Bound | None = None
    held_by_latency = None
    is_busy = max(moving or 0, computing or 0) >= BUSY_SHARE
    if is_busy or (is_whole and moving is not None and computing is not None):
        bound = "compute" if (computing or 0) > (moving or 0) else "memory"
        held_by_latency = not is_busy
    elif intensity is not None and not figures.partial:
        bound = by_intensity(intensity, gpu_ridges(precision or "fp32", ceilings))
        if (
            bound == "memory"
            and computing is not None
            and (bytes_per_s or np.inf) < _SLOW_BYTES_PER_S
        ):
            held_by_latency = True
    is_device_wide = is_known(figures.device_occupancy)
    return KernelCounters(
        name=name,
        label=label,
        calls=len(rows),
        total_ns=round(np.nansum(time_ns)) if is_known(time_ns) else None,
        bytes=None if size is None else round(size),
        flops=None if flops is None else round(flops),
        precision=precision,
        flops_per_byte=intensity,
        bytes_per_s=bytes_per_s,
        flops_per_s=flops_per_s,
        bandwidth_utilization=moving,
        compute_utilization=computing,
        l1_hit_rate=share(figures.l1_hit_rate),
        l2_hit_rate=share(figures.l2_hit_rate),
        occupancy=share(figures.device_occupancy if is_device_wide else figures.active_occupancy),
        bound=bound,
        held_by_latency=held_by_latency,
    )
