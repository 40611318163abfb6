"""Writing the tables of an imported run."""

from collections import defaultdict
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from functools import partial
from itertools import filterfalse
from pathlib import Path

import numpy as np
import pyarrow as pa

from aco.arrays.integers import NULL, integers, with_columns
from aco.ingest.merge.alignment import AlignedRun
from aco.ingest.merge.launches import Launches
from aco.ingest.merge.process_files import ProcessFiles
from aco.ingest.merge.scopes import Scopes
from aco.ingest.read_ahead import read_ahead
from aco.ingest.serving.engine_steps import Pieces
from aco.store.bundle import writing_tables
from aco.store.conform import conform, constant
from aco.store.progress import Progress
from aco.store.schema import TABLES

_PROGRESS_EVERY_S = 0.2
# These are made by linking, or completed by it.
_MADE_WHILE_LINKING = ("steps", "spans", "attributes", "devices")


def write_tables(folder: Path, run: AlignedRun, progress: Progress) -> None:
    """Link and write the tables. Those that need no linking are written on another thread."""
    total_rows = sum(process.rows(table) for process in run.shifts_ns for table in TABLES) or 1
    linked_rows = unlinked_rows = 0
    has_failed = False

    def write_unlinked() -> None:
        nonlocal unlinked_rows
        for rows in _written(folder, _unlinked_rows(run)):
            unlinked_rows += rows
            if has_failed:
                return

    def report() -> None:
        progress("writing the session", (linked_rows + unlinked_rows) / total_rows)

    with ThreadPoolExecutor(1) as thread:
        unlinked = thread.submit(write_unlinked)
        try:
            for rows in _written(folder, read_ahead(_linked_rows(run))):
                linked_rows += rows
                report()
            while wait([unlinked], _PROGRESS_EVERY_S).not_done:
                report()
            report()
        except BaseException:
            has_failed = True
            raise
        unlinked.result()


def _written(folder: Path, pieces: Iterator[tuple[str, pa.Table]]) -> Iterator[int]:
    """Write the pieces to their tables, and yield the number of rows in each."""
    descriptions = defaultdict(list)
    with writing_tables(folder) as writer:
        for table, rows in pieces:
            if TABLES[table].identified_by:
                descriptions[table].append(conform(table, rows).cast(TABLES[table].schema))
            else:
                writer.append(table, rows)
                writer.write_all_but(table)
            yield rows.num_rows
        for table, described in descriptions.items():
            # Several files of a run can describe the same device, for example.
            listed = pa.concat_tables(described)
            distinct = listed.group_by(listed.column_names, use_threads=False).aggregate([])
            writer.append(table, distinct)


def _is_in_steps(table: str) -> bool:
    spec = TABLES[table]
    return spec.is_timed and "step_id" in spec.schema.names and not spec.holds_steps


def _needs_linking(table: str) -> bool:
    is_special = table in (*_MADE_WHILE_LINKING, "kernel_windows")
    return is_special or TABLES[table].is_device_work or _is_in_steps(table)


def _unlinked_rows(run: AlignedRun) -> Iterator[tuple[str, pa.Table]]:
    for process, shift_ns in run.shifts_ns.items():
        for table in filterfalse(_needs_linking, TABLES):
            for rows in _pieces(process, table):
                yield table, _shifted(rows, shift_ns)


def _linked_rows(run: AlignedRun) -> Iterator[tuple[str, pa.Table]]:
    next_id = 1
    for process, shift_ns in run.shifts_ns.items():
        launched = partial(_launched, process, _launches(process))
        scopes = Scopes(launched("steps"), launched("spans"), next_id, launched)
        next_id = scopes.next_id
        for table, rows in _linked(process, launched, scopes):
            yield table, _shifted(rows, shift_ns)


def _launches(process: ProcessFiles) -> Launches:
    if process.rows("runtime_calls"):
        return Launches(process.pieces("runtime_calls"), "correlation_id")
    return Launches(process.pieces("operators"), "operator_id")


def _launched(process: ProcessFiles, launches: Launches, table: str) -> Iterator[pa.Table]:
    """The table's rows. Device work has the time and thread of its launch."""
    for rows in _pieces(process, table):
        yield launches.link(rows) if TABLES[table].is_device_work else rows


def _linked(
    process: ProcessFiles, pieces: Pieces, scopes: Scopes
) -> Iterator[tuple[str, pa.Table]]:
    """The rows of the tables that need it, linked to their launches, spans and steps."""
    for table in filter(_needs_linking, TABLES):
        if table not in _MADE_WHILE_LINKING:
            for rows in pieces(table):
                yield table, scopes.place(table, rows) if _is_in_steps(table) else rows
    for rows in pieces("devices"):
        yield "devices", _numbered(rows, process)
    for rows in scopes.attributes(pieces("attributes")):
        yield "attributes", rows
    if windows := process.cycles():
        yield "kernel_windows", windows
    yield "spans", scopes.spans
    yield "steps", scopes.steps()


def _numbered(devices: pa.Table, process: ProcessFiles) -> pa.Table:
    """A lone description without a number is that of every GPU that ran the process's kernels."""
    is_lone = process.rows("devices") == 1 and integers(devices, "device")[0] == NULL
    if not (is_lone and (used := sorted(process.values("device", "kernels")))):
        return devices
    return with_columns(devices.take([0] * len(used)), device=np.array(used))


def _pieces(process: ProcessFiles, table: str) -> Iterator[pa.Table]:
    """The table's rows, with defaults for missing sources and for events without a name."""
    defaults = {"source": process.format.tool}
    if not TABLES[table].identified_by:
        defaults["name"] = "(unnamed)"
    for rows in process.pieces(table):
        for column in defaults.keys() & TABLES[table].schema.names:
            if column not in rows.column_names:
                rows = rows.append_column(column, constant(defaults[column], rows.num_rows))
            elif rows[column].null_count:
                filled = rows[column].cast(pa.string()).fill_null(defaults[column])
                rows = with_columns(rows, **{column: filled})
        yield rows


def _shifted(rows: pa.Table, shift_ns: int | None) -> pa.Table:
    """Moves the rows' times to the session's clock. A shift of None makes them null."""
    if shift_ns == 0:
        return rows
    moved = {}
    for column in {"start_ns", "end_ns", "launch_ns", "device_end_ns"} & set(rows.column_names):
        times = integers(rows, column)
        moved[column] = np.where(
            (times == NULL) | (shift_ns is None), NULL, times + (shift_ns or 0)
        )
    return with_columns(rows, **moved)
