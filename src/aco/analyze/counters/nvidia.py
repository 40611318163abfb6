"""The formulas of Nsight Compute's Speed Of Light, roofline, memory and occupancy sections."""

import re

import numpy as np

from aco.analyze.counters.dispatches import (
    Dispatches,
    Figures,
    first_known,
    is_known,
    known_sum,
    over,
)

DURATION = "gpu__time_duration.sum"
_OF_PEAK = "avg.pct_of_peak_sustained_elapsed"
# The letter of each type's instructions, and how many numbers one instruction works on.
_VECTOR_TYPES = {"fp16": ("h", 2), "fp32": ("f", 1), "fp64": ("d", 1)}
_MATRIX_COUNTER = re.compile(r"(sm__ops_path_tensor_src_([a-z]+\d+)\w*)\.sum")


def is_nvidia(counters: Dispatches) -> bool:
    return any("__" in name for name in counters.values)


def nvidia_figures(counters: Dispatches) -> Figures:
    seconds = counters[DURATION] / 1e9
    read, written = (counters[f"dram__bytes_{way}.sum"] for way in ("read", "write"))
    sectors = counters["dram__sectors_read.sum"] + counters["dram__sectors_write.sum"]
    whole = first_known(
        read + written,
        counters["dram__bytes.sum"],
        counters["dram__bytes.sum.per_second"] * seconds,
        32 * sectors,
    )
    vector = {name: _vector_flops(counters, *kind) for name, kind in _VECTOR_TYPES.items()}
    matrix = _matrix_flops(counters)
    has_vector = any(map(is_known, vector.values()))
    if not has_vector:
        # An idle matrix unit does not show that a kernel did no arithmetic.
        matrix = {name: np.where(own > 0, own, np.nan) for name, own in matrix.items()}
    is_partial = {"bytes": not is_known(whole), "flops": not (has_vector and matrix)}
    dram_busy = counters.first(f"gpu__dram_throughput.{_OF_PEAK}", f"dram__throughput.{_OF_PEAK}")
    memory_busy = first_known(counters[f"gpu__compute_memory_throughput.{_OF_PEAK}"], dram_busy)
    return Figures(
        bytes=first_known(whole, known_sum(read, written)),
        l1_hit_rate=_hit_rate(counters, "l1tex"),
        l2_hit_rate=_hit_rate(counters, "lts"),
        device_occupancy=np.full(len(seconds), np.nan),
        active_occupancy=counters["sm__warps_active.avg.pct_of_peak_sustained_active"] / 100,
        compute_busy=counters[f"sm__throughput.{_OF_PEAK}"] / 100,
        memory_busy=memory_busy / 100,
        vector_flops=vector,
        matrix_flops=matrix,
        partial=[name for name, partial in is_partial.items() if partial],
    )


def _hit_rate(counters: Dispatches, cache: str) -> np.ndarray:
    hits, misses = (counters[f"{cache}__t_sectors_lookup_{kind}.sum"] for kind in ("hit", "miss"))
    return first_known(counters[f"{cache}__t_sector_hit_rate.pct"] / 100, over(hits, hits + misses))


def _cycles(counters: Dispatches) -> np.ndarray:
    clock = counters.first(*(f"{own}__cycles_elapsed.avg.per_second" for own in ("smsp", "sm")))
    counted = counters.first("sm__cycles_elapsed.avg", "gpc__cycles_elapsed.max")
    return first_known(clock * counters[DURATION] / 1e9, counted)


def _total(counters: Dispatches, metric: str) -> np.ndarray:
    """A metric's sum. The roofline sections give it for each cycle or second."""
    return first_known(
        counters[f"{metric}.sum"],
        counters[f"{metric}.sum.per_cycle_elapsed"] * _cycles(counters),
        counters[f"{metric}.sum.per_second"] * counters[DURATION] / 1e9,
    )


def _vector_flops(counters: Dispatches, letter: str, lanes: int) -> np.ndarray:
    def instructions(kind: str) -> np.ndarray:
        metric = f"sass_thread_inst_executed_op_{letter}{kind}_pred_on"
        scaled = [counters[f"derived__smsp__{metric}_x{n}"] / n * _cycles(counters) for n in (2, 4)]
        return first_known(
            _total(counters, f"smsp__{metric}"), _total(counters, f"sm__{metric}"), *scaled
        )

    each_lane = known_sum(instructions("add"), instructions("mul"), 2 * instructions("fma"))
    return np.asarray(lanes * each_lane)


def _matrix_flops(counters: Dispatches) -> dict[str, np.ndarray]:
    """By source type. A counter such as `src_fp16` includes `src_fp16_dst_fp32`."""
    found = {match.groups() for name in counters.values if (match := _MATRIX_COUNTER.match(name))}
    flops: dict[str, np.ndarray] = {}
    for metric, precision in sorted(found):
        is_included = any(metric.startswith(f"{other}_") for other, _ in found)
        if not is_included and is_known(own := _total(counters, metric)):
            flops[precision] = known_sum(flops[precision], own) if precision in flops else own
    return flops
