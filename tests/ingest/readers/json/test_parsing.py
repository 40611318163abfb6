"""What holds for any dialect: numbers, pieces, cuts, damage and limits."""

import gzip
import json
from decimal import ROUND_HALF_UP, Decimal, localcontext

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support.json_samples import Number, dump, event, kineto, read, rows

from aco._traces import Reader
from aco.errors import AcoError
from aco.ingest.formats import format_of
from aco.ingest.input_file import InputFile


def kernel(name, ts=10, dur=1, **args):
    return event("kernel", name, ts, dur, args=args)


def parse(data, sizes=(1 << 20,)):
    """Feeds the native reader pieces of these sizes, in turn."""
    reader, at, turn = Reader("kineto"), 0, 0
    while at < len(data):
        size = sizes[turn % len(sizes)]
        assert reader.feed(data[at : at + size]) == {}
        at, turn = at + size, turn + 1
    tables = reader.finish()
    return pa.table(tables["kernels"]).to_pylist() if "kernels" in tables else [], reader


def around(middle):
    """Two sound kernels on each side of `middle`, and then a header."""
    sound = [dump(kernel(name)).encode() for name in "abyz"]
    events = b",\n".join([*sound[:2], middle, *sound[2:]])
    return b'{"schemaVersion": 1, "traceEvents": [' + events + b'], "baseTimeNanoseconds": 7}'


def named(raw):
    return dump(kernel("NAME")).encode().replace(b"NAME", raw)


@pytest.mark.parametrize(
    ("ts", "dur", "start_ns", "end_ns"),
    [
        (Number("100.7"), Number("0.2"), 100_700, 100_900),
        (1695835542514261, 1, 1695835542514261000, 1695835542514262000),
        (Number("1695835542514261.123"), "0.001", 1695835542514261123, 1695835542514261124),
        (Number("1.5e3"), Number("25E-3"), 1_500_000, 1_500_025),
        (Number("6520618853994.6396"), 0, 6520618853994640, 6520618853994640),
        (-5, Number("-0.5"), -5000, -5500),
        (Number("9223372036854775.806"), "0.001", 2**63 - 2, 2**63 - 1),
    ],
)
def test_microseconds_become_nanoseconds_exactly(ts, dur, start_ns, end_ns):
    reading = read(kineto(kernel("k", ts, dur)))
    assert rows(reading, "kernels", "start_ns end_ns") == [(start_ns, end_ns)]


@given(st.from_regex(r"-?[0-9]{1,21}(\.[0-9]{1,8})?([eE][-+]?[0-9]{1,2})?", fullmatch=True))
def test_any_decimal_is_exact_or_is_counted_as_overflow(text):
    with localcontext(prec=200):
        exact = int((Decimal(text) * 1000).to_integral_value(ROUND_HALF_UP))
    kernels, reader = parse(dump([kernel("k", Number(text), 0)]).encode())
    fits = abs(exact) < 2**63
    assert ([row["start_ns"] for row in kernels], reader.unreadable) == ([exact] * fits, not fits)


@pytest.mark.parametrize(
    ("ts", "dur"),
    [(2**63, 1), (9 * 10**15, 9 * 10**15), ("soon", 1), (1, None), ([1], 1), (Number("NaN"), 1)],
)
def test_an_event_without_usable_times_is_counted(ts, dur):
    reading = read(kineto(kernel("bad", ts, dur), kernel("good")))
    assert (rows(reading, "kernels", "name"), reading.unreadable) == (["good"], 1)


@given(
    st.lists(st.text() | st.text('"\\{}[],: a'), min_size=1, max_size=8),
    st.lists(st.integers(1, 400), min_size=1, max_size=5),
    st.booleans(),
    st.sampled_from([None, 0, 2]),
)
def test_any_name_survives_any_division_into_pieces(names, sizes, ascii_only, indent):
    trace = kineto(*(kernel(name, nested=[{name: [name]}, {"x": 1}]) for name in names))
    data = json.dumps(trace, ensure_ascii=ascii_only, indent=indent).encode()
    for pieces in (sizes, [len(data)]):
        kernels, reader = parse(data, pieces)
        assert [row["name"] for row in kernels] == names
        assert (reader.unreadable, reader.repaired, reader.cut_off) == (0, 0, False)


def test_a_file_cut_at_any_byte_gives_exactly_its_whole_events():
    events = [json.dumps(kernel(name, grid=[1, 2, 3])) for name in ["a", 'b"}, {"', "é\\", "d"]]
    data = f'{{"schemaVersion": 1, "traceEvents": [{", ".join(events)}], "traceName": "x"}}'
    ends = [data.index(text) + len(text) for text in events]
    for length in range(1, len(data)):
        kernels, reader = parse(data[:length].encode())
        whole = sum(end <= length for end in ends)
        assert (len(kernels), reader.cut_off, reader.unreadable) == (whole, True, 0)


def test_a_cut_file_has_a_warning_or_if_no_event_is_whole_an_error():
    data = dump(kineto(kernel("a"), kernel("b")))
    reading = read(data[:-20])
    assert rows(reading, "kernels", "name") == ["a"]
    assert reading.warnings == ["trace.json is cut off; its whole events were read"]
    with pytest.raises(AcoError, match="is cut off and holds no whole event"):
        read(data[:60])


def test_a_cut_gzip_gives_the_events_before_the_cut():
    packed = gzip.compress(dump(kineto(*(kernel("k", ts) for ts in range(1, 5001)))).encode())
    starts = rows(read(packed[: len(packed) // 2]), "kernels", "start_ns")
    assert len(starts) > 2000
    assert starts == list(range(1000, 1000 * len(starts) + 1, 1000))


REPAIRABLE = {
    b"a\x01b\nc": "a\x01b\nc",
    b"a\xffb": "a\ufffdb",
    b'say "hello" twice': 'say "hello" twice',
    b'{"a"}': '{"a"}',
    b'5" disk': '5" disk',
    b"C:\\Users\\me\\u12": "C:\\Users\\me\\u12",
    b"\\ud83d alone": "\ufffd alone",
    b"\\\x01": "\\\x01",
}
BROKEN = [
    named(b"ends in a backslash\\"),
    named(b'f("a", "b")'),
    named(b'x["key"].y'),
    dump(kernel("unclosed")).encode()[:-1],
    b'{"ph": "X", "cat": "kernel", "args": {"grid": [1, 1}}',
    b'{"ph": "X", "name": "cut in a str',
    b"\0" * 100,
    b"null",
    b"[1, 2]",
]


@pytest.mark.parametrize("raw", REPAIRABLE)
def test_a_name_that_json_does_not_allow_is_repaired(raw):
    reading = read(around(named(raw)))
    assert rows(reading, "kernels", "name") == ["a", "b", REPAIRABLE[raw], "y", "z"]
    assert reading.unreadable == 0


@pytest.mark.parametrize("broken", BROKEN)
@pytest.mark.parametrize("size", [1, 7, 1 << 20])
def test_a_broken_event_is_counted_and_costs_no_other(broken, size):
    kernels, reader = parse(around(broken), [size])
    assert [row["name"] for row in kernels] == list("abyz")
    assert (reader.unreadable, reader.cut_off) == (1, False)
    assert reader.notes["baseTimeNanoseconds"] == "7"


@pytest.mark.parametrize("value", ["inf", "-nan", "0x7f00", "", '"x",'])
def test_kinetos_own_slips_in_arguments_are_tolerated(value):
    middle = dump(kernel("m", stream=3, odd="VALUE")).replace('"VALUE"', value).encode()
    assert rows(read(around(middle)), "kernels", "name stream")[2] == ("m", 3)


def test_stray_text_outside_the_events_is_a_warning():
    text = dump(kineto(kernel("a")))
    reading = read(text + "\nSegmentation fault\n")
    assert rows(reading, "kernels", "name") == ["a"]
    assert f"not JSON at byte {len(text) + 1}" in reading.warnings[0]


def test_events_are_found_behind_a_megabyte_of_other_metadata():
    reading = read({"about": ["x" * 1000] * 1000, "traceEvents": [kernel("a")]})
    assert rows(reading, "kernels", "name") == ["a"]


def test_a_large_trace_arrives_in_bounded_batches():
    text = dump(kernel("k")) + ","
    reading = read('{"traceEvents": [' + text * 150_000 + "{}]}")
    sizes = [piece.num_rows for piece in reading.pieces("kernels")]
    assert sum(sizes) == 150_000
    assert max(sizes) < 80_000


@pytest.mark.parametrize("place", ["event", "header"])
def test_nesting_is_refused_past_64_levels(place):
    def trace(depth):
        text = dump(kineto(kernel("a", x="event"), kernel("b"), x="header"))
        return text.replace(f'"{place}"', "[" * depth + "]" * depth)

    around_it = 2 if place == "event" else 1
    assert read(trace(64 - around_it)).rows["kernels"] == 2
    for depth in (65 - around_it, 1_000_000):
        with pytest.raises(AcoError, match="nests deeper than 64 levels"):
            read(trace(depth))


def test_an_event_is_refused_past_16_mib():
    assert read(kineto(kernel("k" * 15 * 2**20), kernel("b"))).rows["kernels"] == 2
    with pytest.raises(AcoError, match="more than 16 MiB"):
        read(kineto(kernel("k" * 16 * 2**20), kernel("b")))


def test_an_embedded_environment_is_reported_and_not_copied():
    header = {"metadata": {"system": {"environment": {"TOKEN": "hunter2"}}}, "command": "hunter2"}
    reading = read(kineto(kernel("a"), **header))
    assert reading.facts.holds_environment
    assert "hunter2" not in repr(reading.facts)
    assert not read(kineto(kernel("a"), metadata={"environment": {}})).facts.holds_environment


@pytest.mark.parametrize("other", [{"schemaVersion": 2}, [{"desc": ""}], [{"ph": "7.4"}]])
def test_other_json_is_not_taken_for_a_gpu_trace(other, tmp_path):
    (path := tmp_path / "other.json").write_text(dump(other))
    assert format_of(InputFile(path, tmp_path, lambda count: None)) is None
