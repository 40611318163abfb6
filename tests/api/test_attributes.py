import asyncio
import enum
import json
import pathlib
import sys
import threading
import uuid
from collections import Counter
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from support.programs import lost, only_session, rows, run_program

import aco
from aco.api.session import bundle_of
from aco.spool import attributes as assembly
from aco.store.attributes import span_attributes, step_attributes


def of_steps(session, table="steps"):
    ids = [row["step_id"] for row in rows(session, table)]
    return list(step_attributes(bundle_of(session), ids).values())


def test_keywords_set_and_annotate_reach_their_step_or_span(recording):
    with aco.trace("request", items=8, request_id="7f3", prompt_tokens=12) as step:
        step.set(cache="miss", ratio=0.5)
        with aco.span("lookup", shard=3) as span:
            span.set(hit=False)
            aco.annotate(tier="free")
    handle = aco.begin("job", queue="low")
    worker = threading.Thread(target=lambda: (handle.set(retried=True), handle.end()))
    worker.start()
    worker.join()
    session = recording.session
    assert of_steps(session) == [
        {"request_id": "7f3", "prompt_tokens": 12, "cache": "miss", "ratio": 0.5, "tier": "free"},
        {"queue": "low", "retried": True},
    ]
    [span] = rows(session, "spans")
    assert span_attributes(bundle_of(session), [span["span_id"]]) == {
        span["span_id"]: {"shard": 3, "hit": False}
    }
    query = "SELECT step_id, int_value, bool_value FROM attributes WHERE key = 'hit'"
    assert aco.sql(query, session).to_pylist() == [
        {"step_id": span["step_id"], "int_value": 0, "bool_value": False}
    ]


def test_the_last_value_wins_and_has_the_only_row(recording):
    with aco.trace(state="new", gone=1) as step:
        step.set(state="x" * 200)
        aco.flush()
        step.set(state=3, gone=None, never=None, items=5)
    [row] = rows(recording.session, "attributes")
    assert (row["key"], row["text_value"], row["int_value"]) == ("state", None, 3)
    assert rows(recording.session, "steps")[0]["items"] == 5


def test_a_value_set_long_after_the_first_still_replaces_it(monkeypatch):
    monkeypatch.setattr(assembly, "_HELD_ROWS", 2)

    def setting(step_id, value):
        row = {"start_ns": value, "step_id": step_id, "key": "k", "int_value": value, "flags": 0}
        return "attributes", pa.Table.from_pylist([row])

    tables = [setting(1, 0)]
    for step_id in range(2, 20):
        tables += [setting(step_id, step_id), ("steps", pa.table({"step_id": [step_id]}))]
    pieces = assembly.with_last_values([*tables, setting(1, 99)], Counter())
    values = [piece["int_value"].to_pylist() for name, piece in pieces if name == "attributes"]
    assert sorted(value for piece in values for value in piece) == [*range(2, 20), 99]
    assert len(values[-1]) < 8


def test_decorators_and_shared_scopes_give_each_run_its_own(recording):
    @aco.trace("decorated", model="small")
    def handle(number):
        aco.annotate(number=number)

    shared = aco.trace("shared")
    shared.set(model="large")

    async def task(number):
        with shared:
            await asyncio.sleep(0)
            shared.set(number=number)

    async def both():
        await asyncio.gather(task(3), task(4))

    handle(1), handle(2)
    asyncio.run(both())
    assert of_steps(recording.session) == [
        {"model": model, "number": number}
        for model, number in (("small", 1), ("small", 2), ("large", 3), ("large", 4))
    ]


class Tier(enum.StrEnum):
    FREE = "free"


class Unprintable:
    def __str__(self):
        raise RuntimeError


def test_strange_values_are_converted_or_counted_and_never_raise(recording):
    kept = [
        (np.int8(-3), -3),
        (np.float32(0.25), 0.25),
        (np.True_, True),
        (np.str_("é"), "é"),
        (np.datetime64("2024-01-02"), "2024-01-02"),
        (np.uint64(2**64 - 1), "18446744073709551615"),
        (2**63 - 1, 2**63 - 1),
        (-(2**63), "-9223372036854775808"),
        (-0.0, 0.0),
        (float("nan"), "nan"),
        (-np.inf, "-inf"),
        (Decimal("1.5"), 1.5),
        ("", ""),
        ("a\0b", "a\0b"),
        ("\udc80", "\\udc80"),
        (b"id\xff", "id\\xff"),
        (Tier.FREE, "free"),
        (uuid.UUID(int=1), "00000000-0000-0000-0000-000000000001"),
        (pathlib.Path("a/b"), "a/b"),
        ((1, 3, 224), "(1, 3, 224)"),
    ]
    unusable = [10**5000, Unprintable(), np.zeros(3), {"a": 1}, list(range(99))]
    for value in [given for given, _ in kept] + unusable:
        with aco.trace(given=value) as step:
            step.set(later=value)
    expected = [{"given": value, "later": value} for _, value in kept] + [{}] * len(unusable)
    assert json.dumps(of_steps(recording.session)) == json.dumps(expected)
    assert recording.session.summary().completeness.invalid == 2 * len(unusable)


def test_a_decorator_s_unusable_value_is_counted_at_each_call(recording):
    traced = aco.trace("job", batch=list(range(99)), queue="low")(lambda: None)
    traced(), traced()
    assert of_steps(recording.session) == [{"queue": "low"}] * 2
    assert recording.session.summary().completeness.invalid == 2


def test_the_excess_is_counted(recording):
    with aco.trace(**{f"key{number}": number for number in range(40)}) as step:
        step.set(key0="still replaced", another=1)
    with aco.trace(whole="é" * 128, cut="é" * 129, **{"k" * 129: 1}) as step:
        pass
    step.set(late=1)
    many, long = of_steps(recording.session)
    assert (len(many), many["key0"]) == (32, "still replaced")
    assert long == {"whole": "é" * 128, "cut": "é" * 126 + "..."}
    assert lost(recording.session) == {"attributes": {"over_limit": 10, "text_cut": 1}}
    assert recording.session.summary().completeness.invalid == 1


def test_values_and_keys_that_all_differ_use_up_no_names(recording):
    count = 40_000  # More than there can be names.
    for number in range(count):
        with aco.trace("request", request_id=f"r{number}", **{f"key{number}": 1}):
            pass
        if number % 5000 == 0:
            aco.flush()
    with aco.trace("a new name"):
        pass
    session = recording.session
    ids = session.table("attributes")["text_value"].drop_null().to_pylist()
    assert sorted(ids) == sorted(f"r{number}" for number in range(count))
    assert set(session.table("steps")["name"].to_pylist()) == {"request", "a new name"}
    assert bundle_of(session).metadata.dropped["attributes"] == {"over_limit": count - 511}


def test_a_value_is_released_with_its_scope(recording):
    value = f"request {id(recording)}"
    before = sys.getrefcount(value)
    for _ in range(3):
        with aco.trace(id=value), aco.span("part", id=value) as span:
            span.set(again=value)
        aco.begin(id=value).end()
    del span
    assert sys.getrefcount(value) == before


def test_a_step_that_was_killed_has_its_attributes():
    source = "with aco.trace(request_id='7f3'): os.kill(os.getpid(), signal.SIGKILL)"
    run_program(source, status=-9)
    assert of_steps(only_session(), "open_steps") == [{"request_id": "7f3"}]


def test_every_call_is_harmless_while_disabled():
    source = """
        with aco.trace("a", key=1) as step, aco.span("b", key=2) as span:
            step.set(key=3), span.token(2), aco.annotate(key=4)
        step = aco.begin("c", key=5)
        step.set(key=6), step.token(), step.end()
    """
    assert run_program(source, ACO_DISABLE=1).stderr == ""


def test_tokens_have_their_count_position_and_gap(recording):
    with aco.trace("reply") as step:
        step.token()
        with aco.span("decode") as span:
            span.token(np.int64(3))
        step.token(0), step.token(-1), step.token("many")
        step.token(count=2)
    step.token()
    handle = aco.begin("stream")
    handle.token(), handle.end()
    session = recording.session
    tokens, (reply, stream) = rows(session, "tokens"), rows(session, "steps")
    assert [(row["name"], row["step_id"], row["position"], row["count"]) for row in tokens] == [
        ("reply", reply["step_id"], 0, 1),
        ("reply", reply["step_id"], 1, 3),
        ("reply", reply["step_id"], 4, 2),
        ("stream", stream["step_id"], 0, 1),
    ]
    earlier = [reply, *tokens[:2], stream]
    assert [row["gap_ns"] for row in tokens] == [
        row["start_ns"] - before["start_ns"] for row, before in zip(tokens, earlier, strict=True)
    ]
    assert session.summary().completeness.invalid == 3


def test_a_scope_that_began_before_the_recording_makes_no_invalid_values():
    source = """
        with aco.span("early") as early, aco.record():
            early.set(cache="miss"), early.token()
            with aco.trace("inside"):
                pass
    """
    assert run_program(source).stderr == ""
    assert only_session().summary().completeness.invalid == 0


def test_a_value_given_by_position_raises():
    with pytest.raises(TypeError, match="key=value"):
        aco.annotate("tier", "free")


def test_a_step_takes_the_ids_of_the_current_opentelemetry_span():
    source = """
        with aco.trace("before the import"):
            assert "opentelemetry" not in sys.modules
        from opentelemetry.sdk.trace import TracerProvider
        with aco.trace("in no span"):
            pass
        with TracerProvider().get_tracer("test").start_as_current_span("server") as span:
            with aco.trace("inside"), aco.trace("nested"):
                pass
            aco.begin("given", span_id="mine").end()
        ids = span.get_span_context()
        print(f"{ids.trace_id:032x} {ids.span_id:016x}")
    """
    trace_id, span_id = run_program(source).stdout.split()
    session = only_session()
    assert of_steps(session) == [
        {},
        {},
        {"trace_id": trace_id, "span_id": span_id},
        {"trace_id": trace_id, "span_id": "mine"},
    ]
    assert session.table("attributes").num_rows == 4


def test_a_thread_that_converts_a_value_does_not_crash_the_exit():
    source = """
        import threading
        inside = threading.Event()
        class Slow:
            def __str__(self):
                inside.set()
                while True:
                    time.sleep(0.0001)
        threading.Thread(target=lambda: aco.trace("a", value=Slow()), daemon=True).start()
        inside.wait()
        class Lingering:
            def __del__(self, sleep=time.sleep):
                sleep(0.05)
        sys.lingering = Lingering()
    """
    assert run_program(source).stderr == ""
