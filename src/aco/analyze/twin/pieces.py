"""A session's work as pieces that do not overlap: kernels, executed nodes or a CPU's operators."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.host_time import own_times
from aco.analyze.attribution.labels import Labels
from aco.analyze.attribution.layers import nesting_of
from aco.analyze.twin.torch_costs import does_one_job
from aco.arrays.columns import THREAD, by_text, durations_ns, threads_of
from aco.arrays.integers import groups, integers
from aco.arrays.intervals import Intervals
from aco.arrays.nesting import outermost_first
from aco.store.bundle import Bundle
from aco.store.conform import conform


@dataclass(frozen=True)
class Pieces:
    """Each array has an entry for each of `rows`."""

    # Rows of the kernels table, or of the operators table.
    rows: pa.Table
    # The duration, less that of the pieces inside.
    own_ns: np.ndarray
    # The framework's operator, or the node's type.
    operators: Labels
    # The index in `SessionWork.operators`, or -1 if the cost is unknown.
    costed: np.ndarray


def no_pieces() -> Pieces:
    none = np.zeros(0, np.int64)
    return Pieces(conform("operators", pa.table({})), none, Labels.absent(0), none)


def host_pieces(bundle: Bundle, costed_rows: np.ndarray, costed: np.ndarray) -> Pieces:
    """The operators of a CPU's profile. One that does a single job includes those that it calls.

    `costed_rows` are the rows of `operators` with a known cost, and `costed` their indexes.
    """
    rows = bundle.table("operators", ["name", "start_ns", "end_ns", *THREAD])
    starts, ends = integers(rows, "start_ns"), integers(rows, "end_ns")
    indexes = np.full(rows.num_rows, -1)
    indexes[costed_rows] = costed
    is_whole, is_single = indexes >= 0, by_text(rows, "name", does_one_job)
    is_inside = np.zeros(rows.num_rows, bool)
    for own in groups(*threads_of(rows)).values():
        known = Intervals.union(starts[own[is_whole[own]]], ends[own[is_whole[own]]])
        others = own[is_single[own] & ~is_whole[own] & ~known.touched(starts[own], ends[own])]
        if len(others := outermost_first(others, starts, ends)):
            reached = np.maximum.accumulate(ends[others])
            is_whole[others[np.append(True, ends[others[1:]] > reached[:-1])]] = True
        whole = own[is_whole[own]]
        whole = whole[np.argsort(starts[whole], kind="stable")]
        if len(whole):
            before = whole[np.maximum(np.searchsorted(starts[whole], starts[own], "right") - 1, 0)]
            is_inside[own] = (starts[before] <= starts[own]) & (ends[own] <= ends[before])
    own_ns = np.where(is_whole, durations_ns(rows), own_times(rows, nesting_of(rows).parents))
    is_kept = is_whole | ~is_inside
    rows = rows.filter(is_kept)
    return Pieces(rows, own_ns[is_kept], Labels.of_column(rows["name"]), indexes[is_kept])
