"""What samples of stacks add to the causes: the code, and waits for an event loop or the GIL."""

from collections import Counter
from dataclasses import replace

import numpy as np

from aco.analyze.code.extra_code import ExtraCode, ExtraPlace, find_extra_code
from aco.analyze.code.holds import StepTimes, loop_holds, own_samples
from aco.analyze.code.profile import Profile, State
from aco.analyze.time_lost.causes import EVENT_LOOP, HOST_COMPUTE, IN_THE_WAY, UNEXPLAINED, Cause
from aco.analyze.time_lost.evidence import Evidence, is_text
from aco.analyze.time_lost.gc_waits import in_timeouts_ns
from aco.analyze.time_lost.stalls import Stalls
from aco.arrays.columns import ratio, sums
from aco.arrays.intervals import Intervals
from aco.store.attributes import step_attributes

# The step's own sleep, and the time for which its process stood still. The summary counts both
# under `blocked`.
ASLEEP, STOPPED = Cause.WAITING.key, "stopped"
_BLOCKED = Cause.BLOCKED.key
_MOST_COMPARED = 2000
# Any event loop makes its tasks wait a little.
_LEAST_DELAY_NS = 10_000_000
# These strike whatever code is running. If they explain this much, no code is named.
_NOT_BY_CODE, _NOT_BY_CODE_SHARE = [*IN_THE_WAY, Cause.GC], 2 / 3
# Samples that show this much work or sleep in the code, beyond its usual time, settle it.
_SHOWN_NS = 10_000_000


def step_times(evidence: Evidence, rows: np.ndarray, usual_ns: np.ndarray | int) -> StepTimes:
    steps, threads = evidence.steps, evidence.threads
    return StepTimes(
        starts=steps.starts[rows],
        ends=steps.ends_of(rows),
        ids=steps.ids_of(rows),
        pids=threads.pids[steps.lanes[rows]],
        tids=threads.tids[steps.lanes[rows]],
        usual_ns=np.broadcast_to(np.asarray(usual_ns, np.int64), len(rows)),
        loop_wait_ns=evidence.loop_wait_ns[rows].astype(np.int64),
    )


def extra_code_of(
    evidence: Evidence, slow: np.ndarray, usual: np.ndarray, usual_ns: int
) -> ExtraCode:
    """Compare the code of the steps in the rows `slow` with that of those in `usual`."""
    if not evidence.stack_samples:
        return ExtraCode()
    slow, usual = (_thinned(rows, _MOST_COMPARED) for rows in (slow, usual))
    steps, totals = evidence.steps, evidence.totals
    asked = steps.times_of(slow)
    # Where a thread has no totals, nothing speaks against a wait for the GIL.
    unseen_ns = steps.lengths[slow] - totals.flat.covered(*asked)
    found = find_extra_code(
        evidence.stack_samples,
        step_times(evidence, slow, usual_ns),
        step_times(evidence, usual, usual_ns),
        in_timeouts_ns(evidence, *asked) + unseen_ns,
        _usual_sums(evidence, int(slow[0])),
    )
    return replace(found, places=[_with_its_step(evidence, place) for place in found.places])


def is_due_to_code(
    evidence: Evidence, slow: np.ndarray, caused_ns: Counter[str], code: ExtraCode, stalls: Stalls
) -> bool:
    """Whether the code is why these steps were slow, and not only where the host stopped them."""
    excess_ns = caused_ns.total()
    least_ns = (1 - _NOT_BY_CODE_SHARE) * excess_ns
    # A thread whose CPU is stolen while it sleeps wakes late, and no total of its own shows that.
    if excess_ns - max(stalls.stopped_ns, stalls.stolen_ns * (not code.has_worked)) <= least_ns:
        return False
    by_code_ns = (
        excess_ns - caused_ns[STOPPED] - sum(caused_ns[cause.key] for cause in _NOT_BY_CODE)
    )
    # A collection's time includes the waits for a CPU that it brought with it.
    shown_ns = code.unhindered_ns * (1 - caused_ns[Cause.GC.key] / max(excess_ns, 1))
    if shown_ns >= _SHOWN_NS:
        # A thread that is sampled asleep was not waiting for a CPU.
        asleep_ns = code.own_ns[State.WAITING] - code.in_gil_queue_ns
        return bool(max(by_code_ns, shown_ns, asleep_ns) > least_ns)
    # Otherwise it must hold even if every wait that may have been in these steps was.
    placed_ns = sum(caused_ns[cause.key] for cause in IN_THE_WAY)
    doubt_ns = max(_most_queued_ns(evidence, slow, code) - placed_ns, 0) + code.in_gil_queue_ns
    return bool(by_code_ns - doubt_ns > least_ns)


def _most_queued_ns(evidence: Evidence, slow: np.ndarray, code: ExtraCode) -> float:
    """How long these steps, or the threads that ran their code, can have waited for a CPU.

    /proc gives only totals for about 100 ms, and all of such a total may be in one step. The probes
    record the long waits themselves, which leaves no doubt.
    """
    steps, totals, threads = evidence.steps, evidence.totals, evidence.threads
    is_proc = is_text(totals.table, "source", "proc")
    queue_ns, flat = totals.amounts("run_queue_ns") * is_proc, totals.flat
    is_beside = threads.pids == threads.pids[steps.lanes[slow[0]]]
    others = np.flatnonzero(is_beside & np.isin(threads.tids, [own.tid for own in code.places]))
    # A thread that ends loses its last total. It is taken to have fared like its process.
    own = is_beside[totals.lanes]
    share = queue_ns[own].sum() / max((queue_ns + totals.amounts("cpu_ns"))[own].sum(), 1)
    most_ns = 0.0
    for lanes in (steps.lanes[slow], *(np.full(len(slow), lane) for lane in others)):
        asked = lanes, steps.starts[slow], steps.ends_of(slow)
        unseen_ns = (steps.lengths[slow] - flat.covered(*asked)).sum()
        queued_ns = queue_ns[flat.within(*asked)[1].rows].sum() + min(2 * share, 1) * unseen_ns
        most_ns = max(most_ns, queued_ns / len(slow))
    return most_ns


def _with_its_step(evidence: Evidence, place: ExtraPlace) -> ExtraPlace:
    """Name the step for which a holder worked."""
    if place.role == "step" or place.step_id is None:
        return place
    steps = evidence.steps
    names = steps.table["name"].take(steps.rows_with(np.array([place.step_id]))).to_pylist()
    [attributes] = step_attributes(evidence.bundle, [place.step_id]).values()
    return replace(
        place, step_name=next(iter(names), None), request_id=attributes.get("request_id")
    )


def _usual_sums(evidence: Evidence, row: int) -> Profile | None:
    """A rolling session's sums for the step's name, without the slow steps that it has kept."""
    samples, steps = evidence.stack_samples, evidence.steps
    if len(summed := samples.sums_of(steps.table["name"][row].as_py())) == 0:
        return None
    kept = samples.profile(
        samples.of_steps(steps.ids_of(steps.names.rows(int(steps.names.codes[row]))))
    )
    return samples.profile(summed).beyond(kept)


def loop_delays_ns(evidence: Evidence) -> np.ndarray:
    """For each step, how long it was held up by the other tasks of its event loop."""
    has_awaits = (evidence.stack_samples.rows.states == State.AWAITING).any()
    if not (has_awaits or evidence.loop_wait_ns.any()):
        return evidence.loop_wait_ns
    delays_ns = evidence.loop_wait_ns.copy()
    if has_awaits:
        like = evidence.like
        slow, usual = np.flatnonzero(like.is_slow), np.flatnonzero(~like.is_slow)
        rows = np.concatenate([slow, _thinned(usual, _MOST_COMPARED * 10)])
        steps = step_times(evidence, rows, like.usual_ns[rows])
        samples = evidence.stack_samples.near(Intervals.union(steps.starts, steps.ends))
        own = own_samples(samples, steps)
        held_ns = loop_holds(samples, steps, own).held_ns(len(rows))
        # A usual step shares its loop with other tasks too, mostly while it has to wait anyway.
        of_usual = (
            sums(like.kinds[rows], amounts_ns * ~like.is_slow[rows], int(like.kinds.max()) + 1)
            for amounts_ns in (held_ns, sums(own.steps, own.rows.times_ns, len(rows)))
        )
        extra_ns = held_ns - ratio(*of_usual)[like.kinds[rows]] * steps.usual_ns
        extra_ns = np.minimum(extra_ns, steps.lengths - steps.usual_ns)[: len(slow)]
        delays_ns[slow] = np.maximum(delays_ns[slow], np.rint(extra_ns))
    return np.asarray(delays_ns * (delays_ns >= _LEAST_DELAY_NS))


def loop_holders(evidence: Evidence, delays_ns: np.ndarray) -> Profile:
    """The code that held the loop during these delays, once for each step that it held up."""
    rows = _thinned(np.flatnonzero(delays_ns), _MOST_COMPARED * 10)
    steps = step_times(evidence, rows, evidence.like.usual_ns[rows])
    samples = evidence.stack_samples.near(Intervals.union(steps.starts, steps.ends))
    pieces = loop_holds(samples, steps, own_samples(samples, steps)).pieces()
    return samples.profile(replace(samples.rows[pieces.rows], times_ns=pieces.lengths))


def _thinned(rows: np.ndarray, most: int) -> np.ndarray:
    return rows[:: max(-(-len(rows) // most), 1)]


def with_sampled_causes(
    caused_ns: Counter[str], code: ExtraCode, stalls: Stalls, loop_wait_ns: int, workers_ns: int
) -> Counter[str]:
    """Correct a slow step's extra time by cause, with what its samples show.

    The scheduler sees threads, so it takes a task that waits for its loop to be doing whatever the
    loop does. `loop_wait_ns` and `workers_ns` are beyond the usual step's.
    """
    caused_ns = caused_ns.copy()

    def move(amount_ns: int, sources: list[str], target: str) -> None:
        available_ns = sum(caused_ns[source] for source in sources)
        for source in sources if min(amount_ns, available_ns) > 0 else []:
            moved_ns = caused_ns[source] * min(amount_ns, available_ns) // available_ns
            caused_ns[source] -= moved_ns
            caused_ns[target] += moved_ns

    asleep = [ASLEEP, _BLOCKED, UNEXPLAINED]
    # Without probes, any thread that ran near a long sleep is taken for its worker.
    idle = asleep + [HOST_COMPUTE] * (not code.has_worked)
    is_throttled = stalls.shortage == Cause.CPU_THROTTLING
    move(stalls.stopped_ns, idle, stalls.shortage.key if is_throttled else STOPPED)
    guessed = [HOST_COMPUTE, ASLEEP, UNEXPLAINED]
    of_the_holder = [*guessed, _BLOCKED, Cause.IO_WAIT.key, Cause.PAGE_FAULTS.key]
    move(max(code.loop_ns, loop_wait_ns), of_the_holder, EVENT_LOOP)
    move(code.gil_ns - caused_ns[_BLOCKED] - caused_ns[Cause.GC.key], guessed, _BLOCKED)
    # A sample calls a thread running even while it waits for a CPU. /proc counts such a wait only
    # once it is over, and never if the thread then ends.
    running_ns = code.own_ns[State.RUNNING] - code.off_cpu_ns
    known_ns = caused_ns[STOPPED] + sum(caused_ns[cause.key] for cause in IN_THE_WAY)
    queued_ns = min(code.off_cpu_ns, stalls.short_of_cpu_ns) - known_ns
    move(queued_ns, [ASLEEP, UNEXPLAINED], stalls.shortage.key)
    idle_ns = code.own_ns[State.WAITING] + code.own_ns[State.AWAITING]
    slept_ns = sum(caused_ns[key] for key in (ASLEEP, _BLOCKED, Cause.IO_WAIT.key, Cause.GC.key))
    unworked_ns = caused_ns[HOST_COMPUTE] - running_ns - workers_ns
    move(min(idle_ns + code.gil_ns - slept_ns, unworked_ns), [HOST_COMPUTE], ASLEEP)
    # A step sleeps while its worker runs, and the samples show which thread that is.
    awake_ns = caused_ns.total() - sum(caused_ns[key] for key in (*asleep, EVENT_LOOP))
    move(running_ns - awake_ns, asleep, HOST_COMPUTE)
    move(idle_ns - caused_ns[ASLEEP], [UNEXPLAINED], ASLEEP)
    return caused_ns
