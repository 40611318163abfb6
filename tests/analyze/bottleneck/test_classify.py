import pytest
from support.device_traces import ADD, ALL_REDUCE, GEMM, kernel, summary_of
from support.scheduling import MS, event, sleep, steps, timed, totals

from aco.store.metadata import Source


def train(length, period, name=GEMM, lead=0.001):
    return [kernel(n * period, n * period + length, n * period - lead, name) for n in range(1, 101)]


def readings(clocks, busy=100, **columns):
    return [
        timed(10 * n, 10 * n, device=0, source="nvml", sclk_mhz=clock, gpu_busy_pct=busy, **columns)
        for n, clock in enumerate(clocks, 1)
    ]


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"kernels": train(0.005, 0.05)}, "launch-bound"),
        ({"kernels": train(1, 1)}, "device-bound"),
        ({"kernels": train(1, 1, ADD)}, "memory-bound"),
        ({"kernels": train(1, 5)}, "cpu-bound"),
        ({"kernels": train(1, 1, ALL_REDUCE) + train(0.2, 1)}, "communication-bound"),
        ({"kernels": train(1, 5), "copies": train(4, 5, "Memcpy HtoD")}, "transfer-bound"),
        ({"kernels": train(1, 1)[:1]}, "unknown"),
        ({}, "unknown"),
    ],
)
def test_the_class_is_that_of_the_time_lost(tables, expected):
    bottleneck = summary_of(**tables).bottleneck
    assert bottleneck.class_ == expected
    assert bottleneck.evidence
    assert bottleneck.advice


def test_microkernels_on_a_busy_device_raise_the_signal_and_not_the_class():
    bottleneck = summary_of(kernels=train(0.005, 0.005, lead=1)).bottleneck
    assert bottleneck.class_ == "device-bound"
    assert [(signal.threshold, signal.exceeded) for signal in bottleneck.signals] == [
        (0.5, True),
        (0.9, True),
        (10_000, None),
        (0.7, False),
        (0.1, None),
    ]


def test_advice_is_ranked_by_what_it_could_save():
    kernels = [kernel(0, 1, 0), kernel(1.5, 2, 1.4), kernel(5, 6, 4.9)]
    advice = summary_of(kernels=kernels).bottleneck.advice
    assert [(item.cause, item.saves_at_most_ns) for item in advice[:3]] == [
        ("host_compute", 3 * MS),
        ("compute_kernels", 2.5 * MS),
        ("launch", MS // 2),
    ]


@pytest.mark.parametrize("kind", ["thermal", "power"])
@pytest.mark.parametrize("kernels", [train(1, 1), []])
def test_a_busy_gpu_s_throttling_costs_the_clock_that_it_lost(kind, kernels):
    samples = readings([2000, 1500, 1500, 1000], **{f"{kind}_throttle_ratio": 1})
    summary = summary_of(kernels=kernels, gpu_events=samples)
    assert (summary.bottleneck.class_, summary.metrics.clock_variation) == (f"{kind}-throttle", 0.5)
    assert summary.bottleneck.advice[0].saves_at_most_ns == summary.bottleneck.basis_ns / 4


def test_a_gpu_that_is_throttled_throughout_is_held_against_its_rated_clock():
    bottleneck = summary_of(
        kernels=train(1, 1),
        gpu_events=readings([1200, 1200, 1200], thermal_throttle_ratio=1),
        devices=[{"device": 0, "source": "nvml", "max_sclk_mhz": 2000}],
    ).bottleneck
    assert (bottleneck.class_, bottleneck.advice[0].saves_at_most_ns) == (
        "thermal-throttle",
        40 * MS,
    )


def test_copies_that_onnx_runtime_lists_as_kernels_are_transfers():
    copies = [kernel(5 * n + 1, 5 * n + 5, 5 * n, "MemcpyHostToDevice") for n in range(1, 100)]
    kernels = [row | {"source": "onnxruntime"} for row in train(1, 5) + copies]
    assert summary_of(kernels=kernels).bottleneck.class_ == "transfer-bound"


def test_an_idle_gpu_s_throttle_flag_costs_nothing():
    summary = summary_of(gpu_events=readings([2000, 300, 300], busy=0, power_throttle_ratio=1))
    assert (summary.bottleneck.class_, summary.metrics.clock_variation) == ("unknown", None)


def test_another_gpu_s_throttling_is_not_this_program_s():
    summary = summary_of(
        kernels=train(1, 1),
        gpu_events=readings([2000, 1000, 1000], thermal_throttle_ratio=1),
        devices=[
            {"device": 0, "source": "nvml", "pci_address": "0000:01:00.0"},
            {"device": 0, "source": "cupti", "pci_address": "0000:02:00.0"},
        ],
    )
    assert summary.bottleneck.class_ == "device-bound"


@pytest.mark.parametrize(
    ("tables", "expected"),
    [
        ({"os_events": [event("run_queue", 10, 60, reason="preempted")]}, "cpu-bound"),
        ({"os_events": [event("io_wait", 10, 60)]}, "io-bound"),
        ({"os_events": [sleep(10, 90)]}, "unknown"),
        ({"thread_events": [totals(0, 100, cpu_ms=100, run_queue_ms=0)]}, "cpu-bound"),
    ],
)
def test_a_session_without_a_gpu_is_judged_by_its_threads(tables, expected):
    assert summary_of("recording", steps=steps((0, 100)), **tables).bottleneck.class_ == expected


def test_running_threads_without_operators_are_not_said_to_be_bound_by_arithmetic():
    running = [totals(0, 100, cpu_ms=100, run_queue_ms=0)]
    bottleneck = summary_of("recording", steps=steps((0, 100)), thread_events=running).bottleneck
    assert bottleneck.class_ == "cpu-bound"
    assert "No operators were recorded" in bottleneck.evidence[-1]
    [item] = bottleneck.advice
    assert "`aco.span`" in item.action
    assert item.saves_at_most_ns is None


def test_nodes_that_stand_in_for_kernels_have_no_gpu_metrics():
    nodes = [row | {"source": "onnxruntime-node", "device": None} for row in train(0.005, 0.05)]
    summary = summary_of(kernels=nodes)
    assert summary.timeline is None
    for metric in ("lts", "microkernel_ratio", "gpu_active_ratio", "mem_ops_ratio"):
        assert getattr(summary.metrics, metric) is None
        assert "ONNX Runtime" in summary.completeness.missing[f"metrics.{metric}"]


@pytest.mark.parametrize("with_stacks", [False, True])
def test_stack_tracing_is_said_to_inflate_the_gaps(with_stacks):
    source = Source("trace.json", "kineto", 1, {}, {}, None, None, None, None, {}, with_stacks)
    warnings = summary_of(sources=[source], kernels=train(0.005, 0.05)).completeness.warnings
    assert ["inflates" in warning for warning in warnings] == [True] * with_stacks
