"""The attributes of steps and spans, held only for the stretch of time in which they are needed."""

from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.grouped import Grouped
from aco.arrays.integers import NULL, integers, looked_up, stable_order
from aco.present.timeline.columns import joined, valid_texts
from aco.present.timeline.stretches import Schedule, Source, Stretch
from aco.store.bundle import Bundle
from aco.store.conform import conform

# The tables whose rows have attributes, and the column that identifies a row.
OWNER_COLUMNS = {"steps": "step_id", "open_steps": "step_id", "spans": "span_id"}
# A boolean is in `int_value` too, so it comes first.
VALUES = ("bool_value", "text_value", "int_value", "float_value")
# Ids rise with time, so those that differ only in these bits are needed at about the same time.
_BLOCK_BITS = 10


class Needs:
    """About when each id is first and last needed. Note all of them before asking."""

    def __init__(self) -> None:
        self._noted: list[tuple[np.ndarray, np.ndarray, np.ndarray]] = []

    def note(self, ids: np.ndarray, times_ns: np.ndarray) -> None:
        if not (is_needed := (ids != NULL) & (times_ns != NULL)).all():
            ids, times_ns = ids[is_needed], times_ns[is_needed]
        self._noted.append(_by_block(ids >> _BLOCK_BITS, times_ns, times_ns))

    @cached_property
    def _blocks(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        return _by_block(*(joined(own[column] for own in self._noted) for column in range(3)))

    def first_ns(self, ids: np.ndarray) -> np.ndarray:
        """It may be too early, and is NULL only for an id that is never needed."""
        return looked_up(self._blocks[1], places_in(self._blocks[0], ids >> _BLOCK_BITS))

    def last_ns(self, ids: np.ndarray) -> np.ndarray:
        return looked_up(self._blocks[2], places_in(self._blocks[0], ids >> _BLOCK_BITS))


def _by_block(
    blocks: np.ndarray, firsts_ns: np.ndarray, lasts_ns: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    # Neighbours mostly share a block, and are cheap to merge before sorting.
    for is_sorted in (False, True):
        if is_sorted:
            order = stable_order(blocks)
            blocks, firsts_ns, lasts_ns = blocks[order], firsts_ns[order], lasts_ns[order]
        runs = np.flatnonzero(np.diff(blocks, prepend=NULL))
        firsts_ns, lasts_ns = (
            np.minimum.reduceat(firsts_ns, runs),
            np.maximum.reduceat(lasts_ns, runs),
        )
        blocks = blocks[runs]
    return blocks, firsts_ns, lasts_ns


def places_in(known: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """The index of each wanted value among the sorted `known` ones, or -1."""
    if len(known) == 0:
        return np.full(len(wanted), -1)
    places = np.searchsorted(known, wanted)
    return np.where(known.take(places, mode="clip") == wanted, places, -1)


class RowsById:
    """A table's rows that belong to steps, or else to spans. Note the owners' needs first."""

    def __init__(self, bundle: Bundle, table: str, owner: str, columns: list[str]) -> None:
        self._table, self._owner = table, owner
        self._id_columns = ["step_id", "span_id"] if table == "attributes" else [owner]
        self._columns = [*self._id_columns, *columns]
        self._source = Source(
            table, self._columns, lambda rows: self._needs.first_ns(self._ids(rows))
        )
        self._needs = Needs()
        self._held = _with_plain_texts(conform(table, pa.table({}), self._columns))
        self._held_ids = integers(self._held, owner)
        pieces = bundle.pieces(table, self._id_columns)
        self._exist = any((self._ids(rows) != NULL).any() for rows in pieces)

    def _ids(self, rows: pa.Table) -> np.ndarray:
        ids = integers(rows, self._owner)
        # A span's attribute also names the span's step.
        return (
            ids
            if self._owner == "span_id"
            else np.where(integers(rows, "span_id") == NULL, ids, NULL)
        )

    def note(self, owners: pa.Table, times_ns: np.ndarray) -> None:
        if self._exist:
            self._needs.note(integers(owners, self._owner), times_ns)

    def survey(self, schedule: Schedule) -> None:
        for _ in schedule.survey(self._source, self._id_columns) if self._exist else ():
            pass

    def advance(self, stretch: Stretch) -> None:
        if not self._exist:
            return
        parts = [self._held.filter(self._needs.last_ns(self._held_ids) >= stretch.start_ns)]
        parts += [conform(self._table, own, self._columns) for own in stretch.batches[self._source]]
        # A piece's texts may all differ, and its dictionary should not outlive it.
        rows = pa.concat_tables(map(_with_plain_texts, parts)).combine_chunks()
        self._held = rows.take(
            stable_order(integers(rows, self._owner), integers(rows, "start_ns"))
        )
        self._held_ids = integers(self._held, self._owner)

    def of(self, owners: pa.Table) -> tuple[pa.Table, Grouped]:
        """The rows of these steps or spans, in order of owner and time, and the owner of each."""
        if self._held.num_rows == 0:
            return self._held, Grouped(np.arange(0), owners.num_rows)
        ids = integers(owners, self._owner)
        firsts, ends = (np.searchsorted(self._held_ids, ids, side) for side in ("left", "right"))
        codes = np.repeat(np.arange(len(ids)), ends - firsts)
        rows = np.arange(len(codes)) + (ends - np.cumsum(ends - firsts))[codes]
        return self._held.take(rows), Grouped(codes, len(ids))


def _with_plain_texts(rows: pa.Table) -> pa.Table:
    for place, column in enumerate(rows.schema):
        if pa.types.is_dictionary(column.type):
            texts = valid_texts(rows[place].cast(pa.string()).combine_chunks())
            rows = rows.set_column(place, column.name, texts)
    return rows


def attributes_by_id(bundle: Bundle) -> dict[str, RowsById]:
    """The attributes of steps and those of spans, by the column that identifies their owner."""
    columns = ["start_ns", "key", *VALUES]
    return {
        owner: RowsById(bundle, "attributes", owner, columns) for owner in ("step_id", "span_id")
    }


def last_values(rows: pa.Table, owners: Grouped) -> tuple[pa.Table, Grouped]:
    """The last attribute of each owner and key that has a value, in order of owner."""
    is_set = np.any([np.asarray(rows[name].is_valid()) for name in VALUES], axis=0)
    kept = np.flatnonzero(is_set & np.asarray(rows["key"].is_valid()))
    keys = rows["key"].combine_chunks().dictionary_encode().indices.fill_null(0).to_numpy()
    kept = kept[stable_order(owners.codes[kept], keys[kept])]
    is_last = np.diff(owners.codes[kept], append=-1) | np.diff(keys[kept], append=-1)
    kept = kept[is_last != 0]
    return rows.take(kept), owners[kept]


def typed_values(rows: pa.Table) -> list[pa.Array]:
    """The attributes' values, as columns of which only one is not null in each row."""
    found, is_taken = [], np.zeros(rows.num_rows, bool)
    for name in VALUES:
        if (column := rows[name].combine_chunks()).null_count < len(column):
            is_known = np.asarray(column.is_valid())
            found.append(
                pc.if_else(is_taken, None, column) if (is_taken & is_known).any() else column
            )
            is_taken |= is_known
    return found
