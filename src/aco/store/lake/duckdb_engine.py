"""SQL over a lake, on embedded DuckDB."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import duckdb
import pyarrow as pa

from aco.errors import AcoError, HostError
from aco.store.lake import views
from aco.store.lake.counted_once import QuerySources, Source, TableFiles, UncountedTotals
from aco.store.lake.index import Lake
from aco.store.scratch import scratch_folder

_BUCKETS = "unnest(buckets) AS bucket, unnest(counts) AS count"
_SEE_DOCS = "`aco sql 'SHOW TABLES'` lists the tables, and `DESCRIBE steps` one's columns."


class DuckDb:
    def __init__(self, sources: QuerySources, connection: duckdb.DuckDBPyConnection) -> None:
        self._sources = sources
        self._connection = connection

    def query(self, text: str, parameters: Sequence[Any] = ()) -> pa.Table:
        try:
            for name, source in self._sources.new_sources(text).items():
                self._define(name, source)
            result = self._connection.sql(text, params=list(parameters) or None)
            return pa.table({}) if result is None else result.to_arrow_table()
        except (duckdb.Error, OSError, pa.ArrowException) as error:
            raise _explained(error) from None

    def _define(self, name: str, source: Source) -> None:
        if isinstance(source, str):
            self._connection.execute(f"CREATE TEMP VIEW {name} AS {source}")
        elif isinstance(source, TableFiles):
            from aco.store.lake.datasets import dataset_of

            self._connection.register(name, dataset_of(source.lake, source.table))
        else:
            self._connection.register(name, source)


@contextmanager
def open_duckdb(lake: Lake, totals: UncountedTotals | None = None) -> Iterator[DuckDb]:
    with scratch_folder() as scratch:
        settings: dict[str, Any] = {
            # Nothing is downloaded: Arrow reads the files, also those in a bucket.
            "autoinstall_known_extensions": False,
            "temp_directory": str(scratch),
        }
        with duckdb.connect(config=settings) as connection:
            # A name that is no table must not find one of the caller's variables.
            connection.execute("SET python_enable_replacements = false; SET TimeZone = 'UTC'")
            connection.execute("SET enable_progress_bar = false")
            yield DuckDb(QuerySources(lake, totals, _BUCKETS), connection)


def _explained(error: Exception) -> AcoError:
    if match := re.search(r"Table with name (\S+) does not exist", str(error)):
        return views.no_such_table(match[1].strip('"'))
    message = " ".join(str(error).partition("\nLINE")[0].split()).rstrip(".")
    if isinstance(error, duckdb.OutOfMemoryException):
        return HostError(message, "Narrow the query, or run it with --engine spark.")
    if isinstance(error, duckdb.ParserException | duckdb.BinderException | duckdb.CatalogException):
        return AcoError(message, _SEE_DOCS)
    return views.UnreadableFileError(message, "Check the query.")
