"""Attention over a paged cache and mixtures of experts, against counts of pairs and of choices."""

import json
import random

import pytest
from support.device_traces import call, summary_of
from support.scheduling import steps, timed
from support.twins import operator

from aco.analyze.twin.paged_costs import EXPERTS, PAGED
from aco.analyze.twin.pass_lengths import Lengths
from aco.analyze.twin.tensors import cost_or_reason
from aco.analyze.twin.torch_calls import Call

# The new tokens and all the tokens of each sequence.
SEQUENCES = [(5, 8), (1, 9), (3, 3)]
ANNOTATION = "execute_9_context_2(sq8sk11sqsq34sqsk49)_generation_1(sq1sk9sqsq1sqsk9)"
SUMS = {"tokens": 9, "context_tokens": 20, "query_pairs": 35, "query_key_pairs": 58}
# Four heads of queries share two of keys, each of 16 elements. The batch is padded to 12.
TENSORS = [12, 4, 16], [12, 2, 16], [12, 2, 16]
CAUSAL = [4], [4], [20], "5", "9", "0.", "0.25", "0.", "False", "True", "-1"
ATTENTION = operator("aiter::mha_batch_prefill", 1, 2, *TENSORS, *CAUSAL)
STATED = {
    "spans": {"spans": [call(ANNOTATION, 0, 3)]},
    "steps": {
        "steps": steps((0, 3)),
        "attributes": [timed(0, 0, step_id=1, key=key, int_value=SUMS[key]) for key in SUMS],
    },
}


def roofline_of(*operators, **tables):
    return summary_of(
        operators=[operator("aten::relu", 8, 8.1, [4]), *operators], **tables
    ).roofline


@pytest.mark.parametrize("where", STATED)
def test_attention_takes_its_lengths_from_the_pass_around_it(where):
    found = roofline_of(ATTENTION, ATTENTION | call(ATTENTION["name"], 5, 6), **STATED[where])
    seen = sum(keys - back for queries, keys in SEQUENCES for back in range(queries))
    own = found.operators[0]
    assert (own.calls, own.bytes) == (1, 2 * (2 * 9 * 4 * 16 + 2 * 20 * 2 * 16))
    assert own.flops_per_s * own.total_ns / 1e9 == pytest.approx(seen * 4 * 2 * 2 * 16)
    assert "lengths are not in the trace" in found.unmodelled[0].reason


def test_attention_whose_window_and_cache_are_hidden_has_no_cost():
    hidden = operator("vllm::unified_attention_with_output", 1, 2, *TENSORS)
    assert "sliding window" in roofline_of(hidden, **STATED["spans"]).unmodelled[0].reason


@pytest.mark.parametrize(("sequences", "flops"), [(1, 100 * 4 * 2 * 2 * 16), (2, 0)])
def test_the_longest_sequence_tells_the_work_only_if_it_is_alone(sequences, flops):
    query, caches = [sequences, 4, 16], ([50, 2, 2, 8, 8], [50, 2, 16, 8])
    arguments = query, query, *caches, "2", "0.25", [sequences, 13], [sequences], "8", "100"
    assert roofline_of(operator("_C::paged_attention_v1", 1, 2, *arguments)).flops == flops


@pytest.mark.parametrize("tokens", [1, 6, 200])
def test_experts_read_the_weights_that_even_routing_would(tokens):
    weights, choices = ([16, 2 * 48, 32], [16, 32, 48]), [tokens, 2]
    rows = operator("vllm::fused_experts", 1, 2, [tokens, 32], *weights, choices, choices)
    own, chance = roofline_of(rows).operators[0], random.Random(0)
    used = sum(
        len({expert for _ in range(tokens) for expert in chance.sample(range(16), 2)})
        for _ in range(100)
    )
    assert own.flops == tokens * 2 * 3 * (2 * 32 * 48)
    assert own.bytes == pytest.approx(2 * (2 * tokens * 32 + used / 100 * 3 * 32 * 48), rel=0.03)


def test_a_rank_with_a_quarter_of_the_experts_does_a_quarter_of_the_work():
    shapes = [8, 32], [4, 96, 32], [4, 32, 48], [8, 2], [8, 2], [16]
    types = ["c10::BFloat16"] * 3 + ["float", "int", "int"]
    rows = operator("vllm::fused_experts", 1, 2, *shapes) | {"input_types": json.dumps(types)}
    assert roofline_of(rows).flops == 8 * 2 * 3 * (2 * 32 * 48) // 4


def test_a_grouped_product_multiplies_each_row_by_one_expert():
    rows = operator("aten::_grouped_mm", 1, 2, [24, 32], [8, 32, 64], [8])
    assert roofline_of(rows).flops == 2 * 24 * 32 * 64


@pytest.mark.parametrize("name", [*PAGED, *EXPERTS])
def test_any_arguments_give_a_cost_or_a_reason(name):
    chance = random.Random(0)

    def argument():
        shape = chance.choices([0, 1, 2, 2, 4, 2**30], k=chance.randint(0, 4))
        return shape if chance.random() < 0.7 else chance.choice(["", "True", "-1", "2"])

    for _ in range(100):
        row = operator(name, 0, 1, *(argument() for _ in range(chance.randint(1, 16))))
        lengths = chance.choice([None, Lengths(*chance.choices(range(4), k=4))])
        called = Call(row["input_shapes"], row["input_types"], None, row["input_values"], lengths)
        cost = cost_or_reason((PAGED | EXPERTS)[name], called)
        assert isinstance(cost, str) or (cost.bytes >= 0 and 0 < cost.executed_share <= 1)
