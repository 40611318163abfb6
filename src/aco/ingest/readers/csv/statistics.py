"""Totals by name, without a timeline, from rocprof v1, rocprofv3, rocpd and nsys."""

import re
from collections.abc import Callable, Sequence
from itertools import groupby
from typing import Literal

import pyarrow as pa
import pyarrow.compute as pc

from aco.ingest.input_file import InputFile
from aco.ingest.readers.csv.time_units import has_time, time_column
from aco.ingest.readers.run_names import nsys_run, rocprof_run, rocprofv3_run
from aco.ingest.reading import Format, Reading
from aco.ingest.text.csv import Dialect, find_header, keys_of, read_rows, refuse_if_unreadable
from aco.ingest.text.numbers import matches
from aco.ingest.text.rows import TextRows
from aco.store.conform import constant

_NAME = ("name", "kernelname", "operation", "range")
_CALLS = ("calls", "instances", "numcalls", "count", "operations")
_TOTAL = ("totalduration", "totaltime", "duration")

_KINDS = ("kernel", "api", "copy", "marker")
# A file's kind, if all its names match the pattern. The last two kinds have no table, and are
# counted as left out.
_NAME_PATTERNS = {
    "copy": r"(?i)^(memory_copy_|copy(host|device|buffer|image)|fill(buffer|image)$|async-copy$"
    r"|\[cuda )",
    "api": r"^((__)?(hip|cuda|cu|nccl|mscc?l|roctx|rocDec|rocJpeg)[A-Z]|hsa_|rocshmem_)\w*$",
    "statistics of memory allocations": r"^(MEMORY_ALLOCATION|SCRATCH_MEMORY)_",
    "statistics of whole domains": r"^([A-Z_]+_API(_EXT)?|KERNEL(_DISPATCH)?|HIP|HSA|MARKER"
    r"|MEMORY_(COPY|ALLOCATION)|SCRATCH_MEMORY|COUNTER_COLLECTION|OMPT|KFD\w*)$",
}
_CATEGORIES = {"CUDA_KERNEL": "kernel", "MEMORY_OPER": "copy", "CUDA_API": "api"}


def _totals(rows: TextRows) -> pa.Table:
    columns = {
        "name": rows.text(*_NAME),
        "calls": rows.integers(*_CALLS),
        "total_ns": time_column(rows, *_TOTAL),
        "min_ns": time_column(rows, "min", "minimum"),
        "max_ns": time_column(rows, "max", "maximum"),
        "category": pc.utf8_upper(rows.text("category")),
    }
    return rows.whole(columns, "name", "calls", "total_ns")


def _without_sum_row(totals: pa.Table) -> pa.Table:
    """Drop a last row named Total or Sum, if its calls are the sum of the others'."""
    if totals.num_rows < 2 or not re.fullmatch(r"(?i)(grand )?total|sum", str(totals["name"][-1])):
        return totals
    is_sum = pc.sum(totals["calls"][:-1]).as_py() == totals["calls"][-1].as_py()
    return totals[:-1] if is_sum else totals


def _kind(file_name: str, keys: set[str], names: pa.ChunkedArray) -> str:
    """Decide what the statistics are of, from the header, the file's name and the rows' names.

    A marker's message can be any text, so markers are never recognised by their rows.
    """
    if "range" in keys or re.search(r"(?i)(marker(_api)?|roctx)_(stats|summary)", file_name):
        return "marker"
    if "instances" in keys or re.search(r"(?i)kernels?_(stats|summary)", file_name):
        return "kernel"
    if not pc.any(matches(names, r"^nccl\w*Kernel")).as_py():
        for kind, pattern in _NAME_PATTERNS.items():
            if pc.all(matches(names, pattern)).as_py():
                return kind
    if "numcalls" in keys:
        is_cuda = pc.any(matches(names, _NAME_PATTERNS["api"])).as_py()
        return "api" if is_cuda else "statistics of OS calls"
    if re.search(r"(?i)(hip|hsa|api)_(stats|summary)", file_name):
        return "api"
    is_copy = "operation" in keys or re.search(r"(?i)copy_(stats|summary)", file_name)
    return "copy" if is_copy else "kernel"


def _add(reading: Reading, kind: str, totals: pa.Table) -> None:
    if kind in _KINDS:
        kinds = constant(kind, totals.num_rows)
        reading.add("statistics", totals.drop_columns("category").append_column("kind", kinds))
    elif totals.num_rows:
        reading.left_out[kind] += totals.num_rows


def _is_size_header(keys: set[str]) -> bool:
    return {"operation", "count"} <= keys and not keys.isdisjoint({"totalmb", "totalb"})


def _is_header(labels: Sequence[str]) -> bool:
    keys = keys_of(labels)
    has_totals = not keys.isdisjoint(_CALLS) and has_time(keys, *_TOTAL)
    return _is_size_header(keys) or (has_totals and not keys.isdisjoint(_NAME))


_DIALECT = Dialect(_is_header, ("name",))


def _read(file: InputFile, reading: Reading) -> None:
    reading.covers("statistics")
    # nsys prints several reports one after the other.
    for keys, report in groupby(read_rows(reading, _DIALECT), lambda rows: set(rows.keys)):
        if _is_size_header(keys):
            reading.left_out["statistics of copy sizes"] += sum(rows.count for rows in report)
            continue
        totals = _without_sum_row(pa.concat_tables(_totals(rows) for rows in report))
        if "category" in keys:
            for category, kind in _CATEGORIES.items():
                _add(reading, kind, totals.filter(pc.field("category") == category))
            others = totals.filter(~pc.field("category").isin(list(_CATEGORIES)))
            _add(reading, "statistics of other categories", others)
        elif totals.num_rows:
            _add(reading, _kind(file.name, keys, totals["name"]), totals)
    refuse_if_unreadable(reading)


def _format(
    name: str,
    tool: str,
    is_its_header: Callable[[set[str]], bool],
    run_name: Callable[[str], str],
    precision: int = 5,
) -> Format:
    def recognise(file: InputFile) -> bool:
        header = find_header(file, _DIALECT)
        return header is not None and is_its_header(keys_of(header.labels))

    clock: Literal["boot", "capture"] = "capture" if tool == "nsys" else "boot"
    return Format(name, tool, recognise, _read, precision, clock, run_name)


def _is_regrouped(keys: set[str]) -> bool:
    """Check for cuda_gpu_sum or cuda_gpu_kern_gb_sum, which repeat cuda_gpu_kern_sum's kernels."""
    return "calls" not in keys and not keys.isdisjoint({"category", "gridxyz"})


FORMATS = [
    _format("nsys-regrouped-statistics", "nsys", _is_regrouped, nsys_run, precision=4),
    _format("nsys-statistics", "nsys", lambda keys: "calls" not in keys, nsys_run),
    _format("rocprofv3-statistics", "rocprofv3", lambda keys: has_time(keys, "min"), rocprofv3_run),
    _format("rocprof-v1-statistics", "rocprof", lambda keys: True, rocprof_run),
]
