"""Learns what a step usually costs from its sizes, such as its numbers of tokens."""

from itertools import combinations

import numpy as np

# A usual cost or wait is this quantile, so a fault may last for most of a session and still show.
QUANTILE = 0.3
_MOST_ROWS = 2000
_ROUNDS = 25


def fit_costs(sizes: np.ndarray, times_ns: np.ndarray) -> np.ndarray:
    """A cost for each column of `sizes`, none negative, by quantile regression.

    The sum of a row's sizes times these costs is its usual time.
    """
    if len(times_ns) == 0:
        return np.zeros(sizes.shape[1])
    every = -(-len(times_ns) // _MOST_ROWS)
    scales = np.maximum(sizes.max(axis=0), 1)
    sizes, times = sizes[::every] / scales, np.maximum(times_ns[::every], 1).astype(float)
    # Starting from relative errors keeps one stalled step from setting the first guess.
    weights = 1 / times**2
    for _ in range(_ROUNDS):
        costs = _least_squares(sizes, times, weights)
        errors = times - sizes @ costs
        weights = np.where(errors > 0, QUANTILE, 1 - QUANTILE)
        weights /= np.maximum(np.abs(errors), 0.005 * times)
    return np.asarray(costs / scales)


def _least_squares(sizes: np.ndarray, times: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """The best weighted fit with no negative cost. Of equal fits, the earliest columns win.

    With so few columns every subset can be tried, in less time than importing scipy takes.
    """
    count = sizes.shape[1]
    gram, targets = sizes.T @ (sizes * weights[:, None]), sizes.T @ (times * weights)
    best, best_gain = np.zeros(count), 0.0
    for used in (list(own) for n in range(count) for own in combinations(range(count), n + 1)):
        try:
            costs = np.linalg.solve(gram[used][:, used], targets[used])
        except np.linalg.LinAlgError:
            continue
        gain = 2 * costs @ targets[used] - costs @ gram[used][:, used] @ costs
        if costs.min() >= 0 and gain > best_gain * (1 + 1e-9):
            best, best_gain = np.zeros(count), gain
            best[used] = costs
    return best


def usual_of(values: np.ndarray, quantile: float = 0.5) -> float:
    """The median, or another quantile, as one of the values. 0 if there are none."""
    return float(np.quantile(values, quantile, method="lower")) if len(values) else 0.0
