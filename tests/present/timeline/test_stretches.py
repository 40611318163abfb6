"""A long session is exported a stretch of time at a time. Here the stretches are a few rows."""

import json
import random
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from support import trace_processor as viewer
from support.timelines import FORMATS, kernel, row, session_of, view

from aco.api.session import bundle_of
from aco.errors import AcoError
from aco.jobs.export import export, export_timeline
from aco.present.export.chrome import write_chrome
from aco.present.timeline import attributes, stretches
from aco.present.timeline.timeline import build_timeline
from aco.store.bundle import write_table
from aco.store.schema import TABLES

REQUESTS = 60


@pytest.fixture
def cut_small(monkeypatch):
    monkeypatch.setattr(stretches, "STRETCH_ROWS", 48)
    monkeypatch.setattr(stretches, "MOST_WAITING_BYTES", 4000)
    monkeypatch.setattr(attributes, "_BLOCK_BITS", 2)


def served():
    """Overlapping requests, each with two spans, a launch and a late kernel, in any order."""
    draw = random.Random(0)
    tables = {key: [] for key in ("steps", "spans", "runtime_calls", "kernels", "attributes")}
    for number in range(REQUESTS):
        at, step = 100 * number, {"step_id": 3 * number + 1}
        end, outer = at + draw.choice([90, 450, 3000]), 3 * number + 2
        tables["steps"].append(row(f"request {number}", at, end, **step))
        tables["spans"] += [
            row(f"outer {number}", at, end - 1, span_id=outer, **step),
            row(f"inner {number}", end - 9, end - 1, span_id=outer + 1, parent_id=outer, **step),
        ]
        launch = {"correlation_id": number, "tid": 9}
        tables["runtime_calls"] += [row("launch", at, at + 5, **launch)] * (number % 3 > 0)
        tables["kernels"].append(kernel(f"k{number}", at + 2000, at + 2050, launch_ns=at, **launch))
        named = {"start_ns": end, "end_ns": end, "key": "number", **step}
        tables["attributes"] += [named | {"int_value": number}]
        tables["attributes"] += [named | {"span_id": outer + 1, "text_value": f"#{number}"}]
    tables["spans"] += [row(f"free {n}", 60 * n, 9000, span_id=900 + n, tid=5) for n in range(90)]
    for own in tables["spans"][-89:]:
        own["parent_id"] = own["span_id"] - 1
    session = session_of(**tables)
    for name, rows in tables.items():
        shuffled = pa.Table.from_pylist(draw.sample(rows, len(rows)), TABLES[name].schema)
        pq.write_table(shuffled, session.path / TABLES[name].file, row_group_size=50)
    return session, tables


@pytest.mark.parametrize("format", FORMATS)
def test_slices_flows_and_attributes_are_joined_across_stretches(format, cut_small):
    session, tables = served()
    result = view(session, format)
    found = [s for s in viewer.slices() if s.category != "launches"]
    drawn = [own for name, rows in tables.items() if name != "attributes" for own in rows]
    expected = Counter((own["name"], own["start_ns"], own["end_ns"]) for own in drawn)
    assert Counter((s.name, s.ts, s.ts + s.dur) for s in found) == expected
    assert (result.slices, result.flows) == (len(drawn) + REQUESTS // 3, REQUESTS)
    flows = [("launch", 100 * n, f"k{n}", 100 * n + 2000) for n in range(REQUESTS)]
    assert viewer.flows() == flows
    parents = {s.name: s.parent for s in found}
    for number in range(REQUESTS):
        assert parents[f"outer {number}"] == f"request {number}"
        assert parents[f"inner {number}"] == f"outer {number}"
    numbers = viewer.query("""SELECT name, coalesce(int_value, string_value) FROM slice
        JOIN args USING (arg_set_id) WHERE key GLOB '*.number'""")
    of_steps = {f"request {n}": n for n in range(REQUESTS)}
    assert dict(numbers) == of_steps | {f"inner {n}": f"#{n}" for n in range(REQUESTS)}


def test_otlp_keeps_traces_parents_and_attributes_across_stretches(cut_small):
    export(served()[0], Path("out.otlp"), "otlp", None, None, lambda *_: None)
    request = ExportTraceServiceRequest.FromString(Path("out.otlp").read_bytes())
    spans = {s.name: s for own in request.resource_spans for s in own.scope_spans[0].spans}
    assert len({span.span_id for span in spans.values()}) == 3 * REQUESTS + 90
    assert len({span.trace_id for span in spans.values()}) == REQUESTS + 1
    for number in range(REQUESTS):
        step, outer, inner = (spans[f"{name} {number}"] for name in ("request", "outer", "inner"))
        assert (outer.parent_span_id, inner.parent_span_id) == (step.span_id, outer.span_id)
        assert inner.trace_id == step.trace_id
        values = [
            pair.value for own in (step, inner) for pair in own.attributes if pair.key == "number"
        ]
        assert (values[0].int_value, values[1].string_value) == (number, f"#{number}")
    assert spans["free 89"].trace_id == spans["free 0"].trace_id


def test_a_very_deep_stack_fills_each_lane_in_turn():
    calls = [row("call", depth, 20_000 - depth) for depth in range(5000)]
    export_timeline(session_of(spans=calls), Path("trace.json"), "chrome")
    events = json.loads(Path("trace.json").read_bytes())["traceEvents"]
    assert [*Counter(own["tid"] for own in events if own["ph"] == "X").values()] == [250] * 20


def test_a_table_that_changes_during_the_export_is_an_error():
    session = session_of(spans=[row("a", 1, 2)])

    class Output:
        def write(self, data):
            write_table(session.path, "spans", pa.Table.from_pylist([row("b", 5, 6)]))

    timeline = build_timeline(bundle_of(session), None, None, lambda *_: None)
    with pytest.raises(AcoError, match="changed during the export"):
        write_chrome(timeline, 0, Output())
