import json

import numpy as np
import pytest
from rich.console import Console
from support.simulated_engine import MS, Request, Tables, background, simulate

from aco.analyze.serving.section import measure_serving
from aco.analyze.summary import summarize
from aco.api.where import NarrowedSession
from aco.present.terminal.serving import print_serving


def test_without_tokens_or_phases_it_is_null_with_a_reason():
    tables = Tables()
    tables.step("request", 0, 5, request_id="a", prompt_tokens=3, phase="warm")
    summary = summarize(tables.bundle())
    assert summary.serving is None
    assert "tokens" in summary.completeness.missing["serving"]


def test_tokens_that_come_together_share_their_gap():
    tables = Tables()
    tables.step("generate", 0, 1000, tokens_ms=[(100, 2), (130, 3), 200])
    found = summarize(tables.bundle()).to_dict()["serving"]
    assert (found["requests"], found["output_tokens"], found["output_tokens_per_s"]) == (1, 6, 6)
    assert found["ttft"]["median_ns"] == 100 * MS
    assert (found["inter_token"]["count"], found["inter_token"]["median_ns"]) == (4, 10 * MS)
    assert (found["queue"]["count"], found["queue"]["median_ns"]) == (0, None)
    assert (found["preemptions"], found["phases"]) == (None, {})
    json.dumps(found, allow_nan=False)


def test_phases_count_the_engines_steps():
    phases = summarize(simulate(background(5)).bundle()).serving.phases
    figures = {name: (own.steps, own.median_ns, own.tokens) for name, own in phases.items()}
    assert figures == {"prefill": (5, 40 * MS, 100), "decode": (45, 20 * MS, 45)}


def test_a_trace_of_an_engine_has_phases_and_no_requests():
    tables = Tables()
    tables.step("engine step", 0, 5, phase="mixed")
    summary = summarize(tables.bundle())
    assert (summary.serving.requests, list(summary.serving.phases)) == (None, ["mixed"])
    assert "no requests" in summary.completeness.missing["serving.requests"]


def test_one_chosen_request_is_compared_with_all_the_others():
    tables = simulate(
        [*background(), Request("slow", 50_000, prompt=300), Request("b", 60_000, 500)]
    )
    [chosen] = [row["step_id"] for row in tables["attributes"] if row.get("text_value") == "slow"]
    found = NarrowedSession(tables.bundle(), np.array([chosen]), {}).summary().serving
    assert (found.requests, found.output_tokens) == (1, 10)
    assert [(own.request_id, own.cause) for own in found.slowest_requests] == [
        ("slow", "long_prompt")
    ]


def test_a_rolling_session_counts_requests_whose_rows_it_left_out():
    tables = Tables()
    for number in range(3):
        tables.step("generate", 100 * number, 100 * number + 50, tokens_ms=[100 * number + 10])
    del tables["steps"][1:]
    tables["rollups"].append({"name": "generate", "start_ns": 0, "end_ns": 300 * MS, "count": 3})
    found = measure_serving(tables.bundle(), None, dict)
    assert (found.requests, found.output_tokens, found.ttft.count) == (3, 3, 3)


@pytest.mark.parametrize("value", [-5, 2**62, 1e300, "many", 0])
def test_senseless_attributes_break_nothing(value):
    tables = simulate(background(3))
    keys = "prompt_tokens output_tokens queue_ns ttft_ns decode_ns preempted_ns resumed_at_ns"
    tables.step("request", 0, 900, request_id="[red]\x1b", **dict.fromkeys(keys.split(), value))
    tables.step("decode", 5, 6, 2, phase="decode", tokens=value, batch_size=value)
    found = summarize(tables.bundle()).serving
    for request in found.slowest_requests:
        assert sum(part.ns for part in request.parts) == request.duration_ns
        assert all(part.ns >= 0 for part in request.parts)
    console = Console(record=True, width=200)
    print_serving(console, found)
    assert r"request [red]\x1b took 900 ms" in console.export_text()
