"""The result of `aco check` in the terminal."""

from collections import Counter

from rich.console import Console
from rich.text import Text

from aco.govern.sla.evaluate import STATUSES, SlaResult
from aco.present.terminal.widgets import cell, print_notes, print_path, table_of
from aco.present.words import sla
from aco.present.words.units import plural

_STYLES = {"pass": "green", "warn": "yellow", "inconclusive": "magenta", "breach": "red"}
_MOST_ROWS = 40


def print_check(console: Console, result: SlaResult) -> None:
    counts = Counter(finding.status for finding in result.findings)
    tally = ", ".join(f"{counts[status]} {status}" for status in STATUSES[::-1] if counts[status])
    console.print(
        Text(f"SLA: {result.status}", f"bold {_STYLES[result.status]}"), Text(f" {tally}")
    )

    shown = result.findings
    if len(shown) > _MOST_ROWS:
        shown = sorted(shown, key=lambda finding: -STATUSES.index(finding.status))[:_MOST_ROWS]
    has_warn = any(finding.warn is not None for finding in shown)
    table = table_of("step", "metric", "value", "limit", *["warn at"] * has_warn, "status")
    for finding in shown:
        warn = "" if finding.warn is None else sla.amount(finding.warn, finding.unit)
        table.add_row(
            cell(sla.scope(finding)),
            finding.metric,
            sla.amount(finding.value, finding.unit),
            sla.bound(finding, finding.limit),
            *[warn] * has_warn,
            Text(finding.status, _STYLES[finding.status]),
        )
    console.print()
    console.print(table)
    if left_out := len(result.findings) - len(shown):
        names = len({own.step for own in result.findings} - {own.step for own in shown})
        more = f"{plural(left_out, 'more finding')} and {plural(names, 'more name')}"
        console.print(f"Not shown: {more}, none worse. --json has them all.", style="dim")
    console.print()
    notes = [sla.describe(finding) for finding in shown if finding.reason]
    print_notes(console, notes + result.warnings)
    if result.path:
        print_path(console, "session", result.path)
