"""Each pattern, on tables that are small enough to work out by hand. Times are in milliseconds."""

import pytest
from support.device_traces import ADD, ALL_REDUCE, call, kernel, session_of, summary_of
from support.made_cases import made
from support.scheduling import MS, steps, timed, totals
from support.traces import imported as imported_files
from support.twins import H100, TENSOR_GEMM, back_to_back, imported, operator

from aco.analyze.advice.host import name_loop_holders
from aco.analyze.advice.item import Advice
from aco.analyze.time_lost.accounts import open_accounts

SOFTMAX = "void at::native::(anonymous namespace)::cunn_SoftMaxForward<8, float>(float*)"
MEAN = "void at::native::reduce_kernel<512, 1, at::native::ReduceOp<float, at::native::MeanOps>>()"
CAT = "void at::native::(anonymous namespace)::CatArrayBatchedCopy<float, 4>(float*)"


def elementwise(functor):
    return f"void at::native::vectorized_elementwise_kernel<4, at::native::{functor}<float>>(int)"


MUL, NEG, POW, RSQRT = map(
    elementwise, ("MulFunctor", "neg_kernel_cuda", "pow_tensor_scalar_kernel", "rsqrt_kernel_cuda")
)


def queued(*kinds, count=10):
    """Kernels that were all launched at the start. Each kind is a name and a duration."""
    rows, now = [], 1
    for name, length in kinds * count:
        rows.append(kernel(now, now + length, 0, name))
        now += length
    return rows


def found(pattern, *kind, **tables):
    advice = summary_of(*kind, **tables).bottleneck.advice
    return next((item for item in advice if item.pattern == pattern), None)


@pytest.mark.parametrize(
    ("pattern", "chain", "whole_ms", "saved_ms"),
    [
        ("unfused_rmsnorm", [(POW, 2), (MEAN, 1), (ADD, 1), (RSQRT, 1), (MUL, 3), (MUL, 2)], 10, 7),
        ("unfused_rotary", [(MUL, 2), (NEG, 1), (CAT, 2), (MUL, 2), (ADD, 3)], 10, 7),
        ("unfused_attention", [(MUL, 1), (ADD, 1), (SOFTMAX, 2)], 14, 4),
        ("unfused_elementwise", [(ADD, 2), (MUL, 2), (ADD, 2), (MUL, 2)], 8, 4),
    ],
)
def test_a_chain_is_named_from_its_kernels_alone(pattern, chain, whole_ms, saved_ms):
    item = found(pattern, kernels=queued((TENSOR_GEMM, 5), *chain, (TENSOR_GEMM, 5)))
    assert (item.saves_at_most_ns, item.saves_ns) == (10 * whole_ms * MS, 10 * saved_ms * MS)
    assert set(item.kernels) - {TENSOR_GEMM} == {name for name, _ in chain}
    assert "10 times" in item.evidence


def test_a_classifier_s_softmax_is_no_attention():
    assert not found("unfused_attention", kernels=queued((TENSOR_GEMM, 5), (SOFTMAX, 2)))


def test_a_language_model_s_chains_are_placed_in_its_layers():
    advice = imported("h100_qwen").summary().bottleneck.advice
    norm, rotary = advice[:2]
    assert (norm.pattern, rotary.pattern) == ("unfused_rmsnorm", "unfused_rotary")
    assert "`Qwen2DecoderLayer_*/Qwen2RMSNorm_*`" in norm.action
    assert rotary.layers == ["Qwen2DecoderLayer_*/Qwen2Attention_*"]
    assert all(item.saves_ns < item.saves_at_most_ns for item in advice[:3])


@pytest.mark.parametrize(("each_ms", "is_slow"), [(0.25, False), (1, True)])
def test_a_product_is_held_against_the_roofline(each_ms, is_slow):
    """It has 137 GFLOP, for which an H100 needs 0.17 ms at its best measured rate."""
    tables = back_to_back("aten::mm", [4096, 4096], [4096, 4096], each_ms=each_ms)
    item = found("slow_product", **tables)
    assert bool(item) == is_slow
    if is_slow:
        assert "aten::mm 4096x4096x4096" in item.action
        assert 4 * 0.7 * MS < item.saves_ns < 4 * 0.83 * MS


def test_an_odd_vocabulary_is_named_with_the_size_to_pad_it_to():
    tables = back_to_back("aten::mm", [4096, 768], [768, 50257], each_ms=2)
    assert "50,257" in (action := found("awkward_dimensions", **tables).action)
    assert "to 50,304" in action


def test_fp32_is_advised_against_but_tf32_is_told_apart():
    shapes, name = ([4096, 4096], [4096, 4096]), "ampere_sgemm_128x64_nn"
    plain = back_to_back("aten::mm", *shapes, each_ms=2.7, kind="float", kernel_name=name)
    assert 0.8 < found("fp32_products", **plain).saves_ns / (4 * 2.7 * MS) < 0.9
    faster = back_to_back("aten::mm", *shapes, each_ms=0.4, kind="float", kernel_name=name)
    assert not found("fp32_products", **faster)
    assert found("tf32_products", **faster)


def synchronising(waiting_steps):
    """Ten steps of 10 ms, each with 8 ms of a kernel and 2 ms in which the host prepares."""
    tables = {"kernels": [], "runtime_calls": [], "operators": [], "modules": []}
    for number in range(10):
        at = 10 * number
        tables["kernels"].append(kernel(at + 2, at + 10, at + 1.99, TENSOR_GEMM))
        if number in waiting_steps:
            tables["runtime_calls"].append(call("cudaStreamSynchronize", at + 2.2, at + 10.001))
            tables["operators"].append(call("aten::_local_scalar_dense", at + 2.15, at + 10.002))
            tables["operators"].append(call("aten::item", at + 2.1, at + 10.003))
            tables["modules"].append(call("Sampler_0", at + 2.05, at + 10.004))
    return tables | {"steps": steps(*((10 * n + 0.01, 10 * n + 10.005) for n in range(10)))}


def test_a_wait_in_every_step_is_named_with_the_idle_time_that_follows_it():
    item = found("sync_in_every_step", **synchronising(range(10)))
    assert "`aten::item` in `Sampler_0`" in item.action
    assert "once in every step" in item.evidence
    assert item.saves_ns == 9 * 2 * MS


def test_a_wait_in_a_few_steps_is_not_said_to_be_in_every_one():
    assert not found("sync_in_every_step", **synchronising([2, 5, 7]))


def test_a_pageable_copy_is_named_with_its_size():
    name = "Memcpy HtoD (Pageable -> Device)"
    copy = {"kind": "host_to_device", "size_bytes": 12_000_000}
    item = found(
        "pageable_copy",
        kernels=[kernel(10 * n + 2, 10 * n + 10, 10 * n + 1.999, TENSOR_GEMM) for n in range(10)],
        copies=[kernel(10 * n, 10 * n + 2, 10 * n, name, **copy) for n in range(10)],
        steps=steps(*((10 * n, 10 * n + 10) for n in range(10))),
    )
    assert "12.0 MB runs once in every step" in item.evidence
    assert item.saves_ns == 9 * 2 * MS


def test_launches_are_placed_in_the_layer_that_a_graph_should_hold():
    item = found(
        "launch_overhead",
        kernels=[kernel(n / 10, n / 10 + 0.01, n / 10 - 0.001, ADD) for n in range(1, 102)],
        modules=[call("Model_0", 0, 11), call("Encoder_0", 0.01, 10.5)],
    )
    assert item.layers == ["Encoder_0"]
    # Each of 100 gaps of 90 µs shrinks to 1 µs.
    assert (item.saves_at_most_ns, item.saves_ns) == (9 * MS, 8.9 * MS)


def test_a_faster_kernel_saves_nothing_while_the_host_sets_the_pace():
    kernels = [kernel(n / 2, n / 2 + 0.2, n / 2 - 0.001) for n in range(1, 100)]
    assert not found("fp32_products", kernels=kernels)


def test_collectives_can_hide_only_behind_the_compute_that_there_is():
    item = found("exposed_collectives", kernels=queued((TENSOR_GEMM, 2), (ALL_REDUCE, 8)))
    assert ALL_REDUCE in item.action
    assert (item.saves_at_most_ns, item.saves_ns) == (80 * MS, 10 * MS)


def test_nodes_that_fall_back_are_named_but_not_those_that_compute_shapes():
    def node(name, kind, provider, start, end):
        return call(name, start, end) | {
            "op_type": kind,
            "provider": f"{provider}ExecutionProvider",
        }

    item = found(
        "cpu_fallback",
        steps=steps((0, 10)),
        operators=[
            node("/a/Shape", "Shape", "CPU", 0, 1),
            node("/a/Conv", "Conv", "CUDA", 1, 2),
            node("/head/Det", "Det", "CPU", 2, 8),
        ],
    )
    assert (item.layers, item.operators, item.saves_at_most_ns) == (["/head/Det"], ["Det"], 6 * MS)


@pytest.mark.parametrize(("rows", "expected"), [(1, "memory-bound"), (512, "compute-bound")])
def test_a_cpu_s_profile_is_judged_by_its_operators(rows, expected):
    calls = [
        operator("aten::mm", 10 * n, 10 * n + 9, [rows, 512], [512, 512], kind="float")
        for n in range(4)
    ]
    bottleneck = summary_of(operators=calls, steps=steps((0, 40))).bottleneck
    assert (bottleneck.class_, bottleneck.basis_ns) == (expected, 40 * MS)
    assert bottleneck.advice[0].operators == ["aten::mm"]


def test_operators_without_shapes_are_judged_by_their_names():
    calls = [call("aten::mean", 0, 9), call("aten::sum", 1, 8), call("aten::mm", 9, 10)]
    assert summary_of(operators=calls).bottleneck.class_ == "memory-bound"


def test_operators_that_outrun_any_cpu_get_no_advice_on_their_arithmetic():
    bottleneck = imported("cpu_only").summary().bottleneck
    assert "only launch" in bottleneck.evidence[-1]
    assert {item.pattern for item in bottleneck.advice} <= {None, "largest_part"}


def recorded(name):
    return imported_files(made(f"../recorded/{name}")).summary()


def test_tensorrt_s_layers_are_not_given_to_ncu_as_kernels():
    [item] = [own for own in recorded("resnet.profile.json").bottleneck.advice if own.command]
    assert item.command.startswith("ncu --launch-count")
    assert "PyTorch" not in item.action


def test_a_product_that_latency_holds_up_is_not_told_to_quantise():
    summary = recorded("ncu.details.csv")
    assert summary.kernel_counters.kernels[0].held_by_latency
    assert "wide_weights" not in {own.pattern for own in summary.bottleneck.advice}


def test_the_gaps_between_counted_kernels_are_no_idle_time():
    summary = recorded("pmc_perf.csv")
    assert (summary.timeline, summary.metrics.gpu_active_ratio) == (None, None)
    assert "one kernel at a time" in summary.completeness.missing["timeline"]


def test_statistics_are_judged_by_their_kernels():
    times = {ADD: 7, TENSOR_GEMM: 3}
    rows = [
        {"name": name, "kind": "kernel", "calls": 9, "total_ns": time * MS}
        for name, time in times.items()
    ]
    bottleneck = summary_of(statistics=rows, devices=H100).bottleneck
    assert (bottleneck.class_, bottleneck.basis_ns) == ("memory-bound", 10 * MS)
    assert bottleneck.advice[-1].kernels == [TENSOR_GEMM]


@pytest.mark.parametrize(
    ("kind", "command"), [("program", "aco record"), ("run", "aco run"), ("import", "aco import")]
)
@pytest.mark.parametrize("tables", [{}, {"steps": steps((0, 5))}])
@pytest.mark.parametrize("devices", [[], H100])
def test_the_command_that_made_the_session_is_never_the_advice(kind, command, tables, devices):
    [item] = summary_of(kind, devices=devices, **tables).bottleneck.advice
    assert command not in item.action


def sampled(*functions):
    """Each is a name, a role, a state, a step, and the start and end of its sample."""
    stacks, samples = [], []
    for number, (name, role, state, step_id, start, end) in enumerate(functions, 1):
        stacks.append({"stack_id": number, "functions": [name], "files": ["/a.py"], "lines": [3]})
        samples.append(timed(start, end, stack_id=number, role=role, state=state, step_id=step_id))
    return {"stacks": stacks, "stack_samples": samples}


def test_the_wait_for_the_event_loop_is_divided_among_those_that_held_it():
    # One holds it in a step of its own, and one in a callback. A third request waits for both.
    tables = sampled(
        ("nap", "step", "waiting", 1, 0, 60), ("spin", "loop", "running", None, 60, 80)
    )
    times = [(0, 60), (0, 81), *((start, start + 1) for start in range(100, 130, 2))]
    tables["steps"] = [timed(*own, name="request", step_id=n) for n, own in enumerate(times, 1)]
    tables["attributes"] = [timed(80, 80, step_id=2, key="loop_wait_ns", int_value=80 * MS)]
    lost = Advice("Move the call.", "event_loop", 40 * MS, 40 * MS)
    nap, spin = name_loop_holders(open_accounts(session_of(**tables)), lost)
    assert (nap.saves_ns, spin.saves_ns) == (30 * MS, 10 * MS)
    assert nap.action.startswith("Make `nap (a.py:3)` await")
    assert spin.action.startswith("Speed up `spin (a.py:3)`")


def test_a_stuck_step_s_function_is_not_where_the_cpu_s_time_goes():
    item = found(
        "largest_part",
        "recording",
        steps=steps((0, 100)),
        open_steps=[timed(0, 900, tid=101, name="step", step_id=2)],
        thread_events=[totals(0, 100, cpu_ms=100, run_queue_ms=0)],
        **sampled(("work", "step", "running", 1, 0, 100), ("dead", "step", "waiting", 2, 0, 900)),
    )
    assert "`work (a.py:3)`" in item.action


@pytest.mark.parametrize(("queue_ms", "expected"), [(2, "unknown"), (8, "queue-bound")])
def test_requests_that_mostly_wait_make_a_server_queue_bound(queue_ms, expected):
    waits = [timed(0, 0, step_id=1, key="queue_ns", int_value=queue_ms * MS)]
    bottleneck = summary_of(steps=steps((0, 10), (0, 90)), attributes=waits).bottleneck
    assert bottleneck.class_ == expected
    assert f"Requests spend {queue_ms}0% of their time in the queue." in bottleneck.evidence
