"""The cases of an `aco run` in words and rows, for the terminal and the report."""

from aco.analyze.sweep import CaseResult, Sweep
from aco.present.words import units

_Columns = dict[str, str]
_WITHIN = {True: "yes", False: "no", None: ""}


def case_rows(sweep: Sweep) -> list[_Columns]:
    rows = [
        {
            "case": case.name,
            "batch": units.count(case.batch_size) if case.batch_size else "",
            "median": units.duration(case.median_ns),
            "P99": units.duration(case.p99_ns),
            "items/s": _rate(case.items_per_s),
            "within limit": _WITHIN[case.meets_limit],
        }
        for case in sweep.cases
    ]
    return units.without_columns_of("", rows)


def best_lines(sweep: Sweep) -> list[str]:
    lines = []
    limit = f"a P99 of {units.duration(sweep.latency_limit_ns)}"
    for best in sweep.best:
        line = f"Best batch size for {best.series}: {best.batch_size}, "
        line += f"at {_rate(best.items_per_s)} items/s."
        if best.case_within_limit:
            line += f" Within {limit}: {best.batch_size_within_limit}, "
            line += f"at {_rate(best.items_per_s_within_limit)} items/s."
        elif sweep.latency_limit_ns is not None:
            line += f" No batch size is within {limit}."
        lines.append(line)
    return lines


def kernel_rows(case: CaseResult, most: int) -> list[_Columns]:
    return [
        {
            "kernel": own.label,
            "calls": units.count(own.calls),
            "mean": units.duration(own.total_ns / own.calls),
            "share": units.share(own.total_ns, case.kernels.total_ns),
        }
        for own in case.kernels.top[:most]
    ]


def _rate(items_per_s: float | None) -> str:
    if items_per_s is None:
        return units.UNKNOWN
    return f"{items_per_s:,.0f}" if items_per_s >= 100 else f"{items_per_s:.3g}"
