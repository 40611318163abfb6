"""Separates throttling by a cgroup's CPU quota from contention. The scheduler shows both alike."""

from dataclasses import dataclass

import numpy as np

from aco.analyze.time_lost.evidence import EventKind, Evidence
from aco.arrays.columns import ratio, sums
from aco.arrays.integers import NULL, integers, looked_up, otherwise
from aco.arrays.intervals import LaneIntervals


@dataclass(frozen=True)
class Throttling:
    """How much of the waiting for a CPU was due to the quota."""

    # For each event, how long it was throttled, counted from its start.
    of_events_ns: np.ndarray
    # For each row of totals, the throttled share of the waiting that no event shows.
    of_totals: np.ndarray


def find_throttling(evidence: Evidence, unplaced_queue_ns: np.ndarray) -> Throttling:
    """Divide the cgroup's throttled time among its threads' waits for a CPU.

    Adjacent samples with throttling form an *episode*. A thread is throttled at most once in a
    quota period, and for no longer than its cgroup, so its longest waits in an episode are chosen.
    """
    events, totals = evidence.events, evidence.totals
    of_events_ns = np.zeros(len(events), np.int64)
    if not evidence.samples.amounts("throttled_ns").any():
        return Throttling(of_events_ns, np.zeros(len(totals)))
    samples = evidence.samples.flat
    throttled_ns = evidence.samples.amounts("throttled_ns")[samples.rows]
    periods = otherwise(integers(evidence.samples.table, "throttled_periods"), len(events))
    # cpu.stat counts a wait when it ends, which may be a sample before or after the thread runs.
    joins = samples.lanes[1:] == samples.lanes[:-1]
    is_near = throttled_ns > 0
    is_near[1:] |= joins & (throttled_ns[:-1] > 0)
    is_near[:-1] |= joins & (throttled_ns[1:] > 0)
    episodes = np.cumsum(np.concatenate([[False], ~(joins & is_near[1:] & is_near[:-1])]))
    budgets_ns = sums(episodes, throttled_ns, len(samples))
    most_waits = np.maximum(sums(episodes, periods[samples.rows], len(samples)), 1)

    def episode_keys(threads: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """A key for each pair of a thread and an episode, or NULL outside any episode."""
        found = looked_up(episodes, samples.latest(evidence.processes_of(threads), moments))
        is_throttled = looked_up(budgets_ns, otherwise(found, -1)) > 0
        return np.where(is_throttled, threads * len(samples) + found, NULL)

    # A process and its threads are read one after the other, so their rows' ends differ a little.
    middles = totals.starts + totals.lengths // 2
    waits = np.flatnonzero(events.kinds == EventKind.RUN_QUEUE)
    keys = np.concatenate(
        [
            episode_keys(events.lanes[waits], events.ends[waits]),
            episode_keys(totals.lanes, middles),
        ]
    )
    keys, codes = np.unique(keys, return_inverse=True)
    of_waits, of_totals = codes[: len(waits)], codes[len(waits) :]
    left_ns = np.where(keys == NULL, 0, budgets_ns[keys % len(samples)])

    order = np.lexsort((-events.lengths[waits], of_waits))
    waits, of_waits = waits[order], of_waits[order]
    places = np.arange(len(waits)) - np.searchsorted(of_waits, of_waits)
    is_longest = (places < most_waits[keys[of_waits] % len(samples)]) & (keys[of_waits] != NULL)
    waits, of_waits = waits[is_longest], of_waits[is_longest]
    lengths, of_episodes = events.lengths[waits], keys[of_waits] % len(samples)
    longest_ns = sums(of_waits, lengths, len(keys))
    # cpu.stat sums the throttled time of the CPUs. The rest of a wait came after the cgroup was
    # released.
    cpus = events.amounts("cpu")[waits]
    lanes = of_episodes * (cpus.max(initial=0) + 1) + cpus
    by_cpu = LaneIntervals.flattened(lanes, events.starts[waits], events.ends[waits])
    of_group = ratio(budgets_ns, sums(of_episodes[by_cpu.rows], by_cpu.lengths, len(samples)))
    shares = np.minimum(of_group[of_episodes], ratio(left_ns, longest_ns)[of_waits])
    of_events_ns[waits] = np.rint(lengths * shares)
    # Throttling lasts long enough to be recorded, so where there are events the totals hold none.
    left_ns = np.where(longest_ns > 0, 0, left_ns)
    # Rows of totals whose own sample shows throttling come first, and their neighbours get the
    # rest.
    own_sample = samples.latest(evidence.processes_of(totals.lanes), middles)
    is_counted = looked_up(throttled_ns, own_sample) > 0
    counted_ns, beside_ns = (
        sums(of_totals, unplaced_queue_ns * kept, len(keys)) for kept in (is_counted, ~is_counted)
    )
    first, rest = ratio(left_ns, counted_ns), ratio(left_ns - counted_ns, beside_ns)
    return Throttling(of_events_ns, np.where(is_counted, first[of_totals], rest[of_totals]))
