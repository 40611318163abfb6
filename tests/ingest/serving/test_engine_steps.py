from dataclasses import astuple

import pytest
from support.traces import annotation, event, imported, kernel, launch, write_trace

from aco.api.session import bundle_of
from aco.ingest.serving.annotations import load_of
from aco.store.attributes import step_attributes

WORKER = "vllm/v1/worker/gpu_worker.py(362): execute_model"


@pytest.mark.parametrize(
    ("name", "load"),
    [
        ("execute_context_2(6144)_generation_3(3)", ("mixed", 5, 6147, 6144, 3, False)),
        (
            "execute_64_context_0(sq0sk0sqsq0sqsk0)_generation_64(sq64sk131072sqsq64sqsk131072)",
            ("decode", 64, 64, 0, 64, False),
        ),
        ("execute_new_2_cached_0", ("prefill", 2, None, None, None, True)),
        ("step[EXTEND bs=2 toks=14721]", ("prefill", 2, 14721, 14721, 0, False)),
        ("step[DECODE bs=64 g_sqsq=256 g_sq=128 forward_id=9]", ("decode", 64, 128, 0, 128, False)),
        ("step[MIXED bs=2 c=1 g=1 c_sq=5 c_sk=8 g_sq=1]", ("mixed", 2, 6, 5, 1, False)),
        ("step[TARGET_VERIFY bs=4]", ("decode", 4, None, 0, None, False)),
        ("step[3]", None),
    ],
)
def test_an_annotation_states_its_load(name, load):
    assert (load_of(name) and astuple(load_of(name))[:6]) == load


@pytest.mark.parametrize(
    ("name", "sums"),
    [
        ("execute_6_context_1(sq5sk8sqsq25sqsk40)_generation_1(sq1sk9sqsq1sqsk9)", (17, 26, 49)),
        ("step[DECODE bs=2 g_sq=2 g_sqsq=2 g_sqsk=30 g_sk=30]", (30, 2, 30)),
        ("execute_context_1(5)_generation_1(1)", (None, None, None)),
    ],
)
def test_a_detailed_annotation_states_the_work_of_attention(name, sums):
    load = load_of(name)
    assert (load.context_tokens, load.query_pairs, load.query_key_pairs) == sums


def steps_of(events):
    """Each step's attributes, and the names of its kernels."""
    session = imported(write_trace("t.json", events))
    ids = session.table("steps").sort_by("start_ns")["step_id"].to_pylist()
    attributes, kernels = step_attributes(bundle_of(session), ids), session.table("kernels")
    owners = list(zip(kernels["step_id"].to_pylist(), kernels["name"].to_pylist(), strict=True))
    return [(attributes.get(id_, {}), [name for own, name in owners if own == id_]) for id_ in ids]


def launched(name, at_us, number):
    # The GPU is behind, so each kernel runs during a later step.
    return [launch(at_us, number), kernel(name, 5000 + 10 * number, 5, number)]


def test_sampling_kernels_belong_to_the_step_before_them():
    events = [
        annotation("ProfilerStep#1", 90, 900),
        annotation("execute_context_1(9)_generation_0(0)", 100, 100),
        *launched("forward", 150, 1),
        *launched("sample", 290, 2),
        annotation("execute_context_0(0)_generation_1(1)", 300, 100),
        *launched("next", 350, 3),
        annotation("execute_context_0(0)_generation_0(0)", 500, 10),
        *launched("of no step", 600, 4),
    ]
    (first, its), (second, others) = steps_of(events)
    assert (first["phase"], first["batch_size"], first["tokens"]) == ("prefill", 1, 9)
    assert (its, second["phase"], others) == (["forward", "sample"], "decode", ["next"])


def test_sglang_s_preparation_belongs_to_the_step_after_it():
    events = [
        annotation("step[DECODE bs=2]", 100, 100),
        *launched("sample", 210, 1),
        annotation("scheduler.get_next_batch_to_run", 250, 20),
        *launched("allocate", 260, 2),
        annotation("scheduler.run_batch", 280, 200),
        annotation("step[EXTEND bs=1 toks=50]", 300, 100),
    ]
    assert [kernels for _, kernels in steps_of(events)] == [["sample"], ["allocate"]]


def old_step(start_us, tokens, requests):
    return [
        event("python_function", WORKER, start_us, 90),
        event(
            "python_function", WORKER.replace("gpu_worker", "gpu_model_runner"), start_us + 1, 80
        ),
        event(
            "cpu_op", "aten::embedding", start_us + 2, 1, **{"Input Dims": [[5000, 8], [tokens]]}
        ),
        event("cpu_op", "aten::argmax", start_us + 50, 1, **{"Input Dims": [[requests, 5000]]}),
    ]


def test_older_vllm_has_a_step_for_each_execute_model_with_an_inferred_phase():
    found = steps_of([*old_step(100, 40, 2), *old_step(200, 2, 2), *old_step(300, 32, 3)])
    assert [(own["phase"], own["batch_size"], own["tokens"]) for own, _ in found] == [
        ("prefill", 2, 40),
        ("decode", 2, 2),
        ("mixed", 3, 32),
    ]
    assert all(own["phase_inferred"] is True for own, _ in found)


def test_without_shapes_a_graph_s_launch_marks_decode():
    events = [
        *(event("python_function", WORKER, start_us, 90) for start_us in (100, 200)),
        *launched("flash_fwd_kernel", 150, 1),
        event("cuda_runtime", "cudaGraphLaunch", 250, 1, correlation=2),
    ]
    assert [own["phase"] for own, _ in steps_of(events)] == ["prefill", "decode"]
