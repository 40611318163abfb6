"""Gives rows the columns and types that their table is declared with."""

from functools import cache

import pyarrow as pa

from aco.store.schema import spec_of

ENCODED_TEXT = pa.dictionary(pa.int32(), pa.string())
# The length of the array of nulls that all empty columns share: the most rows in a row group.
_SHARED_NULLS = 1 << 19


def conform(name: str, table: pa.Table, columns: list[str] | None = None) -> pa.Table:
    """`table` with exactly the schema's columns, null where it has none.

    Text is dictionary-encoded, as it is everywhere inside aco: a kernel's name can be kilobytes.
    """
    schema = spec_of(name).schema
    arrays = {}
    for column in columns or schema.names:
        kind = schema.field(column).type
        kind = ENCODED_TEXT if kind == pa.string() else kind
        if column in table.column_names:
            arrays[column] = table[column].cast(kind)
        else:
            arrays[column] = _nulls(table.num_rows, kind)
    return pa.table(arrays)


@cache
def no_rows(name: str) -> pa.Table:
    """An empty table with all the columns."""
    return conform(name, pa.table({}))


def _nulls(rows: int, kind: pa.DataType) -> pa.Array:
    """A column of nulls.

    Large ones share one array, since Arrow allocates and clears a value for each null, and a large
    table has many such columns.
    """
    if _SHARED_NULLS // 64 < rows <= _SHARED_NULLS:
        return _shared_nulls(kind).slice(0, rows)
    return pa.nulls(rows, kind)


@cache
def _shared_nulls(kind: pa.DataType) -> pa.Array:
    return pa.nulls(_SHARED_NULLS, kind)


def constant(value: str | int | None, rows: int) -> pa.Array:
    """A column that holds one value."""
    if isinstance(value, str):
        return pa.DictionaryArray.from_arrays(pa.repeat(pa.scalar(0, pa.int32()), rows), [value])
    return pa.repeat(pa.scalar(value, pa.int64()), rows)
