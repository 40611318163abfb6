"""Sends one session's incident and slow steps to an OTLP endpoint. It needs the extra `otlp`."""

import json
import logging
from hashlib import blake2b
from urllib.parse import urlsplit

import numpy as np
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.trace.export import SpanExportResult
from opentelemetry.trace import Link, SpanContext, Status, StatusCode, TraceFlags

from aco.analyze.like_steps import read_like_steps
from aco.analyze.step_rows import read_step_rows
from aco.analyze.summary import Summary
from aco.daemon.otlp_spans import SCOPE, readable_spans
from aco.store.bundle import Bundle
from aco.store.metadata import Incident, Metadata

_TIMEOUT_S = 10
_MOST_STEPS, _MOST_SPANS, _SPANS_IN_REQUEST = 100, 10_000, 500


def send(
    bundle: Bundle, summary: Summary, url: str, factor: float, excess_ns: int, sent_ids: list[int]
) -> list[int]:
    """Returns the ids of the steps that it sent. Raises OSError if the endpoint takes none.

    A step is slow if it took `factor` times as long as those like it, and `excess_ns` more.
    """
    incident = bundle.metadata.incident
    named = [incident.step_id, *incident.stuck_step_ids] if incident else []
    known = {None, *sent_ids}
    step_ids = [
        own
        for own in dict.fromkeys([*named, *_slow_steps(bundle, factor, excess_ns)])
        if own not in known
    ][:_MOST_STEPS]
    spans = readable_spans(
        bundle, summary, [own for own in step_ids if own is not None], _MOST_SPANS
    )
    if incident:
        spans.insert(0, _span_of(incident, bundle.metadata, spans))
    # The exporter's own lines could show the URL.
    logging.getLogger("opentelemetry").addHandler(logging.NullHandler())
    exporter = OTLPSpanExporter(_with_path(url), timeout=_TIMEOUT_S)
    try:
        for first in range(0, len(spans), _SPANS_IN_REQUEST):
            if (
                exporter.export(spans[first : first + _SPANS_IN_REQUEST])
                != SpanExportResult.SUCCESS
            ):
                raise OSError("it could not be reached, or refused the spans")
    finally:
        exporter.shutdown()  # type: ignore[no-untyped-call]
    return [own for own in step_ids if own is not None]


def _with_path(url: str) -> str:
    parts = urlsplit(url)
    return url if parts.path.strip("/") else parts._replace(path="/v1/traces").geturl()


def _slow_steps(bundle: Bundle, factor: float, excess_ns: int) -> list[int]:
    """The ids of the slow steps, slowest first."""
    if not (steps := read_step_rows(bundle, None)):
        return []
    took_ns, usual_ns = steps.lengths, read_like_steps(bundle, steps).usual_ns.astype(np.int64)
    slow = np.flatnonzero((took_ns > factor * usual_ns) & (took_ns - usual_ns > excess_ns))
    slow = slow[np.argsort((usual_ns - took_ns)[slow], kind="stable")]
    ids: list[int] = steps.ids[slow[: 2 * _MOST_STEPS]].tolist()
    return ids


def _span_of(incident: Incident, metadata: Metadata, steps: list[ReadableSpan]) -> ReadableSpan:
    """The incident as a trace of its own, with links to its steps."""
    frame = incident.code[0] if incident.code else {}
    attributes = {
        "aco.incident.trigger": incident.trigger,
        "aco.incident.message": incident.message,
        "aco.incident.explanation": incident.explanation,
        "aco.incident.attributes": json.dumps(incident.attributes) if incident.attributes else None,
        "aco.cause": incident.cause,
        "aco.step_id": incident.step_id,
        "code.function.name": frame.get("function"),
        "code.file.path": frame.get("file"),
        "code.line.number": frame.get("line"),
    }
    resource = {
        "service.name": metadata.labels.get("service") or metadata.title or "unknown_service",
        "service.version": metadata.labels.get("version"),
        "host.name": metadata.labels.get("host"),
        "process.pid": incident.pid,
        "aco.session": metadata.id,
    }
    digest = blake2b(metadata.id.encode(), digest_size=24).digest()
    ids = int.from_bytes(digest[:16]), int.from_bytes(digest[16:])
    wall_ns = incident.time_ns + metadata.anchors[0].wall_ns - metadata.anchors[0].session_ns
    named = {incident.step_id, *incident.stuck_step_ids} - {None}
    return ReadableSpan(
        f"aco incident: {incident.trigger}",
        SpanContext(*ids, False, TraceFlags(TraceFlags.SAMPLED)),
        resource=Resource({key: value for key, value in resource.items() if value}),
        attributes={key: value for key, value in attributes.items() if value is not None},
        links=[
            Link(step.context)
            for step in steps
            if step.context and (step.attributes or {}).get("aco.step_id") in named
        ],
        status=Status(StatusCode.ERROR, incident.message),
        start_time=wall_ns,
        end_time=wall_ns,
        instrumentation_scope=SCOPE,
    )
