from unittest.mock import patch

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from aco.arrays.nesting import Nesting

intervals = st.lists(
    st.tuples(st.integers(0, 2), st.integers(0, 30), st.integers(0, 20)), max_size=30
)


def columns(rows):
    lanes, starts, lengths = np.array(rows, np.int64).reshape(-1, 3).T
    return lanes, starts, starts + lengths


def innermost(rows, candidates):
    """The latest to start, then the shortest, then the last row."""
    return max(candidates, key=lambda row: (rows[row][1], -rows[row][2], row), default=-1)


# With one climb allowed, the search that deep nests need gives the other answers.
either_way = pytest.mark.parametrize("climbs", [32, 1])


@either_way
@given(intervals)
def test_the_parent_is_the_innermost_interval_around_it(climbs, rows):
    lanes, starts, ends = columns(rows)
    expected = [
        innermost(
            rows,
            [
                other
                for other in range(len(rows))
                if lanes[other] == lanes[row]
                and starts[other] <= starts[row]
                and ends[other] >= ends[row]
                and (rows[other] != rows[row] or other < row)
            ],
        )
        for row in range(len(rows))
    ]
    with patch("aco.arrays.nesting._MOST_CLIMBS", climbs):
        assert Nesting([lanes], starts, ends).parents.tolist() == expected


@either_way
@given(intervals, intervals)
def test_a_moment_falls_in_the_innermost_interval_of_its_own_lane(climbs, rows, asked):
    lanes, starts, ends = columns(rows)
    asked_lanes, moments, _ = columns(asked)
    expected = [
        innermost(rows, np.flatnonzero((lanes == lane) & (starts <= at) & (at <= ends)))
        for lane, at, _ in asked
    ]
    with patch("aco.arrays.nesting._MOST_CLIMBS", climbs):
        found = Nesting([lanes], starts, ends).innermost([asked_lanes], moments)
    assert found.tolist() == expected


def test_the_kernels_of_one_graph_launch_do_not_take_quadratic_time():
    """Each is pending from the one launch to its own end, so they nest as deep as they are many."""
    count, reads = 10_000, []

    class CountingReads(np.ndarray):
        def __getitem__(self, index):
            found = np.asarray(self)[index]
            reads.append(found.size)
            return found

    ends = 10 * np.arange(1, count + 1)
    nesting = Nesting([], np.zeros(count, np.int64), ends.view(CountingReads))
    assert nesting.innermost([], ends - 5).tolist() == list(range(count))
    assert count < sum(reads) < 100 * count
