import shutil
from pathlib import Path

import pytest
from support.made_cases import made
from support.traces import EPOCH_US, annotation, imported, kernel, launch, write_trace

from aco import AcoError

AGENTS = "Node_Id,Logical_Node_Id,Agent_Type,Name\n2,2,GPU,gfx942\n"


def test_counter_passes_meet_on_the_dispatches_of_the_first():
    for number, file in enumerate(sorted(made("pmc_passes").rglob("*.csv")), 1):
        Path(f"pmc_{number}").mkdir()
        shutil.copyfile(file, f"pmc_{number}/out_counter_collection.csv")
        Path(f"pmc_{number}/out_agent_info.csv").write_text(AGENTS)
    session = imported("pmc_1", "pmc_2")
    keys = ["pid", "dispatch_id", "start_ns"]
    kernels = session.table("kernels").select(keys).to_pylist()
    counters = session.table("kernel_counters").select([*keys, "name"]).to_pylist()
    assert len(kernels) == 3
    assert counters == [row | {"name": n} for n in ("FETCH_SIZE", "WRITE_SIZE") for row in kernels]


def test_two_runs_with_the_same_counters_are_not_passes():
    text = next(made("pmc_passes").rglob("401*.csv")).read_text()
    Path("a.csv").write_text(text)
    Path("b.csv").write_text(text.replace("2073124", "2073999"))
    with pytest.raises(AcoError, match="2 unrelated runs"):
        imported("a.csv", "b.csv")


def test_rocprof_compute_s_folder_is_one_run_on_the_gpu_that_it_describes():
    Path("workload").mkdir()
    head = "Dispatch_ID,Kernel_Name,GPU_ID,Start_Timestamp,End_Timestamp"
    files = {
        "pmc_perf": f"{head},obj_1,SQ_WAVES,wave_size_1,TCC_HIT[0]\n0,k,2,100,150,0x7f,8,64,9\n",
        "pmc_perf_0": f"{head},SQ_WAVES\n0,k,2,900,990,8\n",
        "timestamps": f"{head}\n0,k,2,100,150\n",
        "sysinfo": "workload_name,gpu_model,gpu_arch,cu_per_gpu\napp,MI300X,gfx942,304\n",
    }
    for name, text in files.items():
        Path(f"workload/{name}.csv").write_text(text)
    session = imported("workload")
    assert session.summary().kernels.total_ns == 50
    assert session.table("kernel_counters")["name"].to_pylist() == ["SQ_WAVES", "TCC_HIT[0]"]
    devices = session.table("devices").select(["device", "compute_units"])
    assert devices.to_pylist() == [{"device": 2, "compute_units": 304}]


def cycle(name, step, start_us, pid=7, **header):
    start_us += EPOCH_US
    events = [
        annotation(f"ProfilerStep#{step}", start_us, 100, pid=pid),
        launch(start_us + 1, step, pid=pid),
        kernel("k", start_us + 5, 90, step),
    ]
    return write_trace(name, events, **header)


def test_the_time_between_the_cycles_of_a_schedule_is_not_idle():
    summary = imported(cycle("a.json", 2, 0), cycle("b.json", 7, 10**6)).summary()
    assert (summary.steps.count, summary.kernels.count) == (2, 2)
    assert summary.timeline.devices[0].window_ns < 300_000


def test_a_program_that_is_run_again_with_the_same_pid_is_another_run():
    with pytest.raises(AcoError, match="2 unrelated runs"):
        imported(cycle("a.json", 2, 0), cycle("b.json", 2, 10**6))


def test_replicas_are_ranked_by_the_number_in_their_names():
    files = [
        cycle(f"dp{dp}_tp{rank}.json", 1, dp + rank, pid=90 - 10 * dp + rank, **header)
        for dp in (1, 0)
        for rank in (0, 1)
        for header in [{"distributedInfo": {"rank": rank, "world_size": 2}}]
    ]
    kernels = imported(*files).table("kernels").sort_by("rank")
    assert kernels.select(["rank", "pid"]).to_pydict() == {
        "rank": [0, 1, 2, 3],
        "pid": [90, 91, 80, 81],
    }
