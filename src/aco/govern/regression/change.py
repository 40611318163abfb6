"""The statistical test: have the runs' times changed by more than runs differ anyway?"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from aco.errors import AcoError
from aco.govern.regression.tolerance import TOLERANCE_PCT

Outcome = Literal["regression", "improvement", "pass", "inconclusive"]
Severity = Literal["low", "medium", "high"]
# A value for each run: the base's, then the new side's.
Values = tuple[Sequence[float], Sequence[float]]

WORST_FIRST: tuple[Outcome, ...] = ("regression", "inconclusive", "improvement", "pass")
_REGRESSION, _INCONCLUSIVE, _IMPROVEMENT, _PASS = range(len(WORST_FIRST))
FEWEST_RUNS, FEWEST_IN_HISTORY = 3, 9

# What a change must reach: a one-sided significance level, and a least size in percent. With one or
# two runs an outlier looks like a change, so the bar is higher.
_BAR, _BAR_FOR_A_LONE_RUN = (0.01, 1.0), (0.001, 3.0)
# Runs that agree better than this do so by luck, or because the clock is coarse.
_LEAST_SPREAD = 0.004
# With fewer runs than this, a side that has two speeds looks as if it had one and an outlier.
_RUNS_TO_TELL_AN_ODD_ONE = 5
_ODD_SIGMAS = 3.5


@dataclass(frozen=True)
class Change:
    """The result of the test, for one statistic of one step name."""

    verdict: Outcome
    regression: bool
    severity: Severity | None
    confidence: float
    delta_pct: float
    # The 95% confidence interval. None if there are too few runs to estimate their spread.
    delta_pct_interval: list[float] | None
    # The reason for the verdict, as a sentence.
    reason: str
    tolerance_pct: float
    # The typical run of each side.
    base_ns: int
    new_ns: int


@dataclass(frozen=True)
class _Shift:
    """In logarithms: the base's mean, the new side's difference, and its standard error."""

    base: np.ndarray
    size: np.ndarray
    error: np.ndarray


@dataclass(frozen=True)
class Comparisons:
    """The results of several tests. Each array has an entry for each."""

    shift: _Shift
    # Indexes into WORST_FIRST.
    outcomes: np.ndarray
    confidences: np.ndarray
    delta_pct: np.ndarray
    # The lower ends, then the upper ones. None if there are too few runs.
    intervals: np.ndarray | None


def judge_change(
    base_ns: Sequence[float],
    new_ns: Sequence[float],
    tolerance_pct: float = TOLERANCE_PCT,
    tests: int = 1,
    fast_ns: Values | None = None,
) -> Change:
    """Compare two sides by a t-test on the logarithms of one value for each run.

    `tests` is how many such tests share the false-alarm rate of 1%. `fast_ns` is a low percentile
    of the same runs. Noise only adds time, so that is steadier, and can confirm a change that the
    values themselves show only at the 95% level.
    """
    if not all(len(side) and 0 < min(side) <= sum(side) < np.inf for side in (base_ns, new_ns)):
        raise AcoError("a side has no runs, or a run without a positive time", "Measure it again.")
    fast = fast_ns and [np.array([side]) for side in fast_ns]
    found = compare_runs([np.array([base_ns]), np.array([new_ns])], tolerance_pct, tests, fast)
    verdict = WORST_FIRST[found.outcomes[0]]
    reason = "The runs' own spread does not explain the change."
    if found.intervals is None:
        reason = (
            f"Runs: {len(base_ns)} against {len(new_ns)}. A verdict needs {FEWEST_RUNS} a side, "
            f"or {FEWEST_IN_HISTORY} on one."
        )
    elif verdict == "pass":
        reason = f"A slowdown of more than {tolerance_pct:g}% is ruled out."
    elif verdict == "inconclusive":
        reason = (
            f"The runs differ too much to show a change, or to rule out {tolerance_pct:g}%. "
            "Take more of them, or use --lab."
        )
    interval = None if found.intervals is None else found.intervals[:, 0].tolist()
    base, size, delta_pct = found.shift.base[0], found.shift.size[0], float(found.delta_pct[0])
    typical_ns = np.exp(base), np.exp(base + size)
    confidence = found.confidences[0]
    return change_of(verdict, confidence, reason, delta_pct, interval, tolerance_pct, typical_ns)


def compare_runs(
    values_ns: Sequence[np.ndarray],
    tolerance_pct: float,
    tests: np.ndarray | int,
    fast_ns: Sequence[np.ndarray] | None,
) -> Comparisons:
    """The test of `judge_change`. Each side is a matrix, with a row of runs for each test."""
    shift, (fewer, more) = _shift(values_ns), sorted(side.shape[1] for side in values_ns)
    delta_pct, freedom = _percents(shift.size), fewer + more - 2
    if fewer < FEWEST_RUNS and more < FEWEST_IN_HISTORY:
        outcomes = np.full(len(delta_pct), _INCONCLUSIVE)
        return Comparisons(shift, outcomes, np.zeros(len(delta_pct)), delta_pct, None)
    # Imported late, since that takes longer than the rest of a comparison.
    from scipy.special import stdtr, stdtrit

    reach = stdtrit(freedom, 0.975) * shift.error
    intervals = _percents(np.array([shift.size - reach, shift.size + reach]))
    level, least_pct = _BAR if fewer >= FEWEST_RUNS else _BAR_FOR_A_LONE_RUN
    sigmas = abs(shift.size) / shift.error
    if fast_ns and fewer >= FEWEST_RUNS:
        may_confirm = (abs(shift.size) > reach) & np.hstack(fast_ns).all(axis=1)
        if may_confirm.any():
            fast = _shift([side[may_confirm] for side in fast_ns])
            confirmed = np.sign(shift.size[may_confirm]) * fast.size / fast.error
            sigmas[may_confirm] = np.maximum(sigmas[may_confirm], confirmed)
    chances = stdtr(freedom, -sigmas) * tests
    has_changed = (chances <= level) & (abs(delta_pct) >= least_pct)
    passes = intervals[1] < tolerance_pct
    ruled_out = stdtr(freedom, (np.log1p(tolerance_pct / 100) - shift.size) / shift.error)
    changes = np.where(shift.size > 0, _REGRESSION, _IMPROVEMENT)
    outcomes = np.where(has_changed, changes, np.where(passes, _PASS, _INCONCLUSIVE))
    confidences = np.where(has_changed, 1 - chances, ruled_out * passes)
    return Comparisons(shift, outcomes, confidences, delta_pct, intervals)


def change_of(
    verdict: Outcome,
    confidence: float,
    reason: str,
    delta_pct: float,
    interval: list[float] | None,
    tolerance_pct: float,
    typical_ns: tuple[float, float],
) -> Change:
    return Change(
        verdict=verdict,
        regression=verdict == "regression",
        severity=severity_of(delta_pct) if verdict == "regression" else None,
        confidence=float(confidence),
        delta_pct=delta_pct,
        delta_pct_interval=interval,
        reason=reason,
        tolerance_pct=tolerance_pct,
        base_ns=round(float(typical_ns[0])),
        new_ns=round(float(typical_ns[1])),
    )


def severity_of(delta_pct: float) -> Severity:
    return "high" if delta_pct >= 15 else "medium" if delta_pct >= 5 else "low"


def run_weights(values: Values | Sequence[np.ndarray]) -> list[np.ndarray]:
    """A weight for each run: 1, or less for an outlier, going by the spread of the other runs."""
    sides = [np.log(side) for side in values]
    found, counts = [np.ones(side.shape) for side in sides], [side.shape[-1] for side in sides]
    if min(counts) >= FEWEST_RUNS and max(counts) >= _RUNS_TO_TELL_AN_ODD_ONE:
        distances = [(side - side.mean(axis=-1, keepdims=True)) ** 2 for side in sides]
        squares = sum(own.sum(axis=-1, keepdims=True) for own in distances)
        for distance, weights, count in zip(distances, found, counts, strict=True):
            if count >= _RUNS_TO_TELL_AN_ODD_ONE:
                own = distance * count / (count - 1)
                others = np.maximum(squares - own, 0) / (sum(counts) - 3)
                bound = _ODD_SIGMAS**2 * (others + _LEAST_SPREAD**2)
                weights[:] = bound / np.maximum(own, bound)
    return found


def _shift(values: Sequence[np.ndarray]) -> _Shift:
    centres, squares, inverse_size = [], 0.0, 0.0
    for side, weights in zip(map(np.log, values), run_weights(values), strict=True):
        size = weights.sum(axis=1)
        centres.append((side * weights).sum(axis=1) / size)
        squares += ((side - centres[-1][:, None]) ** 2 * weights).sum(axis=1)
        inverse_size += 1 / size
    variance = squares / max(sum(side.shape[1] for side in values) - 2, 1) + _LEAST_SPREAD**2
    return _Shift(centres[0], centres[1] - centres[0], np.sqrt(variance * inverse_size))


def percent_change(logarithm: float) -> float:
    """Convert the logarithm of a ratio to a change in percent."""
    return float(_percents(np.array(logarithm)))


def _percents(logarithms: np.ndarray) -> np.ndarray:
    # Rounded, so that exactly 5% is not taken for 4.999...
    return np.asarray((100 * np.expm1(logarithms)).round(6) + 0.0)
