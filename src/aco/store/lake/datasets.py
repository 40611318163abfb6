"""One table of every session of a lake, as a dataset that opens only the files a filter needs."""

from typing import Any
from urllib.parse import quote

import pyarrow as pa
import pyarrow.dataset as ds
import pyarrow.parquet as pq
from pyarrow import fs

from aco.store.conform import conform
from aco.store.lake.bucket import explained, is_forbidden, open_bucket
from aco.store.lake.folders import Skipped, bucket_address
from aco.store.lake.index import Lake
from aco.store.lake.views import files_of
from aco.store.schema import TABLES

# Stands for a label that a session lacks.
_NULL = "__aco_null__"


def dataset_of(lake: Lake, table: str) -> Any:
    """A pyarrow dataset of the table. Each file is a partition, keyed by its session's labels."""
    paths, labels = files_of(lake, table)
    keys = ds.HivePartitioning(labels.schema, null_fallback=_NULL)
    parts = [_segments(name, labels[name].to_pylist()) for name in labels.column_names]
    return ds.FileSystemDataset.from_paths(
        [path.removeprefix("s3://") for path in paths],
        schema=pa.schema([*TABLES[table].schema, *labels.schema]),
        format=ds.ParquetFileFormat(),
        filesystem=_file_system(lake),
        partitions=[keys.parse("".join(row)) for row in zip(*parts, strict=True)],
    )


def _segments(name: str, texts: list[str | None]) -> list[str]:
    """The Hive path segment, `name=value/`, of each value."""
    made = {own: f"{name}={_NULL if own is None else quote(own, safe='')}/" for own in set(texts)}
    return [made[own] for own in texts]


def unreadable(lake: Lake, tables: list[str]) -> list[Skipped]:
    """Reads every file of these tables in full, to find those that stopped a query."""
    found: dict[str, str] = {}
    files = _file_system(lake)
    for table in tables:
        name = TABLES[table].file
        for path in files_of(lake, table)[0]:
            try:
                with files.open_input_file(path.removeprefix("s3://")) as stream:
                    for batch in pq.ParquetFile(stream).iter_batches():
                        conform(table, pa.Table.from_batches([batch])).validate(full=True)
            except (pa.ArrowException, OSError) as error:
                found.setdefault(path.removesuffix(f"/{name}"), _why(lake, name, error))
    return [Skipped(path, reason) for path, reason in found.items()]


def _why(lake: Lake, name: str, error: Exception) -> str:
    if isinstance(error, FileNotFoundError):
        return f"{name} was removed"
    if isinstance(error, OSError) and is_forbidden(error):
        return f"cannot read {name}: permission denied"
    if isinstance(error, OSError) and "AWS Error" in str(error):
        raise explained(lake.root, error)
    return f"{name} is damaged ({' '.join(str(error).split())})"


def _file_system(lake: Lake) -> Any:
    return open_bucket(lake.root).files if bucket_address(lake.root) else fs.LocalFileSystem()
