import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aco.arrays.intervals import Intervals, LaneIntervals

PAIRS = st.lists(st.tuples(st.integers(0, 40), st.integers(0, 8)), max_size=8)


def built(pairs):
    starts, lengths = np.array(pairs, np.int64).reshape(-1, 2).T
    moments = {moment for start, length in pairs for moment in range(start, start + length)}
    return Intervals.union(starts, starts + lengths), moments


def moments_of(intervals):
    pairs = zip(intervals.starts, intervals.ends, strict=True)
    return [moment for start, end in pairs for moment in range(start, end)]


@given(PAIRS, PAIRS)
def test_intervals_behave_as_sets_of_moments(first, second):
    (a, in_a), (b, in_b) = built(first), built(second)
    assert a.total_ns == len(in_a)
    assert moments_of(a | b) == sorted(in_a | in_b)
    assert moments_of(a & b) == sorted(in_a & in_b)
    assert moments_of(a - b) == sorted(in_a - in_b)
    assert a.covered(b.starts, b.ends).sum() == len(in_a & in_b)
    assert np.flatnonzero(a.at(np.arange(50)) >= 0).tolist() == sorted(in_a)


@pytest.mark.parametrize("unit", [1, 2**56])
def test_each_moment_of_a_lane_goes_to_the_interval_that_started_last(unit):
    random = np.random.default_rng(0)
    for _ in range(100):
        lanes, starts = random.integers(-1, 3, 12), random.permutation(40)[:12]
        ends = starts + random.integers(0, 9, 12)
        flat = LaneIntervals.flattened(lanes, starts * unit, ends * unit)
        pieces = zip(flat.lanes, flat.starts // unit, flat.ends // unit, flat.rows, strict=True)
        found = [((lane, at), row) for lane, *span, row in pieces for at in range(*span)]
        expected = {
            (lanes[row], at): row
            for row in starts.argsort()
            for at in range(starts[row], ends[row])
        }
        assert found == sorted(expected.items())
