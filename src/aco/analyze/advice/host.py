"""Names the host's code: what held the event loop, and what runs most in a CPU-bound program."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from aco.analyze.advice.item import Advice, quoted
from aco.analyze.advice.sequence import Evidence
from aco.analyze.code.profile import State
from aco.analyze.code.samples import read_samples
from aco.analyze.device_time.gap_code import place_of
from aco.analyze.time_lost.accounts import Accounts
from aco.analyze.time_lost.sampled_code import loop_holders
from aco.arrays.columns import in_phase, largest_totals
from aco.arrays.integers import integers

# A function or span is named if it has this share of the time.
_LEAST_SHARE = 0.1
_MOST_HOLDERS = 3


def name_loop_holders(accounts: Accounts | None, lost: Advice) -> list[Advice]:
    """Divide the wait for the event loop among the functions that held it, if they were sampled."""
    if accounts is None or not accounts.evidence.stack_samples:
        return [lost]
    profile = loop_holders(accounts.evidence, accounts.loop_delays_ns)
    found = []
    for own in profile.places(_MOST_HOLDERS):
        if (share := own.ns / profile.total_ns) < _LEAST_SHARE:
            break
        subject = quoted([place_of(own)])
        action = f"Make {subject} await, or move it to a thread with `asyncio.to_thread`."
        if own.state == "running":
            action = f"Speed up {subject}, or move it off the event loop to another process."
        saved_ns = lost.saves_ns and round(share * lost.saves_ns)
        doing = "runs" if own.state == "running" else "blocks"
        found.append(
            replace(
                lost,
                action=action,
                saves_at_most_ns=saved_ns,
                saves_ns=saved_ns,
                pattern="held_event_loop",
                evidence=f"It {doing} on the loop for {share:.0%} of the time in which other "
                "requests were seen waiting for it.",
            )
        )
    return found or [lost]


def largest_on_the_host(evidence: Evidence) -> Iterator[Advice]:
    """The function that ran most in the steps that ended, or else the largest span."""
    bundle = evidence.bundle
    accounts = evidence.accounts
    if samples := accounts.evidence.stack_samples if accounts else read_samples(bundle):
        rows = samples.counted()
        is_open = np.isin(rows.step_ids, integers(bundle.table("open_steps"), "step_id"))
        profile = samples.profile(rows[(rows.states == State.RUNNING) & ~is_open])
        for own in profile.places(1):
            yield Advice(
                f"Start with {quoted([place_of(own)])}.",
                "host_compute",
                pattern="largest_part",
                evidence=f"It takes {own.ns / profile.total_ns:.0%} of the sampled time on a CPU.",
            )
            return
    pieces = bundle.pieces("spans", ["name", "start_ns", "end_ns", "phase"])
    for span in largest_totals((in_phase(piece, "timed") for piece in pieces), 1)[0]:
        if span.total_ns >= _LEAST_SHARE * evidence.basis_ns > 0:
            share = min(span.total_ns / evidence.basis_ns, 1)
            yield Advice(
                f"Start with the span {quoted([span.name])}.",
                "host_compute",
                pattern="largest_part",
                evidence=f"It takes {share:.0%} of the steps' time.",
                layers=[span.name],
            )
            return
    if not bundle.metadata.sources:
        yield Advice("Put `aco.span` around the parts of a step, to see which takes the time.")
