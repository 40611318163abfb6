"""Slices, as Perfetto's trace processor reads them from both formats."""

import json
import random
from collections import Counter
from pathlib import Path

import pyarrow as pa
import pytest
from support import trace_processor as viewer
from support.timelines import FORMATS, kernel, row, session_of, view

pytestmark = pytest.mark.parametrize("format", FORMATS)


def intervals(origin_ns=0):
    return Counter((s.name, s.ts + origin_ns, s.ts + origin_ns + s.dur) for s in viewer.slices())


def intervals_of(rows):
    return Counter((item["name"], item["start_ns"], item["end_ns"]) for item in rows)


def test_kernels_that_overlap_on_a_stream_are_both_visible(format):
    kernels = [kernel("a", 0, 10), kernel("b", 8, 15), kernel("c", 15, 20)]
    view(session_of(kernels=kernels), format)
    assert [(s.name, s.ts, s.dur, s.group, s.track) for s in viewer.slices()] == [
        ("a", 0, 10, "GPU 0", "stream 3"),
        ("b", 8, 7, "GPU 0", "stream 3, lane 2"),
        ("c", 15, 5, "GPU 0", "stream 3"),
    ]


def test_the_host_s_tables_nest_on_one_track_even_with_equal_times(format):
    session = session_of(
        runtime_calls=[row("call", 100, 150)],
        operators=[row("inner", 100, 180), row("outer", 100, 200), row("next", 200, 300)],
        python_calls=[row("forward", 100, 300)],
        modules=[row("Linear", 100, 300)],
        spans=[row("span", 100, 300)],
        steps=[row("step", 100, 400)],
        gc_pauses=[row(None, 300, 400)],
        marks=[row("mark", 100, 100), row("after", 400, 400)],
    )
    view(session, format)
    assert {s.track for s in viewer.slices()} == {"thread 8"}
    assert {s.name: s.parent for s in viewer.slices()} == {
        "step": None,
        "span": "step",
        "Linear": "span",
        "forward": "Linear",
        "outer": "forward",
        "inner": "outer",
        "call": "inner",
        "mark": "call",
        "next": "forward",
        "garbage collection": "step",
        "after": None,
    }


@pytest.mark.parametrize(("seed", "range_ns"), [(1, 12), (2, 200), (3, 10**5), (4, 10**15)])
def test_random_intervals_all_keep_their_exact_times(format, seed, range_ns):
    draw = random.Random(seed)
    tables = {"steps": [], "spans": [], "operators": [], "kernels": []}
    for number in range(1500):
        start = draw.randrange(range_ns)
        length = draw.randrange(range_ns // draw.choice([10, 10, range_ns, 200]) + 1)
        ids = {"tid": draw.choice([1, 2, None]), "step_id": draw.randrange(200)}
        tables[draw.choice(list(tables))].append(kernel(str(number), start, start + length, **ids))
    view(session_of(**tables), format)
    assert intervals() == intervals_of(item for rows in tables.values() for item in rows)


def test_slices_that_nest_take_no_extra_lane(format):
    draw, rows = random.Random(5), []

    def fill(start, end, depth):
        rows.append(row(str(len(rows)), start, end))
        cuts = sorted(draw.randint(start, end) for _ in range(6 if depth else 0))
        for first, last in zip(cuts[::2], cuts[1::2], strict=True):
            fill(first, last, depth - 1)

    fill(0, 100_000, 5)
    draw.shuffle(rows)
    view(session_of(operators=rows), format)
    assert intervals() == intervals_of(rows)
    assert {s.track for s in viewer.slices()} == {"thread 8"}


def test_a_stack_deeper_than_perfetto_allows_loses_nothing(format):
    calls = [row(f"call {depth}", depth, 5000 - depth) for depth in range(700)]
    marks = [row("mark", 6000, 6000)] * 700
    view(session_of(python_calls=calls, marks=marks), format)
    assert intervals() == intervals_of(calls + marks)


def test_a_table_longer_than_a_batch_keeps_each_name_with_its_times(format):
    rows = [row(f"op {n % 20_011}", n // 2 * 10, n // 2 * 10 + 3 + n % 2) for n in range(36_000)]
    view(session_of(operators=rows), format)
    assert intervals() == intervals_of(rows)


@pytest.mark.parametrize("first_ns", [-5001, 1_767_225_600_123_456_789])
def test_negative_times_and_times_since_1970_stay_exact(format, first_ns):
    rows = [kernel(str(n), first_ns + n * 1001, first_ns + n * 1001 + 200) for n in range(2000)]
    result = view(session_of(kernels=rows), format)
    if format == "chrome":
        recorded = int(json.loads(Path("trace").read_bytes())["otherData"]["origin_ns"])
    else:
        [(recorded,)] = viewer.query("SELECT int_value FROM metadata WHERE name GLOB '*origin_ns'")
    assert recorded == result.origin_ns
    assert intervals(recorded) == intervals_of(rows)


def test_an_open_step_has_no_end_and_holds_its_spans(format):
    session = session_of(
        steps=[row("done", 0, 10, step_id=1), row("beside", 25, 28, step_id=3)],
        open_steps=[row("stuck", 20, None, step_id=2)],
        spans=[row("part", 21, 30, step_id=2), row("at once", 20, 21, step_id=2)],
    )
    view(session, format)
    found = {s.name: s for s in viewer.slices()}
    assert {name: s.dur for name, s in found.items()} == {
        "done": 10,
        "stuck": -1,
        "at once": 1,
        "part": 9,
        "beside": 3,
    }
    assert (found["part"].parent, found["beside"].parent) == ("stuck", None)


def test_ranks_with_the_same_ids_and_rows_without_ids_get_their_own_tracks(format):
    unknown = dict.fromkeys(["pid", "tid", "device", "stream"])
    session = session_of(
        spans=[
            row("a", 1, 9, rank=0),
            row("b", 2, 9, rank=1),
            row("c", 3, 9, **unknown),
            row("d", 4, 9, pid=2**40, tid=-3),
            row("e", 5, 9, pid=8, tid=7),
        ],
        kernels=[
            kernel("f", 6, 9, rank=0),
            kernel("g", 7, 9, rank=1),
            kernel("h", 8, 9, **unknown),
            kernel("i", 9, 9, stream=None, queue=2),
            row("j", 10, 11, rank=0, provider="CPUExecutionProvider"),
        ],
        copies=[kernel(None, 11, 12, rank=0)],
        device_waits=[kernel("l", 12, 13, rank=0)],
    )
    view(session, format)
    assert [(s.name, s.group, s.track, s.parent) for s in viewer.slices()] == [
        ("a", "rank 0, process 7", "thread 8", None),
        ("b", "rank 1, process 7", "thread 8", None),
        ("c", "process (unknown)", "thread (unknown)", None),
        ("d", f"process {2**40}", "thread -3", None),
        ("e", "process 8", "thread 7", None),
        ("f", "rank 0, GPU 0", "stream 3", None),
        ("g", "rank 1, GPU 0", "stream 3", None),
        ("h", "GPU (unknown)", "stream (unknown)", None),
        ("i", "GPU 0", "queue 2", None),
        ("j", "rank 0, process 7", "thread 8", None),
        ("copy", "rank 0, GPU 0", "stream 3", None),
        ("l", "rank 0, GPU 0", "waits of stream 3", None),
    ]


def test_attributes_become_arguments_of_their_own_step_or_span(format):
    def attribute(key, **columns):
        return {"start_ns": 0, "end_ns": 0, "key": key} | columns

    session = session_of(
        steps=[row("first", 0, 5, step_id=2), row("second", 5, 9, step_id=1), row("bare", 9, 10)],
        spans=[row("inner", 1, 2, step_id=2, span_id=3)],
        attributes=[
            attribute('a"b', step_id=2, text_value="</script>"),
            attribute("error", step_id=2, text_value="its own"),
            attribute("hit", step_id=2, span_id=3, bool_value=True, int_value=1),
            attribute("tokens", step_id=1, int_value=2**60 + 1),
            attribute("size", step_id=1, int_value=3),
            attribute("size", step_id=2, float_value=0.5),
        ],
    )
    view(session, format)
    first = {"step_id": 2, 'a"b': "</script>", "attribute_error": "its own", "size": 0.5}
    assert viewer.arguments("first") == first
    assert viewer.arguments("second") == {"step_id": 1, "tokens": 2**60 + 1, "size": 3}
    assert viewer.arguments("inner") == {"step_id": 2, "span_id": 3, "hit": 1}
    assert viewer.arguments("bare") == {}


def test_known_columns_become_arguments(format):
    session = session_of(
        steps=[
            row("bad", 0, 5, failed=True, error='Key"Error', items=-4, step_id=2**60 + 1),
            row("plain", 5, 9, failed=False),
        ],
        kernels=[kernel("gemm", 1, 2, grid_x=300, registers=0)],
    )
    view(session, format)
    expected = {"failed": 1, "error": 'Key"Error', "items": -4, "step_id": 2**60 + 1}
    assert viewer.arguments("bad") == expected
    assert viewer.arguments("plain") == {}
    assert viewer.arguments("gemm") == {"device": 0, "stream": 3, "grid_x": 300, "registers": 0}


def test_any_name_survives(format):
    names = ['a"b', "c\\", "\x01\x1f\x7f", "line\nbreak\t", "é 核 😀 \u2028", "}],{", "k" * 70_000]
    raw = pa.array([*(name.encode() for name in names), b"bad \xff"]).view(pa.string())
    times = {"start_ns": range(8), "end_ns": range(1, 9)}
    view(session_of(operators=pa.table({"name": raw, "op_type": raw, **times})), format)
    names.append("bad \ufffd")
    shown = [s.name for s in viewer.slices()]
    if format == "chrome":
        # Perfetto 52 leaves some of JSON's escapes as they are.
        assert (len(shown), shown[0], shown[4:]) == (8, names[0], names[4:])
        events = json.loads(Path("trace").read_bytes().decode())["traceEvents"]
        shown = [event["name"] for event in events if event["ph"] == "X"]
        assert [event["args"]["op_type"] for event in events if event["ph"] == "X"] == names
    assert shown == names


def test_rows_without_a_place_in_time_are_counted(format):
    rows = [kernel("a", 1, 2), kernel("b", None, 2), kernel("c", 1, None), kernel("d", 5, 4)]
    result = view(session_of(kernels=rows), format)
    assert (list(intervals()), result.left_out) == ([("a", 1, 2)], {"kernels": 3})


def test_a_window_keeps_whole_slices_that_cross_its_edges(format):
    times = {"before": (0, 100), "into": (50, 101), "across": (0, 900), "first": (100, 100)}
    times |= {"out of": (199, 300), "last": (200, 200), "after": (200, 250)}
    rows = [row(name, 1000 + start, 1000 + end) for name, (start, end) in times.items()]
    view(session_of(start_ns=900, spans=rows), format, 200, 300)
    assert intervals() == intervals_of(rows[1:5])
