"""Reading xplane.pb: its events, and what it says of the devices and the compiled programs.

src/cpp/import/xplane reads the events.
"""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from aco._traces import LimitError, XplaneReader
from aco.ingest import limits
from aco.ingest.input_file import InputFile
from aco.ingest.readers.json.devices import Description, integer
from aco.ingest.readers.xla.messages import parsed
from aco.ingest.reading import Reading

_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_FIRST_PLANE = re.compile(
    rb"\n%s(\x08%s)?\x12[\x01-\x7f](/[a-z]+:|Task Environment|Host Threads)" % (_VARINT, _VARINT)
)
# The numbers of the file's own fields.
_PLANE, _ERROR, _WARNING, _HOST_NAME = 1, 2, 3, 4
_LARGEST = 1 << 62
_MOST_MESSAGES = 5


@dataclass(frozen=True)
class Instruction:
    """An HLO operator: where in the program it comes from, and its shapes as JSON."""

    source: str
    input_shapes: str
    output_shapes: str


# By the program's id and the operator's name.
Instructions = dict[tuple[int | None, str], Instruction]


def is_xspace(file: InputFile) -> bool:
    return bool(_FIRST_PLANE.match(file.binary_head))


class Space:
    """A profile. `devices` and `instructions` are complete once all its events have been read."""

    def __init__(self, reading: Reading) -> None:
        # By the name of the plane.
        self.devices: dict[str, Description] = {}
        self.instructions: Instructions = {}
        self._reading = reading
        self._has_damaged_plane = False

    def events(self) -> Iterator[pa.Table]:
        """Yield batches of events. A plane names its events last, so one that is cut is lost."""
        file = self._reading.file
        size_bytes = file.plain_path.stat().st_size
        with file.plain_path.open("rb", buffering=0) as stream:
            reader = XplaneReader(stream.fileno(), size_bytes)
            try:
                while field := reader.next_field():
                    self._take(*field)
                    self._check(reader, size_bytes)
                    while tables := reader.next_events():
                        self._check(reader, size_bytes)
                        yield pa.table(tables["xla_events"])
            except LimitError as error:
                raise file.past_limit(str(error)) from None
        self._conclude(reader)

    def _check(self, reader: XplaneReader, size_bytes: int) -> None:
        position, fields, events, *_ = reader.state()
        file = self._reading.file
        file.report_position(min(position, file.size_bytes))
        counts = ((fields, position), (events, 2 * size_bytes))
        if any(limits.are_too_many("packets", *count) for count in counts):
            raise file.past_limit(limits.too_many("packets"))

    def _conclude(self, reader: XplaneReader) -> None:
        reading = self._reading
        _, _, events, is_damaged, unreadable, left_out = reader.state()
        reading.unreadable += unreadable
        reading.left_out.update(left_out)
        if not (is_damaged or self._has_damaged_plane):
            return
        if events == unreadable:
            raise reading.file.error(
                "is an XLA profile that is cut off or damaged, and none of its events can be read",
                "Copy or record it again.",
            )
        reading.warn("is cut off or damaged; the hosts and devices that are whole are kept")

    def _take(self, number: int, data: bytes) -> None:
        reading = self._reading
        if number == _HOST_NAME:
            reading.facts.host = _text(data) or reading.facts.host
        elif number in (_ERROR, _WARNING):
            if len(reading.warnings) < _MOST_MESSAGES:
                reading.warn(f"has this message from the profiler: {_text(data)[:300]!r}")
        elif number == _PLANE and (plane := parsed("Plane", data)) is not None:
            self._describe(plane)
        else:
            self._has_damaged_plane = True

    def _describe(self, plane: Any) -> None:
        names = {entry.key: _text(entry.value.name) for entry in plane.names}
        stats = {names.get(each.kind): _value(each, names) for each in plane.stats}
        facts, name = self._reading.facts, _text(plane.name)
        facts.pid = _whole(stats.get("process_id")) or facts.pid
        facts.wall_offset_ns = _whole(stats.get("profile_start_time")) or facts.wall_offset_ns
        for package in ("jax", "jaxlib", "tensorflow"):
            if isinstance(version := stats.get(f"{package}_version"), str):
                facts.versions[package] = version
        if name.startswith("/device:"):
            self.devices[name] = _description(stats)
        if name == "/host:metadata":
            for entry in plane.events:
                # A program is named like `jit_f(6)`, with its id.
                program_id = _whole(_text(entry.value.name).rpartition("(")[2])
                for stat in entry.value.stats:
                    self.instructions |= _instructions(program_id, stat.data)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _whole(value: object) -> int | None:
    number = integer(value) if isinstance(value, str) else value
    return number if isinstance(number, int) and abs(number) < _LARGEST else None


def _value(stat: Any, names: dict[int, str]) -> object:
    kind = stat.WhichOneof("value")
    value = getattr(stat, kind) if kind else ""
    if kind == "reference":
        return names.get(stat.reference, "")
    return _text(value) if isinstance(value, bytes) else value


def _description(stats: dict[str | None, object]) -> Description:
    major, minor = (_whole(stats.get(f"compute_cap_{part}")) for part in ("major", "minor"))
    is_amd = str(stats.get("device_vendor")).lower() == "amd"
    name = stats.get("gpu_device_name") or stats.get("device_type_string")
    return {
        "name": name if isinstance(name, str) else None,
        "architecture": f"sm_{major}{minor or 0}" if major and not is_amd else None,
        "compute_units": _whole(stats.get("core_count")),
        "memory_bytes": _whole(stats.get("memory_size")),
        "max_sclk_mhz": (_whole(stats.get("clock_rate")) or 0) // 1000 or None,
        "vendor": "amd" if is_amd else "nvidia" if major else None,
    }


def _instructions(program_id: int | None, data: bytes) -> Instructions:
    if (program := parsed("Hlo", data)) is None:
        return {}

    def as_json(shapes: list[list[int]]) -> str:
        return json.dumps(shapes, separators=(",", ":"))

    found: Instructions = {}
    for computation in program.module.computations:
        # Newer versions keep the computation's id in an instruction's upper bits.
        shapes = {
            each.id & 0xFFFFFFFF: list(each.shape.dimensions) for each in computation.instructions
        }
        for each in computation.instructions:
            inputs = [shapes.get(operand & 0xFFFFFFFF, []) for operand in each.operands]
            found[program_id, _text(each.name)] = Instruction(
                _text(each.source.op_name), as_json(inputs), as_json([list(each.shape.dimensions)])
            )
    return found
