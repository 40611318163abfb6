"""Reading and writing the tables of a session."""

import os
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from aco.store.conform import conform, no_rows
from aco.store.files import atomic, damaged, read_json
from aco.store.metadata import Metadata
from aco.store.schema import spec_of

_ROW_GROUP_ROWS = 1 << 18
_LEAST_CHUNK_ROWS = 1 << 13


@dataclass(frozen=True)
class Bundle:
    """A session's metadata, and access to its tables on disk or in memory."""

    path: Path | None
    metadata: Metadata
    # Tables that are in memory, and are read in place of their files.
    held: Mapping[str, pa.Table] = field(default_factory=dict)
    # The same for tables that are too large for that, as the bytes of a Parquet file.
    packed: Mapping[str, pa.Buffer] = field(default_factory=dict)

    def pieces(
        self, name: str, columns: list[str] | None = None, only: Collection[int] | None = None
    ) -> Iterator[pa.Table]:
        """Reads a table one row group at a time, for work that need not hold all of it.

        With `only`, it reads just the pieces with those numbers, which count from 0.
        """
        if name in self.held:
            if only is None or 0 in only:
                yield conform(name, self.held[name], columns)
            return
        with self._parquet(name) as stream:
            if stream is not None:
                stored = pq.read_schema(stream)
                texts = [column.name for column in stored if column.type == pa.string()]
                file = pq.ParquetFile(stream, read_dictionary=texts)
                for group in range(file.num_row_groups):
                    if only is None or group in only:
                        filled = _with_values(file.metadata.row_group(group), columns)
                        yield conform(name, file.read_row_group(group, filled), columns)

    @contextmanager
    def _parquet(self, name: str) -> Iterator[pa.NativeFile | None]:
        """Opens a table's Parquet file, or gives None if it has none."""
        file = spec_of(name).file
        if name in self.packed:
            yield pa.BufferReader(self.packed[name])
        elif self.path and (path := self.path / file).exists():
            try:
                # Not a Python file: one of Arrow's threads could release it as Python exits.
                with pa.OSFile(os.fsencode(path)) as stream:
                    yield stream
            except (pa.ArrowException, OSError) as error:
                raise damaged(path, error) from None
        else:
            yield None

    def table(self, name: str, columns: list[str] | None = None) -> pa.Table:
        """Reads a whole table. If the session lacks it, it is empty but has all its columns."""
        pieces = list(self.pieces(name, columns))
        if not pieces:
            return no_rows(name).select(columns) if columns else no_rows(name)
        return pa.concat_tables(pieces).unify_dictionaries()

    def row_count(self, name: str) -> int:
        """How many rows a table has. It reads none of them."""
        if name in self.held:
            return int(self.held[name].num_rows)
        with self._parquet(name) as stream:
            return 0 if stream is None else int(pq.read_metadata(stream).num_rows)

    def document(self, file: str) -> Any:
        """The contents of one of the session's JSON files, or None if there is no such file."""
        return read_json(self.path / file) if self.path else None


def _with_values(group: pq.RowGroupMetaData, columns: list[str] | None) -> list[str] | None:
    """The wanted columns that hold any value in this row group.

    Most sources leave most columns null, and decoding nulls takes time too.
    """
    if columns is None:
        return None
    chunks = (group.column(place) for place in range(group.num_columns))
    empty = {
        chunk.path_in_schema
        for chunk in chunks
        if chunk.is_stats_set and chunk.statistics.null_count == group.num_rows
    }
    return [column for column in columns if column not in empty] or columns


class TableWriter:
    """Takes rows of any tables in any order, and holds at most a row group of each."""

    def __init__(self, folder: Path, files: ExitStack) -> None:
        self._folder = folder
        self._files = files
        self._writers: dict[str, pq.ParquetWriter] = {}
        self._waiting: defaultdict[str, list[pa.Table]] = defaultdict(list)

    def append(self, name: str, rows: pa.Table) -> None:
        if rows.num_rows == 0:
            return
        self._waiting[name].append(conform(name, rows))
        if sum(part.num_rows for part in self._waiting[name]) >= _ROW_GROUP_ROWS:
            self._write(name)

    def write_all_but(self, kept: str) -> None:
        """Writes the waiting rows of every other table, to free their memory."""
        for name in self._waiting.keys() - {kept}:
            self._write(name)

    def finish(self) -> None:
        for name in list(self._waiting):
            self._write(name)

    def _write(self, name: str) -> None:
        parts = self._waiting.pop(name)
        table = pa.concat_tables(parts).unify_dictionaries()
        # Parquet compares the dictionaries for each chunk. Large chunks are not worth copying.
        if table.num_rows < len(parts) * _LEAST_CHUNK_ROWS:
            table = table.combine_chunks()
        del parts
        if name not in self._writers:
            scratch = self._files.enter_context(atomic(self._folder / spec_of(name).file))
            stream = self._files.enter_context(scratch.open("wb"))
            self._writers[name] = self._files.enter_context(_parquet_writer(stream, table.schema))
        self._writers[name].write_table(table, _ROW_GROUP_ROWS * 2)


def _parquet_writer(stream: Any, schema: pa.Schema) -> pq.ParquetWriter:
    return pq.ParquetWriter(
        stream,
        schema,
        compression="zstd",
        use_dictionary=[column.name for column in schema if pa.types.is_dictionary(column.type)],
        # Times and ids rise in small steps. This halves them, and they read five times as fast.
        column_encoding={
            column.name: "DELTA_BINARY_PACKED" for column in schema if column.type == pa.int64()
        },
        # The statistics of a text column cost the same for a batch of any size.
        write_batch_size=1 << 15,
        # So that other readers see plain strings, not categories.
        store_schema=False,
    )


@contextmanager
def writing_tables(folder: Path) -> Iterator[TableWriter]:
    """Gives a writer of a session's tables. No file changes unless the block succeeds."""
    with ExitStack() as files:
        writer = TableWriter(folder, files)
        yield writer
        writer.finish()


def write_table(folder: Path, name: str, rows: pa.Table) -> None:
    with writing_tables(folder) as writer:
        writer.append(name, rows)
