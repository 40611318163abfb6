"""A CSV that went through a spreadsheet, Windows or a crash reads the same, or names the cause."""

import csv
import gzip
import io
import re
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from support import corpus

from aco.errors import AcoError

SAMPLES = [
    "rocprofv3/sdk-docs-2025/kernel_trace.csv",
    "rocprofv3/sdk-docs-2025/counter_collection.csv",
    "rocprofv3/sdk-docs-2025/hip_api_stats.csv",
    "rocprof-legacy/v1-stats-gfx950/results.csv",
    "nsys/v100_one_kernel_cuda_gpu_trace.csv",
    "telemetry/nvidia-smi/query-gpu-8xH100.csv",
]
CALLS = '"Domain","Function","Process_Id","Thread_Id","Correlation_Id",'
CALLS += '"Start_Timestamp","End_Timestamp"\n'


def read(content):
    Path("file.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    return corpus.read("file.csv")


def tables(content):
    reading = read(content)
    found = {name: corpus.table(reading, name).to_pylist() for name in reading.rows}
    return found, reading.unreadable


def events(reading, table="runtime_calls"):
    rows = corpus.table(reading, table).to_pylist()
    return [(row["name"], row["start_ns"], row["end_ns"]) for row in rows]


def saved(rows, **options):
    stream = io.StringIO()
    csv.writer(stream, **{"lineterminator": "\n", **options}).writerows(rows)
    return stream.getvalue()


def with_numbers(rows, group, point):
    def respell(cell):
        if not (number := re.fullmatch(r"(\d+)(\.\d+)?", cell)):
            return cell
        return f"{int(number[1]):,}".replace(",", group) + (number[2] or "").replace(".", point)

    return [[respell(cell) for cell in row] for row in rows]


def padded(rows):
    return "".join(" , ".join(f'"{cell}"' for cell in row) + " \n" for row in rows)


MANGLINGS = {
    "utf-16 with tabs": lambda rows: saved(rows, delimiter="\t").encode("utf-16"),
    "bom and crlf": lambda rows: saved(rows, lineterminator="\r\n").encode("utf-8-sig"),
    "cr": lambda rows: saved(rows, lineterminator="\r"),
    "gzip": lambda rows: gzip.compress(saved(rows).encode()),
    "german": lambda rows: "sep=;\n" + saved(with_numbers(rows, ".", ","), delimiter=";"),
    "french": lambda rows: saved(with_numbers(rows, "\u202f", ","), delimiter=";"),
    "thousands": lambda rows: saved(with_numbers(rows, ",", ".")),
    "upper case": lambda rows: saved([[label.upper() for label in rows[0]], *rows[1:]]),
    "reordered": lambda rows: saved(row[::-1] for row in rows),
    "padded": padded,
    "blank rows": lambda rows: saved(x for row in rows for x in (row, [], [""] * len(row))),
    "latin-1 title": lambda rows: 'Größe, "run 1\n\n'.encode("latin-1") + saved(rows).encode(),
    "repeated header": lambda rows: saved(x for row in rows[1:] for x in (rows[0], row)),
    "spare columns": lambda rows: saved([rows[0], *([*row, "", ""] for row in rows[1:])]),
    "units row": lambda rows: saved([rows[0], ["ns"] * len(rows[0]), *rows[1:]]),
    "no last line end": lambda rows: saved(rows, quoting=csv.QUOTE_ALL).rstrip(),
    "zeros at the end": lambda rows: saved(rows) + "\0" * 100,
}


@pytest.mark.parametrize("mangling", MANGLINGS)
def test_a_mangled_file_reads_like_the_clean_one(mangling):
    for name in SAMPLES:
        text = corpus.path(name).read_text()
        rows = [row for row in csv.reader(io.StringIO(text), skipinitialspace=True) if row]
        clean = tables(text)
        assert any(clean[0].values())
        assert tables(MANGLINGS[mangling](rows)) == clean, name


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-be", "latin-1"])
@pytest.mark.parametrize("plain_rows", [0, 5000])
def test_a_name_keeps_its_accents_in_a_short_file_or_far_into_a_long_one(encoding, plain_rows):
    text = CALLS + "HIP,hipFree,7,7,1,10,20\n" * plain_rows + "HIP,größe µs,7,7,1,30,40\n"
    assert events(read(text.encode(encoding)))[plain_rows:] == [("größe µs", 30, 40)]


def test_a_cut_in_the_middle_of_a_utf_8_character_costs_only_its_row():
    text = CALLS + "HIP,größe,7,7,1,10,20\nHIP,grö"
    assert events(read(text.encode()[:-1])) == [("größe", 10, 20)]


def test_a_cut_in_the_middle_of_a_utf_16_character_costs_only_its_row():
    text = CALLS + "HIP,hipFree,7,7,1,10,20\nHIP,hipFree,7,7,1,30,405"
    assert events(read(text.encode("utf-16")[:-1])) == [("hipFree", 10, 20)]


def test_a_row_of_sums_is_no_event():
    text = corpus.path("rocprofv3/sdk-docs-2025/memory_copy_trace.csv").read_text().rstrip()
    assert tables(f"{text}\nTotal,,,,,,4231853668766562,4231853669095724\n") == tables(f"{text}\n")
    text = "Name,Calls,TotalDurationNs\na,2,30\nb,1,5\n"
    assert tables(text + "Total,3,35\n") == tables(text)


def test_no_cut_gives_a_shorter_number():
    whole = [("hipMalloc", 1000001, 1000950), ("hipFree", 1002000, 1002750)]
    lines = [f'"HIP_RUNTIME_API","{name}",7,7,1,{start},{end}\n' for name, start, end in whole]
    for length in range(1, len(lines[1]) - 1):
        reading = read(CALLS + lines[0] + lines[1][:length])
        assert (events(reading), reading.unreadable) == (whole[:1], 1)
        assert "cut off" in reading.warnings[0]
    reading = read(CALLS + "".join(lines).rstrip())
    assert (events(reading), reading.warnings) == (whole, [])


def test_a_cut_gzip_stream_gives_its_whole_rows():
    rows = [f"HIP_RUNTIME_API,hipFree,7,7,{n},{n * 7919},{n * 7919 + 5}\n" for n in range(1, 3000)]
    packed = gzip.compress((CALLS + "".join(rows)).encode())
    found = events(read(packed[: len(packed) // 2]))
    assert len(found) > 1000
    assert found == [("hipFree", n * 7919, n * 7919 + 5) for n in range(1, len(found) + 1)]


def test_a_broken_row_is_counted_and_takes_no_other_with_it():
    good = '"HIP_RUNTIME_API","hipFree",7,7,1,10,20\n'
    broken = ['"HIP_RUNTIME_API","hipF,7\n', "HIP,hipFree,7\n", "HIP,hipFree,7,7,1,#REF!,20\n"]
    reading = read(CALLS + good + good.join(broken) + good)
    assert (events(reading), reading.unreadable) == ([("hipFree", 10, 20)] * 4, 3)
    unended = read(CALLS + good + good.join(broken) + good.rstrip())
    assert (events(unended), unended.unreadable) == (events(reading), 3)


def test_quotes_that_rocprofv3_does_not_escape_stay_in_the_message():
    message = '{"batch": 1, "model": "a"}'
    reading = read(f'{CALLS}"MARKER_CORE_API","{message}",7,7,1,10,20\n')
    assert events(reading, "spans") == [(message, 10, 20)]


def test_scientific_notation_with_all_its_digits_is_exact():
    reading = read(f"{CALLS}HIP,hipFree,7,7,1,9.007199254740993E+15,9.007199254740995E+15\n")
    assert events(reading) == [("hipFree", 2**53 + 1, 2**53 + 3)]


def test_times_cut_to_fifteen_digits_are_warned_of():
    rows = [f"HIP,hipFree,7,7,1,88193302000675{n}0,88193302000676{n}0\n" for n in range(8)]
    assert "rounded to 15 digits" in read(CALLS + "".join(rows)).warnings[0]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (CALLS.replace(',"End_Timestamp"', "") + "HIP,hipFree,7,7,1,5\n", "no column End_Time"),
        (CALLS + "HIP,hipFree,7,7,1,,\n", "nothing readable"),
        ('Dispatch_ID,Kernel_Name,Counter_Name,Counter_Value\n1,k,A,"1,234"\n', "number 1,234"),
        ("Index,KernelName,gpu-id\n0,k,1\n", "--timestamp on"),
    ],
)
def test_what_cannot_be_recovered_is_named(content, cause):
    with pytest.raises(AcoError, match=cause):
        read(content)


NAMES = st.text('ab1 ,;"\\\n\t\x01é<>', min_size=1, max_size=12).map(lambda text: f"k{text}k")
TIMES = st.integers(1, 2**63 - 2)


@settings(max_examples=60)
@given(st.lists(st.tuples(NAMES, TIMES, TIMES), max_size=8), st.sampled_from(",;\t"), st.booleans())
def test_any_names_and_times_come_back_exactly(calls, delimiter, with_remark):
    rows = [next(csv.reader([CALLS])), *(["HIP", name, 7, 7, 1, *times] for name, *times in calls)]
    text = saved(rows, delimiter=delimiter) + "a remark\n" * with_remark
    reading = read(text)
    assert (events(reading), reading.unreadable) == (calls, 0)


@settings(max_examples=60)
@given(st.sampled_from(SAMPLES), st.data())
def test_damage_never_gives_a_traceback(name, data):
    content = bytearray(corpus.path(name).read_bytes())
    junk = st.sampled_from([b"", b'"', b",", b"\n", b"\xff", b"\0", b"-", b"e99", b"9" * 20, b"."])
    for _ in range(data.draw(st.integers(1, 6))):
        place = data.draw(st.integers(content.index(b"\n") + 1, len(content)))
        content[place : place + data.draw(st.integers(0, 3))] = data.draw(junk)
    try:
        reading = read(bytes(content))
    except AcoError:
        return
    assert sum(reading.rows.values()) + reading.unreadable > 0


def test_rows_and_dispatches_span_blocks(monkeypatch):
    monkeypatch.setattr("aco.ingest.text.csv._BLOCK_BYTES", 1)
    header = "Dispatch_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n"
    name = "a\n" * 50 + "k" * 200
    rows = [f'{n},"{name}",{c},1,{n + 1},{n + 3}\n' for c in "AB" for n in range(6000)]
    reading = read(header + "".join(rows))
    assert len(list(reading.pieces("kernel_counters"))) > 2
    assert (reading.rows["kernel_counters"], reading.unreadable) == (12000, 0)
    assert events(reading, "kernels") == [(name, n + 1, n + 3) for n in range(6000)]
