"""Latency and the SLA's state by model, service, hardware and version, from merged histograms."""

from __future__ import annotations

from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from aco.arrays.histogram import Histogram, summed
from aco.govern.fleet.readings import codes_of, members
from aco.govern.fleet.result import FleetLatency

if TYPE_CHECKING:
    from aco.govern.sla.limits import Sla

_KEYS = ("model", "service", "hardware", "version", "name")
_NOT_INDEXED = "the lake's index does not hold it; `aco check` judges it for a session"


def _histograms(buckets: pa.Table) -> dict[tuple[str | None, ...], Histogram]:
    histograms = {}
    numbers, counts = buckets["bucket"].to_numpy(), buckets["amount"].to_numpy()
    for rows in members(codes_of(buckets, *_KEYS)):
        key = tuple(buckets[name][rows[0]].as_py() for name in _KEYS)
        histograms[key] = summed(numbers[rows], counts[rows])
    return histograms


def latencies(
    totals: pa.Table,
    buckets: pa.Table,
    device_buckets: pa.Table,
    breaches: pa.Table,
    sla: Sla | None,
) -> list[FleetLatency]:
    histograms, on_device = _histograms(buckets), _histograms(device_buckets)
    incidents = {tuple(map(row.get, _KEYS[:-1])): row["incidents"] for row in breaches.to_pylist()}
    found = []
    for row in totals.to_pylist():
        key = tuple(map(row.get, _KEYS))
        histogram = histograms.get(key, summed([], []))
        device = on_device.get(key)
        state, findings = _judged(sla, row, histogram, device) if sla else (None, [])
        found.append(
            FleetLatency(
                **{name: row[name] for name in (*_KEYS[:-1], "hosts", "sessions")},
                step=row["name"],
                count=histogram.count,
                failed=row["failed"],
                median_ns=histogram.percentile_ns(50),
                p90_ns=histogram.percentile_ns(90),
                p99_ns=histogram.percentile_ns(99),
                device_median_ns=device.percentile_ns(50) if device else None,
                device_p99_ns=device.percentile_ns(99) if device else None,
                sla=state,
                sla_findings=findings,
                sla_incidents=incidents.get(key[:-1], 0),
            )
        )
    return found


def _judged(
    sla: Sla, row: dict[str, Any], histogram: Histogram, device: Histogram | None
) -> tuple[str | None, list[dict[str, Any]]]:
    # Imported late, since the SLA's reader is slow to import.
    from aco.govern.sla.evaluate import Figures, evaluate, worst

    limits = sla.limits_for(row["model"], row["name"])
    figures = Figures(
        row["model"],
        row["name"],
        histogram,
        device_latency=device,
        unknown_pace=row["unknown_pace"],
        missing={limit.metric: _NOT_INDEXED for limit in limits},
        **{name: row[name] for name in ("total_ns", "failed", "items", "window_ns")},
    )
    findings = evaluate(sla, figures)
    return worst(findings) if findings else None, list(map(asdict, findings))


def overall_state(found: list[FleetLatency], sla: Sla) -> tuple[str, list[str]]:
    """The worst SLA state, and a note for each limit that could not be judged."""
    from aco.govern.sla.evaluate import STATUSES

    reasons = {
        finding["metric"]: finding["reason"]
        for own in found
        for finding in own.sla_findings
        if finding["status"] == "inconclusive"
    }
    notes = [f"the SLA's {metric} cannot be judged: {why}" for metric, why in reasons.items()]
    for rule in sla.limits:
        if not any(rule.covers(own.model, own.step) for own in found):
            scope = " / ".join(filter(None, (rule.model, rule.step))) or "any step"
            notes.append(f"the SLA's rule for {scope} matches no step of this lake")
    states = {own.sla for own in found} | {"inconclusive" if notes else "pass"}
    return next(state for state in reversed(STATUSES) if state in states), notes
