"""Perfetto's own format: a packet for each begin, end and sample.

Perfetto sorts packets by time and keeps the file's order within one nanosecond. Slices are written
in order of start, from the outside in, and each one's end straight after its begin. So a slice ends
before another begins at the same time.
"""

from dataclasses import replace
from typing import Any, BinaryIO

import numpy as np
import pyarrow as pa
from perfetto.protos.perfetto.trace import perfetto_trace_pb2 as protos

from aco.arrays.grouped import Grouped
from aco.arrays.integers import stable_order
from aco.present.export.templates import (
    Template,
    constant_bytes,
    copied,
    each_of,
    fixed_field,
    integer_field,
    plain,
    sized_field,
    when,
    when_known,
    write_rows,
)
from aco.present.timeline.attributes import typed_values
from aco.present.timeline.columns import NEVER, used_texts
from aco.present.timeline.timeline import Part, SliceBatch, Timeline
from aco.present.timeline.tracks import Track, TrackGroup

_SEQUENCE = 1


def _numbers(message: Any) -> dict[str, int]:
    return {field.name: field.number for field in message.DESCRIPTOR.fields}


_TRACE = _numbers(protos.Trace)
_PACKET = _numbers(protos.TracePacket)
_EVENT = _numbers(protos.TrackEvent)
_ARGUMENT = _numbers(protos.DebugAnnotation)
_INTERNED = _numbers(protos.InternedData)
# Every kind of interned text has these two fields.
_ID, _TEXT = _numbers(protos.EventName).values()


def origin_for_perfetto(timeline: Timeline) -> int:
    """The time to write as 0: the clock's own zero, unless the session has negative times."""
    return min(timeline.first_ns, 0)


def write_perfetto(timeline: Timeline, origin_ns: int, stream: BinaryIO) -> None:
    stream.write(_header(timeline, origin_ns))
    groups: dict[TrackGroup, int] = {}
    strings = _Strings(stream)
    for part in timeline.parts(binds_by_time=False):
        stream.write(_descriptions(timeline, part.new_tracks, groups))
        tables = [
            (len(batch.names), _slices(part, batch, origin_ns, strings)) for batch in part.batches
        ]
        write_rows(stream.write, tables, part.order)
    for samples in timeline.samples():
        event = _event(
            _track_ids(samples.tracks),
            samples.times_ns - origin_ns,
            integer_field(_EVENT["type"], protos.TrackEvent.TYPE_COUNTER),
            fixed_field(_EVENT["double_counter_value"], samples.values),
        )
        write_rows(stream.write, [(len(samples.values), event)])


def _packet(*fields: Template) -> Template:
    sequence = integer_field(_PACKET["trusted_packet_sequence_id"], _SEQUENCE)
    return sized_field(_TRACE["packet"], sequence, fields)


def _event(track_ids: np.ndarray, times_ns: np.ndarray, *fields: Template) -> Template:
    track = integer_field(_EVENT["track_uuid"], track_ids)
    time = integer_field(_PACKET["timestamp"], times_ns)
    return _packet(time, sized_field(_PACKET["track_event"], track, fields))


def _track_ids(indexes: Any) -> Any:
    """Tracks have the odd ids, and their groups the even ones."""
    return 2 * indexes + 1


def _header(timeline: Timeline, origin_ns: int) -> bytes:
    trace = protos.Trace()
    first = trace.packet.add(
        trusted_packet_sequence_id=_SEQUENCE,
        sequence_flags=protos.TracePacket.SEQ_INCREMENTAL_STATE_CLEARED,
        timestamp=timeline.first_ns - origin_ns,
    )
    first.chrome_events.metadata.add(name="origin_ns", int_value=origin_ns)
    return bytes(trace.SerializeToString())


def _descriptions(timeline: Timeline, new: list[Track], groups: dict[TrackGroup, int]) -> bytes:
    """Describes the tracks, and adds their groups to `groups`, which has the id of each."""
    trace = protos.Trace()

    def describe(uuid: int, **fields: Any) -> None:
        descriptor = protos.TrackDescriptor(uuid=uuid, **fields)
        trace.packet.add(trusted_packet_sequence_id=_SEQUENCE, track_descriptor=descriptor)

    tracks, pids, tids = timeline.tracks, timeline.numbering.pids, timeline.numbering.tids
    for group in (track.group for track in new):
        if group not in groups:
            groups[group] = 2 * len(groups) + 2
            describe(groups[group], process={"pid": pids[group], "process_name": group.name})
    for track in new:
        uuid = _track_ids(tracks.index(track))
        if track.is_counter:
            describe(uuid, name=track.name, parent_uuid=groups[track.group], counter={})
        elif not track.is_thread:
            describe(uuid, name=track.name, parent_uuid=groups[track.group])
        elif track.lane:
            first_lane = _track_ids(tracks.index(replace(track, lane=0)))
            describe(uuid, name=track.name, parent_uuid=first_lane)
        else:
            thread = {"pid": pids[track.group], "tid": tids[track], "thread_name": track.name}
            describe(uuid, thread=thread)
    return bytes(trace.SerializeToString())


class _Strings:
    """Writes texts once and gives them ids. It remembers only a few, so nothing grows with them."""

    _MOST_KEPT, _FEW = 1000, 64

    def __init__(self, stream: BinaryIO) -> None:
        self._stream, self._next_id = stream, 1
        self._kept: dict[tuple[str, str], int] = {}

    def of_column(self, table: str, column: pa.Array) -> np.ndarray:
        """The id of each row's text."""
        values, rows = used_texts(column)
        if len(values) > self._FEW:
            return np.asarray(self._write(table, values) + rows)
        return np.array([self.of(table, own) for own in values.to_pylist()], np.int64).take(rows)

    def of(self, table: str, text: str) -> int:
        if (table, text) not in self._kept:
            if len(self._kept) == self._MOST_KEPT:
                self._kept.clear()
            self._kept[table, text] = self._write(table, pa.array([text]))
        return self._kept[table, text]

    def _write(self, table: str, values: pa.Array) -> int:
        """Gives the values consecutive ids, and returns the first."""
        first, count = self._next_id, len(values)
        ids = integer_field(_ID, first + np.arange(count))
        entry = sized_field(_INTERNED[table], ids, sized_field(_TEXT, copied(values)))
        entries = sized_field(_PACKET["interned_data"], each_of(Grouped.whole(count), entry))
        self._stream.write(constant_bytes(_packet(entries)))
        self._next_id += count
        return first


def _slices(part: Part, batch: SliceBatch, origin_ns: int, strings: _Strings) -> Template:
    """The begin of each slice, and its end if it has one."""
    tracks = _track_ids(part.tracks[batch.numbers])
    starts, ends = part.starts_ns[batch.numbers], part.ends_ns[batch.numbers]
    kinds = protos.TrackEvent
    types = np.where(starts == ends, kinds.TYPE_INSTANT, kinds.TYPE_SLICE_BEGIN)
    fields = [
        integer_field(_EVENT["type"], types),
        _flows(part, batch.numbers),
        integer_field(_EVENT["category_iids"], strings.of("event_categories", batch.category)),
        integer_field(_EVENT["name_iid"], strings.of_column("event_names", batch.names)),
    ]
    for name, values in batch.arguments.items():
        key = strings.of("debug_annotation_names", name)
        fields.append(when_known(values, _argument(key, _value(values, strings))))
    if batch.attributes:
        rows, owners = batch.attributes
        keys = rows["key"].combine_chunks().dictionary_encode()
        value = [when_known(own, _value(own, strings)) for own in typed_values(rows)]
        ids = strings.of_column("debug_annotation_names", keys)
        fields.append(each_of(owners, _argument(ids, value)))
    end = _event(tracks, ends - origin_ns, integer_field(_EVENT["type"], kinds.TYPE_SLICE_END))
    return _event(tracks, starts - origin_ns, fields), when((ends != starts) & (ends != NEVER), end)


def _flows(part: Part, numbers: slice) -> Template:
    """Both slices of a flow carry its id.

    Neither terminates it: Perfetto takes that for an error where clocks put a kernel before its
    launch.
    """
    slices = part.flows.slices
    own = np.flatnonzero((slices >= numbers.start) & (slices < numbers.stop))
    own = own[stable_order(slices[own])]
    owners = Grouped(slices[own] - numbers.start, numbers.stop - numbers.start)
    return each_of(owners, fixed_field(_EVENT["flow_ids"], part.flows.ids[own]))


def _argument(name_ids: np.ndarray | int, value: Template) -> Template:
    name = integer_field(_ARGUMENT["name_iid"], name_ids)
    return sized_field(_EVENT["debug_annotations"], name, value)


def _value(column: pa.Array, strings: _Strings) -> Template:
    if pa.types.is_dictionary(column.type):
        ids = strings.of_column("debug_annotation_string_values", column)
        return integer_field(_ARGUMENT["string_value_iid"], ids)
    if pa.types.is_string(column.type):
        return sized_field(_ARGUMENT["string_value"], copied(column))
    if pa.types.is_floating(column.type):
        return fixed_field(_ARGUMENT["double_value"], plain(column))
    field = "bool_value" if pa.types.is_boolean(column.type) else "int_value"
    return integer_field(_ARGUMENT[field], plain(column))
