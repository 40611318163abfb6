"""Reading several tables together, one stretch of time after another, in bounded memory.

A first pass notes when each piece of a table is first needed. A piece is then read once, and
divided among the stretches. Parts that would wait in too much memory go to a scratch file.
"""

import tempfile
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from typing import IO

import numpy as np
import pyarrow as pa

from aco.arrays.integers import NULL, groups, with_columns
from aco.errors import AcoError, HostError
from aco.present.timeline.columns import NEVER, compacted, joined
from aco.store.bundle import Bundle

STRETCH_ROWS = 1 << 17
MOST_WAITING_BYTES = 96 << 20
# The column that a numbered source adds: the row's position in its table.
ROW = "row"


@dataclass(eq=False)
class Source:
    """Rows of one table, each of which is needed at some time."""

    table: str
    columns: list[str]
    # Gives each row's time, or NULL for a row that is not needed.
    times_of: Callable[[pa.Table], np.ndarray]
    is_numbered: bool = False


@dataclass(frozen=True)
class Stretch:
    """The rows that are needed from `start_ns` until the next stretch starts."""

    start_ns: int
    # Each source's rows, in their stored order. A column is one chunk, and is absent if all null.
    batches: defaultdict[Source, list[pa.Table]]


@dataclass(frozen=True)
class _Piece:
    source: Source
    index: int
    first_row: int
    first_ns: int
    # It shows whether the piece is still the same when it is read again.
    checksum: int


@dataclass
class Schedule:
    bundle: Bundle
    # How many rows are needed.
    count: int = 0
    _pieces: list[_Piece] = field(default_factory=list)
    # Some of the times, from which the stretches are made about equally full.
    _sample: list[np.ndarray] = field(default_factory=list)

    def survey(self, source: Source, columns: list[str]) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Adds a source, and yields each piece with its times. `columns` must suffice for those."""
        first_row = 0
        for index, rows in enumerate(self.bundle.pieces(source.table, columns)):
            times_ns = source.times_of(rows)
            if len(needed := times_ns[times_ns != NULL]):
                first_ns, checksum = int(needed.min()), int(times_ns.sum())
                self._pieces.append(_Piece(source, index, first_row, first_ns, checksum))
                self._sample.append(needed[:: self._sampled_rows].copy())
                self.count += len(needed)
            first_row += rows.num_rows
            yield rows, times_ns

    @property
    def _sampled_rows(self) -> int:
        return max(STRETCH_ROWS >> 7, 1)

    def stretches(self) -> Iterator[Stretch]:
        """There is always at least one."""
        step = STRETCH_ROWS // self._sampled_rows
        edges_ns = np.unique(np.sort(joined(self._sample))[step::step])
        due = defaultdict(list)
        for number, piece in enumerate(self._pieces):
            due[int(np.searchsorted(edges_ns, piece.first_ns, "right"))].append(number)
        with ExitStack() as files:
            waiting = _Waiting(files)
            for place, start_ns in enumerate([-NEVER, *edges_ns.tolist()]):
                for number in due.pop(place, []):
                    for later, rows in self._divided(self._pieces[number], edges_ns):
                        waiting.add(later, number, rows, may_spill=later > place)
                stretch = Stretch(start_ns, defaultdict(list))
                for number, rows in waiting.take(place):
                    stretch.batches[self._pieces[number].source].append(rows)
                yield stretch

    def _divided(self, piece: _Piece, edges_ns: np.ndarray) -> Iterator[tuple[int, pa.Table]]:
        source = piece.source
        found = list(self.bundle.pieces(source.table, source.columns, [piece.index]))
        if not found or int((times_ns := source.times_of(found[0])).sum()) != piece.checksum:
            raise AcoError("the session's tables changed during the export", "Export it again.")
        rows = found[0]
        rows = rows.select([name for name in source.columns if rows[name].null_count < len(rows)])
        rows = rows.unify_dictionaries().combine_chunks()
        if source.is_numbered:
            rows = with_columns(rows, **{ROW: piece.first_row + np.arange(len(times_ns))})
        first, last = np.searchsorted(edges_ns, [piece.first_ns, times_ns.max()], "right")
        places = np.searchsorted(edges_ns[first:last], times_ns, "right") + first
        places[times_ns == NULL] = -1
        for (place,), own in groups(places).items():
            if place >= 0:
                yield place, compacted(rows if len(own) == len(rows) else rows.take(own))


class _Waiting:
    """Parts of pieces, until their stretch comes."""

    def __init__(self, files: ExitStack) -> None:
        self._files, self._size_bytes = files, 0
        self._file: IO[bytes] | None = None
        # A part, or its position and size in the file.
        self._parts: defaultdict[int, dict[int, pa.Table | tuple[int, int]]] = defaultdict(dict)

    def add(self, place: int, number: int, rows: pa.Table, may_spill: bool) -> None:
        if may_spill and self._size_bytes > MOST_WAITING_BYTES:
            self._parts[place][number] = self._spill(rows)
        else:
            self._parts[place][number] = rows
            self._size_bytes += rows.get_total_buffer_size()

    def take(self, place: int) -> Iterator[tuple[int, pa.Table]]:
        for number, part in sorted(self._parts.pop(place, {}).items()):
            if isinstance(part, tuple):
                assert self._file
                self._file.seek(part[0])
                yield number, pa.ipc.open_stream(self._file.read(part[1])).read_all()
            else:
                self._size_bytes -= part.get_total_buffer_size()
                yield number, part

    def _spill(self, rows: pa.Table) -> tuple[int, int]:
        packed, options = pa.BufferOutputStream(), pa.ipc.IpcWriteOptions(compression="lz4")
        with pa.ipc.new_stream(packed, rows.schema, options=options) as writer:
            writer.write(rows)
        try:
            self._file = self._file or self._files.enter_context(tempfile.TemporaryFile())  # noqa: SIM115
            found = self._file.seek(0, 2), self._file.write(packed.getvalue())
            self._file.flush()
        except OSError as error:
            raise HostError(
                f"cannot write a scratch file: {error.strerror}",
                "Set TMPDIR to a folder with room.",
            ) from None
        return found
