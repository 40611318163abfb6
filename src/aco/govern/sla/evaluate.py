"""Checking figures against an SLA. The daemon uses this, so it must not import pyarrow."""

import math
import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np

from aco.analyze.pace import gpu_sets_pace
from aco.arrays.histogram import Histogram, Integers, bounds_ns, histogram_of, merged, middle_ns
from aco.govern.sla.limits import Limit, Sla
from aco.govern.sla.quantities import (
    DERIVED,
    METRICS,
    LimitSide,
    Unit,
    is_of_requests,
    percent_of,
    quantity_of,
    serving_time_of,
)
from aco.govern.sla.serving import ServingFigures, count_good

SCHEMA_VERSION = 1
SlaStatus = Literal["pass", "warn", "inconclusive", "breach"]
# From best to worst.
STATUSES: tuple[SlaStatus, ...] = ("pass", "warn", "inconclusive", "breach")
# How the reason of a finding starts when its value is a GPU time.
BY_GPU_TIME = "GPU time, which sets the pace"
NO_SUCH_TIME = "no request of the window has such a time"
BEYOND_CHANCE = 0.001
# The worst-case duration of a lost step. It is over a year.
_LOST_STEP_NS = 1 << 55


@dataclass(frozen=True, eq=False)
class Figures:
    """The measurements of one model and step name over one window. Unknown values are None."""

    model: str | None = None
    step: str | None = None
    # A histogram, or each step's duration in nanoseconds.
    latency: Histogram | Integers | None = None
    total_ns: int | None = None
    max_ns: int | None = None
    failed: int | None = None
    # If this is None, each step counts as one item.
    items: int | None = None
    # The wall time in which those steps ran.
    window_ns: int | None = None
    # The same steps' GPU times, and why those are unknown if most steps used a GPU without one.
    device_latency: Histogram | Integers | None = None
    unknown_pace: str | None = None
    # How long each step that has not ended has been open.
    open_ages_ns: Sequence[int] = ()
    # Steps that were dropped, and may have been of this name.
    lost: int = 0
    memory_bytes: int | None = None
    gpu_memory_bytes: int | None = None
    # The mean of the GPU that drew most, and the energy of all of them.
    power_w: float | None = None
    energy_j: float | None = None
    # None unless the steps are requests that give tokens, or are queued.
    serving: ServingFigures | None = None
    derived: Mapping[str, float | None] = field(default_factory=dict)
    # Why a metric is unknown, by its name in the file.
    missing: Mapping[str, str] = field(default_factory=dict)

    @property
    def count(self) -> int:
        if isinstance(self.latency, Histogram):
            return self.latency.count
        return 0 if self.latency is None else len(self.latency)


@dataclass(frozen=True)
class Finding:
    """The result of checking one limit."""

    model: str | None
    step: str | None
    metric: str
    status: SlaStatus
    # `value`, `limit` and `warn` are in `unit`.
    value: float | None
    unit: Unit
    side: LimitSide
    limit: float | None
    warn: float | None
    steps: int
    reason: str | None


@dataclass(frozen=True)
class SlaResult:
    schema_version: int
    path: str | None
    # The worst of the findings.
    status: SlaStatus
    findings: list[Finding]
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        return vars(self) | {"findings": [dict(vars(own)) for own in self.findings]}


def evaluate(sla: Sla, figures: Figures) -> list[Finding]:
    """A finding for each limit that covers the figures. Limits on tokens cover only requests."""
    limits = sla.limits_for(figures.model, figures.step)
    return [finding for limit in limits if (finding := evaluate_limit(limit, figures))]


def evaluate_limit(limit: Limit, figures: Figures) -> Finding | None:
    if not is_of_requests(limit.metric):
        return _judge(limit, figures)
    return None if figures.serving is None else _judge_serving(limit, figures, figures.serving)


def unjudged_limits(
    sla: Sla,
    scopes: list[tuple[str | None, str | None]],
    gives_tokens: Callable[[str | None], bool],
) -> list[Finding]:
    """An inconclusive finding for each limit that covers none of these models and step names."""
    findings = []
    for rule in sla.limits:
        if any(rule.covers(*scope) for scope in scopes):
            unjudged = [own for own in rule.limits if is_of_requests(own.metric)]
            if unjudged and any(gives_tokens(own[1]) and rule.covers(*own) for own in scopes):
                continue
            reason = "no step that it covers gave tokens"
        else:
            unjudged, reason = rule.limits, _why_uncovered(scopes, by_model=rule.model is not None)
        absent = Figures(rule.model, rule.step)
        findings += [_finding(own, absent, "inconclusive", None, reason) for own in unjudged]
    return findings


def worst(findings: Iterable[Finding]) -> SlaStatus:
    """The worst status. With no findings it is inconclusive, since nothing was shown to hold."""
    statuses = {finding.status for finding in findings}
    return max(statuses, key=STATUSES.index) if statuses else "inconclusive"


def _why_uncovered(scopes: list[tuple[str | None, str | None]], by_model: bool) -> str:
    names = [
        f"{step} of {model or 'no named model'}" if by_model else step
        for model, step in scopes
        if step is not None
    ]
    return f"no step matches; there are: {', '.join(names[:10])}" if names else "there are no steps"


def _judge(limit: Limit, figures: Figures) -> Finding:
    """Check a limit against host times, GPU times and open steps, and report the worst."""
    finding = _judge_alone(limit, figures)
    is_latency = finding.unit == "ns"
    if is_latency and figures.device_latency is not None:
        of_device = _judge_alone(limit, _with_latency(figures, figures.device_latency))
        if gpu_sets_pace(of_device.value, finding.value):
            figures = _with_latency(figures, figures.device_latency)
            reason = "; ".join(filter(None, (BY_GPU_TIME, of_device.reason)))
            finding = replace(of_device, reason=reason)
    if is_latency and limit.side == "max" and figures.open_ages_ns:
        with_open = _judge_alone(limit, _with_more(figures, figures.open_ages_ns))
        # An open step's age is only a lower bound, so it may worsen a figure but never improve it.
        is_worse = (with_open.value or 0) > (finding.value or 0)
        if is_worse and (finding.value is not None or with_open.status == "breach"):
            count = len(figures.open_ages_ns)
            figures = _with_more(figures, figures.open_ages_ns)
            finding = replace(with_open, reason=f"with the ages of the steps still open: {count:,}")
    if figures.lost and finding.status != "inconclusive" and _lost_could_decide(limit, figures):
        reason = f"{figures.lost:,} steps were dropped, and they could decide it"
        return replace(finding, status="inconclusive", reason=reason)
    if is_latency and figures.unknown_pace and finding.status in ("pass", "warn"):
        return replace(finding, status="inconclusive", reason=figures.unknown_pace)
    return finding


def _judge_serving(limit: Limit, figures: Figures, serving: ServingFigures) -> Finding:
    """Check a limit on requests. Each of their times is judged as a latency is."""
    if found := serving_time_of(limit.metric):
        time, statistic = found
        times, unended_ns = serving.times_of(time)
        missing = {statistic: NO_SUCH_TIME}
        own = Figures(figures.model, figures.step, open_ages_ns=unended_ns, missing=missing)
        own = replace(own if times is None else _with_latency(own, times), lost=figures.lost)
        finding = _judge(replace(limit, metric=statistic), own)
        reason = finding.reason
        if reason and time == "inter_token" and "still open" not in reason:
            reason = as_of_tokens(reason)
        return replace(finding, metric=limit.metric, reason=reason)
    finding = _judge_alone(limit, figures)
    if figures.lost and finding.status != "inconclusive" and _lost_could_decide(limit, figures):
        reason = f"{figures.lost:,} steps were dropped, and they could decide it"
        return replace(finding, status="inconclusive", reason=reason)
    return finding


def as_of_tokens(reason: str) -> str:
    """The same reason, counting tokens in place of steps."""
    return re.sub(r"(?<=\d) steps(?! were)", " tokens", reason)


def _with_latency(figures: Figures, latency: Histogram | Integers) -> Figures:
    if isinstance(latency, Histogram):
        total_ns = int(middle_ns(latency.buckets).astype(float) @ latency.counts)
    else:
        total_ns = int(latency.sum())
    return replace(figures, latency=latency, total_ns=total_ns, max_ns=None)


def _with_more(figures: Figures, times_ns: Sequence[int], repeats: int = 1) -> Figures:
    """The figures as if steps of these durations had ended too, each `repeats` times."""
    latency: Histogram | Integers
    known = np.empty(0, np.int64) if figures.latency is None else figures.latency
    if isinstance(known, Histogram) or repeats > 1:
        more = histogram_of(times_ns)
        known = known if isinstance(known, Histogram) else histogram_of(known)
        latency = merged([known, Histogram(more.buckets, more.counts * repeats)])
    else:
        latency = np.append(known, times_ns)
    added = len(times_ns) * repeats
    return replace(
        figures,
        latency=latency,
        total_ns=(figures.total_ns or 0) + sum(times_ns) * repeats,
        max_ns=max(figures.max_ns or _percentile_ns(figures, 100) or 0, *times_ns),
        items=figures.items and figures.items + figures.items * added // max(figures.count, 1),
    )


def _lost_could_decide(limit: Limit, figures: Figures) -> bool:
    """Whether the lost steps, had they all gone well or all badly, could change the outcome."""
    if limit.metric == "goodput" and figures.serving:
        statuses = (
            _judge_alone(limit, replace(figures, serving=figures.serving.with_more(*more))).status
            for more in ((figures.lost, 0), (0, figures.lost))
        )
        return len({status == "breach" for status in statuses}) > 1
    best, worst_case = (_with_more(figures, [ns], figures.lost) for ns in (0, _LOST_STEP_NS))
    if figures.failed is not None:
        worst_case = replace(worst_case, failed=figures.failed + figures.lost)
    # The lost steps may all have been of another name.
    cases = (figures, best, worst_case)
    return len({_judge_alone(limit, case).status == "breach" for case in cases}) > 1


def _judge_alone(limit: Limit, figures: Figures) -> Finding:
    """Check a limit against the figures just as they are."""
    value = _goodput(limit, figures) if limit.good_ns else _value(limit.metric, figures)
    if value is None or not math.isfinite(value):
        usual = "there are no steps" if figures.count == 0 else "it was not measured"
        return _finding(
            limit, figures, "inconclusive", None, figures.missing.get(limit.metric, usual)
        )
    percent = percent_of(limit.metric)
    if percent and figures.count < steps_needed(percent):
        if _is_surely_breached(limit, percent, figures):
            return _finding(limit, figures, "breach", value, few_but_breached(figures.count))
        reason = too_few_steps(limit.metric, figures.count)
        return _finding(limit, figures, "inconclusive", None, reason)
    sign = 1 if limit.side == "max" else -1
    status: SlaStatus = "pass"
    if limit.limit is not None and sign * value > sign * limit.limit:
        status = "breach"
    elif limit.warn is not None and sign * value > sign * limit.warn:
        status = "warn"
    return _finding(limit, figures, status, value, None)


def few_but_breached(count: int) -> str:
    return f"only {count:,} steps, but too many past the limit to be chance"


def too_few_steps(metric: str, count: int) -> str:
    return (
        f"{metric} needs {steps_needed(percent_of(metric) or 50):,} steps, and there are {count:,}"
    )


def _finding(
    limit: Limit, figures: Figures, status: SlaStatus, value: float | None, reason: str | None
) -> Finding:
    return Finding(
        model=figures.model,
        step=figures.step,
        metric=limit.metric,
        status=status,
        value=value,
        unit="ratio" if limit.is_share else (quantity_of(limit.metric) or METRICS["median"]).unit,
        side=limit.side,
        limit=limit.limit,
        warn=limit.warn,
        steps=figures.count,
        reason=reason,
    )


def _goodput(limit: Limit, figures: Figures) -> float | None:
    counts = figures.serving and count_good(figures.serving, dict(limit.good_ns))
    if not counts:
        return None
    good, judged = counts
    return _per(good, judged if limit.is_share else figures.window_ns and figures.window_ns / 1e9)


def _value(metric: str, figures: Figures) -> float | None:
    if metric in DERIVED:
        return figures.derived.get(metric)
    if percent := percent_of(metric):
        return _percentile_ns(figures, percent)
    count = figures.count
    items = count if figures.items is None else figures.items
    seconds = figures.window_ns and figures.window_ns / 1e9
    return {
        "mean": _per(figures.total_ns, count),
        "slowest": figures.max_ns or _percentile_ns(figures, 100),
        "throughput": _per(items, seconds),
        "step_rate": _per(count, seconds),
        "token_rate": _per(figures.serving.output_tokens if figures.serving else None, seconds),
        "error_rate": _per(figures.failed, count),
        "memory": figures.memory_bytes,
        "gpu_memory": figures.gpu_memory_bytes,
        "power": figures.power_w,
        "energy_per_item": _per(figures.energy_j, items),
    }[metric]


def _per(amount: float | None, whole: float | None) -> float | None:
    return amount / whole if amount is not None and whole else None


def _percentile_ns(figures: Figures, percent: float) -> int | None:
    if figures.latency is None or figures.count == 0:
        return None
    if not isinstance(figures.latency, Histogram):
        return round(float(np.percentile(figures.latency, percent)))
    middle = figures.latency.percentile_ns(percent) or 0
    return min(middle, figures.max_ns or middle)


def steps_needed(percent: float) -> int:
    """How many steps it takes for one to lie beyond the percentile."""
    return math.ceil(round(100 / min(percent, 100 - percent), 6))


def _is_surely_breached(limit: Limit, percent: float, figures: Figures) -> bool:
    """Whether too many steps are over the limit for chance, though the steps are few.

    Twenty slow steps out of twenty show that P99 is breached, without waiting for a hundred.
    """
    if limit.limit is None or limit.side == "min" or figures.latency is None:
        return False
    if isinstance(figures.latency, Histogram):
        shortest, _ = bounds_ns(figures.latency.buckets)
        slow = int(figures.latency.counts[shortest > limit.limit].sum())
    else:
        slow = int((figures.latency > limit.limit).sum())
    # A bound on the binomial tail, had the limit just been met.
    expected = figures.count * (1 - percent / 100)
    return slow * math.log(expected) - math.lgamma(slow + 1) < math.log(BEYOND_CHANCE)
