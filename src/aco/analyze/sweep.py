"""The cases of one `aco run`, each by itself, and the best batch size among them."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from aco.analyze.attribution.results import Layer, OperatorCost
from aco.analyze.bottleneck.classify import Bottleneck
from aco.analyze.bottleneck.metrics import Metrics
from aco.analyze.device_time.usage import DeviceTime
from aco.analyze.kernels import (
    Kernels,
)
from aco.analyze.latency import Latency
from aco.analyze.section_inputs import SectionInputs
from aco.analyze.time_lost.findings import Forensics
from aco.analyze.time_lost.losses import TimeLost
from aco.analyze.totals import Totals
from aco.analyze.twin.roofline import Roofline
from aco.store.metadata import RUNTIME_FILE

# A larger batch costs latency and memory, so it must gain more than this to be the better one.
_LEAST_GAIN = 0.02
_SECTIONS = ("metrics", "timeline", "time_lost", "forensics", "spans", "copies", "runtime_calls")
_Section = Callable[[str, SectionInputs], Any]


@dataclass(frozen=True)
class CaseResult:
    """One model with one set of shapes on one provider. Its steps have its name."""

    name: str
    # None for a model whose shapes are fixed. An inference is then one item.
    batch_size: int | None
    median_ns: int | None
    p99_ns: int | None
    # The batch over the median latency.
    items_per_s: float | None
    # Whether its P99 is within the latency limit. None without a limit.
    meets_limit: bool | None
    bottleneck: Bottleneck
    kernels: Kernels
    operators: list[OperatorCost]
    roofline: Roofline | None
    layers: list[Layer]
    layer_count: int
    outside_layers: list[OperatorCost]
    metrics: Metrics
    timeline: DeviceTime | None
    time_lost: list[TimeLost]
    forensics: Forensics | None
    spans: Totals
    copies: Totals | None
    runtime_calls: Totals | None


@dataclass(frozen=True)
class BestBatch:
    """The choice among cases that differ only in their batch size."""

    # What those cases have in common.
    series: str
    case: str
    batch_size: int | None
    items_per_s: float | None
    # None without a latency limit, or if no case meets it.
    case_within_limit: str | None
    batch_size_within_limit: int | None
    items_per_s_within_limit: float | None


@dataclass(frozen=True)
class Sweep:
    latency_limit_ns: int | None
    cases: list[CaseResult]
    best: list[BestBatch]


def measure_sweep(inputs: SectionInputs, section: _Section) -> Sweep | None:
    """Returns None unless the session is of `aco run`, with several cases or a latency limit.

    `section` computes the summary's section of some name.
    """
    runtime = inputs.bundle.document(RUNTIME_FILE) or {}
    by_name, limit_ns = inputs.steps.by_name, runtime.get("latency_limit_ns")
    described = [case for case in runtime.get("cases", []) if case["name"] in by_name]
    if len(described) < (2 if limit_ns is None else 1):
        return None
    cases = [
        _measure(inputs.cases[case["name"]], case, by_name[case["name"]], limit_ns, section)
        for case in described
    ]
    series = defaultdict(list)
    for case, result in zip(described, cases, strict=True):
        if result.batch_size and result.items_per_s:
            series[case["series"]].append(result)
    best = [_best(name, own) for name, own in series.items() if len(_sizes(own)) > 1]
    return Sweep(limit_ns, cases, best)


def _measure(
    own: SectionInputs,
    case: dict[str, Any],
    latency: Latency,
    limit_ns: int | None,
    section: _Section,
) -> CaseResult:
    attribution = own.attribution_and_chain[0]
    batch_size, median_ns, p99_ns = case.get("batch_size"), latency.median_ns, latency.p99_ns
    return CaseResult(
        name=case["name"],
        batch_size=batch_size,
        median_ns=median_ns,
        p99_ns=p99_ns,
        items_per_s=(batch_size or 1) * 1e9 / median_ns if median_ns else None,
        meets_limit=None if limit_ns is None or p99_ns is None else p99_ns <= limit_ns,
        bottleneck=own.diagnosis.bottleneck,
        kernels=section("kernels", own),
        operators=attribution.operators if attribution else [],
        roofline=own.roofline_and_missing[0],
        layers=attribution.layers if attribution else [],
        layer_count=attribution.layer_count if attribution else 0,
        outside_layers=attribution.outside_layers if attribution else [],
        **{key: section(key, own) for key in _SECTIONS},
    )


def _sizes(cases: list[CaseResult]) -> set[int | None]:
    return {case.batch_size for case in cases}


def _best(series: str, cases: list[CaseResult]) -> BestBatch:
    best = _smallest_of_the_fastest(cases)
    assert best is not None
    within = _smallest_of_the_fastest([case for case in cases if case.meets_limit])
    return BestBatch(
        series=series,
        case=best.name,
        batch_size=best.batch_size,
        items_per_s=best.items_per_s,
        case_within_limit=within.name if within else None,
        batch_size_within_limit=within.batch_size if within else None,
        items_per_s_within_limit=within.items_per_s if within else None,
    )


def _smallest_of_the_fastest(cases: list[CaseResult]) -> CaseResult | None:
    most = max((case.items_per_s or 0 for case in cases), default=0)
    fastest = (case for case in cases if (case.items_per_s or 0) * (1 + _LEAST_GAIN) >= most)
    return min(fastest, key=lambda case: case.batch_size or 0, default=None)
