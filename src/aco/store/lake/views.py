"""The tables that SQL sees, whatever the engine. docs/sql.md lists them."""

import re
from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.histogram import middle_ns
from aco.errors import AcoError, closest
from aco.store.lake.index import Lake
from aco.store.schema import TABLES

# The columns that every table gains from its session, unless it has one of that name.
LABELS = {"session_id": "id", "session_kind": "kind"} | {
    name: name for name in ("date", "host", "service", "model", "version", "hardware")
}
# The tables that come from the index, with the list of an entry that gives each its rows.
_LISTS = {"session_steps": "steps", "session_kernels": "kernels", "session_gpus": "gpus"}
# The tables of histograms' buckets, with the prefix of their fields in a step's entry.
_HISTOGRAMS = {"session_histograms": "", "session_device_histograms": "device_"}
INDEX_TABLES = ("sessions", *_HISTOGRAMS, "session_software", *_LISTS)
# It is made from `span_rollups`.
SPAN_HISTOGRAMS = "span_histograms"
NAMES = (*INDEX_TABLES, *TABLES, SPAN_HISTOGRAMS)
# This prefix on a table's name gives the rows as stored, including those that sessions repeat.
STORED = "stored_"


class SqlEngine(Protocol):
    def query(self, text: str, parameters: Sequence[Any] = ()) -> pa.Table: ...


class UnreadableFileError(AcoError):
    """A query stopped at a file. It may succeed without that file's session."""


def mentioned(text: str) -> list[str]:
    """The tables that a query may use. Only these are set up, since a lake has many files."""
    words = set(re.findall(r"\w+", text.lower()))
    wants_all = words & {"tables", "information_schema", "duckdb_views"}
    words |= {"span_rollups"} if words & {SPAN_HISTOGRAMS, STORED + SPAN_HISTOGRAMS} else set()
    stored = [STORED + name for name in NAMES if STORED + name in words]
    return [name for name in NAMES if name in words or wants_all] + stored


def files_behind(text: str, has_overlaps: bool) -> list[str]:
    """The tables whose files a query may read. Removing repeats also reads steps and kernels."""
    named = {name.removeprefix(STORED) for name in mentioned(text)}
    named |= {"steps", "kernels"} if has_overlaps else set()
    return [name for name in TABLES if name in named]


def needs_totals(text: str) -> bool:
    """Whether a query may add up figures that stand for many steps or kernels."""
    summed = {*_HISTOGRAMS, "session_steps", "session_kernels", "kernel_groups"}
    wants_all = re.search(r"(?i)kernel_total_ns|(?<!\()\*", text)
    return bool(set(mentioned(text)) & (summed | {"sessions"} if wants_all else summed))


def no_such_table(name: str) -> AcoError:
    return AcoError(f"there is no table named {name!r}", closest(name, list(NAMES)))


def labels(lake: Lake, table: str | None = None) -> pa.Table:
    """A row for each session, with the columns that it adds to `table`."""
    own = TABLES[table].schema.names if table else []
    return pa.table({name: lake.table[field] for name, field in LABELS.items() if name not in own})


def files_of(lake: Lake, table: str) -> tuple[list[str], pa.Table]:
    """The table's files, and the labels of each."""
    listed = lake.table["tables"].combine_chunks()
    rows = pc.list_parent_indices(listed).filter(pc.equal(listed.flatten(), table))
    folders = lake.table["path"].take(rows).to_pylist()
    return [f"{folder}/{TABLES[table].file}" for folder in folders], labels(lake, table).take(rows)


def index_table(lake: Lake, name: str) -> pa.Table:
    """One of INDEX_TABLES. Labels are dictionary-encoded, since they repeat on every row."""
    entries = lake.table
    if name == "sessions":
        plain = entries.drop_columns([*_LISTS.values(), "software", "tables", "recorded"])
        return plain.rename_columns({field: own for own, field in LABELS.items()})
    if name == "session_software":
        pairs = pa.list_(pa.struct({"name": pa.string(), "release": pa.string()}))
        software = entries["software"].combine_chunks()
        parts = pa.StructArray.from_arrays([software.keys, software.items], ["name", "release"])
        listed = pa.ListArray.from_arrays(software.offsets, parts, pairs)
    else:
        listed = entries[_LISTS.get(name, "steps")].combine_chunks()
    sessions = np.repeat(np.arange(len(listed)), pc.list_value_length(listed).to_numpy())
    rows = pa.Table.from_struct_array(listed.flatten())
    if name in _HISTOGRAMS:
        prefix, entered = _HISTOGRAMS[name], rows
        buckets, counts = (rows[prefix + key].combine_chunks() for key in ("buckets", "counts"))
        steps = np.repeat(np.arange(len(buckets)), pc.list_value_length(buckets).to_numpy())
        sessions, names = sessions[steps], _repeated(rows["name"], steps)
        rows = pa.table({"name": names, "bucket": buckets.flatten(), "count": counts.flatten()})
        rows = rows.append_column("duration_ns", [middle_ns(rows["bucket"].to_numpy())])
        if prefix:
            rows = rows.append_column("device_source", _repeated(entered["device_source"], steps))
    elif name == "session_steps":
        rows = rows.drop_columns(["buckets", "counts", "device_buckets", "device_counts"])
    own = labels(lake)
    for column in own.column_names:
        rows = rows.append_column(column, _repeated(own[column], sessions))
    return rows


def _repeated(texts: pa.ChunkedArray, rows: np.ndarray) -> pa.Array:
    encoded = texts.combine_chunks().dictionary_encode()
    return pa.DictionaryArray.from_arrays(
        encoded.indices.take(rows), encoded.dictionary, safe=False
    )
