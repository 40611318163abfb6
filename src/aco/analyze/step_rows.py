"""A session's steps as arrays, in about 20 bytes a step. There can be tens of millions."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from aco.arrays.columns import timed_rows
from aco.arrays.grouped import Grouped
from aco.arrays.ids import IdSet
from aco.arrays.integers import integers, narrow_integers
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.narrow import gathered, pieces_in_phase

STEP_COLUMNS = ["name", "start_ns", "end_ns", "step_id", "items"]


@dataclass(frozen=True)
class StepRows:
    """Arrays with an entry for each step. Most have narrow types: see `narrowed`."""

    # The columns `name`, `step_id` and `items`, and any others that were asked for.
    table: pa.Table
    starts: np.ndarray
    # They are 32 bits wide only if twice the longest fits too.
    lengths: np.ndarray
    ids: np.ndarray

    @classmethod
    def of(cls, pieces: Iterable[pa.Table], count: int, more: Iterable[str] = ()) -> "StepRows":
        """Takes pieces that have `STEP_COLUMNS` and `more`, and about `count` rows in all."""

        def with_lengths(piece: pa.Table) -> pa.Table:
            lengths = integers(piece, "end_ns") - integers(piece, "start_ns")
            return piece.drop_columns("end_ns").append_column("length_ns", pa.array(lengths))

        empty = with_lengths(conform("steps", pa.table({}), [*STEP_COLUMNS, *more]))
        table = gathered(map(with_lengths, pieces), count, empty)
        lengths = narrow_integers(table, "length_ns")
        kind = np.int32 if lengths.max(initial=0) < 2**30 and lengths.itemsize <= 4 else np.int64
        return cls(
            table.drop_columns(["start_ns", "length_ns"]),
            integers(table, "start_ns"),
            lengths.astype(kind, copy=False),
            narrow_integers(table, "step_id"),
        )

    def __len__(self) -> int:
        return len(self.starts)

    @property
    def ends(self) -> np.ndarray:
        """A new array of all the ends. For some of them, `ends_of` is cheaper."""
        return np.asarray(self.starts + self.lengths)

    def ends_of(self, rows: np.ndarray | slice | int) -> np.ndarray:
        return np.asarray(self.starts[rows] + self.lengths[rows])

    def ids_of(self, rows: np.ndarray | slice) -> np.ndarray:
        return np.asarray(self.ids[rows].astype(np.int64))

    def rows_with(self, ids: np.ndarray) -> np.ndarray:
        """The rows of the steps that have any of these ids, in order."""
        return np.flatnonzero(IdSet([ids]).holds(self.ids))

    @cached_property
    def names(self) -> Grouped:
        """The steps by name. Those that have none, if any, are the last group."""
        column = self.table["name"].combine_chunks()
        codes, count = column.indices, len(column.dictionary)
        if codes.null_count or not len(codes):
            codes = codes.cast(pa.int32()).fill_null(count)
        return Grouped(codes.to_numpy(), count + bool(column.null_count))

    @cached_property
    def median_lengths(self) -> np.ndarray:
        """For each group of `names`."""
        return self.names.medians(self.lengths)

    @cached_property
    def name_texts(self) -> list[str | None]:
        """For each group of `names`."""
        return [*self.table["name"].chunk(0).dictionary.to_pylist(), None][: self.names.count]

    def named(self, name: str | None) -> np.ndarray:
        """The rows of the steps of one name."""
        if name not in self.name_texts:
            return np.arange(0)
        return self.names.rows(self.name_texts.index(name))


def read_step_rows(bundle: Bundle, phase: str | None = "timed") -> StepRows:
    """The steps that have valid times. Under `aco run`, those of one phase."""
    pieces = map(timed_rows, pieces_in_phase(bundle, "steps", STEP_COLUMNS, phase))
    return StepRows.of(pieces, bundle.row_count("steps"))
