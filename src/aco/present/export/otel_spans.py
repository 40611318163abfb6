"""A session's steps and spans as OpenTelemetry's spans. Importing it needs the extra `otlp`."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from opentelemetry.sdk.resources import Resource
from opentelemetry.sdk.trace import ReadableSpan
from opentelemetry.sdk.util.instrumentation import InstrumentationScope
from opentelemetry.trace import SpanContext, SpanKind, Status, StatusCode, TraceFlags

from aco.analyze.summary import Summary
from aco.arrays.integers import NULL, integers
from aco.present.export.otel_names import causes_of, step_names
from aco.present.timeline.columns import NEVER
from aco.present.timeline.window import Window
from aco.store.attributes import span_attributes, step_attributes
from aco.store.bundle import Bundle
from aco.version import __version__

_BATCH_ROWS = 1 << 14
_SCOPE = InstrumentationScope("aco", __version__)
_ALL_TIME = Window(-NEVER, NEVER)
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-([0-9a-f]{32})-([0-9a-f]{16})-")
_Row = dict[str, Any]


def otel_spans(
    bundle: Bundle,
    summary: Summary | None = None,
    step_ids: np.ndarray | None = None,
    window: Window = _ALL_TIME,
) -> Iterator[list[ReadableSpan]]:
    """Yield the steps, then the spans, in batches. With `step_ids`, only those and their spans.

    A step that took OpenTelemetry's ids is a child of that span, and any other starts a trace.
    A `summary` spares analysing the session again. A step has the same ids in every session that
    holds it, so a back end can tell a repeat.
    """
    builder = _Builder(bundle, causes_of(bundle, summary))
    for table in ("steps", "open_steps", "spans"):
        for piece in bundle.pieces(table):
            starts, ends = integers(piece, "start_ns"), integers(piece, "end_ns")
            if table == "open_steps":
                ends = np.maximum(starts, bundle.metadata.end_ns or 0)
                piece = piece.drop_columns("end_ns").append_column("end_ns", pa.array(ends))
            kept = (starts != NULL) & (ends != NULL) & window.holds(starts, ends)
            if step_ids is not None:
                kept &= np.isin(integers(piece, "step_id"), step_ids)
            piece = piece.filter(kept)
            for first in range(0, piece.num_rows, _BATCH_ROWS):
                rows = piece.slice(first, _BATCH_ROWS)
                yield list(builder.spans(rows) if table == "spans" else builder.steps(rows, table))


@dataclass(frozen=True, slots=True)
class _Ids:
    trace_id: int
    span_id: int


class _Builder:
    def __init__(self, bundle: Bundle, causes: Mapping[int, _Row]) -> None:
        self._bundle, self._causes, self._metadata = bundle, causes, bundle.metadata
        anchors = self._metadata.anchors
        self._to_wall_ns = anchors[0].wall_ns - anchors[0].session_ns if anchors else 0
        self._resources: dict[int | None, Resource] = {}
        self._steps: dict[int, _Ids] = {}
        self._roots: dict[int, int] | None = None

    def steps(self, rows: pa.Table, table: str) -> Iterator[ReadableSpan]:
        ids = rows["step_id"].drop_null().to_pylist()
        stored, tokens = step_attributes(self._bundle, ids), self._tokens(ids)
        for row in rows.to_pylist():
            own: _Row = dict(stored.get(row["step_id"], {}))
            seed = self._metadata.labels.get("host"), row["pid"], row["tid"], row["start_ns"]
            parent = _parent_of(own)
            made = _Ids(parent.trace_id if parent else _hash(16, seed), _hash(8, seed, row["name"]))
            if row["step_id"] is not None:
                self._steps[row["step_id"]] = made
            attributes = step_names(tokens.get(row["step_id"], {}) | own, self._metadata.labels)
            attributes |= {f"aco.{key}": row.get(key) for key in ("step_id", "items", "device_ns")}
            attributes |= self._causes.get(row["step_id"], {})
            if table == "open_steps":
                attributes["aco.open"] = True
            kind = SpanKind.SERVER if "http.response.status_code" in attributes else None
            yield self._span(row, made, parent, attributes, kind)

    def spans(self, rows: pa.Table) -> Iterator[ReadableSpan]:
        stored = span_attributes(self._bundle, rows["span_id"].drop_null().to_pylist())
        for row in rows.to_pylist():
            step, span_id, parent_id = (
                self._steps.get(row["step_id"]),
                row["span_id"],
                row["parent_id"],
            )
            seed = step.span_id if step else self._metadata.id
            trace_id = step.trace_id if step else _hash(16, seed, self._root_of(span_id))
            parent = step if parent_id is None else _Ids(trace_id, _hash(8, seed, parent_id))
            made = _Ids(trace_id, _hash(8, seed, span_id))
            yield self._span(row, made, parent, dict(stored.get(span_id, {})))

    def _span(
        self, row: _Row, ids: _Ids, parent: _Ids | None, values: _Row, kind: SpanKind | None = None
    ) -> ReadableSpan:
        values |= {"thread.id": row["tid"], "error.type": row.get("error")}
        return ReadableSpan(
            row["name"] or "step",
            _context(ids),
            _context(parent) if parent else None,
            self._resource(row["pid"]),
            {key: value for key, value in values.items() if value is not None},
            kind=kind or SpanKind.INTERNAL,
            status=Status(StatusCode.ERROR if row.get("failed") else StatusCode.UNSET),
            start_time=max(row["start_ns"] + self._to_wall_ns, 0),
            end_time=max(row["end_ns"] + self._to_wall_ns, 0),
            instrumentation_scope=_SCOPE,
        )

    def _resource(self, pid: int | None) -> Resource:
        if pid not in self._resources:
            labels = self._metadata.labels
            values = {
                "service.name": labels.get("service") or self._metadata.title or "unknown_service",
                "service.version": labels.get("version"),
                "host.name": labels.get("host"),
                "process.pid": pid,
                "aco.session": self._metadata.id,
            }
            self._resources[pid] = Resource({key: own for key, own in values.items() if own})
        return self._resources[pid]

    def _tokens(self, step_ids: list[int]) -> dict[int, _Row]:
        """What `t.token()` recorded for each step, under the names of vLLM's attributes."""
        found: dict[int, _Row] = {}
        for piece in self._bundle.pieces("tokens", ["step_id", "count", "position", "gap_ns"]):
            piece = piece.filter(pc.field("step_id").isin(pa.array(step_ids, pa.int64())))
            for row in piece.group_by("step_id").aggregate([("count", "sum")]).to_pylist():
                own = found.setdefault(row["step_id"], {"output_tokens": 0})
                own["output_tokens"] += row["count_sum"] or 0
            for row in piece.filter(pc.field("position") == 0).to_pylist():
                found[row["step_id"]]["ttft_ns"] = row["gap_ns"]
        return found

    def _root_of(self, span_id: int) -> int:
        """The outermost span around one whose step is not exported. They share a trace."""
        if self._roots is None:
            rows = self._bundle.table("spans", ["span_id", "parent_id", "step_id"])
            rows = rows.filter(~np.isin(integers(rows, "step_id"), list(self._steps)))
            rows = rows.filter(pc.field("parent_id").is_valid()).sort_by("span_id")
            # A parent begins first, so it has the lower id.
            self._roots = {}
            for own, parent in zip(*rows.select([0, 1]).to_pydict().values(), strict=True):
                self._roots[own] = self._roots.get(parent, parent)
        return self._roots.get(span_id, span_id)


def _parent_of(attributes: _Row) -> _Ids | None:
    """The span that was current when the step began, or else its caller's."""
    current = f"00-{attributes.get('trace_id')}-{attributes.get('span_id')}-"
    for text in (current, str(attributes.get("traceparent"))):
        if found := _TRACEPARENT.match(text):
            ids = _Ids(int(found[1], 16), int(found[2], 16))
            if ids.trace_id and ids.span_id:
                return ids
    return None


def _context(ids: _Ids) -> SpanContext:
    return SpanContext(ids.trace_id, ids.span_id, False, TraceFlags(TraceFlags.SAMPLED))


def _hash(size_bytes: int, *parts: object) -> int:
    return int.from_bytes(blake2b(ascii(parts).encode(), digest_size=size_bytes).digest()) or 1
