"""What limits on requests and their tokens are checked against. Like evaluate.py, no pyarrow."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from aco.arrays.histogram import Histogram, Integers


@dataclass(frozen=True, eq=False)
class Outcomes:
    """An entry for each request. A time that is unknown is negative."""

    duration_ns: Integers
    ttft_ns: Integers
    # The mean time between its tokens.
    inter_token_ns: Integers
    failed: np.ndarray
    # False if it is open, or its client left. Its times are then only the least that they can be.
    is_finished: np.ndarray


@dataclass(frozen=True, eq=False)
class ServingFigures:
    """The requests of one step name over one window. Unknown values are None."""

    ttft: Histogram | Integers | None = None
    inter_token: Histogram | Integers | None = None
    queue: Histogram | Integers | None = None
    output_tokens: int | None = None
    outcomes: Outcomes | None = None
    # How long each unfinished request has waited for its first token, or for its next one.
    unanswered_ns: Sequence[int] = ()
    silent_ns: Sequence[int] = ()
    # Requests beyond the outcomes that are taken to be good, and bad.
    assumed: tuple[int, int] = field(default=(0, 0))

    def times_of(self, name: str) -> tuple[Histogram | Integers | None, Sequence[int]]:
        """One of SERVING_TIMES, and the waits of that kind that have not ended."""
        return {
            "ttft": (self.ttft, self.unanswered_ns),
            "inter_token": (self.inter_token, self.silent_ns),
            "queue": (self.queue, ()),
        }[name]

    def with_more(self, good: int, bad: int) -> "ServingFigures":
        return replace(self, assumed=(good, bad))


def count_good(serving: ServingFigures, good_ns: Mapping[str, float]) -> tuple[int, int] | None:
    """How many requests kept within these times, and how many are decided. None if unknown.

    An unfinished request is decided once it is past a time.
    """
    if (outcomes := serving.outcomes) is None:
        return None
    is_bad = outcomes.failed.astype(bool)
    for name, most_ns in good_ns.items():
        times_ns = getattr(outcomes, f"{name}_ns")
        # A request of one token has no time between tokens, but each has a first.
        if name == "ttft" and len(times_ns) and (times_ns < 0).all() and not is_bad.all():
            return None
        is_bad |= times_ns > most_ns
    good = int((outcomes.is_finished & ~is_bad).sum()) + serving.assumed[0]
    return good, good + int(is_bad.sum()) + serving.assumed[1]
