"""Explains the slowest steps by comparing each with the median of the steps that are like it."""

from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from aco.analyze.code.extra_code import ExtraCode, ExtraPlace
from aco.analyze.like_steps import LikeSteps
from aco.analyze.standing_out import StandingOut, find_standing_out
from aco.analyze.time_lost.accounts import Accounts, Entries
from aco.analyze.time_lost.causes import (
    EVENT_LOOP,
    HOST_COMPUTE,
    LOSSES,
    UNEXPLAINED,
    Cause,
)
from aco.analyze.time_lost.extra_time import split_extra_time
from aco.analyze.time_lost.losses import Culprit, TimeLost, tally
from aco.analyze.time_lost.sampled_code import (
    ASLEEP,
    STOPPED,
    extra_code_of,
    is_due_to_code,
    with_sampled_causes,
)
from aco.analyze.time_lost.spending import entries_delaying, middle_steps, spending_of
from aco.analyze.time_lost.stalls import stalls_during
from aco.arrays.integers import batches, stable_order
from aco.store.attributes import Value, step_attributes

_SHOWN = 5
# A cause is named if it explains this much of the difference.
_NAMED_SHARE = 0.1


@dataclass(frozen=True)
class SlowStep:
    """A slow step, and the causes of its extra time."""

    name: str | None
    # Its position among the steps of its name, from 1.
    number: int
    step_id: int | None
    start_ns: int
    duration_ns: int
    # Of the steps that are like it: those of its name, phase and size.
    median_ns: int
    # The cause of most of its extra time: the first key of `extra_ns`.
    cause: str
    # Its extra time by cause, largest first. Each includes the waits that it brought with it.
    extra_ns: dict[str, int]
    # How much longer than the median step it ran on a CPU, itself or in its workers.
    extra_work_ns: int
    # The losses that were larger than its extra work accounts for.
    time_lost: list[TimeLost]
    # The median step's loss to each of those causes.
    usual_ns: dict[str, int]
    # How much longer than the median step it slept for something that it asked for.
    extra_waiting_ns: int
    # For how much of its extra time its whole process stood still.
    stopped_ns: int
    unexplained_ns: int
    # What it ran beyond the usual step, or what held it up. Largest first.
    code: list[ExtraPlace]
    attributes: dict[str, Value]
    standing_out: list[StandingOut]
    # For how much of its extra time it held an event loop, and how many steps that delayed.
    held_loop_ns: int
    held_up_steps: int


def slowest_steps(
    accounts: Accounts, count: int = _SHOWN, among: np.ndarray | None = None
) -> list[SlowStep]:
    """The steps that exceed the median of their like by the most time.

    A step that held up some of them is listed too, however many victims it has. With `among`, the
    choice is from those rows, and one is listed even if none of them is slow.
    """
    like, ids = accounts.evidence.like, accounts.evidence.steps.ids
    rows = np.flatnonzero(like.is_slow) if among is None else among
    rows = rows[stable_order(like.usual_ns[rows] - like.lengths[rows])]
    slow = rows[like.is_slow[rows]] if like.is_slow[rows].any() else rows[:1]
    found = _explain_each(accounts, slow[:count])
    holders = [place.step_id for step in found for place in step.code[:1] if place.role != "step"]
    unlisted = slow[count:][np.isin(ids[slow[count:]], [own for own in holders if own is not None])]
    for step in _explain_each(accounts, unlisted[: count // 2]):
        victims = [place for place, own in enumerate(found) if own.step_id not in holders]
        found = [own for place, own in enumerate(found) if place not in victims[-1:]] + [step]
    return found


def compare_steps(accounts: Accounts, slow: np.ndarray, usual: np.ndarray) -> SlowStep:
    """Compare the mean of the `slow` steps with the median of the `usual` ones.

    The result has the name, number, start and attributes of the first slow step.
    """
    steps = accounts.evidence.steps
    middle = middle_steps(usual, steps.lengths[usual])
    entries = accounts.of_steps(np.concatenate([slow, middle]), with_helpers=True)
    median_ns = round(np.median(steps.lengths[usual]))
    [attributes] = _attributes_of(accounts, slow[:1])
    return _explain(accounts, entries, slow, usual, middle, median_ns, attributes)


def _explain_each(accounts: Accounts, slow: np.ndarray) -> list[SlowStep]:
    if len(slow) == 0:
        return []
    like = accounts.evidence.like
    of_likes, middles = {}, []
    for row in slow.tolist():
        if (key := (like.kinds[row], like.usual_ns[row])) not in of_likes:
            of_likes[key] = _middle_peers(like, row)
        middles.append(of_likes[key])
    entries = entries_delaying(accounts, np.unique(np.concatenate([slow, *middles])))
    # A step can have millions of peers, so they are found again and not kept.
    each = zip(slow.tolist(), middles, _attributes_of(accounts, slow), strict=True)
    return [
        _explain(
            accounts,
            entries,
            np.array([row]),
            like.peers(row),
            middle,
            int(like.usual_ns[row]),
            attributes,
        )
        for row, middle, attributes in each
    ]


def _middle_peers(like: LikeSteps, row: int) -> np.ndarray:
    peers = like.peers(row)
    ratios = np.empty(len(peers))
    for own in batches(len(peers)):
        ratios[own] = like.lengths[peers[own]] / np.maximum(like.usual_ns[peers[own]], 1)
    return middle_steps(peers, ratios)


def _attributes_of(accounts: Accounts, rows: np.ndarray) -> list[dict[str, Value]]:
    ids = accounts.evidence.steps.ids[rows].tolist()
    found = step_attributes(accounts.evidence.bundle, ids)
    return [found[step_id] for step_id in ids]


def _explain(
    accounts: Accounts,
    entries: Entries,
    slow: np.ndarray,
    peers: np.ndarray,
    middle: np.ndarray,
    median_ns: int,
    attributes: dict[str, Value],
) -> SlowStep:
    """Compare the mean of the `slow` steps with the mean of the `middle` ones among the `peers`."""
    evidence, step, count = accounts.evidence, int(slow[0]), len(slow)
    steps = evidence.steps
    spent, usual = (spending_of(accounts, entries, rows).mean() for rows in (slow, middle))
    extra = split_extra_time(spent, usual)
    spent_ns, usual_ns, caused_ns = (
        [round(time_ns) for time_ns in table[:, 0].tolist()]
        for table in (extra.slow_ns, extra.usual_ns, extra.caused_ns)
    )
    duration_ns = int(steps.lengths[slow].sum()) // count
    excess_ns = int(duration_ns - median_ns)
    # Time outside waits and sleeps counts as running only if the thread was being sampled.
    caused_ns[Cause.RUNNING] *= bool(spent.is_sampled[0])
    code = extra_code_of(evidence, slow, peers[~evidence.like.is_slow[peers]], median_ns)
    loop_wait_ns = evidence.loop_wait_ns[slow].mean() - evidence.loop_wait_ns[middle].mean()
    workers_ns = spent.workers_ns.sum() - usual.workers_ns.sum()
    # A step that is listed though it was not slow has nothing to explain.
    caused_ns = [time_ns * (excess_ns > 0) for time_ns in caused_ns]
    stalls = stalls_during(evidence, slow)
    by_cause = with_sampled_causes(
        _by_cause(caused_ns, excess_ns),
        code,
        stalls,
        round(loop_wait_ns),
        max(round(workers_ns), 0),
    )
    named = [key for key, ns in by_cause.most_common() if ns >= max(_NAMED_SHARE * excess_ns, 1)]
    is_by_code = is_due_to_code(evidence, slow, by_cause, code, stalls)
    slept_ns, stopped_ns = by_cause.pop(ASLEEP), by_cause.pop(STOPPED, 0)

    measured = {loss.cause: loss for loss in tally(accounts, entries[np.isin(entries.steps, slow)])}
    losses = {
        own.key: _mean_loss(measured.get(own.key), own.key, spent_ns[own], count) for own in LOSSES
    }
    pid = int(evidence.threads.pids[steps.lanes[step]])
    losses |= _sampled_losses(code, by_cause, losses, stalls.shortage.key, pid)
    usual_losses = Counter({cause.key: usual_ns[cause] for cause in LOSSES})
    by_cause[Cause.BLOCKED.key] += slept_ns + stopped_ns
    work_ns = max(spent_ns[Cause.RUNNING] - usual_ns[Cause.RUNNING], 0) or by_cause[HOST_COMPUTE]
    held_loop_ns = code.on_loop_ns * (is_by_code and 2 * code.on_loop_ns >= excess_ns)

    [row] = steps.table.slice(step, 1).to_pylist()
    is_named = steps.names.codes == steps.names.codes[step]
    return SlowStep(
        name=row["name"],
        number=int(np.count_nonzero(is_named & (steps.starts < steps.starts[step]))) + 1,
        step_id=row["step_id"],
        start_ns=int(steps.starts[step]),
        duration_ns=duration_ns,
        median_ns=int(median_ns),
        cause=by_cause.most_common(1)[0][0] if excess_ns > 0 else UNEXPLAINED,
        extra_ns=dict((+by_cause).most_common()),
        extra_work_ns=work_ns * (HOST_COMPUTE in named),
        time_lost=[losses[key] for key in named if key in losses],
        usual_ns={key: usual_losses[key] for key in named if key in losses},
        extra_waiting_ns=slept_ns * (ASLEEP in named),
        stopped_ns=stopped_ns * (STOPPED in named),
        unexplained_ns=by_cause[UNEXPLAINED],
        code=code.places if is_by_code else [],
        attributes=attributes | ({} if row["items"] is None else {"items": row["items"]}),
        standing_out=find_standing_out(
            evidence.attributes_of, steps.ids, evidence.like, step, attributes, peers
        ),
        held_loop_ns=held_loop_ns,
        held_up_steps=_held_up_steps(accounts, step) if held_loop_ns else 0,
    )


def _by_cause(caused_ns: list[int], excess_ns: int) -> Counter[str]:
    """The extra time under the names of its causes, so that it adds up to `excess_ns`."""
    # The causes that grew can add up to more than the step did: others may have shrunk, and
    # estimates can overlap recorded time. They then share the extra time in proportion.
    if (grown_ns := sum(caused_ns)) > excess_ns > 0:
        caused_ns = [time_ns * excess_ns // grown_ns for time_ns in caused_ns]
    by_cause = Counter({cause.key: caused_ns[cause] for cause in (*LOSSES, Cause.WAITING)})
    by_cause[HOST_COMPUTE] = caused_ns[Cause.RUNNING]
    by_cause[UNEXPLAINED] = max(excess_ns - by_cause.total(), 0)
    return by_cause


def _sampled_losses(
    code: ExtraCode, by_cause: Counter[str], measured: dict[str, TimeLost], shortage: str, pid: int
) -> dict[str, TimeLost]:
    """The waits for the event loop, and those for a CPU or the GIL that only samples have shown.

    `shortage` is the cause under which the waits for a CPU count.
    """
    loop_ns, blocked = by_cause[EVENT_LOOP], Cause.BLOCKED.key
    found = {EVENT_LOOP: TimeLost(EVENT_LOOP, loop_ns, loop_ns, estimated=False, culprits=[])}
    if (queued_ns := by_cause[shortage]) > 2 * measured[shortage].delay_ns:
        found[shortage] = TimeLost(shortage, queued_ns, queued_ns, estimated=True, culprits=[])
    if (gil_ns := by_cause[blocked]) > 2 * measured[blocked].ns:
        holders = [
            Culprit(None, pid, place.tid, place.ns, same_process=True, held_gil=True)
            for place in code.places
            if place.role == "gil"
        ]
        found[blocked] = TimeLost(blocked, gil_ns, gil_ns, estimated=True, culprits=holders[:1])
    return found


def _held_up_steps(accounts: Accounts, row: int) -> int:
    """How many other steps waited for the event loop while this one was open on it."""
    steps = accounts.evidence.steps
    delayed = np.flatnonzero(accounts.loop_delays_ns)
    lanes, starts, ends = steps.times_of(delayed[delayed != row])
    is_beside = (starts < steps.ends_of(row)) & (ends > steps.starts[row])
    return int((is_beside & (lanes == steps.lanes[row])).sum())


def _mean_loss(loss: TimeLost | None, cause: str, delay_ns: int, count: int) -> TimeLost:
    """Turn the loss of `count` steps into their mean.

    `loss` is None if it was a shared worker's, and was charged to other steps.
    """
    if loss is None:
        return TimeLost(cause, delay_ns, delay_ns, estimated=False, culprits=[])
    culprits = [replace(culprit, ns=culprit.ns // count) for culprit in loss.culprits]
    return replace(loss, ns=max(loss.ns // count, delay_ns), delay_ns=delay_ns, culprits=culprits)
