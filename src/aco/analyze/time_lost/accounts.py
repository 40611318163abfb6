"""Joins recorded and estimated losses into one ledger, for the session or for single steps."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from aco.analyze.time_lost.causes import Cause
from aco.analyze.time_lost.charges import Charges, find_charges
from aco.analyze.time_lost.estimates import Estimates, estimate, find_unplaced
from aco.analyze.time_lost.evidence import Evidence, read_evidence
from aco.analyze.time_lost.sampled_code import loop_delays_ns
from aco.analyze.time_lost.shares import Shares
from aco.analyze.time_lost.sleeps import Sleeps, find_sleeps
from aco.analyze.time_lost.throttling import find_throttling
from aco.analyze.time_lost.work import ThreadWork, find_work
from aco.arrays.columns import ratio, sums
from aco.store.bundle import Bundle


@dataclass(frozen=True)
class Entries:
    """Rows of the ledger. Each is an amount of time that one thread spent on one cause."""

    threads: np.ndarray
    # The step's row, or -1 for an estimate that covers all steps.
    steps: np.ndarray
    causes: np.ndarray
    amounts_ns: np.ndarray
    # The index in `Charges`, or -1 for an estimate.
    charges: np.ndarray

    def __getitem__(self, kept: np.ndarray) -> "Entries":
        return Entries(*(column[kept] for column in vars(self).values()))


@dataclass(frozen=True)
class Accounts:
    """The results of every stage of the analysis, from which entries are made on request."""

    evidence: Evidence
    sleeps: Sleeps
    work: ThreadWork
    charges: Charges
    estimates: Estimates
    shares: Shares

    @cached_property
    def loop_delays_ns(self) -> np.ndarray:
        """Each step's wait for its event loop. It is no entry, since the thread lost nothing."""
        return loop_delays_ns(self.evidence)

    def of_session(self) -> Entries:
        """The entries of all steps. Estimates are summed for each thread, not split by step."""
        totals = self.evidence.totals
        count = len(self.evidence.threads)
        amounts = np.array([sums(totals.lanes, row, count) for row in self.estimates.amounts_ns])
        entries = self._entries(
            np.arange(len(self.charges.causes)), np.arange(count), np.full(count, -1), amounts
        )
        return entries[~self.work.may_help[entries.threads]]

    def of_steps(self, steps: np.ndarray, with_helpers: bool = False) -> Entries:
        """The entries of the steps in these rows, with their share of the estimates.

        `with_helpers` adds the threads that may work for the steps, though nothing shows it.
        """
        charged = np.flatnonzero(np.isin(self.charges.intervals.rows, steps))
        entries = self._entries(charged, *self.shares.of_steps(steps, with_helpers))
        return entries if with_helpers else entries[~self.work.may_help[entries.threads]]

    def _entries(
        self, charged: np.ndarray, threads: np.ndarray, steps: np.ndarray, estimated: np.ndarray
    ) -> Entries:
        """Join the chosen charges with `estimated`, which has a row for each cause.

        Its columns belong to the pairs of `threads` and `steps`.
        """
        intervals = self.charges.intervals[charged]
        causes, columns = np.nonzero(estimated >= 1)
        entries = Entries(
            threads=np.concatenate([intervals.lanes, threads[columns]]),
            steps=np.concatenate([intervals.rows, steps[columns]]),
            causes=np.concatenate([self.charges.causes[charged], causes]),
            amounts_ns=np.concatenate(
                [self._amounts_ns(charged), np.rint(estimated[causes, columns]).astype(np.int64)]
            ),
            charges=np.concatenate([charged, np.full(len(causes), -1)]),
        )
        # A worker's sleep is idleness, so only the sleep of a step's own thread is kept.
        return entries[(entries.causes != Cause.WAITING) | self.work.has_steps[entries.threads]]

    def _amounts_ns(self, charged: np.ndarray) -> np.ndarray:
        """The length of each chosen charge, less any estimated losses during a collection.

        Those losses have entries of their own, and would otherwise be counted twice.
        """
        intervals, estimates = self.charges.intervals[charged], self.estimates
        amounts_ns = intervals.lengths
        is_pause = self.charges.is_collecting[charged]
        pauses, totals = intervals[is_pause], self.evidence.totals.flattened()
        # A thread that collects is running, so estimated sleeps get no share of that time.
        asleep_ns = estimates.amounts_ns[[Cause.WAITING, Cause.IO_WAIT, Cause.BLOCKED]].sum(axis=0)
        lost_ns = estimates.amounts_ns.sum(axis=0) - estimates.amounts_ns[Cause.RUNNING]
        shares = ratio(lost_ns - asleep_ns, estimates.free_ns - asleep_ns)
        taken_ns = totals.covered(pauses.lanes, pauses.starts, pauses.ends, shares[totals.rows])
        amounts_ns[is_pause] -= np.clip(np.rint(taken_ns).astype(np.int64), 0, pauses.lengths)
        return amounts_ns

    def lost_intervals(self) -> pa.Table:
        """The recorded losses as a table, sorted by thread and time, without overlaps.

        Its columns are `pid`, `tid`, `start_ns`, `end_ns`, `cause` and `step_id`. Estimated losses
        are left out, since it is not known when they happened.
        """
        is_lost = self.charges.causes != Cause.WAITING
        is_lost &= ~self.work.may_help[self.charges.intervals.lanes]
        lost, threads = self.charges.intervals[is_lost], self.evidence.threads
        keys = [cause.key for cause in Cause]
        return pa.table(
            {
                "pid": threads.pids[lost.lanes],
                "tid": threads.tids[lost.lanes],
                "start_ns": lost.starts,
                "end_ns": lost.ends,
                "cause": pa.DictionaryArray.from_arrays(self.charges.causes[is_lost], keys),
                "step_id": self.evidence.steps.table["step_id"].take(lost.rows),
            }
        )


def open_accounts(bundle: Bundle) -> Accounts | None:
    """Run the analysis. Returns None without steps, or without any record of what delayed them."""
    evidence = read_evidence(bundle)
    if evidence is None:
        return None
    sleeps = find_sleeps(evidence)
    work = find_work(evidence, sleeps)
    unplaced = find_unplaced(evidence)
    throttling = find_throttling(evidence, unplaced.queue_ns)
    charges = find_charges(bundle, evidence, sleeps, work, throttling)
    estimates = estimate(evidence, work, charges, unplaced, throttling)
    return Accounts(evidence, sleeps, work, charges, estimates, Shares(evidence, work, estimates))
