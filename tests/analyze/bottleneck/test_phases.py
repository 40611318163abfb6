import pytest
from support.device_traces import call, kernel, session_of
from support.scheduling import MS, steps, timed
from support.twins import H100, TENSOR_GEMM, operator

from aco.analyze.bottleneck.phases import BatchTime, measure_phases
from aco.analyze.section_inputs import SectionInputs
from aco.analyze.summary import summarize


def marked(step_id, phase, batch_size, tokens):
    return [
        timed(0, 0, step_id=step_id, key="phase", text_value=phase),
        timed(0, 0, step_id=step_id, key="batch_size", int_value=batch_size),
        timed(0, 0, step_id=step_id, key="tokens", int_value=tokens),
    ]


def phases_of(**tables):
    inputs = SectionInputs(session_of(**tables))
    return measure_phases(inputs.bundle, inputs.workload, inputs.diagnosis)


def test_each_phase_has_its_own_kernels_gaps_and_limit():
    """Two prefills, with a wait for a request between them, and then three decode steps."""
    work = [(1, 0, 10), (1, 10, 20), (2, 500, 520), (3, 522, 526), (4, 528, 532), (5, 534, 542)]
    on_the_host = steps((0, 1), (499.999, 501), (521, 523), (527, 529), (533, 536))
    launches = [0, 0.1, 499.999, 521.999, 527.999, 533.999]
    found = phases_of(
        devices=H100,
        steps=[
            step | {"device_end_ns": timed(0, end)["end_ns"]}
            for step, (_, _, end) in zip(on_the_host, work[1:], strict=True)
        ],
        attributes=[
            *marked(1, "prefill", 1, 4096),
            *marked(2, "prefill", 1, 4096),
            *marked(3, "decode", 2, 2),
            *marked(4, "decode", 2, 2),
            *marked(5, "decode", 8, 8),
        ],
        kernels=[
            kernel(start, end, launch, TENSOR_GEMM, step_id=step)
            for (step, start, end), launch in zip(work, launches, strict=True)
        ],
    )
    prefill, decode = found["prefill"], found["decode"]
    assert (prefill.kernels_ns, prefill.bottleneck, prefill.idle_ns) == (
        40 * MS,
        "compute-bound",
        1000,
    )
    assert (decode.kernels_ns, decode.bottleneck) == (16 * MS, "memory-bound")
    assert decode.idle_by_cause == {"host_compute": 6 * MS}
    assert decode.by_batch == [BatchTime(2, 2, 2 * MS, 4 * MS), BatchTime(8, 1, 3 * MS, 8 * MS)]


def test_on_a_cpu_a_phase_is_judged_by_its_operators():
    def product(start, rows):
        shapes = [rows, 1024], [rows, 512]
        return operator("_C::onednn_mm", start, start + 9, *shapes, "", [1], kind="float")

    found = phases_of(
        steps=steps((0, 10), (10, 20)),
        attributes=[*marked(1, "prefill", 1, 256), *marked(2, "decode", 1, 1)],
        operators=[product(0.5, 256), product(10.5, 1)],
    )
    assert {phase: own.bottleneck for phase, own in found.items()} == {
        "prefill": "compute-bound",
        "decode": "memory-bound",
    }
    assert (found["decode"].kernels_ns, found["decode"].kernels[0].total_ns) == (None, 9 * MS)


@pytest.mark.parametrize(
    ("name", "arguments", "size"),
    [
        ("_C::onednn_mm", ([4, 64], [4, 32], "", [1]), 2 * (4 * 32 + 32 * 64 + 4 * 64)),
        ("_C::cutlass_scaled_mm", ([4, 64], [4, 32], [32, 64]), 2 * (4 * 32 + 32 * 64 + 4 * 64)),
        ("_rocm_C::wvSplitK", ([64, 32], [4, 32]), 2 * (4 * 32 + 32 * 64 + 4 * 64)),
        ("sgl_kernel::int8_scaled_mm", ([4, 32], [32, 64]), 2 * (4 * 32 + 32 * 64 + 4 * 64)),
        ("_C::awq_gemm", ([4, 32], [32, 16], [1, 64]), 2 * (4 * 32 + 32 * 16 + 64 + 4 * 64)),
    ],
)
def test_a_server_s_product_has_the_cost_of_4_by_32_times_32_by_64(name, arguments, size):
    [own] = summarize(session_of(operators=[operator(name, 0, 1, *arguments)])).roofline.operators
    assert (own.flops, own.bytes) == (2 * 4 * 32 * 64, size)


GAP = {"kernels": [kernel(0, 1, 0), kernel(9, 10, 8.9)]}


def test_an_idle_gap_names_the_code_that_was_sampled_in_it():
    stack = {
        "functions": ["sub", "redact"],
        "files": ["/usr/lib/python3.11/re.py", "/app/clean.py"],
    }
    summary = summarize(
        session_of(
            stacks=[stack | {"stack_id": 7, "lines": [185, 31]}],
            stack_samples=[timed(0, 7, stack_id=7, state="running", role="step", holds_gil=True)],
            **GAP,
        )
    )
    [code] = summary.timeline.code
    assert (code.function, code.line, code.ns, code.cause) == ("redact", 31, 6 * MS, "host_compute")
    assert "`redact (clean.py:31)`" in summary.bottleneck.advice[0].action


def test_an_idle_gap_names_the_program_s_own_call_in_a_pytorch_trace():
    calls = [
        call("serve.py(10): main", 0, 10),
        call("clean.py(28): redact", 2, 8),
        call("re/__init__.py(178): sub", 3, 7),
        call("torch/nn/modules/module.py(1775): _call_impl", 7, 8),
    ]
    code = summarize(session_of(python_calls=calls, **GAP)).timeline.code
    assert [(own.function, own.ns) for own in code] == [("redact", 6 * MS), ("main", 2 * MS)]
