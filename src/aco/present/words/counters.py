"""What hardware counters show, in words and rows."""

from aco.analyze.counters.kernels import Counters, KernelCounters
from aco.present.words import units

_PARTIAL = {
    "bytes": "The bandwidth is a lower bound, since only some of its counters were collected.",
    "flops": "The FLOP rate covers only the vector units or only the matrix units.",
}


def headline(counters: Counters) -> str:
    calls = units.plural(sum(own.calls for own in counters.kernels), "call")
    return f"measured in {calls} of {units.plural(len(counters.kernels), 'kernel')}"


def kernel_rows(counters: Counters, most: int | None = None) -> list[dict[str, str]]:
    """A row for each kernel, without the columns that none has a figure for."""
    return units.without_columns_of("", [_row(own) for own in counters.kernels[:most]])


def _row(kernel: KernelCounters) -> dict[str, str]:
    def percent(share: float | None) -> str:
        return "" if share is None else f"{share:.0%}"

    def amount(value: float | None) -> str:
        return "" if value is None else units.amount(value, "").strip()

    row = {
        "kernel": kernel.label,
        "total": "" if kernel.total_ns is None else units.duration(kernel.total_ns),
        "bytes/s": amount(kernel.bytes_per_s),
        "FLOP/s": amount(kernel.flops_per_s),
        "L2 hits": percent(kernel.l2_hit_rate),
        "occupancy": percent(kernel.occupancy),
        "limit": limit(kernel),
    }
    if kernel.total_ns is None:
        row |= {"bytes a call": amount(kernel.bytes), "FLOPs a call": amount(kernel.flops)}
    return row


def limit(kernel: KernelCounters) -> str:
    """The nearer ceiling, and how much of it the kernel reaches."""
    used = kernel.compute_utilization if kernel.bound == "compute" else kernel.bandwidth_utilization
    nearer = (kernel.bound or "") + (f" {used:.0%}" if kernel.bound and used is not None else "")
    return f"latency ({nearer})" if kernel.held_by_latency else nearer


def notes(counters: Counters) -> list[str]:
    found = [_PARTIAL[key] for key in counters.partial]
    if any(own.held_by_latency for own in counters.kernels):
        found.append(
            "Latency limits a kernel that is under 60% of both peaks, as with too few blocks."
        )
    if counters.vendor == "amd" and counters.occupancy_basis == "active":
        found.append("Occupancy is that of the busy compute units: the files do not name the GPU.")
    if all(row.keys() <= {"kernel", "total"} for row in kernel_rows(counters)):
        found.append("These counters give neither bandwidth, FLOPs, cache hits nor occupancy.")
    return found
