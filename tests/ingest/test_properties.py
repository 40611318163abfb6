"""Seeded properties of the readers: generated files read back exactly, and damage never crashes."""

import json
import random
from contextlib import suppress
from pathlib import Path

import pytest
from support import corpus, other_tools
from support.json_samples import event, rows
from support.traces import imported

from aco import AcoError
from aco.ingest.formats import format_of
from aco.ingest.input_file import InputFile


def lengths(reading, table):
    return [end - start for start, end in rows(reading, table, "start_ns end_ns")]


def totals(reading):
    return rows(reading, "statistics", "total_ns")


def readings(reading):
    return rows(reading, "gpu_events", "gpu_busy_pct")


def ncu_details(numbers):
    metrics = [[("Speed", "Duration", "nsecond", f"{n:,}")] for n in numbers]
    return other_tools.ncu_details([('k<a, "b">', own) for own in metrics]), totals, numbers


def ncu_raw(numbers):
    launches = [("k", [f"{n / 100:,.2f}"]) for n in numbers]
    text = other_tools.ncu_raw({"gpu__time_duration.sum": "us"}, launches)
    return text, totals, [10 * n for n in numbers]


def triton(numbers):
    records = other_tools.triton_trace([(10**15 + n, n, 2 * n) for n in numbers])
    random.Random(0).shuffle(records)
    expected = sorted(3 * n + 30 for n in numbers)
    return json.dumps(records), lambda read: sorted(lengths(read, "steps")), expected


def trtexec_times(numbers):
    expected = [1000 * (n + 3) for n in numbers]
    return other_tools.trtexec_times(numbers), lambda read: lengths(read, "steps"), expected


def trtexec_profile(numbers):
    text = other_tools.trtexec_profile(3, {f"Conv_{i} + Relu": n for i, n in enumerate(numbers)})
    return text, totals, [1000 * n for n in numbers]


def dcgmi(numbers):
    shares = [n % 101 for n in numbers]
    return other_tools.dcgmi([(n % 8, n, 70.5) for n in shares]), readings, shares


def pmon(numbers):
    shares = [n % 101 for n in numbers]
    return other_tools.pmon([(0, 11, n) for n in shares]), readings, shares


def planes(numbers):
    kernels = [("k", 10**7 * i, n, {"kernel_details": "regs:1"}) for i, n in enumerate(numbers)]
    return {"/host:CPU": other_tools.XLA_GPU["/host:CPU"], "/device:GPU:0": {"Stream #1": kernels}}


def xplane(numbers):
    return other_tools.xplane(planes(numbers)), lambda read: lengths(read, "kernels"), numbers


def xla_json(numbers):
    text = json.dumps(other_tools.xla_json(planes(numbers)))
    return text, lambda read: lengths(read, "kernels"), numbers


def timeline(numbers):
    kernels = [
        ("MatMul", 10**18 + 10**10 * i, 1000 * n, {"name": "a/b"}) for i, n in enumerate(numbers)
    ]
    lanes = {
        "/job:localhost/gpu:0 Compute": {"": kernels},
        "/gpu:0/stream:all Compute": {"": kernels},
    }
    expected = [1000 * n for n in numbers]
    return json.dumps(other_tools.xla_json(lanes)), lambda read: lengths(read, "kernels"), expected


def chrome(numbers):
    text = json.dumps([event("app", "work", i, n / 1000) for i, n in enumerate(numbers)])
    return text, lambda read: lengths(read, "spans"), numbers


def legacy(numbers):
    events = [event("", "mm", i, n / 1000, pid="CPU functions") for i, n in enumerate(numbers)]
    return json.dumps(events), lambda read: lengths(read, "operators"), numbers


WRITERS = [ncu_details, ncu_raw, triton, trtexec_times, trtexec_profile, dcgmi, pmon]
WRITERS += [xplane, xla_json, timeline, chrome, legacy]


def written(writer, chance):
    numbers = [chance.randrange(1, 10 ** chance.randint(1, 6)) for _ in range(chance.randint(1, 9))]
    content, take, expected = writer(numbers)
    return content if isinstance(content, bytes) else content.encode(), take, expected


def mutated(data, chance):
    data = bytearray(data)
    pieces = [b"", b"-", b'"', b"\n", b"9" * 19, b"e400", b"null", b"\xff", b"\0", b",", b"{}"]
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data))
        data[at : at + chance.choice([0, 1, 1, 4])] = chance.choice([*pieces, chance.randbytes(1)])
    return bytes(data[: chance.randrange(len(data))] if chance.random() < 0.2 else data)


@pytest.mark.parametrize("writer", WRITERS)
def test_a_generated_file_reads_back_exactly(writer):
    for seed in range(4):
        data, take, expected = written(writer, random.Random(seed))
        Path("input").write_bytes(data)
        reading = corpus.read("input")
        assert (take(reading), reading.unreadable) == (expected, 0), seed


@pytest.mark.parametrize("writer", WRITERS)
def test_damage_is_read_around_or_refused_with_a_message(writer):
    was_read = 0
    for seed in range(12):
        chance = random.Random(seed)
        Path("input").write_bytes(mutated(written(writer, chance)[0], chance))
        if format_of(InputFile(Path("input"), Path.cwd(), lambda count: None)):
            with suppress(AcoError):
                was_read += any(corpus.read("input").rows.values())
    assert was_read


@pytest.mark.full
@pytest.mark.parametrize("writer", WRITERS)
def test_a_damaged_file_gives_a_session_or_a_message(writer):
    sessions = 0
    for seed in range(100, 112):
        chance = random.Random(seed)
        Path("input").write_bytes(mutated(written(writer, chance)[0], chance))
        with suppress(AcoError):
            sessions += imported("input").summary().completeness.status == "complete"
    assert sessions
