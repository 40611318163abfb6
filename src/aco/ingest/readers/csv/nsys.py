"""The trace reports of `nsys stats --format csv`: GPU work, CUDA calls and NVTX ranges."""

import re
from collections.abc import Callable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from aco.ingest.input_file import InputFile
from aco.ingest.readers.annotations import add_ranges
from aco.ingest.readers.copy_kinds import copy_kinds
from aco.ingest.readers.csv.time_units import has_time, time_column
from aco.ingest.readers.run_names import nsys_run
from aco.ingest.reading import Format, Reading
from aco.ingest.text.csv import Dialect, find_header, keys_of, read_rows, refuse_if_unreadable
from aco.ingest.text.numbers import matches, only
from aco.ingest.text.rows import TextRows

_SIZE_UNITS = {"": 1, "b": 1, "memb": 1, "kb": 10**3, "mb": 10**6, "gb": 10**9}
_SIZE_UNITS |= {"kib": 1 << 10, "mib": 1 << 20, "gib": 1 << 30}
_NEEDED = ("name", "start_ns", "end_ns")


def _event(rows: TextRows) -> dict[str, pa.Array]:
    start = time_column(rows, "start")
    end = pc.add(start, time_column(rows, "duration"))
    return {"name": rows.text("name"), "start_ns": start, "end_ns": end}


def _bytes(rows: TextRows, stem: str) -> pa.Array:
    """Parse the column of sizes whose key is `stem` plus a unit, and return them in bytes."""
    for unit, size_bytes in _SIZE_UNITS.items():
        if rows.has(stem + unit):
            if size_bytes == 1:
                return rows.integers(stem + unit)
            sizes = pc.round(pc.multiply(rows.reals(stem + unit), size_bytes))
            return only(pc.less(pc.abs(sizes), 2.0**62), sizes).cast(pa.int64())
    return pa.nulls(rows.count, pa.int64())


class _Devices:
    """Parses labels such as `Tesla V100-SXM2-16GB (0)`, and adds each GPU to `devices` once."""

    def __init__(self) -> None:
        self._numbers: dict[str, int | None] = {}

    def numbers(self, rows: TextRows) -> pa.Array:
        labels = rows.text("device").dictionary_encode()
        for label in labels.dictionary.to_pylist():
            if label not in self._numbers:
                self._numbers[label] = self._add(rows.reading, label)
        numbers = [self._numbers[label] for label in labels.dictionary.to_pylist()]
        return pa.array(numbers, pa.int64()).take(labels.indices)

    @staticmethod
    def _add(reading: Reading, label: str) -> int | None:
        found = re.fullmatch(r"(.*?) *\(?\b(\d{1,9})\)|()(\d{1,9})", label)
        number = int(found[2] or found[4]) if found else None
        name = pa.array([found[1] or None if found else label], pa.string())
        reading.add("devices", pa.table({"device": [number], "vendor": ["nvidia"], "name": name}))
        return number


def _add_gpu_work(rows: TextRows, devices: _Devices) -> None:
    shared = {
        **_event(rows),
        "device": devices.numbers(rows),
        "stream": rows.integers("strm"),
        "correlation_id": rows.identifiers("corrid"),
    }
    of_kernels = {
        **{f"grid_{axis}": rows.integers(f"grd{axis}") for axis in "xyz"},
        **{f"block_{axis}": rows.integers(f"blk{axis}") for axis in "xyz"},
        "registers": rows.integers("regtrd"),
        "shared_bytes": pc.add(_bytes(rows, "stcsmem"), _bytes(rows, "dymsmem")),
    }
    sizes = _bytes(rows, "bytes")
    # nsys rounds a small copy to 0.000 MB, so its size is unknown.
    of_copies = {"size_bytes": only(pc.greater(sizes, 0), sizes)}
    memory = (rows.text(key).fill_null("") for key in ("srcmemkd", "dstmemkd"))
    is_pageable = matches(pc.binary_join_element_wise(*memory, " "), "(?i)pageable")
    shared["name"] = pc.binary_join_element_wise(
        shared["name"], pc.if_else(is_pageable, " (Pageable)", ""), ""
    )
    events = rows.whole(shared | of_kernels | of_copies, "start_ns", "end_ns")
    is_kernel = pc.field("grid_x").is_valid() | pc.field("block_x").is_valid()
    rows.reading.add("kernels", events.filter(is_kernel).select([*shared, *of_kernels]))
    others = events.filter(~is_kernel).select([*shared, *of_copies])
    copies = others.filter(matches(others["name"], "(?i)memcpy|memset"))
    kinds = copy_kinds(copies["name"].combine_chunks())
    rows.reading.add("copies", copies.append_column("kind", kinds))
    if others.num_rows > copies.num_rows:
        rows.reading.left_out["GPU operations without a grid"] += others.num_rows - copies.num_rows


def _host_event(rows: TextRows) -> dict[str, pa.Array]:
    return {**_event(rows), "pid": rows.identifiers("pid"), "tid": rows.identifiers("tid")}


def _add_calls(rows: TextRows, devices: _Devices) -> None:
    columns = _host_event(rows)
    columns["name"] = pc.replace_substring_regex(columns["name"], r"_v\d{4,}$", "")
    columns["api"] = pc.if_else(matches(columns["name"], "^cu[A-Z]"), "cuda_driver", "cuda_runtime")
    columns["correlation_id"] = rows.identifiers("corrid")
    rows.reading.add("runtime_calls", rows.whole(columns, *_NEEDED))


def _add_ranges(rows: TextRows, devices: _Devices) -> None:
    columns = _host_event(rows)
    # The report writes `domain:name`, and the default domain is empty.
    columns["name"] = pc.replace_substring_regex(columns["name"], "^:", "")
    rows.reading.covers("spans")
    add_ranges(rows.reading, rows.whole(columns, *_NEEDED))


_REPORTS: list[tuple[str, Callable[[TextRows, _Devices], None]]] = [
    ("name grdx", _add_gpu_work),
    ("name corrid tid", _add_calls),
    ("name rangeid tid", _add_ranges),
]


def _report(labels: Sequence[str]) -> Callable[[TextRows, _Devices], None] | None:
    """Return the function that reads the report with this header, if there is one."""
    keys = keys_of(labels)
    if not (has_time(keys, "start") and has_time(keys, "duration")):
        return None
    return next((add for marks, add in _REPORTS if keys.issuperset(marks.split())), None)


_DIALECT = Dialect(lambda labels: _report(labels) is not None)


def _read(file: InputFile, reading: Reading) -> None:
    devices = _Devices()
    for rows in read_rows(reading, _DIALECT):
        if add := _report(rows.labels):
            add(rows, devices)
    refuse_if_unreadable(reading)


FORMATS = [
    Format(
        "nsys-csv",
        "nsys",
        lambda file: find_header(file, _DIALECT) is not None,
        _read,
        precision=30,
        clock="capture",
        run_name=nsys_run,
    )
]
