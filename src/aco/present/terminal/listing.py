"""The sessions of a lake, in the terminal and as JSON."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pyarrow.compute as pc
from rich.cells import cell_len, set_cell_size
from rich.console import Console
from rich.text import Text

from aco.present.words import units
from aco.present.words.units import plural
from aco.store.lake.entries import Entry
from aco.store.lake.folders import Skipped
from aco.store.lake.index import Lake

SCHEMA_VERSION = 1
_NAMED_SKIPS = 10
_WIDEST_CELL = 40
_STEP_FIELDS = ("name", "count", "median_ns", "p99_ns")


def listing_document(lake: Lake, count: int, note: str | None) -> dict[str, Any]:
    bulky = ["steps", "kernels", "gpus", "tables", "software", "software_id", "recorded"]
    sessions = lake.table.drop_columns(bulky).to_pylist()
    listed = lake.table["steps"].combine_chunks()
    fields = [listed.values.field(name).to_pylist() for name in _STEP_FIELDS]
    steps = [dict(zip(_STEP_FIELDS, own, strict=True)) for own in zip(*fields, strict=True)]
    offsets = listed.offsets.to_pylist() if sessions else []
    for row, session in enumerate(sessions):
        session["steps"] = steps[offsets[row] : offsets[row + 1]]
    return {
        "schema_version": SCHEMA_VERSION,
        "lake": lake.root,
        "count": count,
        "sessions": sessions[::-1],
        "skipped": list(map(vars, lake.skipped)),
        "note": note,
    }


def print_listing(console: Console, lake: Lake, count: int, note: str | None) -> None:
    # A session may have tens of thousands of step names, and only its first is shown.
    place, firsts = lake.table.column_names.index("steps"), pc.list_slice(lake.table["steps"], 0, 1)
    entries = replace(lake, table=lake.table.set_column(place, "steps", firsts)).entries()
    rows = [_row(entry) for entry in reversed(entries)]
    print_columns(console, rows, numbers=("steps", "median", "P99"))
    line = f"{plural(count, 'session')} in {lake.root}."
    if len(rows) < count:
        line += f" These are the newest {len(rows):,}; -n 0 lists all."
    console.print(units.printable(f"{line} {note or ''}".strip()), style="dim", soft_wrap=True)
    print_skipped(console, lake.skipped)


def _row(entry: Entry) -> dict[str, str | None]:
    main = entry.steps[0] if entry.steps else None
    notes = [entry.incident_message, entry.status != "complete" and entry.status]
    notes += [entry.synthetic and "synthetic", entry.handed_over and "aco-collect has its steps"]
    return {
        "id": entry.id,
        "kind": entry.kind,
        "host": entry.host,
        "model": entry.model or entry.service or entry.title,
        "version": entry.version,
        "steps": units.count(main.count) if main else None,
        "median": units.duration(main.median_ns) if main else None,
        "P99": units.duration(main.p99_ns) if main else None,
        "bottleneck": None if entry.bottleneck == "unknown" else entry.bottleneck,
        "note": "; ".join(note for note in notes if isinstance(note, str)),
    }


def print_columns(
    console: Console, rows: Sequence[Mapping[str, str | None]], numbers: Collection[str] = ()
) -> None:
    """Print a table whose lines never wrap, so that grep works. Empty columns are left out."""
    columns = []
    for heading in rows[0] if rows else ():
        cells = [_cell(row[heading] or "") for row in rows]
        if any(cells):
            width = max(map(cell_len, [heading, *cells]))
            align = str.rjust if heading in numbers else set_cell_size
            columns.append([align(cell, width) for cell in (heading, *cells)])
    if lines := ["  ".join(cells).rstrip() for cells in zip(*columns, strict=True)]:
        console.print(lines[0], style="dim", soft_wrap=True)
        print(*lines[1:], sep="\n", file=console.file)


def _cell(text: str) -> str:
    return units.printable(units.shortened(text, _WIDEST_CELL))


def print_skipped(console: Console, skipped: list[Skipped]) -> None:
    lines = [f"{item.path}: {item.reason}" for item in skipped[:_NAMED_SKIPS]]
    if len(skipped) > _NAMED_SKIPS:
        lines.append(f"{len(skipped) - _NAMED_SKIPS:,} more; --json names them")
    for line in lines:
        console.print(Text("skipped: ", "yellow") + Text(units.printable(line)), soft_wrap=True)
