"""Limits on the times of requests and their tokens."""

from pathlib import Path

import pytest
from support.simulated_engine import MS, Tables

from aco.analyze.summary import summarize
from aco.errors import AcoError
from aco.govern.sla.limits import read_sla
from aco.govern.sla.many_names import evaluate_session
from aco.govern.sla.session_figures import SessionFigures


def served():
    """100 requests in 100 s, with 10 ms between tokens. One in ten waits 900 ms for its first."""
    tables = Tables()
    for number in range(100):
        start, first = 1000 * number, 1000 * number + (900 if number % 10 == 0 else 100)
        tables.step("chat", start, start + 1000, tokens_ms=[first, first + 10, first + 20])
        tables.step("decode", start, start + 1, pid=2, phase="decode")
    return tables


def check(limits, tables):
    Path("sla.yaml").write_text(limits)
    bundle = tables.bundle()
    return evaluate_session(read_sla(Path("sla.yaml")), SessionFigures(bundle, summarize(bundle)))


@pytest.mark.parametrize(
    ("limits", "expected"),
    [
        ("ttft_p99: 500ms", [("ttft_p99", 900 * MS, "breach")]),
        ("ttft: 1s", [("ttft_p99", 900 * MS, "pass")]),
        ("p50 ttft: {max: 1s, warn: 50ms}", [("ttft_p50", 100 * MS, "warn")]),
        (
            "time_to_first_token: {mean: 150ms, slowest: {max: 1s}}",
            [("ttft_mean", 180 * MS, "breach"), ("ttft_slowest", 900 * MS, "pass")],
        ),
        ("inter_token_p99: 11ms", [("inter_token_p99", 10 * MS, "pass")]),
        ("queue_median: 1s", [("queue_median", None, "inconclusive")]),
        ("token_rate: 4 tokens/s", [("token_rate", 3, "breach")]),
        ("goodput: {min: 95%, ttft: 500ms}", [("goodput", 0.9, "breach")]),
        ("goodput: {min: 0.5/s, ttft: 500ms, inter_token: 20ms}", [("goodput", 0.9, "pass")]),
        ("goodput: {min: 1%, inter_token: 5ms}", [("goodput", 0, "breach")]),
        (
            "goodput: 90%\nttft_p50: 500ms",
            [("ttft_p50", 100 * MS, "pass"), ("goodput", 0.9, "pass")],
        ),
    ],
)
def test_limits_on_tokens_judge_only_the_steps_that_give_tokens(limits, expected):
    findings = check(limits, served())
    assert [(own.metric, own.value, own.status) for own in findings] == expected
    assert {own.step for own in findings} == {"chat"}


def test_a_limit_on_tokens_that_no_step_gives_is_inconclusive():
    [finding] = check("step: decode\nttft: 1s", served())
    assert (finding.status, finding.reason) == (
        "inconclusive",
        "no step that it covers gave tokens",
    )


def test_requests_that_hang_breach_though_none_of_them_has_ended():
    tables = served()
    for _ in range(30):
        tables.step("chat", 50_000, None, prompt_tokens=5)
        tables.step("chat", 60_000, None, tokens_ms=[60_100])
    limits = "ttft_p90: 1s\ninter_token_p99: 1s\ngoodput: 80%"
    ttft, inter_token, goodput = check(limits, tables)
    assert (ttft.status, ttft.value) == ("breach", 50_000 * MS)
    assert (inter_token.status, inter_token.value) == ("breach", 39_900 * MS)
    assert (goodput.status, goodput.value) == ("breach", 100 / 160)


@pytest.mark.parametrize(
    ("limits", "message"),
    [
        ("goodput: 95%", "Say what a good request is"),
        ("goodput: {min: 0.95, ttft: 1s}", "Add a unit"),
        ("goodput: {ttft: 1s}", "Write an amount"),
        ("goodput: {min: 95%, ttft: 500}", "Add a unit"),
        ("ttft: {p99: 1s, p9x: 2s}", "p9x"),
        ("tfft_p99: 1s", "ttft_p99"),
    ],
)
def test_a_mistaken_limit_says_what_to_write(limits, message):
    with pytest.raises(AcoError, match=message):
        check(f"limits:\n  {limits}", Tables())
