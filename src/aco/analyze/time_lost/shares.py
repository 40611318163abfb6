"""Each step's share of what is known only as a thread's total over an interval.

Up to the median length of its name, a step gets what the thread's steps usually consist of. What
the interval holds beyond that, whether CPU time, sleep or a loss, goes to the steps that took
longer. So a step that did more work gets the CPU time, and one that was held up gets the wait.
"""

from collections.abc import Iterator
from functools import cached_property, partial

import numpy as np

from aco.analyze.time_lost.causes import Cause
from aco.analyze.time_lost.estimates import Estimates
from aco.analyze.time_lost.evidence import Evidence, is_text
from aco.analyze.time_lost.work import ThreadWork
from aco.arrays import lane_parts
from aco.arrays.columns import ratio, sums
from aco.arrays.ids import IdIndex
from aco.arrays.integers import batches
from aco.arrays.intervals import LaneIntervals

# A possible helper is ignored in an interval in which it was active for less than this share.
_LEAST_HELP_SHARE = 0.05
_PAIRS_A_BATCH = 1 << 15


class Shares:
    def __init__(self, evidence: Evidence, work: ThreadWork, estimates: Estimates) -> None:
        self._evidence, self._work, self._estimates = evidence, work, estimates

    def of_steps(
        self, steps: np.ndarray, with_helpers: bool
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Gives threads, steps and amounts, in batches.

        The amounts have a row for each cause and a column for each pair of a thread and a step.
        """
        totals, work, estimates = self._evidence.totals, self._work, self._estimates
        active_ns = estimates.free_ns - estimates.amounts_ns[Cause.WAITING]
        helps = with_helpers & (active_ns >= _LEAST_HELP_SHARE * estimates.free_ns)
        ends = np.where(helps | ~work.may_help[totals.lanes], totals.ends, totals.starts)
        for asked in work.owners.of_steps(steps):
            near = lane_parts.near(asked, totals.starts, ends)
            rows, parts = asked.within(
                work.lanes[totals.lanes[near]], totals.starts[near], ends[near]
            )
            for own in batches(len(rows), _PAIRS_A_BATCH):
                yield self._of_pairs(near[rows[own]], parts[own])

    def _of_pairs(
        self, rows: np.ndarray, parts: LaneIntervals
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Takes rows of totals, and for each the part of a step that lies in it."""
        threads, estimates = self._evidence.totals.lanes[rows], self._estimates
        free_ns = parts.lengths - estimates.placed.covered(threads, parts.starts, parts.ends)
        excess_ns = np.minimum(parts.lengths * self._slowness(threads, parts.rows), free_ns)

        usual_ns = self._usual_ns[rows]
        usual = np.minimum(estimates.amounts_ns[:, rows], self._usual_mix[:, threads] * usual_ns)
        surplus = estimates.amounts_ns[:, rows] - usual
        of_usual = ratio(free_ns - excess_ns, usual_ns)
        left_ns = free_ns - of_usual * usual.sum(axis=0)
        return threads, parts.rows, usual * of_usual + surplus * ratio(left_ns, surplus.sum(axis=0))

    def _slowness(self, threads: np.ndarray, steps: np.ndarray) -> np.ndarray:
        """For each pair, the share of the step that exceeds the median of its name."""
        shares = (self._excess_shares(steps, is_own) for is_own in (True, False))
        return np.asarray(np.where(self._work.has_steps[threads], *shares))

    def _excess_shares(self, rows: np.ndarray, on_own_thread: bool) -> np.ndarray:
        """The share of each of these steps that exceeds the median of its name.

        For the step's own thread it leaves out recorded events. For its workers it does not.
        """
        steps = self._evidence.steps
        lengths = whole_ns = steps.lengths[rows]
        medians_ns = steps.median_lengths
        if on_own_thread:
            index, placed_ns, medians_ns = self._placed
            lengths = whole_ns - placed_ns[index.rows_of(rows)]
        return ratio(lengths - medians_ns[steps.names.codes[rows]], whole_ns)

    @cached_property
    def _placed(self) -> tuple[IdIndex, np.ndarray, np.ndarray]:
        """The steps with recorded events on their own thread, and those events' time in each.

        Also returns each name's median length without such events.
        """
        steps, placed = self._evidence.steps, self._estimates.placed
        own = placed[placed.lanes == steps.lanes[placed.rows]]
        rows, places = np.unique(own.rows, return_inverse=True)
        # The last entry is for the other steps.
        placed_ns, lengths = sums(places, own.lengths, len(rows) + 1), steps.lengths.copy()
        lengths[rows] -= placed_ns[:-1]
        return IdIndex(rows), placed_ns, steps.names.medians(lengths)

    def brief_threads_ns(self, steps: np.ndarray) -> np.ndarray:
        """For each step, the CPU time of threads that came and went between readings of /proc."""
        evidence, found = self._evidence, np.zeros(len(steps))
        if (shares := self._brief_shares) is None:
            return found
        first, index = len(evidence.threads), IdIndex(steps)
        for own in self._work.owners.of_steps(steps):
            own = own[(own.lanes >= first) & (own.lanes < first + evidence.threads.process_count)]
            times_ns = evidence.samples.flat.covered(
                own.lanes - first, own.starts, own.ends, shares
            )
            np.add.at(found, index.rows_of(own.rows), times_ns)
        return found

    @cached_property
    def _brief_shares(self) -> np.ndarray | None:
        """For each of the processes' samples, that CPU time over its time in steps."""
        evidence = self._evidence
        totals, samples = evidence.totals, evidence.samples
        if len(samples) == 0 or not is_text(totals.table, "source", "proc").any():
            return None
        flat = samples.flat
        unseen_ns = (samples.amounts("cpu_user_ns") + samples.amounts("cpu_system_ns"))[flat.rows]
        rows, parts = flat.within(evidence.processes_of(totals.lanes), totals.starts, totals.ends)
        seen_ns = totals.amounts("cpu_ns")[rows] * ratio(parts.lengths, totals.lengths[rows])
        unseen_ns = unseen_ns - sums(parts.rows, seen_ns, len(samples))[flat.rows]
        lanes = len(evidence.threads) + flat.lanes
        return ratio(
            unseen_ns, lane_parts.covered(self._work.owners, lanes, flat.starts, flat.ends)
        )

    @cached_property
    def _usual_ns(self) -> np.ndarray:
        """For each row of totals, its time in steps, less their time beyond the median."""
        totals, work = self._evidence.totals, self._work
        excess_ns = np.zeros(len(totals))
        for is_own in (True, False):
            own = np.flatnonzero(work.has_steps[totals.lanes] == is_own)
            asked = work.lanes[totals.lanes[own]], totals.starts[own], totals.ends[own]
            shares = partial(self._excess_shares, on_own_thread=is_own)
            excess_ns[own] = lane_parts.covered(work.owners, *asked, shares)
        return np.asarray(np.maximum(self._estimates.free_ns - excess_ns, 0))

    @cached_property
    def _usual_mix(self) -> np.ndarray:
        """The share of a median step that each cause takes, by cause and thread.

        If the shares add up to more than 1, running keeps its share and the others shrink.
        """
        threads, count = self._evidence.totals.lanes, len(self._evidence.threads)
        mix = np.zeros((len(Cause), count))
        for cause, amounts_ns in zip(Cause, self._estimates.amounts_ns, strict=True):
            if amounts_ns.any():
                shares = ratio(amounts_ns, self._usual_ns)
                mix[cause] = _weighted_medians(threads, shares, self._usual_ns, count)
        running = mix[Cause.RUNNING].copy()
        mix *= ratio(1 - running, mix.sum(axis=0) - running)
        mix[Cause.RUNNING] = running
        return mix


def _weighted_medians(
    keys: np.ndarray, values: np.ndarray, weights: np.ndarray, count: int
) -> np.ndarray:
    """The weighted median of the values of each key below `count`, or 0 without any weight."""
    order = np.lexsort((values, keys))
    whole = sums(keys, weights, count)
    middles = np.searchsorted(np.cumsum(weights[order]), np.cumsum(whole) - whole / 2)
    return np.where(whole > 0, values[order][np.minimum(middles, len(order) - 1)], 0)
