"""Turning a monitoring tool's fields into `gpu_events` and `devices`, for any form of log."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache, reduce
from itertools import islice

import pyarrow as pa
import pyarrow.compute as pc

from aco.ingest.readers.smi.sample_times import wall_times
from aco.ingest.reading import Reading
from aco.ingest.text.csv import refuse_if_unreadable
from aco.ingest.text.numbers import exact_integers, first_match, matches, only, part, plain, reals
from aco.ingest.text.rows import TextRows, key_of
from aco.store.conform import constant

# A sample of one GPU from a log that is not CSV: each field's label and its text.
Record = dict[str, str]
Columns = dict[str, pa.Array]

_RECORDS_IN_BATCH = 4096
_LABEL_UNIT = re.compile(
    r"\s*[\[(]\s*(%|°?c|[mu]?w|[mg] ?hz|[kmg]?i? ?b|[mu]?j|bool)\s*[\])]:?$", re.IGNORECASE
)
_READING = r"^\(?(?P<number>[-+]?\d[\d.,' ]*(?:[eE][+-]?\d+)?)(?P<unit>[^\d)]*)\)?$"
# Drivers report these for a reading that is not available.
_ALL_ONES = [float(2**bits - 1) for bits in (16, 32, 64)]


@dataclass(frozen=True)
class _Quantity:
    """A kind of reading: its units, and the range outside which a value is not believed."""

    # Factors by lower-case unit. The empty one is for a bare number.
    units: Mapping[str, float]
    lowest: float
    highest: float
    # The tools write it without fractions, so 14,928 and 14.928 both mean 14928.
    is_whole: bool = False


_PERCENT = _Quantity({"": 1, "%": 1}, 0, 100)
_CLOCK = _Quantity({"": 1, "mhz": 1, "ghz": 1000}, 0, 30_000, is_whole=True)
_POWER = _Quantity({"": 1, "w": 1, "mw": 1e-3, "uw": 1e-6}, 0, 10_000)
_TEMPERATURE = _Quantity({"": 1, "c": 1}, -50, 200)
# The tools' MB and GB are powers of two.
_SIZES = {"b": 1, "kb": 2**10, "kib": 2**10, "mb": 2**20, "mib": 2**20, "gb": 2**30, "gib": 2**30}
_MEMORY = _Quantity({"": 2**20, **_SIZES}, 0, 2**45, is_whole=True)
_SHARE = _Quantity({"": 0.01, "%": 0.01, "bool": 1}, 0, 1)
_QUANTITIES = {
    "gpu_busy_pct": _PERCENT,
    "memory_busy_pct": _PERCENT,
    "sclk_mhz": _CLOCK,
    "mclk_mhz": _CLOCK,
    "max_sclk_mhz": _CLOCK,
    "power_w": _POWER,
    "power_cap_w": _Quantity(_POWER.units, 1, _POWER.highest),  # 0 is "has no cap of its own".
    "energy_j": _Quantity({"": 1, "j": 1, "mj": 1e-3, "uj": 1e-6}, 0, 1e13),
    "edge_temperature_c": _TEMPERATURE,
    "hotspot_temperature_c": _TEMPERATURE,
    "memory_temperature_c": _TEMPERATURE,
    "memory_used_bytes": _MEMORY,
    "memory_total_bytes": _Quantity(_MEMORY.units, 1, _MEMORY.highest, is_whole=True),
    "power_throttle_ratio": _SHARE,
    "thermal_throttle_ratio": _SHARE,
}
_FLAGS = {"1": "(?i)^(active|throttled|true)$", "0": "(?i)^(not active|unthrottled|false)$"}


@dataclass(frozen=True)
class Tool:
    """How one monitoring tool names its fields.

    Each field is a regular expression for the key of a label, without the label's unit.
    """

    vendor: str
    # For each column of `gpu_events`, its fields, the best first. If several labels match one field
    # their values are averaged, except for throttle ratios, where the largest counts.
    readings: Mapping[str, tuple[str, ...]]
    device: str
    # The fields for each text column of `devices`.
    descriptions: Mapping[str, tuple[str, ...]]
    # Updates the throttle columns from the tool's own status fields.
    add_status: Callable[[TextRows, Columns], None]
    # A command that writes a usable log, to suggest in errors.
    command: str

    def keeps(self, label: str) -> bool:
        """Check whether this label names a reading that aco stores."""
        key = field_of(label)[0]
        fields = [field for fields in self.readings.values() for field in fields]
        return any(re.fullmatch(field, key) for field in fields)


@lru_cache(maxsize=4096)
def field_of(label: str) -> tuple[str, str]:
    """Split a label into its key and its unit: `power.draw [W]` gives `powerdraw` and `w`."""
    unit = _LABEL_UNIT.search(label)
    return (key_of(label[: unit.start()]), key_of(unit[1])) if unit else (key_of(label), "")


def text_field(rows: TextRows, *fields: str) -> pa.Array:
    """Return, for each row, the first of `fields` that has a value other than N/A."""
    columns = [rows.cells(place) for field in fields for place in _places(rows, field)]
    known = [only(pc.invert(matches(cells, r"(?i)^(\[|n/a|-$)")), cells) for cells in columns]
    return pc.coalesce(*known, pa.nulls(rows.count, pa.string()))


def flag_field(rows: TextRows, field: str) -> pa.Array:
    """Return 1.0 where any matching flag is set, 0.0 where none is, and null where unknown."""
    flags = [_flags_as_numbers(rows.cells(place), "") for place in _places(rows, field)]
    return largest(*map(reals, flags), pa.nulls(rows.count, pa.float64()))


def largest(*columns: pa.Array) -> pa.Array:
    return pc.max_element_wise(*columns)


def in_batches(reading: Reading, records: Iterator[Record]) -> Iterator[TextRows]:
    """Turn records into the batches of text columns that a CSV file would give."""
    while batch := list(islice(records, _RECORDS_IN_BATCH)):
        labels = list(dict.fromkeys(label for record in batch for label in record))
        cells = ([record.get(label) for record in batch] for label in labels)
        yield TextRows(reading, labels, [pa.array(column, pa.string()) for column in cells])


def add_samples(reading: Reading, tool: Tool, batches: Iterable[TextRows]) -> None:
    """Add a log's samples and GPUs to the reading. Raises AcoError if it has neither."""
    devices = _Devices(tool)
    samples = 0
    for rows in batches:
        if rows.count:
            samples += rows.count
            _add_batch(rows, tool, devices)
    refuse_if_unreadable(reading)
    if not any(reading.rows.values()) and not devices.described:
        held = "none of the readings that aco keeps (activity, clocks, power, temperature, memory)"
        raise reading.file.error(
            f"is a log of {reading.format.tool} with {held if samples else 'no samples'}",
            f"Record one with `{tool.command}`.",
        )
    devices.add_to(reading)


def _add_batch(rows: TextRows, tool: Tool, devices: "_Devices") -> None:
    columns = {name: _column(rows, name, tool.readings.get(name, ())) for name in _QUANTITIES}
    columns["throttle_ratio"] = pa.nulls(rows.count, pa.float64())
    tool.add_status(rows, columns)
    power, thermal = columns["power_throttle_ratio"], columns["thermal_throttle_ratio"]
    known = largest(power, thermal, columns["throttle_ratio"])
    # "Not throttled" is certain only if both power and thermal throttling are known.
    is_certain = pc.or_(pc.and_(power.is_valid(), thermal.is_valid()), pc.greater(known, 0))
    columns["throttle_ratio"] = pc.coalesce(only(is_certain, known), columns["throttle_ratio"])

    max_sclk_mhz = pc.round(columns.pop("max_sclk_mhz")).cast(pa.int64())
    has_reading = reduce(pc.or_, (column.is_valid() for column in columns.values()))
    columns["device"] = devices.numbers(rows, columns["memory_total_bytes"], max_sclk_mhz)
    needed = ["device"] if _places(rows, tool.device) else []
    stamps = _stamps(rows)
    times = wall_times(rows, stamps)
    columns |= {"start_ns": times, "end_ns": times, "wall_ns": times, "has_reading": has_reading}
    if stamps.null_count < rows.count:
        needed.append("wall_ns")
    events = rows.whole(columns, *needed)
    # A sample in which every reading is N/A is still a sample.
    if pc.any(events["has_reading"]).as_py() or any(map(tool.keeps, rows.labels)):
        rows.reading.add("gpu_events", events.drop_columns("has_reading"))


def _stamps(rows: TextRows) -> pa.Array:
    if rows.has("date") and rows.has("time"):
        return pc.binary_join_element_wise(rows.text("date"), rows.text("time"), " ")
    if rows.has("time") and first_match(rows.text("time"), r"^\d\d:\d\d:\d\d$"):
        rows.reading.warn("has times of day without a date, which are not used")
        return rows.text("timestamp")
    return rows.text("timestamp", "datetime", "date")


def _places(rows: TextRows, field: str) -> list[int]:
    pattern = re.compile(field)
    return [i for i, label in enumerate(rows.labels) if pattern.fullmatch(field_of(label)[0])]


def _column(rows: TextRows, name: str, fields: tuple[str, ...]) -> pa.Array:
    """Parse one column of `gpu_events` from the best field that has a value in each row."""
    quantity = _QUANTITIES[name]
    column = pa.nulls(rows.count, pa.float64())
    for field in fields:
        found = [_values(rows, place, quantity) for place in _places(rows, field)]
        if len(found) > 1:
            found = [largest(*found) if quantity is _SHARE else _mean(found)]
        column = pc.coalesce(column, *found)
    return pc.round(column).cast(pa.int64()) if name.endswith("_bytes") else column


def _mean(columns: list[pa.Array]) -> pa.Array:
    total = reduce(pc.add, (column.fill_null(0) for column in columns))
    count = reduce(pc.add, (column.is_valid().cast(pa.float64()) for column in columns))
    return pc.divide(total, only(pc.greater(count, 0), count))


def _flags_as_numbers(cells: pa.Array, unit: str) -> pa.Array:
    for number, pattern in _FLAGS.items():
        cells = pc.if_else(matches(cells, pattern), number + unit, cells)
    return cells


def _values(rows: TextRows, place: int, quantity: _Quantity) -> pa.Array:
    """Parse one column of readings into the quantity's unit, with null for implausible values."""
    # A log repeats few values, and each is parsed once.
    encoded = rows.cells(place).dictionary_encode()
    cells = plain(encoded.dictionary)
    if quantity is _SHARE:
        cells = _flags_as_numbers(cells, "bool")
    # rocm-smi's clock levels read `1 (300Mhz)`.
    cells = pc.coalesce(part(cells, r"^\w+:? (?P<part>\(.*\))$"), cells)
    numbers, units = pc.extract_regex(cells, _READING).flatten()
    values = reals(rows.numbers(numbers, quantity.is_whole))
    units = units.dictionary_encode()
    label_unit = field_of(rows.labels[place])[1]
    factors = [quantity.units.get(key_of(str(unit)) or label_unit) for unit in units.dictionary]
    scaled = pc.multiply(values, pa.array(factors, pa.float64()).take(units.indices))
    in_range = pc.and_(
        pc.greater_equal(scaled, quantity.lowest), pc.less_equal(scaled, quantity.highest)
    )
    # 65535 is a real size in MiB, and a real count of joules.
    sentinels = _ALL_ONES[1:] if quantity.highest > _ALL_ONES[0] else _ALL_ONES
    is_sentinel = pc.is_in(values, pa.array(sentinels))
    return only(pc.and_not(in_range, is_sentinel), scaled).take(encoded.indices)


class _Devices:
    """Collects the GPUs of one log. For each property, the first value seen is kept."""

    def __init__(self, tool: Tool) -> None:
        self._tool = tool
        self._found: dict[int | None, dict[str, object]] = {}
        self._unnumbered: dict[str, int] = {}

    @property
    def described(self) -> bool:
        return any(device.get("name") for device in self._found.values())

    def numbers(self, rows: TextRows, memory_bytes: pa.Array, max_sclk_mhz: pa.Array) -> pa.Array:
        """Return each row's GPU number, and remember what the rows say about those GPUs."""
        columns = {name: text_field(rows, *its) for name, its in self._tool.descriptions.items()}
        if "pci_address" in columns:  # NVIDIA writes the domain with eight digits.
            lower = pc.utf8_lower(columns["pci_address"])
            columns["pci_address"] = pc.replace_substring_regex(lower, r"^0000(\w{4}:)", r"\1")
        numbers = self._numbers(rows, columns.get("pci_address"))
        columns |= {"memory_bytes": memory_bytes, "max_sclk_mhz": max_sclk_mhz, "device": numbers}
        distinct = pa.table(columns).group_by(list(columns), use_threads=False).aggregate([])
        for row in distinct.to_pylist():
            if row["device"] is not None or not _places(rows, self._tool.device):
                self._found[row["device"]] = row | self._known(row["device"])
        return numbers

    def add_to(self, reading: Reading) -> None:
        if self._found:
            devices = pa.Table.from_pylist(list(self._found.values()))
            vendors = constant(self._tool.vendor, devices.num_rows)
            reading.add("devices", devices.append_column("vendor", vendors))

    def _known(self, device: int | None) -> dict[str, object]:
        said = self._found.get(device, {})
        return {name: value for name, value in said.items() if value is not None}

    def _numbers(self, rows: TextRows, addresses: pa.Array | None) -> pa.Array:
        if _places(rows, self._tool.device):
            labels = text_field(rows, self._tool.device)
            digits = pc.replace_substring_regex(labels, "(?i)^card", "")
            return exact_integers(rows.numbers(digits, whole=True))
        # The tools list GPUs in the order of their numbers.
        identities = text_field(rows, "uuid", "serial")
        if addresses is not None:
            identities = pc.coalesce(addresses, identities)
        encoded = identities.dictionary_encode()
        numbers = [
            self._unnumbered.setdefault(identity, len(self._unnumbered))
            for identity in encoded.dictionary.to_pylist()
        ]
        return pa.array(numbers, pa.int64()).take(encoded.indices)
