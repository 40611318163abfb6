"""Finding the host's call behind each piece of device work."""

from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from aco.arrays.integers import (
    NULL,
    groups,
    integers,
    looked_up,
    otherwise,
    stable_order,
    with_columns,
)
from aco.ingest.readers.distinct import among
from aco.store.conform import conform

_COLUMNS = ("start_ns", "pid", "tid", "rank", "operator_id")


class Launches:
    """An index of one process's calls by the id in the column `link`, unique only in a process."""

    def __init__(self, calls: Iterable[pa.Table], link: str) -> None:
        self._link = link
        columns: dict[str, list[np.ndarray]] = {name: [] for name in (*_COLUMNS, link, "inner")}
        for piece in calls:
            # HSA calls can carry the id of the HIP call that made them, or count from 1 alongside.
            apis = conform("runtime_calls", piece, ["api"])["api"]
            inner = np.asarray(among(apis, "hsa"), np.int8)
            for name, parts in columns.items():
                parts.append(_compact(inner if name == "inner" else integers(piece, name)))
        self._calls = {name: _joined(columns.pop(name)) for name in list(columns)}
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
        for name in theirs.keys() & work.column_names:
            theirs[name] = otherwise(integers(work, name), theirs[name])
        return with_columns(work, **theirs)

    def _index(self, process: tuple[int, ...]) -> tuple[np.ndarray, np.ndarray]:
        """The sorted ids of a rank and pid, and the row of the outermost call with each."""
        if process not in self._indexes:
            calls = self._calls
            possible = calls[self._link] != NULL
            for name, value in zip(("rank", "pid"), process, strict=True):
                if value != NULL:
                    possible &= (calls[name] == value) | (calls[name] == NULL)
            rows = np.flatnonzero(possible)
            rows = rows[stable_order(calls[self._link][rows])]
            ids = calls[self._link][rows]
            if (ids[1:] == ids[:-1]).any():
                ids, rows = self._outermost(ids, rows)
            self._indexes[process] = ids, rows
        return self._indexes[process]

    def _outermost(self, ids: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Keep one call for each id. `ids` are those of `rows`, and are sorted."""
        calls = self._calls
        rows = rows[stable_order(ids, calls["inner"][rows], calls["start_ns"][rows])]
        is_first = np.append(True, ids[1:] != ids[:-1])
        group, pids = np.cumsum(is_first) - 1, calls["pid"][rows]
        # An id that two processes use cannot tell whose the work is.
        clear = np.ones(group[-1] + 1, bool)
        clear[group[pids != pids[is_first][group]]] = False
        return ids[is_first][clear], rows[is_first][clear]


def _compact(values: np.ndarray) -> np.ndarray:
    """The values, in no memory if they are all the same, as a trace's ranks and pids mostly are."""
    is_constant = len(values) and (values == values[0]).all()
    return np.broadcast_to(values[0], len(values)) if is_constant else values


def _joined(parts: list[np.ndarray]) -> np.ndarray:
    if not parts:
        return np.empty(0, np.int64)
    if all(part.strides == (0,) and part[0] == parts[0][0] for part in parts):
        return np.broadcast_to(parts[0][0], sum(map(len, parts)))
    return np.concatenate(parts)
