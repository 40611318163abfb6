"""The session's result: what delayed its steps, and how well that is known."""

from dataclasses import dataclass

import numpy as np

from aco.analyze.time_lost.accounts import Accounts
from aco.analyze.time_lost.causes import LOSSES, Cause
from aco.analyze.time_lost.evidence import is_text
from aco.analyze.time_lost.heavy_steps import NO_HEAVY_STEPS, find_heavy_steps
from aco.analyze.time_lost.losses import TimeLost, blame, loop_loss, tally, waiting_ns
from aco.analyze.time_lost.slowest import SlowStep, slowest_steps
from aco.arrays.intervals import LaneIntervals

_CAPABILITIES = ["CAP_BPF", "CAP_PERFMON"]
_UNSEEN: dict[str, list[Cause]] = {
    "bpf": [],
    "proc": [Cause.IRQ, Cause.BLOCKED],
    "stacks": [cause for cause in LOSSES if cause != Cause.GC],
    "gc": [cause for cause in LOSSES if cause != Cause.GC],
}


@dataclass(frozen=True)
class Forensics:
    # "bpf" or "proc". Without either, "stacks", or "gc" where only collections were recorded.
    source: str
    # The capabilities that would have allowed the probes. Empty if they ran.
    capabilities: list[str]
    # Causes that this source cannot see.
    unmeasured: list[str]
    # The time for which a step was open, summed over threads.
    step_ns: int
    # The loss to every cause, however small. `blamed` names those that matter.
    measured: list[TimeLost]
    blamed: list[str]
    # The part of each cause's delay that came with more work than usual, and so is not blamed.
    with_extra_work_ns: dict[str, int]
    # How long the steps' threads slept for a worker, a GPU, a timer or the network. This is not a
    # loss.
    waiting_ns: int | None
    slowest_steps: list[SlowStep]

    @property
    def time_lost(self) -> list[TimeLost]:
        """The losses that are blamed."""
        return [loss for loss in self.measured if loss.cause in self.blamed]


def find_time_lost(
    accounts: Accounts, step_id: int | None = None, only: np.ndarray | None = None
) -> Forensics:
    """Add up the losses of all steps, of one, or of those whose ids are in `only`.

    `accounts` should still hold the other steps: they show what is usual, and which threads work.
    """
    evidence, own_ns, sampled_ns = accounts.evidence, 0, 0
    for own in accounts.work.owners.on_own_threads():
        own_ns += int(own.lengths.sum())
        sampled_ns += int(evidence.totals.flat.covered(own.lanes, own.starts, own.ends).sum())
    steps: np.ndarray | slice
    if only is not None:
        steps = evidence.steps.rows_with(only)
        chosen = LaneIntervals.flattened(*evidence.steps.times_of(steps))
        entries, step_ns = accounts.of_steps(steps), int(chosen.lengths.sum())
    elif step_id is None:
        steps, entries, step_ns = slice(None), accounts.of_session(), own_ns
    else:
        steps = evidence.steps.rows_with(np.array([step_id]))
        entries, step_ns = accounts.of_steps(steps), int(evidence.steps.lengths[steps].sum())
    measured = tally(accounts, entries)
    heavy = NO_HEAVY_STEPS
    if blamed := blame(accounts, entries, measured, step_ns, heavy):
        heavy = find_heavy_steps(accounts, steps)
        blamed = blame(accounts, entries, blamed, step_ns, heavy)
    on_loop, is_blamed = loop_loss(accounts, steps, step_ns, measured)
    if on_loop:
        measured = sorted([*measured, on_loop], key=lambda loss: -loss.ns)
        blamed = [loss for loss in measured if loss in blamed or (is_blamed and loss is on_loop)]
    source = _source(accounts)
    # A step that no sample covers may have run or slept.
    is_seen = source == "bpf" or (source == "proc" and 2 * sampled_ns >= own_ns)
    return Forensics(
        source=source,
        capabilities=[] if source == "bpf" else _CAPABILITIES,
        unmeasured=[cause.key for cause in _unmeasured(accounts, source)],
        step_ns=step_ns,
        measured=measured,
        blamed=[loss.cause for loss in blamed],
        with_extra_work_ns={
            loss.cause: min(heavy.lost_ns[loss.cause], loss.delay_ns)
            for loss in measured
            if loss.cause in heavy.lost_ns
        },
        waiting_ns=waiting_ns(entries) if is_seen else None,
        slowest_steps=slowest_steps(accounts, among=None if isinstance(steps, slice) else steps)
        if step_id is None
        else [],
    )


def _source(accounts: Accounts) -> str:
    events, totals = accounts.evidence.events, accounts.evidence.totals
    if len(events) or is_text(totals.table, "source", "bpf").any():
        return "bpf"
    if len(totals):
        return "proc"
    return "stacks" if accounts.evidence.stack_samples else "gc"


def _unmeasured(accounts: Accounts, source: str) -> list[Cause]:
    """The causes that this session has no data for."""
    samples, unseen = accounts.evidence.samples.table, set(_UNSEEN[source])
    if samples.num_rows == 0:
        unseen |= {Cause.CPU_THROTTLING}
    if samples["host_steal_ns"].null_count == samples.num_rows:
        unseen |= {Cause.STEAL}
    if source == "proc" and samples["host_io_pressure_ns"].null_count == samples.num_rows:
        unseen |= {Cause.IO_WAIT}
    return sorted(unseen)
