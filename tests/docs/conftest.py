"""The files that the manual's examples take for granted."""

import shutil
from contextlib import chdir
from pathlib import Path

import numpy as np
import onnxruntime
import pyarrow as pa
import pytest
from support import corpus, models
from support.lakes import add_attributes_and_span_rollups, make_session
from support.manual import blocks
from support.synthetic_lake import write_lake

import aco
from aco.store.bundle import write_table

JOB = """
import aco
for _ in range(100):
    with aco.trace("request"):
        sum(range(10_000))
"""
SERVER = """
import os, signal, sys, time
import aco
signal.signal(signal.SIGTERM, lambda *_: sys.exit())
start = time.monotonic()
while time.monotonic() < start + float(os.environ.get("SERVE_S", 8)):
    with aco.trace("request"):
        time.sleep(0.005)
    if aco.flush():
        print("serving", flush=True)
"""
FROM_THE_CORPUS = {
    "trace.json.gz": "kineto/mi300x_bert.json.gz",
    "mi300x_qwen.json.gz": "kineto/mi300x_qwen.json.gz",
    "rocprof-output": "rocprofv3/flash-attn-mi350x",
    "smi.csv": "telemetry/amd-smi/metric-8xMI300X.csv",
}


def write_models():
    for name in ("model", "cnn"):
        models.diamond(f"{name}.onnx")
    for name in ("encoder", "old", "new"):
        models.embedding(f"{name}.onnx")
    np.savez("sample.npz", input_ids=np.ones((1, 8), np.int64))
    for name, threads in (("one-thread", 1), ("four-threads", 4)):
        config = f"models: [model.onnx]\noptions: {{intra_op_threads: {threads}}}\n"
        Path(f"{name}.yaml").write_text(config)
    options = onnxruntime.SessionOptions()
    options.enable_profiling, options.optimized_model_filepath = True, "optimized.onnx"
    runtime = onnxruntime.InferenceSession("model.onnx", options, ["CPUExecutionProvider"])
    runtime.run(None, {"x": np.ones((1, 64), np.float32)})
    Path(runtime.end_profiling()).rename("profile.json")


def write_requests(lake, hour, model_ns):
    """A session of 20 requests: 0.2 ms in the span `preprocess`, and the rest in `model`."""
    folder = make_session(lake, hour, [200_000 + model_ns] * 20)
    ids = np.arange(1, 21)
    ends = 1000 + ids * (200_000 + model_ns)
    starts, middles = ends - model_ns - 200_000, ends - model_ns

    def rows(name, starts, ends, **more):
        times = {"start_ns": starts, "end_ns": ends}
        return pa.table({"name": [name] * 20, "step_id": ids, **times, **more})

    spans = [
        rows("preprocess", starts, middles, span_id=ids + 100),
        rows("model", middles, ends, span_id=ids + 200),
    ]
    write_table(folder, "steps", rows("request", starts, ends))
    write_table(folder, "spans", pa.concat_tables(spans))


def write_sessions(rings):
    write_lake("sessions", hosts=4, days=2, models=1)
    kernels = {"name": ["gemm"], "start_ns": [1], "end_ns": [5], "step_id": [1]}
    write_table(make_session("sessions"), "kernels", pa.table(kernels))
    for hour in range(3):
        write_requests("main", hour, model_ns=800_000 + 2000 * hour)
        write_requests("branch", hour, model_ns=900_000 + 2000 * hour)
    with aco.record("sessions", ring_dir=rings, probes=False) as recording:
        for _ in range(100):
            with aco.trace("request"), aco.span("model"):
                sum(range(1000))
    recording.session.summary()


@pytest.fixture(scope="session")
def prepared(tmp_path_factory):
    with chdir(folder := tmp_path_factory.mktemp("manual")):
        write_models()
        write_sessions(tmp_path_factory.mktemp("rings"))
        files = {"job.py": JOB, "serve.py": SERVER}
        files |= {block.file: block.text for block in blocks() if block.file}
        for name, text in files.items():
            Path(name).write_text(text)
    return folder


@pytest.fixture
def readers_folder(prepared, block):
    """Makes the working folder one in which `block` can run."""
    shutil.copytree(prepared, ".", dirs_exist_ok=True)
    for name, source in FROM_THE_CORPUS.items():
        if name in block.text:
            Path(name).symlink_to(corpus.path(source))
    if block.language == "sql" and ("attributes" in block.text or "span_hist" in block.text):
        add_attributes_and_span_rollups("sessions")
    if "aco fleet production" in block.text:
        write_lake("production", hosts=12, days=6, models=1)
    if "aco history nightly" in block.text:
        for hour in range(24):
            write_requests("nightly", hour, (800_000 if hour < 14 else 900_000) + hour % 3 * 2000)
