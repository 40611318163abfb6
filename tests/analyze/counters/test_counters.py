import shlex
import subprocess

import pytest
from support import corpus
from support.device_traces import ADD, kernel, summary_of
from support.traces import imported
from support.twins import H100, TENSOR_GEMM

MI308X = {"device": 0, "architecture": "gfx942", "compute_units": 80, "vendor": "amd"}
MI210 = {"device": 0, "name": "AMD Instinct MI210", "architecture": "gfx90a", "compute_units": 104}
OF_PEAK = "avg.pct_of_peak_sustained_elapsed"
CUTLASS = "void cutlass::Kernel2<cutlass_80_tensorop_s1688gemm_256x64_16x4_tn_align4>(Params)"


def recorded(name):
    corpus.path("README.md")
    return imported(corpus.ROOT.parent / "cases/recorded" / name).summary()


def counted(values, name="scale", device=MI210):
    """One dispatch of 1 ms."""
    row = kernel(0, 1, name=name, dispatch_id=1)
    counters = [row | {"kernel": name, "name": key, "value": own} for key, own in values.items()]
    return summary_of(kernels=[row], kernel_counters=counters, devices=[device])


def test_nsight_compute_s_own_figures_are_reached():
    summary = recorded("ncu.details.csv")
    [own] = summary.kernel_counters.kernels
    assert own.bytes_per_s == pytest.approx(345.14e9, rel=0.002)
    assert (own.l2_hit_rate, own.occupancy) == pytest.approx((0.2766, 0.1132))
    # The file counts one kind of matrix operation, of which there were none, and nothing else.
    assert own.flops is None
    assert (own.bound, own.held_by_latency) == ("memory", True)
    assert summary.bottleneck.advice[0].pattern == "underused_device"


def test_rocprof_compute_s_own_mean_rates_are_reached():
    """From 2.1_Speed-of-Light.csv, beside the file in its repository. Only calls' rates differ."""
    kernels = recorded("pmc_perf.csv").kernel_counters.kernels

    def mean(field):
        return sum(getattr(own, field) * own.calls for own in kernels) / 8

    assert mean("flops_per_s") == pytest.approx(58.97e9, rel=0.02)
    assert mean("bytes_per_s") == pytest.approx(115.42e9 + 317.54e9, rel=0.02)
    assert mean("l2_hit_rate") == pytest.approx(0.712, rel=0.02)


@pytest.mark.parametrize(
    "reads",
    [
        {"TCC_EA_RDREQ_sum": 20, "TCC_EA_RDREQ_32B_sum": 8},
        {"TCC_EA0_RDREQ_sum": 16, "TCC_EA0_RDREQ_32B_sum": 8, "TCC_BUBBLE_sum": 4},
        {f"TCC_EA0_RDREQ_{size}B_sum": n for size, n in ((32, 8), (64, 4), (128, 4))}
        | {"TCC_EA0_RDREQ_sum": 16, "TCC_BUBBLE_sum": 0},
        {f"GL2C_EA_RDREQ_{size}B_sum": n for size, n in ((32, 2), (64, 1), (96, 4), (128, 4))},
        {"FETCH_SIZE": 1},
    ],
)
def test_each_architecture_s_requests_add_up_to_a_kibibyte(reads):
    found = counted(reads | {"WRITE_SIZE": 2}).kernel_counters
    assert (found.kernels[0].bytes, found.partial) == (3 * 1024, [])


def test_occupancy_is_of_the_whole_device_where_that_is_known():
    # 640 waves for 1,000 cycles, counted once in four cycles, and a clock on each of four dies.
    values = {"SQ_WAVE_CYCLES": 160_000, "GRBM_GUI_ACTIVE": 4000, "SQ_BUSY_CU_CYCLES": 40_000}
    known, unknown = (counted(values, device=own).kernel_counters for own in (MI308X, {}))
    assert (known.kernels[0].occupancy, known.occupancy_basis) == (640 / (80 * 32), "device")
    assert (unknown.kernels[0].occupancy, unknown.occupancy_basis) == (640 / (40 * 32), "active")


def test_a_driver_that_counts_nothing_gives_no_bandwidth():
    assert counted({"FETCH_SIZE": 0}).kernel_counters.kernels[0].bytes_per_s is None


@pytest.mark.parametrize(("gigabytes", "bound"), [(1.4, "memory"), (0.1, None)])
def test_reads_alone_can_show_that_memory_is_the_limit_but_not_that_it_is_not(gigabytes, bound):
    [own] = counted({"FETCH_SIZE": gigabytes * 1e9 / 1024}).kernel_counters.kernels
    assert (own.bound, own.bandwidth_utilization) == (bound, pytest.approx(gigabytes / 1.6))


def test_nvidia_s_flops_count_each_operation_once():
    prefix = "smsp__sass_thread_inst_executed_op"
    values = {
        "gpu__time_duration.sum": 1e6,
        "smsp__cycles_elapsed.avg.per_second": 1e9,
        f"{prefix}_fadd_pred_on.sum.per_cycle_elapsed": 1,
        f"derived__{prefix}_ffma_pred_on_x2": 6,
        f"{prefix}_hfma_pred_on.sum": 1e6,
        "sm__ops_path_tensor_src_fp16.sum": 50e6,
        "sm__ops_path_tensor_src_fp16_dst_fp32.sum": 40e6,
    }
    [own] = counted(values, device=H100[0]).kernel_counters.kernels
    assert (own.flops, own.precision) == ((1 + 6 + 4 + 50) * 10**6, "fp16")


def test_counters_overrule_the_family_and_match_without_namespaces():
    name = ADD.replace("at::native::", "")
    values = {f"sm__throughput.{OF_PEAK}": 90, f"dram__throughput.{OF_PEAK}": 30}
    counters = [
        {"kernel": name, "name": key, "value": own, "dispatch_id": 0} for key, own in values.items()
    ]
    kernels = [kernel(n, n + 1, 0, ADD) for n in range(1, 9)]
    assert summary_of(kernels=kernels).bottleneck.class_ == "memory-bound"
    bottleneck = summary_of(kernels=kernels, kernel_counters=counters).bottleneck
    assert bottleneck.class_ == "compute-bound"
    assert "100% by hardware counters" in bottleneck.evidence[-1]


def command_for(name, device):
    kernels = [kernel(n, n + 1, 0, name) for n in range(1, 9)]
    return summary_of(kernels=kernels, devices=[device]).bottleneck.advice[0].command


@pytest.mark.parametrize("name", [TENSOR_GEMM, CUTLASS])
def test_the_command_for_nvidia_chooses_the_kernels_of_unknown_limit(name):
    words = shlex.split(command_for(name, H100[0] | {"vendor": "nvidia"}))
    stem = words[words.index("--kernel-name") + 1].removeprefix("regex:")
    assert stem in name
    assert len(stem) > 40


def test_the_command_for_amd_writes_one_line_for_each_run_and_quotes_names(tmp_path):
    command = command_for("odd'; touch hit #", MI308X)
    shell = f"rocprofv3() {{ :; }}; aco() {{ :; }}; {command}"
    subprocess.run(["bash", "-c", shell], cwd=tmp_path, check=True)
    assert [file.name for file in tmp_path.glob("[hp]*")] == ["pmc.txt"]
    for line in (tmp_path / "pmc.txt").read_text().splitlines():
        assert line.startswith("pmc: ")
        assert line.count(" SQ_") <= 8
