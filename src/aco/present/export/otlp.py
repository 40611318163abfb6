"""Writes OpenTelemetry's spans as an OTLP file. Importing it needs the extra `otlp`."""

import json
from base64 import b64decode
from collections.abc import Iterable, Iterator
from typing import Any, BinaryIO, Literal

from google.protobuf.json_format import MessageToDict
from opentelemetry.exporter.otlp.proto.common.trace_encoder import encode_spans
from opentelemetry.sdk.trace import ReadableSpan

Encoding = Literal["protobuf", "json", "jsonl"]
# A line of this many stays below the 1 MiB that the Collector reads by default.
_SPANS_IN_REQUEST = 256


def write_otlp(batches: Iterable[list[ReadableSpan]], encoding: Encoding, stream: BinaryIO) -> int:
    """Write one ExportTraceServiceRequest, or for `jsonl` one on each line. Returns the spans."""
    count = 0
    if encoding == "json":
        stream.write(b'{"resourceSpans":[')
    for spans in _in_requests(batches):
        request = encode_spans(spans)
        if encoding == "protobuf":
            # Messages that follow one another parse as one.
            stream.write(request.SerializeToString())
        elif encoding == "jsonl":
            stream.write(_text({"resourceSpans": _as_json(request)}) + b"\n")
        else:
            stream.write(b"," * (count > 0) + _text(_as_json(request))[1:-1])
        count += len(spans)
    if encoding == "json":
        stream.write(b"]}\n")
    return count


def _in_requests(batches: Iterable[list[ReadableSpan]]) -> Iterator[list[ReadableSpan]]:
    for batch in batches:
        for first in range(0, len(batch), _SPANS_IN_REQUEST):
            yield batch[first : first + _SPANS_IN_REQUEST]


def _as_json(request: Any) -> list[Any]:
    """OTLP's JSON is protobuf's, but for numbers in place of enums' names, and ids in hex."""
    resources: list[Any] = MessageToDict(request, use_integers_for_enums=True)["resourceSpans"]
    for scope in (scope for resource in resources for scope in resource["scopeSpans"]):
        for span in scope["spans"]:
            for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
                span[key] = b64decode(span[key]).hex()
    return resources


def _text(value: object) -> bytes:
    return json.dumps(value, separators=(",", ":")).encode()
