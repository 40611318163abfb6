"""Input past the limits is refused under caps on memory, CPU time and file size."""

import gzip
import json
import os
import sqlite3
import subprocess
import sys
import time
import zipfile
import zlib
from contextlib import closing
from pathlib import Path

import numpy as np
import pytest
from support.lakes import make_session
from support.programs import ACO, wait_for
from support.running_daemon import COLLECT

from aco.api.lake import open_lake
from aco.config.run_config import read_run_config
from aco.errors import AcoError
from aco.jobs.import_ import import_files
from aco.lab.ort.npz import read_npz
from aco.store.files import read_json
from aco.store.scratch import scratch_folder, sweep_scratch

MIB = 1 << 20
CAPS = ["prlimit", f"--data={1536 * MIB}", "--cpu=20", f"--fsize={128 * MIB}"]
ALIASES = "a0: &a0 [x, x, x, x, x, x, x, x, x]\n" + "".join(
    f"a{level + 1}: &a{level + 1} [{', '.join([f'*a{level}'] * 9)}]\n" for level in range(11)
)
EVENT = {"ph": "X", "cat": "kernel", "name": "gemm", "ts": 10, "dur": 5, "pid": 0, "tid": 7}
TRACE = json.dumps({"schemaVersion": 1, "traceEvents": [EVENT]}).encode()
CSV = b"Name,Calls,TotalDurationNs,AverageNs,Percentage\ngemm,2,10,5,100\n"
LOG = b"timestamp, utilization.gpu [%], power.draw [W]\n2026/03/02 12:00:00.000, 50 %, 100.00 W\n"
# A packet with a clock snapshot.
PACKET = b"\n\x08\x32\x06\x0a\x04\x08\x06\x10\x01"


def refusal(*command):
    done = subprocess.run([*CAPS, *command], capture_output=True, text=True, timeout=300)
    assert (done.returncode, done.stderr.count("\n")) == (2, 1), done.stderr[-2000:]
    return done.stderr


def packed(start, filler, size_mib):
    return gzip.compress(start) + gzip.compress(filler * (MIB // len(filler))) * size_mib


def imported(content):
    Path("input").write_bytes(content)
    return import_files([Path("input")], "sessions", False, lambda label, share: None)


def rpd_with(statement):
    with closing(sqlite3.connect("made.rpd")) as connection:
        connection.executescript(
            "CREATE TABLE rocpd_string (id INTEGER PRIMARY KEY, string);"
            "CREATE TABLE rocpd_op (id, gpuId, queueId, start, end, description_id, opType_id);"
            f"CREATE TABLE rocpd_api (id, pid, tid, start, end, apiName_id, args_id); {statement}"
        )
    return Path("made.rpd").read_bytes()


@pytest.mark.parametrize(
    "command",
    [[*ACO, "check", "latest", "--sla"], [*ACO, "run"], [*COLLECT, "--check", "--config"]],
    ids=["check", "run", "collect"],
)
def test_each_command_refuses_an_alias_expansion(command):
    Path("bomb.yaml").write_text(ALIASES + "version: *a11\n")
    said = refusal(*command, "bomb.yaml")
    assert "line 5: with its aliases written out, it has more than the limit of 50,000" in said


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("models: &a [*a]", r"alias \*a is inside"),
        ("models: " + "[" * 5000, "limit of 32 levels"),
        ("a0: &a0 x\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(40)), "32 levels"),
        (f"a: &a {'x' * 8000}\nb: [{'*a,' * 200}]", "limit of 1 MiB"),
        ("models: " + "x" * 9000, "limit of 8,192 characters"),
        ("\n" * (MIB + 1), "larger than the limit of 1 MiB"),
    ],
    ids=["cycle", "brackets", "chain", "text", "value", "blanks"],
)
def test_yaml_past_a_limit_is_refused(text, words):
    Path("run.yaml").write_text(text)
    with pytest.raises(AcoError, match=words):
        read_run_config(Path("run.yaml"))


def test_aliases_and_merges_within_the_limits_work():
    models = "".join(f"- {{<<: *first, name: m{number}}}\n" for number in range(200))
    Path("run.yaml").write_text("models:\n- &first {path: m.onnx, shapes: {x: 1x8}}\n" + models)
    last = read_run_config(Path("run.yaml")).models[-1]
    assert (last.name, last.shapes) == ("m199", [{"x": (1, 8)}])


@pytest.mark.parametrize("read", [read_run_config, read_json])
def test_a_file_that_never_ends_is_refused(read):
    with pytest.raises(AcoError, match="larger than the limit"):
        read(Path("/dev/zero"))


@pytest.mark.parametrize(
    ("text", "words"),
    [("[" + "[]," * 3_000_000, "limit of 5,000,000 values"), ("[" * 500_000, "nests deeper")],
    ids=["values", "nesting"],
)
def test_json_past_a_limit_is_refused(text, words):
    Path("file.json").write_text(text)
    with pytest.raises(AcoError, match=words):
        read_json(Path("file.json"))


@pytest.mark.full
def test_gzip_of_any_format_is_refused_and_leaves_nothing():
    os.mkdir("inputs")
    bombs = {
        "database": (rpd_with(""), b"\0"),
        "spaces": (TRACE[:-2], b" "),
        "commas": (TRACE[:-2], b","),
        "lines": (CSV, b"\n"),
        "remarks": (LOG, b"#\n"),
        "packets": (PACKET, b"\n\0"),
    }
    for name, (start, filler) in bombs.items():
        Path("inputs", name).write_bytes(packed(start, filler, 4000))
    Path("inputs/sound").write_bytes(TRACE)
    done = subprocess.run([*CAPS, *ACO, "import", "inputs", "--json"], capture_output=True)
    assert done.returncode == 0, done.stderr
    warnings = json.loads(next(Path("sessions").glob("*/*/session.json")).read_text())["warnings"]
    assert [
        name for name in bombs if not any(name in own and "limit" in own for own in warnings)
    ] == []
    assert list(Path("sessions").rglob("*scratch*")) == []

    assert "the limit, which is 200 times its size" in refusal(*ACO, "import", "inputs/database")
    assert len(list(Path("sessions").glob("*/*"))) == 1


@pytest.mark.parametrize(
    ("start", "filler", "size_mib", "words"),
    [
        (TRACE[:-2], b" ", 20, "16 MiB of spaces or blank lines"),
        (CSV, b"\n", 8, "2,000,000 lines"),
        (CSV, b"x\r", 8, "2,000,000 lines"),
        (CSV, b"x", 20, "line of more than 16 MiB"),
        (PACKET, b"\n\0", 8, "100,000 packets"),
    ],
    ids=["spaces", "blank lines", "short lines", "one line", "packets"],
)
def test_endless_text_is_refused_without_gzip_too(start, filler, size_mib, words):
    with pytest.raises(AcoError, match=words):
        imported(start + filler * (size_mib * MIB // len(filler)))
    assert os.listdir("sessions") == []


def test_a_small_file_may_compress_well_and_a_spreadsheet_may_add_its_empty_rows():
    session = imported(gzip.compress(CSV + b",,,,\r\n" * 1_048_574))
    assert session.table("statistics")["total_ns"].to_pylist() == [10]


def test_compressed_packets_inside_a_perfetto_trace_are_limited():
    def field(tag, content):
        size = len(content)
        return tag + bytes([size & 127 | 128, size >> 7 & 127 | 128, size >> 14]) + content

    # Each block starts afresh, so it can be repeated.
    packer = zlib.compressobj()
    first, block = (packer.compress(bytes(MIB)) + packer.flush(zlib.Z_FULL_FLUSH) for _ in range(2))
    with pytest.raises(AcoError, match="unpacks to more than the limit"):
        imported(PACKET + field(b"\n", field(b"\x92\x03", first + block * 1500)))


def test_a_database_view_that_never_ends_is_refused():
    view = (
        "CREATE VIEW rocpd_monitor AS WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL "
        "SELECT i + 1 FROM n) SELECT i AS start, i AS value FROM n;"
    )
    Path("endless.rpd").write_bytes(rpd_with(view))
    assert "limit of 100 SQLite instructions" in refusal(*ACO, "import", "endless.rpd")


def test_an_npz_is_measured_before_it_is_unpacked():
    header = {"descr": "<f4", "fortran_order": False, "shape": (1 << 40,)}
    with zipfile.ZipFile("hollow.npz", "w") as archive, archive.open("x.npy", "w") as member:
        np.lib.format.write_array_header_1_0(member, header)
    with pytest.raises(AcoError, match="shorter than its shape says"):
        read_npz(Path("hollow.npz"))
    with zipfile.ZipFile("large.npz", "w") as archive:
        archive.writestr("x.npy", b"")
        archive.getinfo("x.npy").file_size = 2 << 30
    with pytest.raises(AcoError, match="200 times its size or 1 GiB"):
        read_npz(Path("large.npz"))
    np.savez_compressed("zeros.npz", x=np.zeros(MIB))
    assert read_npz(Path("zeros.npz"))["x"].shape == (MIB,)


def test_the_next_command_sweeps_up_after_a_killed_import_but_not_after_a_live_one():
    kept = make_session("sessions")
    Path("input").write_bytes(TRACE)
    program = (
        "import pathlib, time; from aco.jobs.import_ import import_files;"
        "import_files([pathlib.Path('input')], 'sessions', False, lambda *_: time.sleep(600))"
    )
    with subprocess.Popen([sys.executable, "-c", program]) as child:
        try:
            [draft] = wait_for(lambda: list(Path("sessions").glob(".*/draft/*")))
            open_lake()
            assert draft.exists()
        finally:
            child.kill()
    lake = open_lake()
    assert ([entry.id for entry in lake.entries()], lake.skipped) == ([kept.name], [])
    assert list(Path("sessions").glob("*scratch*")) == []


def test_another_host_s_scratch_folder_is_left_for_a_day():
    with scratch_folder(".") as own:
        young, old = (own.with_name(f".aco-scratch-elsewhere-{name}") for name in "ab")
    young.mkdir()
    old.mkdir()
    os.utime(old, (0, time.time() - 25 * 3600))
    sweep_scratch(".")
    assert (own.exists(), young.exists(), old.exists()) == (False, True, False)
