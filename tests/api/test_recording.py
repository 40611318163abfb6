import gc
import json
import os
import re
import shutil
from pathlib import Path

import duckdb
import polars
import pytest
from support.programs import only_session, paths, ring_files, rows, run_program, sessions, wait_for

import aco


def record_steps(count=3, **settings):
    with aco.record(**settings) as recording:
        for _ in range(count):
            with aco.trace("request"), aco.span("model"):
                pass
    return recording


def test_a_recording_is_a_dated_folder_under_its_root():
    recording = record_steps(out="elsewhere")
    assert re.fullmatch(r"elsewhere/\d{4}-\d\d-\d\d/[\w-]+", os.path.relpath(recording.path))
    assert recording.session.summary() == aco.open(str(recording.path)).summary()
    assert recording.session.summary().completeness.status == "complete"


def test_leaving_the_block_makes_no_tables_and_the_first_read_does():
    recording = record_steps(probes=False)
    assert not list(recording.path.rglob("*.parquet"))
    aco.open(recording.path)
    files = {str(path.relative_to(recording.path)) for path in recording.path.rglob("*.*")}
    assert files - {"trace/gc_pauses.parquet"} == {
        "session.json",
        "env.json",
        ".saved-summary",
        "trace/spans.parquet",
        "telemetry/system_events.parquet",
        "telemetry/thread_events.parquet",
        "metrics/inference_iters.parquet",
        "metrics/inference_summary.json",
        "metrics/lake_entry.json",
        "metrics/derived_metrics.json",
        "metrics/bottleneck.json",
    }
    assert ring_files() == []


def test_other_tools_read_the_tables_without_aco():
    session = record_steps().session
    file = str(session.path / "trace/spans.parquet")
    expected = [(row["name"], row["start_ns"]) for row in rows(session, "spans")]
    assert duckdb.read_parquet(file).select("name, start_ns").fetchall() == expected
    assert polars.read_parquet(file).select("name", "start_ns").rows() == expected
    assert polars.read_parquet(file).schema["name"] == polars.String


@pytest.mark.full
def test_pandas_reads_the_tables_without_aco():
    import pandas

    session = record_steps().session
    expected = [(row["name"], row["start_ns"]) for row in rows(session, "spans")]
    frame = pandas.read_parquet(session.path / "trace/spans.parquet")
    assert list(zip(frame["name"], frame["start_ns"], strict=True)) == expected


def test_a_table_without_data_is_empty_and_an_unknown_one_is_an_error():
    session = record_steps().session
    assert session.table("kernels").num_rows == 0
    assert "start_ns" in session.table("kernels").column_names
    with pytest.raises(aco.AcoError, match="Did you mean spans"):
        session.table("span")


def test_a_second_recording_raises_and_leaves_the_first_alone(recording):
    with pytest.raises(RuntimeError, match="already recording"), aco.record():
        pass
    with aco.trace():
        pass
    assert (recording.session.summary().steps.count, len(sessions())) == (1, 1)


def test_a_recording_leaves_the_process_as_it_found_it():
    def state():
        return dict(os.environ), list(gc.callbacks), len(os.listdir("/proc/self/fd"))

    record_steps().session.summary()
    before = state()
    for _ in range(30):
        record_steps()
    wait_for(lambda: state() == before and not ring_files())
    wait_for(lambda: ".rings" not in Path("/proc/self/maps").read_text())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"ring_sise": 1}, "Did you mean ring_size"),
        ({"sample_hz": -1}, "sample_hz cannot be -1"),
        ({"out": "/proc/nowhere"}, "cannot write a session under /proc/nowhere"),
    ],
)
def test_a_wrong_argument_at_set_up_raises(settings, message):
    with pytest.raises(aco.AcoError, match=message):
        record_steps(**settings)


def test_a_recording_takes_over_from_the_process_s_own_recorder_and_gives_it_back():
    run_program("""
        with aco.trace("before"):
            with aco.record("bounded"):
                with aco.trace("during"), aco.span("a"):
                    pass
            with aco.span("b"):
                pass
        with aco.trace("after"):
            pass
    """)
    assert paths(only_session("bounded")) == ["during/a"]
    assert paths(only_session()) == ["before/b"]
    assert [step["name"] for step in rows(only_session(), "steps")] == ["before", "after"]


def test_a_live_session_grows_with_each_read():
    result = run_program(
        """
        print(aco.flush())
        for _ in range(2):
            with aco.trace():
                pass
            summary = aco.open(aco.flush()).summary()
            print(summary.steps.count, summary.completeness.status)
        """,
        ACO_OUT="chosen",
    )
    assert result.stdout == "None\n1 recording\n2 recording\n"
    assert only_session("chosen").summary().completeness.status == "complete"


def test_start_applies_settings_once():
    result = run_program("""
        aco.start(out="early", sample_hz=0, gc=False)
        aco.start(sample_hz=0)
        with aco.span("before any step"):
            pass
        try:
            aco.start(sample_hz=5)
        except aco.AcoError as error:
            print(error.message)
    """)
    assert result.stdout == "the recorder is already running, so sample_hz cannot change\n"
    session = only_session("early")
    assert paths(session) == ["-/before any step"]
    summary = session.summary()
    assert summary.metrics.ctx_switches is None
    assert summary.completeness.missing["metrics.ctx_switches"] == "the sample_hz setting is 0"


def test_steps_in_exit_handlers_and_racing_first_steps_are_kept():
    run_program("""
        import atexit, threading
        atexit.register(aco.trace("at exit")(lambda: None))
        barrier = threading.Barrier(8)
        def work():
            barrier.wait()
            with aco.trace("first"):
                pass
        for _ in range(8):
            threading.Thread(target=work).start()
    """)
    counts = {name: steps.count for name, steps in only_session().summary().steps.by_name.items()}
    assert counts == {"first": 8, "at exit": 1}


def test_import_and_lone_spans_load_nothing_and_start_nothing():
    result = run_program("""
        with aco.span("alone"):
            aco.mark("m"), aco.counter("c", 1)
        heavy = {"numpy", "pyarrow", "typer", "rich", "psutil", "duckdb", "torch", "onnxruntime"}
        print(heavy & set(sys.modules), len(os.listdir("/proc/self/task")), aco.flush())
        with aco.trace():
            pass
        maps = open("/proc/self/maps").read()
        vendors = [name for name in ("cupti", "cuda", "rocprof", "hsa", "libarrow") if name in maps]
        print(heavy & set(sys.modules), vendors)
    """)
    assert result.stdout == "set() 1 None\nset() []\n"


def test_disabled_everything_is_a_no_op():
    result = run_program(
        """
        import contextlib
        def plain(): pass
        aco.start()
        with aco.record() as recording, aco.trace("t", items=1) as step, aco.span("s"):
            aco.mark("m"), aco.counter("c", 1), aco.begin("b").end()
        try:
            with contextlib.ExitStack() as stack, aco.span("s"):
                stack.enter_context(aco.span("s"))
                raise KeyError
        except KeyError:
            print(aco.trace(plain) is aco.span("s")(plain) is plain, aco.flush())
        print(len(os.listdir("/proc/self/task")))
        print(step.summary().steps.count, recording.session.table("spans").num_rows)
        """,
        ACO_DISABLE="1",
    )
    assert (result.stdout, result.stderr) == ("True None\n1\n0 0\n", "")
    assert not Path("sessions").exists()


def test_a_bad_variable_costs_one_warning_not_the_program():
    result = run_program("with aco.trace(): pass", ACO_RING_SIZE="lots")
    [warning] = result.stderr.splitlines()
    assert "ACO_RING_SIZE cannot be 'lots'" in warning
    assert only_session().summary().steps.count == 1


def test_a_session_can_be_moved_and_named_by_its_root():
    shutil.move(record_steps().session.path, "moved")
    record_steps(5)
    assert aco.open("moved/session.json").summary().steps.count == 3
    assert aco.open("sessions").summary().steps.count == 5
    record_steps()
    with pytest.raises(aco.AcoError, match="holds 2 sessions"):
        aco.open("sessions")


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("session.json", lambda old: old[:50], "session.json is damaged"),
        ("session.json", lambda _: b"[]", "session.json is damaged"),
        ("session.json", lambda _: b'{"format_version": 2}', "Upgrade aco"),
        ("trace/spans.parquet", lambda old: old[:200], "spans.parquet is damaged"),
    ],
)
def test_a_damaged_or_newer_bundle_is_named(file, change, message):
    path = record_steps().session.path
    (path / file).write_bytes(change((path / file).read_bytes()))
    with pytest.raises(aco.AcoError, match=message):
        aco.open(path).summary()


def test_keys_that_a_later_release_adds_are_passed_over():
    path = record_steps().session.path
    document = json.loads((path / "session.json").read_text())
    (path / "session.json").write_text(json.dumps(document | {"added": 1}))
    assert aco.open(path).summary().steps.count == 3
