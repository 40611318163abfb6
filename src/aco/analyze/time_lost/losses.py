"""Adds up the loss to each cause, names the tasks behind it, and decides what to blame."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.time_lost.accounts import Accounts, Entries
from aco.analyze.time_lost.causes import EVENT_LOOP, LOSSES, Cause
from aco.analyze.time_lost.heavy_steps import HeavySteps
from aco.arrays.columns import ratio, sums
from aco.arrays.integers import NULL, integers, nullable, otherwise, with_columns

# A cause is blamed from this share of the steps' time. Every machine loses a little, to timer
# interrupts, wake-ups and young collections.
_BLAMED_SHARE = 0.05
# A shared virtual machine loses several percent in bursts, however idle it is inside.
_BLAMED_SHARES = {Cause.STEAL.key: 0.1}
_BLAMED_NS = 1_000_000
# A smaller cause is blamed if it makes the tail: it doubles one step in a hundred, and at least
# three, by 10 ms or more each.
_TAIL_SHARE, _TAIL_STEPS, _TAIL_NS = 0.01, 3, 10_000_000
_ESTIMATED_SHARE = 0.1
_CULPRITS = 3


@dataclass(frozen=True)
class Culprit:
    """A process that had the CPU, or a thread that ended a wait."""

    name: str | None
    pid: int | None
    tid: int | None
    ns: int
    same_process: bool
    held_gil: bool


@dataclass(frozen=True)
class TimeLost:
    """The time lost to one cause."""

    cause: str
    # Summed over threads.
    ns: int
    # How much it delayed the steps: the loss of their own threads or of their worst-hit worker,
    # whichever is larger.
    delay_ns: int
    estimated: bool
    culprits: list[Culprit]


def tally(accounts: Accounts, entries: Entries) -> list[TimeLost]:
    """The loss to each cause, largest first."""
    found = (_loss(accounts, cause, entries[entries.causes == cause]) for cause in LOSSES)
    return sorted((loss for loss in found if loss.ns), key=lambda loss: -loss.ns)


def waiting_ns(entries: Entries) -> int:
    return int(entries.amounts_ns[entries.causes == Cause.WAITING].sum())


def blame(
    accounts: Accounts, entries: Entries, losses: list[TimeLost], step_ns: int, heavy: HeavySteps
) -> list[TimeLost]:
    """Choose the losses that are large enough to matter.

    Losses that came with the extra work of `heavy` steps do not count: the host did not cause them.
    """
    if len(heavy.rows):
        entries = entries[~np.isin(entries.steps, heavy.rows)]
    step_ns -= heavy.extra_ns
    return [
        loss
        for loss in losses
        if loss.delay_ns - heavy.lost_ns.get(loss.cause, 0)
        >= max(_BLAMED_SHARES.get(loss.cause, _BLAMED_SHARE) * step_ns, _BLAMED_NS)
        or _makes_tail(accounts, entries, Cause[loss.cause.upper()])
    ]


def _makes_tail(accounts: Accounts, entries: Entries, cause: Cause) -> bool:
    """Whether the cause makes enough steps of some name at least twice as long as the median."""
    steps = accounts.evidence.steps
    own = entries[(entries.causes == cause) & (entries.steps >= 0)]
    own = own[own.threads == steps.lanes[own.steps]]
    if own.amounts_ns.sum() < _TAIL_STEPS * _TAIL_NS:
        return False
    rows, places = np.unique(own.steps, return_inverse=True)
    return _doubles_enough_steps(accounts, rows, sums(places, own.amounts_ns, len(rows)))


def _doubles_enough_steps(accounts: Accounts, rows: np.ndarray, lost_ns: np.ndarray) -> bool:
    steps = accounts.evidence.steps
    is_doubled = lost_ns >= np.maximum(steps.median_lengths, _TAIL_NS)[steps.names.codes[rows]]
    enough = np.maximum(_TAIL_SHARE * steps.names.counts, _TAIL_STEPS)
    return bool((steps.names[rows[is_doubled]].counts >= enough).any())


def loop_loss(
    accounts: Accounts, rows: np.ndarray | slice, step_ns: int, others: list[TimeLost]
) -> tuple[TimeLost | None, bool]:
    """What these steps lost to their event loops, and whether that is to be blamed.

    Steps on a loop overlap, so the delay is the share of `step_ns` that the loss has of them all.
    The `others` are taken out of that first, since they also strike the loop's holder.
    """
    delayed = np.flatnonzero(accounts.loop_delays_ns[rows])
    delayed = delayed if isinstance(rows, slice) else rows[delayed]
    lost_ns = accounts.loop_delays_ns[delayed]
    if not (total_ns := int(lost_ns.sum())):
        return None, False
    share = total_ns / int(accounts.evidence.steps.lengths[rows].sum())
    delay_ns = round(share * max(step_ns - sum(loss.delay_ns for loss in others), 0))
    loss = TimeLost(EVENT_LOOP, total_ns, delay_ns, estimated=False, culprits=[])
    return loss, share >= _BLAMED_SHARE or _doubles_enough_steps(accounts, delayed, lost_ns)


def _loss(accounts: Accounts, cause: Cause, entries: Entries) -> TimeLost:
    threads, has_steps = accounts.evidence.threads, accounts.work.has_steps
    by_thread = sums(entries.threads, entries.amounts_ns, len(threads))
    worst_workers = np.zeros(threads.process_count, np.int64)
    np.maximum.at(worst_workers, threads.processes, by_thread * ~has_steps)
    lost_ns = int(by_thread.sum())
    return TimeLost(
        cause=cause.key,
        ns=lost_ns,
        delay_ns=int(max(by_thread[has_steps].sum(), worst_workers.sum())),
        estimated=bool(entries.amounts_ns[entries.charges < 0].sum() > _ESTIMATED_SHARE * lost_ns),
        culprits=_culprits(accounts, entries[entries.charges >= 0]),
    )


def _culprits(accounts: Accounts, entries: Entries) -> list[Culprit]:
    """The few tasks that caused most of these entries.

    Threads of the same process are listed singly, and other processes as a whole.
    """
    charges, events, threads = accounts.charges, accounts.evidence.events, accounts.evidence.threads
    evidence_rows, holders = (
        charges.evidence_rows[entries.charges],
        charges.holders[entries.charges],
    )
    known = (evidence_rows >= 0) | (holders >= 0)
    if not known.any():
        return []
    entries, evidence_rows, holders = entries[known], evidence_rows[known], holders[known]
    is_gil = holders >= 0

    columns = events.table.select(["start_ns", "end_ns", "other_pid", "other_tid", "other_ns"])
    of_evidence_rows = partial(
        integers, columns.take(pa.array(evidence_rows, mask=evidence_rows < 0))
    )
    pids = np.where(is_gil, threads.pids[holders], of_evidence_rows("other_pid"))
    tids = np.where(is_gil, threads.tids[holders], of_evidence_rows("other_tid"))
    is_own = pids == threads.pids[entries.threads]
    # The CPU may have changed hands during a wait.
    lengths = np.where(is_gil, 1, of_evidence_rows("end_ns") - of_evidence_rows("start_ns"))
    shares = ratio(otherwise(of_evidence_rows("other_ns"), lengths), lengths)
    amounts_ns = np.rint(entries.amounts_ns * shares).astype(np.int64)
    # A thread's name is known only from events in which it was the other task.
    naming = np.full(len(threads) + 1, NULL)
    if is_gil.any():
        naming[events.others] = np.arange(len(events))
    namings = nullable(np.where(is_gil, naming[holders], evidence_rows))
    named = pa.table(
        {
            "pid": nullable(pids),
            "tid": pa.array(tids, mask=~is_own),
            "name": events.table["other_name"].combine_chunks().take(namings),
            "same_process": is_own,
            "ns": amounts_ns,
            "gil_ns": amounts_ns * is_gil,
        }
    )
    by_name = named.group_by(["pid", "tid", "same_process", "name"]).aggregate(
        [("ns", "sum"), ("gil_ns", "sum")]
    )
    names = pc.cast(by_name["name"], pa.string())
    unseen = pc.if_else(pc.is_null(by_name["pid"]), names, None)
    by_name = with_columns(by_name, name=names, unseen=unseen)
    # A process is named after its thread with the most time.
    by_name = by_name.sort_by([("ns_sum", "descending"), ("name", "ascending")])
    tasks = by_name.group_by(["pid", "tid", "same_process", "unseen"], use_threads=False).aggregate(
        [("name", "first"), ("ns_sum", "sum"), ("gil_ns_sum", "sum")]
    )
    return [
        Culprit(
            name=row["name_first"],
            pid=row["pid"],
            tid=row["tid"],
            ns=row["ns_sum_sum"],
            same_process=row["same_process"],
            held_gil=2 * row["gil_ns_sum_sum"] > row["ns_sum_sum"],
        )
        for row in tasks.sort_by([("ns_sum_sum", "descending")]).slice(0, _CULPRITS).to_pylist()
    ]
