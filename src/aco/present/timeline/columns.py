"""Moving between Arrow's columns and numpy's, without passing integers through floats."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import stable_order
from aco.store.conform import constant

# A dictionary up to this long is not worth cutting down to the texts that are used.
_FEW_TEXTS = 64
# The end of a step that never ended.
NEVER = np.iinfo(np.int64).max


def known(rows: pa.Table, column: str) -> np.ndarray:
    """Which rows have a value in the column."""
    if column not in rows.column_names:
        return np.zeros(rows.num_rows, bool)
    return np.asarray(pc.is_valid(rows[column]))


def joined(parts: Iterable[np.ndarray], kind: Any = np.int64) -> np.ndarray:
    """Concatenates arrays, of which there may be none."""
    return np.concatenate([np.empty(0, kind), *parts])


def distinct(*columns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The first row of each distinct combination of values, and each row's combination."""
    varying = [column for column in columns if (column != column[:1]).any()]
    if not varying:
        return np.arange(min(len(columns[0]), 1)), np.zeros(len(columns[0]), np.int64)
    order = stable_order(*varying[::-1])
    is_first = np.zeros(len(order), bool)
    is_first[:1] = True
    for column in varying:
        ordered = column[order]
        is_first[1:] |= ordered[1:] != ordered[:-1]
    codes = np.empty(len(order), np.int64)
    codes[order] = np.cumsum(is_first) - 1
    return order[is_first], codes


def compacted(rows: pa.Table) -> pa.Table:
    """The rows, which are one chunk, without the texts that their dictionaries no longer need."""
    for place, field in enumerate(rows.schema):
        if pa.types.is_dictionary(field.type):
            rows = rows.set_column(place, field.name, _compacted(rows[place].chunk(0)))
    return rows


def _compacted(column: pa.Array) -> pa.Array:
    if len(column.dictionary) <= _FEW_TEXTS:
        return column
    used = column.indices.dictionary_encode()
    return pa.DictionaryArray.from_arrays(used.indices, column.dictionary.take(used.dictionary))


def valid_texts(texts: pa.Array) -> pa.Array:
    """The texts with U+FFFD for any bytes that are not UTF-8."""
    try:
        texts.validate(full=True)
    except pa.ArrowInvalid:
        values = texts.cast(pa.binary()).to_pylist()
        return pa.array([own if own is None else own.decode(errors="replace") for own in values])
    return texts


def used_texts(column: pa.Array) -> tuple[pa.Array, np.ndarray]:
    """A dictionary as valid Unicode, and each row's index in it. A null row has any index."""
    if len(column.dictionary) == 0:
        return pa.array([""]), np.zeros(len(column), np.int64)
    rows = column.indices.fill_null(0) if column.null_count else column.indices
    return valid_texts(column.dictionary).fill_null(""), rows.to_numpy().astype(np.int64)


def names_of(rows: pa.Table, default: str) -> pa.Array:
    """The dictionary-encoded name of each of the rows, which are one chunk."""
    if "name" not in rows.column_names:
        return constant(default, rows.num_rows)
    if not (names := rows["name"].chunk(0)).null_count:
        return names
    values = pa.concat_arrays([names.dictionary, pa.array([default])])
    return pa.DictionaryArray.from_arrays(names.indices.fill_null(len(values) - 1), values)
