import gzip
import shutil
import time
from pathlib import Path

import pytest
from support import corpus
from support.programs import rows
from support.traces import EPOCH_US, imported, kernel, write_trace

from aco.errors import AcoError


def totals(session):
    kernels = session.summary().kernels
    return kernels.count, kernels.total_ns, kernels.busy_ns, kernels.span_ns


def expected_totals(name):
    expected = corpus.expected(name)
    return tuple(expected[key] for key in ("kernel_count", "kernel_sum_ns", "busy_ns", "span_ns"))


def copies(folder, *names):
    Path(folder).mkdir()
    return [
        Path(shutil.copyfile(corpus.path(name), Path(folder, Path(name).name))) for name in names
    ]


@pytest.mark.parametrize(
    "best",
    [
        "rocprofv3/matmul-csv-and-pftrace/output_kernel_trace.csv",
        "rocprofv3/flash-attn-mi350x/discover_kernel_trace.csv",
        "rocprofv3/counters-mi250x/2761102_counter_collection.csv",
        "rocprofv3/sdk-docs-2024/kernel_trace.csv",
        "rocprofv3/sdk-docs-2025/kernel_trace.csv",
        "rocprof-legacy/v1-stats-gfx950/results.db",
        "rocprof-legacy/v1-hip-trace-mi210/results.db",
        "rocprof-legacy/v1-sys-trace-gfx942/results.db",
        "rocprof-legacy/v1-laplacian/results.csv",
    ],
)
def test_a_folder_of_one_run_counts_once_from_its_most_precise_file(best):
    session = imported(corpus.path(best).parent)
    assert totals(session) == expected_totals(best)
    used = [source.file for source in session.summary().sources if source.rows.get("kernels")]
    assert used == [Path(best).name]


@pytest.mark.parametrize(
    ("best", "other"),
    [
        ("rpd/matmul_result.rpd", "rpd/matmul_result.json"),
        ("nsys/v100_one_kernel.sqlite", "nsys/v100_one_kernel_cuda_gpu_trace.csv"),
        (
            "rocprof-legacy/v1-stats-gfx950/results.csv",
            "rocprof-legacy/v1-stats-gfx950/results.stats.csv",
        ),
    ],
)
def test_one_run_is_recognised_under_any_names(best, other):
    shutil.copyfile(corpus.path(other), "a")
    shutil.copyfile(corpus.path(best), "b")
    assert totals(imported("a", "b")) == expected_totals(best)


def test_a_file_and_its_gzip_count_once():
    name = "kineto/a100_multi_stream.json.gz"
    Path("trace.json").write_bytes(gzip.decompress(corpus.path(name).read_bytes()))
    assert totals(imported(corpus.path(name), "trace.json", "trace.json")) == expected_totals(name)


def test_the_files_of_a_csv_set_are_linked():
    session = imported(corpus.path("rocprofv3/matmul-csv-and-pftrace"))
    [dispatch] = rows(session, "kernels")
    [call] = [row for row in rows(session, "runtime_calls") if row["name"] == "hipLaunchKernel"]
    # This version gives a dispatch the id of the HSA call that rang the doorbell.
    assert call["start_ns"] < dispatch["launch_ns"] == 3271053909571 < call["end_ns"]
    assert session.summary().runtime_calls.count == 48 + 681
    assert session.summary().copies.count == 3


def test_the_ranks_of_a_job_become_one_session():
    names = [f"kineto/nccl-2-ranks/sampled_rank-{rank}.json.gz" for rank in (0, 1)]
    kernels = imported(corpus.path(names[0]).parent).table("kernels")
    counts = kernels.group_by("rank").aggregate([("name", "count")]).sort_by("rank")
    assert counts["name_count"].to_pylist() == [expected_totals(name)[0] for name in names]


@pytest.mark.parametrize(
    ("folder", "runs"),
    [("rocprofv3/llamacpp-gfx1151", 3), ("nsys", 4), ("rpd", 2), ("telemetry/rocm-smi", 4)],
)
def test_unrelated_runs_are_listed_and_leave_no_session(folder, runs):
    with pytest.raises(AcoError, match=f"{runs} unrelated runs") as caught:
        imported(corpus.path(folder))
    assert all(file.name in caught.value.message for file in corpus.path(folder).iterdir())
    assert list(Path("sessions").iterdir()) == []


def test_two_jobs_of_the_same_ranks_are_told_apart():
    for job, start_us in (("a", EPOCH_US), ("b", EPOCH_US + 10**6)):
        for rank in (0, 1):
            info = {"rank": rank, "world_size": 2}
            write_trace(f"in/{job}{rank}.json", [kernel("k", start_us, 9)], distributedInfo=info)
    with pytest.raises(AcoError, match=r"\(1\) a0.json, a1.json; \(2\) b0.json, b1.json"):
        imported("in")


def test_processes_that_overlap_in_time_are_one_job():
    write_trace("in/a.json", [kernel("a", EPOCH_US, 10)])
    write_trace("in/b.json", [kernel("b", EPOCH_US + 5, 10)])
    assert totals(imported("in")) == (2, 20_000, 15_000, 15_000)


def test_a_broken_or_unknown_sibling_is_a_warning():
    name = "rocprof-legacy/v1-stats-gfx950/results.csv"
    copies("in", name, "rocprof-legacy/v2-damaged-timestamps/timestamps.csv")
    Path("in/notes.txt").write_text("the second try\n")
    session = imported("in")
    assert totals(session) == expected_totals(name)
    broken, unknown = session.summary().completeness.warnings
    assert "timestamps.csv" in broken
    assert "notes.txt" in unknown


def test_a_whole_file_beats_a_more_precise_one_that_was_cut_off():
    whole = "rocprof-legacy/v1-stats-gfx950/results.json"
    _, table = copies("in", whole, "rocprof-legacy/v1-stats-gfx950/results.csv")
    table.write_bytes(table.read_bytes()[:-40])
    assert totals(imported("in")) == expected_totals(whole)


def test_statistics_give_a_kernel_summary_without_a_timeline():
    name = "rocprof-legacy/v1-llamacpp-stats/results_q4.stats.csv"
    expected = corpus.expected(name)
    summary = imported(corpus.path(name).parent).summary()
    assert (summary.kernels.count, summary.kernels.total_ns) == (
        expected["calls"],
        expected["total_ns"],
    )
    assert expected["top"].items() <= vars(summary.kernels.top[0]).items()
    assert summary.kernels.busy_ns is None
    assert "no timeline" in summary.completeness.missing["kernels.busy_ns"]


LOG = "timestamp, index, power.draw [W]\n2023/11/14 22:13:20.002, 0, 300.00 W\n"


def test_telemetry_is_put_on_the_clock_of_the_trace_beside_it(utc):
    write_trace("in/trace.json", [kernel("k", 1000, 5000)], baseTimeNanoseconds=EPOCH_US * 1000)
    Path("in/smi.csv").write_text(LOG)
    [sample] = rows(imported("in"), "gpu_events")
    assert (sample["start_ns"], sample["wall_ns"]) == (2_000_000, EPOCH_US * 1000 + 2_000_000)


def test_telemetry_stays_off_a_timeline_that_has_no_wall_clock(utc):
    Path("smi.csv").write_text(LOG)
    session = imported(corpus.path("rocprofv3/sdk-docs-2024/kernel_trace.csv"), "smi.csv")
    [sample] = rows(session, "gpu_events")
    assert (sample["start_ns"], sample["power_w"]) == (None, 300)
    assert any("not on the timeline" in note for note in session.summary().completeness.warnings)


@pytest.fixture
def utc():
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TZ", "UTC")
        time.tzset()
        yield
    time.tzset()
