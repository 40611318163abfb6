"""What each step's time was spent on: running, sleeping, and each cause of loss."""

from dataclasses import dataclass, replace

import numpy as np

from aco.analyze.time_lost.accounts import Accounts, Entries
from aco.analyze.time_lost.causes import LOSSES, Cause
from aco.arrays import lane_parts
from aco.arrays.columns import ratio, sums
from aco.arrays.ids import IdIndex
from aco.arrays.intervals import LaneIntervals
from aco.store.narrow import make_room

# It is not known when an estimated loss happened. So another step's losses delay this one only if
# at least this share of that step lies inside it.
_INSIDE_SHARE = 0.8
_SAMPLED_SHARE = 0.8
# The median step is the mean of this many steps around the median, since any one may be unusual.
_MIDDLE_STEPS = 21


@dataclass(frozen=True)
class Spending:
    """The time of some steps, by cause.

    Every array has a column for each step. The first two have a row for each `Cause`.
    """

    # The time of the step's own thread. A column adds up to the step's length.
    own_ns: np.ndarray
    # Summed over the threads that work while the step's own thread sleeps for them.
    workers_ns: np.ndarray
    # The own thread's time on a CPU, including any spinning while it waits for its pool.
    on_cpu_ns: np.ndarray
    # How much of each step its thread's totals cover. Elsewhere, running cannot be told from sleep.
    sampled_ns: np.ndarray

    def __getitem__(self, steps: np.ndarray) -> "Spending":
        return Spending(*(table[..., steps] for table in vars(self).values()))

    def mean(self) -> "Spending":
        return Spending(*(table.mean(axis=-1, keepdims=True) for table in vars(self).values()))

    @property
    def is_sampled(self) -> np.ndarray:
        """Whether enough of each step was sampled to tell running from sleeping."""
        return np.asarray(self.sampled_ns >= _SAMPLED_SHARE * self.own_ns.sum(axis=0))

    @property
    def work_ns(self) -> np.ndarray:
        """The time for which each step's own thread ran, or slept while its workers did."""
        awaited = ratio(self.own_ns[Cause.WAITING], self.workers_ns.sum(axis=0))
        return np.asarray(self.own_ns[Cause.RUNNING] + awaited * self.workers_ns[Cause.RUNNING])


def middle_steps(rows: np.ndarray, durations: np.ndarray) -> np.ndarray:
    """The steps of about the median length, which together represent the usual step.

    `durations` has one for each of the rows.
    """
    reach, middle = min(len(rows) // 10, _MIDDLE_STEPS // 2), (len(rows) - 1) // 2
    make_room(len(rows))
    order = np.argsort(durations if durations.itemsize == 8 else durations.astype(np.int64))
    return np.asarray(rows[order[middle - reach : middle + reach + 1]].astype(np.int64))


def entries_delaying(accounts: Accounts, rows: np.ndarray) -> Entries:
    """The entries of these steps, and of other steps that ran inside them on their thread.

    On an event loop each moment is charged to only one step, though it delays all the open ones.
    """
    steps, owners = accounts.evidence.steps, accounts.work.owners
    hosts = rows[accounts.work.multiplexes[steps.lanes[rows]]]
    if len(hosts) == 0:
        return accounts.of_steps(rows, with_helpers=True)
    places, parts = lane_parts.within(owners.on_own_threads(), *steps.times_of(hosts))
    inside = np.unique(parts.rows)
    owned_ns = np.zeros(len(inside), np.int64)
    for own in owners.of_steps(inside):
        own = own[own.lanes == steps.lanes[own.rows]]
        np.add.at(owned_ns, np.searchsorted(inside, own.rows), own.lengths)
    guests = {}
    for place, host in enumerate(hosts.tolist()):
        during = parts[(places == place) & (parts.rows != host)]
        others, which = np.unique(during.rows, return_inverse=True)
        inside_ns = sums(which, during.lengths, len(others))
        guests[host] = others[
            inside_ns >= _INSIDE_SHARE * owned_ns[np.searchsorted(inside, others)]
        ]
    wanted = np.unique(np.concatenate([rows, *guests.values()]))
    entries = accounts.of_steps(wanted, with_helpers=True)
    felt = [entries[np.isin(entries.steps, rows)]]
    for host, others in guests.items():
        shared = entries[np.isin(entries.steps, others) & (entries.threads == steps.lanes[host])]
        felt.append(replace(shared, steps=np.full(len(shared.steps), host)))
    return Entries.joined(felt)


def spending_of(accounts: Accounts, entries: Entries, rows: np.ndarray) -> Spending:
    """The spending of the steps in `rows`, in that order. `entries` must hold all of theirs."""
    steps = accounts.evidence.steps
    columns = IdIndex(rows).rows_of(entries.steps)
    entries, columns = entries[columns >= 0], columns[columns >= 0]
    is_own = entries.threads == steps.lanes[entries.steps]
    is_spinning = ~is_own & accounts.work.spins[entries.threads]
    # From here on an entry's step is its column.
    entries = replace(entries, steps=columns)
    own_ns = _by_cause_and_step(entries[is_own], len(rows))
    own_ns[Cause.RUNNING] = 0
    own_ns[Cause.RUNNING] = np.maximum(steps.lengths[rows] - own_ns.sum(axis=0), 0)
    on_cpu_ns = own_ns[Cause.RUNNING].copy()
    if is_spinning.any():
        _charge_barrier_spins(accounts, own_ns, entries[is_own], entries[is_spinning])
    workers_ns = _by_cause_and_step(entries[~is_own & ~is_spinning], len(rows))
    workers_ns[Cause.WAITING] = 0
    workers_ns[Cause.RUNNING] += accounts.shares.brief_threads_ns(rows)
    awaited_ns = _awaited_workers(accounts, entries[is_own], len(rows))
    workers_ns = np.where(awaited_ns.sum(axis=0) > workers_ns.sum(axis=0), awaited_ns, workers_ns)
    sampled_ns = accounts.evidence.totals.flat.covered(*steps.times_of(rows))
    return Spending(own_ns, workers_ns, on_cpu_ns, sampled_ns)


def _by_cause_and_step(entries: Entries, count: int) -> np.ndarray:
    cells = entries.causes.astype(np.int64) * count + entries.steps
    return sums(cells, entries.amounts_ns.astype(float), len(Cause) * count).reshape(-1, count)


def _charge_barrier_spins(
    accounts: Accounts, own_ns: np.ndarray, own: Entries, pool: Entries
) -> None:
    """Move the time that a step's thread spun for a delayed pool from running to the loss.

    The thread spins at a barrier while a worker of its pool is held up, which looks like work but
    is not. Changes `own_ns` in place.
    """
    charges, events, count = accounts.charges, accounts.evidence.events, own_ns.shape[1]
    pool = pool[np.isin(pool.causes, LOSSES)]

    def by_step(entries: Entries) -> LaneIntervals:
        placed = charges.intervals[entries.charges]
        return LaneIntervals.flattened(entries.steps, placed.starts, placed.ends)

    placed = pool[pool.charges >= 0]
    # A worker that waits behind the step's own thread does not hold the step up.
    ahead = events.others_of(charges.evidence_rows[placed.charges])
    placed = placed[~np.append(accounts.work.has_steps, False)[ahead]]
    held = by_step(placed)
    both_ns = by_step(own[own.charges >= 0]).covered(held.lanes, held.starts, held.ends)
    added_ns = _by_cause_and_step(
        replace(placed[held.rows], amounts_ns=held.lengths - both_ns), count
    )

    estimated, worst_ns = pool[pool.charges < 0], np.zeros(own_ns.shape)
    for thread in np.unique(estimated.threads):
        worst_ns = np.maximum(
            worst_ns, _by_cause_and_step(estimated[estimated.threads == thread], count)
        )
    # A quota stops all threads at once. Other losses strike them independently.
    throttled_ns = worst_ns[Cause.CPU_THROTTLING] - own_ns[Cause.CPU_THROTTLING]
    worst_ns[Cause.CPU_THROTTLING] = 0
    awake_ns = own_ns.sum(axis=0) - own_ns[[Cause.WAITING, Cause.CPU_THROTTLING]].sum(axis=0)
    added_ns += own_ns[Cause.RUNNING] * ratio(worst_ns, awake_ns)
    added_ns[Cause.CPU_THROTTLING] += np.maximum(throttled_ns, 0)
    added_ns *= ratio(own_ns[Cause.RUNNING], added_ns.sum(axis=0))
    own_ns += added_ns
    own_ns[Cause.RUNNING] -= added_ns.sum(axis=0)


def _awaited_workers(accounts: Accounts, own: Entries, count: int) -> np.ndarray:
    """What workers did while steps slept for them, by cause and step.

    A worker counts for the step that it wakes, from when it last woke any step's thread. Where
    requests share a pool, only this tells which of them it was working for.
    """
    charges, events, work = accounts.charges, accounts.evidence.events, accounts.work
    waits = own[(own.causes == Cause.WAITING) & (own.charges >= 0)]
    wakers = events.others_of(charges.evidence_rows[waits.charges])
    by_worker = np.append(work.serves & ~work.spins, False)[wakers]
    waits, wakers = waits[by_worker], wakers[by_worker]
    awaited_ns = np.zeros((len(Cause), count))
    if len(wakers) == 0:
        return awaited_ns
    slept, answers = charges.intervals[waits.charges], accounts.answers
    earlier = answers.latest(wakers, events.ends[charges.evidence_rows[waits.charges]] - 1)
    starts = np.where(earlier >= 0, answers.starts[earlier], slept.starts)
    starts = np.clip(starts, slept.starts, slept.ends)
    rows, during = charges.of_servers.within(wakers, starts, slept.ends)
    np.add.at(awaited_ns, (during.rows, waits.steps[rows]), during.lengths)
    running_ns = sums(waits.steps, slept.ends - starts, count) - awaited_ns.sum(axis=0)
    awaited_ns[Cause.RUNNING], awaited_ns[Cause.WAITING] = running_ns, 0
    return awaited_ns
