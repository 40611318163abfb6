"""Applying a Python function to a column, once for each distinct value."""

from collections.abc import Callable
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from aco.store.conform import ENCODED_TEXT


def mapped(column: Any, rule: Callable[[Any], Any], kind: pa.DataType = ENCODED_TEXT) -> pa.Array:
    """Apply `rule` to each value, giving a column of type `kind`. Null stays null."""
    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    encoded = column.dictionary_encode()
    return pa.array(map(rule, encoded.dictionary.to_pylist()), kind).take(encoded.indices)


def among(column: Any, *values: str) -> pa.Array:
    """Test whether each cell is one of `values`. A null cell gives False."""
    return mapped(column, lambda value: value in values, pa.bool_()).fill_null(False)


def tally(column: Any) -> dict[str, int]:
    """Count how often each value occurs. Null and empty values are counted as "unnamed"."""
    counts = pc.value_counts(column).to_pylist()
    return {str(count["values"] or "unnamed"): count["counts"] for count in counts}
