"""Mutated traces of each dialect under ASan and UBSan. `make fuzz` runs many more, newly seeded."""

import json
import os
import subprocess
from functools import cache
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


def perfetto_sample():
    """A real trace's first packets, its kernel and copies, and some more inside another packet."""
    from perfetto.protos.perfetto.trace.perfetto_trace_pb2 import Trace

    path = corpus.path("rocprofv3/matmul-csv-and-pftrace/output_results.pftrace")
    packets = Trace.FromString(path.read_bytes()).packet
    kept = [
        packet
        for place, packet in enumerate(packets)
        if place < 2 or packet.HasField("track_descriptor") or place > len(packets) - 80
        if packet.track_event.type != packet.track_event.TYPE_COUNTER
    ]
    for packet in packets:
        packet.interned_data.ClearField("event_names")
    interning = [packet for packet in packets if packet.interned_data.ByteSize()]
    inner = {"compressed_packets": Trace(packet=interning).SerializeToString()}
    return Trace(packet=[*kept[:10], inner, *kept[10:]]).SerializeToString()


PROTOBUF_SAMPLES = {
    "perfetto": perfetto_sample,
    "xplane": lambda: other_tools.xplane(other_tools.XLA_GPU),
}


@cache
def built(program):
    return build_with("address,undefined", program, Path.cwd())


def fuzz(program, format, *files):
    command = built(program)
    seed, rounds = os.environ.get("FUZZ_SEED", "0"), os.environ.get("FUZZ_ROUNDS", "100")
    result = subprocess.run([*command, seed, rounds, format, *files], capture_output=True)
    assert (result.returncode, result.stderr) == (0, b""), Path("last-input").absolute()


@pytest.mark.parametrize("dialect", SAMPLES)
def test_no_mutation_harms_the_reader_or_makes_it_depend_on_chunks(dialect):
    sample = SAMPLES[dialect]()
    Path("plain.json").write_text(dump(sample))
    Path("sorted.json").write_text(dump(sample, sorted, " "))
    fuzz("fuzz_json", dialect, "plain.json", "sorted.json")


@pytest.mark.parametrize("format", PROTOBUF_SAMPLES)
def test_no_mutation_harms_a_reader_of_protobuf(format):
    Path("sample").write_bytes(PROTOBUF_SAMPLES[format]())
    fuzz("fuzz_protobuf", format, "sample", "sample")
