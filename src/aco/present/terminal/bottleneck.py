"""The bottleneck, its advice and the hardware counters in the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from aco.analyze.bottleneck.classify import Bottleneck
from aco.analyze.counters.kernels import Counters
from aco.present.terminal.widgets import heading, print_rows, safe
from aco.present.words import bottleneck, counters

_ADVICE, _ROWS = 6, 10


def print_bottleneck(console: Console, found: Bottleneck) -> None:
    heading(console, f"Bottleneck: {found.class_}")
    for line in found.evidence:
        console.print(safe(line))
    shown = [item for place, item in enumerate(found.advice) if place < _ADVICE or not item.cause]
    grid = Table.grid(padding=(0, 2))
    grid.add_column(justify="right", no_wrap=True, style="bold")
    grid.add_column(overflow="fold")
    for item in shown:
        lines = [safe(item.action), *([safe(item.evidence, "dim")] if item.evidence else [])]
        grid.add_row(bottleneck.saving(item, found.basis_ns), Text("\n").join(lines))
    console.print(grid)
    for command in filter(None, (item.command for item in shown)):
        # Unwrapped, so that it can be copied.
        console.print(Text("To collect them: ", "dim") + safe(command), soft_wrap=True)
    if signals := bottleneck.signals(found):
        console.print(f"Signals: {signals}", style="dim", highlight=False)


def print_counters(console: Console, found: Counters | None) -> None:
    if found:
        heading(console, "Hardware counters", counters.headline(found))
        print_rows(console, counters.kernel_rows(found, _ROWS))
        for note in counters.notes(found):
            console.print(note, style="dim", highlight=False)
