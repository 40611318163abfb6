"""A leak is steady growth. A warm-up, a plateau and memory that comes and goes are none."""

import numpy as np
import pytest
from support.scheduling import bundle_of, sample, timed

from aco.analyze.memory import find_growth

MB = 10**6
TIMES_MS = np.arange(100, 20_001, 100)


def growth_of(sizes_mb, steps=()):
    sizes = (200 + sizes_mb + np.random.default_rng(1).normal(0, 0.05, len(TIMES_MS))) * MB
    pairs = zip(TIMES_MS.tolist(), sizes.astype(int).tolist(), strict=True)
    samples = [sample(end - 100, end, rss_bytes=size) for end, size in pairs]
    return find_growth(bundle_of(system_events=samples, steps=list(steps)))


def test_a_leak_has_its_rate_and_the_step_that_it_follows():
    random = np.random.default_rng(0)
    uploads, searches = (np.sort(random.uniform(0, 15_000, count)) for count in (300, 1500))
    steps = [timed(at, at + 1, name="upload") for at in uploads.tolist()]
    steps += [timed(at, at + 1, name="search") for at in searches.tolist()]
    warm_up = np.minimum(TIMES_MS, 1000) * 0.3
    # The traffic stops before the session does.
    [growth] = growth_of(warm_up + 0.5 * np.searchsorted(uploads, TIMES_MS), steps)
    assert growth.bytes_per_s == pytest.approx(10 * MB, rel=0.1)
    assert [(own.name, own.bytes_per_step) for own in growth.steps] == [
        ("upload", pytest.approx(0.5 * MB, rel=0.05))
    ]


def test_a_leak_shows_under_memory_that_comes_and_goes():
    [growth] = growth_of(TIMES_MS * 0.01 + TIMES_MS % 700 * 0.05)
    assert (growth.bytes_per_s, growth.steps) == (pytest.approx(10 * MB, rel=0.1), [])


@pytest.mark.parametrize("start_ms", [8000, 10_000, 13_000])
def test_a_leak_may_begin_late(start_ms):
    [growth] = growth_of(np.maximum(TIMES_MS - start_ms, 0) * 0.01)
    assert growth.bytes_per_s == pytest.approx(10 * MB, rel=0.15)


@pytest.mark.parametrize(
    "sizes_mb",
    [
        np.minimum(TIMES_MS, 14_000) * 0.05,
        500 * (1 - np.exp(-TIMES_MS / 6000)),
        300.0 * (TIMES_MS > 12_000),
        TIMES_MS % 3000 * 0.1,
        TIMES_MS % 10_100 * 0.1,
    ],
    ids=["plateau", "filling cache", "one allocation", "sawtooth", "two long teeth"],
)
def test_growth_that_ends_is_no_leak(sizes_mb):
    assert growth_of(sizes_mb) == []
