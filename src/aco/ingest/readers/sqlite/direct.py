"""Reading a large table of SQLite straight into columns, without a Python object for each value."""

import _sqlite3
import os
from collections.abc import Iterator

import pyarrow as pa

from aco._traces import SqliteQuery
from aco.ingest.read_ahead import read_ahead

# Python's own SQLite. Where that is built into the interpreter, the system's is tried.
_LIBRARY = os.fsencode(getattr(_sqlite3, "__file__", "libsqlite3.so.0"))


class DirectQueries:
    """Runs queries on connections of their own, which see no temporary table.

    Once one has given up, as at damage or a value of an odd type, `has_given_up` is set. The caller
    reads that query's other rows, and all later ones, through sqlite3.
    """

    def __init__(self, uri: str, value_bytes: int, instructions: int) -> None:
        self.has_given_up = False
        self._uri = uri
        self._value_bytes = value_bytes
        self._instructions_left = instructions

    def batches(self, sql: str, schema: pa.Schema, batch_rows: int) -> Iterator[pa.Table]:
        types = {column.name: str(column.type) for column in schema}
        query = SqliteQuery(
            _LIBRARY, self._uri, sql, types, self._value_bytes, self._instructions_left
        )

        def read() -> Iterator[pa.Table]:
            while rows := pa.table(query.next(batch_rows)["rows"]):
                yield rows.cast(schema)

        yield from read_ahead(read())
        is_complete, self._instructions_left = query.state()
        self.has_given_up = not is_complete
