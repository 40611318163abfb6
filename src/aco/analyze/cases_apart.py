"""Keeps a sweep's cases apart in the summary, since a time at one shape says little of another."""

from dataclasses import dataclass, replace
from typing import Any

from aco.analyze.attribution.results import Layer, OperatorCost
from aco.analyze.bottleneck.classify import Bottleneck
from aco.analyze.bottleneck.metrics import Metrics
from aco.analyze.device_time.usage import DeviceTime
from aco.analyze.kernels import TOP, LabelledTotal
from aco.analyze.sweep import CaseResult, Sweep
from aco.analyze.time_lost.losses import TimeLost
from aco.analyze.twin.roofline import Roofline
from aco.arrays.columns import NameTotal


@dataclass(frozen=True, kw_only=True)
class _OfCase:
    case: str


@dataclass(frozen=True)
class CaseTotal(_OfCase, NameTotal): ...


@dataclass(frozen=True)
class CaseKernel(_OfCase, LabelledTotal): ...


@dataclass(frozen=True)
class CaseOperator(_OfCase, OperatorCost): ...


@dataclass(frozen=True)
class CaseLayer(_OfCase, Layer): ...


@dataclass(frozen=True)
class CaseLoss(_OfCase, TimeLost): ...


@dataclass(frozen=True)
class CaseBottleneck(_OfCase, Bottleneck): ...


@dataclass(frozen=True)
class CaseRoofline(_OfCase, Roofline): ...


@dataclass(frozen=True)
class CaseMetrics(_OfCase, Metrics): ...


@dataclass(frozen=True)
class CaseTimeline(_OfCase, DeviceTime): ...


# These sections are no lists. They become those of one case.
_OF_ONE_CASE = {
    "bottleneck": CaseBottleneck,
    "roofline": CaseRoofline,
    "metrics": CaseMetrics,
    "timeline": CaseTimeline,
}


def with_cases_apart(results: dict[str, Any]) -> dict[str, Any]:
    """Give each list a row for each case, and the other sections the case `steps.name`.

    Counts and sums of the whole session stay as they are.
    """
    sweep: Sweep | None = results["sweep"]
    if sweep is None or len(sweep.cases) < 2:
        return results
    cases, results = sweep.cases, dict(results)
    headline = next((case for case in cases if case.name == results["steps"].name), cases[0])
    for key, kind in _OF_ONE_CASE.items():
        own = getattr(headline, key)
        results[key] = own and kind(**vars(own), case=headline.name)
    for key in ("spans", "copies", "runtime_calls"):
        totals = [
            CaseTotal(**vars(own), case=case.name)
            for case in cases
            for own in getattr(getattr(case, key), "top", ())
        ]
        results[key] = results[key] and replace(results[key], top=sorted(totals, key=_rank)[:TOP])
    kernels = [
        CaseKernel(own.name, own.calls, own.total_ns, f"{case.name}: {own.label}", case=case.name)
        for case in cases
        for own in case.kernels.top
    ]
    results["kernels"] = replace(results["kernels"], top=sorted(kernels, key=_rank)[:TOP])
    losses = [CaseLoss(**vars(own), case=case.name) for case in cases for own in case.time_lost]
    results["time_lost"] = sorted(losses, key=lambda own: -own.delay_ns)
    if attribution := results["attribution"]:
        operators = [
            CaseOperator(**vars(own), case=case.name) for case in cases for own in case.operators
        ]
        trees = sorted(filter(None, map(_layers, cases)), key=lambda tree: _rank(tree[0]))
        results["attribution"] = replace(
            attribution,
            operators=sorted(operators, key=_rank),
            layers=[layer for tree in trees for layer in tree],
            layer_count=len(trees) + sum(case.layer_count for case in cases),
            outside_layers=[],
        )
    return results


def _rank(row: NameTotal | OperatorCost | Layer) -> int:
    return -row.total_ns


def _layers(case: CaseResult) -> list[CaseLayer]:
    """The case as a top layer, followed by its own layers."""
    name, outside = case.name, case.outside_layers
    parts: list[Layer | OperatorCost] = [*outside, *(own for own in case.layers if not own.depth)]
    if not parts:
        return []
    calls, total_ns = sum(own.calls for own in parts), sum(own.total_ns for own in parts)
    own_ns = sum(own.total_ns for own in outside)
    found = [CaseLayer(name, None, name, 0, calls, total_ns, own_ns, outside, case=name)]
    for own in case.layers:
        parent = name if own.parent is None else f"{name}/{own.parent}"
        inside = replace(own, path=f"{name}/{own.path}", parent=parent, depth=own.depth + 1)
        found.append(CaseLayer(**vars(inside), case=name))
    return found
