"""Finding the host's call behind each piece of device work."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, groups, integers, looked_up, otherwise, with_columns
from aco.store.conform import conform

_COLUMNS = ("start_ns", "pid", "tid", "rank", "operator_id")


class Launches:
    """An index of one process's calls by the id in the column `link`, unique only in a process."""

    def __init__(self, calls: Iterable[pa.Table], link: str) -> None:
        self._link = link
        columns: dict[str, list[np.ndarray]] = {name: [] for name in (*_COLUMNS, link, "inner")}
        for piece in calls:
            # HSA calls can carry the id of the HIP call that made them, or count from 1 alongside.
            inner = pc.equal(conform("runtime_calls", piece, ["api"])["api"], "hsa")
            piece = with_columns(piece, inner=inner.cast(pa.int64()))
            for name, parts in columns.items():
                parts.append(integers(piece, name))
        self._calls = {
            name: np.concatenate(columns.pop(name) or [np.empty(0, np.int64)])
            for name in list(columns)
        }
        self._indexes: dict[tuple[int, ...], tuple[np.ndarray, np.ndarray]] = {}

    def link(self, work: pa.Table) -> pa.Table:
        """Fills in the missing launch time, thread and operator of device work from its calls."""
        found = np.full(work.num_rows, -1)
        wanted = integers(work, self._link)
        for process, rows in groups(integers(work, "rank"), integers(work, "pid")).items():
            ids, calls = self._index(process)
            if len(ids):
                place = np.minimum(np.searchsorted(ids, wanted[rows]), len(ids) - 1)
                found[rows] = np.where(ids[place] == wanted[rows], calls[place], -1)
        theirs = {name: looked_up(self._calls[name], found) for name in _COLUMNS}
        theirs["launch_ns"] = theirs.pop("start_ns")
        filled = {name: otherwise(integers(work, name), theirs[name]) for name in theirs}
        return with_columns(work, **filled)

    def _index(self, process: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The sorted ids of a rank and pid, and the row of the outermost call with each."""
        if process not in self._indexes:
            calls = self._calls
            possible = calls[self._link] != NULL
            for name, value in zip(("rank", "pid"), process, strict=True):
                if value != NULL:
                    possible &= (calls[name] == value) | (calls[name] == NULL)
            rows = np.flatnonzero(possible)
            keys = (calls["start_ns"][rows], calls["inner"][rows] == 1, calls[self._link][rows])
            rows = rows[np.lexsort(keys)]
            ids, first, group = np.unique(
                calls[self._link][rows], return_index=True, return_inverse=True
            )
            # An id that two processes use cannot tell whose the work is.
            clear = np.ones(len(ids), bool)
            clear[group[calls["pid"][rows] != calls["pid"][rows[first]][group]]] = False
            self._indexes[process] = ids[clear], rows[first][clear]
        return self._indexes[process]
