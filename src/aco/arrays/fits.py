"""Linear fits whose coefficients cannot be negative, as costs and amounts cannot."""

from itertools import combinations_with_replacement

import numpy as np

from aco.arrays.grouped import Grouped

_ROUNDS = 8
# Errors below this share weigh alike, so that no single point can take all the weight.
_SMALL_ERROR = 0.03
_MOST_ROWS = 4000
# Added to the diagonal, so that sizes which always change together share their cost.
_RIDGE = 1e-12


def fit_non_negative(columns: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Least squares, in which a column whose coefficient would be negative is left out."""
    scales = np.sqrt((columns**2).sum(axis=0))
    coefficients, used = np.zeros(columns.shape[1]), np.flatnonzero(scales > 0)
    while len(used):
        found = np.linalg.lstsq(columns[:, used] / scales[used], values, rcond=1e-9)[0]
        if found.min() >= 0:
            coefficients[used] = found / scales[used]
            break
        used = np.delete(used, found.argmin())
    return coefficients


def fit_costs(sizes: np.ndarray, times: np.ndarray, groups: Grouped | None = None) -> np.ndarray:
    """A fixed cost, then a cost for each unit of each column of `sizes`.

    It minimises the relative errors' absolute sum, so like a median it ignores outliers. With
    `groups`, the result has a row of costs for each group.
    """
    if groups is None:
        return np.asarray(fit_costs(sizes, times, Grouped.whole(len(times)))[0])
    if groups.counts.max(initial=0) > _MOST_ROWS:
        kept = evenly_spaced(groups)
        sizes, times, groups = sizes[kept], times[kept], groups[kept]
    times = np.maximum(times, 1.0)
    if (is_alone := groups.counts < 2).any():
        # One step is all fixed cost. Where names hold ids, nearly all groups are of one step.
        costs = np.zeros((groups.count, 1 + sizes.shape[1]))
        costs[:, 0], kept = groups.sums(times), ~is_alone[groups.codes]
        others = groups[kept].reordered(np.flatnonzero(~is_alone))
        costs[~is_alone] = fit_costs(sizes[kept], times[kept], others)
        return costs
    # A size that never changes cannot be told from the fixed cost.
    varying = (own * (groups.maxima(own) > groups.minima(own))[groups.codes] for own in sizes.T)
    columns = np.array([np.ones(len(times)), *varying])
    fitted, errors, least = times, np.ones(len(times)), groups.minima(times)[groups.codes] / 2
    for _ in range(_ROUNDS):
        scale = 1 / (np.sqrt(errors) * fitted)
        costs = _fit_each(columns * scale, times * scale, groups)
        fitted = np.maximum((columns * costs.T[:, groups.codes]).sum(axis=0), least)
        errors = np.maximum(np.abs(times / fitted - 1), _SMALL_ERROR)
    return costs


def evenly_spaced(groups: Grouped) -> np.ndarray:
    """The rows that `fit_costs` uses: at most `_MOST_ROWS` of each group."""
    strides = np.maximum(-(-groups.counts // _MOST_ROWS), 1)
    counts = -(-groups.counts // strides)
    owners = np.repeat(np.arange(groups.count), counts)
    places = (np.arange(len(owners)) - (np.cumsum(counts) - counts)[owners]) * strides[owners]
    return np.asarray(places if groups.count == 1 else groups.order[groups.bounds[owners] + places])


def _fit_each(columns: np.ndarray, values: np.ndarray, groups: Grouped) -> np.ndarray:
    """As `fit_non_negative`, for every group at once. `columns` has a row for each column."""
    width = len(columns)
    products = np.empty((groups.count, width, width))
    for one, other in combinations_with_replacement(range(width), 2):
        products[:, one, other] = groups.sums(columns[one] * columns[other])
        products[:, other, one] = products[:, one, other]
    targets = np.column_stack([groups.sums(column * values) for column in columns])
    scales = np.sqrt(np.diagonal(products, axis1=1, axis2=2))
    # A column is left out by giving it a factor of 0.
    factors = (scales > 0) / np.where(scales > 0, scales, 1)
    found, unsettled = np.zeros(targets.shape), np.arange(groups.count)
    while len(unsettled):
        own = factors[unsettled]
        normal = products[unsettled] * own[:, :, None] * own[:, None] + _RIDGE * np.eye(width)
        solved = np.linalg.solve(normal, (targets[unsettled] * own)[..., None])[..., 0]
        found[unsettled] = solved * own
        is_negative = solved.min(axis=1) < 0
        unsettled = unsettled[is_negative]
        factors[unsettled, solved[is_negative].argmin(axis=1)] = 0
    return found


def cost_of(sizes: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The time that `fit_costs` expects for each row of sizes. It is at least 1.

    `costs` are those of all the rows, or have a row for each.
    """
    variable = np.einsum("...i,...i", sizes, costs[..., 1:])
    return np.asarray(np.maximum(costs[..., 0] + variable, 1))
