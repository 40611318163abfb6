"""Charges each recorded moment of a thread to exactly one cause and one step."""

from dataclasses import dataclass

import numpy as np

from aco.analyze.time_lost.causes import Cause
from aco.analyze.time_lost.devices import may_await_device
from aco.analyze.time_lost.evidence import EventKind, Evidence, is_text
from aco.analyze.time_lost.gc_waits import find_gc_waits
from aco.analyze.time_lost.sleeps import Sleeps
from aco.analyze.time_lost.throttling import Throttling
from aco.analyze.time_lost.work import ThreadWork
from aco.analyze.time_lost.yielding import yielded_waits
from aco.arrays import lane_parts
from aco.arrays.integers import looked_up
from aco.arrays.intervals import LaneIntervals
from aco.store.bundle import Bundle

# The longest that a wake-up takes when no other task is in the way, and when the CPU was idle.
_WAKE_UP_NS, _WAKE_FROM_IDLE_NS = 20_000, 1_000_000
_CAUSE_OF_KIND = {
    EventKind.RUN_QUEUE: Cause.CPU_CONTENTION,
    EventKind.BLOCKED: Cause.WAITING,
    EventKind.IO_WAIT: Cause.IO_WAIT,
    EventKind.HARD_IRQ: Cause.IRQ,
    EventKind.SOFT_IRQ: Cause.IRQ,
    EventKind.MINOR_FAULT: Cause.PAGE_FAULTS,
    EventKind.MAJOR_FAULT: Cause.PAGE_FAULTS,
}


@dataclass(frozen=True)
class Charges:
    """Disjoint intervals of threads' time. Each array has an entry for each interval."""

    # The lanes are threads, and the rows are steps.
    intervals: LaneIntervals
    causes: np.ndarray
    # The row of the event that names the task which had the CPU or ended the sleep, or -1.
    evidence_rows: np.ndarray
    # The thread that held the GIL, or -1.
    holders: np.ndarray
    # All the intervals of threads that serve steps, whichever step is charged. The rows are causes.
    of_servers: LaneIntervals

    @property
    def is_collecting(self) -> np.ndarray:
        """Which intervals are a thread's own garbage collection, not a wait for another's."""
        return np.asarray((self.causes == Cause.GC) & (self.holders < 0))


def find_charges(
    bundle: Bundle, evidence: Evidence, sleeps: Sleeps, work: ThreadWork, throttling: Throttling
) -> Charges:
    """Give each OS event and collection a cause, resolve overlaps, and clip them to steps."""
    events, pauses, slept = evidence.events, evidence.pauses, sleeps.intervals
    causes = np.array([_CAUSE_OF_KIND[kind] for kind in EventKind], np.int8)[events.kinds]
    in_fault = (events.kinds == EventKind.IO_WAIT) & is_text(events.table, "reason", "major_fault")
    causes[in_fault] = Cause.PAGE_FAULTS
    is_lost = _is_held_up(bundle, evidence, sleeps, work)
    causes[slept.rows[is_lost]] = Cause.BLOCKED
    is_behind = (events.kinds == EventKind.RUN_QUEUE) & events.has_other_task
    evidence_rows = np.where(is_behind, np.arange(len(events)), -1)
    evidence_rows[slept.rows] = np.where(sleeps.is_woken & ~sleeps.is_gil, slept.rows, -1)
    holders = np.full(len(events), -1)
    holders[slept.rows] = np.where(sleeps.is_gil, sleeps.wakers, -1)
    wake_ups, slept_in = _wake_ups(evidence, throttling)
    for column in (causes, evidence_rows, holders):
        column[wake_ups] = column[slept_in]
    yielded = yielded_waits(evidence)
    causes[yielded], evidence_rows[yielded] = Cause.WAITING, -1

    throttled = np.flatnonzero(throttling.of_events_ns)
    released_at = events.starts + throttling.of_events_ns
    gc_waits = find_gc_waits(evidence, sleeps, is_lost)
    # A thread that a collection has stopped loses nothing more to an event in that time.
    found = gc_waits.at(events.lanes, released_at)
    starts = np.where(found >= 0, looked_up(gc_waits.ends, found), released_at)
    parts = [
        (events.lanes, starts, events.ends, causes),
        (
            events.lanes[throttled],
            events.starts[throttled],
            released_at[throttled],
            np.full(len(throttled), Cause.CPU_THROTTLING, np.int8),
        ),
        (pauses.lanes, pauses.starts, pauses.ends, np.full(len(pauses), Cause.GC, np.int8)),
        (
            gc_waits.lanes,
            gc_waits.starts,
            gc_waits.ends,
            np.full(len(gc_waits), Cause.GC, np.int8),
        ),
    ]
    lanes, starts, ends, causes = map(np.concatenate, zip(*parts, strict=True))
    # Where intervals overlap, the later one wins. So while a collection is preempted, the time is
    # contention.
    is_needed = (
        lane_parts.covered(work.owners, work.lanes[lanes], starts, ends) > 0
    ) | work.serves[lanes]
    ends = np.where(is_needed, ends, starts)
    flat = LaneIntervals.flattened(lanes, starts, ends)
    pieces, owned = lane_parts.within(work.owners, work.lanes[flat.lanes], flat.starts, flat.ends)
    rows = flat.rows[pieces]
    unnamed = np.full(len(throttled) + len(pauses), -1)
    return Charges(
        intervals=LaneIntervals(flat.lanes[pieces], owned.starts, owned.ends, owned.rows),
        causes=causes[rows],
        evidence_rows=np.concatenate([evidence_rows, unnamed, np.full(len(gc_waits), -1)])[rows],
        holders=np.concatenate([holders, unnamed, gc_waits.rows])[rows],
        of_servers=flat[work.serves[flat.lanes]].relabelled(causes),
    )


def _wake_ups(evidence: Evidence, throttling: Throttling) -> tuple[np.ndarray, np.ndarray]:
    """Find the waits for a CPU that are only the cost of waking up.

    Returns their rows, and the rows of the sleeps that they follow, whose cause they take.
    """
    events = evidence.events
    longest_ns = np.where(events.others_named(("(idle)",)), _WAKE_FROM_IDLE_NS, _WAKE_UP_NS)
    is_brief = (events.lengths <= longest_ns) & (throttling.of_events_ns == 0)
    waits = np.flatnonzero((events.kinds == EventKind.RUN_QUEUE) & is_brief)
    asleep = events.flattened(np.isin(events.kinds, (EventKind.BLOCKED, EventKind.IO_WAIT)))
    found = asleep.at(events.lanes[waits], events.starts[waits] - 1)
    follows = looked_up(asleep.ends, found) == events.starts[waits]
    return waits[follows], asleep.rows[found[follows]]


def _is_held_up(bundle: Bundle, evidence: Evidence, sleeps: Sleeps, work: ThreadWork) -> np.ndarray:
    """For each sleep, whether something blocked the thread. Otherwise it meant to wait."""
    slept, wakers = sleeps.intervals, sleeps.wakers
    by_server = np.append(work.serves, False)[wakers]
    # A worker that waits for the thread of its own step is part of the same work.
    by_caller = np.append(work.has_steps, False)[wakers] & ~work.has_steps[slept.lanes]
    is_held = sleeps.is_woken & ~by_server & ~by_caller
    in_kernel = is_text(evidence.events.table, "reason", "uninterruptible")[slept.rows]
    may_idle = ~work.is_declared[slept.lanes] | work.multiplexes[slept.lanes]
    is_lost = (is_held & ~may_idle) | (in_kernel & ~by_server)
    is_lost[is_lost] = ~may_await_device(bundle, evidence, slept[is_lost])
    return np.asarray(is_lost | (is_held & sleeps.is_gil))
