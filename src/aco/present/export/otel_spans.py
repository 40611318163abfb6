"""A session's steps and spans as OpenTelemetry's spans, in columns."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from aco.analyze.summary import Summary
from aco.arrays.integers import NULL, integers, otherwise
from aco.present.export.otel_ids import IdMaker, Ids
from aco.present.export.otel_names import (
    Attributes,
    callers_of,
    causes_of,
    is_http,
    span_attributes,
    step_attributes,
)
from aco.present.timeline.attributes import OWNER_COLUMNS, RowsById, attributes_by_id
from aco.present.timeline.columns import NEVER, names_of
from aco.present.timeline.sources import columns_among
from aco.present.timeline.stretches import Schedule, Source
from aco.present.timeline.window import Window
from aco.store.bundle import Bundle

_ALL_TIME = Window(-NEVER, NEVER)
_SURVEYED = ["start_ns", "end_ns", "step_id", "span_id", "parent_id"]
_COLUMNS = [*_SURVEYED, "name", "pid", "tid", "failed", "error", "items", "device_ns"]


@dataclass(frozen=True)
class SpanBatch:
    """Each array has an entry for each span."""

    names: pa.Array
    ids: Ids
    pids: np.ndarray
    # Since 1970.
    starts_ns: np.ndarray
    ends_ns: np.ndarray
    is_server: np.ndarray
    failed: np.ndarray
    # The attributes that are columns of the session's table, and the others.
    columns: dict[str, pa.Array]
    attributes: Attributes


def span_batches(
    bundle: Bundle,
    summary: Summary | None = None,
    step_ids: np.ndarray | None = None,
    window: Window = _ALL_TIME,
) -> Iterator[SpanBatch]:
    """The steps and spans, a stretch of time after another. With `step_ids`, only of those steps.

    A step that took OpenTelemetry's ids is a child of that span, and any other starts a trace.
    A `summary` spares analysing the session again.
    """
    metadata, causes = bundle.metadata, causes_of(bundle, summary)
    maker, schedule, stored = IdMaker(metadata), Schedule(bundle), attributes_by_id(bundle)
    tokens = RowsById(bundle, "tokens", "step_id", ["count", "position", "gap_ns"])
    to_wall_ns = next((own.wall_ns - own.session_ns for own in metadata.anchors), 0)

    def ends_of(table: str, rows: pa.Table) -> np.ndarray:
        if table == "open_steps":
            return np.asarray(np.maximum(integers(rows, "start_ns"), metadata.end_ns or 0))
        return integers(rows, "end_ns")

    def times_of(table: str, rows: pa.Table) -> np.ndarray:
        starts, ends, ids = (
            integers(rows, "start_ns"),
            ends_of(table, rows),
            integers(rows, "step_id"),
        )
        kept = (starts != NULL) & (ends != NULL) & window.holds(starts, ends)
        if step_ids is not None:
            kept &= np.isin(ids, step_ids)
        if table != "spans":
            # Its spans need its ids, even if the clocks put one before it.
            starts = np.minimum(starts, otherwise(maker.of_steps.first_ns(ids), NEVER))
        return np.where(kept, starts, NULL)

    sources = {}
    for table in ("spans", "steps", "open_steps"):
        sources[table] = Source(table, columns_among(table, _COLUMNS), partial(times_of, table))
        for rows, times_ns in schedule.survey(sources[table], columns_among(table, _SURVEYED)):
            stored[OWNER_COLUMNS[table]].note(rows, times_ns)
            (maker.note_spans if table == "spans" else tokens.note)(rows, times_ns)
    for each in (tokens, *stored.values()):
        each.survey(schedule)

    def batch(table: str, rows: pa.Table) -> SpanBatch:
        names, own = names_of(rows, "step"), stored[OWNER_COLUMNS[table]].of(rows)
        columns = {"thread.id": "tid", "error.type": "error"}
        if table == "spans":
            ids, attributes = maker.spans(rows), span_attributes(*own, columns)
        else:
            columns |= {f"aco.{key}": key for key in ("step_id", "items", "device_ns")}
            attributes = step_attributes(
                rows, own, tokens.of(rows), causes, metadata.labels, columns
            )
            ids = maker.steps(rows, names, callers_of(attributes))
        found = {
            key: rows[name].chunk(0) for key, name in columns.items() if name in rows.column_names
        }
        if table == "open_steps":
            found["aco.open"] = pa.repeat(True, rows.num_rows)
        failed = np.zeros(rows.num_rows, bool)
        return SpanBatch(
            names,
            ids,
            integers(rows, "pid"),
            np.maximum(integers(rows, "start_ns") + to_wall_ns, 0),
            np.maximum(ends_of(table, rows) + to_wall_ns, 0),
            is_http(attributes) & (table != "spans"),
            np.asarray(rows["failed"].fill_null(False))
            if "failed" in rows.column_names
            else failed,
            found,
            attributes,
        )

    for stretch in schedule.stretches():
        maker.advance(stretch.start_ns, stretch.batches[sources["spans"]])
        for each in (tokens, *stored.values()):
            each.advance(stretch)
        for table in OWNER_COLUMNS:
            yield from (batch(table, rows) for rows in stretch.batches[sources[table]])
