"""Groups the imported files by process, and chooses the files that each table comes from."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import TypeVar

import pyarrow as pa

from aco.arrays.integers import with_columns
from aco.ingest.merge.survey import Survey
from aco.store.conform import constant
from aco.store.schema import TABLES

Item = TypeVar("Item")
_HOST_TABLES = tuple(name for name, spec in TABLES.items() if spec.imported.is_host_event)


@dataclass(frozen=True)
class Period:
    first_ns: int
    last_ns: int


class ProcessFiles:
    """All the files that one process was saved in, possibly in several formats.

    `surveys` has them, best first, and `sources` those used for each table.
    """

    def __init__(self, surveys: Sequence[Survey]) -> None:
        most_kernels = max(survey.rows("kernels") for survey in surveys)

        def preference(survey: Survey) -> tuple[bool, int]:
            cut_short = survey.reading.warnings and 0 < survey.rows("kernels") < most_kernels
            return not cut_short, survey.reading.format.precision

        self.surveys = sorted(surveys, key=preference, reverse=True)
        self.format = self.surveys[0].reading.format
        self.sources = {table: self._choose(table) for table in TABLES}
        facts = [survey.reading.facts for survey in self.surveys]
        self.rank = _first([each.rank for each in facts])
        self.pid = _first([each.pid for each in facts])
        self.host = _first([each.host for each in facts])
        self.world_size = _first([each.world_size for each in facts])
        self.wall_offset_ns = _first([survey.wall_offset_ns for survey in self.surveys])

    @property
    def window(self) -> Period | None:
        """The first and last times of its rows, on its own clock."""
        extents = [
            survey.extents[table]
            for table, surveys in self.sources.items()
            for survey in surveys
            if table in survey.extents
        ]
        if not extents:
            return None
        whole = sum(extents[1:], extents[0])
        return Period(whole.first_ns, whole.last_ns)

    def rows(self, table: str) -> int:
        return sum(survey.rows(table) for survey in self.sources[table])

    def pieces(self, table: str) -> Iterator[pa.Table]:
        """The table's rows, with the process's rank and pid where they lack their own."""
        known = {"rank": self.rank, "pid": self.pid}
        known = {name: known[name] for name in TABLES[table].schema.names if name in known}
        for survey in self.sources[table]:
            for piece in survey.pieces(table):
                lacking = {
                    name: value
                    for name, value in known.items()
                    if value is not None
                    and (name not in piece.column_names or piece[name].null_count)
                }
                filled = {
                    name: piece[name].fill_null(value)
                    if name in piece.column_names
                    else constant(value, piece.num_rows)
                    for name, value in lacking.items()
                }
                yield with_columns(piece, **filled)

    def values(self, column: str, table: str) -> set[int]:
        return set().union(*(survey.values(column, table) for survey in self.sources[table]))

    def adopt(self, table: str, surveys: Sequence[Survey]) -> None:
        """Take more of a table's rows from files of another process, as from a counter pass."""
        self.surveys += [survey for survey in surveys if survey not in self.surveys]
        self.sources[table] += surveys

    def cycles(self) -> pa.Table | None:
        """Rows of `kernel_windows`, if its files are the cycles of a profiler's schedule."""
        surveys = self.sources["kernels"]
        if not any(_are_cycles(*pair) for pair in combinations(surveys, 2)):
            return None
        rows = [
            {"start_ns": whole.first_ns, "end_ns": whole.last_ns, "pid": pid}
            for survey in surveys
            if (whole := survey.whole)
            for pid in survey.pids
        ]
        return pa.Table.from_pylist(rows)

    def disagreements(self) -> Iterator[str]:
        """A warning for each file whose kernels are left out and differ from those used."""
        for used in self.sources["kernels"][:1]:
            for other in self.surveys:
                unused = other.rows("kernels") and other not in self.sources["kernels"]
                if unused and not _same_kernels(used, other):
                    yield (
                        f"the {other.rows('kernels'):,} kernels of {other.reading.file.path.name} "
                        f"are left out: they are not those of {used.reading.file.path.name}"
                    )

    def _choose(self, table: str) -> list[Survey]:
        """The files to take a table from: all those of the best format that has it, less copies."""
        alike = _HOST_TABLES if table in _HOST_TABLES else (table,)
        holders = [each for each in self.surveys if any(map(each.rows, alike))]
        holders = holders or [each for each in self.surveys if table in each.reading.rows]
        chosen: list[Survey] = []
        for survey in holders:
            if survey.reading.format is holders[0].reading.format and not any(
                _is_copy(survey, other) for other in chosen
            ):
                chosen.append(survey)
        return chosen


def _first(values: Sequence[Item | None]) -> Item | None:
    return next((value for value in values if value is not None), None)


def connected(items: Sequence[Item], linked: Callable[[Item, Item], bool]) -> list[list[Item]]:
    """The connected components of the graph in which `linked` says which items are joined."""
    label = list(range(len(items)))
    for first, second in combinations(range(len(items)), 2):
        if label[first] != label[second] and linked(items[first], items[second]):
            kept, merged = sorted((label[first], label[second]))
            label = [kept if each == merged else each for each in label]
    return [
        [item for item, own in zip(items, label, strict=True) if own == group]
        for group in sorted(set(label))
    ]


def group_by_process(surveys: Sequence[Survey]) -> list[ProcessFiles]:
    counts = Counter(survey.reading.format.name for survey in surveys)
    formats = [survey.reading.format for survey in surveys]
    repeated = {format.tool for format in formats if counts[format.name] > 1}

    def linked(one: Survey, other: Survey) -> bool:
        format = one.reading.format
        is_only_run = format.has_one_file_a_run and format.tool not in repeated
        return (is_only_run and format.tool == other.reading.format.tool) or _same_process(
            one, other
        )

    return [ProcessFiles(group) for group in connected(surveys, linked)]


def _same_process(one: Survey, other: Survey) -> bool:
    first, second = one.reading, other.reading
    if first.format.tool != second.format.tool:
        return False
    for fact in ("rank", "pid", "host"):
        if len({getattr(first.facts, fact), getattr(second.facts, fact)} - {None}) > 1:
            return False
    return (
        _named_alike(one, other)
        # The descriptions of a host's GPUs are the same in every run.
        or (_is_copy(one, other) and first.rows.keys() != {"devices"})
        or (first.format is not second.format and _same_kernels(one, other))
        or (first.format.has_run_folders and _same_events(one, other))
        or _are_cycles(one, other)
        or _lists_kernels_of(one, other)
        or _lists_kernels_of(other, one)
        or _complement(one, other)
    )


def _named_alike(one: Survey, other: Survey) -> bool:
    places = [
        (reading.file.path.resolve().parent, reading.format.run_name(reading.file.name))
        for reading in (one.reading, other.reading)
        if reading.format.run_name
    ]
    return len(places) == 2 and places[0] == places[1]


def _is_copy(one: Survey, other: Survey) -> bool:
    """Whether two files have the same contents, as a file and its gzip do."""
    first, second = one.reading, other.reading
    if first.format is not second.format or (first.rows, first.facts) != (
        second.rows,
        second.facts,
    ):
        return False
    if one.extents != other.extents:
        return False
    return first.format.has_run_folders or first.file.head == second.file.head


def _same_events(one: Survey, other: Survey) -> bool:
    """Whether two files in one folder have the same operators or steps, but for rounding."""
    return one.reading.file.path.parent == other.reading.file.path.parent and any(
        one.extents[table].is_same_as(other.extents[table])
        for table in one.extents.keys() & other.extents.keys() & {"operators", "steps", "spans"}
    )


def _are_cycles(one: Survey, other: Survey) -> bool:
    """Whether one process wrote both files, the later going on from the earlier's step number.

    A program that is run again can have the same pid, but it counts its steps from the start.
    """
    if one.whole is None or other.whole is None or one.wall_offset_ns != other.wall_offset_ns:
        return False
    earlier, later = (one, other) if one.whole.first_ns < other.whole.first_ns else (other, one)
    return (
        one.reading.format is other.reading.format
        and bool(earlier.step_numbers and later.step_numbers)
        and max(earlier.step_numbers) < min(later.step_numbers)
        and bool(one.pids & other.pids)
    )


def _same_kernels(one: Survey, other: Survey) -> bool:
    first, second = one.extents.get("kernels"), other.extents.get("kernels")
    return first is not None and second is not None and first.is_same_as(second)


def _lists_kernels_of(statistics: Survey, trace: Survey) -> bool:
    """Whether a file of statistics adds up to exactly the kernel time of a trace."""
    kernels = trace.extents.get("kernels")
    return kernels is not None and statistics.listed_kernel_ns() == kernels.total_ns


def _complement(one: Survey, other: Survey) -> bool:
    """Whether two files hold different tables for the same time, as one set of CSV files does."""
    first, second = one.whole, other.whole
    return (
        first is not None
        and second is not None
        and one.reading.format.clock == "boot"
        and not one.extents.keys() & other.extents.keys()
        and first.first_ns <= second.last_ns
        and second.first_ns <= first.last_ns
    )
