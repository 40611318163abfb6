"""The code that slow steps ran, or were held up by, beyond the usual step."""

from dataclasses import dataclass, field, replace

import numpy as np

from aco.analyze.code.clocks import cpu_bounds_ns, cpu_share, witnessed
from aco.analyze.code.holds import (
    LONG_TURN_NS,
    StepTimes,
    gil_holds,
    loop_holds,
    own_samples,
    unnamed_workers,
)
from aco.analyze.code.profile import Place, Profile, State, largest
from aco.analyze.code.samples import Role, SampleRows, Samples
from aco.arrays.columns import sums
from aco.arrays.integers import NULL
from aco.arrays.intervals import Intervals, LaneIntervals
from aco.store.attributes import Value

_SHOWN = 5
# A function is named from this share of the extra time, and from this much time.
_NAMED_SHARE, _NAMED_NS = 0.1, 20_000_000
# It must also exceed what the chance of sampling gives by this factor.
_NOISE_FACTOR = 1.5
# Samples stand for the parts of a step that have none, up to this many times their own length.
_MOST_STRETCHED = 4
# Samples or wake-ups must show that a thread wanted the GIL, for this share of a wait for it.
_CONFIRMED_SHARE = 0.5
# One sample shows where a step was held up, but not that the code there took the time. That
# needs successive samples, between which the thread ran or slept for this long.
_WITNESSED_NS = 2_500_000


@dataclass(frozen=True)
class ExtraPlace(Place):
    """A function with time beyond what the usual step spends in it."""

    # "step" for the step's own code. "loop" or "gil" for other code, which held that.
    role: str
    # The thread that ran it, and the step that it worked for, if any.
    tid: int
    step_id: int | None
    # For a holder that worked for a step: that step's name and `request_id`.
    step_name: str | None = None
    request_id: Value | None = None


@dataclass(frozen=True)
class ExtraCode:
    """What samples say of a slow step's extra time. The times add up to no more than it."""

    places: list[ExtraPlace] = field(default_factory=list)
    # The step's own time, by `State`.
    own_ns: tuple[int, ...] = (0,) * len(State)
    # The time for which others held its event loop, or the GIL.
    loop_ns: int = 0
    gil_ns: int = 0
    # The part of its own time in which it held an event loop.
    on_loop_ns: int = 0
    # These two may overlap the others. For this long beyond their usual time, the places are known
    # to have run or slept, rather than waited for a CPU or the GIL.
    unhindered_ns: int = 0
    # The part of its own time in which it waited for the GIL, while no one thread kept that.
    in_gil_queue_ns: int = 0
    # Whether its threads' CPU clocks show more work than usual. If not, the part of its running
    # time for which they show that it had no CPU.
    has_worked: bool = False
    off_cpu_ns: int = 0


@dataclass(frozen=True)
class _Division:
    """Steps' time, with each moment given to one sample. That is a holder's if one held it up."""

    by_role: dict[Role, SampleRows]
    # The mean step's profile for each role.
    profiles: dict[Role, Profile]
    # By how much the profiles stretch the rows, to make up for the moments without a sample.
    stretch: float


def find_extra_code(
    samples: Samples,
    slow: StepTimes,
    usual: StepTimes,
    timeouts_ns: np.ndarray,
    usual_sums: Profile | None,
) -> ExtraCode:
    """Compare the mean of the `slow` steps with the `usual` ones.

    `timeouts_ns` is how long each slow step's thread can have waited for the GIL, going by how
    often it woke. A rolling session has no samples of usual steps, and gives `usual_sums`.
    """
    usual_ns = float(slow.usual_ns.mean())
    excess_ns = float(slow.lengths.mean()) - usual_ns
    if excess_ns <= 0:
        return ExtraCode()
    spent = _divide(samples, slow, timeouts_ns)
    of_usual = _divide(samples, usual, np.full(len(usual), np.inf))
    common = of_usual.profiles
    if usual_sums:
        common = {role: usual_sums * (role == Role.STEP) for role in common}
    sampled_ns = sum(profile.total_ns for profile in common.values()) or 1
    common = {role: profile * (usual_ns / sampled_ns) for role, profile in common.items()}
    if not (samples.of_steps(slow.ids).wants_gil == 1).any():
        # If the GIL is always that busy, it is not what made this step wait longer.
        common[Role.GIL] *= (usual_ns + excess_ns) / max(usual_ns, 1)

    grown = {
        role: np.maximum(own.by_function() - common[role].by_function(), 0)
        for role, own in spent.profiles.items()
    }
    scale = min(excess_ns / max(sum(own.sum() for own in grown.values()), 1), 1)
    places, unhindered_ns = [], 0.0
    for role, times_ns in grown.items():
        rows = spent.by_role[role]
        noise_ns = _noise_ns(samples, rows, usual_ns) / len(slow)
        least_ns = np.maximum(_NOISE_FACTOR * noise_ns, max(_NAMED_SHARE * excess_ns, _NAMED_NS))
        extra = spent.profiles[role].beyond(common[role])
        witnessed_ns = samples.profile(witnessed(rows)).by_function() / len(slow)
        shown_ns = witnessed_ns - common[role].by_function()
        is_named = (times_ns * scale >= least_ns) & (witnessed_ns >= _WITNESSED_NS)
        for function in largest(times_ns * is_named, _SHOWN):
            place = extra.place(function, times_ns[function] * scale)
            places.append(_with_its_thread(samples, place, role, rows, function))
            unhindered_ns += max(shown_ns[function], 0)

    def extra_ns(role: Role, cells: tuple[slice | int, slice | np.ndarray]) -> float:
        own, others = (side[role].times_ns[cells].sum() for side in (spent.profiles, common))
        return float(max(own - others, 0))

    every = slice(None)
    amounts = [extra_ns(Role.STEP, (state, every)) for state in State]
    amounts += [extra_ns(role, (every, every)) for role in (Role.LOOP, Role.GIL)]
    factor = min(excess_ns / max(sum(amounts), 1), 1)
    *own_ns, loop_ns, gil_ns = (round(amount * factor) for amount in amounts)
    on_loop_ns = extra_ns(Role.STEP, (slice(State.AWAITING), samples.stacks.is_on_loop))
    places.sort(key=lambda place: -place.ns)
    own = spent.by_role[Role.STEP]
    usual_cpu_ns = common[Role.STEP].times_ns[State.RUNNING].sum()
    usual_cpu_ns *= cpu_share(of_usual.by_role[Role.STEP])
    least_work_ns, most_work_ns = (
        max(ns / len(slow) - usual_cpu_ns, 0) for ns in cpu_bounds_ns(own)
    )
    has_worked = bool(least_work_ns >= _WITNESSED_NS)
    off_cpu_ns = max(own_ns[State.RUNNING] - most_work_ns * spent.stretch, 0)
    return ExtraCode(
        places[:_SHOWN],
        tuple(own_ns),
        loop_ns,
        gil_ns,
        on_loop_ns=round(on_loop_ns * factor),
        unhindered_ns=round(unhindered_ns),
        in_gil_queue_ns=round(own.times_ns[own.wants_gil == 1].sum() / len(slow)),
        has_worked=has_worked,
        off_cpu_ns=0 if has_worked else round(off_cpu_ns),
    )


def _divide(samples: Samples, steps: StepTimes, timeouts_ns: np.ndarray) -> _Division:
    reach_ns = LONG_TURN_NS + steps.lengths // 4
    samples = samples.near(Intervals.union(steps.starts - reach_ns, steps.ends + reach_ns))
    own = own_samples(samples, steps)
    gil = gil_holds(samples, steps, own).pieces()
    gil = gil[samples.rows.tids[gil.rows] != steps.tids[gil.lanes]]
    gil = gil[samples.rows.step_ids[gil.rows] != steps.ids[gil.lanes]]
    wanted_ns = sums(own.steps, own.rows.times_ns * (own.rows.wants_gil == 1), len(steps))
    held_ns = sums(gil.lanes, gil.lengths, len(steps))
    is_confirmed = np.maximum(wanted_ns, timeouts_ns) >= _CONFIRMED_SHARE * held_ns
    is_running = own.rows.states == State.RUNNING
    is_worker = own.rows.tids != steps.tids[own.steps]
    # Where these overlap, the first one has the moment: a step that waits for its worker is doing
    # what the worker does.
    layers = [
        (Role.STEP, own.rows, own.flattened(is_running)),
        (Role.GIL, samples.rows, gil[is_confirmed[gil.lanes]]),
        (Role.STEP, own.rows, own.flattened(~is_running & is_worker)),
        (Role.STEP, samples.rows, unnamed_workers(samples, steps, own, ~is_running)),
        (Role.LOOP, samples.rows, loop_holds(samples, steps, own).pieces()),
        (Role.STEP, own.rows, own.flattened(~is_running & ~is_worker)),
    ]
    taken, parts = layers[0][2][np.arange(0)], []
    for role, source, pieces in layers:
        times_ns = pieces.lengths - taken.covered(pieces.lanes, pieces.starts, pieces.ends)
        parts.append((role, replace(source[pieces.rows], times_ns=times_ns)))
        both = zip(*((side.lanes, side.starts, side.ends) for side in (taken, pieces)), strict=True)
        taken = LaneIntervals.flattened(*map(np.concatenate, both))
    # A step's samples do not stand for the time before it first ran.
    early = np.arange(len(steps)), steps.starts, steps.starts + steps.loop_wait_ns
    unseen_ns = (steps.loop_wait_ns - taken.covered(*early)).sum()
    stretch = (steps.lengths.sum() - unseen_ns) / max(taken.lengths.sum(), 1)
    by_role = {
        role: SampleRows.joined([rows for own_role, rows in parts if own_role == role])
        for role in (Role.STEP, Role.LOOP, Role.GIL)
    }
    stretch = min(stretch, _MOST_STRETCHED)
    factor = stretch / max(len(steps), 1)
    profiles = {role: samples.profile(by_role[role]) * factor for role in by_role}
    return _Division(by_role, profiles, stretch)


def _noise_ns(samples: Samples, rows: SampleRows, usual_ns: float) -> np.ndarray:
    """For each function, about how much time chance alone can give it.

    A sample that hits a function by chance overstates it by its own length, or by a usual step's
    if that is shorter.
    """
    stacks = samples.stacks
    functions = stacks.function_of[stacks.blamed[rows.stacks]]
    squares = np.minimum(rows.times_ns, usual_ns) ** 2
    return np.asarray(np.sqrt(np.bincount(functions, squares, stacks.function_count)))


def _with_its_thread(
    samples: Samples, place: Place, role: Role, rows: SampleRows, function: int
) -> ExtraPlace:
    """Add the thread and the step that ran the function for longest."""
    stacks = samples.stacks
    rows = rows[stacks.function_of[stacks.blamed[rows.stacks]] == function]
    pairs, which = np.unique(np.stack([rows.tids, rows.step_ids]), axis=1, return_inverse=True)
    tid, step_id = pairs[:, np.bincount(which.ravel(), rows.times_ns).argmax()].tolist()
    return ExtraPlace(
        **vars(place), role=role.name.lower(), tid=tid, step_id=None if step_id == NULL else step_id
    )
