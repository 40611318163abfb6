"""The output of `nvidia-smi --query-gpu=... --format=csv` and of `nvidia-smi dmon`."""

import re
from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.compute as pc

from aco.ingest.input_file import InputFile
from aco.ingest.readers.smi import nvidia_headerless
from aco.ingest.readers.smi.sample_times import TIME_LINE
from aco.ingest.readers.smi.samples import (
    Columns,
    Record,
    Tool,
    add_samples,
    flag_field,
    in_batches,
    largest,
    text_field,
)
from aco.ingest.readers.smi.text_logs import count_cut_line, dated_lines
from aco.ingest.reading import Format, Reading
from aco.ingest.text.csv import Dialect, find_header, read_rows
from aco.ingest.text.lines import head_text
from aco.ingest.text.numbers import matches, only
from aco.ingest.text.rows import TextRows

_REASON = "clocks(event|throttle)reasons"
# Bits of nvmlClocksEventReasons. Idle (0x1), application clocks (0x2) and the display clock (0x100)
# are states and settings, and slow no work down.
_POWER_BITS = 0x4 | 0x80
_THERMAL_BITS = 0x20 | 0x40
_SLOWING_BITS = _POWER_BITS | _THERMAL_BITS | 0x8 | 0x10


def _add_status(rows: TextRows, columns: Columns) -> None:
    """Fill the throttle columns from the mask of clock event reasons and from their flags."""
    words = pc.utf8_lower(text_field(rows, f"{_REASON}active"))
    masks = only(matches(words, "^0x0?[0-9a-f]{1,15}$"), words).cast(pa.int64())
    columns["throttle_mask"] = masks
    others = flag_field(rows, f"{_REASON}(hwslowdown|syncboost)")
    columns["throttle_ratio"] = only(pc.greater(others, 0), others)
    for name, bits in {
        "power_throttle_ratio": _POWER_BITS,
        "thermal_throttle_ratio": _THERMAL_BITS,
        "throttle_ratio": _SLOWING_BITS,
    }.items():
        is_set = pc.not_equal(pc.bit_wise_and(masks, bits), 0)
        columns[name] = largest(columns[name], is_set.cast(pa.float64()))


# Where a column has a short last field, such as `sm` or `pwr`, that is its name in dmon.
TOOL = Tool(
    "nvidia",
    {
        "gpu_busy_pct": ("utilizationgpu", "sm"),
        "memory_busy_pct": ("utilizationmemory", "mem"),
        "sclk_mhz": ("clocks(current)?sm", "clocks(current)?gr(aphics)?", "pclk"),
        "max_sclk_mhz": ("clocksmaxsm", "clocksmaxgr(aphics)?"),
        "mclk_mhz": ("clocks(current)?mem(ory)?", "mclk"),
        "power_w": ("powerdraw", "powerdrawaverage", "powerdrawinstant", "pwr"),
        "power_cap_w": ("enforcedpowerlimit", "powerlimit"),
        "edge_temperature_c": ("temperaturegpu", "g?temp"),
        "memory_temperature_c": ("temperaturememory", "mtemp"),
        "memory_used_bytes": ("memoryused", "fb"),
        "memory_total_bytes": ("memorytotal",),
        "power_throttle_ratio": (f"{_REASON}(swpowercap|hwpowerbrakeslowdown)", "pviol"),
        "thermal_throttle_ratio": (f"{_REASON}[sh]wthermalslowdown", "tviol"),
    },
    device="index|gpu",
    descriptions={"name": ("(gpu)?name",), "pci_address": ("pcibusid|gpubusid",)},
    add_status=_add_status,
    command=nvidia_headerless.COMMAND,
)
_QUERY_FIELD = re.compile(
    r"(?i)(utilization|clocks|power|temperature|memory|pci|clocks_\w+_reasons)[. _]"
    r"(gpu|memory|current|sm|gr|mem|draw|limit|used|total|bus_id|active|[sh]w_)"
)
_DMON_HEADER = re.compile(
    r"(?mi)^# *(date[ ,]+)?(time[ ,]+)?gpu[ ,]+(pwr|g?temp|sm|mclk|pviol|fb)\b"
)


def _is_query_header(labels: Sequence[str]) -> bool:
    """Check for labels such as `power.draw`.

    The dot sets them apart from other tables' labels. Without dots, as after retyping in a
    spreadsheet, three known fields are needed.
    """
    fields = [label for label in labels if _QUERY_FIELD.match(label)]
    return any("." in label for label in fields) or sum(map(TOOL.keeps, fields)) > 2


_QUERY = Dialect(_is_query_header, time_line=TIME_LINE)


def _dmon_records(reading: Reading) -> Iterator[Record]:
    labels: list[str] = []
    for line, date in dated_lines(reading):
        cells = line.replace(",", " ").lstrip("#").split()
        if _DMON_HEADER.match(line):
            # Without its line of units, tviol is the flag that the manual describes.
            labels = [f"{cell} [bool]" if cell == "tviol" else cell for cell in cells]
        elif line.startswith("#"):
            if "tviol [bool]" in labels and len(cells) == len(labels):
                place = labels.index("tviol [bool]")
                labels[place] = f"tviol [{cells[place]}]"
        elif labels and not line.endswith("\n"):
            count_cut_line(reading)
        elif len(cells) == len(labels):
            yield date | dict(zip(labels, cells, strict=True))
        elif labels:
            reading.unreadable += 1


def _is_query(file: InputFile) -> bool:
    return find_header(file, _QUERY) is not None or nvidia_headerless.is_log(file)


def _is_dmon(file: InputFile) -> bool:
    return bool(_DMON_HEADER.search(head_text(file)))


def _read_query(file: InputFile, reading: Reading) -> None:
    header = find_header(file, _QUERY) or nvidia_headerless.inferred_header(reading)
    add_samples(reading, TOOL, read_rows(reading, _QUERY, header))


def _read_dmon(file: InputFile, reading: Reading) -> None:
    add_samples(reading, TOOL, in_batches(reading, _dmon_records(reading)))


FORMATS = [
    Format("nvidia-smi-dmon", "nvidia-smi", _is_dmon, _read_dmon, clock="wall"),
    Format("nvidia-smi-csv", "nvidia-smi", _is_query, _read_query, clock="wall"),
]
