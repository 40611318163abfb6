"""Naming the Python function behind a slowdown."""

from collections.abc import Sequence
from dataclasses import replace

from aco.analyze.time_lost.causes import HOST_COMPUTE, IN_THE_WAY, Cause
from aco.govern.regression.breakdown.functions import GrownFunction, grown_functions
from aco.govern.regression.breakdown.parts import Breakdown
from aco.govern.regression.change import Change
from aco.govern.regression.root_cause.causes import RootCause

# These lengthen whichever function is running. If they explain this much, none is named.
_NOT_BY_CODE = {cause.key for cause in (*IN_THE_WAY, Cause.GC)}
_NOT_BY_CODE_SHARE = 2 / 3


def grown_code(
    base: Breakdown | None,
    new: Breakdown | None,
    with_stalls: bool,
    change: Change,
    causes: Sequence[RootCause],
) -> list[GrownFunction]:
    """The functions that grew. Empty unless the new side may be slower through its own code."""
    if not (base and base.code and new and new.code) or change.verdict in ("pass", "improvement"):
        return []
    of_others_ns = sum(
        cause.ns
        for cause in causes
        if cause.cause in _NOT_BY_CODE or cause.cause.startswith("kernel_")
    )
    if max(of_others_ns, 0) >= _NOT_BY_CODE_SHARE * (change.new_ns - change.base_ns):
        return []
    return grown_functions(base.code, new.code, (change.base_ns, change.new_ns), with_stalls)


def with_code(causes: list[RootCause], code: Sequence[GrownFunction]) -> list[RootCause]:
    """Add the function that grew most to the subject of more work on the CPU, if it has most."""

    def named(cause: RootCause) -> RootCause:
        if code and cause.cause == HOST_COMPUTE and 0 < cause.ns <= 2 * code[0].ns:
            return replace(cause, subject=f"{cause.subject}, most in {code[0].function}")
        return cause

    return [*map(named, causes)]
