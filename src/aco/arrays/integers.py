"""Integer columns as numpy arrays, with NULL for null. Floats with NaN would round the times."""

from collections.abc import Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

NULL = np.iinfo(np.int64).min
# Below this many rows, choosing a way to sort takes longer than sorting.
_FEW_ROWS = 512


def integers(rows: pa.Table, column: str) -> np.ndarray:
    """A column as an array, with NULL for each null. A missing column is all NULL.

    The array may be read-only.
    """
    if column not in rows.column_names or rows[column].null_count == rows.num_rows:
        return np.broadcast_to(NULL, rows.num_rows)
    known = rows[column]
    if pa.types.is_integer(known.type) and known.type != pa.int64():
        least, most = pc.min_max(known).values()
        if least == most and not known.null_count:
            return np.broadcast_to(np.int64(least.as_py()), rows.num_rows)
        known = known.cast(pa.int64())
    values: np.ndarray = (known.fill_null(NULL) if known.null_count else known).to_numpy()
    return values


def narrow_integers(rows: pa.Table, column: str) -> np.ndarray:
    """As `integers`, but a column without nulls keeps its type, and is not copied."""
    return integers(rows, column) if rows[column].null_count else rows[column].to_numpy()


def taken(values: np.ndarray, rows: np.ndarray | slice) -> np.ndarray:
    """`values[rows]`, for indexes. If `integers` stored one value for all rows, so does this."""
    if isinstance(rows, np.ndarray) and rows.ndim == 1 and values.strides == (0,) and len(values):
        return np.broadcast_to(values[0], len(rows))
    return np.asarray(values[rows])


def type_for(values: np.ndarray) -> np.dtype:
    """The narrowest signed type that holds these integers."""
    return np.min_scalar_type(min(int(values.min(initial=0)), -int(values.max(initial=0)) - 1))


def narrowed(values: np.ndarray) -> np.ndarray:
    """The integers in their narrowest type, for keeping. Arithmetic on them can overflow."""
    return values.astype(type_for(values), copy=False)


def batches(count: int, size: int = 1 << 18) -> Iterator[slice]:
    """Cut `count` rows into batches, so that work on many needs no long temporary arrays."""
    return (slice(first, min(first + size, count)) for first in range(0, count, size))


def ascending(values: np.ndarray) -> np.ndarray:
    """Sort the values.

    Times mostly come in order, and checking that is far cheaper than sorting.
    """
    return values if (values[1:] >= values[:-1]).all() else np.sort(values)


def nullable(values: np.ndarray) -> pa.Array:
    """Convert back to Arrow, with a null for each NULL."""
    if values.dtype != np.int64:
        return pa.array(values, pa.int64(), mask=values == NULL)
    # Several times as fast as giving pa.array a mask.
    is_known = values != NULL
    whole = pa.array(values)
    if is_known.all():
        return whole
    validity = pa.array(np.packbits(is_known, bitorder="little")).buffers()[1]
    return pa.Array.from_buffers(pa.int64(), len(values), [validity, whole.buffers()[1]])


def otherwise(values: np.ndarray, fallback: np.ndarray | int) -> np.ndarray:
    """Replace each NULL by the fallback."""
    return np.where(values == NULL, fallback, values)


def looked_up(values: np.ndarray, index: np.ndarray) -> np.ndarray:
    """`values[index]`, and NULL where the index is -1."""
    if len(values) == 0:
        return np.full(len(index), NULL)
    return np.where(index < 0, NULL, values[index])


def stable_order(*keys: np.ndarray) -> np.ndarray:
    """The order that sorts by the first key, then by the next, and keeps ties as they are.

    It is `np.lexsort(keys[::-1])`, and several times as fast for integers.
    """
    if len(keys[0]) < _FEW_ROWS:
        return np.lexsort(keys[::-1])
    order = None
    for key in reversed(keys):
        if (own := _order_of(key if order is None else key[order])) is not None:
            order = own if order is None else order[own]
    return np.arange(len(keys[0])) if order is None else order


def _order_of(key: np.ndarray) -> np.ndarray | None:
    """The stable order of one key, or None if it is sorted already."""
    if (key[1:] >= key[:-1]).all():
        return None
    if key.dtype.kind != "i" or key.itemsize <= 2:
        return np.argsort(key, kind="stable")
    least, row_bits = key.min(), len(key).bit_length()
    bits = (int(key.max()) - int(least)).bit_length()
    if bits <= 16:
        # numpy sorts such short integers by counting.
        return np.argsort((key - least).astype(np.uint8 if bits <= 8 else np.uint16), kind="stable")
    if bits + row_bits > 63:
        return np.argsort(key, kind="stable")
    # Sorting values is far faster than sorting indexes, so each row's number goes into its value.
    packed = np.subtract(key, least, dtype=np.int64)
    packed <<= row_bits
    packed |= np.arange(len(key), dtype=np.int32 if row_bits < 32 else np.int64)
    packed.sort()
    packed &= (1 << row_bits) - 1
    return np.asarray(packed)


def groups(*keys: np.ndarray) -> dict[tuple[int, ...], np.ndarray]:
    """Group rows by the keys. Maps each combination of values to its row numbers, in order."""
    if len(keys[0]) == 0:
        return {}
    varying = [key for key in keys if key.strides[0] and (key != key[0]).any()]
    order = stable_order(*varying[::-1]) if varying else np.arange(len(keys[0]))
    changes = np.zeros(len(order) - 1, bool)
    for key in varying:
        ordered = key[order]
        changes |= ordered[1:] != ordered[:-1]
    members = np.split(order, np.flatnonzero(changes) + 1)
    return {tuple(int(key[rows[0]]) for key in keys): rows for rows in members}


def with_columns(rows: pa.Table, **columns: np.ndarray | pa.Array | pa.ChunkedArray) -> pa.Table:
    """Add columns to a table, or replace those of the same names."""
    added = {
        name: nullable(column) if isinstance(column, np.ndarray) else column
        for name, column in columns.items()
    }
    return pa.table(dict(zip(rows.column_names, rows.columns, strict=True)) | added)
