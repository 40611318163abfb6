"""PyTorch's profiler. src/cpp/import/traces/kineto.cpp reads the events."""

import pyarrow.compute as pc

from aco.ingest.input_file import InputFile
from aco.ingest.readers.json.devices import (
    Description,
    add_devices,
    grouped,
    in_common,
    integer,
    used_devices,
)
from aco.ingest.readers.json.native import read_rows
from aco.ingest.reading import Format, JsonSigns, Reading

_SIGNS = JsonSigns(
    {
        "schemaVersion|deviceProperties|distributedInfo|baseTimeNanoseconds|traceName": "",
        "[Ee]xternal id|Ev Idx|correlation": "",
        "cat": '"(?:cpu_op|[Kk]ernel|Operator|Runtime|cuda_(?:runtime|driver)|python_function|'
        '(?:gpu_)?user_annotation|gpu_mem(?:cpy|set))"',
    }
)
_ANY_TOOL = ("marks", "counters")


def _read(file: InputFile, reading: Reading) -> None:
    notes = read_rows(reading, "kineto")
    if (
        "schemaVersion" not in notes
        and reading.left_out.keys() - {"Trace"}
        and _is_foreign(reading)
    ):
        reading.start_again()
        read_rows(reading, "chrome")
        return
    reading.covers("kernels", "copies")
    facts = reading.facts
    facts.wall_offset_ns = integer(notes.get("baseTimeNanoseconds"))
    facts.host = notes.get("host_name") or None
    # A file that merges several ranks keeps the header of the first.
    if "events_have_ranks" not in notes:
        facts.rank = integer(notes.get("distributedInfo/rank"))
    facts.world_size = integer(notes.get("distributedInfo/world_size"))
    facts.with_stacks = notes.get("with_stack") in ("1", "true") or "python_calls" in reading.rows
    facts.versions = {
        key.removesuffix("_version").removesuffix("_runtime").split("/")[-1]: _version(key, value)
        for key, value in notes.items()
        if key.endswith("_version")
    }
    _add_devices(reading, notes)


def _is_foreign(reading: Reading) -> bool:
    """Check for another tool's trace, which only shares a word or two with PyTorch's."""
    return not any(count for table, count in reading.rows.items() if table not in _ANY_TOOL)


def _version(key: str, text: str) -> str:
    """Decode a version number: HIP writes 6.4.43483 as 60443483, and CUDA 12.4 as 12040."""
    number = int(text) if text.isdecimal() else 0
    if key.startswith("hip_") and number >= 10**7:
        return f"{number // 10**7}.{number // 10**5 % 100}.{number % 10**5}"
    if key.startswith("cuda_") and number >= 1000:
        return f"{number // 1000}.{number % 1000 // 10}"
    return text


def _add_devices(reading: Reading, notes: dict[str, str]) -> None:
    listed: dict[int, Description] = {
        device: {
            "name": properties.get("name") or None,
            "compute_units": integer(properties.get("numSms")),
            "warp_size": integer(properties.get("warpSize")),
            "memory_bytes": integer(properties.get("totalGlobalMem")),
            "architecture": _compute_capability(properties),
        }
        for properties in grouped(notes, r"device/(\d+)/(.*)")
        if (device := integer(properties.get("id"))) is not None
    }
    vendor = _vendor(reading, list(listed.values()))
    if vendor != "nvidia":
        # On AMD the two numbers are only part of the gfx target.
        listed = {device: row | {"architecture": None} for device, row in listed.items()}
    used = used_devices(reading)
    # On AMD a kernel's device number is a node of the host's topology, not an index into the list.
    devices = {} if vendor == "amd" and used else listed
    if vendor or listed:
        devices = dict.fromkeys(used, in_common(list(listed.values()))) | devices
    add_devices(reading, devices, vendor)


def _compute_capability(properties: dict[str, str]) -> str | None:
    major, minor = (integer(properties.get(key)) for key in ("computeMajor", "computeMinor"))
    return f"sm_{major}{minor}" if major is not None and minor is not None else None


def _vendor(reading: Reading, listed: list[Description]) -> str | None:
    """Infer the GPU's vendor from the versions, the devices and the runtime's calls."""
    signs = set(reading.facts.versions)
    signs.update(word for row in listed for word in (row["name"] or "").split())
    calls = next(reading.pieces("runtime_calls"), None)
    if calls is not None:
        signs.update(pc.unique(calls["api"]).to_pylist())
    if signs & {"hip", "roctracer", "AMD"} or any(row["warp_size"] == 64 for row in listed):
        return "amd"
    if signs & {"cuda", "cupti", "cuda_runtime", "cuda_driver", "NVIDIA", "Tesla"}:
        return "nvidia"
    return None


FORMATS = [Format("kineto-json", "kineto", _SIGNS, _read, precision=35, clock="wall")]
