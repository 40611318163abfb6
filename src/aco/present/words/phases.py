"""The work of a server's phase, in words and rows."""

from aco.analyze.bottleneck.phases import PhaseWork
from aco.analyze.fingerprints.labels import distinct_labels
from aco.present.words import units


def kernel_rows(work: PhaseWork) -> list[dict[str, str]]:
    labels = distinct_labels(own.name for own in work.kernels) if work.basis == "kernels" else {}
    rows = [
        {
            "kernel" if work.basis == "kernels" else "operator": labels.get(own.name, own.name),
            "calls": units.count(own.calls),
            "total": units.duration(own.total_ns),
            "share": units.share(own.total_ns, work.kernels_ns),
        }
        for own in work.kernels
    ]
    return units.without_columns_of(units.UNKNOWN, rows)


def idle_line(work: PhaseWork) -> str:
    """The device's idle time and its causes. Empty if no kernel was traced."""
    if work.idle_ns is None:
        return ""
    causes = ", ".join(f"{cause} {units.duration(ns)}" for cause, ns in work.idle_by_cause.items())
    return f"idle {units.duration(work.idle_ns)}" + f": {causes}" * bool(causes)


def batch_rows(work: PhaseWork) -> list[dict[str, str]]:
    """A decode step's time for each batch size, and the tokens a second that this gives."""
    rows = []
    for own in work.by_batch:
        pace_ns = max(own.median_ns, own.device_median_ns or 0, 1)
        rows.append(
            {
                "batch": units.count(own.batch_size),
                "steps": units.count(own.steps),
                "median": units.duration(own.median_ns),
                "GPU median": units.duration(own.device_median_ns),
                "tokens/s": f"{own.batch_size * 1e9 / pace_ns:,.0f}",
            }
        )
    return units.without_columns_of(units.UNKNOWN, rows)
