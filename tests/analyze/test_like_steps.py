"""A slow step is one that is slow for its phase and size, and says which attribute stood out."""

import numpy as np
import pyarrow as pa
import pytest
from support.sampled_stacks import PREDICT, Sampled
from support.scheduling import MS, summary_of, timed, totals

from aco.analyze.like_steps import read_sizes
from aco.present.words.code import standing_out
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.metadata import Metadata


def slowest(steps):
    """`steps` are pairs of milliseconds and attributes. `yields` is a count for `t.token()`."""
    session, now, tokens = Sampled(), 0, []
    for length, attributes in steps:
        own = dict(attributes)
        count = own.pop("yields", None)
        step_id = session.step(now, now + length, **own)
        tokens += [timed(now, now, step_id=step_id, count=count)] * bool(count)
        now += length
    session.samples(0, 2, PREDICT, 1)
    found = summary_of(**session.tables, tokens=tokens, thread_events=[totals(0, now, cpu_ms=now)])
    return found.forensics.slowest_steps


def test_an_ordinary_prefill_is_not_slow_but_a_slow_decode_is():
    decodes = [(5 + batch, {"phase": "decode", "batch_size": batch}) for batch in range(1, 13)] * 9
    prefills = [
        (size / 4, {"phase": "prefill", "tokens": size}) for size in (90, 200, 260, 400, 3000)
    ]
    [step] = slowest([*decodes, *prefills, (15, {"phase": "decode", "batch_size": 1})])
    assert (step.duration_ns, step.median_ns) == (15 * MS, pytest.approx(6 * MS, rel=0.02))


@pytest.mark.parametrize("key", ["output_tokens", "yields"])
def test_a_long_answer_is_not_slow(key):
    counts = [*np.random.default_rng(0).integers(5, 60, 80).tolist(), 2000]
    [step] = slowest([*((3 + 2 * count, {key: count}) for count in counts), (150, {key: 20})])
    assert (step.median_ns, step.standing_out) == (pytest.approx(43 * MS, rel=0.02), [])


def test_steps_without_an_id_do_not_get_the_tokens_of_unknown_steps():
    tokens = pa.table({"step_id": [1, 9], "count": [2, 500]})
    bundle = Bundle(None, Metadata("tokens", "recording"), {"tokens": tokens})
    sizes = read_sizes(bundle, conform("steps", pa.table({"step_id": [1, None, None]})))
    assert (sizes.keys, sizes.values.tolist()) == (["output_tokens"], [[2], [0], [0]])


def usual_steps():
    random = np.random.default_rng(0)
    return [
        (
            7,
            {"items": int(random.integers(60, 73)), "request_id": f"{number:x}", "order": number}
            | {"salt": int(random.integers(2**62)), "token": f"t{number}", "retried": False}
            | {"tier": "free" if number % 20 == 0 else "paid", "bytes": 1000 + number},
        )
        for number in range(100)
    ]


@pytest.mark.parametrize(
    ("own", "expected"),
    [
        ({"items": 2175}, "Stood out: `items` 2,175 against 66."),
        ({"bytes": 90_000}, "Stood out: `bytes` 90,000 against 1,049."),
        ({"retried": True}, "Stood out: `retried` true against false."),
        ({"tier": "trial"}, "Stood out: `tier` trial against paid."),
        ({"fallback": "cpu"}, "Stood out: `fallback` cpu."),
        # Other steps with this value were not slow.
        ({"tier": "free"}, ""),
        ({"session_id": "9f2"}, ""),
    ],
)
def test_the_attribute_that_stood_out_is_named_and_no_id_is(own, expected):
    ids = {"request_id": "7f3", "order": 100, "salt": 2**62 - 1, "token": "new"}
    [step] = slowest([*usual_steps(), (840, usual_steps()[1][1] | ids | own)])
    assert standing_out(step) == expected


def test_a_tenant_whose_steps_are_slow_stands_out_among_many():
    steps = [(7, {"tenant_id": number % 30}) for number in range(120)]
    assert standing_out(slowest([*steps, *[(90, {"tenant_id": 4021})] * 4])[0]) == (
        "Stood out: `tenant_id` 4021."
    )
