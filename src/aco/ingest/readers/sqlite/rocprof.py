"""The `results.db` of rocprof v1, which its script tblextr.py writes."""

import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import with_columns
from aco.ingest.readers.annotations import add_ranges, captured
from aco.ingest.readers.copy_kinds import copy_kinds
from aco.ingest.readers.sqlite.database import Database, Join, quoted
from aco.ingest.readers.sqlite.expressions import positive, workgroups
from aco.ingest.reading import Reading
from aco.store.conform import constant

_TIMES = {"start_ns": "t.BeginNs", "end_ns": "t.EndNs"}
_EVENT = _TIMES | {"pid": positive("t.pid"), "tid": positive("t.tid")}
_CALL = _EVENT | {"correlation_id": positive("t.Index")}
_OP = _CALL | {"device": "t.dev-id", "stream": "t.stream-id"}
_NAME = {"name": "trim(t.Name, '\"')"}
_DISPATCH = _TIMES | {"dispatch_id": "t.Index", "device": "t.gpu-id", "pid": positive("t.pid")}
_KERNEL_NAME = "trim(t.KernelName, '\"')"
_LAUNCH = {"a": Join("arguments", "a.id = t.Index AND a.pid = t.pid")}
# Any other column of KERN is a counter.
_KERN_COLUMNS = (
    "Index KernelName gpu-id queue-id queue-index pid tid grd wgr lds scr vgpr arch_vgpr "
    "accum_vgpr sgpr wave_size fbar sig obj DispatchNs BeginNs EndNs CompleteNs DurationNs"
)


def recognise(database: Database) -> bool:
    return "KernelName" in database.columns("KERN") or any(
        {"BeginNs", "Index"} <= set(database.columns(table)) for table in ("OPS", "HIP", "HSA")
    )


def read(database: Database, reading: Reading) -> None:
    database.derive(
        "arguments(id INTEGER, pid INTEGER, text, PRIMARY KEY (id, pid))",
        "HIP",
        "t.Index, t.pid, t.args",
        "t.Name LIKE '%Launch%' OR t.Name LIKE 'hipMem%'",
    )
    if "BeginNs" in database.columns("KERN") and database.value("KERN", "1"):
        _read_dispatches(database, reading)
        if repeated := database.count("OPS"):
            reading.left_out["OPS rows, which repeat KERN"] = repeated
    elif database.columns("OPS"):
        _read_ops(database, reading)
    elif untimed := database.count("KERN"):
        reading.left_out["kernels without times"] = untimed
        reading.warn("has no kernel times; record with `rocprof --timestamp on`")
    _read_counters(database, reading)
    _read_copies(database, reading)
    for table in ("HIP", "HSA"):
        for rows in database.batches(table, _CALL, texts=_NAME):
            apis = constant(table.lower(), rows.num_rows)
            reading.add("runtime_calls", with_columns(rows, api=apis))
    for rows in database.batches("rocTX", _EVENT, texts={"name": "t.Name"}):
        # A mark is written as a range of 1 ns.
        is_mark = pc.equal(pc.subtract(rows["end_ns"], rows["start_ns"]), 1).fill_null(False)
        marks = rows.filter(is_mark)
        reading.add_any("marks", with_columns(marks, end_ns=marks["start_ns"]))
        add_ranges(reading, rows.filter(pc.invert(is_mark)))


def _read_dispatches(database: Database, reading: Reading) -> None:
    columns = _DISPATCH | _EVENT
    columns |= {
        "queue": "t.queue-id",
        # Only the product of the three axes is recorded.
        "grid_x": workgroups("t.grd", "t.wgr"),
        "block_x": "t.wgr",
        "registers": "coalesce(t.arch_vgpr + coalesce(t.accum_vgpr, 0), t.vgpr)",
        "shared_bytes": "t.lds",
        "scratch_bytes": "t.scr",
    }
    for rows in database.batches("KERN", columns, texts={"name": _KERNEL_NAME}):
        reading.add("kernels", rows)


def _read_counters(database: Database, reading: Reading) -> None:
    counters = [name for name in database.columns("KERN") if name not in _KERN_COLUMNS.split()]
    if not counters:
        return
    values = {f"counter {name}": f"t.{quoted(name)}" for name in counters}
    for rows in database.batches("KERN", _DISPATCH, texts={"kernel": _KERNEL_NAME}, reals=values):
        kernels = with_columns(rows.select([*_DISPATCH]), kernel=rows["kernel"].dictionary_encode())
        for name, column in zip(counters, values, strict=True):
            counted = with_columns(kernels, name=constant(name, rows.num_rows), value=rows[column])
            reading.add_any("kernel_counters", counted.filter(rows[column].is_valid()))


def _read_ops(database: Database, reading: Reading) -> None:
    reading.covers("kernels")
    texts = _NAME | {"arguments": "a.text"}
    for rows in database.batches("OPS", _OP | {"queue": "t.queue-id"}, texts=texts, joins=_LAUNCH):
        calls = rows["arguments"]
        launch = {"shared_bytes": _argument(calls, r" sharedMem\w*\(")}
        for axis in "xyz":
            block = _axis(calls, axis, "dimBlocks|blockDim", "blockDim|localWorkSize")
            items = _argument(calls, rf" globalWorkSize{axis.upper()}\(")
            groups = pc.divide(pc.add(items, pc.subtract(block, 1)), pc.max_element_wise(block, 1))
            grid = pc.coalesce(_axis(calls, axis, "numBlocks|gridDim", "gridDim"), groups)
            launch |= {f"block_{axis}": block, f"grid_{axis}": grid}
        reading.add("kernels", with_columns(rows.drop_columns(["arguments"]), **launch))


def _read_copies(database: Database, reading: Reading) -> None:
    if database.columns("COPY"):
        reading.covers("copies")
    # Copies that the HSA trace saw have no device, and ids that are not those of HIP's calls.
    joins = _LAUNCH if "dev-id" in database.columns("COPY") else {}
    for rows in database.batches("COPY", _OP, texts=_NAME | {"size_bytes": "a.text"}, joins=joins):
        sizes = _argument(rows["size_bytes"], r" sizeBytes\(")
        kinds = copy_kinds(rows["name"].combine_chunks())
        reading.add("copies", with_columns(rows, size_bytes=sizes, kind=kinds))


def _axis(calls: pa.ChunkedArray, axis: str, structures: str, scalars: str) -> pa.ChunkedArray:
    """Parse one axis of a launch size, from `numBlocks({z(1) y(1) x(8})` or `gridDimX(8)`."""
    return _argument(
        calls, rf" (?:(?:{structures})\(\{{[^}}]*{axis}|(?:{scalars}){axis.upper()})\("
    )


def _argument(calls: pa.ChunkedArray, before: str) -> pa.ChunkedArray:
    """Parse the number that follows the pattern `before` in each call's arguments."""
    found = pc.extract_regex(calls, before + r"(?P<number>\d{1,18})")
    return captured(found, "number").cast(pa.int64())
