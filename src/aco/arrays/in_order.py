"""Reading a table's rows in order of time, though it is stored in any order and may not fit memory.

A first pass notes when the rows of each piece start. Time is then cut into windows of about equally
many rows, and each window reads only the pieces that have rows in it.
"""

from collections.abc import Callable, Iterator
from itertools import pairwise
from typing import TypeVar

import numpy as np

from aco.arrays.integers import NULL, ascending
from aco.arrays.intervals import Bounds

_LAST_NS = np.iinfo(np.int64).max
# A piece's starts are noted as stretches: this many of equal size, also cut at the longest gaps.
_STRETCHES, _GAPS = 256, 64
# How many pieces are kept from one window for the next.
_KEPT_PIECES = 4

_Rows = TypeVar("_Rows", bound=Bounds)


class StartIndex:
    """When the rows of each piece of a table start."""

    def __init__(self) -> None:
        # For each stretch: its piece, its first and last start, and its number of rows.
        self._stretches: list[np.ndarray] = []

    def add(self, piece: int, starts: np.ndarray) -> None:
        if len(starts) == 0:
            return
        starts = ascending(starts)
        firsts = np.arange(0, len(starts), -(-len(starts) // _STRETCHES))
        if len(starts) > _STRETCHES:
            # A long span is stored when it ends, so it may start long before the rest of its piece.
            gaps = np.diff(starts)
            firsts = np.union1d(firsts, np.argpartition(gaps, -_GAPS)[-_GAPS:] + 1)
        ends = np.append(firsts[1:], len(starts))
        pieces = np.full(len(firsts), piece)
        self._stretches.append(np.stack([pieces, starts[firsts], starts[ends - 1], ends - firsts]))

    def windows(self, read: Callable[[int], _Rows], size: int) -> Iterator[_Rows]:
        """The rows in batches of about `size`, each of which starts after all those before it.

        Within a batch they are in their stored order. `read` gives the rows of one piece.
        """
        if not self._stretches:
            return
        stretches = np.concatenate(self._stretches, axis=1)
        pieces, firsts, lasts, counts = stretches[:, np.argsort(stretches[1])]
        cuts = firsts[np.flatnonzero(np.diff((np.cumsum(counts) - counts) // size)) + 1]
        kept: dict[int, _Rows] = {}
        for from_ns, to_ns in pairwise([NULL, *np.unique(cuts).tolist(), _LAST_NS]):
            parts, earlier, kept = [], kept, {}
            for piece in np.unique(pieces[(firsts < to_ns) & (lasts >= from_ns)]).tolist():
                rows = earlier.pop(piece) if piece in earlier else read(piece)
                parts.append(rows[(rows.starts >= from_ns) & (rows.starts < to_ns)])
                if len(kept) < _KEPT_PIECES and (rows.starts >= to_ns).any():
                    kept[piece] = rows
            del earlier
            if any(parts):
                yield parts[0].followed_by(parts[1:])
