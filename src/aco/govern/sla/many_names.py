"""Checking a session's step names against an SLA, all at once where that can be done.

`evaluate` has the rules, for one name. Those that concern only a name's ended steps are repeated
here for arrays, and a test holds that the two agree.
"""

from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, repeat
from math import lgamma, log
from typing import Any

import numpy as np

from aco.analyze.pace import LONGER
from aco.arrays.grouped import Grouped
from aco.arrays.integers import NULL
from aco.govern.sla.evaluate import (
    BEYOND_CHANCE,
    BY_GPU_TIME,
    NO_SUCH_TIME,
    STATUSES,
    Finding,
    as_of_tokens,
    evaluate_limit,
    few_but_breached,
    steps_needed,
    too_few_steps,
    unjudged_limits,
)
from aco.govern.sla.limits import Limit, Sla
from aco.govern.sla.name_figures import NameFigures, Times
from aco.govern.sla.quantities import Unit, is_of_requests, percent_of, serving_time_of
from aco.govern.sla.session_figures import GPU_METRICS, SessionFigures

# With fewer names than this, arrays save no time.
FEWEST_NAMES = 50
_PASS, _WARN, _INCONCLUSIVE, _BREACH = range(len(STATUSES))
_RATES = ("throughput", "step_rate", "error_rate")


def evaluate_session(sla: Sla, session: SessionFigures) -> list[Finding]:
    """A finding for each name and each limit on it, and for each limit that covers no name."""
    names = session.names
    models = [*map(session.model_of, names)]
    found: list[list[Finding]] = [[] for _ in names]
    covers = (np.array([*map(rule.covers, models, names)]) for rule in sla.limits)
    alike = Grouped.of(session.sources, *covers)
    for rows in alike.split(np.arange(len(names))):
        own = [names[row] for row in rows.tolist()]
        for limit in sla.limits_for(models[rows[0]], own[0]):
            for row, finding in zip(rows.tolist(), _evaluate(limit, session, own), strict=True):
                if finding:
                    found[row].append(finding)
    scopes = [*zip(models, names, strict=True)]
    findings = [finding for own in found for finding in own]
    return findings + unjudged_limits(sla, scopes, session.gives_tokens)


def _evaluate(limit: Limit, session: SessionFigures, names: list[Any]) -> list[Finding | None]:
    """The findings of names whose figures have one source."""

    def alone(name: str) -> Finding | None:
        return evaluate_limit(limit, session.of(name, limit.metric))

    figures = session.plain_source(names[0]) if len(names) >= FEWEST_NAMES else None
    if is_of_requests(limit.metric):
        known = _of_request_times(limit, session, names) if figures else {}
        return [
            known.get(own) or alone(own) if session.gives_tokens(own) else None for own in names
        ]
    if figures is None or (limit.metric in GPU_METRICS and session.gpus):
        return [*map(alone, names)]
    first, rows = alone(names[0]), figures.named.places(names)
    assert first
    counts = figures.host.counts
    if first.unit == "ns":
        statuses, values, counts, reasons = _judge_latency(limit, figures)
        unknown = np.full(len(counts), None)
        unknown[rows] = [*map(session.unknown_pace, names)]
        is_unknown = unknown.astype(bool) & (statuses <= _WARN)
        statuses[is_unknown], reasons[is_unknown] = _INCONCLUSIVE, unknown[is_unknown]
    elif limit.metric in _RATES:
        statuses, values, reasons = _judge_rate(limit, figures, session.why_missing(limit.metric))
    else:
        # The figure is the whole session's.
        each = zip(names, counts[rows].tolist(), strict=True)
        return [replace(first, step=name, steps=count) for name, count in each]
    judged = [own[rows] for own in (statuses, values, counts, reasons)]
    return [*_findings(limit, first.model, first.unit, names, judged)]


def _findings(
    limit: Limit, model: str | None, unit: Unit, names: list[str], judged: list[np.ndarray]
) -> Iterator[Finding]:
    statuses, values, counts, reasons = (own.tolist() for own in judged)
    scopes = repeat(model), names, repeat(limit.metric)
    bounds = map(repeat, (unit, limit.side, limit.limit, limit.warn))
    return map(
        Finding, *scopes, map(STATUSES.__getitem__, statuses), values, *bounds, counts, reasons
    )


def _of_request_times(
    limit: Limit, session: SessionFigures, names: list[str]
) -> dict[str, Finding]:
    """For a limit on a time of requests, the findings of the names that need no more than it."""
    if (time := serving_time_of(limit.metric)) is None:
        return {}
    times, rows = session.requests.times(time[0], names)
    names, rows = [*compress(names, rows >= 0)], rows[rows >= 0]
    if not names:
        return {}
    judged = [own[rows] for own in _judge_times(replace(limit, metric=time[1]), times)]
    statuses, values, counts, reasons = judged
    statuses[counts == 0], values[counts == 0], reasons[counts == 0] = (
        _INCONCLUSIVE,
        None,
        NO_SUCH_TIME,
    )
    if time[0] == "inter_token":
        reasons[:] = [own and as_of_tokens(own) for own in reasons]
    found = _findings(limit, session.model_of(names[0]), "ns", names, judged)
    return dict(zip(names, found, strict=True))


def _statuses(limit: Limit, values: np.ndarray) -> np.ndarray:
    sign, found = 1 if limit.side == "max" else -1, np.full(len(values), _PASS)
    for status, level in ((_WARN, limit.warn), (_BREACH, limit.limit)):
        if level is not None:
            found[sign * values > sign * level] = status
    return found


def _judge_rate(limit: Limit, figures: NameFigures, why_not: str) -> list[np.ndarray]:
    """The status, the value and the reason of each name."""
    amounts, wholes = {
        "throughput": (figures.items, figures.windows_ns / 1e9),
        "step_rate": (figures.host.counts, figures.windows_ns / 1e9),
        "error_rate": (figures.failed, figures.host.counts),
    }[limit.metric]
    is_known = (amounts != NULL) & (wholes != 0)
    values = amounts / np.where(is_known, wholes, 1)
    statuses = np.where(is_known, _statuses(limit, values), _INCONCLUSIVE)
    nothing = np.array(None)
    return [statuses, np.where(is_known, values, nothing), np.where(is_known, nothing, why_not)]


def _judge_latency(limit: Limit, figures: NameFigures) -> list[np.ndarray]:
    """The status, the value, the number of steps and the reason of each name."""
    host = _judge_times(limit, figures.host)
    if not figures.device.counts.any():
        return host
    device = _judge_times(limit, figures.device)
    host_ns, device_ns = (np.nan_to_num(own[1].astype(float)) for own in (host, device))
    sets_pace = (figures.device.counts > 0) & (device_ns > LONGER * host_ns)
    device[3][:] = [f"{BY_GPU_TIME}; {own}" if own else BY_GPU_TIME for own in device[3]]
    return [np.where(sets_pace, own, other) for own, other in zip(device, host, strict=True)]


def _judge_times(limit: Limit, times: Times) -> list[np.ndarray]:
    counts, percent = times.counts, percent_of(limit.metric)
    if limit.metric == "mean":
        values = times.totals_ns / np.maximum(counts, 1)
    else:
        values = times.percentiles_ns(percent or 100)
        values = values if percent else np.where(times.max_ns > 0, times.max_ns, values)
    statuses, values = _statuses(limit, values), values.astype(object)
    reasons = np.full(len(counts), None)
    if percent and (are_few := (counts > 0) & (counts < steps_needed(percent))).any():
        is_breached = np.zeros(len(counts), bool)
        if limit.limit is not None and limit.side == "max":
            slow, expected = (
                times.count_over(limit.limit),
                np.maximum(counts, 1) * (1 - percent / 100),
            )
            chances = slow * np.log(expected) - _each(lambda own: lgamma(own + 1), slow)
            is_breached = are_few & (chances < log(BEYOND_CHANCE))
        is_open = are_few & ~is_breached
        statuses[is_breached], statuses[is_open], values[is_open] = _BREACH, _INCONCLUSIVE, None
        reasons[is_breached] = _each(few_but_breached, counts[is_breached])
        reasons[is_open] = _each(lambda own: too_few_steps(limit.metric, own), counts[is_open])
    return [statuses, values, counts, reasons]


def _each(function: Any, numbers: np.ndarray) -> np.ndarray:
    """Applies the function once to each distinct number."""
    distinct, places = np.unique(numbers, return_inverse=True)
    return np.array([*map(function, distinct.tolist())], object)[places]
