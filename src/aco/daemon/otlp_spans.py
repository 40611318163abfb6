"""Exported steps as the objects that OpenTelemetry's exporter sends. It needs the extra `otlp`."""

import io
from collections.abc import Iterable
from typing import Any

import numpy as np
from opentelemetry.proto.trace.v1.trace_pb2 import Span, TracesData
from opentelemetry.proto.trace.v1.trace_pb2 import Status as StoredStatus
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from aco.analyze.summary import Summary
from aco.present.export.otel_spans import span_batches
from aco.present.export.otlp import write_otlp
from aco.store.bundle import Bundle
from aco.version import __version__

SCOPE = InstrumentationScope("aco", __version__)


def readable_spans(
    bundle: Bundle, summary: Summary, step_ids: list[int], most: int
) -> list[ReadableSpan]:
    """These steps and then their spans, as `aco export` writes them, up to `most` in all."""
    stream = io.BytesIO()
    batches = span_batches(bundle, summary, np.array(step_ids, np.int64))
    write_otlp(batches, bundle.metadata, "protobuf", stream)
    found: list[tuple[Span, Resource]] = []
    for process in TracesData.FromString(stream.getvalue()).resource_spans:
        resource = Resource(_values(process.resource.attributes))
        found += [(span, resource) for span in process.scope_spans[0].spans]
    found.sort(key=lambda own: all(pair.key != "aco.step_id" for pair in own[0].attributes))
    return [_readable(*own) for own in found[:most]]


def _readable(span: Span, resource: Resource) -> ReadableSpan:
    def context(span_id: bytes) -> SpanContext:
        ids = int.from_bytes(span.trace_id), int.from_bytes(span_id)
        return SpanContext(*ids, False, TraceFlags(TraceFlags.SAMPLED))

    failed = span.status.code == StoredStatus.STATUS_CODE_ERROR
    return ReadableSpan(
        span.name,
        context(span.span_id),
        context(span.parent_span_id) if span.parent_span_id else None,
        resource,
        _values(span.attributes),
        kind=SpanKind.SERVER if span.kind == Span.SPAN_KIND_SERVER else SpanKind.INTERNAL,
        status=Status(StatusCode.ERROR if failed else StatusCode.UNSET),
        start_time=span.start_time_unix_nano,
        end_time=span.end_time_unix_nano,
        instrumentation_scope=SCOPE,
    )


def _values(pairs: Iterable[Any]) -> dict[str, Any]:
    return {pair.key: _value(pair.value) for pair in pairs}


def _value(stored: Any) -> Any:
    value = getattr(stored, kind := stored.WhichOneof("value"))
    return [*map(_value, value.values)] if kind == "array_value" else value
