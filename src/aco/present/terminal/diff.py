"""A verdict in the terminal."""

from rich.console import Console
from rich.table import Table
from rich.text import Text

from aco.govern.regression.verdict import Verdict
from aco.present.terminal.widgets import heading, print_notes, print_rows, safe
from aco.present.words import verdict as words

_COLOURS = {"regression": "red", "improvement": "green", "pass": "green", "inconclusive": "yellow"}


def print_verdict(console: Console, verdict: Verdict) -> None:
    console.print(safe(words.headline(verdict), f"bold {_COLOURS[verdict.verdict]}"))
    console.print(safe(words.grounds(verdict)), end="\n\n")
    print_rows(console, words.side_rows(verdict))
    if len(verdict.by_name) > 1:
        heading(console, "Steps", f"{words.name_count(verdict):,} names")
        print_rows(console, words.name_rows(verdict))
        if left_out := words.names_left_out(verdict):
            console.print(Text(left_out, "dim"))
    for step in words.explained_steps(verdict):
        if rows := words.cause_rows(step):
            total = f"{words.signed(step.delta_ns)} a step of {step.name}"
            is_shown = step.verdict in ("regression", "improvement")
            heading(console, "Causes", total + ("" if is_shown else ", which may be noise"))
            if split := words.device_split(step):
                console.print(Text(split))
            _print_causes(console, rows)
    if verdict.differences:
        heading(console, "What differs")
        grid = Table.grid(padding=(0, 2))
        for kind, key, change in words.difference_rows(verdict):
            grid.add_row(Text(kind, "dim"), *(safe(own) for own in (key, change)))
        console.print(grid)
    console.print()
    print_notes(console, verdict.warnings)


def _print_causes(console: Console, rows: list[words.CauseRow]) -> None:
    grid = Table.grid(padding=(0, 2))
    for justify in ("right", "right", "left"):
        grid.add_column(justify=justify, no_wrap=True)
    grid.add_column(overflow="fold")
    for row in rows:
        lines = [safe(row.subject), safe(row.evidence, "dim")]
        detail = Text("\n").join(line for line in lines if line)
        grid.add_row(Text(row.amount, "bold"), row.share, row.cause, detail)
    console.print(grid)
