"""The output of `dcgmi dmon`."""

import re
from collections.abc import Iterator
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from aco.ingest.input_file import InputFile
from aco.ingest.readers.smi import nvidia_smi
from aco.ingest.readers.smi.sample_times import TIME_LINE, wall_times
from aco.ingest.readers.smi.samples import Record, add_samples, in_batches
from aco.ingest.readers.smi.text_logs import count_cut_line, dated_lines
from aco.ingest.reading import Format, Reading
from aco.ingest.text.lines import head_text
from aco.ingest.text.numbers import only
from aco.ingest.text.rows import TextRows

# DCGM's short names, and nvidia-smi's for the same readings.
_LABELS = {
    "GPUTL": "utilization.gpu",
    "MCUTL": "utilization.memory",
    "SMCLK": "clocks.sm",
    "MMCLK": "clocks.mem",
    "POWER": "power.draw",
    "POWINST": "power.draw.instant",
    "PMLMT": "power.limit",
    "EPLMT": "enforced.power.limit",
    "TMPTR": "temperature.gpu",
    "MMTMP": "temperature.memory",
    "FBUSD": "memory.used",
    "FBTTL": "memory.total",
    "DVNAM": "name",
    "TOTEC": "energy [mJ]",
}
# The profiling fields: each one's column of `gpu_activity`, and its factor and largest value.
_ACTIVITY = {
    "smact": ("sm_active_pct", 100, 1),
    "smocc": ("sm_occupancy_pct", 100, 1),
    "tenso": ("tensor_active_pct", 100, 1),
    "drama": ("dram_active_pct", 100, 1),
    "nvlrx": ("nvlink_rx_bytes_per_s", 1, 1e14),
    "nvltx": ("nvlink_tx_bytes_per_s", 1, 1e14),
    "pcirx": ("pcie_rx_bytes_per_s", 1, 1e14),
    "pcitx": ("pcie_tx_bytes_per_s", 1, 1e14),
}
_TOOL = replace(
    nvidia_smi.TOOL,
    readings={
        **nvidia_smi.TOOL.readings,
        "gpu_busy_pct": ("utilizationgpu", "engineactive"),
        "energy_j": ("energy",),
        **{column: (key,) for key, (column, _, _) in _ACTIVITY.items()},
    },
    command="dcgmi dmon -e 203,155,150,100,1002,1004,1005",
)
# A line may start with a time, as `ts` adds one.
_HEADER = re.compile(r"(?m)^[^#\n]{0,40}# ?(?:Entity|GPU)((?:[ \t]+[A-Z][A-Z\d_]{4,})+)[ \t]*$")
_ROW = re.compile(r"(?:(.{0,40}?)\s+)??([A-Za-z][A-Za-z-]*)\s+(\d{1,9})\s+(.*)")
_ROW_WITHOUT_KIND = re.compile(r"()()(\d{1,9})\s+(.*)")


def _records(reading: Reading) -> Iterator[Record]:
    labels: list[str] = []
    row_pattern = _ROW
    for line, date in dated_lines(reading):
        if header := _HEADER.match(line):
            labels = header[1].split()
            row_pattern = _ROW if "Entity" in line else _ROW_WITHOUT_KIND
        elif not labels or line.startswith("#") or re.search(r"(?i)(^|\s)id(\s|$)", line):
            continue
        elif not line.endswith("\n"):
            count_cut_line(reading)
        elif (row := row_pattern.fullmatch(line.strip())) and row[2] not in ("", "GPU"):
            reading.left_out[f"samples of {row[2][:20]}"] += 1
        elif row and len(cells := _cells(row[4], labels)) == len(labels):
            stamp = {"timestamp": row[1]} if TIME_LINE.fullmatch(row[1] or "") else date
            yield stamp | {"gpu": row[3]} | dict(map(_field, labels, cells))
        else:
            reading.unreadable += 1


def _cells(text: str, labels: list[str]) -> list[str]:
    cells = text.split()
    # The GPU's name has spaces in it.
    if "DVNAM" in labels and (extra := len(cells) - len(labels)) > 0:
        place = labels.index("DVNAM")
        cells[place : place + extra + 1] = [" ".join(cells[place : place + extra + 1])]
    return cells


def _field(label: str, cell: str) -> tuple[str, str]:
    if label == "GRACT" and re.fullmatch(r"[01]\.\d+", cell):
        return "engine active", f"{100 * float(cell):.2f}"
    if label == "DVCCTR" and re.fullmatch(r"[0-9]{1,18}", cell):
        return "clocks_event_reasons.active", hex(int(cell))
    return _LABELS.get(label, label), cell


def _add_activity(rows: TextRows) -> None:
    columns = {}
    for key, (column, factor, largest) in _ACTIVITY.items():
        if rows.has(key) and (values := rows.reals(key)).null_count < rows.count:
            is_sound = pc.and_(pc.greater_equal(values, 0), pc.less_equal(values, largest))
            columns[column] = pc.multiply(only(is_sound, values), factor)
    if columns:
        times = wall_times(rows, rows.text("timestamp"))
        columns |= {"start_ns": times, "end_ns": times, "device": rows.integers("gpu")}
        rows.reading.add("gpu_activity", pa.table(columns))


def _read(file: InputFile, reading: Reading) -> None:
    def batches() -> Iterator[TextRows]:
        for rows in in_batches(reading, _records(reading)):
            _add_activity(rows)
            yield rows

    add_samples(reading, _TOOL, batches())


def _is_log(file: InputFile) -> bool:
    return b"#" in file.head and bool(_HEADER.search(head_text(file)))


FORMATS = [Format("dcgmi-dmon", "dcgmi", _is_log, _read, clock="wall")]
