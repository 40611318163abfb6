"""What the report's times are divided by, so that they are those of one step on one device."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from aco.analyze.device_time.usage import DeviceTime, Overlap
from aco.analyze.summary import Summary
from aco.arrays.columns import durations_ns, in_phase, threads_of
from aco.arrays.ids import IdSet
from aco.arrays.integers import NULL, groups, integers
from aco.arrays.nesting import Nesting
from aco.store.bundle import Bundle
from aco.store.narrow import pieces_in_phase

# With less of the time inside steps, a step's share of it would mislead.
_IN_STEPS_SHARE = 0.9
_TIMES = ["start_ns", "end_ns"]


@dataclass(frozen=True)
class Basis:
    divisor: float = 1
    # How many steps each device ran, or None if the times are not divided by steps.
    steps: int | None = None
    devices: int = 1
    # What to call those steps.
    noun: str = "steps"

    def of(self, total: float | None) -> float | None:
        return total if total is None or self.divisor == 1 else total / self.divisor

    @property
    def unit(self) -> str:
        """A few words to follow a time, or none if it is a plain total."""
        parts = ["step"] * bool(self.steps) + ["device"] * (self.devices > 1)
        return "a " + " and ".join(parts) if parts else ""

    @property
    def heading(self) -> str:
        return f"time {self.unit}" if self.unit else "total"

    @property
    def sentence(self) -> str:
        over = [f"{self.steps:,} {self.noun}"] if self.steps else []
        over += [f"{self.devices} devices"] * (self.devices > 1)
        if not over:
            return "Times are totals of all that was traced."
        whole = "" if self.steps else ", over all that was traced"
        each = " on ".join(["one step"] * bool(self.steps) + ["one device"] * (self.devices > 1))
        return f"Times are for {each}{whole}: the mean of {' on each of '.join(over)}."


PLAIN = Basis()


def for_each_step(device_time: DeviceTime, steps: int | None) -> DeviceTime:
    """Divide each device's own times by its steps."""

    def divided(part: Any) -> Any:
        changes = {
            name: divided(value) if isinstance(value, Overlap) else value / (steps or 1)
            for name, value in vars(part).items()
            if isinstance(value, Overlap) or (name.endswith("_ns") and value)
        }
        return replace(part, **changes)

    steady = device_time.steady and for_each_step(device_time.steady, steps)
    return replace(device_time, devices=[*map(divided, device_time.devices)], steady=steady)


def device_basis(bundle: Bundle, summary: Summary, of_spans: Basis) -> Basis:
    """The basis of kernels and of all that goes with them. Without kernels, that of operators."""
    count = _steps_with_rows(bundle, "kernels", "profiled", ("rank", "pid", "device"))
    if count is None:
        return _of_operators(bundle) or of_spans
    devices = len(summary.timeline.devices) if summary.timeline else 1
    steps = round(count / devices)
    if count <= devices:
        return Basis(devices, None, devices)
    return Basis(
        count, steps, devices, "traced steps" + " of all names" * (len(summary.steps.by_name) > 1)
    )


def steps_basis(bundle: Bundle, summary: Summary) -> Basis:
    """The basis of the time for which steps were open.

    It is a total if they have several names, or overlap on a thread and so share that time.
    """
    if len(summary.steps.by_name) > 1 or not summary.forensics:
        return PLAIN
    count = whole_ns = 0
    for steps in pieces_in_phase(bundle, "steps", _TIMES, "timed"):
        count, whole_ns = count + steps.num_rows, whole_ns + int(durations_ns(steps).sum())
    is_apart = summary.forensics.step_ns >= _IN_STEPS_SHARE * whole_ns
    return Basis(count, count) if count > 1 and is_apart else PLAIN


def span_basis(bundle: Bundle) -> Basis:
    # The overhead budget drops all of a step's spans or none, so only steps with spans count.
    count = _steps_with_rows(bundle, "spans", "timed", ()) or 0
    return Basis(count, count, noun="steps with spans") if count > 1 else PLAIN


def _steps_with_rows(bundle: Bundle, table: str, phase: str, places: tuple[str, ...]) -> int | None:
    """How many distinct pairs of a step and a place the rows have. None if there are no rows."""
    pieces = pieces_in_phase(bundle, table, [*_TIMES, "step_id", *places], phase)
    return _count_steps(((rows, integers(rows, "step_id")) for rows in pieces), places)


def _of_operators(bundle: Bundle) -> Basis | None:
    """Operators have no step's id, and so are placed in steps by their times."""
    if not bundle.row_count("operators"):
        return None
    columns = [*_TIMES, "rank", "pid"]
    steps = in_phase(bundle.table("steps", [*columns, "phase"]), "profiled")
    nesting = Nesting(threads_of(steps)[:2], integers(steps, "start_ns"), integers(steps, "end_ns"))

    def placed(rows: pa.Table) -> tuple[pa.Table, np.ndarray]:
        found = nesting.innermost(threads_of(rows)[:2], integers(rows, "start_ns"))
        return rows, np.where(found < 0, NULL, found)

    count = _count_steps(map(placed, pieces_in_phase(bundle, "operators", columns, "profiled")), ())
    if count is None:
        return None
    return Basis(count, count, noun="traced steps") if count > 1 else PLAIN


def _count_steps(
    pieces: Iterable[tuple[pa.Table, np.ndarray]], places: tuple[str, ...]
) -> int | None:
    """Takes rows and their steps' ids. Gives 0 if too little of their time is in steps."""
    by_place: defaultdict[tuple[int, ...], IdSet] = defaultdict(IdSet)
    inside_ns = whole_ns = 0
    for rows, ids in pieces:
        times_ns = durations_ns(rows)
        inside_ns, whole_ns = inside_ns + times_ns[ids != NULL].sum(), whole_ns + times_ns.sum()
        for place, own in groups(*(integers(rows, name) for name in places or [""])).items():
            by_place[place].add(ids[own])
    if not by_place:
        return None
    return sum(map(len, by_place.values())) if 0 < inside_ns >= _IN_STEPS_SHARE * whole_ns else 0
