"""When a step was held up by other code: a task on its event loop, or a thread with the GIL.

A sample does not say whether a waiting step was ready to go on. The sign is that its wait ended
once the holder let go. A step that went on waiting long after that had not been ready.
"""

from dataclasses import dataclass, replace

import numpy as np

from aco.analyze.code.profile import State
from aco.analyze.code.samples import Role, SampleRows, Samples
from aco.analyze.code.stacks import rows_of
from aco.arrays.columns import sums
from aco.arrays.integers import looked_up
from aco.arrays.intervals import Bounds, LaneIntervals

# The times of samples are uncertain by about this much.
_SLACK_NS = 5_000_000
# What queued up during a long turn takes up to this fraction of it to clear.
_BACKLOG_DIVISOR = 10
# Samples closer than this follow each other without a gap.
_GAP_NS = 1_000_000
# Python makes a thread hand over the GIL after 5 ms, so shorter turns are ordinary.
LONG_TURN_NS = 20_000_000
_TID_BITS = 32
_FIELDS = ("lanes", "starts", "ends", "rows")


@dataclass(frozen=True)
class StepTimes(Bounds):
    """Some steps, as far as their samples are concerned."""

    starts: np.ndarray
    ends: np.ndarray
    ids: np.ndarray
    pids: np.ndarray
    tids: np.ndarray
    usual_ns: np.ndarray
    # How long it waited for its event loop before it first ran.
    loop_wait_ns: np.ndarray


@dataclass(frozen=True)
class OwnSamples:
    """The samples of some steps, clipped to them."""

    rows: SampleRows
    # For each sample, the index of its step.
    steps: np.ndarray

    def flattened(self, kept: np.ndarray) -> LaneIntervals:
        """The samples in `kept`, with a lane for each step."""
        rows = self.rows
        return LaneIntervals.flattened(
            self.steps, rows.starts, np.where(kept, rows.ends, rows.starts)
        )


@dataclass(frozen=True)
class Holds:
    """Who held a loop or the GIL, and the waits of steps during which that held them up."""

    # The rows are indexes in `Samples.rows`.
    holders: LaneIntervals
    # The lanes are steps, and each row is the lane of `holders` that the step waited for.
    waits: LaneIntervals

    def held_ns(self, steps: int) -> np.ndarray:
        waits = self.waits
        return sums(waits.lanes, self.holders.covered(waits.rows, waits.starts, waits.ends), steps)

    def pieces(self) -> LaneIntervals:
        """The holders' samples, cut to the waits. The lanes are steps."""
        waits = self.waits
        asked, cut = self.holders.within(waits.rows, waits.starts, waits.ends)
        return replace(cut, lanes=waits.lanes[asked])


def own_samples(samples: Samples, steps: StepTimes) -> OwnSamples:
    owners = rows_of(steps.ids, samples.rows.step_ids)
    kept = np.flatnonzero((owners >= 0) & (samples.rows.roles == Role.STEP))
    rows, owners = samples.rows[kept], owners[kept]
    starts, ends = (
        np.clip(times, steps.starts[owners], steps.ends[owners])
        for times in (rows.starts, rows.ends)
    )
    return OwnSamples(replace(rows, starts=starts, ends=ends, times_ns=ends - starts), owners)


def loop_holds(samples: Samples, steps: StepTimes, own: OwnSamples) -> Holds:
    """The event loop is held whenever it is not at rest, by however many tasks in turn."""
    rows = samples.rows
    waits = _joined(own.flattened(own.rows.states == State.AWAITING), own.rows.stacks)
    waits = LaneIntervals.flattened(
        np.concatenate([waits.lanes, np.arange(len(steps))]),
        np.concatenate([waits.starts, steps.starts]),
        np.concatenate([waits.ends, np.minimum(steps.starts + steps.loop_wait_ns, steps.ends)]),
    )
    threads = steps.pids[waits.lanes] << _TID_BITS | steps.tids[waits.lanes]
    loops, waited_for = np.unique(threads, return_inverse=True)
    lanes = rows_of(loops, rows.pids << _TID_BITS | rows.tids)
    is_busy = (lanes >= 0) & (rows.states != State.AWAITING)
    is_busy &= ~samples.stacks.is_loop_at_rest[rows.stacks]
    holders = LaneIntervals.flattened(lanes, rows.starts, np.where(is_busy, rows.ends, rows.starts))
    turns = _joined(holders, lanes)
    return Holds(holders, _while_ready(replace(waits, rows=waited_for), holders, turns, steps))


def gil_holds(samples: Samples, steps: StepTimes, own: OwnSamples) -> Holds:
    """The GIL holds a step up while one other thread keeps it for long."""
    rows = samples.rows
    may_want = (own.rows.states != State.RUNNING) & ~own.rows.holds_gil
    may_want &= own.rows.wants_gil != 0
    waits = _joined(own.flattened(may_want), own.rows.stacks)
    processes, waited_for = np.unique(steps.pids[waits.lanes], return_inverse=True)
    lanes = rows_of(processes, rows.pids)
    holds = (lanes >= 0) & rows.holds_gil & (rows.states != State.AWAITING)
    holders = LaneIntervals.flattened(lanes, rows.starts, np.where(holds, rows.ends, rows.starts))
    turns = _joined(holders, rows.tids)
    turns = turns[turns.lengths >= LONG_TURN_NS]
    holders = holders[turns.at(holders.lanes, holders.starts) >= 0]
    return Holds(holders, _while_ready(replace(waits, rows=waited_for), holders, turns, steps))


def unnamed_workers(
    samples: Samples, steps: StepTimes, own: OwnSamples, is_waiting: np.ndarray
) -> LaneIntervals:
    """The samples of threads that worked for a step without its context, as a queue's do.

    Such a thread starts to run when the step begins a long wait, and stops when that wait ends.
    The lanes are steps, and the rows are indexes in `Samples.rows`.
    """
    rows = samples.rows
    waits = _joined(own.flattened(is_waiting), own.rows.stacks)
    waits = waits[waits.lengths >= LONG_TURN_NS]
    is_free = np.isin(rows.roles, (Role.GIL, Role.OTHER)) & (rows.states == State.RUNNING)
    threads, lanes = np.unique((rows.pids << _TID_BITS | rows.tids) * is_free, return_inverse=True)
    running = LaneIntervals.flattened(lanes, rows.starts, np.where(is_free, rows.ends, rows.starts))
    turns = _joined(running, lanes)
    found = [waits[np.arange(0)]]
    for lane in np.unique(turns.lanes[turns.lengths >= LONG_TURN_NS // 2]).tolist():
        near = waits[steps.pids[waits.lanes] == threads[lane] >> _TID_BITS]
        asked, slack_ns = np.full(len(near), lane), _SLACK_NS + near.lengths // _BACKLOG_DIVISOR
        turn = turns.at(asked, near.starts + near.lengths // 2)
        fits = (turn >= 0) & (turns.starts[turn] >= near.starts - slack_ns)
        fits &= np.abs(turns.ends[turn] - near.ends) <= slack_ns
        which, cut = running.within(asked[fits], near.starts[fits], near.ends[fits])
        found.append(replace(cut, lanes=near.lanes[fits][which]))
    joined = LaneIntervals(
        *(np.concatenate([vars(each)[key] for each in found]) for key in _FIELDS)
    )
    return LaneIntervals.flattened(joined.lanes, joined.starts, joined.ends).relabelled(joined.rows)


def _joined(pieces: LaneIntervals, keys: np.ndarray) -> LaneIntervals:
    """Join the pieces that follow each other on a lane, and whose rows have the same key."""
    own = keys[pieces.rows]
    is_first = np.ones(len(pieces), bool)
    is_first[1:] = (pieces.lanes[1:] != pieces.lanes[:-1]) | (own[1:] != own[:-1])
    is_first[1:] |= pieces.starts[1:] - pieces.ends[:-1] > _GAP_NS
    return replace(pieces[is_first], ends=pieces.ends[np.roll(is_first, -1)])


def _while_ready(
    waits: LaneIntervals, holders: LaneIntervals, turns: LaneIntervals, steps: StepTimes
) -> LaneIntervals:
    """Shorten each wait to the turns that ended within a usual step's time of its end."""
    own = steps[waits.lanes]
    since = waits.ends - own.usual_ns - _SLACK_NS
    reaches = turns.ends + turns.lengths // _BACKLOG_DIVISOR
    turns = _joined(LaneIntervals.flattened(turns.lanes, turns.starts, reaches), turns.lanes)
    found = turns.at(waits.rows, since)
    starts = np.where(found >= 0, looked_up(turns.starts, found), since)
    # A request is ready all the while that it waits to begin.
    is_ready = waits.ends <= own.starts + own.loop_wait_ns
    starts = np.where(is_ready, waits.starts, np.maximum(starts, waits.starts))
    # A sample shows the moment at its end, so one that outlasts the step is no witness.
    last = holders.at(waits.rows, waits.ends - 1)
    is_late = looked_up(holders.ends, last) > own.ends
    ends = np.where(is_late, looked_up(holders.starts, last), waits.ends)
    return replace(waits, starts=starts, ends=np.maximum(ends, starts))
