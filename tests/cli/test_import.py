import hashlib
import json
import os
import sqlite3
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from support import corpus
from support.programs import ACO, aco_error, aco_json, run, sessions, with_tmpfs
from support.traces import EPOCH_US, imported, kernel, write_trace

TIMELINES = [name for name in corpus.names("") if "busy_ns" in corpus.expected(name)]


@pytest.mark.parametrize("name", TIMELINES)
def test_every_timeline_of_the_corpus_gives_its_exact_totals(name):
    expected = corpus.expected(name)
    summary = imported(corpus.path(name)).summary()
    kernels = summary.kernels
    assert (kernels.count, kernels.total_ns, kernels.busy_ns, kernels.span_ns) == tuple(
        expected[key] for key in ("kernel_count", "kernel_sum_ns", "busy_ns", "span_ns")
    )
    top = [{key: vars(top)[key] for key in ("name", "calls", "total_ns")} for top in kernels.top]
    assert top[:1] == [*filter(None, [expected["top_kernel"]])]
    assert hashlib.sha256(corpus.path(name).read_bytes()).hexdigest() == expected["sha256"]


@pytest.mark.full
def test_an_imported_session_is_an_ordinary_one():
    name = "kineto/mi300x_qwen.json.gz"
    summary = aco_json("import", corpus.path(name), "--out", "lake")
    assert summary["kernels"]["count"] == corpus.expected(name)["kernel_count"]
    assert aco_json("show", summary["path"]) == summary
    kernels = pq.read_table(Path(summary["path"], "profiler/rocprof_kernels.parquet"))
    assert kernels["launch_ns"].null_count == corpus.expected(name)["kernels_without_launch"]
    assert set(kernels["source"].to_pylist()) == {"kineto"}
    groups = pq.read_table(Path(summary["path"], "attribution/kernel_groups.parquet"))
    total_ns = corpus.expected(name)["kernel_sum_ns"]
    assert sum(groups["total_ns"].to_pylist()) == sum(summary["kernels"]["by_family"].values())
    assert sum(summary["kernels"]["by_library"].values()) == total_ns
    assert "MI300X" in run([*ACO, "show", summary["path"]]).stdout
    assert "Top kernels" in Path(aco_json("report", summary["path"])["report"]).read_text()
    hidden = {path.name for path in Path(summary["path"]).glob(".*")}
    assert hidden == {".saved-summary", ".saved-text"}


@pytest.mark.parametrize(
    ("name", "content", "words"),
    [
        ("report 1.nsys-rep", b"NVIDIA Tegra Profiler Report", "--type sqlite 'report 1.nsys-rep'"),
        ("notes.txt", b"shopping: milk, eggs\n", "not a trace or log that aco knows"),
        ("package.json", b'{"name": "left-pad"}', "not a trace or log that aco knows"),
        ("noise.bin", bytes(range(256)) * 40, "not a trace or log that aco knows"),
        ("traces.zip", b"PK\x03\x04rest", "is cut off or damaged"),
        ("empty.json", b"", "is empty"),
        ("stub.json.gz", b"\x1f\x8b\x08\x00", "cut off"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_file_that_cannot_be_read_gets_one_message_and_no_session(name, content, words):
    Path(name).write_bytes(content)
    assert words in aco_error("import", name)
    assert sessions() == []


def test_paths_that_hold_no_trace_are_named():
    Path("folder").mkdir()
    os.mkfifo("pipe")
    assert "absent does not exist" in aco_error("import", "absent")
    assert "folder holds no files" in aco_error("import", "folder")
    assert "not a regular file" in aco_json("import", "pipe", status=2)["error"]["message"]


def test_a_folder_can_be_imported_again_with_the_session_inside_it():
    write_trace("trace.json", [kernel("k", EPOCH_US, 5)])
    first, second = (imported(".", keep_raw=True).summary() for _ in range(2))
    assert (first.kernels, first.completeness) == (second.kernels, second.completeness)


def test_a_full_disk_is_one_message():
    command = [*ACO, "import", corpus.path("kineto/h100_bert.json.gz"), "--out", "small"]
    [line] = run(with_tmpfs("small", "64k", command), status=3).stderr.splitlines()
    assert "No space left" in line


def test_an_environment_reaches_the_session_only_with_keep_raw_and_a_warning():
    Path("in").mkdir()
    Path("in/report.sqlite").write_bytes(corpus.path("nsys/h200_matmul.sqlite").read_bytes())
    with sqlite3.connect("in/report.sqlite") as database:
        database.execute(
            "INSERT INTO META_DATA_CAPTURE VALUES ('PROCESS_0:ENVIRONMENT_VARIABLE', ?)",
            ["HF_TOKEN=hunter2"],
        )
    database.close()
    plain = imported("in")
    for file in filter(Path.is_file, plain.path.rglob("*")):
        is_table = file.suffix == ".parquet"
        text = json.dumps(pq.read_table(file).to_pylist()) if is_table else file.read_text()
        assert "hunter2" not in text
    kept = imported("in", keep_raw=True)
    copy = kept.path / "profiler/rocprof_raw/report.sqlite"
    assert copy.read_bytes() == Path("in/report.sqlite").read_bytes()
    assert any("environment variables" in note for note in kept.summary().completeness.warnings)
