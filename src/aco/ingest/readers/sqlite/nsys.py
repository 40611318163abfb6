"""Nsight Systems' SQLite export."""

import re
from collections import Counter
from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import groups, integers, with_columns
from aco.ingest.readers.annotations import add_ranges
from aco.ingest.readers.distinct import mapped
from aco.ingest.readers.sqlite.database import Database
from aco.ingest.readers.sqlite.expressions import TIMES, positive
from aco.ingest.reading import Reading
from aco.store.conform import constant

_KERNELS = ("CUPTI_ACTIVITY_KIND_KERNEL", "CUPTI_ACTIVITY_KIND_CONCURRENT_KERNEL")
_COPIES = "CUPTI_ACTIVITY_KIND_MEMCPY"
_FILLS = "CUPTI_ACTIVITY_KIND_MEMSET"
_WAITS = "CUPTI_ACTIVITY_KIND_SYNCHRONIZATION"
_GRAPHS = "CUPTI_ACTIVITY_KIND_GRAPH_TRACE"
_NVTX = "NVTX_EVENTS"
_DIAGNOSTICS = "DIAGNOSTIC_EVENT"
# The first holds the calls of both of CUDA's APIs, which their names tell apart.
_CALLS = {
    "CUPTI_ACTIVITY_KIND_RUNTIME": None,
    "CUPTI_ACTIVITY_KIND_DRIVER": None,
    "CUBLAS_EVENTS": "cublas",
    "CUDNN_EVENTS": "cudnn",
}
_METADATA = ("META_DATA_EXPORT", "EXPORT_META_DATA", "TARGET_INFO_SYSTEM_ENV")

# By ENUM_CUDA_MEMCPY_OPER. "A" is a CUDA array, which is on the device.
_COPY_KINDS = {
    1: ("HtoD", "host_to_device"),
    2: ("DtoH", "device_to_host"),
    3: ("HtoA", "host_to_device"),
    4: ("AtoH", "device_to_host"),
    5: ("AtoA", "device_to_device"),
    6: ("AtoD", "device_to_device"),
    7: ("DtoA", "device_to_device"),
    8: ("DtoD", "device_to_device"),
    9: ("HtoH", "host_to_host"),
    10: ("PtoP", "peer_to_peer"),
    11: ("Unified HtoD", "host_to_device"),
    12: ("Unified DtoH", "device_to_host"),
    13: ("Unified DtoD", "device_to_device"),
}
_UNKNOWN_COPY = ("of unknown kind", None)
# By ENUM_CUPTI_SYNC_TYPE, in PyTorch's words.
_WAIT_NAMES = {1: "Event Sync", 2: "Stream Wait Event", 3: "Stream Sync", 4: "Context Sync"}
# By ENUM_NSYS_EVENT_TYPE. Other rows give a name to a thread, a category or a domain.
_NVTX_MARKS = (34, 65)
_NVTX_RANGES = (59, 60, 70, 71)

_PID = "(t.globalPid >> 24) & 0xFFFFFF"
_THREAD = {"pid": "(t.globalTid >> 24) & 0xFFFFFF", "tid": "t.globalTid & 0xFFFFFF"}
_WORK = TIMES | {
    "pid": _PID,
    "device": "t.deviceId",
    "stream": "nullif(t.streamId, 0xFFFFFFFF)",
    "correlation_id": positive("t.correlationId"),
}


def recognise(database: Database) -> bool:
    signs = {*_KERNELS, *_CALLS, _NVTX, *_METADATA}
    return "StringIds" in database.tables and not signs.isdisjoint(database.tables)


def read(database: Database, reading: Reading) -> None:
    if any(table.startswith("CUPTI_") for table in database.tables):
        reading.covers("copies", "kernels")
    _read_kernels(database, reading)
    _read_graphs(database, reading)
    _read_copies(database, reading)
    _read_waits(database, reading)
    _read_calls(database, reading)
    _read_nvtx(database, reading)
    _read_devices(database, reading)
    _read_facts(database, reading)
    _report_gaps(database, reading)


def _work(database: Database, table: str, columns: dict[str, str]) -> Iterator[pa.Table]:
    """Yield a table of device work, with the physical number of each GPU.

    Under CUDA_VISIBLE_DEVICES, each process numbers its devices from 0.
    """
    listed = database.few("TARGET_INFO_CUDA_DEVICE", "t.pid, t.cudaId, t.gpuId")
    gpus = {row[:2]: row[2] for row in reversed(listed)}
    for rows in database.batches(table, columns):
        devices = integers(rows, "device").copy()
        for key, places in groups(integers(rows, "pid"), devices).items():
            if isinstance(gpu := gpus.get(key), int):
                devices[places] = gpu
        yield with_columns(rows, device=devices)


def _read_kernels(database: Database, reading: Reading) -> None:
    columns = _WORK | {
        "name": "coalesce(t.demangledName, t.shortName, t.mangledName, t.name)",
        "graph_id": positive("t.graphId"),
        "registers": "t.registersPerThread",
        "shared_bytes": "t.staticSharedMemory + t.dynamicSharedMemory",
        "scratch_bytes": "t.localMemoryPerThread",
        **{f"{size}_{axis}": f"t.{size}{axis}" for size in ("grid", "block") for axis in "xyz"},
    }
    for table in _KERNELS:
        for rows in _work(database, table, columns):
            names = database.texts(rows["name"], "StringIds", "t.value")
            reading.add("kernels", with_columns(rows, name=names))


def _read_graphs(database: Database, reading: Reading) -> None:
    """Add each launch of a graph that was traced as a whole, as one kernel."""
    for rows in _work(database, _GRAPHS, _WORK | {"graph_id": "t.graphId"}):
        names = mapped(rows["graph_id"].fill_null(0), "CUDA graph {}".format)
        reading.add("kernels", with_columns(rows, name=names))


def _read_copies(database: Database, reading: Reading) -> None:
    columns = _WORK | {"size_bytes": "t.bytes"}
    # In ENUM_CUDA_MEM_KIND, 0 is pageable memory.
    detail = {"kind": "t.copyKind", "name": "t.srcKind = 0 OR t.dstKind = 0"}
    for rows in _work(database, _COPIES, columns | detail):
        codes = rows["kind"].fill_null(0)
        names = pc.binary_join_element_wise(
            mapped(codes, lambda code: _COPY_KINDS.get(code, _UNKNOWN_COPY)[0], pa.string()),
            pc.if_else(pc.equal(rows["name"].fill_null(0), 1), " (Pageable)", ""),
            "",
        )
        names = mapped(names, "Memcpy {}".format)
        kinds = mapped(codes, lambda code: _COPY_KINDS.get(code, _UNKNOWN_COPY)[1])
        reading.add("copies", with_columns(rows, name=names, kind=kinds))
    for rows in _work(database, _FILLS, columns):
        names, kinds = constant("Memset", rows.num_rows), constant("fill", rows.num_rows)
        reading.add("copies", with_columns(rows, name=names, kind=kinds))


def _read_waits(database: Database, reading: Reading) -> None:
    for rows in _work(database, _WAITS, _WORK | {"name": "t.syncType"}):
        names = mapped(rows["name"], lambda code: _WAIT_NAMES.get(code, "Unknown Sync"))
        reading.add("device_waits", with_columns(rows, name=names))


def _read_calls(database: Database, reading: Reading) -> None:
    columns = TIMES | _THREAD | {"name": "t.nameId", "correlation_id": positive("t.correlationId")}
    for table, api in _CALLS.items():
        for rows in database.batches(table, columns):
            names = database.texts(rows["name"], "StringIds", "t.value")
            # `_v7000` is the CUDA release that added the call, while `_v2` is part of its name.
            names = mapped(names, lambda name: re.sub(r"_v\d{4,}$", "", name))
            apis = constant(api, rows.num_rows) if api else mapped(names, _cuda_api)
            reading.add("runtime_calls", with_columns(rows, name=names, api=apis))


def _cuda_api(call: str) -> str:
    return "cuda_runtime" if call.lstrip("_").startswith("cuda") else "cuda_driver"


def _read_nvtx(database: Database, reading: Reading) -> None:
    columns = TIMES | _THREAD | {"type": "t.eventType", "text_id": "t.textId"}
    for rows in database.batches(_NVTX, columns, texts={"name": "t.text"}):
        registered = database.texts(rows["text_id"], "StringIds", "t.value").cast(pa.string())
        events = with_columns(rows, name=pc.coalesce(registered, rows["name"]))
        events = events.drop_columns(["type", "text_id"])
        marks = events.filter(pc.is_in(rows["type"], pa.array(_NVTX_MARKS)))
        reading.add_any("marks", with_columns(marks, end_ns=marks["start_ns"]))
        ranges = events.filter(pc.is_in(rows["type"], pa.array(_NVTX_RANGES)))
        add_ranges(reading, ranges.filter(ranges["end_ns"].is_valid()))
        reading.left_out += Counter(
            {
                "NVTX ranges that never ended": ranges["end_ns"].null_count,
                "NVTX names and domains": rows.num_rows - marks.num_rows - ranges.num_rows,
            }
        )


def _read_devices(database: Database, reading: Reading) -> None:
    numbers = {
        "device": "t.id",
        "compute_units": "t.smCount",
        "warp_size": "t.threadsPerWarp",
        "memory_bytes": "t.totalMemory",
        "max_sclk_mhz": "t.clockRate / 1000000",
    }
    texts = {
        "vendor": "'nvidia'",
        "name": "nullif(t.name, '')",
        "architecture": "'sm_' || t.computeMajor || t.computeMinor",
        "pci_address": "nullif(t.busLocation, '')",
    }
    for rows in database.batches("TARGET_INFO_GPU", numbers, texts=texts):
        reading.add("devices", rows)


def _read_facts(database: Database, reading: Reading) -> None:
    facts = reading.facts
    metadata: dict[str, str] = {}
    for table in _METADATA:
        metadata |= database.few(table, "t.name, CAST(t.value AS TEXT)", "t.value != ''")
    facts.host = metadata.get("Hostname")
    versions = {
        "nsys": "EXPORT_PRODUCT_VERSION",
        "nsys_schema": "EXPORT_SCHEMA_VERSION",
        "nvidia_driver": "NvDriverVersion",
        "cuda_driver": "CudaDriverVersion",
    }
    facts.versions = {name: metadata[key] for name, key in versions.items() if key in metadata}
    facts.holds_environment = "DeviceEnvironment" in metadata or bool(
        database.value("META_DATA_CAPTURE", "1", "t.name LIKE '%ENVIRONMENT%' AND t.value != ''")
    )
    # `nsys export --ts-normalize` counts from 1970, and `--ts-shift` adds to every time.
    start_ns = database.value("TARGET_INFO_SESSION_START_TIME", "t.utcEpochNs")
    start_ns = 0 if metadata.get("EXPORT_PARAM_TIME_NORMALIZE") == "true" else start_ns
    shift = metadata.get("EXPORT_PARAM_TIME_SHIFT", "0")
    if isinstance(start_ns, int) and re.fullmatch(r"-?[0-9]{1,19}", shift):
        facts.wall_offset_ns = start_ns - int(shift)


def _report_gaps(database: Database, reading: Reading) -> None:
    """Warn of events that Nsight Systems missed, and count those in tables that aco skips."""
    if launches := database.count(_GRAPHS):
        reading.warn(
            f"traced {launches} CUDA graph launches as wholes, so each counts as one kernel; to "
            "see the kernels in them, record with `nsys profile --cuda-graph-trace=node`"
        )
    if database.value(_DIAGNOSTICS, "1", "t.text LIKE 'Not all CUDA events%'"):
        reading.warn("says that Nsight Systems may not have collected all CUDA events")
    known = {*_KERNELS, *_CALLS, _COPIES, _FILLS, _WAITS, _GRAPHS, _NVTX, _DIAGNOSTICS}
    for table in database.tables:
        timed = not {"start", "timestamp"}.isdisjoint(database.columns(table))
        if timed and table not in known and database.count(table):
            reading.left_out[table] = database.count(table)
