import signal
import subprocess
from pathlib import Path

import numpy as np
import polars
import psutil
import pytest
from onnx import TensorProto
from support import models
from support.programs import ACO, aco_error, aco_json, wait_for

import aco
from aco.config.run_config import RunConfig
from aco.errors import AcoError
from aco.jobs.ab import paired_config


def chain(path, layers):
    nodes = [models.node("Identity", "layer0", "x")]
    nodes += [
        models.node("MatMul", f"layer{number + 1}", f"layer{number}.out", "weight")
        for number in range(layers)
    ]
    ends = [("x", TensorProto.FLOAT, (128, 256))], [(f"layer{layers}.out", TensorProto.FLOAT, None)]
    return models.save(path, nodes, *ends, {"weight": np.eye(256, dtype=np.float32)})


@pytest.mark.full
def test_added_layers_are_a_regression_from_processes_that_took_turns():
    Path("b.yaml").write_text(f"models: {chain('deep.onnx', 12)}\noptions: {{intra_op_threads: 1}}")
    Path("a.yaml").write_text(f"models: {chain('flat.onnx', 1)}\noptions: {{intra_op_threads: 1}}")
    verdict = aco_json("ab", "a.yaml", "b.yaml", "--duration", 1, "--warmup", 3, status=1)
    assert (verdict["verdict"], verdict["severity"]) == ("regression", "high")
    assert (verdict["base"]["name"], verdict["new"]["name"]) == ("A: flat", "B: deep")
    assert sum(cause["ns"] for cause in verdict["causes"]) == verdict["delta_ns"]
    assert [item["key"] for item in verdict["differences"]] == ["model.sha256"]
    assert Path(verdict["path"], "regress/verdict.json").exists()

    steps = polars.from_arrow(aco.open(verdict["path"]).table("steps"))
    assert min(steps.filter(phase="profiled")["name"].value_counts()["count"]) >= 5
    steps = steps.filter(phase="timed").sort("start_ns")
    assert [own["pid"].n_unique() for own in steps.partition_by("run", "name")] == [1] * 6
    assert steps["pid"].n_unique() == 6
    assert (steps["start_ns"][1:] >= steps["end_ns"][:-1]).all()
    for own in steps.partition_by("run"):
        # On a slow host the sides share a CPU after two pairs of steps, which may be A B B A.
        assert len(own["name"].rle()) >= (3 if len(own) == 4 else 4)


@pytest.mark.parametrize("victim", ["aco", "worker"])
@pytest.mark.full
def test_no_stopped_worker_is_left_behind(victim):
    model = chain("model.onnx", 1)
    command = [*ACO, "ab", model, model, "--warmup", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:

        def taking_turns():
            workers = psutil.Process(process.pid).children()
            return any(own.status() == psutil.STATUS_STOPPED for own in workers) and workers

        workers = wait_for(taking_turns)
        (process if victim == "aco" else workers[0]).send_signal(signal.SIGKILL)
        errors = process.communicate()[1]
    wait_for(lambda: all(not own.is_running() or own.status() == "zombie" for own in workers))
    if victim == "worker":
        assert process.returncode == 3
        assert "died (Killed)" in errors


def test_each_side_keeps_its_own_settings():
    a = RunConfig(models="m.onnx", shapes={"x": "1x8"}, options={"intra_op_threads": 1}, warmup=3)
    b = RunConfig(models={"path": "m.onnx", "options": {"graph_optimization": "disable"}})
    first, second = (config := paired_config(a, b)).models
    assert (first.name, first.shapes, first.options.intra_op_threads) == (
        "A: m",
        [{"x": (1, 8)}],
        1,
    )
    assert (second.name, second.shapes, second.options.intra_op_threads) == ("B: m", [], None)
    assert (second.options.graph_optimization, config.warmup) == ("disable", 3)
    with pytest.raises(AcoError, match="B has several"):
        paired_config(a, RunConfig(models="m.onnx", providers=["cpu", "cuda"]))
    with pytest.raises(AcoError, match="seed"):
        paired_config(a, RunConfig(models="m.onnx", seed=1))


def test_a_missing_model_is_named_before_anything_runs():
    assert "absent.onnx" in aco_error("ab", chain("model.onnx", 1), "absent.onnx")
    assert not Path("sessions").exists()
