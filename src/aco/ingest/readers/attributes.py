"""Making rows of `attributes` for imported steps."""

from collections.abc import Mapping

import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import with_columns
from aco.store.conform import conform, constant


def attribute_rows(steps: pa.Table, values: Mapping[str, pa.Array | pa.ChunkedArray]) -> pa.Table:
    """A row for each step and key. `values` has a column for each key, with null for no value.

    `steps` needs `start_ns`, and a `step_id` that tells them apart.
    """
    owners = conform("attributes", steps, ["start_ns", "step_id", "pid", "tid", "rank"])
    owners = with_columns(owners, end_ns=owners["start_ns"])
    is_timed = owners["start_ns"].is_valid()
    pieces = [conform("attributes", owners.slice(0, 0))]
    for key, column in values.items():
        if pa.types.is_boolean(column.type):
            typed = {"bool_value": column, "int_value": column.cast(pa.int64())}
        else:
            typed = {"int_value" if pa.types.is_integer(column.type) else "text_value": column}
        rows = with_columns(owners, key=constant(key, steps.num_rows), **typed)
        pieces.append(conform("attributes", rows.filter(pc.and_(column.is_valid(), is_timed))))
    return pa.concat_tables(pieces).unify_dictionaries()
