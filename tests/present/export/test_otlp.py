"""`aco export --format otlp`, read back with OpenTelemetry's own messages."""

import json
import time
from base64 import b64decode
from pathlib import Path

import pytest
from google.protobuf.json_format import MessageToDict
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest
from opentelemetry.sdk.trace import TracerProvider
from support.timelines import row, session_of

import aco
from aco.jobs.export import export


def write(session, name):
    return export(session, Path(name), "otlp", None, None, lambda *_: None)


def spans_of(session):
    write(session, "out.otlp")
    request = ExportTraceServiceRequest.FromString(Path("out.otlp").read_bytes())
    return [span for own in request.resource_spans for span in own.scope_spans[0].spans]


def values(span):
    return {
        pair.key: getattr(pair.value, pair.value.WhichOneof("value")) for pair in span.attributes
    }


def test_a_step_joins_the_program_s_trace_with_its_spans_attributes_and_tokens():
    tracer = TracerProvider().get_tracer("test")
    before_ns = time.time_ns()
    with aco.record() as recording, tracer.start_as_current_span("outer") as outer:
        with aco.trace("chat", request_id="7f3", prompt_tokens=12) as step:
            with aco.span("decode", cached=True), aco.span("sample"):
                step.token()
                step.token(2)
    spans = {span.name: span for span in spans_of(recording.session)}
    context = outer.get_span_context()
    assert {int.from_bytes(span.trace_id) for span in spans.values()} == {context.trace_id}
    assert int.from_bytes(spans["chat"].parent_span_id) == context.span_id
    assert spans["decode"].parent_span_id == spans["chat"].span_id
    assert spans["sample"].parent_span_id == spans["decode"].span_id
    assert values(spans["decode"])["cached"] is True
    chat = values(spans["chat"])
    names = ["response.id", "usage.input_tokens", "usage.output_tokens"]
    assert [chat[f"gen_ai.{name}"] for name in names] == ["7f3", 12, 3]
    assert 0 < chat["gen_ai.response.time_to_first_chunk"] < 60
    assert before_ns - 10**7 < spans["chat"].start_time_unix_nano < time.time_ns()


def test_a_slow_step_has_its_cause_and_a_failed_one_its_error():
    with aco.record() as recording:
        for number in range(12):
            with aco.trace("request", number=number):
                time.sleep(0.4 if number == 7 else 0.001)
        with pytest.raises(KeyError), aco.trace("broken"):
            raise KeyError
    *requests, broken = sorted(
        spans_of(recording.session), key=lambda own: own.start_time_unix_nano
    )
    slowest = recording.session.summary().forensics.slowest_steps[0]
    assert values(requests[7])["aco.cause"] == slowest.cause
    assert len({span.trace_id for span in requests}) == 12
    assert (broken.status.code, values(broken)["error.type"]) == (2, "KeyError")


def test_spans_outside_steps_share_the_trace_of_their_outermost():
    parents = {1: None, 2: 1, 3: 2, 4: None}
    rows = [row(str(own), own, 9, span_id=own, parent_id=up) for own, up in parents.items()]
    one, two, three, four = spans_of(session_of(spans=rows))
    assert one.trace_id == two.trace_id == three.trace_id != four.trace_id
    assert (one.parent_span_id, three.parent_span_id) == (b"", two.span_id)


def test_json_is_one_request_or_one_on_each_line_with_ids_in_hex():
    session = session_of(steps=[row("request", n, n + 1, step_id=n + 1) for n in range(600)])
    wanted = [span.span_id.hex() for span in spans_of(session)]
    assert write(session, "out.json").slices == write(session, "out.jsonl").slices == 600
    lines = Path("out.jsonl").read_text().splitlines()
    assert len(lines) > 1
    for texts in ([Path("out.json").read_text()], lines):
        resources = [own for text in texts for own in json.loads(text)["resourceSpans"]]
        spans = [span for own in resources for span in own["scopeSpans"][0]["spans"]]
        assert [span["spanId"] for span in spans] == wanted
        assert (spans[0]["kind"], len(spans[0]["traceId"])) == (1, 32)


def test_json_says_what_protobuf_does_for_every_kind_of_value():
    caller = f"00-{'f1' * 16}-{'80' * 8}-01"
    given = {"status": 503, "hit": False, "output_tokens": 2**60, "finish_reason": 'a "b"\n\\'}
    given |= {"traceparent": caller, "share": 0.25, "loss": float("nan"), "low": float("-inf")}
    columns = {bool: "bool_value", str: "text_value", int: "int_value", float: "float_value"}
    attributes = [
        {"start_ns": 0, "step_id": step_id, "key": key, columns[type(value)]: value}
        for key, value in given.items()
        for step_id in (1, 2)
    ]
    steps = [row("é" * 100, 1, 9, step_id=1, failed=True, error="E"), row("b", 2, 9, step_id=2)]
    steps += [row(None, 3, 9, step_id=3, pid=None, tid=None)]
    session = session_of(steps=steps, open_steps=[row("open", 4, None)], attributes=attributes)
    first = spans_of(session)[0]
    assert (first.trace_id.hex(), first.parent_span_id.hex()) == ("f1" * 16, "80" * 8)
    assert (first.name, first.kind) == ("é" * 100, first.SPAN_KIND_SERVER)
    found = values(first)
    assert repr({key: found[key] for key in given}) == repr(given)
    [reason] = found["gen_ai.response.finish_reasons"].values
    assert (reason.string_value, found["http.response.status_code"]) == (
        given["finish_reason"],
        503,
    )

    request = ExportTraceServiceRequest.FromString(Path("out.otlp").read_bytes())
    expected = MessageToDict(request, use_integers_for_enums=True)
    for span in (s for own in expected["resourceSpans"] for s in own["scopeSpans"][0]["spans"]):
        for key in span.keys() & {"traceId", "spanId", "parentSpanId"}:
            span[key] = b64decode(span[key]).hex()
    write(session, "out.json")
    assert json.loads(Path("out.json").read_bytes()) == expected
