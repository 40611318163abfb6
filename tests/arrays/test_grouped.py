"""Statistics of all groups at once, against numpy's for each group alone."""

import numpy as np
import pytest

from aco.arrays.fits import cost_of, fit_costs
from aco.arrays.grouped import Grouped
from aco.arrays.trees import depths, roots


@pytest.mark.parametrize("count", [1, 3, 300])
def test_each_group_s_statistics_are_numpy_s(count):
    draw = np.random.default_rng(count)
    codes, values = draw.integers(0, count, 900), draw.integers(-50, 10**12, 900)
    grouped = Grouped(codes, count)
    ranked = grouped.ranked(values)
    found = [ranked.percentiles(99), grouped.medians(values), ranked.deviations()]
    found += [grouped.sums(values), grouped.minima(values), grouped.maxima(values)]
    for group, own in enumerate(grouped.split(values)):
        assert own.tolist() == values[codes == group].tolist()
        if len(own) == 0:
            assert [column[group] for column in found[:4]] == [0] * 4
            continue
        expected = [np.percentile(own, 99), np.median(own), np.median(abs(own - np.median(own)))]
        assert [column[group] for column in found] == [*expected, sum(own), min(own), max(own)]


def test_rows_share_a_group_only_if_all_their_keys_match():
    grouped = Grouped.of(np.array([7, 7, 2, 7]), np.zeros(4), np.array([0.5, 1, 0.5, 0.5]))
    assert (grouped.codes.tolist(), grouped.count) == ([0, 1, 2, 0], 3)


def test_weighted_percentiles_stay_within_their_group():
    grouped = Grouped(np.array([1, 0, 1, 0]), 2)
    values, weights = np.array([300.0, 20, 100, 10]), np.array([1.0, 1, 3, 1])
    found = grouped.weighted_percentiles(values, weights, 1, 50, 99)
    assert np.array(found).T.tolist() == [[10, 15, 20], [100, 150, 300]]


def test_each_group_gets_its_own_costs_and_none_is_negative():
    draw = np.random.default_rng(0)
    codes = draw.permutation(np.repeat([0, 1, 2], [9000, 20, 20]))
    sizes = draw.integers(1, 100, (len(codes), 2)).astype(float)
    true = np.array([[500, 3, 7], [40, 0, 11], [9000, -20, -5]])
    costs = fit_costs(sizes, cost_of(sizes, true[codes]), Grouped(codes, 3))
    assert costs[:2] == pytest.approx(true[:2], abs=1e-4)
    assert costs[2, 1:].tolist() == [0, 0]


def test_depths_and_roots_of_a_long_chain_a_bush_and_a_circle():
    chain = np.append(np.arange(1, 100_000), -1)
    assert depths(chain).tolist() == list(range(99_999, -1, -1))
    assert set(roots(chain)) == {99_999}
    parents = np.array([-1, 0, 0, 2, 5, 4, 5, 7, -1])
    assert depths(parents).tolist() == [0, 1, 1, 2, -1, -1, -1, -1, 0]
    assert roots(parents).tolist() == [0, 0, 0, 0, -1, -1, -1, -1, 8]
