"""Joins recorded and estimated losses into one ledger, for the session or for single steps."""

from collections.abc import Iterable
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
from aco.arrays.intervals import LaneIntervals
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
        rows = np.flatnonzero(kept) if kept.dtype == bool else kept
        return Entries(*(column[rows] for column in vars(self).values()))

    @classmethod
    def joined(cls, parts: Iterable["Entries"]) -> "Entries":
        return cls(*map(np.concatenate, zip(*(vars(own).values() for own in parts), strict=True)))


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

    @cached_property
    def answers(self) -> LaneIntervals:
        """The moments at which each thread woke one that has steps."""
        sleeps = self.sleeps
        is_served = self.work.has_steps[sleeps.intervals.lanes] & (sleeps.wakers >= 0)
        return LaneIntervals.of_moments(sleeps.wakers[is_served], sleeps.intervals.ends[is_served])

    def of_session(self) -> Entries:
        """The entries of all steps. Estimates are summed for each thread, not split by step."""
        totals, count = self.evidence.totals, len(self.evidence.threads)
        amounts = np.array([sums(totals.lanes, row, count) for row in self.estimates.amounts_ns])
        return self._entries(np.arange(len(self.charges.causes)), [_of_threads(amounts)], False)

    def of_steps(self, steps: np.ndarray, with_helpers: bool = False) -> Entries:
        """The entries of the steps in these rows, with their share of the estimates.

        `with_helpers` adds the threads that may work for the steps, though nothing shows it.
        """
        estimated = (_estimated(*own) for own in self.shares.of_steps(steps, with_helpers))
        return self._entries(self._charged_to(steps), estimated, with_helpers)

    def summed_over(self, steps: np.ndarray) -> Entries:
        """As `of_steps`, with the estimates summed for each thread. There may be any number."""
        amounts = np.zeros((len(Cause), len(self.evidence.threads)), np.int64)
        for own in (_estimated(*pairs) for pairs in self.shares.of_steps(steps, False)):
            np.add.at(
                amounts.reshape(-1), own.causes * amounts.shape[1] + own.threads, own.amounts_ns
            )
        return self._entries(self._charged_to(steps), [_of_threads(amounts)], False)

    def _charged_to(self, steps: np.ndarray) -> np.ndarray:
        is_wanted = np.zeros(len(self.evidence.steps), bool)
        is_wanted[steps] = True
        return np.flatnonzero(is_wanted[self.charges.intervals.rows])

    def _entries(
        self, charged: np.ndarray, estimated: Iterable[Entries], with_helpers: bool
    ) -> Entries:
        """Join the chosen charges with the estimates."""
        intervals, causes = self.charges.intervals, self.charges.causes[charged]
        lanes, steps = intervals.lanes[charged], intervals.rows[charged]
        recorded = Entries(
            lanes, steps, causes.astype(np.int64), self._amounts_ns[charged], charged
        )
        entries = Entries.joined([recorded, *estimated])
        # A worker's sleep is idleness, so only the sleep of a step's own thread is kept.
        kept = (entries.causes != Cause.WAITING) | self.work.has_steps[entries.threads]
        return entries[kept & (with_helpers | ~self.work.may_help[entries.threads])]

    @cached_property
    def _amounts_ns(self) -> np.ndarray:
        """The length of each charge, less any estimated losses during a collection.

        Those losses have entries of their own, and would otherwise be counted twice.
        """
        intervals, estimates = self.charges.intervals, self.estimates
        amounts_ns = intervals.lengths
        is_pause = self.charges.is_collecting
        pauses, totals = intervals[is_pause], self.evidence.totals.flat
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
                "step_id": self.evidence.steps.table["step_id"].take(lost.rows).cast(pa.int64()),
            }
        )


def _estimated(threads: np.ndarray, steps: np.ndarray, amounts_ns: np.ndarray) -> Entries:
    """`amounts_ns` has a row for each cause, and a column for each of the threads and steps."""
    causes, columns = np.nonzero(amounts_ns >= 1)
    whole_ns = np.rint(amounts_ns[causes, columns]).astype(np.int64)
    return Entries(threads[columns], steps[columns], causes, whole_ns, np.full(len(causes), -1))


def _of_threads(amounts_ns: np.ndarray) -> Entries:
    count = amounts_ns.shape[1]
    return _estimated(np.arange(count), np.full(count, -1), amounts_ns)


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
