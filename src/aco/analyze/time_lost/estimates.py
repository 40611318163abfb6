"""Estimates the losses that are known only from a thread's totals over an interval.

/proc gives nothing but totals. The probes give totals too, which include the events that were too
short to record. A *row of totals* is one thread in one interval.
"""

from dataclasses import dataclass

import numpy as np

from aco.analyze.time_lost.causes import Cause
from aco.analyze.time_lost.charges import Charges
from aco.analyze.time_lost.evidence import EventKind, Evidence, is_text
from aco.analyze.time_lost.throttling import Throttling
from aco.analyze.time_lost.work import ThreadWork
from aco.analyze.time_lost.yielding import yielded_shares
from aco.arrays import lane_parts
from aco.arrays.columns import ratio, sums
from aco.arrays.integers import NULL, integers
from aco.arrays.intervals import LaneIntervals

# A fault's cost is taken from the thread's time in the kernel, within these bounds.
_LEAST_FAULT_NS, _MOST_MINOR_FAULT_NS = 250, 10_000
# A major fault also sets up a read, and sleeps for it.
_MOST_MAJOR_FAULT_NS = 100_000
# The probes see neither the trap into the kernel nor the return. They take at most this long.
_MOST_TRAP_NS = 3_000
_FEWEST_GAPS, _GAP_PERCENTILE = 100, 10
# If less than this share of their expected steal is missing from the threads' totals, the kernel
# counts steal as CPU time.
_LEAST_GAP_SHARE = 0.1
# The cost of waking a thread, which the probes count as waiting for a CPU.
_WAKE_UP_NS = 5_000


@dataclass(frozen=True)
class Unplaced:
    """For each row of totals, the amounts that its recorded events do not account for."""

    cpu_ns: np.ndarray
    queue_ns: np.ndarray
    io_ns: np.ndarray
    irq_ns: np.ndarray
    asleep_ns: np.ndarray
    fault_ns: np.ndarray
    minor_faults: np.ndarray
    major_faults: np.ndarray
    sleeps: np.ndarray


@dataclass(frozen=True)
class Estimates:
    """How the time without recorded events divides among the causes."""

    # It has a row for each cause and a column for each row of totals.
    amounts_ns: np.ndarray
    # For each row of totals, the time that the thread worked for steps outside any recorded event.
    free_ns: np.ndarray
    # The intervals that recorded events account for.
    placed: LaneIntervals


def find_unplaced(evidence: Evidence) -> Unplaced:
    """Subtract the recorded events from each row of totals."""
    events, totals, count = evidence.events, evidence.totals, len(evidence.threads)
    innermost = events.flattened(len(totals) > 0)

    def rest(left: np.ndarray) -> np.ndarray:
        """Clip negative remainders to 0, and scale the others so that each thread keeps its sum."""
        # An event at an interval's edge may have been counted in the next one.
        excess = np.maximum(left, 0)
        kept = ratio(sums(totals.lanes, left, count), sums(totals.lanes, excess, count))
        return np.asarray(excess * kept[totals.lanes])

    def rest_ns(columns: str, *kinds: EventKind) -> np.ndarray:
        own = innermost[np.isin(events.kinds[innermost.rows], kinds)]
        whole_ns = sum(map(totals.amounts, columns.split()))
        return rest(whole_ns - own.covered(totals.lanes, totals.starts, totals.ends))

    def rest_of_count(column: str, *kinds: EventKind) -> np.ndarray:
        # A fault that was recorded without a duration says nothing about its cost.
        own = np.flatnonzero(np.isin(events.kinds, kinds) & (events.lengths > 0))
        ends = LaneIntervals.of_moments(events.lanes[own], events.ends[own] - 1)
        return rest(totals.amounts(column) - ends.covered(totals.lanes, totals.starts, totals.ends))

    sleeps = rest_of_count("voluntary_switches", EventKind.BLOCKED, EventKind.IO_WAIT)
    queue_ns, io_ns = (
        rest_ns("run_queue_ns", EventKind.RUN_QUEUE),
        rest_ns("io_wait_ns", EventKind.IO_WAIT),
    )
    asleep_ns = rest_ns("blocked_ns", EventKind.BLOCKED)
    waking_ns = np.minimum(sleeps * _WAKE_UP_NS, queue_ns) * is_text(totals.table, "source", "bpf")
    after_io_ns = waking_ns * ratio(io_ns, io_ns + asleep_ns)
    return Unplaced(
        cpu_ns=rest_ns(
            "cpu_ns",
            EventKind.HARD_IRQ,
            EventKind.SOFT_IRQ,
            EventKind.MINOR_FAULT,
            EventKind.MAJOR_FAULT,
        ),
        queue_ns=queue_ns - waking_ns,
        io_ns=io_ns + after_io_ns,
        irq_ns=rest_ns("hard_irq_ns soft_irq_ns", EventKind.HARD_IRQ, EventKind.SOFT_IRQ),
        asleep_ns=asleep_ns + waking_ns - after_io_ns,
        fault_ns=rest_ns("fault_ns", EventKind.MINOR_FAULT, EventKind.MAJOR_FAULT),
        minor_faults=rest_of_count("minor_faults", EventKind.MINOR_FAULT),
        major_faults=rest_of_count("major_faults", EventKind.MAJOR_FAULT),
        sleeps=sleeps,
    )


def estimate(
    evidence: Evidence,
    work: ThreadWork,
    charges: Charges,
    unplaced: Unplaced,
    throttling: Throttling,
) -> Estimates:
    """Divide each row's time without events among the causes, in line with its totals."""
    totals = evidence.totals
    placed = charges.intervals[~charges.is_collecting]
    working_ns = lane_parts.covered(
        work.owners, work.lanes[totals.lanes], totals.starts, totals.ends
    )
    free_ns = working_ns - placed.covered(totals.lanes, totals.starts, totals.ends)

    cpu_ns = unplaced.cpu_ns
    io_ns = unplaced.io_ns + _io_from_pressure(evidence, work)
    in_faults = ratio(unplaced.major_faults, np.maximum(unplaced.sleeps, unplaced.major_faults))
    amounts = np.zeros((len(Cause), len(totals)))
    yielded_ns = unplaced.queue_ns * yielded_shares(evidence)
    queue_ns = unplaced.queue_ns - yielded_ns
    amounts[Cause.CPU_THROTTLING] = queue_ns * throttling.of_totals
    amounts[Cause.CPU_CONTENTION] = queue_ns - amounts[Cause.CPU_THROTTLING]
    amounts[Cause.PAGE_FAULTS] = io_ns * in_faults + _fault_handling_ns(evidence, unplaced)
    amounts[Cause.IO_WAIT] = io_ns * (1 - in_faults)
    amounts[Cause.IRQ] = unplaced.irq_ns
    amounts[Cause.STEAL] = _stolen_ns(evidence, cpu_ns)

    # A thread's activity is assumed to fall inside its steps, as far as it fits there.
    active_ns = cpu_ns + queue_ns + io_ns
    amounts *= ratio(free_ns, np.maximum(active_ns, amounts.sum(axis=0)))
    has_sleeps = integers(totals.table, "blocked_ns") != NULL
    asleep_ns = np.where(
        has_sleeps & ~is_text(totals.table, "source", "proc"), unplaced.asleep_ns, np.inf
    )
    amounts[Cause.WAITING] = np.clip(
        free_ns - np.maximum(active_ns, amounts.sum(axis=0)), 0, asleep_ns + yielded_ns
    )
    amounts[Cause.RUNNING] = np.maximum(free_ns - amounts.sum(axis=0), 0)
    idle_ns = amounts * _idle_shares(evidence, work, amounts, free_ns)
    amounts -= idle_ns
    amounts[Cause.WAITING] += idle_ns.sum(axis=0)
    return Estimates(amounts, free_ns, placed)


def _idle_shares(
    evidence: Evidence, work: ThreadWork, amounts: np.ndarray, free_ns: np.ndarray
) -> np.ndarray:
    """For each row of a spinning pool seen only in /proc, the share that its callers slept.

    The pool has no work then, so whatever delays it costs nothing.
    """
    totals = evidence.totals
    is_unseen = work.spins[totals.lanes] & is_text(totals.table, "source", "proc")
    shares = np.zeros(len(totals))
    if not is_unseen.any():
        return shares
    pool, flat = np.flatnonzero(is_unseen), totals.flattened(work.has_steps[totals.lanes])
    asleep_ns = amounts[[Cause.WAITING, Cause.IO_WAIT]].sum(axis=0)
    rates = [(each / np.maximum(totals.lengths, 1))[flat.rows] for each in (asleep_ns, free_ns)]
    # The pool has work while any one of its callers is awake.
    shares[pool] = 1
    for caller in np.unique(flat.lanes):
        own = pool[evidence.processes_of(totals.lanes[pool]) == evidence.threads.processes[caller]]
        asked = np.full(len(own), caller), totals.starts[own], totals.ends[own]
        slept_ns, open_ns = (flat.covered(*asked, rate) for rate in rates)
        shares[own] -= ratio(open_ns - slept_ns, np.maximum(free_ns[own], 1))
    is_watched = np.isin(evidence.processes_of(totals.lanes), evidence.processes_of(flat.lanes))
    return np.asarray(np.maximum(shares, 0) * is_watched)


def _spread_over_totals(evidence: Evidence, column: str) -> np.ndarray:
    """Divide a column of the process's samples among its rows of totals, by overlap in time."""
    samples, totals = evidence.samples, evidence.totals
    flat = samples.flat
    rates = (samples.amounts(column) / np.maximum(samples.lengths, 1))[flat.rows]
    spread = flat.covered(evidence.processes_of(totals.lanes), totals.starts, totals.ends, rates)
    return np.asarray(np.rint(np.maximum(spread, 0)))


def _stolen_ns(evidence: Evidence, cpu_ns: np.ndarray) -> np.ndarray:
    """Estimate the time that the hypervisor took from each row of totals.

    Most kernels leave stolen time out of a thread's CPU time, so with the probes it is the part of
    the interval that no total accounts for. Otherwise a thread gets the host's rate of steal.
    """
    totals, count = evidence.totals, len(evidence.threads)
    host_ns = _spread_over_totals(evidence, "host_steal_ns")
    fair_ns = cpu_ns * ratio(host_ns, host_ns + _spread_over_totals(evidence, "host_busy_ns"))
    is_whole = is_text(totals.table, "source", "bpf")
    parts = ("cpu_ns", "run_queue_ns", "blocked_ns", "io_wait_ns")
    gaps_ns = (totals.lengths - sum(map(totals.amounts, parts))) * is_whole
    if gaps_ns.sum() < _LEAST_GAP_SHARE * fair_ns[is_whole].sum():
        return np.asarray(fair_ns)
    # CPU time lags by up to a tick, which evens out over a thread's rows.
    own_ns = np.minimum(sums(totals.lanes, gaps_ns, count), sums(totals.lanes, host_ns, count))
    gaps_ns = np.maximum(gaps_ns, 0)
    kept = ratio(own_ns, sums(totals.lanes, gaps_ns, count))
    return np.asarray(np.where(is_whole, gaps_ns * kept[totals.lanes], fair_ns))


def _io_from_pressure(evidence: Evidence, work: ThreadWork) -> np.ndarray:
    """Estimate waits for storage where only /proc is available.

    /proc does not say why a thread slept. If its process was using storage, the sleep counts as a
    wait for it, up to the host's I/O pressure.
    """
    totals = evidence.totals
    is_unknown = integers(totals.table, "io_wait_ns") == NULL
    if not is_unknown.any():
        return np.zeros(len(totals))
    asleep_ns = totals.lengths - totals.amounts("cpu_ns") - totals.amounts("run_queue_ns")
    # Not the bytes written: most writes, such as the spool's, wait for nothing.
    uses_storage = (
        (work.is_declared[totals.lanes] & (_spread_over_totals(evidence, "read_bytes") > 0))
        | (totals.amounts("major_faults") > 0)
        | is_text(totals.table, "state", "uninterruptible")
    )
    # Pressure is a mean over the CPUs, and a thread stalls only one.
    states = ("busy", "idle", "iowait", "steal")
    cpus = sum(_spread_over_totals(evidence, f"host_{state}_ns") for state in states) / np.maximum(
        totals.lengths, 1
    )
    pressure_ns = _spread_over_totals(evidence, "host_io_pressure_ns") * np.maximum(cpus, 1)
    stalled_ns = np.clip(asleep_ns, 0, pressure_ns)
    return np.where(is_unknown & uses_storage, stalled_ns, 0)


def _fault_handling_ns(evidence: Evidence, unplaced: Unplaced) -> np.ndarray:
    """Estimate the CPU time that each row of totals spent on page faults."""
    totals, count = evidence.totals, len(evidence.threads)
    faults = totals.amounts("minor_faults") + totals.amounts("major_faults")

    def for_each_fault(amounts_ns: np.ndarray) -> np.ndarray:
        """The mean for a fault over the thread's life. Ticks are too coarse for a single row."""
        whole_ns = sums(totals.lanes, amounts_ns * (faults > 0), count)
        each_ns = whole_ns / np.maximum(sums(totals.lanes, faults, count), 1)
        return np.asarray(each_ns[totals.lanes])

    in_kernel_ns = for_each_fault(totals.amounts("system_ns"))
    unseen_ns = np.clip(in_kernel_ns - for_each_fault(totals.amounts("fault_ns")), 0, _MOST_TRAP_NS)
    timed_ns = unplaced.fault_ns + faults * (_trap_ns(evidence) or unseen_ns)
    untimed = unplaced.minor_faults + unplaced.major_faults
    most_ns = unplaced.minor_faults * _MOST_MINOR_FAULT_NS
    most_ns += unplaced.major_faults * _MOST_MAJOR_FAULT_NS
    untimed_ns = np.clip(untimed * in_kernel_ns, untimed * _LEAST_FAULT_NS, most_ns)
    is_timed = integers(totals.table, "fault_ns") != NULL
    return np.asarray(np.minimum(np.where(is_timed, timed_ns, untimed_ns), unplaced.cpu_ns))


def _trap_ns(evidence: Evidence) -> float | None:
    """Estimate the cost of entering and leaving a fault's handler, which the probes miss.

    Between two faults in quick succession there is little else. None if there are too few.
    """
    events = evidence.events
    faults = events.flattened(np.isin(events.kinds, (EventKind.MINOR_FAULT, EventKind.MAJOR_FAULT)))
    gaps_ns = (faults.starts[1:] - faults.ends[:-1])[faults.lanes[1:] == faults.lanes[:-1]]
    if len(gaps_ns) < _FEWEST_GAPS:
        return None
    gap_ns = float(np.percentile(gaps_ns, _GAP_PERCENTILE))
    return gap_ns if gap_ns <= _MOST_TRAP_NS else None
