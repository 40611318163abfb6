"""What the report's times are divided by, so that they are those of one step on one device."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from aco.analyze.device_time.usage import DeviceTime, Overlap
from aco.analyze.summary import Summary
from aco.arrays.columns import durations_ns, in_phase, threads_of
from aco.arrays.integers import NULL, groups, integers, looked_up
from aco.arrays.intervals import Nesting
from aco.store.bundle import Bundle

# With less of the time inside steps, a step's share of it would mislead.
_IN_STEPS_SHARE = 0.9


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


def device_basis(bundle: Bundle, summary: Summary) -> Basis:
    """The basis of kernels and of all that goes with them. Without kernels, that of operators."""
    columns = ["start_ns", "end_ns", "step_id", "rank", "pid", "tid", "phase"]
    kernels = in_phase(bundle.table("kernels", [*columns, "device"]), "profiled")
    if kernels.num_rows == 0:
        operators = in_phase(bundle.table("operators", [*{*columns} - {"step_id"}]), "profiled")
        return _of_host(bundle, operators) if operators else span_basis(bundle)
    devices = len(summary.timeline.devices) if summary.timeline else 1
    ids = integers(kernels, "step_id")
    if not _is_in_steps(kernels, ids):
        return Basis(devices, None, devices)
    places = [integers(kernels, name)[ids != NULL] for name in ("rank", "pid", "device")]
    by_device = groups(*places).values()
    count = sum(len(np.unique(ids[ids != NULL][rows])) for rows in by_device)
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
    steps = in_phase(bundle.table("steps", ["start_ns", "end_ns", "phase"]), "timed")
    if steps.num_rows < 2 or len(summary.steps.by_name) > 1 or not summary.forensics:
        return PLAIN
    is_apart = summary.forensics.step_ns >= _IN_STEPS_SHARE * durations_ns(steps).sum()
    return Basis(steps.num_rows, steps.num_rows) if is_apart else PLAIN


def span_basis(bundle: Bundle) -> Basis:
    spans = in_phase(bundle.table("spans", ["start_ns", "end_ns", "step_id", "phase"]), "timed")
    ids = integers(spans, "step_id")
    if not _is_in_steps(spans, ids):
        return Basis()
    # The overhead budget drops all of a step's spans or none, so only steps with spans count.
    count = len(np.unique(ids[ids != NULL]))
    return Basis(count, count, noun="steps with spans") if count > 1 else Basis()


def _of_host(bundle: Bundle, rows: pa.Table) -> Basis:
    """The basis of rows that have no step's id, and so are placed in steps by their times."""
    steps = bundle.table("steps", ["start_ns", "end_ns", "rank", "pid", "tid", "phase"])
    steps = in_phase(steps, "profiled")
    if steps.num_rows < 2:
        return Basis()
    nesting = Nesting(threads_of(steps)[:2], integers(steps, "start_ns"), integers(steps, "end_ns"))
    found = nesting.innermost(threads_of(rows)[:2], integers(rows, "start_ns"))
    ids = looked_up(np.arange(steps.num_rows), found)
    count = len(np.unique(ids[ids != NULL]))
    return (
        Basis(count, count, noun="traced steps")
        if count > 1 and _is_in_steps(rows, ids)
        else Basis()
    )


def _is_in_steps(rows: pa.Table, step_ids: np.ndarray) -> bool:
    times_ns = durations_ns(rows)
    return bool(0 < times_ns[step_ids != NULL].sum() >= _IN_STEPS_SHARE * times_ns.sum())
