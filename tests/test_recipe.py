"""The recipe in docs/contributing.md, applied to a copy of the source, adds a working table."""

import base64
import json
import re
import shutil
import struct
import sys
import sysconfig
import venv
import zlib
from pathlib import Path

import pyarrow as pa
import pybind11
import pytest
from support import running_daemon
from support.manual import blocks
from support.programs import ROOT, run, wait_for

import aco._native
from aco.store.metadata import Metadata, read_metadata, write_metadata
from aco.store.schema import SPOOLED, TABLES
from aco.store.table_spec import Spooled, TableSpec

# Reads a session as its users would: through SQL, the export and the report.
READER = """
import json, sys
import aco
from aco.cli.app import app_of
session, query = sys.argv[1:]
print(json.dumps(aco.sql(query, session).to_pylist()))
for arguments in (["export", "--format", "chrome", "-o", "out.json"], ["report", "-o", "out.html"]):
    assert not app_of(["export", "report"])([*arguments, session], standalone_mode=False)
"""
QUERY = "SELECT start_ns, end_ns, sleep_ns, pid, tid FROM wakeups ORDER BY start_ns"


def apply(diff, source):
    """Applies one block. A hunk without lines of context goes at the end of its file."""
    header, _, body = diff.partition("\n")
    path = source / header.removeprefix("+++ ")
    text = path.read_text() if path.exists() else ""
    for hunk in body.split("@@\n"):
        lines = hunk.splitlines(keepends=True)
        context = "".join(line[1:] for line in lines if line.startswith(" "))
        changed = "".join(line[1:] for line in lines)
        assert not context or text.count(context) == 1, f"the recipe no longer fits {path}"
        text = text.replace(context, changed) if context else text + changed
    path.parent.mkdir(exist_ok=True)
    path.write_text(text)


@pytest.fixture
def source(tmp_path):
    """A copy of the source with the recipe applied."""
    copy = tmp_path / "source"
    for folder in ("src", "bpf", "cmake"):
        shutil.copytree(ROOT / folder, copy / folder)
    shutil.copy(ROOT / "CMakeLists.txt", copy)
    for block in blocks("docs/contributing.md"):
        if block.language == "diff":
            apply(block.text, copy)
    return copy


def install(source, native_folder):
    """An interpreter that has the copy in place of aco, with those native files."""
    for file in [*native_folder.glob("_*.so"), native_folder / "aco-probes"]:
        shutil.copy(file, source / "src/aco")
    venv.create(source / ".venv", symlinks=True)
    [packages] = source.glob(".venv/lib/*/site-packages")
    (packages / "copy.pth").write_text(f"{source / 'src'}\n{sysconfig.get_path('purelib')}\n")
    return str(source / ".venv/bin/python")


def shown_rows(python, session):
    """The session's wake-ups in SQL, once they have been found in the export and the report too."""
    rows = json.loads(run([python, "-c", READER, session, QUERY]).stdout.splitlines()[0])
    assert rows

    trace = json.loads(Path("out.json").read_text())
    origin_ns = int(trace["otherData"]["origin_ns"])
    exported = [
        (round(event["ts"] * 1000) + origin_ns, event["name"], event["args"]["sleep_ns"])
        for event in trace["traceEvents"]
        if event.get("cat") == "wakeups"
    ]
    assert sorted(exported) == [(row["start_ns"], "late wake-up", row["sleep_ns"]) for row in rows]

    packed = re.search(
        r'id="timeline".*?<script[^>]*>(.*?)</script>', Path("out.html").read_text(), re.S
    )
    timeline = json.loads(zlib.decompress(base64.b64decode(packed[1])))
    [track] = [own for own in timeline["tracks"] if own["label"].startswith("wake-ups")]
    assert track["label"] == f"wake-ups · thread {rows[0]['tid']}"
    assert sum(sum(row["counts"]) for row in track["rows"]) == len(rows)
    return rows


def segment_of(table, columns):
    """A segment with one block of integers, as docs/internals/spool.md describes it."""

    def text(value):
        return struct.pack("<I", len(value)) + value.encode()

    [count] = set(map(len, columns.values()))
    payload = bytes([2, 0]) + text(table) + bytes([len(columns)])
    payload += b"".join(bytes([0]) + text(name) for name in columns)
    payload += struct.pack("<BBI", 3, 0, count)
    payload += b"".join(struct.pack(f"<BBq{count}q", 8, 0, 0, *own) for own in columns.values())
    checked = struct.pack("<IIQ", 1, len(payload), 1) + payload
    return b"ACOF" + struct.pack("<I", zlib.crc32(checked)) + checked


def session_with(table, columns, lost=0):
    """A session whose spool has those rows, from the finished process 7."""
    spool = Path("session/spool")
    spool.mkdir(parents=True)
    write_metadata(spool.parent, Metadata("session", "process"))
    (spool / "p0-1-0.segment").write_bytes(segment_of(table, columns))
    counts = {"consumed": {table: len(columns["tid"])}, "overflowed": {table: lost}}
    (spool / "p0.ledger").write_text(
        json.dumps({"version": 1, "state": "finished", "pid": 7} | counts)
    )
    return spool.parent


def test_a_table_needs_no_times(monkeypatch):
    fields = [pa.field(name, pa.int64()) for name in ("step_id", "size", "pid")]
    spec = TableSpec("trace/sizes.parquet", fields, spooled=Spooled("steps"), drawn=[])
    monkeypatch.setitem(TABLES, "sizes", spec)
    monkeypatch.setitem(SPOOLED, "sizes", spec.spooled)
    session = aco.open(session_with("sizes", {"step_id": [1], "size": [64], "tid": [8]}))
    assert session.table("sizes").to_pylist() == [{"step_id": 1, "size": 64, "pid": 7}]


def test_the_declaration_in_python_takes_a_table_from_a_spool_to_every_reader(source):
    python = install(source, Path(aco._native.__file__).parent)
    columns = {
        "start_ns": [9000, 1000],
        "end_ns": [9500, 1200],
        "sleep_ns": [30, 20],
        "tid": [8, 8],
    }
    session = session_with("wakeups", columns, lost=5)

    assert shown_rows(python, session) == [
        {"start_ns": 1000, "end_ns": 1200, "sleep_ns": 20, "pid": 7, "tid": 8},
        {"start_ns": 9000, "end_ns": 9500, "sleep_ns": 30, "pid": 7, "tid": 8},
    ]
    metadata = read_metadata(session)
    assert metadata.dropped == {"wakeups": {"rings_full": 5}}
    assert metadata.collectors["wakeups"].state == "degraded"


@pytest.mark.full
def test_the_whole_recipe_records_a_table_with_and_without_the_daemon(source, monkeypatch):
    build, cmake = source / "build", Path(sys.executable).with_name("cmake")
    options = [
        f"-DPython_EXECUTABLE={sys.executable}",
        f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
    ]
    # Without optimisation, which would take several times as long.
    run([cmake, "-GNinja", "-S", source, "-B", build, "-DACO_WERROR=ON", *options])
    targets = ["_native", "_engine", "_traces", "aco-probes"]
    run([cmake, "--build", build, "--target", *targets], timeout=1200)
    python = install(source, build)
    run(
        [
            python,
            "-m",
            "pytest",
            "--noconftest",
            "-pno:cacheprovider",
            ROOT / "tests/store/test_schema.py",
        ]
    )

    program = "import aco, time\nwith aco.record() as recording, aco.trace('step'): time.sleep(0.5)"
    recorded = run([python, "-c", f"{program}\nprint(recording.session.path)"]).stdout.strip()
    assert {row["sleep_ns"] for row in shown_rows(python, recorded)} == {10_000_000}
    assert read_metadata(Path(recorded)).collectors["wakeups"].state == "on"

    monkeypatch.setattr(sys, "executable", python)
    monkeypatch.setattr(running_daemon, "COLLECT", [python, *running_daemon.COLLECT])
    # With triggers, a step that a busy host delays would be a second incident.
    with running_daemon.running_daemon(triggers=[]) as daemon:
        client = daemon.client("model")
        wait_for(lambda: client.do("steps(50)") or daemon.service("model"))
        client.do("steps(100)")
        run([python, "-m", "aco", "capture"], ACO_SOCKET=daemon.socket)
        client.leave()
        daemon.stop()
        [rolling], [incident] = daemon.sessions("rolling"), daemon.sessions("incident")
        kept, frozen = shown_rows(python, rolling), shown_rows(python, incident)
        assert {row["pid"] for row in kept} == {client.pid}
        # The incident repeats rows of the rolling session, and the lake counts each of them once.
        assert all(row in kept for row in frozen)
        in_lake = run([python, "-m", "aco", "sql", "--json", QUERY, daemon.lake]).stdout
        assert json.loads(in_lake) == kept
