"""Savings on a CPU, from profiles whose operators move 10 bytes a nanosecond."""

import random

import pytest
from support.device_traces import call, summary_of
from support.twins import operator

# A pass that reads and writes this tensor of fp32 takes 0.2 ms.
TENSOR, ROWS = [1000, 250], [1000, 1]
NORM = [
    ("pow", 0.2, TENSOR),
    ("mean", 0.1, TENSOR),
    ("add", 0.01, ROWS),
    ("rsqrt", 0.01, ROWS),
    ("mul", 0.2, TENSOR, ROWS),
    ("mul", 0.2, [250], TENSOR),
]


def profile(step, stretch=lambda name, ms: ms, count=40):
    rows, now = [], 0
    for name, ms, *shapes in step * count:
        end = now + stretch(name, ms)
        rows.append(operator(f"aten::{name}", now, end, *shapes, kind="float"))
        now = end
    return rows


def advice_on(pattern, rows):
    """The advice, and its saving as a share of the time."""
    found = summary_of(operators=rows).bottleneck
    [item] = [own for own in found.advice if own.pattern == pattern]
    return item, item.saves_ns / found.basis_ns


def with_product(ms):
    return [*NORM, ("mm", ms, TENSOR, [250, 4000])]


def test_a_fused_norm_takes_one_pass_at_the_chain_s_own_bandwidth():
    _, share = advice_on("unfused_rmsnorm", profile(with_product(9.28)))
    assert share == pytest.approx(0.52 / 10, rel=0.02)


def test_page_faults_in_most_of_a_profile_s_calls_are_no_saving():
    chance = random.Random(0)

    def faulting(name, ms):
        return ms + 3 * (name == "pow" and chance.random() < 0.8)

    _, share = advice_on("unfused_rmsnorm", profile(with_product(9.28), faulting))
    assert share == pytest.approx(0.52 / 10, rel=0.02)


@pytest.mark.parametrize("seed", range(3))
def test_a_product_that_is_always_preempted_does_not_hide_the_saving(seed):
    """The thread runs for 2 to 4 ms at a time, and then waits for 9. Unheeded, that errs by 4x."""
    chance, left = random.Random(seed), [3]

    def preempted(_, ms):
        left[0] -= ms
        while left[0] < 0:
            left[0], ms = left[0] + chance.uniform(2, 4), ms + 9
        return ms

    _, share = advice_on("unfused_rmsnorm", profile(with_product(19.28), preempted, count=100))
    assert 1 / 1.5 < share / (0.52 / 20) < 1.5


@pytest.mark.parametrize(("factor", "how"), [(1, "compile it with"), (0.5, "the whole model")])
def test_a_chain_is_compiled_alone_only_if_it_outweighs_the_call(factor, how):
    rows = profile(with_product(9.28), lambda _, ms: factor * ms)
    assert how in advice_on("unfused_rmsnorm", rows)[0].action


def test_without_shapes_six_equal_steps_become_one():
    names = ["mm", "pow", "mean", "add", "rsqrt", "mul", "mul"] * 10
    rows = [call(f"aten::{name}", at, at + 1) for at, name in enumerate(names)]
    assert advice_on("unfused_rmsnorm", rows)[1] == pytest.approx(5 / 7)


@pytest.mark.parametrize(("mask", "left"), [("tril", (1024 + 128) / 2048), ("abs", 1)])
def test_fused_attention_keeps_the_arithmetic_that_the_mask_does_not_skip(mask, left):
    """A pass over the scores takes 0.84 ms, so 1.16 ms of the softmax are arithmetic."""
    scores = [1, 1024, 1024]
    step = [
        (mask, 0, [4]),
        ("bmm", 3, [1, 1024, 64], [1, 64, 1024]),
        ("mul", 0.84, scores),
        ("add", 1.26, scores, scores),
        ("_softmax", 2, scores),
        ("bmm", 3, scores, [1, 1024, 64]),
    ]
    _, share = advice_on("unfused_attention", profile(step, count=3))
    assert share == pytest.approx(1 - (6 - 0.84 + 1.16) * left / 10.1, rel=0.01)


@pytest.mark.parametrize(
    ("pattern", "names"),
    [
        # As transformers runs them for Gemma 2, DeBERTa, Gemma and Cohere.
        ("unfused_attention", "bmm mul div tanh mul add copy_ _softmax copy_ bmm"),
        ("unfused_attention", "bmm copy_ bitwise_not masked_fill _softmax bmm"),
        ("unfused_rmsnorm", "copy_ pow mean add rsqrt mul copy_ add mul copy_"),
        ("unfused_layernorm", "mean sub pow mean sub add rsqrt mul mul"),
    ],
)
def test_a_variant_of_a_chain_is_named_whole(pattern, names):
    chain = [(name, 1, TENSOR) for name in names.split()]
    rows = profile([*chain, ("mm", 1, TENSOR, [250, 4])], count=2)
    item, _ = advice_on(pattern, rows)
    assert item.saves_at_most_ns == 2 * len(chain) * 10**6
