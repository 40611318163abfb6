"""Mutated traces of each dialect under ASan and UBSan. `make fuzz` runs many more, newly seeded."""

import json
import os
import subprocess
from pathlib import Path

import pytest
from support import corpus, other_tools
from support.json_samples import (
    dump,
    event,
    load,
    onnxruntime_on_a_gpu,
    rocprof_v2,
    rocprofv3_process,
)
from support.sanitizers import build_with

# Compiling the parser under the sanitizers takes minutes of CPU.
pytestmark = pytest.mark.full


def one_of_each_kind(name):
    trace = load(corpus.path(name))
    events = trace["traceEvents"] if isinstance(trace, dict) else trace
    events[:] = {
        (each.get("ph"), each.get("cat"), each.get("pid"), "Launch" in each.get("name", "")): each
        for each in events
    }.values()
    if "otherData" in trace:
        trace["otherData"] = dict(list(trace["otherData"].items())[-5:])
    return {key: trace[key] for key in trace if key != "metadata"} if "metadata" in trace else trace


SAMPLES = {
    "kineto": lambda: one_of_each_kind("kineto/mi300x_bert.json.gz"),
    "onnxruntime": onnxruntime_on_a_gpu,
    "rocprofv3": lambda: {"rocprofiler-sdk-tool": [rocprofv3_process()]},
    "rocprof-v1": lambda: one_of_each_kind("rocprof-legacy/v1-hip-trace-mi210/results.json"),
    "rocprof-v2": rocprof_v2,
    "chrome": lambda: [event("a", "b", ph=phase, tid="main") | {"id": 1} for phase in "XBEbeiC"],
    "torch-legacy": lambda: [event("", "aten::mm", pid="CPU functions")],
    "xla": lambda: other_tools.xla_json(other_tools.XLA_GPU),
    "triton": lambda: other_tools.triton_trace([(1000, 50, 900)]),
    "trtexec-times": lambda: json.loads(other_tools.trtexec_times([100, 120])),
    "trtexec-profile": lambda: json.loads(other_tools.trtexec_profile(2, {"Conv_0": 100})),
    "rpd": lambda: one_of_each_kind("rpd/matmul_result.json"),
}


@pytest.fixture(scope="module")
def fuzzer(tmp_path_factory):
    return build_with("address,undefined", "fuzz_json", tmp_path_factory.mktemp("probe"))


@pytest.mark.parametrize("dialect", SAMPLES)
def test_no_mutation_harms_the_reader_or_makes_it_depend_on_chunks(fuzzer, dialect):
    sample = SAMPLES[dialect]()
    Path("plain.json").write_text(dump(sample))
    Path("sorted.json").write_text(dump(sample, sorted, " "))
    seed, rounds = os.environ.get("FUZZ_SEED", "0"), os.environ.get("FUZZ_ROUNDS", "100")
    command = [*fuzzer, seed, rounds, dialect, "plain.json", "sorted.json"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, ""), Path("last-input.json").absolute()
