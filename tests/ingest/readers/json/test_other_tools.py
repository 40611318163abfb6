import json
from pathlib import Path

import pytest
from support import corpus, models
from support.json_samples import event, read, rows
from support.made_cases import made
from support.other_tools import triton_request, triton_trace, trtexec_profile, trtexec_times
from support.traces import imported

from aco import AcoError
from aco.api.session import bundle_of
from aco.store.attributes import step_attributes


def attributes_of(session):
    ids = session.table("steps").sort_by("start_ns")["step_id"].to_pylist()
    found = step_attributes(bundle_of(session), ids)
    return [found[id_] for id_ in ids]


def test_triton_s_overlapping_requests_keep_their_own_queue_and_compute():
    records = triton_trace([(1000, 50, 900), (1100, 900, 300)])
    split = len(records) // 2
    Path("trace.json.0").write_text(json.dumps(records[:split][::-1]))
    Path("trace.json.1").write_text(json.dumps(records[split:]))
    session = imported("trace.json.0", "trace.json.1")
    found = [
        (own["request_id"], own["queue_ns"], own["compute_ns"]) for own in attributes_of(session)
    ]
    assert found == [("1", 50, 900), ("2", 900, 300)]
    spans = session.table("spans").sort_by("start_ns").to_pylist()
    assert [(span["name"], span["step_id"]) for span in spans] == [
        *[("queue", 1), ("compute", 1)],
        *[("queue", 2), ("compute", 2)],
    ]


def test_the_models_of_an_ensemble_are_parts_of_one_request():
    records = [
        *triton_request(1, "pipeline", REQUEST_START=100, QUEUE_START=101, REQUEST_END=900),
        *triton_request(2, "a", 1, QUEUE_START=110, COMPUTE_START=120, COMPUTE_END=300),
        *triton_request(3, "b", 1, QUEUE_START=310, COMPUTE_START=400, COMPUTE_END=800),
    ]
    Path("trace.json").write_text(json.dumps(records))
    (request,) = attributes_of(imported("trace.json"))
    assert (request["queue_ns"], request["compute_ns"]) == (100, 580)


def test_trtexec_s_layers_are_charged_to_the_onnx_nodes_that_they_name():
    Path("a.json").write_text(trtexec_times([100, 120, 110]))
    layers = {
        "Reformatting CopyNode for Input Tensor 0 to /stem/conv + /stem/relu": 10,
        "/stem/conv + /stem/relu": 200,
        "__myl_ConvAddRelu_myl0_2": 300,
        "{ForeignNode[idle...scores]}": 40,
    }
    Path("b.json").write_text(trtexec_profile(5, layers))
    stated = "\x1e".join(f"[ONNX Layer: /block/{name}]" for name in ("conv", "add", "relu"))
    described = {"Name": "__myl_ConvAddRelu_myl0_2", "LayerType": "kgen", "Metadata": stated}
    Path("c.json").write_text(json.dumps({"Layers": [described]}))
    summary = imported("a.json", "b.json", "c.json", models.residual("m.onnx")).summary()
    assert (summary.steps.median_ns, summary.steps.device_median_ns) == (113_000, 110_000)
    assert (summary.kernels.count, summary.kernels.total_ns) == (20, 550_000)
    (graph,) = summary.attribution.graphs
    times = {node.name: node.total_ns for node in graph.nodes if node.total_ns}
    assert times == {"/stem/conv": 210_000, "/block/conv": 300_000, "scores": 40_000}
    assert [node.link for node in graph.fused_nodes] == ["inferred", "exact", "exact", "inferred"]


def test_the_legacy_profiler_s_functions_are_operators():
    summary = imported(made("legacy_cpu_functions.json")).summary()
    (operator,) = summary.attribution.operators
    assert (operator.name, operator.calls, operator.total_ns) == ("aten::mm", 10, 500_000)


def test_any_other_chrome_trace_gives_its_spans():
    reading = read(
        [
            event("app", "load", 0, 5, pid="main", tid="a"),
            event("app", "outer", 1, ph="B", pid="main", tid="b"),
            event("app", "", 9, ph="E", pid="main", tid="b"),
            event("net", "fetch", 2, ph="b") | {"id": "0x1"},
            event("net", "fetch", 7, ph="e", tid=3) | {"id": "0x1"},
            event("net", "never ends", 8, ph="b") | {"id": "0x2"},
        ]
    )
    assert rows(reading, "spans", "name end_ns") == [
        ("load", 5000),
        ("outer", 9000),
        ("fetch", 7000),
    ]
    assert len(set(rows(reading, "spans", "tid"))) == 3
    assert reading.left_out == {"asynchronous events without a partner": 1}


def test_a_word_in_common_with_pytorch_does_not_cost_a_trace_its_spans():
    reading = read([event("app", "work", args={"correlation": 1})])
    assert rows(reading, "spans", "name") == ["work"]


def test_a_layer_keeps_its_name_in_latin1_and_is_refused_without_one():
    Path("a.json").write_bytes('{"Layers": [{"Name": "größe", "LayerType": "k"}]}'.encode("latin1"))
    assert rows(corpus.read("a.json"), "optimized_nodes", "name") == ["größe"]
    Path("a.json").write_text('{"Layers": [{"Name": null, "LayerType": "k"}]}')
    with pytest.raises(AcoError, match="layer 0 has no name"):
        corpus.read("a.json")
