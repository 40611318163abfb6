"""The attributes of steps and spans, as the arguments of their slices."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, groups, integers
from aco.store.bundle import Bundle

# The tables whose rows have attributes, and the column that identifies a row.
OWNER_COLUMNS = {"steps": "step_id", "open_steps": "step_id", "spans": "span_id"}
_VALUES = ["bool_value", "text_value", "int_value", "float_value"]


class SliceAttributes:
    """Reads the attributes of one table's rows, and then gives those of any batch of them."""

    def __init__(self, bundle: Bundle, table: str) -> None:
        self._column = OWNER_COLUMNS[table]
        of_span = pc.field("span_id").is_valid()
        rows = bundle.table("attributes", ["step_id", "span_id", "key", *_VALUES])
        rows = rows.filter(of_span if self._column == "span_id" else ~of_span)
        self._rows = rows.filter(pc.field("key").is_valid()).sort_by(self._column).combine_chunks()
        self._ids = integers(self._rows, self._column)
        self._ids = self._ids[: len(self._ids) - self._rows[self._column].null_count]

    def of(self, slices: pa.Table) -> dict[str, pa.Array]:
        """A column for each key, with a null for each slice that lacks it."""
        ids = integers(slices, self._column)
        firsts, ends = (np.searchsorted(self._ids, ids, side) for side in ("left", "right"))
        counts = np.where(ids == NULL, 0, ends - firsts)
        owners = np.repeat(np.arange(len(ids)), counts)
        if len(owners) == 0:
            return {}
        rows = self._rows.take(np.arange(len(owners)) + (firsts + counts - counts.cumsum())[owners])
        keys = rows["key"].combine_chunks()
        columns = {}
        for (key,), own in groups(np.asarray(keys.indices)).items():
            places = np.full(len(ids), -1)
            places[owners[own]] = np.arange(len(own))
            values = _one_column(rows.take(own))
            columns[keys.dictionary[key].as_py()] = values.take(pa.array(places, mask=places < 0))
        return columns


def _one_column(rows: pa.Table) -> pa.Array:
    """The values of one key. Where they differ in type they become floats, or else text."""
    flags, texts, wholes, reals = (rows[name].combine_chunks() for name in _VALUES)
    # A boolean is in `int_value` too.
    wholes = pc.if_else(pc.is_valid(flags), None, wholes)
    used = [own for own in (flags, texts, wholes, reals) if own.null_count < len(own)]
    if len(used) < 2:
        return used[0] if used else texts
    if flags.null_count == texts.null_count == rows.num_rows:
        return pc.coalesce(reals, wholes.cast(pa.float64(), safe=False))
    return pc.coalesce(*(own.cast(pa.string()) for own in used)).dictionary_encode()
