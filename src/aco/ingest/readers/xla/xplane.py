"""Reading xplane.pb: its events, and what it says of the devices and the compiled programs."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from typing import IO, Any

import pyarrow as pa

from aco.ingest import limits
from aco.ingest.input_file import InputFile
from aco.ingest.readers.json.devices import Description, integer
from aco.ingest.readers.xla.events import EVENTS, INTEGER_STATS, TEXT_STATS, as_events
from aco.ingest.readers.xla.messages import parsed
from aco.ingest.reading import Reading

_VARINT = rb"[\x80-\xff]{0,9}[\0-\x7f]"
_FIRST_PLANE = re.compile(
    rb"\n%s(\x08%s)?\x12[\x01-\x7f](/[a-z]+:|Task Environment|Host Threads)" % (_VARINT, _VARINT)
)
# The tags of the file's own fields, each of which is followed by a length.
_PLANE, _ERROR, _WARNING, _HOST_NAME = 0x0A, 0x12, 0x1A, 0x22
_BATCH_EVENTS = 1 << 15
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


@dataclass
class Space:
    events: pa.Table = field(default_factory=EVENTS.empty_table)
    # By the name of the plane.
    devices: dict[str, Description] = field(default_factory=dict)
    instructions: Instructions = field(default_factory=dict)


def is_xspace(file: InputFile) -> bool:
    return bool(_FIRST_PLANE.match(file.binary_head))


def read_xspace(reading: Reading) -> Space:
    """Read one plane at a time. A plane names its events last, so one that is cut off is lost."""
    space, is_damaged = Space(), False
    pieces: list[pa.Table] = []
    with reading.file.plain_path.open("rb") as stream:
        for tag, data in _fields(reading.file, stream):
            reading.file.report_position(min(stream.tell(), reading.file.size_bytes))
            if tag == _HOST_NAME:
                reading.facts.host = _text(data) or reading.facts.host
            elif tag in (_ERROR, _WARNING):
                if len(reading.warnings) < _MOST_MESSAGES:
                    reading.warn(f"has this message from the profiler: {_text(data)[:300]!r}")
            elif tag != _PLANE or (message := parsed("Plane", data)) is None:
                is_damaged = True
            else:
                plane = _Plane(message, reading)
                plane.describe(space)
                pieces += plane.batches(len(data))
    space.events = as_events(pieces)
    if is_damaged and not space.events.num_rows:
        raise reading.file.error(
            "is an XLA profile that is cut off or damaged, and none of its events can be read",
            "Copy or record it again.",
        )
    if is_damaged:
        reading.warn("is cut off or damaged; the hosts and devices that are whole are kept")
    return space


def _fields(file: InputFile, stream: IO[bytes]) -> Iterator[tuple[int | None, bytes]]:
    """Yield the tag and content of each outermost field. At damage, the last tag is None."""
    size_bytes, count = file.plain_path.stat().st_size, 0
    while tag := stream.read(1):
        length = 0
        for shift in range(0, 64, 7):
            byte = (stream.read(1) or b"\xff")[0]
            length |= (byte & 0x7F) << shift
            if byte < 0x80:
                break
        if tag[0] & 7 != 2 or length > size_bytes - stream.tell():
            yield None, b""
            return
        if limits.are_too_many("packets", count := count + 1, stream.tell()):
            raise file.past_limit(limits.too_many("packets"))
        yield tag[0], stream.read(length)


def _text(data: bytes) -> str:
    return data.decode(errors="replace")


def _whole(value: object) -> int | None:
    number = integer(value) if isinstance(value, str) else value
    return number if isinstance(number, int) and abs(number) < _LARGEST else None


class _Plane:
    def __init__(self, message: Any, reading: Reading) -> None:
        self._message = message
        self._reading = reading
        self._name = _text(message.name)
        self._stat_names = {entry.key: _text(entry.value.name) for entry in message.names}
        wanted = {"name" if name == "scope" else name: name for name in TEXT_STATS + INTEGER_STATS}
        self._columns = {
            key: wanted[name] for key, name in self._stat_names.items() if name in wanted
        }

    def describe(self, space: Space) -> None:
        stats = {self._stat_names.get(each.kind): self._value(each) for each in self._message.stats}
        facts = self._reading.facts
        facts.pid = _whole(stats.get("process_id")) or facts.pid
        facts.wall_offset_ns = _whole(stats.get("profile_start_time")) or facts.wall_offset_ns
        for name in ("jax", "jaxlib", "tensorflow"):
            if isinstance(version := stats.get(f"{name}_version"), str):
                facts.versions[name] = version
        if self._name.startswith("/device:"):
            space.devices[self._name] = _description(stats)
        if self._name == "/host:metadata":
            for entry in self._message.events:
                # A program is named like `jit_f(6)`, with its id.
                program_id = _whole(_text(entry.value.name).rpartition("(")[2])
                for stat in entry.value.stats:
                    space.instructions |= _instructions(program_id, stat.data)

    def batches(self, size_bytes: int) -> Iterator[pa.Table]:
        count = sum(len(line.events) for line in self._message.lines)
        if limits.are_too_many("packets", count, 2 * size_bytes):
            raise self._reading.file.past_limit(limits.too_many("packets"))
        events = self._events()
        while batch := list(islice(events, _BATCH_EVENTS)):
            yield pa.Table.from_pylist(batch, EVENTS)

    def _events(self) -> Iterator[dict[str, object]]:
        kinds = {entry.key: self._kind(entry.value) for entry in self._message.events}
        for line in self._message.lines:
            tid = (line.display_id or line.id) & 0xFFFFFFFF
            place = {"plane": self._name, "line": _text(line.name), "tid": tid}
            for event in line.events:
                if event.count:
                    self._reading.left_out["events that are sums"] += 1
                    continue
                row = place | kinds.get(event.kind, {}) | self._stats(event.stats)
                start_ns = line.timestamp_ns + (event.offset_ps + 500) // 1000
                row["start_ns"] = _whole(start_ns)
                row["end_ns"] = _whole(start_ns + (event.duration_ps + 500) // 1000)
                yield row

    def _kind(self, kind: Any) -> dict[str, object]:
        """What all events of one name have in common."""
        names: dict[str, object] = {"name": _text(kind.display_name or kind.name)}
        if kind.display_name:
            names["long_name"] = _text(kind.name)
        return names | self._stats(kind.stats)

    def _stats(self, stats: Any) -> dict[str, object]:
        found: dict[str, object] = {}
        for stat in stats:
            if column := self._columns.get(stat.kind):
                value = self._value(stat)
                found[column] = _whole(value) if column in INTEGER_STATS else str(value)
        return found

    def _value(self, stat: Any) -> object:
        kind = stat.WhichOneof("value")
        value = getattr(stat, kind) if kind else ""
        if kind == "reference":
            return self._stat_names.get(stat.reference, "")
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
