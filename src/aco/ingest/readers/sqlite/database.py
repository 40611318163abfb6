"""Querying SQLite into Arrow columns, tolerating missing tables, columns and pages."""

import re
import sqlite3
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa

from aco.ingest.readers.distinct import mapped
from aco.ingest.readers.sqlite.direct import DirectQueries

_BATCH_ROWS = 1 << 15
# A smaller table is not worth a connection of its own.
_FEWEST_DIRECT_ROWS = 1000
# `t.start`, `t.gpu-id` or `t."TCC_HIT[0]"`, where `t` is the table and other letters are joins.
_REFERENCE = re.compile(r'\b([a-z])\.("(?:[^"]|"")*"|[\w-]+)')
_NOTHING: Mapping[str, str] = {}
# SQLite quotes damaged text in its messages, which Python may then fail to decode.
_DAMAGE = (sqlite3.DatabaseError, UnicodeDecodeError)


@dataclass(frozen=True)
class Join:
    """A left join. At most one row of `table` may meet `condition`."""

    table: str
    condition: str


def quoted(name: str) -> str:
    return '"' + name.replace('"', '""') + '"'


class Database:
    """A profiler's database. In the SQL given to its methods, `t` is the table being read.

    A column that this version of the schema lacks reads as NULL. Damage ends a query early and is
    noted in `damage`, instead of raising.
    """

    def __init__(
        self,
        connection: sqlite3.Connection,
        direct: DirectQueries,
        progress: Callable[[float], None],
    ) -> None:
        # SQLite's message for the first damage that a query met.
        self.damage: str | None = None
        self._connection = connection
        self._direct = direct
        self._progress = progress
        self._done_rows = 0
        self._columns: dict[str, list[str]] = {}
        self._counts: dict[str, int] = {}
        listed = self._all("SELECT name FROM sqlite_master WHERE type = 'table'")
        self.tables = [name for (name,) in listed if isinstance(name, str)]

    def columns(self, table: str) -> list[str]:
        """List a table's columns, or none if the table is absent."""
        if table not in self._columns:
            described = self._all(f"PRAGMA table_info({quoted(table)})")
            self._columns[table] = [column[1] for column in described]
        return self._columns[table]

    def count(self, table: str) -> int:
        """Count a table's rows. The count is 0 if the table is absent or damaged anywhere."""
        if table not in self._counts:
            self._counts[table] = self.value(table, "count(*)") or 0
        return self._counts[table]

    def few(self, table: str, expressions: str, where: str = "1") -> list[Any]:
        """Select rows of a small table, as tuples."""
        if not self.columns(table):
            return []
        query = f"SELECT {expressions} FROM {quoted(table)} t WHERE {where}"
        return self._all(self._resolved(query, {"t": table}))

    def value(self, table: str, expression: str, where: str = "1") -> Any:
        """Select one value from the first matching row, or None if no row matches."""
        rows = self.few(table, expression, f"{where} LIMIT 1")
        return rows[0][0] if rows else None

    def texts(self, ids: pa.ChunkedArray, table: str, expression: str) -> pa.Array:
        """Look up the text for each id in `table`. Each distinct id is fetched once."""
        found = self._by_id(ids, table, f"CAST({expression} AS TEXT)")
        return mapped(ids, lambda key: found.get(key) or None)

    def integers(self, ids: pa.ChunkedArray, table: str, expression: str) -> pa.Array:
        """Like `texts`, for an expression that gives integers."""
        found = self._by_id(ids, table, expression)
        return mapped(ids, lambda key: _integer(found.get(key)), pa.int64())

    def derive(self, definition: str, table: str, expressions: str, where: str = "1") -> None:
        """Fill a temporary table, to join on a key that the file does not index or keep unique."""
        if self.columns(table):
            name = definition.partition("(")[0]
            query = f"SELECT {expressions} FROM {quoted(table)} t WHERE {where}"
            self._all(f"DROP TABLE IF EXISTS temp.{name}")
            self._all(f"CREATE TEMP TABLE {definition}")
            self._all(f"INSERT OR IGNORE INTO temp.{name} {self._resolved(query, {'t': table})}")
            self._columns.pop(name, None)

    def batches(
        self,
        table: str,
        integers: Mapping[str, str],
        *,
        texts: Mapping[str, str] = _NOTHING,
        reals: Mapping[str, str] = _NOTHING,
        joins: Mapping[str, Join] | None = None,
    ) -> Iterator[pa.Table]:
        """Yield every row of the table. The mappings give each column's name and its SQL."""
        if not self.columns(table):
            return
        kinds = ((integers, pa.int64()), (texts, pa.string()), (reals, pa.float64()))
        schema = pa.schema([(name, kind) for names, kind in kinds for name in names])
        expressions = [*integers.values(), *(f"CAST({text} AS TEXT)" for text in texts.values())]
        expressions += reals.values()
        usable = {alias: join for alias, join in (joins or {}).items() if self.columns(join.table)}
        done_rows = 0
        if self._is_read_directly(table, usable):
            query = self._query(table, expressions, usable, 0)
            for batch in self._direct.batches(query, schema, _BATCH_ROWS):
                done_rows += self._advance(batch.num_rows)
                yield batch
            if not self._direct.has_given_up:
                return
        while True:
            cursor = self._rows(self._query(table, expressions, usable, done_rows))
            try:
                for rows in cursor:
                    done_rows += self._advance(len(rows))
                    yield _columns_of(rows, schema)
                return
            except _DAMAGE as error:
                self.damage = self.damage or str(error)
                if not usable:
                    return
                # The damage may be in a joined table that only adds detail, so go on without one
                # join.
                usable.popitem()

    def _is_read_directly(self, table: str, joins: Mapping[str, Join]) -> bool:
        # `tables` has no view and no temporary table.
        is_stored = {table, *(join.table for join in joins.values())} <= set(self.tables)
        return (
            is_stored and not self._direct.has_given_up and self.count(table) >= _FEWEST_DIRECT_ROWS
        )

    def _advance(self, rows: int) -> int:
        """Move the progress bar by this many rows, and return their number."""
        self._done_rows += rows
        self._progress(min(self._done_rows / self._total_rows, 1))
        return rows

    @cached_property
    def _total_rows(self) -> int:
        return sum(self.count(table) for table in self.tables) or 1

    def _by_id(self, ids: pa.ChunkedArray, table: str, expression: str) -> dict[int, Any]:
        wanted = ",".join(map(str, ids.unique().drop_null().to_pylist()))
        return dict(self.few(table, f"t.id, {expression}", f"t.id IN ({wanted})"))

    def _query(self, table: str, expressions: list[str], joins: dict[str, Join], skip: int) -> str:
        tables = {"t": table} | {alias: join.table for alias, join in joins.items()}
        # NOT INDEXED keeps the order of rows the same whichever joins are left.
        source = f"{quoted(table)} t NOT INDEXED"
        for alias, join in joins.items():
            condition = self._resolved(join.condition, tables)
            # A key that this version lacks would make SQLite scan the table for every row.
            if "NULL" in condition.split():
                del tables[alias]
            else:
                source += f" LEFT JOIN {quoted(join.table)} {alias} ON {condition}"
        selected = self._resolved(", ".join(expressions), tables)
        return f"SELECT {selected} FROM {source} LIMIT -1 OFFSET {skip}"

    def _resolved(self, sql: str, tables: dict[str, str]) -> str:
        """Quote each column reference, or replace it with NULL if the file lacks that column."""

        def resolve(reference: re.Match[str]) -> str:
            alias, column = reference.groups()
            column = column if column.startswith('"') else quoted(column)
            present = self.columns(tables[alias]) if alias in tables else []
            known = any(quoted(name).lower() == column.lower() for name in present)
            return f"{alias}.{column}" if known else "NULL"

        return _REFERENCE.sub(resolve, sql)

    def _rows(self, query: str) -> Iterator[list[Any]]:
        """Yield batches of rows. On damage, yield the rows before it and then raise."""
        cursor = self._connection.execute(query)
        while True:
            rows: list[Any] = []
            try:
                rows.extend(islice(cursor, _BATCH_ROWS))
            except _DAMAGE:
                if rows:
                    yield rows
                raise
            if not rows:
                return
            yield rows

    def _all(self, query: str) -> list[Any]:
        rows = []
        try:
            for batch in self._rows(query):
                rows += batch
        except _DAMAGE as error:
            self.damage = self.damage or str(error)
        return rows


def _columns_of(rows: list[Any], schema: pa.Schema) -> pa.Table:
    try:
        return pa.Table.from_struct_array(pa.array(rows, pa.struct(schema)))
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        # Any SQLite column can hold any type: rocmProfileData writes '' for an unknown number.
        columns = zip(zip(*rows, strict=True), schema.types, strict=True)
        return pa.table([_column_of(values, kind) for values, kind in columns], schema=schema)


def _column_of(values: Sequence[Any], kind: pa.DataType) -> pa.Array:
    try:
        return pa.array(values, kind)
    except (pa.ArrowInvalid, pa.ArrowTypeError):
        return pa.array(map(_integer if kind == pa.int64() else _real, values), kind)


def _integer(value: object) -> int | None:
    if isinstance(value, str) and re.fullmatch(r"-?[0-9]{1,18}", value):
        return int(value)
    return value if isinstance(value, int) else None


def _real(value: Any) -> float | None:
    try:
        return float(value)
    except (TypeError, ValueError):
        return None
