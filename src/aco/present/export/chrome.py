"""Chrome's Trace Event JSON, an event to a line."""

import json
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.present.export.templates import (
    COMMA,
    Template,
    constant_bytes,
    copied,
    decimal,
    each_in_json,
    encoded,
    json_boolean,
    json_number,
    json_string,
    microseconds,
    plain,
    when_known,
    write_rows,
)
from aco.present.timeline.attributes import typed_values
from aco.present.timeline.columns import NEVER
from aco.present.timeline.timeline import Part, SliceBatch, Timeline
from aco.present.timeline.tracks import Numbering

# Viewers read microseconds as doubles. Up to here, 13 days, that loses no nanosecond.
EXACT_NS = 1 << 50


def origin_for_chrome(timeline: Timeline) -> int:
    """The time to write as 0: the clock's own zero if that keeps times exact, else the start."""
    return 0 if timeline.first_ns >= 0 and timeline.last_ns <= EXACT_NS else timeline.first_ns


def write_chrome(timeline: Timeline, origin_ns: int, stream: BinaryIO) -> None:
    # As text, or it would be rounded too.
    about = json.dumps({"origin_ns": str(origin_ns)})
    stream.write(f'{{"displayTimeUnit":"ns","otherData":{about},"traceEvents":[\n'.encode())
    places = _places(timeline)

    def events(tracks: np.ndarray, times_ns: np.ndarray, *fields: Template) -> tuple[int, Template]:
        time = microseconds(times_ns - origin_ns)
        return len(tracks), (b'{"ph":', fields, copied(places, tracks), time, b"},\n")

    for part in timeline.parts(binds_by_time=True):
        if part.new_tracks:
            places = _places(timeline)
        tables = [
            events(part.tracks[own.numbers], part.starts_ns[own.numbers], _slice_fields(part, own))
            for own in part.batches
        ]
        write_rows(stream.write, tables, part.order)
        # Perfetto takes a flow that ends before it starts for an error.
        for phase, kept in ((b'"s"', part.flows.is_first), (b'"f","bp":"e"', ~part.flows.is_first)):
            rows, ids = part.flows.slices[kept], decimal(part.flows.ids[kept])
            fields = phase, b',"cat":"launch","name":"launch","id":', ids
            write_rows(stream.write, [events(part.tracks[rows], part.starts_ns[rows], fields)])

    names = pa.array([track.name for track in timeline.tracks.all])
    names = encoded(len(names), json_string(names))
    for samples in timeline.samples():
        name, value = copied(names, samples.tracks), json_number(pa.array(samples.values))
        counter = b'"C","name":', name, b',"args":{"value":', value, b"}"
        write_rows(stream.write, [events(samples.tracks, samples.times_ns, counter)])
    # Only now is the order of the tracks known.
    lines = (json.dumps(own, separators=(",", ":")) for own in _track_events(timeline.numbering))
    stream.write(",\n".join(lines).encode() + b"\n]}\n")


def _places(timeline: Timeline) -> pa.Array:
    """For each track, the members that put an event on it, and the key of its time."""
    numbering = timeline.numbering
    return pa.array(
        f',"pid":{numbering.pids.get(track.group)},"tid":{numbering.tids.get(track, 0)},"ts":'
        for track in timeline.tracks.all
    ).cast(pa.string())


def _track_events(numbering: Numbering) -> Iterator[dict[str, object]]:
    def about(kind: str, name: str, index: int, **ids: int) -> Iterator[dict[str, object]]:
        yield {"ph": "M", "name": f"{kind}_name", **ids, "args": {"name": name}}
        yield {"ph": "M", "name": f"{kind}_sort_index", **ids, "args": {"sort_index": index}}

    pids, tids = numbering.pids, numbering.tids
    for index, group in enumerate(sorted(pids, key=lambda group: group.position)):
        yield from about("process", group.name, index, pid=pids[group])
    for index, track in enumerate(sorted(tids, key=lambda track: track.position)):
        yield from about("thread", track.name, index, pid=pids[track.group], tid=tids[track])


def _slice_fields(part: Part, batch: SliceBatch) -> Template:
    starts, ends = part.starts_ns[batch.numbers], part.ends_ns[batch.numbers]
    # A batch is of one table, so its slices are all open or all closed.
    phase = b'"B"' if ends[0] == NEVER else (b'"X","dur":', microseconds(ends - starts))
    members = []
    for name, column in batch.arguments.items():
        column = _writable(column)
        members.append(when_known(column, COMMA, _quoted(name), b":", _value(column)))
    if batch.attributes:
        rows, owners = batch.attributes
        columns = [*map(_writable, typed_values(rows))]
        kept = np.any([np.asarray(own.is_valid()) for own in columns], axis=0)
        keys, *columns = (own.filter(kept) for own in (rows["key"].combine_chunks(), *columns))
        value = [when_known(own, _value(own)) for own in columns]
        members.append(each_in_json(owners[kept], COMMA, json_string(keys), b":", value))
    named = b',"cat":', _quoted(batch.category), b',"name":', json_string(batch.names)
    return phase, named, (b',"args":{', members, b"}") if members else b""


def _quoted(text: str) -> bytes:
    return constant_bytes(json_string(pa.array([text])))


def _writable(column: pa.Array) -> pa.Array:
    """The column with a null for each number that JSON lacks."""
    is_real = pa.types.is_floating(column.type)
    return pc.if_else(pc.is_finite(column), column, None) if is_real else column


def _value(column: pa.Array) -> Template:
    if pa.types.is_floating(column.type):
        return json_number(column)
    if pa.types.is_boolean(column.type):
        return json_boolean(plain(column))
    return decimal(plain(column)) if pa.types.is_integer(column.type) else json_string(column)
