"""The command that collects, for some kernels, the counters that decide their limits."""

import re
import shlex
from collections.abc import Sequence

from aco.analyze.attribution.tensorrt import has_engine_layers
from aco.analyze.fingerprints import fingerprint
from aco.analyze.fingerprints.spelling import canonical
from aco.store.bundle import Bundle

# The start of a long name is enough to choose a kernel.
_LONGEST_PATTERN = 48
_SAYS_NOTHING = re.compile(r"(device_)?[kK]ernel\d?|\d*|int|float|bool|__\w+")
_NVIDIA_SECTIONS = (
    "SpeedOfLight",
    "MemoryWorkloadAnalysis",
    "Occupancy",
    "SpeedOfLight_RooflineChart",
)
# Each line is one run of the program. A run has room for eight counters of SQ and four of TCC.
_CYCLES = "GRBM_GUI_ACTIVE SQ_WAVE_CYCLES SQ_ACTIVE_INST_VALU SQ_VALU_MFMA_BUSY_CYCLES"
_MATRIX = " ".join(f"SQ_INSTS_VALU_MFMA_MOPS_{name}" for name in ("F16", "BF16", "F32", "I8"))
_VECTOR = " ".join(
    f"SQ_INSTS_VALU_{kind}_{name}"
    for name in ("F16", "F32")
    for kind in ("ADD", "MUL", "FMA", "TRANS")
)
_READS_BY_SIZE = " ".join(f"TCC_EA0_RDREQ_{size}B_sum" for size in (32, 64, 128))
_WRITES = "WRITE_SIZE TCC_HIT_sum TCC_MISS_sum"
_RUNS = {
    "gfx950": [f"{_READS_BY_SIZE} {_CYCLES} {_MATRIX}", f"{_WRITES} {_VECTOR}"],
    "cdna": [f"FETCH_SIZE {_CYCLES} {_MATRIX}", f"{_WRITES} {_VECTOR}"],
    "other": ["FETCH_SIZE OccupancyPercent", "WRITE_SIZE", "L2CacheHit"],
}
_AMD_LIBRARIES = re.compile(r"roc|hip|miopen|tensile|aiter|composable|^ck|migraphx")
_NVIDIA_LIBRARIES = re.compile(r"^cu|nccl|tensorrt|flashinfer")


def collecting_command(bundle: Bundle, kernels: Sequence[str]) -> str | None:
    """Returns None if nothing tells the GPU's vendor."""
    pattern = "|".join(dict.fromkeys(map(_pattern, kernels)))
    devices = bundle.table("devices").to_pylist()
    vendor = _vendor(bundle, [row["vendor"] for row in devices], kernels)
    if vendor == "nvidia":
        chosen = f"--kernel-name-base demangled --kernel-name {shlex.quote(f'regex:{pattern}')} "
        # The names in trtexec's profile are those of layers, and would match no kernel.
        chosen = "" if has_engine_layers(bundle) else chosen
        return (
            # By default ncu lowers the GPU's clocks, for every program on it.
            f"ncu {chosen}--launch-count 100 --clock-control none "
            f"{' '.join(f'--section {name}' for name in _NVIDIA_SECTIONS)} --target-processes all "
            "--csv --page raw --log-file counters.csv YOUR_PROGRAM && aco import counters.csv"
        )
    if vendor != "amd":
        return None
    described = " ".join(f"{row['architecture']} {row['name']}" for row in devices).lower()
    kind = "other" if re.search(r"gfx1\d{3}|gfx90[0-8]|radeon (?!gr)|mi100", described) else "cdna"
    runs = _RUNS["gfx950" if re.search(r"gfx950|mi35\d", described) else kind]
    return (
        f"printf 'pmc: %s\\n' {shlex.join(runs)} > pmc.txt && rocprofv3 -i pmc.txt "
        f"--kernel-include-regex {shlex.quote(pattern)} --output-format csv -d counters "
        "-- YOUR_PROGRAM && aco import counters"
    )


def _pattern(kernel: str) -> str:
    """A regular expression for a kernel's function, or for what a generic launcher runs."""
    names = [own.rpartition("::")[2] for own in re.split("[<>,]", canonical(kernel))]
    name = next((own for own in names if not _SAYS_NOTHING.fullmatch(own)), names[0])
    return re.sub(r"\W", ".", name[:_LONGEST_PATTERN]) or "."


def _vendor(bundle: Bundle, listed: Sequence[str | None], kernels: Sequence[str]) -> str | None:
    """From the devices, or else the tool, the runtime's calls or the kernels' libraries."""
    if vendor := next(filter(None, listed), None):
        return vendor.lower()
    formats = [source.format for source in bundle.metadata.sources]
    piece = next(bundle.pieces("runtime_calls", ["name"]), None)
    calls = piece["name"].unique().dictionary_decode().drop_null().to_pylist() if piece else []
    for name in (*formats, *calls, *(fingerprint(kernel).library for kernel in kernels)):
        if name.startswith(("rpd", "hsa")) or _AMD_LIBRARIES.search(name[:12]):
            return "amd"
        if name.startswith(("nsys", "ncu")) or _NVIDIA_LIBRARIES.search(name[:12]):
            return "nvidia"
    return None
