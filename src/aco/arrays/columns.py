"""Sums and selections over table columns that several analyses share."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import batches, integers

# The columns that tell one thread from another.
THREAD = ("rank", "pid", "tid")


@dataclass(frozen=True)
class NameTotal:
    name: str
    calls: int
    total_ns: int


def durations_ns(rows: pa.Table) -> np.ndarray:
    ends, starts = rows["end_ns"].to_numpy(), rows["start_ns"].to_numpy()
    return np.asarray(np.subtract(ends, starts, dtype=np.result_type(ends, starts, np.int64)))


def narrow_durations_ns(rows: pa.Table) -> np.ndarray:
    """As `durations_ns`, but 32 bits wide if twice the longest fits in that."""
    found = np.empty(rows.num_rows, np.int32)
    for own in batches(rows.num_rows):
        durations = durations_ns(rows[own])
        if durations.dtype.kind != "i" or np.abs(durations).max() >= 2**30:
            return durations_ns(rows)
        found[own] = durations
    return found


def timed_rows(rows: pa.Table) -> pa.Table:
    """Drop the rows that lack a time, or end before they start."""
    is_timed = pc.greater_equal(rows["end_ns"], rows["start_ns"])
    return rows if pc.all(is_timed, skip_nulls=False).as_py() else rows.filter(is_timed)


def threads_of(rows: pa.Table) -> list[np.ndarray]:
    return [integers(rows, column) for column in THREAD]


def in_phase(rows: pa.Table, phase: str) -> pa.Table:
    """Keep the rows of one phase of `aco run`. Other sessions have no phases, and keep all rows."""
    if rows["phase"].null_count == rows.num_rows:
        return rows
    return rows.filter(pc.equal(rows["phase"], phase))


def totals_by_name(pieces: Iterable[pa.Table]) -> list[NameTotal]:
    """Add up the calls and durations of a table's pieces by name, largest total first."""
    return largest_totals(pieces)[0]


def largest_totals(
    pieces: Iterable[pa.Table], most: int | None = None
) -> tuple[list[NameTotal], int, int]:
    """The first `most` of `totals_by_name`, and the calls and the time of all the names."""
    names, calls, times_ns = pa.array([], pa.string()), np.empty(0, np.int64), np.empty(0, np.int64)
    for batch in (batch for piece in pieces for batch in piece.to_batches()):
        codes = batch["name"].indices.to_numpy()
        # The names that are known come first, and so keep their numbers.
        both = pa.concat_arrays([names, batch["name"].dictionary]).dictionary_encode()
        codes, names = both.indices.to_numpy()[len(names) :][codes], both.dictionary
        added = 0, len(names) - len(calls)
        calls = np.pad(calls, added) + np.bincount(codes, minlength=len(names))
        times_ns = np.pad(times_ns, added) + sums(codes, durations_ns(batch), len(names))
    order = largest_first(names, times_ns)
    order = order[calls[order] > 0][:most]
    columns = names.take(order).to_pylist(), calls[order].tolist(), times_ns[order].tolist()
    return [*map(NameTotal, *columns)], int(calls.sum()), int(times_ns.sum())


def largest_first(names: pa.Array, totals: np.ndarray) -> np.ndarray:
    """The order of falling totals, and among equal ones that of the names."""
    by_name = pc.array_sort_indices(names).to_numpy().astype(np.int64)
    return np.asarray(by_name[np.argsort(-totals[by_name], kind="stable")])


def listed_totals(statistics: pa.Table, kind: str) -> list[NameTotal]:
    """The totals by name of one kind of row in the `statistics` table, largest first."""
    rows = statistics.filter(pc.equal(statistics["kind"], kind))
    found = rows.group_by("name").aggregate([("calls", "sum"), ("total_ns", "sum")]).to_pylist()
    totals = [
        NameTotal(own["name"], own["calls_sum"] or 0, own["total_ns_sum"] or 0) for own in found
    ]
    return sorted(totals, key=lambda total: (-total.total_ns, total.name))


def sums(keys: np.ndarray, values: np.ndarray, size: int) -> np.ndarray:
    """The total for each key. Unlike bincount, it adds integers exactly."""
    totals = np.zeros(size, values.dtype if values.dtype.kind == "f" else np.int64)
    for own in batches(len(keys)):
        np.add.at(
            totals,
            keys[own].astype(np.intp, copy=False),
            values[own].astype(totals.dtype, copy=False),
        )
    return totals


def ratio(part: np.ndarray, whole: np.ndarray) -> np.ndarray:
    """`part / whole`, clipped to between 0 and 1. It is 0 where the whole is not positive."""
    return np.asarray(np.clip(part / np.where(whole > 0, whole, np.inf), 0, 1))


def by_text(rows: pa.Table, column: str, test: Callable[[str], bool] | str) -> np.ndarray:
    """Apply a test to a dictionary column, once for each distinct text. A null gives False.

    In place of a function, `test` may be the one text that passes.
    """
    if rows[column].null_count == rows.num_rows:
        return np.zeros(rows.num_rows, bool)
    texts = rows[column].combine_chunks()
    if isinstance(test, str):
        passes = np.append(np.asarray(pc.equal(texts.dictionary, test)), False)
    else:
        passes = np.array([*map(test, texts.dictionary.to_pylist()), False])
    return np.asarray(passes[texts.indices.fill_null(-1).to_numpy()])


def total(rows: pa.Table, *columns: str) -> int | None:
    """The sum of these columns' known values, or None if any column has none."""
    parts = [pc.sum(rows[column]).as_py() for column in columns]
    return None if None in parts else int(sum(parts))
