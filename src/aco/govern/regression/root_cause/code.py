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
    """Give the functions that grew their share of the remainder, which is the last cause.

    The one that grew most is also added to the subject of more work on the CPU, if it has most.
    """

    def named(cause: RootCause) -> RootCause:
        if code and cause.cause == HOST_COMPUTE and 0 < cause.ns <= 2 * code[0].ns:
            return replace(cause, subject=f"{cause.subject}, most in {code[0].function}")
        return cause

    *known, remainder = map(named, causes)
    # A function's time includes its spans and its waits, so other causes may hold some of it.
    grown_ns = sum(own.ns for own in code)
    left_ns = min(grown_ns - sum(max(cause.ns, 0) for cause in known), remainder.ns)
    if left_ns <= 0:
        return [*known, remainder]
    functions = [_as_cause(own, own.ns * left_ns // grown_ns) for own in code]
    return [
        *sorted(known + functions, key=lambda cause: (cause.ns < 0, -abs(cause.ns))),
        replace(remainder, ns=remainder.ns - sum(cause.ns for cause in functions)),
    ]


def _as_cause(grown: GrownFunction, time_ns: int) -> RootCause:
    place = f"{grown.file}:{grown.line}" if grown.line else grown.file
    evidence = [f"at {place}, from sampled stacks"]
    return RootCause(
        "function_slower", grown.function, time_ns, grown.base_ns, grown.new_ns, evidence
    )
