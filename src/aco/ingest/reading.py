"""The interface of a reader: its `Format`, and the `Reading` that it fills from one file."""

import os
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import pyarrow as pa

from aco.ingest.input_file import InputFile
from aco.store.conform import conform
from aco.store.schema import spec_of


@dataclass(frozen=True)
class JsonSigns:
    """The object members that mark one tool's JSON. Finding any one of them is enough.

    Each is a regular expression for the key, and one for the start of the value or "" for any.
    """

    members: dict[str, str]
    # Tried only when the file shows no format's `members`.
    weak_members: dict[str, str] = field(default_factory=dict)
    # Whether the file must also hold events in Chrome's trace format.
    is_chrome_trace: bool = True


@dataclass(frozen=True)
class Format:
    """A file format that can be imported: how to recognise it and how to read it."""

    name: str
    # The program that writes it. It fills the `source` column.
    tool: str
    # Looks at the content, never at the file's name. It does not raise.
    recognise: Callable[[InputFile], bool] | JsonSigns
    # Raises AcoError if nothing can be read. If only a part can, it warns and returns.
    read: Callable[[InputFile, "Reading"], None]
    # When one run was saved in several formats, each table comes from the most precise.
    precision: int = 0
    # "capture" times count from the start of the recording. The other two are absolute.
    clock: Literal["boot", "wall", "capture"] = "boot"
    # For a tool that writes several files per run: maps a file's name to the run's name.
    run_name: Callable[[str], str] | None = None
    # The tool makes a folder for each run, with a file or several for each host.
    has_run_folders: bool = False
    # A run has one file of each of the tool's formats, under names that the user chooses.
    has_one_file_a_run: bool = False


@dataclass
class Facts:
    """What a file says about the run that it records. A field is None if the file does not say."""

    # Add this to a time in the file to get wall-clock time. It is set for a clock that is not
    # "wall", or that does not start in 1970.
    wall_offset_ns: int | None = None
    host: str | None = None
    # `pid` and `rank` also fill the rows that lack their own.
    pid: int | None = None
    rank: int | None = None
    world_size: int | None = None
    # Software versions, such as {"hip": "6.4.0"}.
    versions: dict[str, str] = field(default_factory=dict)
    # The tool recorded Python stacks, which slows the host.
    with_stacks: bool = False
    # The file holds its process's environment variables. No reader copies them.
    holds_environment: bool = False


class Reading:
    """The rows, facts and warnings that a reader has taken from one file.

    Rows are staged on disk, so a file of any size can be read in bounded memory, and a file that
    turns out to be broken adds nothing to the session.
    """

    def __init__(self, file: InputFile, format: Format, scratch: Path) -> None:
        self.file = file
        self.format = format
        self.facts = Facts()
        self.warnings: list[str] = []
        # The number of events that could not be read at all.
        self.unreadable = 0
        # Counts of valid events that no table holds, by kind.
        self.left_out: Counter[str] = Counter()
        # The number of rows in each table that the file can fill. 0 means "there were none"; a
        # table that the file knows nothing of is absent.
        self.rows: dict[str, int] = {}
        self._path = scratch / f"rows-{os.urandom(4).hex()}"
        self._places: dict[str, list[tuple[int, int]]] = {}

    def start_again(self) -> None:
        """Forget the rows and counts, to read the file in another way."""
        self.unreadable, self.left_out, self.rows, self._places = 0, Counter(), {}, {}

    def covers(self, *tables: str) -> None:
        """Record that the file would hold rows of these tables if there had been any."""
        for table in tables:
            self.rows.setdefault(table, 0)

    def add(self, table: str, rows: pa.Table) -> None:
        """Stage rows of `table`. They may have any of its columns, and come in any order.

        Times are on the file's own clock. Pass on rows with impossible times too: merging counts
        and removes them. Merging also fills in `source`, the ids of steps and spans, and the time
        and thread of each launch. Where time does not tell which step a row is in, give the step
        and the row the same `step_id`, of the file's own choosing.
        """
        if unknown := set(rows.column_names) - set(spec_of(table).schema.names):
            raise ValueError(f"{table} has no column {sorted(unknown)}")
        self.rows[table] = self.rows.get(table, 0) + rows.num_rows
        if rows.num_rows == 0:
            return
        known = [name for name in rows.column_names if rows[name].null_count < rows.num_rows]
        rows = conform(table, rows, known or rows.column_names).unify_dictionaries()
        with pa.OSFile(os.fsencode(self._path), "ab") as stream:
            start = stream.tell()
            with pa.ipc.new_stream(stream, rows.schema) as writer:
                writer.write_table(rows.combine_chunks())
            self._places.setdefault(table, []).append((start, stream.tell() - start))

    def add_any(self, table: str, rows: pa.Table) -> None:
        """Like `add`, but empty `rows` do not mark the table as covered by the file."""
        if rows.num_rows:
            self.add(table, rows)

    def warn(self, problem: str) -> None:
        """Add a warning, once. `problem` continues a sentence that starts with the file's name."""
        if (warning := f"{self.file.path.name} {problem}") not in self.warnings:
            self.warnings.append(warning)

    def pieces(self, table: str) -> Iterator[pa.Table]:
        """Yield the staged rows in the batches that were added, without their all-null columns."""
        for start, size_bytes in self._places.get(table, []):
            with pa.OSFile(os.fsencode(self._path)) as stream:
                stream.seek(start)
                data = stream.read_buffer(size_bytes)
            yield pa.ipc.open_stream(data).read_all()
