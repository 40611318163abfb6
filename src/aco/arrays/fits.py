"""Linear fits whose coefficients cannot be negative, as costs and amounts cannot."""

import numpy as np

_ROUNDS = 8
# Errors below this share weigh alike, so that no single point can take all the weight.
_SMALL_ERROR = 0.03
_MOST_ROWS = 4000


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


def fit_costs(sizes: np.ndarray, times: np.ndarray) -> np.ndarray:
    """A fixed cost, then a cost for each unit of each column of `sizes`.

    It minimises the relative errors' absolute sum, so like a median it ignores outliers.
    """
    kept = slice(None, None, -(-len(times) // _MOST_ROWS))
    times = np.maximum(times[kept], 1.0)
    columns = np.column_stack([np.ones(len(times)), sizes[kept]])
    # A size that never changes cannot be told from the fixed cost.
    columns[:, 1:] *= np.ptp(columns[:, 1:], axis=0) > 0
    fitted, errors = times, np.ones(len(times))
    for _ in range(_ROUNDS):
        scale = 1 / (np.sqrt(errors) * fitted)
        costs = fit_non_negative(columns * scale[:, None], times * scale)
        fitted = np.maximum(columns @ costs, times.min() / 2)
        errors = np.maximum(np.abs(times / fitted - 1), _SMALL_ERROR)
    return costs


def cost_of(sizes: np.ndarray, costs: np.ndarray) -> np.ndarray:
    """The time that `fit_costs` expects for each row of sizes. It is at least 1."""
    return np.asarray(np.maximum(costs[0] + sizes @ costs[1:], 1))
