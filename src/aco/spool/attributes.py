"""The `attributes` table: one row for each key of a step or span, with the last value set."""

from collections import Counter
from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import integers, otherwise, with_columns
from aco.store.conform import conform

RECORDS = ("attributes", "long_attributes")
# AttributeFlag in core/ring/attributes.hpp.
_IS_BOOLEAN, _WAS_CUT, _IS_EXCESS = 1, 2, 4
# The rows of ended scopes are passed on once this many more wait,
_HELD_ROWS = 1 << 18
# or this many more scopes have ended, which is more than a segment holds.
_HELD_ENDS = 1 << 21
_NO_IDS = np.empty(0, np.int64)
_ID_COLUMNS = {"steps": "step_id", "spans": "span_id"}


def with_last_values(
    tables: Iterable[tuple[str, pa.Table]], lost: Counter[str]
) -> Iterator[tuple[str, pa.Table]]:
    """Passes on one process's tables, but holds attributes back until their scope has ended.

    Attributes that were over a limit are added to `lost`, by cause.
    """
    held: list[pa.Table] = []
    waiting = ends = 0
    # A scope's last attribute can be drained just after its end, so ends wait for one round.
    ended_before: list[np.ndarray] = []
    ended: list[np.ndarray] = []
    for name, rows in tables:
        if name not in RECORDS:
            if held and name in _ID_COLUMNS and (name == "steps" or _has_spans(held[-1])):
                # A view would keep all of the rows' columns in memory.
                ended.append(integers(rows, _ID_COLUMNS[name]).copy())
                ends += rows.num_rows
            yield name, rows
        else:
            held.append(_decoded(rows, lost))
            waiting += rows.num_rows
        if waiting >= _HELD_ROWS or ends >= _HELD_ENDS:
            rows = pa.concat_tables(held)
            is_final = np.isin(_scope_ids(rows), np.concatenate([_NO_IDS, *ended_before]))
            yield "attributes", _final_values(rows.filter(is_final))
            held, waiting, ends = [_last_values(rows.filter(~is_final))], 0, 0
            ended_before, ended = ended, []
    if held:
        yield "attributes", _final_values(pa.concat_tables(held))


def _has_spans(attributes: pa.Table) -> bool:
    return bool(attributes["span_id"].null_count < attributes.num_rows)


def _scope_ids(attributes: pa.Table) -> np.ndarray:
    """The id of each row's span or step. Steps and spans are numbered together."""
    return otherwise(integers(attributes, "span_id"), integers(attributes, "step_id"))


def _decoded(records: pa.Table, lost: Counter[str]) -> pa.Table:
    flags = otherwise(integers(records, "flags"), 0)
    is_excess = flags & _IS_EXCESS != 0
    lost.update(over_limit=int(is_excess.sum()), text_cut=int((flags & _WAS_CUT != 0).sum()))
    booleans = pa.array(integers(records, "int_value") == 1, mask=flags & _IS_BOOLEAN == 0)
    rows = conform("attributes", with_columns(records, bool_value=booleans))
    return rows.filter(~is_excess) if is_excess.any() else rows


def _last_values(rows: pa.Table) -> pa.Table:
    if not rows.num_rows:
        return rows
    keys = rows["key"].unify_dictionaries().combine_chunks().indices.fill_null(-1).to_numpy()
    scopes = _scope_ids(rows)
    order = np.lexsort((integers(rows, "start_ns"), keys, scopes))
    is_last = np.append((np.diff(keys[order]) != 0) | (np.diff(scopes[order]) != 0), True)
    return rows if is_last.all() else rows.take(np.sort(order[is_last]))


def _final_values(rows: pa.Table) -> pa.Table:
    """The last values, without the keys that were set to None."""
    rows = _last_values(rows)
    is_valid = [pc.field(name).is_valid() for name in ("text_value", "int_value", "float_value")]
    return rows.filter(is_valid[0] | is_valid[1] | is_valid[2])
