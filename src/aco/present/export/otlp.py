"""Writes OpenTelemetry's spans as an OTLP file.

The fields are those of opentelemetry-proto's trace.proto and common.proto. Each is given by its
number and by its name in JSON.
"""

from collections.abc import Iterable
from typing import BinaryIO, Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.grouped import Grouped
from aco.arrays.integers import NULL
from aco.present.export import templates as t
from aco.present.export.otel_names import IS_LIST
from aco.present.export.otel_spans import SpanBatch
from aco.present.export.templates import Template, when, when_known
from aco.present.timeline.attributes import typed_values
from aco.store.metadata import Metadata
from aco.version import __version__

Encoding = Literal["protobuf", "json", "jsonl"]
# A line of this many stays below the 1 MiB that the Collector reads by default.
_SPANS_IN_REQUEST = 256
_INTERNAL, _SERVER, _ERROR = 1, 2, 2
# It says that the span's parent is known not to be remote, as OpenTelemetry's own encoder does.
_FLAGS = 0x100
_Ends = tuple[Template, Template]


class _Protobuf:
    def message(self, number: int, name: str) -> _Ends:
        """What comes before and after a message. An item of a list has no name."""
        return (t.tag(number, t.DELIMITED), t.OPEN_SIZED), t.CLOSE_SIZED

    def items(self, name: str) -> _Ends:
        return b"", b""

    def run(self, owners: Grouped, item: Template) -> Template:
        return t.each_of(owners, item)

    def text(self, number: int, name: str, value: pa.Array | str) -> Template:
        if isinstance(value, str):
            return t.constant_bytes(self.text(number, name, _one(value)))
        return t.sized_field(number, t.copied(value))

    def small(self, number: int, name: str, values: np.ndarray | int) -> Template:
        return t.integer_field(number, values)

    integer = boolean = small

    def time(self, number: int, name: str, values: np.ndarray) -> Template:
        return t.fixed_field(number, values)

    def real(self, number: int, name: str, column: pa.Array) -> Template:
        return t.fixed_field(number, t.plain(column))

    def id(self, number: int, name: str, *parts: np.ndarray) -> Template:
        size = t.tag(number, t.DELIMITED), t.varint(8 * len(parts))
        return size, [t.fixed(part.byteswap()) for part in parts]

    def flags(self, number: int, name: str) -> Template:
        return t.tag(number, t.FIXED_32), _FLAGS.to_bytes(4, "little")


class _Json:
    """OTLP's JSON is protobuf's, but for numbers in place of enums' names, and ids in hex."""

    def _key(self, name: str) -> Template:
        return t.COMMA, f'"{name}":'.encode() if name else b""

    def message(self, number: int, name: str) -> _Ends:
        return (self._key(name), b"{"), b"}"

    def items(self, name: str) -> _Ends:
        return (self._key(name), b"["), b"]"

    def run(self, owners: Grouped, item: Template) -> Template:
        return t.each_in_json(owners, item)

    def text(self, number: int, name: str, value: pa.Array | str) -> Template:
        if isinstance(value, str):
            return self._key(name), t.constant_bytes(t.json_string(_one(value)))
        return self._key(name), t.json_string(value)

    def small(self, number: int, name: str, values: np.ndarray | int) -> Template:
        return self._key(name), b"%d" % values if isinstance(values, int) else t.decimal(values)

    def integer(self, number: int, name: str, values: np.ndarray) -> Template:
        return self._key(name), b'"', t.decimal(values), b'"'

    time = integer

    def boolean(self, number: int, name: str, values: np.ndarray) -> Template:
        return self._key(name), t.json_boolean(values)

    def real(self, number: int, name: str, column: pa.Array) -> Template:
        values = t.plain(column)
        words = (np.isnan(values), b'"NaN"'), (values == np.inf, b'"Infinity"')
        others = [when(*own) for own in (*words, (values == -np.inf, b'"-Infinity"'))]
        return self._key(name), t.json_number(column), others

    def id(self, number: int, name: str, *parts: np.ndarray) -> Template:
        return self._key(name), b'"', [*map(t.hexadecimal, parts)], b'"'

    def flags(self, number: int, name: str) -> Template:
        return self.small(number, name, _FLAGS)


_Form = _Protobuf | _Json


def write_otlp(
    batches: Iterable[SpanBatch], metadata: Metadata, encoding: Encoding, stream: BinaryIO
) -> int:
    """Write one ExportTraceServiceRequest, or for `jsonl` one on each line. Returns the spans."""
    # Messages of protobuf that follow one another parse as one.
    form: _Form = _Protobuf() if encoding == "protobuf" else _Json()
    request = b'{"resourceSpans":[', b"]}\n"
    count = 0
    stream.write(request[0] * (encoding == "json"))
    for batch in batches:
        processes = Grouped.of(batch.pids)
        places = np.empty(len(batch.pids), np.int64)
        places[processes.order] = np.arange(len(places))
        places -= processes.bounds[processes.codes]
        is_last = (places + 1) % _SPANS_IN_REQUEST == 0
        is_last |= places + 1 == processes.counts[processes.codes]
        before, after = _around_spans(form, metadata, batch.pids)
        if encoding == "jsonl":
            before, after = (request[0], before), (after, request[1])
        stream.write(b"," * (encoding == "json" and count > 0))
        row = (
            when(places % _SPANS_IN_REQUEST == 0, before),
            _span(form, batch),
            when(is_last, after),
        )
        t.write_rows(stream.write, [(len(places), row)], processes.order)
        count += len(places)
    stream.write(request[1] * (encoding == "json"))
    return count


def _one(text: str) -> pa.Array:
    return pa.array([text.encode(errors="backslashreplace").decode()])


def _within(ends: _Ends, *fields: Template) -> Template:
    return ends[0], fields, ends[1]


def _around_spans(form: _Form, metadata: Metadata, pids: np.ndarray) -> _Ends:
    """What comes before and after some spans of one process."""
    labels = metadata.labels
    described = {
        "service.name": labels.get("service") or metadata.title or "unknown_service",
        "service.version": labels.get("version"),
        "host.name": labels.get("host"),
        "aco.session": metadata.id,
    }
    pairs = [
        _pair(form, 1, key, form.text(1, "stringValue", text))
        for key, text in described.items()
        if text
    ]
    process = _pair(form, 1, "process.pid", form.integer(3, "intValue", pids))
    attributes = _within(
        form.items("attributes"), pairs, when((pids != NULL) & (pids != 0), process)
    )
    scope = form.text(1, "name", "aco"), form.text(2, "version", __version__)
    outer, inner = form.message(1, ""), form.message(2, "")
    scopes, spans = form.items("scopeSpans"), form.items("spans")
    before = [outer[0], _within(form.message(1, "resource"), attributes), scopes[0], inner[0]]
    before += [_within(form.message(1, "scope"), scope), spans[0]]
    return before, (spans[1], inner[1], scopes[1], outer[1])


def _span(form: _Form, batch: SpanBatch) -> Template:
    ids, (rows, owners) = batch.ids, batch.attributes
    pairs = [
        when_known(column, _pair(form, 9, key, _value(form, column)))
        for key, column in batch.columns.items()
    ]
    if rows.num_rows:
        value: Template = [when_known(own, _value(form, own)) for own in typed_values(rows)]
        is_list = np.asarray(pc.fill_null(rows[IS_LIST], False))
        items = _within(form.items("values"), _within(form.message(1, ""), value))
        value = when(is_list, _within(form.message(5, "arrayValue"), items)), when(~is_list, value)
        pairs.append(form.run(owners, _pair(form, 9, rows["key"].combine_chunks(), value)))
    return _within(
        form.message(2, ""),
        form.id(1, "traceId", ids.trace_high, ids.trace_low),
        form.id(2, "spanId", ids.own),
        when(ids.parent != 0, form.id(4, "parentSpanId", ids.parent)),
        form.text(5, "name", batch.names),
        when(batch.is_server, form.small(6, "kind", _SERVER)),
        when(~batch.is_server, form.small(6, "kind", _INTERNAL)),
        form.time(7, "startTimeUnixNano", batch.starts_ns),
        form.time(8, "endTimeUnixNano", batch.ends_ns),
        _within(form.items("attributes"), pairs),
        _within(form.message(15, "status"), when(batch.failed, form.small(3, "code", _ERROR))),
        form.flags(16, "flags"),
    )


def _pair(form: _Form, number: int, key: pa.Array | str, value: Template) -> Template:
    wrapped = _within(form.message(2, "value"), value)
    return _within(form.message(number, ""), form.text(1, "key", key), wrapped)


def _value(form: _Form, column: pa.Array) -> Template:
    if pa.types.is_boolean(column.type):
        return form.boolean(2, "boolValue", t.plain(column))
    if pa.types.is_integer(column.type):
        return form.integer(3, "intValue", t.plain(column))
    if pa.types.is_floating(column.type):
        return form.real(4, "doubleValue", column)
    return form.text(1, "stringValue", column)
