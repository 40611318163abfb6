import json
from contextlib import nullcontext
from pathlib import Path

import numpy as np
import pytest
from onnx import TensorProto
from support import models
from support.made_cases import made

from aco import AcoError
from aco.cli.model_flags import parse_shapes
from aco.config.run_config import ModelConfig, RunConfig
from aco.config.settings import resolve_settings
from aco.jobs.run import run_models
from aco.lab.cases import plan_cases
from aco.lab.ort.dimensions import solved
from aco.lab.ort.session import open_runtime_session
from aco.lab.runs import request_for
from aco.lab.worker import infer, load_inputs

PAST, NEW = "past_sequence_length", "sequence_length"


@pytest.mark.parametrize(
    ("formula", "given", "expected"),
    [
        (f"{PAST} + 1", {PAST: 16}, {f"{PAST} + 1": 17}),
        (f"{PAST} + 1", {f"{PAST} + 1": 17}, {PAST: 16}),
        ("floor(height/2 - 1/2) + 1", {"height": 224}, {"floor(height/2 - 1/2) + 1": 112}),
        ("2*batch", {"2*batch": 7}, {}),
        ("a/b", {"a": 1, "b": 0}, {}),
        ("exit(3)", {}, {}),
    ],
)
def test_a_formula_is_worked_out_in_either_direction(formula, given, expected):
    assert solved([formula], given) == given | expected


def planned(path, shapes=(), inputs=None):
    config = RunConfig(models=[ModelConfig(path=path, shapes=list(shapes), inputs=inputs)])
    return plan_cases(config, Path.cwd())


def fed(case):
    """Runs the case once, in this process, and returns what it was given."""
    request = request_for(case, 0, 0, 1)
    session = open_runtime_session(request.model, request.provider, request.options, None)
    inputs = load_inputs(request)
    infer(request, session, inputs, nullcontext())
    return inputs


def test_a_decoder_s_mask_covers_its_cache_and_its_new_tokens():
    shapes = {"ids": ["batch", NEW], "cache": ["batch", PAST], "mask": ["batch", f"{PAST} + 1"]}
    nodes = [models.node("Concat", "all", "cache", "ids", axis=1)]
    nodes.append(models.node("Mul", "y", "all.out", "mask"))
    inputs = [(name, models.FLOAT, shape) for name, shape in shapes.items()]
    path = models.save("m.onnx", nodes, inputs, [("y.out", models.FLOAT, None)])
    (case,) = planned(path, [{"ids": "2x3", PAST: 16}])
    assert (fed(case)["mask"].shape, case.batch_size) == ((2, 19), 2)
    with pytest.raises(AcoError, match=f"with --shape {PAST}=128"):
        planned(path, [{"ids": "2x3"}])


def test_a_sequence_is_made_up_with_a_note_or_supplied():
    (case,) = planned(made("sequence_input.onnx"))
    assert [array.shape for array in fed(case)["xs"]] == [(2, 3)] * 4
    assert "--shape xs=4x2x3" in case.guesses[0]
    (case,) = planned(made("sequence_input.onnx"), [{"xs": "7x2x3"}])
    assert (len(fed(case)["xs"]), case.guesses) == (7, ())
    np.savez("own.npz", **{f"xs.{number}": np.full((2, 3), number) for number in (1, 0)})
    (case,) = planned(made("sequence_input.onnx"), inputs="own.npz")
    assert [array[0, 0] for array in fed(case)["xs"]] == [0, 1]


@pytest.mark.parametrize("array", [np.full(2, 1.5), np.full(2, 0x3FC0, np.uint16).view("V2")])
def test_bfloat16_goes_in_and_comes_out(array):
    nodes = [models.node("Cast", "wide", "x", to=models.FLOAT), models.node("Identity", "y", "x")]
    outputs = [("wide.out", models.FLOAT, None), ("y.out", TensorProto.BFLOAT16, None)]
    path = models.save("m.onnx", nodes, [("x", TensorProto.BFLOAT16, [2])], outputs)
    fed(planned(path)[0])
    np.savez("own.npz", x=array)
    (case,) = planned(path, inputs="own.npz")
    session = open_runtime_session(path, case.provider, case.options, None)
    assert session.run(["wide.out"], fed(case))[0].tolist() == [1.5, 1.5]


def test_only_cases_that_differ_in_their_batch_compete():
    shapes = parse_shapes(["length=4", "length=8"], ["batch=1,2"])
    cases = planned(models.embedding("m.onnx"), shapes)
    assert [(case.series, case.batch_size) for case in cases] == [
        *[("m length=4", 1), ("m length=4", 2)],
        *[("m length=8", 1), ("m length=8", 2)],
    ]


def test_a_sweep_keeps_its_cases_apart_and_finds_the_best_batch_size():
    model = ModelConfig(path=models.diamond("m.onnx", ("n", 64)), shapes=[{"n": 1}, {"n": 64}])
    config = RunConfig(models=[model], runs=1, iterations=30, warmup=3, latency_limit="1 ns")
    session = run_models(config, resolve_settings({"out": "sessions"}), lambda *_: None)
    summary = json.loads(json.dumps(session.summary().to_dict()))
    cases, (best,) = summary["sweep"]["cases"], summary["sweep"]["best"]
    for case, batch in zip(cases, (1, 64), strict=True):
        median_ns = summary["steps"]["by_name"][f"m n={batch}"]["median_ns"]
        assert case["items_per_s"] == pytest.approx(batch * 1e9 / median_ns)
        assert {own["calls"] for own in case["kernels"]["top"]} == {20}
    assert {own["calls"] for own in summary["kernels"]["top"]} == {20}
    assert set(session.table("steps")["items"].to_pylist()) == {1, 64}
    for case in cases:
        for table, column in (("kernel_groups", "total_ns"), ("op_to_kernel_map", "own_ns")):
            rows = [row for row in session.table(table).to_pylist() if row["case"] == case["name"]]
            assert sum(row[column] for row in rows) == case["kernels"]["total_ns"] > 0
        rows = [own for own in summary["attribution"]["operators"] if own["case"] == case["name"]]
        assert rows == [own | {"case": case["name"]} for own in case["operators"]] != []
        layers = [own for own in summary["attribution"]["layers"] if own["case"] == case["name"]]
        assert (layers[0]["path"], layers[0]["depth"]) == (case["name"], 0)
        assert sum(own["own_ns"] for own in layers) == case["kernels"]["total_ns"]
        losses = [own for own in summary["time_lost"] if own["case"] == case["name"]]
        assert len(losses) == len(case["time_lost"])
    [headline] = [case for case in cases if case["name"] == summary["steps"]["name"]]
    for key in ("bottleneck", "roofline", "metrics"):
        assert summary[key] == headline[key] | {"case": headline["name"]}
    assert (best["batch_size"], best["batch_size_within_limit"]) == (64, None)
