"""The result of a comparison: what `aco diff --json` prints."""

from dataclasses import dataclass, field
from typing import Any, Literal

from aco.analyze.gpu_time import GpuTimeSource
from aco.analyze.pace import Clock
from aco.govern.regression.breakdown.functions import GrownFunction
from aco.govern.regression.change import Change, Outcome
from aco.govern.regression.conditions import Difference
from aco.govern.regression.root_cause.causes import RootCause
from aco.govern.regression.runs import Latencies
from aco.store.documents import as_document

SCHEMA_VERSION = 1
Statistic = Literal["median", "mean"]


@dataclass(frozen=True)
class Sample(Latencies):
    """One side's steps of one name."""

    name: str
    # What was tested: the statistic of each run.
    runs_ns: list[float]
    # For a typical step with GPU kernels: their summed time, and the time in which none ran.
    kernels_ns: int | None = None
    idle_ns: int | None = None
    # Over all steps, as in the summary.
    device_median_ns: float | None = None
    device_p99_ns: float | None = None
    device_source: GpuTimeSource | None = None


@dataclass(frozen=True)
class StepVerdict(Change):
    """The verdict on one step name, with its causes."""

    name: str
    # "mean" if stalls have changed, which a median does not show.
    statistic: Statistic
    # `new_ns` less `base_ns`. The causes add up to it.
    delta_ns: int
    causes: list[RootCause]
    base: Sample
    new: Sample
    # Which time was judged. It is "device" if the GPU sets the pace on either side.
    clock: Clock = field(default="host", kw_only=True)
    # The runs' times were brought to one mix of phases and sizes before they were compared.
    like_for_like: bool = field(default=False, kw_only=True)
    # The Python functions that grew, largest first.
    code: list[GrownFunction] = field(default_factory=list, kw_only=True)


@dataclass(frozen=True)
class Verdict(StepVerdict):
    """The verdict on the step name that fared worst, together with those on every name."""

    schema_version: int
    by_name: dict[str, StepVerdict]
    # The base's step names that the new side lacks, as when all those steps failed.
    unjudged: list[str]
    differences: list[Difference]
    warnings: list[str]
    base_sessions: list[str]
    new_sessions: list[str]
    # Of very many names, `by_name` has the costliest and the worst. This counts the others.
    unlisted: dict[Outcome, int] = field(default_factory=dict, kw_only=True)

    def to_dict(self) -> dict[str, Any]:
        return {"schema_version": self.schema_version} | dict(as_document(self))
