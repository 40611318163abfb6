"""Splits the time that a step took beyond the usual one among its causes.

A cause is what differs from the usual step under the same load. Waiting grows with work, so the
waits that came with extra work count for that work, and not for the host.
"""

from dataclasses import dataclass

import numpy as np

from aco.analyze.time_lost.causes import IN_THE_WAY, Cause
from aco.analyze.time_lost.spending import Spending
from aco.arrays.columns import ratio

# These need a CPU, so they take longer on a busy host.
_ON_THE_CPU = [Cause.RUNNING, Cause.GC, Cause.PAGE_FAULTS]
_OTHER_WAITS = [
    Cause.GC,
    Cause.PAGE_FAULTS,
    Cause.IO_WAIT,
    Cause.BLOCKED,
    Cause.WAITING,
]
# A wake-up brings about as much waiting for a CPU as this much work does. Adding it also keeps a
# few extra microseconds, in a step that hardly runs, from explaining a long wait.
_WAKE_UP_WORTH_NS = 1_000_000
# The same work varies by this share, with the caches and the CPU's clock.
_MORE_WORK_SHARE = 0.25
# A stall can itself add about this much CPU time: a pool spins for a time slice or two, and /proc
# cannot place less. It adds no more than this many times the usual step's CPU time.
_STALL_WORK_NS, _STALL_WORK_RATIO = 10_000_000, 2
# A step that finds the CPUs taken waits for whole time slices, however little it has to do.
_TIME_SLICE_NS = 3_000_000


@dataclass(frozen=True)
class ExtraTime:
    """Slow steps compared with the usual one.

    Each array has a row for each `Cause` and a column for each slow step.
    """

    # What the slow and the usual step spent. Sleep for a worker is replaced by what the worker did.
    slow_ns: np.ndarray
    usual_ns: np.ndarray
    # The extra time due to each cause, including the waits that it brought with it.
    caused_ns: np.ndarray
    # The part of each cause's time that came with extra work.
    with_work_ns: np.ndarray


def split_extra_time(slow: Spending, usual: Spending) -> ExtraTime:
    """Compare slow steps with the usual step. `usual` has one column, or one for each slow step."""
    slept_ns = slow.own_ns[Cause.WAITING] - usual.own_ns[Cause.WAITING]
    # Workers may run side by side, so together they explain no more than the extra sleep.
    workers_ns = np.maximum(slow.workers_ns - usual.workers_ns, 0).sum(axis=0)
    awaited = ratio(slept_ns, workers_ns)
    slow_ns, usual_ns = (side.own_ns + awaited * side.workers_ns for side in (slow, usual))
    usual_ns[Cause.WAITING] -= np.minimum(
        awaited * usual.workers_ns.sum(axis=0), usual_ns[Cause.WAITING]
    )
    # Spinning less for a pool than usual is not more work.
    ran_ns = slow.own_ns[Cause.RUNNING] - usual.own_ns[Cause.RUNNING]
    on_cpu_ns = np.maximum(slow.on_cpu_ns - usual.on_cpu_ns, 0)
    on_cpu_ns *= ratio(slow.own_ns[Cause.RUNNING], slow.on_cpu_ns)
    slow_ns[Cause.RUNNING] -= np.maximum(ran_ns - on_cpu_ns, 0)
    extra_ns = np.maximum(slow_ns - usual_ns, 0)
    # Where no total covers a step, nothing shows that it ran.
    unseen_ns = np.maximum(slow.own_ns.sum(axis=0) - slow.sampled_ns, 0)
    extra_ns[Cause.RUNNING] = np.maximum(extra_ns[Cause.RUNNING] - unseen_ns, 0)
    extra_ns[Cause.WAITING] = np.maximum(slept_ns - awaited * workers_ns, 0)

    # More work brings the usual share of sleeps, faults, collections and waits for the GIL.
    work_ns = extra_ns[Cause.RUNNING] * slow.is_sampled
    growth = work_ns / (usual_ns[Cause.RUNNING] + _WAKE_UP_WORTH_NS)
    growth *= growth >= _MORE_WORK_SHARE
    with_work_ns = np.zeros(extra_ns.shape)
    with_work_ns[_OTHER_WAITS] = np.minimum(extra_ns, usual_ns * growth)[_OTHER_WAITS]

    # Extra time on the CPU waits for it at the usual step's rate, or at this step's if higher.
    caused_ns = extra_ns - with_work_ns
    grown_ns = np.array(
        [work_ns + with_work_ns[_ON_THE_CPU].sum(axis=0), *caused_ns[_ON_THE_CPU[1:]]]
    )
    # The step's thread and its workers each answer only for their own waits.
    in_workers_ns = awaited * slow.workers_ns
    in_workers = ratio(
        (in_workers_ns - awaited * usual.workers_ns)[_ON_THE_CPU].sum(axis=0),
        extra_ns[_ON_THE_CPU].sum(axis=0),
    )
    rates = usual_rates = _wait_rates(usual_ns)
    for share, side_ns in ((1 - in_workers, slow_ns - in_workers_ns), (in_workers, in_workers_ns)):
        trust = _trust_in_own_rates(slow, share * grown_ns.sum(axis=0), usual_ns[Cause.RUNNING])
        rates = rates + share * trust * np.maximum(_wait_rates(side_ns) - usual_rates, 0)
    stretched_ns = np.minimum(rates * grown_ns.sum(axis=0), extra_ns[IN_THE_WAY])
    shares = ratio(grown_ns, grown_ns.sum(axis=0))
    caused_ns[Cause.RUNNING] += with_work_ns.sum(axis=0)
    caused_ns[IN_THE_WAY] -= stretched_ns
    caused_ns[_ON_THE_CPU] += shares * stretched_ns.sum(axis=0)
    with_work_ns[IN_THE_WAY] = shares[0] * stretched_ns
    return ExtraTime(slow_ns, usual_ns, caused_ns, with_work_ns)


def _wait_rates(spent_ns: np.ndarray) -> np.ndarray:
    """Each wait for a CPU, as a multiple of the time spent on one."""
    on_cpu_ns = spent_ns[_ON_THE_CPU].sum(axis=0)
    return np.asarray(spent_ns[IN_THE_WAY] / (on_cpu_ns + _WAKE_UP_WORTH_NS))


def _trust_in_own_rates(slow: Spending, grown_ns: np.ndarray, usual_ns: np.ndarray) -> np.ndarray:
    """How far each step's own rate of each wait prices its extra CPU time, from 0 to 1.

    A quota stops a step until its period ends, however little it had left to do, and a pool spins
    because it is held up. A little extra CPU time then says nothing about why the step waited.
    """
    noise_ns = np.minimum(_STALL_WORK_NS, _STALL_WORK_RATIO * usual_ns + _TIME_SLICE_NS)
    is_quota = np.array([[cause == Cause.CPU_THROTTLING] for cause in IN_THE_WAY])
    has_spun = slow.on_cpu_ns > slow.own_ns[Cause.RUNNING]
    noise_ns = np.where(is_quota | has_spun, noise_ns, _TIME_SLICE_NS)
    return ratio(grown_ns - noise_ns, noise_ns)
