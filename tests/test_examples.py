"""Each example reaches the answer that was planted in it, or that its input is known to hold."""

import os
import re
import statistics
import sys
from itertools import pairwise
from pathlib import Path

import pytest
from support import corpus
from support.programs import ROOT, rows, run, sessions

import aco


def example(name, *arguments, status=0):
    path = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    command = [sys.executable, ROOT / f"examples/{name}.py", *arguments]
    return run(command, status, timeout=900, PATH=path, COLUMNS=200).stdout


@pytest.mark.full
def test_the_spike_in_p99_is_put_down_to_garbage_collection():
    printed = example("p99_spike")
    report = Path(re.search("^report: (.+)", printed, re.MULTILINE)[1])
    session = aco.open(report.parent.parent)
    steps, summary = rows(session, "steps"), session.summary()
    assert len({step["pid"] for step in steps}) == 2
    # Other tests compete for the CPU, and the time that they take is rightly named too.
    causes = [loss.cause for loss in summary.incident.slow_step.time_lost]
    assert next(cause for cause in causes if cause not in ("cpu_contention", "steal")) == "gc"
    for text in (printed, report.read_text()):
        assert re.search("mbed took [^<]* in garbage collection", text)
    assert "gc.freeze()" in printed


@pytest.mark.full
def test_the_chat_service_s_slow_request_is_put_down_to_its_regular_expression():
    example("chat_traffic")
    summary = aco.open("latest", {"request_id": "7f3"}).summary().to_dict()
    [slow] = summary["forensics"]["slowest_steps"]
    assert (slow["code"][0]["function"], slow["attributes"]["characters"]) == ("redact", 12_000)
    # The next request came while that one held the loop.
    summary = aco.open("latest", {"request_id": "7f4"}).summary().to_dict()
    assert summary["forensics"]["slowest_steps"][0]["cause"] == "event_loop"


@pytest.fixture
def toy_models():
    example("toy_model", "narrow.onnx")
    example("toy_model", "wide.onnx", 3)


@pytest.mark.usefixtures("toy_models")
@pytest.mark.full
def test_the_gate_fails_on_a_slower_model_and_names_the_layer():
    printed = example("gate", "narrow.onnx", "wide.onnx", "--warmup=20", status=1)
    assert printed.startswith("regression: +")
    assert "changed_shapes in /blocks.3: +" in printed
    first_cause = Path("verdict.md").read_text().split("**Causes**")[1].splitlines()[4]
    assert set(re.findall(r"blocks\.\d", first_cause)) == {"blocks.3"}


@pytest.mark.full
@pytest.mark.usefixtures("toy_models")
def test_the_gate_lets_a_faster_model_through():
    assert example("gate", "wide.onnx", "narrow.onnx").startswith("improvement: -")


def two_gpus(model):
    """What it prints, and what is known of the traces."""
    names = [f"kineto/{gpu}_{model}.json.gz" for gpu in ("h100", "mi300x")]
    printed = example("two_gpus", *map(corpus.path, names))
    return printed, [*map(corpus.expected, names)]


def test_on_bert_the_mi300x_has_the_faster_step_and_the_slower_kernels():
    printed, (h100, mi300x) = two_gpus("bert")
    for gpu in (h100, mi300x):
        assert f"{gpu['device_name']}: launch-bound" in printed
    before, now = (gpu["kernel_sum_ns"] / 1000 for gpu in (h100, mi300x))
    assert f"kernels: {before:.0f} µs -> {now:.0f} µs ({now / before - 1:+.1%})" in printed
    assert "the GPU is mostly idle" in printed
    causes = re.findall(r"^ *([-+])\S+ µs +\S+% +(\w+ \w+) +(\S+)", printed, re.MULTILINE)
    assert causes[0][:2] == ("-", "launch gaps")
    slowest = next(cause for cause in causes if cause[0] == "+")
    assert slowest == ("+", "kernel replaced", "aten::_flash_attention_forward")
    attention = mi300x["top_kernel"]
    assert (
        f"-> {attention['total_ns'] / 1000:.0f} µs; flash_fwd_kernel -> {attention['name']}"
        in printed
    )


@pytest.mark.full
def test_on_qwen_the_mi300x_gains_on_elementwise_kernels_and_loses_on_products():
    printed, _ = two_gpus("qwen")
    assert "mostly idle" not in printed
    signs = {name: sign for sign, name in re.findall(r"([-+])\S+% +kernel \w+ +(\S+)", printed)}
    assert [signs[f"aten::{name}"] for name in ("mul", "copy_", "add", "mm")] == [*"---+"]


@pytest.mark.full
def test_generation_gives_both_latencies_and_the_costliest_layer():
    printed = example("generate")
    [path] = sessions()
    steps, tokens = (rows(aco.open(path), table) for table in ("steps", "tokens"))
    assert ([step["name"] for step in steps], len(tokens)) == (["reply"] * 5, 5 * 12)
    firsts, gaps = [], []
    for step in steps:
        moments = [token["start_ns"] for token in tokens if token["step_id"] == step["step_id"]]
        firsts.append(moments[0] - step["start_ns"])
        gaps += [later - earlier for earlier, later in pairwise(moments)]
    for title, times in (("to first token", firsts), ("between tokens", gaps)):
        assert f"time {title}: median {statistics.median(times) / 1e6:.2f} ms" in printed
    layers = re.findall(r"%  (\S+)", printed)
    # It holds 39 million weights, and no other layer that a token passes has over 2.4 million.
    assert "GPT2LMHeadModel/lm_head" in layers[: 1 if "on cpu" in printed else 5]
