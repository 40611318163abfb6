"""Looking up many ids, in little memory. Ids are mostly given out in sequence."""

from collections.abc import Iterable

import numpy as np

from aco.arrays.integers import NULL, ascending, batches, narrowed, stable_order

# Ids are looked up in a table with an entry for every number, if it has at most this many an id.
_MOST_SPREAD = 4


class IdSet:
    """A set of ids, as a bit for each. Ids in sequence take a quarter of a byte each."""

    def __init__(self, parts: Iterable[np.ndarray] = ()) -> None:
        # Each part has the distinct values of `id >> 6`, and for each a mask of its 64 ids.
        self._parts = [(np.empty(0, np.int64), np.empty(0, np.uint64))]
        for ids in parts:
            self.add(ids)

    def add(self, ids: np.ndarray) -> None:
        """NULL is no id, and is not added."""
        for batch in batches(len(ids)):
            own = np.asarray(ids[batch], np.int64)
            own = ascending(own[own != NULL])
            self._parts.append(_merged(own >> 6, _bits(own)))

    def _whole(self) -> tuple[np.ndarray, np.ndarray]:
        if len(self._parts) > 1:
            words, masks = map(np.concatenate, zip(*self._parts, strict=True))
            order = stable_order(words)
            self._parts = [_merged(words[order], masks[order])]
        return self._parts[0]

    def __len__(self) -> int:
        return int(np.count_nonzero(np.unpackbits(self._whole()[1].view(np.uint8))))

    def holds(self, ids: np.ndarray) -> np.ndarray:
        words, masks = self._whole()
        found = np.zeros(len(ids), bool)
        for batch in batches(len(ids) if len(words) else 0):
            own = np.asarray(ids[batch], np.int64)
            places = np.minimum(np.searchsorted(words, own >> 6), len(words) - 1)
            found[batch] = (words[places] == own >> 6) & (masks[places] & _bits(own) != 0)
        return found


def _bits(ids: np.ndarray) -> np.ndarray:
    return np.asarray(np.uint64(1) << (ids & 63).astype(np.uint64))


def _merged(words: np.ndarray, masks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    if len(words) == 0:
        return words, masks
    firsts = np.flatnonzero(np.append(True, words[1:] != words[:-1]))
    return words[firsts], np.bitwise_or.reduceat(masks, firsts)


class IdIndex:
    """Finds the row that has an id. If the ids are sorted it takes no memory of its own."""

    def __init__(self, ids: np.ndarray) -> None:
        self._ids, self._order = ids, None
        if (ids[1:] < ids[:-1]).any():
            self._order = narrowed(stable_order(ids))
            self._ids = ids[self._order]

    @property
    def has_repeats(self) -> bool:
        return bool((self._ids[1:] == self._ids[:-1]).any())

    def rows_of(self, wanted: np.ndarray) -> np.ndarray:
        """The first row that has each wanted id, or -1. No row has NULL."""
        if len(ids := self._ids) == 0:
            return np.full(len(wanted), -1)
        # If their types differed, numpy would make a wider copy of all the ids.
        near = np.clip(wanted.astype(np.int64, copy=False), ids[0], ids[-1])
        places = np.searchsorted(ids, near.astype(ids.dtype, copy=False))
        rows = places if self._order is None else self._order[places].astype(np.int64)
        return np.where((ids[places] == wanted) & (wanted != NULL), rows, -1)


def rows_with(ids: np.ndarray, wanted: np.ndarray) -> np.ndarray:
    """As `IdIndex.rows_of`, for one question about as many ids as fit in a piece of a table."""
    if len(ids) == 0 or (spread := int(ids.max()) - int(ids.min()) + 1) > _MOST_SPREAD * len(ids):
        return IdIndex(ids).rows_of(wanted)
    least, table = np.int64(ids.min()), np.full(spread + 1, -1)
    table[np.subtract(ids[::-1], least, dtype=np.int64)] = np.arange(len(ids))[::-1]
    is_near = (wanted >= least) & (wanted <= ids.max()) & (wanted != NULL)
    return np.asarray(table[np.where(is_near, wanted - least, spread)])
