"""Converting the slices of rocprofv3's Perfetto trace into rows of the session's tables."""

import re
from collections import defaultdict
from typing import Any

import pyarrow as pa

from aco.arrays.integers import with_columns
from aco.ingest.readers.annotations import add_ranges
from aco.ingest.readers.copy_kinds import copy_kinds
from aco.ingest.readers.perfetto.slices import PerfettoSlices, Slice
from aco.ingest.reading import Reading
from aco.store.conform import ENCODED_TEXT

_BATCH_ROWS = 1 << 14
_APIS = {f"{api}_api": api for api in ("hip", "hsa", "rccl", "rocdecode", "rocjpeg")}
_TEXT_COLUMNS = ("name", "api", "kernel")
_AGENT = re.compile(r"([A-Za-z]*)[- ]?(\d{1,9})")
_STREAM_TRACK = re.compile(r'STREAM \[[" ]*(\d{1,18})')
_COMPUTE_TRACK = re.compile(r"COMPUTE \w+ \[(\d{1,9})\]")


class SliceConverter:
    """Collects slices as rows, and adds them to the reading in batches."""

    def __init__(self, reading: Reading, slices: PerfettoSlices) -> None:
        self.count = 0
        self._reading = reading
        self._slices = slices
        self._columns: dict[str, dict[str, list[Any]]] = defaultdict(lambda: defaultdict(list))

    def add(self, found: Slice) -> None:
        annotations = found.annotations
        row = {
            "name": found.name,
            "start_ns": _integer(found.start_ns),
            "end_ns": _integer(found.end_ns),
            "pid": self._slices.pid_of(found.track),
            "tid": _integer(annotations.get("tid")) or self._slices.tracks[found.track].tid,
        }
        link = {"correlation_id": _integer(annotations.get("corr_id")) or None}
        if found.category == "kernel_dispatch":
            self._add_kernel(found, row | link)
        elif found.category == "memory_copy":
            self._add_copy(found, row | link)
        elif found.category in _APIS:
            self._append("runtime_calls", row | link | {"api": _APIS[found.category]})
        elif found.category == "marker_api":
            self._append("marks" if found.start_ns == found.end_ns else "spans", row)
        else:
            self._reading.left_out[found.category or "slices without a category"] += 1

    def flush(self) -> None:
        for table in list(self._columns):
            self._flush(table)

    def _add_kernel(self, found: Slice, row: dict[str, Any]) -> None:
        def number(*names: str) -> int | None:
            return next(
                (_integer(annotations[name]) for name in names if name in annotations), None
            )

        annotations = found.annotations
        device = self._agent(annotations.get("agent"))
        device = self._on_track(found, _COMPUTE_TRACK) if device is None else device
        # Only the product of the three axes is recorded.
        items, block = number("grid_size"), number("workgroup_size")
        registers = number("VGPR_Count")
        launch = {
            "device": device,
            "stream": self._stream(found),
            "queue": number("queue"),
            "grid_x": -(-items // block) if items and block else None,
            "block_x": block,
            "registers": registers and _integer(registers + (number("Accum_VGPR_Count") or 0)),
            "shared_bytes": number("LDS_Block_Size", "group_segment_size"),
            "scratch_bytes": number("Scratch_Size", "private_segment_size"),
        }
        self._append("kernels", row | launch)
        # Counters are the only annotations that are not integers or text.
        for name, value in annotations.items():
            if isinstance(value, float):
                counted = {key: row[key] for key in ("start_ns", "end_ns", "pid", "correlation_id")}
                counted |= {"name": name, "value": value, "kernel": found.name, "device": device}
                self._append("kernel_counters", counted)

    def _add_copy(self, found: Slice, row: dict[str, Any]) -> None:
        annotations, name = found.annotations, found.name or ""
        side = "dst_agent" if "HOST_TO_" in name else "src_agent"
        copy = {
            "device": None if "HOST_TO_HOST" in name else self._agent(annotations.get(side)),
            "stream": self._stream(found),
            "size_bytes": _integer(annotations.get("copy_bytes")),
        }
        self._append("copies", row | copy)

    def _agent(self, label: object) -> int | None:
        """Parse an agent's number, written as `2` or `Agent-2`."""
        if not isinstance(label, str):
            return _integer(label)
        if (match := _AGENT.fullmatch(label)) and match[1] == "GPU":
            self._reading.warn(
                "numbers its GPUs by type (--agent-index type-relative), not by logical node id"
            )
        return int(match[2]) if match else None

    def _stream(self, found: Slice) -> int | None:
        stream = _integer(found.annotations.get("stream_ID", found.annotations.get("stream_id")))
        return self._on_track(found, _STREAM_TRACK) if stream is None else stream

    def _on_track(self, found: Slice, pattern: re.Pattern[str]) -> int | None:
        """Return the number that `pattern` finds in the name of the slice's track."""
        match = pattern.match(self._slices.tracks[found.track].name)
        return int(match[1]) if match else None

    def _append(self, table: str, row: dict[str, Any]) -> None:
        self.count += 1
        columns = self._columns[table]
        for name, value in row.items():
            columns[name].append(value)
        if len(columns["name"]) == _BATCH_ROWS:
            self._flush(table)

    def _flush(self, table: str) -> None:
        columns = self._columns.pop(table)
        rows = pa.table({name: pa.array(values, _type(name)) for name, values in columns.items()})
        if table == "copies":
            rows = with_columns(rows, kind=copy_kinds(rows["name"].combine_chunks()))
        if table == "spans":
            add_ranges(self._reading, rows)
        else:
            self._reading.add(table, rows)


def _type(column: str) -> pa.DataType:
    if column in _TEXT_COLUMNS:
        return ENCODED_TEXT
    return pa.float64() if column == "value" else pa.int64()


def _integer(value: object) -> int | None:
    return value if isinstance(value, int) and abs(value) < 1 << 63 else None
