"""Nsight Compute's CSV: the details page, the raw page, and the summary for each kernel.

It gives no start times, so its kernels are statistics, and have no timeline.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.ingest.input_file import InputFile
from aco.ingest.readers.csv.ncu_metrics import DURATION, metric_name, to_base_unit
from aco.ingest.readers.distinct import mapped
from aco.ingest.readers.json.devices import Description, add_devices, integer
from aco.ingest.reading import Format, Reading
from aco.ingest.text.csv import Dialect, Header, find_late_header, keys_of, read_rows
from aco.ingest.text.numbers import decimal_mark_of, first_ambiguous, reals, respelled, undecorated
from aco.ingest.text.rows import TextRows

_IDENTITY = ("id", "processid", "kernelname", "device", "cc", "gridsize", "blocksize")
_RAW_LABEL = re.compile(r"(\S*__\S*|\w+:\S+)(?: \[(.*)\])?")
_DEVICE_FIGURES = {
    "device__attribute_multiprocessor_count": ("compute_units", 1),
    "launch__sm_count": ("compute_units", 1),
    "device__attribute_warp_size": ("warp_size", 1),
    "device__attribute_total_memory": ("memory_bytes", 1),
    "device__attribute_max_gpu_frequency_khz": ("max_sclk_mhz", 1000),
}
_LARGEST = 2.0**62


def _is_header(labels: Sequence[str]) -> bool:
    keys = keys_of(labels)
    if "kernelname" not in keys or keys.isdisjoint({"id", "invocations"}):
        return False
    has_values = "metricname" in keys and not keys.isdisjoint({"metricvalue", "average"})
    return has_values or any("__" in label for label in labels)


_DIALECT = Dialect(
    _is_header,
    optional_from="rulename",
    units_row_lacks="kernelname",
    log_line=re.compile(r"==[A-Z]+=="),
)


@dataclass
class _Launch:
    """One profiled launch, or in a summary all the launches of one kernel and shape."""

    kernel: str
    dispatch_id: int | None
    pid: int | None
    device: int | None
    calls: int
    # Its grid's and block's sizes, by the names of their metrics.
    sizes: dict[str, float]


class _Report:
    """Collects a file's launches, their metrics, and what they say of the GPUs."""

    def __init__(self, reading: Reading) -> None:
        self._reading = reading
        self._places: dict[tuple[str | None, ...], int] = {}
        self._launches: list[_Launch] = []
        self._devices: dict[int, Description] = {}
        self._metrics: list[pa.Table] = []

    def add(self, rows: TextRows) -> None:
        launches = self._number(rows)
        cells = _details(rows, launches) if rows.has("metricname") else _raw(rows, launches)
        # The details page also has rows of advice, which name no metric.
        cells = cells.filter(pc.field("name").is_valid())
        for row in cells.filter(pc.field("name") == "device__attribute_display_name").to_pylist():
            self._describe(row["launch"], name=row["text"])
        factors = mapped(cells["unit"].fill_null(""), to_base_unit, pa.float64())
        values = pc.multiply(_numbers(cells["text"].combine_chunks()), factors)
        known = cells.select(["launch", "name"]).append_column("value", values)
        known = known.filter(pc.field("launch").is_valid() & pc.is_finite(pc.field("value")))
        self._metrics.append(known)
        if skipped := cells.num_rows - known.num_rows:
            self._reading.left_out["metrics without a number"] += skipped

    def finish(self) -> None:
        sizes = [
            {"launch": place, "name": name, "value": size}
            for place, launch in enumerate(self._launches)
            for name, size in launch.sizes.items()
        ]
        if not self._launches:
            return
        listed = pa.concat_tables(
            [*self._metrics, pa.Table.from_pylist(sizes, self._metrics[0].schema)]
        )
        # Several sections can show one metric.
        metrics = listed.group_by(["launch", "name"], use_threads=False).aggregate(
            [("value", "first")]
        )
        metrics = metrics.rename_columns({"value_first": "value"})
        self._add_counters(metrics)
        self._add_totals(metrics.filter(pc.field("name") == DURATION))
        for row in metrics.filter(pc.field("name").isin(list(_DEVICE_FIGURES))).to_pylist():
            column, unit = _DEVICE_FIGURES[row["name"]]
            if 0 < row["value"] < _LARGEST:
                self._describe(row["launch"], **{column: round(row["value"] / unit)})
        add_devices(self._reading, self._devices, "nvidia")

    def _number(self, rows: TextRows) -> pa.Array:
        """Each row's index among the launches, or null if the row names no kernel."""
        columns = [rows.text(key).to_pylist() for key in _IDENTITY]
        calls = rows.integers("invocations").to_pylist()
        places: list[int | None] = []
        for row, identity in enumerate(zip(*columns, strict=True)):
            number, pid, kernel = identity[:3]
            key = identity if number is None else (number, pid, kernel)
            if kernel and key not in self._places:
                self._places[key] = len(self._launches)
                self._add_launch(identity, calls[row] or 1)
            places.append(self._places.get(key))
        self._reading.unreadable += places.count(None)
        return pa.array(places, pa.int64())

    def _add_launch(self, identity: tuple[Any, ...], calls: int) -> None:
        number, pid, kernel, device, capability, grid, block = identity
        place = len(self._launches)
        shapes = {"launch__grid_size": grid, "launch__block_size": block}
        sizes = {
            name: float(math.prod(map(int, axes[:3])))
            for name, shape in shapes.items()
            if (axes := re.findall(r"\d{1,10}", shape or ""))
        }
        dispatch_id = place if number is None else integer(number)
        # Older versions have no column for the GPU, and some name it in place of its number.
        gpu = integer(device) or 0
        self._launches.append(_Launch(kernel, dispatch_id, integer(pid), gpu, calls, sizes))
        if device and integer(device) is None:
            self._describe(place, name=device)
        # A spreadsheet may have saved 12.0 as 12, as 12,0 or as 1.2E+01.
        if re.fullmatch(r"\d{1,3}([.,]\d+)?([eE]\+?0?\d)?", capability or ""):
            version = float(capability.replace(",", "."))
            self._describe(place, architecture=f"sm_{10 * version:.0f}")

    def _describe(self, place: int | None, **facts: object) -> None:
        if place is not None and (device := self._launches[place].device) is not None:
            self._devices.setdefault(device, {}).update(facts)

    def _add_counters(self, metrics: pa.Table) -> None:
        columns = {"name": metrics["name"], "value": metrics["value"]}
        for name in ("kernel", "dispatch_id", "pid", "device"):
            values = pa.array([getattr(launch, name) for launch in self._launches])
            columns[name] = (values.dictionary_encode() if name == "kernel" else values).take(
                metrics["launch"]
            )
        self._reading.add("kernel_counters", pa.table(columns))

    def _add_totals(self, durations: pa.Table) -> None:
        totals = []
        for row in durations.to_pylist():
            launch = self._launches[row["launch"]]
            if launch.calls < 0 or not 0 <= row["value"] * launch.calls < _LARGEST / 2**20:
                self._reading.unreadable += 1
                continue
            each_ns = round(row["value"]) if launch.calls == 1 else None
            total_ns = round(row["value"] * launch.calls)
            totals.append((launch.kernel, "kernel", launch.calls, total_ns, each_ns, each_ns))
        if len(totals) < len(self._launches):
            self._reading.warn(
                f"has no duration for {len(self._launches) - len(totals):,} of its "
                f"{len(self._launches):,} kernels; add {DURATION} to --metrics"
            )
        if totals:
            names = ["name", "kind", "calls", "total_ns", "min_ns", "max_ns"]
            self._reading.add("statistics", pa.table(list(zip(*totals, strict=True)), names))


def _details(rows: TextRows, launches: pa.Array) -> pa.Table:
    """The cells of the details page, which has a row for each metric."""
    units = rows.text("metricunit")
    parts = rows.text("sectionname").fill_null(""), rows.text("metricname"), units.fill_null("")
    cleaned = (pc.replace_substring(part, "\0", "") for part in parts)
    spellings = pc.binary_join_element_wise(*cleaned, "\0")
    names = mapped(spellings, lambda text: metric_name(*text.split("\0")), pa.string())
    values = rows.text("metricvalue", "average")
    return pa.table({"launch": launches, "name": names, "unit": units, "text": values})


def _raw(rows: TextRows, launches: pa.Array) -> pa.Table:
    """The cells of the raw page, which has a column for each metric."""
    found = {
        place: parts
        for place, label in enumerate(rows.labels)
        if (parts := _RAW_LABEL.fullmatch(label))
    }
    names = [parts[1].lower() if parts[1].isupper() else parts[1] for parts in found.values()]
    columns = np.repeat(np.arange(len(found)), rows.count)
    return pa.table(
        {
            "launch": launches.take(np.tile(np.arange(rows.count), len(found))),
            "name": pa.array(names, pa.string()).take(columns),
            "unit": pa.array([parts[2] for parts in found.values()], pa.string()).take(columns),
            "text": rows.stacked(list(found)),
        }
    )


def _numbers(cells: pa.Array) -> pa.Array:
    """Parse values, which follow the profiled program's locale and may list their instances."""
    cells = undecorated(pc.replace_substring_regex(cells, r"\s*[({].*$", ""))
    mark = decimal_mark_of(cells)
    # It prints two decimals or none, so three digits after a mark are thousands.
    if mark is None and (example := first_ambiguous(cells)):
        mark = "." if "," in example else ","
    return reals(respelled(cells, mark or "."))


def _header(file: InputFile) -> Header | None:
    """Find the header. The program's output may precede it, and the raw page's is very long."""
    return find_late_header(file, _DIALECT, signs=(b"==PROF==", b"Process ID"), label="Kernel Name")


def _read(file: InputFile, reading: Reading) -> None:
    report = _Report(reading)
    for rows in read_rows(reading, _DIALECT, _header(file)):
        if rows.count:
            report.add(rows)
    report.finish()
    if not reading.rows.get("kernel_counters") and (reading.unreadable or reading.left_out):
        raise file.error(
            "is Nsight Compute's, but has no metric that can be read",
            "Export it again with `ncu --import REPORT.ncu-rep --csv`.",
        )


FORMATS = [Format("ncu-csv", "ncu", lambda file: _header(file) is not None, _read, clock="capture")]
