"""SQL over a lake, on Apache Spark. The workers read the sessions' files; the index is sent."""

import os
import re
import shutil
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from aco.errors import AcoError, HostError
from aco.store.lake import views
from aco.store.lake.bucket import connection_options
from aco.store.lake.counted_once import QuerySources, Source, TableFiles, UncountedTotals
from aco.store.lake.folders import bucket_address
from aco.store.lake.index import Lake
from aco.store.schema import TABLES

_BUCKETS = "inline(arrays_zip(buckets, counts)) AS (bucket, count)"
_FILE = "aco_file"
_SQL_SETTINGS = {
    "spark.sql.session.timeZone": "UTC",
    "spark.sql.ansi.doubleQuotedIdentifiers": "true",
}
# By default Spark starts a task for each file, just to learn its size.
_SQL_SETTINGS |= {"spark.sql.sources.parallelPartitionDiscovery.parallelism": "8"}
_OWN_SETTINGS = {"spark.ui.enabled": "false", "spark.ui.showConsoleProgress": "false"}
_OWN_SETTINGS |= {"spark.log.level": "OFF"}
_LOOPBACK = {"spark.driver.bindAddress": "127.0.0.1", "spark.driver.host": "127.0.0.1"}


class Spark:
    def __init__(self, sources: QuerySources, session: Any) -> None:
        self._sources = sources
        self._session = session

    def query(self, text: str, parameters: Sequence[Any] = ()) -> pa.Table:
        from py4j.protocol import Py4JError
        from pyspark.errors import AnalysisException, PySparkException

        try:
            for name, source in self._sources.new_sources(text).items():
                self._frame(source).createOrReplaceTempView(name)
            return self._session.sql(text, list(parameters) or None).toArrow()
        except (PySparkException, Py4JError) as error:
            if match := re.search(r"TABLE_OR_VIEW_NOT_FOUND\D*?`(.+?)`", str(error)):
                raise views.no_such_table(match[1]) from None
            if isinstance(error, AnalysisException) and "PATH_NOT_FOUND" not in str(error):
                raise AcoError(_gist(error), "Check the query against Spark's SQL.") from None
            fix = "Check the query, and that every worker can read the lake at the same path."
            raise views.UnreadableFileError(_gist(error), fix) from None

    def _frame(self, source: Source) -> Any:
        if isinstance(source, TableFiles):
            return self._read(source.lake, source.table)
        return self._session.sql(source) if isinstance(source, str) else self._sent(source)

    def _read(self, lake: Lake, name: str) -> Any:
        from pyspark.sql import functions
        from pyspark.sql.pandas.types import from_arrow_schema

        paths, labels = views.files_of(lake, name)
        schema = pa.schema([*TABLES[name].schema, *labels.schema])
        if not paths:
            return self._sent(schema.empty_table())
        if bucket_address(lake.root):
            # Spark's own reader of buckets needs Hadoop's AWS jars, which PySpark lacks.
            keys = [path.removeprefix("s3://") for path in paths]
            files = self._sent(labels.append_column(_FILE, [keys]))
            tasks = min(len(keys), 4 * self._session.sparkContext.defaultParallelism)
            read = _bucket_reader(schema, connection_options())
            return files.repartition(tasks).mapInArrow(read, from_arrow_schema(schema))
        # Spark takes a path as a pattern, and gives it back as a URL.
        patterns = ["file://" + re.sub(r"[\\*?\[\]{}]", r"\\\g<0>", path) for path in paths]
        rows = self._session.read.schema(from_arrow_schema(TABLES[name].schema)).parquet(*patterns)
        url = "regexp_replace(_metadata.file_path, '^file:/+', '/')"
        rows = rows.withColumn(_FILE, functions.expr(f"url_decode(replace({url}, '+', '%2B'))"))
        known = functions.broadcast(self._sent(labels.append_column(_FILE, [paths])))
        return rows.join(known, _FILE).drop(_FILE)

    def _sent(self, table: pa.Table) -> Any:
        plain = [
            field.with_type(pa.string()) if pa.types.is_dictionary(field.type) else field
            for field in table.schema
        ]
        return self._session.createDataFrame(table.cast(pa.schema(plain)))


def _bucket_reader(schema: pa.Schema, options: dict[str, Any]) -> Callable[..., Any]:
    """The function with which Spark's workers read files in a bucket.

    It is pickled by value, so a worker needs pyarrow and credentials of its own, but not aco.
    """
    file_column = _FILE

    def read(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
        import pyarrow.fs
        import pyarrow.parquet

        files = pyarrow.fs.S3FileSystem(**options)
        for labels in (row for batch in batches for row in batch.to_pylist()):
            with files.open_input_file(labels[file_column]) as stream:
                for rows in pyarrow.parquet.ParquetFile(stream).iter_batches():
                    columns = [
                        rows[field.name].cast(field.type)
                        if field.name in rows.schema.names
                        else pa.repeat(pa.scalar(labels.get(field.name), field.type), len(rows))
                        for field in schema
                    ]
                    yield pa.record_batch(columns, schema=schema)

    return read


@contextmanager
def open_spark(
    lake: Lake, master: str | None, totals: UncountedTotals | None = None
) -> Iterator[Spark]:
    """Opens Spark on `master`. Without one, it uses the program's own Spark or a local one."""
    try:
        from pyspark.sql import SparkSession
    except ImportError:
        raise HostError("PySpark is not installed", "Install aco-observatory[spark].") from None
    running = SparkSession.getActiveSession()
    if running and master not in (None, running.sparkContext.master):
        raise AcoError(
            f"this program already uses Spark at {running.sparkContext.master}",
            "Give the engine `spark` to share that session, or stop it first.",
        )
    owner = running or _start(SparkSession.builder, master or "local[*]")
    try:
        # A session of its own keeps aco's views and settings from the program's.
        session = owner.newSession()
        for name, value in _SQL_SETTINGS.items():
            session.conf.set(name, value)
        yield Spark(QuerySources(lake, totals, _BUCKETS), session)
    finally:
        if not running:
            owner.stop()


def _start(builder: Any, master: str) -> Any:
    if not (os.environ.get("JAVA_HOME") or shutil.which("java")):
        raise HostError("Spark needs Java, and there is none", "Install Java 17 or later.")
    settings = dict(_OWN_SETTINGS)
    if re.match(r"local\b|spark://(127\.0\.0\.1|localhost):", master):
        settings |= _LOOPBACK
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
    try:
        session = builder.master(master).appName("aco").config(map=settings).getOrCreate()
        # A master that does not answer shows only now.
        session.sql("SELECT 1").collect()
    except Exception as error:
        raise HostError(
            f"cannot start Spark on {master} ({_gist(error)})",
            "Check the address, that Java is 17 or later, and that PySpark matches the cluster.",
        ) from None
    return session


def _gist(error: Exception) -> str:
    """The first informative line of a Spark error, without Java's stack."""
    lines = [line.strip(": ") for line in str(error).splitlines() if line.strip()]
    telling = [line for line in lines if not line.startswith("An error occurred while")]
    return (telling or [type(error).__name__])[0].partition(" SQLSTATE")[0].rstrip(".")
