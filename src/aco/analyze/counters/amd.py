"""The formulas of rocprof-compute's Speed-of-Light panel and of rocprofv3's derived counters."""

import numpy as np

from aco.analyze.counters.dispatches import (
    Dispatches,
    Figures,
    first_known,
    is_known,
    known_sum,
    over,
)

_VECTOR_TYPES = {"F16": "fp16", "F32": "fp32", "F64": "fp64"}
_MATRIX_TYPES = _VECTOR_TYPES | {"BF16": "bf16", "XF32": "tf32", "F8": "fp8", "I8": "int8"}
_MATRIX_TYPES |= {"F6F4": "fp4"}
# The lanes of a wave, and the operations that one count of a matrix unit stands for.
_LANES, _MATRIX_OPERATIONS = 64, 512
_SIMDS_PER_UNIT = 4
# CDNA 2 and later hold 8 waves on each SIMD, and their forerunners 10.
_WAVES_PER_UNIT, _EARLIER_WAVES_PER_UNIT = 32, 40
_EARLIER = ("gfx900", "gfx906", "gfx908")


def amd_figures(counters: Dispatches, architecture: str, units: int | None) -> Figures:
    """`units` is the device's count of compute units, if the session has it."""
    read, written = _read_bytes(counters), _written_bytes(counters)
    vector = {
        precision: _LANES
        * (
            sum(counters[f"SQ_INSTS_VALU_{kind}_{name}"] for kind in ("ADD", "MUL", "TRANS"))
            + 2 * counters[f"SQ_INSTS_VALU_FMA_{name}"]
        )
        for name, precision in _VECTOR_TYPES.items()
    }
    matrix = {
        precision: _MATRIX_OPERATIONS * counters[f"SQ_INSTS_VALU_MFMA_MOPS_{name}"]
        for name, precision in _MATRIX_TYPES.items()
    }
    has_flops = [any(map(is_known, kind.values())) for kind in (vector, matrix)]
    is_partial = {
        # On gfx950 FETCH_SIZE counts a request for 128 bytes as one for 64.
        "bytes": not (is_known(read) and is_known(written))
        or (architecture == "gfx950" and not is_known(counters["TCC_EA0_RDREQ_128B_sum"])),
        "flops": not all(has_flops),
    }

    # The clock is counted once on each die, and the counts are added up.
    unit_cycles = counters["GRBM_GUI_ACTIVE"] * over(
        np.array(units or np.nan), _count_dies(architecture, units)
    )
    # RDNA counts each cycle of a wave, and the others one in four.
    is_rdna = len(architecture) > len("gfx942")
    wave_cycles = counters["SQ_WAVE_CYCLES"] * (1 if is_rdna else 4)
    slots = _EARLIER_WAVES_PER_UNIT if architecture in _EARLIER else _WAVES_PER_UNIT
    cycles = first_known(unit_cycles, counters["SQ_BUSY_CU_CYCLES"])
    vector_busy = first_known(
        counters["VALUBusy"] / 100, over(counters["SQ_ACTIVE_INST_VALU"], cycles)
    )
    matrix_busy = first_known(
        counters["MfmaUtil"] / 100,
        over(counters["SQ_VALU_MFMA_BUSY_CYCLES"], _SIMDS_PER_UNIT * cycles),
    )
    if not (is_known(matrix_busy) or is_rdna):
        # Idle vector units then show nothing: the matrix units may be busy.
        vector_busy = np.where(vector_busy > 1 / 2, vector_busy, np.nan)
    hits, misses = (counters.first(f"TCC_{n}_sum", f"GL2C_{n}_sum") for n in ("HIT", "MISS"))
    to_l2 = ("READ", "WRITE", "ATOMIC_WITH_RET", "ATOMIC_WITHOUT_RET")
    l1_misses = np.sum([counters[f"TCP_TCC_{kind}_REQ_sum"] for kind in to_l2], axis=0)
    return Figures(
        bytes=known_sum(read, written),
        l1_hit_rate=1 - over(l1_misses, counters["TCP_TOTAL_CACHE_ACCESSES_sum"]),
        l2_hit_rate=first_known(over(hits, hits + misses), counters["L2CacheHit"] / 100),
        device_occupancy=first_known(
            counters["OccupancyPercent"] / 100,
            counters["MeanOccupancyPerCU"] / slots,
            over(wave_cycles, slots * unit_cycles),
        ),
        active_occupancy=first_known(
            counters["MeanOccupancyPerActiveCU"] / slots,
            over(wave_cycles, slots * counters["SQ_BUSY_CU_CYCLES"]),
        ),
        compute_busy=np.fmax(vector_busy, matrix_busy),
        # MemUnitBusy includes stalls, so it tells nothing of bandwidth.
        memory_busy=np.full(len(read), np.nan),
        vector_flops=vector,
        matrix_flops=matrix,
        partial=[name for name, partial in is_partial.items() if partial],
    )


def _read_bytes(counters: Dispatches) -> np.ndarray:
    """Each architecture counts its requests to memory under other names, and in other sizes."""

    def by_size(prefix: str, *sizes: int) -> np.ndarray:
        return np.asarray(np.sum([n * counters[f"{prefix}_RDREQ_{n}B_sum"] for n in sizes], axis=0))

    def all_but_small(prefix: str) -> np.ndarray:
        return np.asarray(64 * counters[f"{prefix}_RDREQ_sum"] - by_size(prefix, 32))

    return _unless_dead(
        first_known(
            # gfx950
            by_size("TCC_EA0", 32, 64, 128),
            # gfx942, where a "bubble" is a request for 128 bytes
            all_but_small("TCC_EA0") + 64 * counters["TCC_BUBBLE_sum"],
            # gfx90a and earlier
            all_but_small("TCC_EA"),
            # RDNA
            by_size("GL2C_EA", 32, 64, 96, 128),
            1024 * counters.first("FETCH_SIZE", "FetchSize"),
        )
    )


def _written_bytes(counters: Dispatches) -> np.ndarray:
    requests = counters.first("TCC_EA0_WRREQ_sum", "TCC_EA_WRREQ_sum", "GL2C_MC_WRREQ_sum")
    large = counters.first(*(f"{own}_WRREQ_64B_sum" for own in ("TCC_EA0", "TCC_EA", "GL2C_EA")))
    return first_known(32 * (requests + large), 1024 * counters.first("WRITE_SIZE", "WriteSize"))


def _unless_dead(read: np.ndarray) -> np.ndarray:
    """Some Radeon drivers give 0 for every dispatch. Real kernels at least read their code."""
    return read if (read > 0).any() else np.full(len(read), np.nan)


def _count_dies(architecture: str, units: int | None) -> float:
    """The compute dies (XCDs) of the device or partition, or NaN if that is not known."""
    if not architecture.startswith(("gfx94", "gfx95")):
        return 1 if architecture else np.nan
    # A die has 38 units on MI300X and MI300A, 32 on MI350X, and 20 on MI308X.
    sizes = (32,) if architecture.startswith("gfx95") else (38, 20)
    return next((units / size for size in sizes if units and units % size == 0), np.nan)
