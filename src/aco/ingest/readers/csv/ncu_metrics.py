"""Nsight Compute's names for its metrics, and its units."""

import re

DURATION = "gpu__time_duration.sum"
_OF_PEAK = "avg.pct_of_peak_sustained_elapsed"
# The details page prints labels, which have changed between versions. These are the metrics behind
# them, as the raw page names them.
_LABELS = {
    DURATION: ("Duration",),
    "gpc__cycles_elapsed.max": ("Elapsed Cycles",),
    "gpc__cycles_elapsed.avg.per_second": ("SM Frequency",),
    "dram__cycles_elapsed.avg.per_second": ("DRAM Frequency", "Memory Frequency"),
    "sm__cycles_active.avg": ("SM Active Cycles",),
    f"sm__throughput.{_OF_PEAK}": (
        "Compute (SM) Throughput",
        "Compute (SM) [%]",
        "SM [%]",
        "SOL SM",
    ),
    f"gpu__compute_memory_throughput.{_OF_PEAK}": ("Memory Throughput", "Memory [%]", "SOL Memory"),
    f"gpu__dram_throughput.{_OF_PEAK}": ("DRAM Throughput", "SOL DRAM", "SOL FB"),
    f"lts__throughput.{_OF_PEAK}": ("L2 Cache Throughput", "SOL L2 Cache", "SOL L2"),
    "l1tex__throughput.avg.pct_of_peak_sustained_active": (
        "L1/TEX Cache Throughput",
        "SOL L1/TEX Cache",
        "SOL TEX",
    ),
    f"gpu__compute_memory_access_throughput.{_OF_PEAK}": ("Mem Busy",),
    f"gpu__compute_memory_request_throughput.{_OF_PEAK}": ("Max Bandwidth",),
    f"sm__memory_throughput.{_OF_PEAK}": ("Mem Pipes Busy",),
    "l1tex__t_sector_hit_rate.pct": ("L1/TEX Hit Rate", "L1 Hit Rate"),
    "lts__t_sector_hit_rate.pct": ("L2 Hit Rate",),
    "sm__warps_active.avg.pct_of_peak_sustained_active": ("Achieved Occupancy",),
    "sm__warps_active.avg.per_cycle_active": ("Achieved Active Warps Per SM",),
    "sm__maximum_warps_per_active_cycle_pct": ("Theoretical Occupancy",),
    "sm__inst_executed.avg.per_cycle_active": ("Executed Ipc Active",),
    "smsp__inst_executed.sum": ("Executed Instructions",),
    "launch__occupancy_limit_blocks": ("Block Limit SM",),
    "launch__occupancy_limit_registers": ("Block Limit Registers",),
    "launch__occupancy_limit_shared_mem": ("Block Limit Shared Mem",),
    "launch__occupancy_limit_warps": ("Block Limit Warps",),
    "launch__grid_size": ("Grid Size",),
    "launch__block_size": ("Block Size",),
    "launch__registers_per_thread": ("Registers Per Thread",),
    "launch__shared_mem_per_block_static": ("Static Shared Memory Per Block",),
    "launch__shared_mem_per_block_dynamic": ("Dynamic Shared Memory Per Block",),
    "launch__thread_count": ("Threads",),
    "launch__waves_per_multiprocessor": ("Waves Per SM",),
    "launch__sm_count": ("# SMs",),
}
_METRICS = {label.casefold(): metric for metric, labels in _LABELS.items() for label in labels}

# Its Kbyte is 1,000 bytes.
_PREFIXES = {"": 1, "k": 1e3, "m": 1e6, "g": 1e9, "t": 1e12, "p": 1e15}
_FRACTIONS_NS = {"n": 1, "u": 1e3, "m": 1e6, "": 1e9}
_TIME = re.compile(r"([num]?)s(?:ec(?:ond)?)?")
_SCALED = re.compile(r"([kmgtp])(?:bytes?|b|hz|cycle|inst|sector|request|op)")


def metric_name(section: str, label: str, unit: str) -> str:
    """The metric behind a row of the details page, or else the row's section and label."""
    if "__" in label or not section:
        return _METRICS.get(label.casefold(), label)
    # Two sections use this label, one for a percentage and one for a rate.
    if label.casefold() == "memory throughput" and "/" in unit:
        return "dram__bytes.sum.per_second"
    return _METRICS.get(label.casefold(), f"{section}: {label}")


def to_base_unit(unit: str) -> float:
    """The factor that turns a value in `unit` into bytes, nanoseconds, or a rate for a second."""
    above, _, below = unit.casefold().replace("\N{GREEK SMALL LETTER MU}", "u").partition("/")
    factor = 1.0
    if time := _TIME.fullmatch(above):
        factor = _FRACTIONS_NS[time[1]]
    elif scaled := _SCALED.fullmatch(above):
        factor = _PREFIXES[scaled[1]]
    if time := _TIME.fullmatch(below):
        factor *= 1e9 / _FRACTIONS_NS[time[1]]
    return factor
