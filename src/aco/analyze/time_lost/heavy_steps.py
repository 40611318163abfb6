"""Steps that did far more work than usual, and the losses that came with that work."""

from dataclasses import dataclass

import numpy as np

from aco.analyze.time_lost.accounts import Accounts
from aco.analyze.time_lost.causes import LOSSES, Cause
from aco.analyze.time_lost.extra_time import split_extra_time
from aco.analyze.time_lost.spending import Spending, middle_steps, spending_of
from aco.arrays.grouped import Grouped
from aco.arrays.integers import batches

_HEAVY_RATIO = 2
# Steps are compared in batches, of about this many steps times the threads that may work for each.
_BATCH_SIZE, _LEAST_BATCH = 1 << 16, 1 << 10


@dataclass(frozen=True)
class HeavySteps:
    """Steps that took, and ran for, at least twice as long as usual."""

    rows: np.ndarray
    # The time of their extra work, including the waits that it brought with it.
    extra_ns: int
    # Those waits, by cause.
    lost_ns: dict[str, int]


NO_HEAVY_STEPS = HeavySteps(np.arange(0), 0, {})


def find_heavy_steps(accounts: Accounts, among: np.ndarray | slice) -> HeavySteps:
    """Compare the steps in `among` with the median step of their name in the whole session."""
    steps = accounts.evidence.steps
    names, lengths, is_long = steps.names, steps.lengths, np.zeros(len(steps), bool)
    is_long[among] = True
    for own in batches(len(steps)):
        is_long[own] &= lengths[own] > _HEAVY_RATIO * steps.median_lengths[names.codes[own]]
    if len(slow := np.flatnonzero(is_long)) == 0:
        return NO_HEAVY_STEPS
    long_names = np.flatnonzero(names[slow].counts).tolist()
    middles = np.concatenate(
        [middle_steps(own, lengths[own]) for own in map(names.rows, long_names)]
    )
    usual = _mean_of_each(_spending(accounts, middles), names[middles])
    helpers = int(np.count_nonzero(~accounts.work.is_declared))
    heavy, extra_ns, with_work_ns = [], 0.0, np.zeros(len(Cause))
    for own in batches(len(slow), max(_BATCH_SIZE // (1 + helpers), _LEAST_BATCH)):
        spent = _spending(accounts, rows := slow[own])
        extra = split_extra_time(spent, usual[names.codes[rows]])
        is_heavy = (
            spent.is_sampled
            & (extra.caused_ns.argmax(axis=0) == Cause.RUNNING)
            & (extra.slow_ns[Cause.RUNNING] >= _HEAVY_RATIO * extra.usual_ns[Cause.RUNNING])
        )
        heavy.append(rows[is_heavy])
        extra_ns += extra.caused_ns[Cause.RUNNING, is_heavy].sum()
        with_work_ns += extra.with_work_ns[:, is_heavy].sum(axis=1)
    lost_ns = {cause.key: round(with_work_ns[cause]) for cause in LOSSES}
    return HeavySteps(
        rows=np.concatenate(heavy),
        extra_ns=round(extra_ns),
        lost_ns={cause: time_ns for cause, time_ns in lost_ns.items() if time_ns},
    )


def _spending(accounts: Accounts, rows: np.ndarray) -> Spending:
    return spending_of(accounts, accounts.of_steps(rows, with_helpers=True), rows)


def _mean_of_each(spent: Spending, names: Grouped) -> Spending:
    """The mean step of each name."""

    def means(table: np.ndarray) -> np.ndarray:
        return np.asarray(np.apply_along_axis(names.sums, -1, table) / np.maximum(names.counts, 1))

    return Spending(*map(means, vars(spent).values()))
