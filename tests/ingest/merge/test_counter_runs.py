import csv
import shutil
from pathlib import Path

import pytest
from support import corpus
from support.traces import EPOCH_US, imported, kernel, write_trace

from aco import AcoError

TRACE = "rocprofv3/llamacpp-gfx1151/decode_kernel_trace.csv"
COUNTERS = "rocprofv3/llamacpp-gfx1151/decode_fetch_counter_collection.csv"
HEAD = "Dispatch_Id,Agent_Id,Kernel_Name,Counter_Name,Counter_Value,Start_Timestamp,End_Timestamp\n"


def durations(name):
    with corpus.path(name).open() as stream:
        rows = list(csv.DictReader(stream))
    return rows, [int(row["End_Timestamp"]) - int(row["Start_Timestamp"]) for row in rows]


def write_pass(number, counter, name="gemm"):
    path = Path(f"counters/pmc_{number}/{number}_counter_collection.csv")
    path.parent.mkdir(parents=True)
    path.write_text(f"{HEAD}1,2,{name},{counter},4,{number}000000,{number}002000\n")


def write_agents(path, architecture):
    Path(path).write_text(f"Node_Id,Logical_Node_Id,Agent_Type,Name\n2,2,GPU,{architecture}\n")


@pytest.mark.parametrize("counter_run", ["counted", "out"])
def test_a_trace_gives_the_timeline_and_another_run_the_counters(counter_run):
    Path("runs").mkdir()
    shutil.copyfile(corpus.path(TRACE), "runs/out_kernel_trace.csv")
    shutil.copyfile(corpus.path(COUNTERS), f"runs/{counter_run}_counter_collection.csv")
    summary = imported("runs").summary()
    _, traced_ns = durations(TRACE)
    assert (summary.kernels.count, summary.kernels.total_ns) == (144, sum(traced_ns))
    assert summary.timeline is not None
    assert not summary.kernel_counters.serialised

    top = summary.kernel_counters.kernels[0]
    counted = [
        each for each in zip(*durations(COUNTERS), strict=True) if top.name in each[0].values()
    ]
    fetched_bytes = sum(1024 * float(row["Counter_Value"]) for row, _ in counted)
    assert top.bytes_per_s == pytest.approx(fetched_bytes / sum(ns for _, ns in counted) * 1e9)


def test_the_passes_that_aco_advises_join_pytorch_s_trace():
    write_trace("trace.json", [kernel("gemm", EPOCH_US, 7), kernel("relu", EPOCH_US + 9, 1)])
    write_pass(1, "FETCH_SIZE")
    write_pass(2, "WRITE_SIZE")
    summary = imported("trace.json", "counters").summary()
    (gemm,) = summary.kernel_counters.kernels
    assert (summary.kernels.total_ns, gemm.calls, gemm.total_ns, gemm.bytes) == (
        8000,
        1,
        2000,
        8192,
    )


def test_the_counters_of_another_program_are_refused():
    write_pass(1, "FETCH_SIZE")
    with pytest.raises(AcoError, match="2 unrelated runs"):
        imported(corpus.path(TRACE), "counters")


def test_the_counters_of_another_kind_of_gpu_are_refused():
    shutil.copyfile(corpus.path(TRACE), "a_kernel_trace.csv")
    shutil.copyfile(corpus.path(COUNTERS), "b_counter_collection.csv")
    write_agents("a_agent_info.csv", "gfx1151")
    write_agents("b_agent_info.csv", "gfx942")
    with pytest.raises(AcoError, match="2 unrelated runs"):
        imported(*Path().glob("*.csv"))
