"""Reading a long table into as little memory as its values allow."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa

from aco.arrays.columns import in_phase
from aco.arrays.integers import type_for
from aco.store.bundle import Bundle
from aco.store.conform import conform

_NULLS_A_CHUNK, _MANY_ROWS = 1 << 18, 1 << 20
# Times are added and subtracted everywhere, so they stay wide even if a trace counts from 0.
_MOMENTS = ("start_ns", "end_ns", "launch_ns")


def pieces_in_phase(
    bundle: Bundle, name: str, columns: list[str], phase: str | None
) -> Iterator[pa.Table]:
    """A table's pieces, with only the rows of one phase of `aco run` if `phase` is given."""
    if phase is None:
        return bundle.pieces(name, columns)
    pieces = bundle.pieces(name, list(dict.fromkeys([*columns, "phase"])))
    return (in_phase(piece, phase).select(columns) for piece in pieces)


def read_narrow(
    bundle: Bundle, name: str, columns: list[str], phase: str | None = None
) -> pa.Table:
    """As `Bundle.table`, but each column of integers has the narrowest type that holds it.

    Read those with `integers`, which widens them.
    """
    columns = list(dict.fromkeys(columns))
    pieces = pieces_in_phase(bundle, name, columns, phase)
    return gathered(pieces, bundle.row_count(name), conform(name, pa.table({}), columns))


def make_room(rows: int) -> None:
    """Before work on that many rows at once, give freed memory back to the system.

    It is in small blocks, which long arrays cannot reuse.
    """
    if rows > _MANY_ROWS:
        pa.default_memory_pool().release_unused()


def gathered(pieces: Iterable[pa.Table], expected_rows: int, empty: pa.Table) -> pa.Table:
    """Join pieces into a table with narrow columns, without ever holding them all.

    `empty` has their columns and no rows. Text must be dictionary-encoded.
    """
    make_room(expected_rows)
    columns = {own.name: _Column(own, expected_rows) for own in empty.schema}
    for piece in pieces:
        for name, column in columns.items():
            for chunk in piece[name].chunks:
                column.append(chunk)
    return pa.table({name: columns.pop(name).finish() for name in list(columns)})


class _Column:
    """A column that is filled in place. Memory that is never written to takes up no room."""

    def __init__(self, field: pa.Field, expected_rows: int) -> None:
        kind = field.type
        self._kind, self._count, self._null_count = kind, 0, 0
        self._texts: dict[bytes, int] = {}
        least = np.int64 if field.name in _MOMENTS else np.int8
        self._values = np.zeros(expected_rows, float if pa.types.is_floating(kind) else least)
        # None for as long as all rows are null, or none is.
        self._is_null: np.ndarray | None = None

    def append(self, chunk: pa.Array) -> None:
        own = slice(self._count, self._count + len(chunk))
        # A live session may have grown since its rows were counted.
        if own.stop > len(self._values):
            self._values = np.pad(self._values, (0, own.stop))
            self._is_null = None if self._is_null is None else np.pad(self._is_null, (0, own.stop))
        if self._is_null is None and 0 < self._null_count + chunk.null_count < own.stop:
            self._is_null = np.zeros(len(self._values), bool)
            self._is_null[: self._null_count] = True
        if self._is_null is not None and chunk.null_count:
            self._is_null[own] = chunk.is_null().to_numpy(zero_copy_only=False)
        if chunk.null_count < len(chunk):
            values = self._numbers(chunk)
            if (
                values.dtype.kind == "i"
                and (kind := type_for(values)).itemsize > self._values.itemsize
            ):
                earlier, self._values = self._values[: own.start], np.zeros(len(self._values), kind)
                self._values[: own.start] = earlier
            self._values[own] = values
        self._count, self._null_count = own.stop, self._null_count + chunk.null_count

    def _numbers(self, chunk: pa.Array) -> np.ndarray:
        if pa.types.is_dictionary(self._kind):
            known, texts = self._texts, chunk.dictionary.cast(pa.binary()).to_pylist()
            codes = np.array([known.setdefault(text or b"", len(known)) for text in texts])
            return np.asarray(codes[chunk.indices.fill_null(0).to_numpy()])
        if chunk.null_count:
            chunk = chunk.fill_null(pa.scalar(0).cast(self._kind))
        return np.asarray(chunk.to_numpy(zero_copy_only=False))

    def finish(self) -> pa.Array | pa.ChunkedArray:
        if self._null_count == self._count:
            nulls = self._typed(pa.nulls(min(self._count, _NULLS_A_CHUNK), pa.int8()))
            sizes = range(self._count, 0, -_NULLS_A_CHUNK)
            return pa.chunked_array([nulls[:size] for size in sizes] or [nulls])
        mask = None if self._is_null is None else self._is_null[: self._count]
        return self._typed(pa.array(self._values[: self._count], mask=mask))

    def _typed(self, numbers: pa.Array) -> pa.Array:
        if pa.types.is_dictionary(self._kind):
            texts = pa.array(list(self._texts), pa.binary()).view(pa.string())
            # Arrow joins dictionaries only if their length fits the type of the indexes.
            numbers = numbers.cast(pa.from_numpy_dtype(type_for(np.array([len(texts)]))))
            return pa.DictionaryArray.from_arrays(numbers, texts, safe=False)
        return numbers if pa.types.is_integer(self._kind) else numbers.cast(self._kind)
