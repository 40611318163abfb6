"""The share of a step's time that each Python function has, and the functions that grew."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from aco.analyze.code.frames import Frame, short_file
from aco.analyze.code.profile import largest
from aco.analyze.code.samples import SampleRows, Samples

_MOST_FUNCTIONS, _SHOWN = 100, 3
# A step that takes this many times the 90th percentile is a stall, which the median does not feel.
_STALL_RATIO = 3
# A rolling session's sums stand for about one sample for each such interval.
_TICK_NS = 50_000_000
# A function is named if it has this share of the change, and this many standard errors.
_NAMED_SHARE, _SIGMAS = 0.15, 2.5


@dataclass(frozen=True)
class FunctionShare(Frame):
    """A function's share of the steps' time, with the libraries that it called.

    Its file has no folder, so that two checkouts of one program agree.
    """

    # Without the stalls, and with them.
    share: float
    share_of_all: float


@dataclass(frozen=True)
class StepCode:
    functions: list[FunctionShare]
    # How many equal samples would be as precise as those that there were.
    samples: float


@dataclass(frozen=True)
class GrownFunction(Frame):
    """A function that takes longer in a step than it did."""

    ns: int
    base_ns: int
    new_ns: int


def code_of(samples: Samples, name: str, ids: np.ndarray, lengths: np.ndarray) -> StepCode | None:
    """The code of these steps of one name. None if none of them was sampled."""
    if not (samples and len(ids)):
        return None
    stalled = samples.of_steps(ids[lengths > _STALL_RATIO * np.percentile(lengths, 90)])
    rows = samples.sums_of(name) if len(samples.sums) else samples.of_steps(ids)
    whole = samples.profile(rows)
    usual = whole.beyond(samples.profile(stalled))
    if not usual.total_ns:
        return None
    shares, of_all = (own.by_function() / own.total_ns for own in (usual, whole))
    found = []
    for function in largest(np.maximum(shares, of_all), _MOST_FUNCTIONS):
        place = whole.place(function, 0)
        both = round(shares[function], 5), round(of_all[function], 5)
        found.append(FunctionShare(place.function, short_file(place.file), place.line, *both))
    count = usual.total_ns / _TICK_NS if len(samples.sums) else _effective_count(rows, stalled)
    return StepCode(found, round(count, 1))


def _effective_count(rows: SampleRows, left_out: SampleRows) -> float:
    times_ns = rows.times_ns[~np.isin(rows.step_ids, left_out.step_ids)].astype(float)
    return float(times_ns.sum() ** 2 / max(times_ns @ times_ns, 1))


def pooled(sessions: Sequence[StepCode]) -> StepCode | None:
    """Join several sessions' code. Each counts for its samples."""
    if not (total := sum(own.samples for own in sessions)):
        return None
    alike = defaultdict(list)
    for session in sessions:
        for own in session.functions:
            alike[own.function, own.file].append((session.samples / total, own))
    functions = [
        replace(
            found[-1][1],
            share=round(sum(weight * own.share for weight, own in found), 5),
            share_of_all=round(sum(weight * own.share_of_all for weight, own in found), 5),
        )
        for found in alike.values()
    ]
    functions.sort(key=lambda own: -max(own.share, own.share_of_all))
    return StepCode(functions[:_MOST_FUNCTIONS], round(total, 1))


def grown_functions(
    base: StepCode, new: StepCode, step_ns: tuple[int, int], with_stalls: bool
) -> list[GrownFunction]:
    """The functions that grew by more than sampling explains, in a step of these durations."""
    before = {(own.function, own.file): own for own in base.functions}
    found, counts = [], np.maximum([base.samples, new.samples], 0)
    for own in new.functions:
        pair = before.get((own.function, own.file)), own
        shares = np.array([(f.share_of_all if with_stalls else f.share) if f else 0 for f in pair])
        base_ns, new_ns = (shares * step_ns).tolist()
        # One more sample for it and one against it, so that a share of 0 is not taken as exact.
        smoothed = np.clip((shares * counts + 1) / (counts + 2), 0, 1)
        error_ns = np.hypot(*np.sqrt(smoothed * (1 - smoothed) / (counts + 2)) * step_ns)
        if new_ns - base_ns >= max(_SIGMAS * error_ns, _NAMED_SHARE * (step_ns[1] - step_ns[0])):
            times_ns = map(round, (new_ns - base_ns, base_ns, new_ns))
            found.append(GrownFunction(own.function, own.file, own.line, *times_ns))
    return sorted(found, key=lambda own: -own.ns)[:_SHOWN]
