"""Joins the passes of a counter profiler, which runs a program once for each set of counters."""

from collections import Counter
from collections.abc import Sequence
from functools import cached_property
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import with_columns
from aco.ingest.merge.process_files import ProcessFiles
from aco.ingest.merge.survey import Survey
from aco.ingest.reading import Reading
from aco.store.conform import conform

_DISPATCH = ["pid", "device", "dispatch_id", "kernel"]
_TAKEN_OVER = ["pid", "dispatch_id", "correlation_id", "start_ns", "end_ns"]
# A program does not launch exactly the same kernels each time, as when a library tunes itself.
_LEAST_MATCHED = 0.9


class _Pass:
    """One process, with the names of its counters. It has none if it only traced kernels."""

    def __init__(self, process: ProcessFiles) -> None:
        self.process = process
        self.counters = frozenset(
            name
            for piece in process.pieces("kernel_counters")
            for name in conform("kernel_counters", piece, ["name"])["name"].unique().to_pylist()
        )

    @cached_property
    def dispatches(self) -> dict[tuple[Any, ...], dict[str, Any]]:
        """Its dispatches by what every pass has in common: GPU, kernel, and which of its calls."""
        found: dict[tuple[Any, ...], dict[str, Any]] = {}
        for piece in self.process.pieces("kernel_counters" if self.counters else "kernels"):
            if not self.counters and "name" in piece.column_names:
                piece = piece.append_column("kernel", piece["name"])
            piece = conform("kernel_counters", piece, list({*_DISPATCH, *_TAKEN_OVER}))
            piece = piece.unify_dictionaries()
            for row in piece.group_by(piece.column_names).aggregate([]).to_pylist():
                found.setdefault(tuple(row[column] for column in _DISPATCH), row)
        calls: Counter[tuple[Any, ...]] = Counter()
        numbered = {}
        for row in sorted(found.values(), key=lambda row: row["dispatch_id"] or 0):
            kernel = row["device"], row["kernel"]
            calls[kernel] += 1
            numbered[*kernel, calls[kernel]] = row
        return numbered

    def repeats(self, first: "_Pass") -> bool:
        """Whether its dispatches are those of `first`, run again."""
        shared = len(self.dispatches.keys() & first.dispatches.keys())
        return shared >= _LEAST_MATCHED * len(self.dispatches)


def with_passes_joined(processes: Sequence[ProcessFiles]) -> list[ProcessFiles]:
    """Moves the counters of later passes to the dispatches of the first, and drops those passes.

    rocprof-compute has one more pass that only times the kernels, and that comes first.
    """
    if len(processes) < 2 or not any(process.rows("kernel_counters") for process in processes):
        return list(processes)
    candidates = [
        _Pass(process)
        for process in processes
        if process.rows("kernel_counters")
        or (process.rows("kernels") and process.surveys[0].reading.file.name == "timestamps.csv")
    ]
    runs: list[list[_Pass]] = []
    for each in sorted(candidates, key=lambda each: (bool(each.counters), -len(each.counters))):
        if run := next((run for run in runs if _is_another_pass(each, run)), None):
            _move_counters(each, run)
            run.append(each)
        else:
            runs.append([each])
    joined = [each.process for run in runs for each in run[1:]]
    return [process for process in processes if process not in joined]


def _is_another_pass(new: _Pass, run: list[_Pass]) -> bool:
    # Processes with the same counters are the ranks of one pass, or different runs.
    return (
        bool(new.counters)
        and all(new.counters != other.counters for other in run)
        and new.process.format.tool == run[0].process.format.tool
        and new.repeats(run[0])
    )


def _move_counters(new: _Pass, run: list[_Pass]) -> None:
    first = run[0]
    wanted = pa.array(list(new.counters.difference(*(each.counters for each in run))), pa.string())
    matches = {
        tuple(row[column] for column in _DISPATCH): first.dispatches[key]
        for key, row in new.dispatches.items()
        if key in first.dispatches
    }
    places = {dispatch: place for place, dispatch in enumerate(matches)}
    targets = pa.Table.from_pylist(list(matches.values())).select(_TAKEN_OVER)
    source = new.process.sources["kernel_counters"][0].reading
    moved = Reading(source.file, source.format, source.file.scratch)
    moved.facts, moved.unreadable, moved.left_out = source.facts, source.unreadable, source.left_out
    for piece in new.process.pieces("kernel_counters"):
        piece = conform("kernel_counters", piece)
        piece = piece.filter(pc.is_in(piece["name"], wanted))
        keys = zip(*(piece[column].to_pylist() for column in _DISPATCH), strict=True)
        found = pa.array(map(places.get, keys), pa.int64())
        taken = {column: targets[column].take(found) for column in _TAKEN_OVER}
        moved.add_any("kernel_counters", with_columns(piece, **taken).filter(found.is_valid()))
    if unmatched := len(new.dispatches) - len(matches):
        moved.left_out["dispatches that the first pass lacks"] += unmatched
        source.warn(f"has {unmatched:,} dispatches that the first pass lacks, which are left out")
    first.process.adopt("kernel_counters", [Survey(moved)])
    if not first.process.rows("devices"):
        first.process.adopt("devices", new.process.sources["devices"])
