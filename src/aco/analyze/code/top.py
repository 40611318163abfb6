"""The summary's `code`: the functions in which a session's time went."""

from dataclasses import dataclass

from aco.analyze.code.open_steps import OpenStep, ThreadStack, other_threads
from aco.analyze.code.profile import Function
from aco.analyze.code.samples import Role, Samples

_TOP, _AWAITED = 20, 5


@dataclass(frozen=True)
class Code:
    # The threads' time that `top` divides.
    sampled_ns: int
    # False if any of it is of a process without steps.
    in_steps: bool
    top: list[Function]
    # The same for the time in which asyncio steps were suspended.
    awaited_ns: int
    awaited: list[Function]
    # What the other threads were last doing, if a step is stuck.
    threads: list[ThreadStack]


def measure_code(samples: Samples, open_steps: list[OpenStep]) -> Code | None:
    """None if the session has no samples."""
    if not samples:
        return None
    rows = samples.counted()
    counted, awaited = samples.profile(rows), samples.profile(samples.awaited())
    return Code(
        sampled_ns=counted.total_ns,
        in_steps=bool((rows.roles == Role.STEP).all()),
        top=counted.top(_TOP),
        awaited_ns=awaited.total_ns,
        awaited=awaited.top(_AWAITED),
        threads=other_threads(samples, open_steps),
    )
