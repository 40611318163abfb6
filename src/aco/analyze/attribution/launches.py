"""The runtime call that launched each kernel, and the operator that made the call.

The host's tables can be ten times as long as the kernels', so they are read a piece at a time.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.labels import NONE, Labels, Vocabulary, picked, rows_of
from aco.arrays.columns import THREAD, threads_of
from aco.arrays.integers import NULL, groups, integers, stable_order
from aco.arrays.nesting import Nesting
from aco.store.bundle import Bundle

KERNEL_COLUMNS = ["launch_ns", "correlation_id", "operator_id", *THREAD]
_HOST_COLUMNS = ["name", "start_ns", "end_ns", *THREAD]
_SETTLED = np.iinfo(np.int64).max


@dataclass(frozen=True)
class Links:
    """What launched each kernel. Each array has an entry for each kernel."""

    calls: Labels
    # The middle of the call, or NULL. Unlike its start, that is inside its operator even with
    # rounded times.
    moments_ns: np.ndarray
    # Rows of the `operators` table, or NONE.
    operator_rows: np.ndarray
    # The operator's name, or for a node of ONNX Runtime its type.
    operators: Labels


def link_launches(bundle: Bundle, kernels: pa.Table) -> Links:
    launches = _Launches(kernels)
    calls, moments = _find_calls(bundle, kernels, launches)
    return Links(calls, moments, *_find_operators(bundle, kernels, launches, moments))


class _Launches:
    """The kernels of each thread, in the order of their launches."""

    def __init__(self, kernels: pa.Table) -> None:
        self.times = integers(kernels, "launch_ns")
        self._threads = {}
        for thread, rows in groups(*threads_of(kernels)).items():
            rows = rows[self.times[rows] != NULL]
            rows = rows[stable_order(self.times[rows])]
            if len(rows):
                self._threads[thread] = rows, self.times[rows]

    def __bool__(self) -> bool:
        return bool(self._threads)

    def during(self, piece: pa.Table) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each thread, its rows of the piece and the kernels that it launched meanwhile."""
        starts, ends = integers(piece, "start_ns"), integers(piece, "end_ns")
        for thread, rows in groups(*threads_of(piece)).items():
            if thread in self._threads:
                kernels, times = self._threads[thread]
                first = np.searchsorted(times, starts[rows].min())
                last = np.searchsorted(times, ends[rows].max(), side="right")
                if first < last:
                    yield rows, kernels[first:last]


def _find_calls(
    bundle: Bundle, kernels: pa.Table, launches: _Launches
) -> tuple[Labels, np.ndarray]:
    """Each kernel's runtime call, matched by start and correlation id, and that call's middle."""
    if not bundle.row_count("runtime_calls"):
        return Labels.absent(kernels.num_rows), launches.times
    codes, moments = np.full(kernels.num_rows, NONE, np.int32), launches.times.copy()
    wanted, vocabulary = integers(kernels, "correlation_id"), Vocabulary()
    columns = [*_HOST_COLUMNS, "correlation_id"]
    for piece in bundle.pieces("runtime_calls", columns) if launches else ():
        starts, ends = integers(piece, "start_ns"), integers(piece, "end_ns")
        ids, names = integers(piece, "correlation_id"), vocabulary.recoded(piece["name"])
        for rows, own in launches.during(piece):
            rows = rows[np.argsort(starts[rows], kind="stable")]
            own = own[codes[own] == NONE]
            places = np.searchsorted(starts[rows], launches.times[own])
            # With times in whole microseconds, a few calls can start together.
            while len(own):
                calls = rows[np.minimum(places, len(rows) - 1)]
                is_then = (places < len(rows)) & (starts[calls] == launches.times[own])
                is_it = is_then & (ids[calls] == wanted[own])
                found, calls = own[is_it], calls[is_it]
                codes[found] = names[calls]
                moments[found] += (ends[calls] - starts[calls]) // 2
                own, places = own[is_then & ~is_it], places[is_then & ~is_it] + 1
    return Labels(codes, vocabulary.names), moments


def _find_operators(
    bundle: Bundle, kernels: pa.Table, launches: _Launches, moments: np.ndarray
) -> tuple[np.ndarray, Labels]:
    """Each kernel's operator: the one that its id names, or else the innermost at its launch."""
    if not bundle.row_count("operators"):
        return np.broadcast_to(NONE, kernels.num_rows), Labels.absent(kernels.num_rows)
    found = np.full(kernels.num_rows, NONE)
    codes, vocabulary = np.full(kernels.num_rows, NONE, np.int32), Vocabulary()
    # The start of the best operator so far, since a deeper one starts later. _SETTLED once matched
    # by id.
    depths = np.full(kernels.num_rows, NULL)
    wanted = integers(kernels, "operator_id")
    unlaunched = np.flatnonzero((launches.times == NULL) & (wanted != NULL))
    by_rank = groups(integers(kernels, "rank")[unlaunched])
    columns = [*_HOST_COLUMNS, "operator_id", "op_type"]
    first_row = 0
    for piece in bundle.pieces("operators", columns) if launches or by_rank else ():
        starts, ends = integers(piece, "start_ns"), integers(piece, "end_ns")
        ids = integers(piece, "operator_id")
        names = vocabulary.recoded(piece["op_type"])
        if (names == NONE).any():
            names = np.where(names == NONE, vocabulary.recoded(piece["name"]), names)
        matches = []
        for rows, own in launches.during(piece):
            own = own[depths[own] != _SETTLED]
            named = picked(rows, rows_of(ids[rows], wanted[own]))
            times = launches.times[own]
            agrees = (named != NONE) & (starts[named] <= times) & (times <= ends[named])
            matches.append((own[agrees], named[agrees], _SETTLED))
            if len(own := own[~agrees]):
                around = _around(rows, starts, ends, moments[own])
                better = (around != NONE) & (starts[around] >= depths[own])
                matches.append((own[better], around[better], starts[around[better]]))
        for rank, rows in groups(integers(piece, "rank")).items() if by_rank else ():
            if rank in by_rank:
                own = unlaunched[by_rank[rank]]
                named = picked(rows, rows_of(ids[rows], wanted[own]))
                matches.append((own[named != NONE], named[named != NONE], _SETTLED))
        for own, rows, depth in matches:
            found[own], codes[own], depths[own] = first_row + rows, names[rows], depth
        first_row += piece.num_rows
    return found, Labels(codes, vocabulary.names)


def _around(
    rows: np.ndarray, starts: np.ndarray, ends: np.ndarray, moments: np.ndarray
) -> np.ndarray:
    """For each moment, the innermost of `rows` that contains it, or NONE."""
    inner = Nesting([], starts[rows], ends[rows]).innermost([], moments)
    return np.where(inner == NONE, NONE, rows[inner])
