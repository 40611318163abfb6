"""Which threads work for which step, and when."""

from dataclasses import dataclass
from functools import partial

import numpy as np

from aco.analyze.time_lost.evidence import EventKind, Evidence, is_text
from aco.analyze.time_lost.owners import Owners, Source, find_owners
from aco.analyze.time_lost.sleeps import Sleeps
from aco.arrays import lane_parts
from aco.arrays.columns import sums
from aco.arrays.integers import NULL, batches, looked_up
from aco.arrays.intervals import LaneIntervals

# If no sleep shows who wakes a thread, it must be busy for this share to count as a worker.
_BUSY_SHARE = 0.25
# Steps spin while an intra-op pool finishes, so they sleep for it for less than this share.
_SPINNER_WAIT_SHARE = 0.1
# A worker that does not spin goes to sleep after at least this share of the steps.
_SLEEPS_A_STEP = 0.25


@dataclass(frozen=True)
class ThreadWork:
    """The role of each thread. Every array but `owners` has an entry for each thread."""

    # Which step owns each moment: the rows are steps. There is a lane for each thread, then one for
    # each process. If any pool spins, each process has a second lane, without the time in which its
    # steps computed nothing.
    owners: Owners
    # The lane of `owners` that says which step the thread works for. A worker uses its process's.
    lanes: np.ndarray
    has_steps: np.ndarray
    # It has steps, or spans of steps, so its sleeps are not idleness.
    is_declared: np.ndarray
    # It does work that steps hand to it, so waiting for it is not a loss.
    serves: np.ndarray
    # It is a worker that spins while it has nothing to do, as in an intra-op pool.
    spins: np.ndarray
    # It has no steps, and nothing shows what it works for. Its losses do not count for the session,
    # but a slow step may have slept for what it did.
    may_help: np.ndarray
    # It has several steps open at once, as an event loop does.
    multiplexes: np.ndarray


def find_work(evidence: Evidence, sleeps: Sleeps) -> ThreadWork:
    """Find which step owns each moment, and the role of each thread."""
    steps, owners = evidence.steps, find_owners(evidence)
    count, processes = len(evidence.threads), evidence.threads.processes
    process_count = evidence.threads.process_count
    open_ns = np.zeros(count + process_count, np.int64)
    for own in owners:
        np.add.at(open_ns, own.lanes, own.lengths)
    has_steps, has_spans = np.zeros((2, count), bool)
    has_steps[steps.lanes] = has_spans[evidence.threads.of(evidence.spans.threads)] = True
    serves, spins = _roles(evidence, sleeps, owners, has_steps, open_ns[count + processes])
    serves |= has_spans
    is_worker = serves & ~has_steps & ~has_spans
    spins &= is_worker
    may_help = ~serves & ~has_steps & ~_has_events(evidence) & (open_ns[:count] == 0)
    if spins.any():
        _add_computing_lanes(evidence, sleeps, owners, has_steps)
    shared_lanes = count + processes + process_count * spins
    return ThreadWork(
        owners=owners,
        lanes=np.where(is_worker | may_help, shared_lanes, np.arange(count)),
        has_steps=has_steps,
        is_declared=has_steps | has_spans,
        serves=serves,
        spins=spins,
        may_help=may_help,
        multiplexes=sums(steps.lanes, steps.lengths, count) > open_ns[:count],
    )


def _add_computing_lanes(
    evidence: Evidence, sleeps: Sleeps, owners: Owners, has_steps: np.ndarray
) -> None:
    """Add each process's second lane, for the time in which its steps were computing.

    A pool that spins while its caller reads, sleeps or collects garbage is idle.
    """
    events, pauses, threads = evidence.events, evidence.pauses, evidence.threads
    is_halt = events.kinds == EventKind.IO_WAIT
    is_halt[sleeps.intervals.rows] = (sleeps.wakers < 0) | sleeps.is_gil
    halts = LaneIntervals(events.lanes, events.starts, events.ends, events.lanes)[is_halt]
    halts = halts.followed_by(
        [LaneIntervals(pauses.lanes, pauses.starts, pauses.ends, pauses.lanes)]
    )
    has_steps = np.append(has_steps, np.zeros(threads.process_count, bool))

    def computing(source: Source) -> LaneIntervals:
        own = source()
        own = own[has_steps[own.lanes]]
        # A collection is in `own` too. Of two equal intervals the later one wins, which removes it.
        both = own.followed_by([halts[lane_parts.near(own, halts.starts, halts.ends)]])
        flat = LaneIntervals.flattened(both.lanes, both.starts, both.ends)
        flat = flat[flat.rows < len(own)]
        lanes = len(threads) + threads.process_count + threads.processes[flat.lanes]
        return LaneIntervals(lanes, flat.starts, flat.ends, own.rows[flat.rows])

    owners.add([partial(computing, source) for source in owners.sources()])


def _roles(
    evidence: Evidence,
    sleeps: Sleeps,
    owners: Owners,
    has_steps: np.ndarray,
    open_ns: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """For each thread, whether it serves steps and whether it spins when idle."""
    count, slept = len(evidence.threads), sleeps.intervals
    # The best sign: when steps waited for this thread, was it doing work that they had handed it?
    steps = lane_parts.rows_at(owners, slept.lanes, slept.ends - 1)
    waits = np.flatnonzero((steps != NULL) & (sleeps.wakers >= 0) & has_steps[slept.lanes])
    wakers, lengths = sleeps.wakers[waits], slept.lengths[waits]
    waited_ns = sums(wakers, lengths, count)
    served_ns = sums(
        wakers, lengths * _waits_for_worker(evidence, sleeps, waits, steps[waits]), count
    )
    # Failing that: is it usually woken by another thread, or by its own timer or socket?
    asleep_ns = sums(slept.lanes, slept.lengths, count)
    called_ns = sums(slept.lanes, slept.lengths * (sleeps.wakers >= 0), count)
    is_busy = _is_busy(evidence, open_ns)
    is_called = np.where(asleep_ns > 0, 2 * called_ns > asleep_ns, is_busy)
    serves = np.where(waited_ns > 0, 2 * served_ns > waited_ns, is_called & ~has_steps)
    is_awaited = waited_ns >= _SPINNER_WAIT_SHARE * open_ns
    is_handed_work = _sleeps_between_tasks(evidence, slept, served_ns, open_ns, has_steps)
    return serves, is_busy & ~is_awaited & ~is_handed_work


def _has_events(evidence: Evidence) -> np.ndarray:
    """For each thread, whether the probes watched it."""
    totals, count = evidence.totals, len(evidence.threads)
    probed = np.bincount(totals.lanes[is_text(totals.table, "source", "bpf")], minlength=count)
    return np.asarray(probed + np.bincount(evidence.events.lanes, minlength=count) > 0)


def _sleeps_between_tasks(
    evidence: Evidence,
    slept: LaneIntervals,
    served_ns: np.ndarray,
    open_ns: np.ndarray,
    has_steps: np.ndarray,
) -> np.ndarray:
    """For each thread, whether it sleeps often and its process's steps sleep for workers.

    Such a worker is handed tasks, and does not spin.
    """
    totals, threads, steps = evidence.totals, evidence.threads, evidence.steps

    def of_process(amounts: np.ndarray) -> np.ndarray:
        return np.asarray(sums(threads.processes, amounts, threads.process_count))[
            threads.processes
        ]

    def by_thread(amounts: np.ndarray) -> np.ndarray:
        return sums(totals.lanes, amounts, len(threads))

    # Where the probes did not record who woke it, any sleep in a step may be for a worker.
    awake_ns = by_thread(totals.amounts("cpu_ns") + totals.amounts("run_queue_ns"))
    asleep_ns = np.maximum(sums(steps.lanes, steps.lengths, len(threads)) - awake_ns, 0)
    is_unseen = has_steps & ~_has_events(evidence)
    waited_ns = of_process(served_ns + asleep_ns * is_unseen)
    switches = by_thread(totals.amounts("voluntary_switches"))
    sleeps = np.maximum(switches, np.bincount(slept.lanes, minlength=len(threads)))
    # Count only the steps in its lifetime, since a thread may be started for one step.
    begun = (
        LaneIntervals.of_moments(threads.processes[steps.lanes[own]], steps.starts[own])
        for own in batches(len(steps))
    )
    step_count = by_thread(
        lane_parts.covered(begun, evidence.processes_of(totals.lanes), totals.starts, totals.ends)
    )
    return np.asarray(
        (waited_ns >= _SPINNER_WAIT_SHARE * open_ns) & (sleeps + 1 >= _SLEEPS_A_STEP * step_count)
    )


def _waits_for_worker(
    evidence: Evidence, sleeps: Sleeps, waits: np.ndarray, steps: np.ndarray
) -> np.ndarray:
    """For each of a step's sleeps, whether it waited for work that it had handed over.

    The sign is that the waker was activated during the step, and afterwards waited for its next
    task.
    """
    slept, count = sleeps.intervals, len(evidence.threads)
    wakers, moments = sleeps.wakers[waits], slept.ends[waits]
    following = slept.following(wakers, moments)
    # A worker that went straight on to its next task may sleep as a part of that task.
    awaited = LaneIntervals.flattened(wakers, slept.starts[waits], moments)
    is_in_task = awaited.at(wakers, looked_up(slept.starts, following)) >= 0
    goes_own_way = (looked_up(sleeps.wakers, following) == -1) & ~is_in_task

    calls = _activations(evidence, sleeps)
    called_at = looked_up(calls.starts, calls.latest(wakers, moments))
    # Only long sleeps are recorded outside a recording, and a busy pool's are short.
    totals = evidence.totals
    unrecorded = sums(totals.lanes, totals.amounts("voluntary_switches"), count)
    unrecorded -= np.bincount(slept.lanes, minlength=count)
    may_be_called = 2 * unrecorded > np.bincount(wakers, minlength=count)
    # Nor are the short waits recorded of a worker that its caller preempts.
    events = evidence.events
    unseen_turns = sums(totals.lanes, totals.amounts("involuntary_switches"), count)
    unseen_turns -= np.bincount(events.lanes[events.kinds == EventKind.RUN_QUEUE], minlength=count)
    may_be_resumed = 2 * unseen_turns > np.bincount(wakers, minlength=count)
    was_called = called_at >= evidence.steps.starts[steps]
    was_called |= (may_be_called | may_be_resumed)[wakers]
    is_later = looked_up(slept.starts, following) >= evidence.steps.ends_of(steps)
    goes_own_way &= ~(is_later & may_be_called[wakers])

    # Threads that run steps of the same name compete, and do not serve each other.
    name_of_thread = np.full(count, NULL)
    name_of_thread[evidence.steps.lanes] = evidence.steps.names.codes
    is_peer = name_of_thread[wakers] == name_of_thread[slept.lanes[waits]]
    return np.asarray(was_called & ~goes_own_way & ~is_peer & ~sleeps.is_gil[waits])


def _activations(evidence: Evidence, sleeps: Sleeps) -> LaneIntervals:
    """The moments at which each thread started, was woken by another, or ran again after one."""
    events, slept = evidence.events, sleeps.intervals
    woken = sleeps.wakers >= 0
    # A worker that its caller preempted finds the next task without having slept.
    resumed = (events.kinds == EventKind.RUN_QUEUE) & (events.others >= 0)
    born_at = np.full(len(evidence.threads), events.ends.max(initial=0))
    for rows in (events, evidence.totals):
        np.minimum.at(born_at, rows.lanes, rows.starts)
    lanes = np.concatenate([slept.lanes[woken], events.lanes[resumed], np.arange(len(born_at))])
    moments = np.concatenate([slept.ends[woken], events.ends[resumed], born_at])
    return LaneIntervals.of_moments(lanes, moments)


def _is_busy(evidence: Evidence, open_ns: np.ndarray) -> np.ndarray:
    """For each thread, whether it wanted a CPU for much of the time that steps were open."""
    totals, threads = evidence.totals, evidence.threads
    if len(totals) == 0:
        return _has_events(evidence)
    cpu_ns = sums(totals.lanes, totals.amounts("cpu_ns"), len(threads))
    queued_ns = sums(totals.lanes, totals.amounts("run_queue_ns"), len(threads))
    busiest_ns = np.zeros(threads.process_count, np.int64)
    np.maximum.at(busiest_ns, threads.processes, cpu_ns)
    # Under a quota, a thread that only wakes now and then is runnable for most of the time.
    return np.asarray(
        (cpu_ns + queued_ns >= _BUSY_SHARE * open_ns)
        & (cpu_ns >= _BUSY_SHARE * busiest_ns[threads.processes])
    )
