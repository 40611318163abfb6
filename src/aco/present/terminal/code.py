"""Stuck steps, top functions and growing memory in the terminal."""

from collections.abc import Sequence

from rich.console import Console

from aco.analyze.code.frames import Frame
from aco.analyze.code.open_steps import OpenStep
from aco.analyze.summary import Summary
from aco.present.terminal.widgets import cell, heading, safe, table_of
from aco.present.words import code, units
from aco.present.words.frames import attributes, location

_FUNCTIONS, _AWAITED, _STACKS, _FRAMES = 10, 3, 6, 8


def print_stuck_steps(console: Console, summary: Summary) -> None:
    """Steps with the same name and stack are shown once."""
    if not (stuck := [step for step in summary.steps.open if step.stuck]):
        return
    heading(console, "Stuck steps", units.count(len(stuck)))
    _print_open(console, stuck, "bold red", _FRAMES)
    threads = summary.code.threads if summary.code else []
    if threads:
        heading(console, "Other threads", units.count(len(threads)))
    for thread in list({tuple(own.stack): own for own in threads}.values())[:_STACKS]:
        console.print(safe(code.thread(thread)))
        _print_stack(console, thread.stack, _FRAMES // 2)


def print_open_steps(console: Console, summary: Summary) -> None:
    if unended := [step for step in summary.steps.open if not step.stuck]:
        heading(console, "Open steps", f"{len(unended):,} had not ended")
        _print_open(console, unended, "", 0)


def _print_open(console: Console, steps: list[OpenStep], style: str, frames: int) -> None:
    alike: dict[object, list[OpenStep]] = {}
    for step in steps:
        alike.setdefault((step.name, *step.stack), []).append(step)
    for step, *others in list(alike.values())[:_STACKS]:
        console.print(safe(code.open_step(step), style))
        details = [f"pid {step.pid}, thread {step.tid}", attributes(step.attributes)]
        details += [f"{len(others):,} more at the same place"] * bool(others)
        console.print(safe(f"  {'; '.join(filter(None, details))}", "dim"))
        _print_stack(console, step.stack, frames)
    if len(alike) > _STACKS:
        console.print(f"and {len(alike) - _STACKS:,} more places; --json has them", style="dim")


def _print_stack(console: Console, stack: Sequence[Frame], count: int) -> None:
    for frame in stack[:count]:
        console.print(safe(f"    {frame.function}  ") + safe(location(frame), "dim"))


def print_code(console: Console, summary: Summary) -> None:
    if (found := summary.code) is None:
        return
    if found.top:
        whose = "threads' time in steps" if found.in_steps else "threads' time"
        heading(console, "Top functions", f"of {units.duration(found.sampled_ns)} of {whose}")
        _print_functions(console, code.function_rows(found.top, found.sampled_ns)[:_FUNCTIONS])
    if awaiting := [own for own in found.awaited if own.own_ns]:
        whole = units.duration(found.awaited_ns)
        heading(console, "Awaited", f"of {whole} in which steps were suspended")
        _print_functions(console, code.function_rows(awaiting, found.awaited_ns)[:_AWAITED])


def _print_functions(console: Console, rows: list[dict[str, str]]) -> None:
    """A function and its place share a column, so that a long name cannot squeeze the figures."""
    table = table_of("function", "self", "with libraries", "total")
    for row in rows:
        name = cell(row["function"]).append(safe(f"  {row['at']}", "dim"))
        table.add_row(name, row["self"], row["with libraries"], row["total"])
    console.print(table)


def print_memory(console: Console, summary: Summary) -> None:
    if summary.memory and summary.memory.growth:
        heading(console, "Memory")
        for growth in summary.memory.growth[:_STACKS]:
            console.print(safe(code.growth(growth)))
