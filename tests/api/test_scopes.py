import contextlib
import enum
import gc
import os
import sys
import threading
import time

import numpy as np
import pytest
from support.programs import paths, rows

import aco


def now_ns():
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def test_a_step_has_its_name_items_thread_and_boot_time(recording):
    moments = [now_ns()]
    with aco.trace("request", items=8):
        moments.append(now_ns())
        time.sleep(0.02)
        moments.append(now_ns())
    moments.append(now_ns())
    [step] = rows(recording.session, "steps")
    assert (step["name"], step["items"], step["failed"]) == ("request", 8, False)
    assert (step["pid"], step["tid"]) == (os.getpid(), threading.get_native_id())
    slack = 2000
    assert moments[0] - slack <= step["start_ns"] <= moments[1] + slack
    assert moments[2] - slack <= step["end_ns"] <= moments[3] + slack


def test_spans_nest_and_a_trace_inside_a_trace_is_a_span(recording):
    with aco.span("outside"):
        with aco.trace():
            with aco.span("a"):
                with aco.trace("inner"), aco.span("b"):
                    pass
            with aco.span("c"):
                pass
    assert [step["name"] for step in rows(recording.session, "steps")] == ["step"]
    expected = ["-/outside", "step/a", "step/a/inner", "step/a/inner/b", "step/c"]
    assert paths(recording.session) == expected


def test_an_exception_passes_and_marks_what_it_left(recording):
    error = KeyError("x")
    with pytest.raises(KeyError) as caught, aco.trace("fails"), aco.span("a"):
        raise error
    with aco.trace("recovers"), contextlib.suppress(OSError), aco.span("b"):
        raise OSError
    assert caught.value is error
    session = recording.session
    outcomes = {
        row["name"]: (row["failed"], row["error"])
        for row in rows(session, "steps") + rows(session, "spans")
    }
    assert outcomes == {
        "fails": (True, "KeyError"),
        "a": (True, "KeyError"),
        "recovers": (False, None),
        "b": (True, "OSError"),
    }


def test_marks_and_counters_belong_to_their_step(recording):
    with aco.trace(), aco.span("a"):
        aco.mark("first token")
        for value in (3, -0.0, 2.5e300, np.float32(0.5)):
            aco.counter("queue", value)
    aco.counter(name="idle", value=-1)
    session = recording.session
    [span], [mark] = rows(session, "spans"), rows(session, "marks")
    assert (mark["name"], mark["parent_id"]) == ("first token", span["span_id"])
    assert span["start_ns"] <= mark["start_ns"] == mark["end_ns"] <= span["end_ns"]
    counters = [(row["value"], row["step_id"]) for row in rows(session, "counters")]
    assert counters == [(value, span["step_id"]) for value in (3, 0, 2.5e300, 0.5)] + [(-1, None)]


def test_begun_steps_overlap_and_end_in_any_order_on_any_thread(recording):
    with aco.trace("batch"):
        first, second, never = aco.begin("first", items=2), aco.begin("second"), aco.begin("never")
        with aco.span("forward"):
            pass
    thread = threading.Thread(target=second.end, args=[TimeoutError()])
    thread.start()
    thread.join()
    first.end()
    first.end()
    del never
    session = recording.session
    steps = session.table("steps").sort_by("end_ns").select(["name", "items", "error"])
    assert [tuple(step.values()) for step in steps.to_pylist()] == [
        ("batch", None, None),
        ("second", None, "TimeoutError"),
        ("first", 2, None),
    ]
    assert paths(session) == ["batch/forward"]
    assert [(row["name"], row["end_ns"]) for row in rows(session, "open_steps")] == [
        ("never", None)
    ]


def test_one_scope_can_be_reused_nested_and_shared_by_threads(recording):
    shared, barrier = aco.span("shared"), threading.Barrier(2)

    def work(name, leaves_first):
        with aco.trace(name):
            if not leaves_first:
                barrier.wait()
            with shared, shared:
                barrier.wait()
                barrier.wait()
            with aco.span("after"):
                if leaves_first:
                    barrier.wait()

    threads = [threading.Thread(target=work, args=args) for args in (("a", True), ("b", False))]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    tails = ("after", "shared", "shared/shared")
    assert paths(recording.session) == [f"{step}/{tail}" for step in "ab" for tail in tails]


def test_scopes_work_in_an_exit_stack(recording):
    with contextlib.ExitStack() as stack:
        stack.enter_context(aco.trace("t"))
        stack.enter_context(aco.span("a"))
    assert paths(recording.session) == ["t/a"]


class Stage(str, enum.Enum):  # noqa: UP042
    DECODE = "decode"


class Unprintable:
    def __str__(self):
        raise RuntimeError


@pytest.mark.parametrize(
    ("name", "stored"),
    [
        ('"quote" \\ \x01 \n \0 </script>', '"quote" \\ \x01 \n \0 </script>'),
        ("推理 🚀", "推理 🚀"),
        ("", ""),
        ("bad \udcff byte", "bad \\udcff byte"),
        ("é" * 5000, "é" * 2046 + "..."),
        (42, "42"),
        (Stage.DECODE, "decode"),
        (Unprintable(), "(unreadable name)"),
    ],
    ids=range(8),
)
def test_any_name_is_stored_as_valid_text(recording, name, stored):
    with aco.trace(name), aco.span(name):
        aco.mark(name)
    session = recording.session
    for table in ("steps", "spans", "marks"):
        assert session.table(table)["name"].to_pylist() == [stored]
    assert list(session.summary().steps.by_name) == [stored]


def test_a_bad_value_is_counted_and_never_raises(recording):
    with aco.trace(items="many"):
        for value in ("text", None, float("nan"), 10**400):
            aco.counter("c", value)
    session = recording.session
    assert session.table("steps")["items"].to_pylist() == [None]
    assert (session.table("counters").num_rows, session.summary().completeness.invalid) == (0, 5)


def test_an_argument_too_many_raises():
    with pytest.raises(TypeError, match="takes only name, items, stream= and attributes"):
        aco.trace("a", 3, 4)
    with pytest.raises(TypeError, match="takes only name"):
        aco.mark("a", size=3)


def test_gc_pauses_are_recorded_with_their_step(recording):
    gc.collect()
    cycles = [[] for _ in range(500)]
    for cycle in cycles:
        cycle.append(cycle)
    with aco.trace():
        del cycles, cycle
        collected = gc.collect()
    session = recording.session
    [step] = rows(session, "steps")
    pauses = [row for row in rows(session, "gc_pauses") if row["step_id"] == step["step_id"]]
    assert (pauses[-1]["generation"], pauses[-1]["collected"]) == (2, collected)
    assert step["start_ns"] <= pauses[0]["start_ns"] < pauses[-1]["end_ns"] <= step["end_ns"]
    # What interrupts a collection takes that part of it.
    lost = {loss.cause: loss.ns for loss in session.summary().forensics.measured}
    paused_ns = sum(row["end_ns"] - row["start_ns"] for row in pauses)
    assert 0 < lost["gc"] <= paused_ns <= 1.01 * sum(lost.values())


def test_a_block_summarises_itself_alone(recording):
    with aco.trace("other"), aco.span("elsewhere"):
        pass
    with aco.trace("mine") as outer:
        with aco.span("before"):
            pass
        with aco.trace("inner") as inner, aco.span("a"), aco.span("b"):
            with pytest.raises(RuntimeError, match="after it has ended"):
                outer.summary()

    def shown(block):
        summary = block.summary()
        return summary.steps.name, summary.steps.count, {span.name for span in summary.spans.top}

    assert shown(outer) == ("mine", 1, {"before", "inner", "a", "b"})
    assert shown(inner) == ("inner", 1, {"a", "b"})


def test_scopes_keep_no_reference_to_what_they_were_given(recording):
    name = "".join(["na", "me"])
    with aco.trace(name), aco.span(name):
        pass
    before = sys.getrefcount(name)
    for _ in range(1000):
        with aco.trace(name, items=1), aco.span(name):
            aco.begin(name).end()
            aco.mark(name)
    assert sys.getrefcount(name) == before
