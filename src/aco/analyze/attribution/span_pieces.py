"""How spans nest, worked out for one piece of their table at a time.

Most spans are stored near their parents. Only the parents that have a child in another piece, and
their ancestors, are held throughout.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.labels import NONE, picked
from aco.arrays.columns import durations_ns, sums
from aco.arrays.ids import IdIndex, IdSet, rows_with
from aco.arrays.integers import NULL, integers
from aco.store.bundle import Bundle
from aco.store.conform import conform

_LINKS = ["name", "span_id", "parent_id"]
_TIMES = ["start_ns", "end_ns"]

# Reads the spans with at least these columns, in the same pieces each time.
SpanReader = Callable[[list[str]], Iterator[pa.Table]]


@dataclass(frozen=True)
class SpanPiece:
    # The spans that have neither a parent nor a child.
    flat: pa.Table
    # The names of the others, followed by those of their ancestors in other pieces.
    names: pa.ChunkedArray
    # For each of those names, the index of its parent's, or NONE.
    parents: np.ndarray
    # For each of the piece's own nested spans, its duration less that of its children.
    own_ns: np.ndarray


def span_pieces(read: SpanReader) -> Iterator[SpanPiece]:
    far_ids, far_ns = _far_parents(read)
    far, outer = IdIndex(far_ids), _with_ancestors(read, IdSet([far_ids]))
    outer_index, outer_parents = IdIndex(integers(outer, "span_id")), _parents(outer)
    for piece in read([*_LINKS, *_TIMES]):
        parents, parent_ids = _parents(piece), integers(piece, "parent_id")
        as_far = far.rows_of(integers(piece, "span_id"))
        is_nested = (parent_ids != NULL) | (as_far != NONE)
        is_nested[parents[parents != NONE]] = True
        flat = piece.filter(~is_nested)
        if flat.num_rows:
            piece, parent_ids, as_far = (
                piece.filter(is_nested),
                parent_ids[is_nested],
                as_far[is_nested],
            )
            parents = picked(np.cumsum(is_nested) - 1, parents[is_nested])
        whole_ns = durations_ns(piece)
        inside_ns = sums(parents, whole_ns, len(parents) + 1)[:-1] + picked(far_ns, as_far, 0)

        roots = np.flatnonzero(parents == NONE)
        found = outer_index.rows_of(parent_ids[roots])
        needed = _and_ancestors(outer_parents, found[found != NONE])
        places = np.full(outer.num_rows, NONE)
        places[needed] = piece.num_rows + np.arange(len(needed))
        parents[roots] = picked(places, found)
        names = [*piece["name"].chunks, *outer["name"].take(needed).chunks]
        yield SpanPiece(
            flat,
            pa.chunked_array(names, piece["name"].type),
            np.append(parents, picked(places, outer_parents[needed])),
            # Children that run at once, as on a pool, can add up to more than their parent.
            np.maximum(whole_ns - inside_ns, 0),
        )


def spans_around(bundle: Bundle, span_ids: np.ndarray) -> pa.Table:
    """The names and ids of at least these spans and their ancestors."""
    read = partial(bundle.pieces, "spans")
    return _with_ancestors(read, IdSet([span_ids, _far_parents(read)[0]]))


def _parents(spans: pa.Table) -> np.ndarray:
    return rows_with(integers(spans, "span_id"), integers(spans, "parent_id"))


def _far_parents(read: SpanReader) -> tuple[np.ndarray, np.ndarray]:
    """The parents that are not in the piece of a child of theirs, and the time of such children."""
    found = [(np.empty(0, np.int64), np.empty(0, np.int64))]
    for piece in read([*_LINKS[1:], *_TIMES]):
        if piece["parent_id"].null_count < piece.num_rows:
            parent_ids = integers(piece, "parent_id")
            is_far = (parent_ids != NULL) & (_parents(piece) == NONE)
            found.append(_summed(parent_ids[is_far], durations_ns(piece)[is_far]))
    return _summed(*map(np.concatenate, zip(*found, strict=True)))


def _summed(ids: np.ndarray, times_ns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    distinct, places = np.unique(ids, return_inverse=True)
    return distinct, sums(places, times_ns, len(distinct))


def _with_ancestors(read: SpanReader, wanted: IdSet) -> pa.Table:
    """The wanted spans, and those of their ancestors that are in the same piece."""
    kept = [conform("spans", pa.table({}), _LINKS)]
    for piece in read(_LINKS) if wanted else ():
        if len(rows := np.flatnonzero(wanted.holds(integers(piece, "span_id")))):
            kept.append(piece.select(_LINKS).take(_and_ancestors(_parents(piece), rows)))
    return pa.concat_tables(kept).combine_chunks()


def _and_ancestors(parents: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """These rows and all their ancestors, in order. Each round reaches twice as far up."""
    # The last entry stands for NONE.
    is_kept, above = np.zeros(len(parents) + 1, bool), np.append(parents, NONE)
    is_kept[rows] = is_kept[NONE] = True
    while not is_kept[reached := above[is_kept]].all():
        is_kept[reached], above = True, above[above]
    return np.flatnonzero(is_kept[:-1])
