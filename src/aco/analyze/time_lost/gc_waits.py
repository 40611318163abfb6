"""When a thread was stopped by another thread's garbage collection.

A collection holds the GIL from start to end. It stops a thread from the moment that the thread
wants the GIL, and costs nothing to one that sleeps or runs native code all the while.
"""

import numpy as np

from aco.analyze.time_lost.evidence import EventKind, Evidence
from aco.analyze.time_lost.sleeps import LATE_TIMEOUT_NS, SWITCH_INTERVAL_NS, Sleeps
from aco.arrays.columns import ratio, sums
from aco.arrays.integers import batches
from aco.arrays.intervals import LaneIntervals
from aco.arrays.lane_parts import NO_INTERVALS

# A thread that waits for the GIL runs only to renew its timeout, so it is off the CPU for at least
# this share.
_STOPPED_SHARE = 0.9
# Without events, the totals show those timeouts only for a collection about as long as a sample.
_COUNTED_NS, _COUNTED_SHARE = 100_000_000, 0.5
# After a collection, the stopped threads queue for the GIL for up to this share of its length.
_BACKLOG_SHARE = 0.25


def find_gc_waits(evidence: Evidence, sleeps: Sleeps, is_blocked: np.ndarray) -> LaneIntervals:
    """The intervals in which each thread was stopped, with the collecting thread as the row.

    `is_blocked` marks the sleeps that are losses. Each of the three functions below finds waits by
    a different sign, and returns their threads, starts, ends and collecting threads.
    """
    pauses = evidence.pauses
    # In `collections` the lanes are processes, and the rows are the collecting threads.
    flat = LaneIntervals.flattened(evidence.processes_of(pauses.lanes), pauses.starts, pauses.ends)
    collections = flat.relabelled(pauses.lanes)
    found = [
        _blocked_during(evidence, collections, sleeps, is_blocked),
        _timing_out_during(evidence, collections, sleeps.intervals),
        _late_steps(evidence, collections[collections.lengths >= SWITCH_INTERVAL_NS], sleeps),
    ]
    threads, starts, ends, collectors = map(np.concatenate, zip(*found, strict=True))
    waits = LaneIntervals.flattened(threads, starts, np.where(threads == collectors, starts, ends))
    return waits.relabelled(collectors)


def _blocked_during(
    evidence: Evidence, collections: LaneIntervals, sleeps: Sleeps, is_blocked: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Sleeps for a lock or the GIL that overlap a collection, ended by the same process."""
    processes = evidence.processes_of(sleeps.intervals.lanes)
    is_held = is_blocked & (evidence.processes_of(sleeps.wakers) == processes)
    held = sleeps.intervals[is_held]
    rows, during = collections.within(processes[is_held], held.starts, held.ends)
    return held.lanes[rows], during.starts, during.ends, during.rows


def _timing_out_during(
    evidence: Evidence, collections: LaneIntervals, sleeps: LaneIntervals
) -> tuple[np.ndarray, ...]:
    """Threads that fall asleep during a collection, and until it ends wake only to time out."""
    found = collections.at(evidence.processes_of(sleeps.lanes), sleeps.starts)
    sleeps, during = sleeps[found >= 0], collections[found[found >= 0]]
    ends_with_it = np.abs(sleeps.ends - during.ends) <= LATE_TIMEOUT_NS
    may_be_for_gil = (sleeps.lengths <= LATE_TIMEOUT_NS) | ends_with_it
    sleeps, during = sleeps[may_be_for_gil], during[may_be_for_gil]
    events = evidence.events
    queued = events.flattened(len(sleeps) > 0 and events.kinds == EventKind.RUN_QUEUE)
    rest = sleeps.lanes, sleeps.starts, during.ends
    stopped_ns = sleeps.covered(*rest) + queued.covered(*rest)
    is_stopped = stopped_ns >= _STOPPED_SHARE * (during.ends - sleeps.starts)
    sleeps, during = sleeps[is_stopped], during[is_stopped]
    is_first = (np.diff(sleeps.lanes, prepend=-1) != 0) | (np.diff(during.ends, prepend=-1) != 0)
    sleeps, during = sleeps[is_first], during[is_first]
    return sleeps.lanes, sleeps.starts, during.ends, during.rows


def _late_steps(
    evidence: Evidence, collections: LaneIntervals, sleeps: Sleeps
) -> tuple[np.ndarray, ...]:
    """Infer waits from late steps and from threads' totals, where no sleep was recorded."""
    steps = evidence.steps
    if len(collections) == 0:
        return (np.arange(0),) * 4
    found = []
    for own in batches(len(steps)):
        threads, starts, ends = steps.times_of(own)
        rows, during = collections.within(evidence.processes_of(threads), starts, ends)
        found.append((rows + own.start, during))
    rows = np.concatenate([rows for rows, _ in found])
    during = NO_INTERVALS.followed_by([during for _, during in found])
    medians_ns = _usual_lengths_ns(evidence, rows)
    threads = steps.lanes[rows].astype(np.int64)
    is_unseen = sleeps.intervals.covered(threads, during.starts, during.ends) == 0
    kept = is_unseen & (threads != during.rows)
    rows, during, threads = rows[kept], during[kept], threads[kept]
    usual_ns, firsts = medians_ns[steps.names.codes[rows]], np.searchsorted(rows, rows)

    def by_step(amounts: np.ndarray) -> np.ndarray:
        return np.asarray(sums(firsts, amounts, len(rows))[firsts])

    overlap_ns = by_step(during.lengths)
    # A step that ends late, and soon after a collection, would have ended during it.
    last = np.searchsorted(rows, rows, "right") - 1
    after_ns = steps.ends_of(rows) - during.ends[last]
    ends_soon = after_ns <= usual_ns + _BACKLOG_SHARE * overlap_ns
    late_ns = (steps.lengths[rows] - usual_ns) * ends_soon
    timeouts_ns = by_step(in_timeouts_ns(evidence, threads, during.starts, during.ends))
    is_counted = (overlap_ns >= _COUNTED_NS) & (timeouts_ns >= _COUNTED_SHARE * overlap_ns)
    stopped_ns = np.maximum(late_ns, timeouts_ns * is_counted)
    lengths = np.rint(during.lengths * ratio(stopped_ns, overlap_ns)).astype(np.int64)
    return threads, during.ends - lengths, during.ends, during.rows


def _usual_lengths_ns(evidence: Evidence, overlapped: np.ndarray) -> np.ndarray:
    """The median length of each name's steps.

    Steps that overlapped a collection are left out, unless that leaves none.
    """
    steps, is_clear = evidence.steps, np.ones(len(evidence.steps), bool)
    is_clear[overlapped] = False
    clear = steps.names[is_clear]
    return np.where(clear.counts > 0, clear.medians(steps.lengths[is_clear]), steps.median_lengths)


def in_timeouts_ns(
    evidence: Evidence, threads: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """How long each thread waited for the GIL, if all of its sleeps in that time were for it."""
    totals = evidence.totals
    waited_ns = totals.amounts("voluntary_switches") * SWITCH_INTERVAL_NS
    waited_ns += np.minimum(totals.amounts("run_queue_ns"), waited_ns)
    flat = totals.flat
    shares = ratio(waited_ns, totals.lengths)[flat.rows]
    return np.asarray(flat.covered(threads, starts, ends, shares), float)
