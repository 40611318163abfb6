"""Intervals of time, held as numpy arrays of `starts` and `ends`.

A *moment* is a point in time. A *lane* is a line of time of its own, such as a thread or a device.
A *row* is an interval's index in the arrays that it was built from. A lookup that finds nothing
gives -1.

- `Intervals` is a set of moments on one lane, with union, intersection and difference.
- `LaneIntervals` holds disjoint intervals on many lanes, each of which remembers its row.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from aco.arrays.integers import NULL, ascending, batches, looked_up, stable_order, taken
from aco.arrays.nesting import Nesting

_LIMITS = np.iinfo(np.int64)
# Work on more intervals than this is done in batches, to keep its temporary arrays short.
_MANY = 1 << 18


class Bounds:
    """Base of a dataclass whose fields are arrays with an entry for each interval."""

    __dataclass_fields__: ClassVar[dict[str, Any]]
    starts: np.ndarray
    ends: np.ndarray

    def __len__(self) -> int:
        return len(self.starts)

    def __getitem__(self, kept: np.ndarray | slice) -> Self:
        if isinstance(kept, np.ndarray) and kept.dtype == bool:
            # Applying a mask takes longer than finding its rows, and there are several arrays.
            kept = np.flatnonzero(kept)
        return type(self)(*(taken(getattr(self, name), kept) for name in self.__dataclass_fields__))

    def followed_by(self, others: Sequence[Self]) -> Self:
        """These intervals and the others, in that order."""
        if not others:
            return self
        columns = (
            [getattr(own, name) for own in (self, *others)] for name in self.__dataclass_fields__
        )
        return type(self)(*map(np.concatenate, columns))

    @property
    def lengths(self) -> np.ndarray:
        return np.asarray(self.ends - self.starts)


@dataclass(frozen=True)
class Intervals(Bounds):
    """Sorted, non-empty intervals that do not overlap. Each excludes its end."""

    starts: np.ndarray
    ends: np.ndarray

    @classmethod
    def union(cls, starts: np.ndarray, ends: np.ndarray) -> Self:
        """The moments that lie in any of these intervals, which may overlap."""
        if not (is_real := ends > starts).all():
            starts, ends = starts[is_real], ends[is_real]
        # Starts and ends can be sorted apart: a gap is where the nth end precedes the next start.
        starts, ends = ascending(starts), ascending(ends)
        is_edge = np.ones(len(starts) + 1, bool)
        is_edge[1:-1] = starts[1:] > ends[:-1]
        if is_edge.all() and not (starts.flags.writeable or ends.flags.writeable):
            return cls(starts, ends)
        return cls(starts[is_edge[:-1]], ends[is_edge[1:]])

    def __or__(self, other: "Intervals") -> "Intervals":
        if not (self and other):
            return self or other
        return Intervals.union(
            np.concatenate([self.starts, other.starts]), np.concatenate([self.ends, other.ends])
        )

    def __and__(self, other: "Intervals") -> "Intervals":
        if len(other) < len(self):
            return other & self
        if len(self) == 1 and self.starts[0] <= other.starts[0] and self.ends[0] >= other.ends[-1]:
            return other
        if len(self) > _MANY:
            parts = [self[own] & other for own in batches(len(self), _MANY)]
            return parts[0].followed_by(parts[1:])
        firsts = np.searchsorted(other.ends, self.starts, "right")
        counts = np.searchsorted(other.starts, self.ends, "left") - firsts
        own, theirs = _index_ranges(firsts, counts)
        return Intervals(
            np.maximum(self.starts[own], other.starts[theirs]),
            np.minimum(self.ends[own], other.ends[theirs]),
        )

    def __sub__(self, other: "Intervals") -> "Intervals":
        if not (self and other):
            return self
        rest = Intervals(np.append(_LIMITS.min, other.ends), np.append(other.starts, _LIMITS.max))
        return self & rest[rest.ends > rest.starts]

    @property
    def total_ns(self) -> int:
        return int(self.lengths.sum())

    def at(self, moments: np.ndarray) -> np.ndarray:
        """The index of the interval that contains each moment, or -1."""
        if not self:
            return np.full(len(moments), -1)
        found = np.searchsorted(self.starts, moments, "right") - 1
        return np.where(self.ends[found] > moments, found, -1)

    def touched(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """Whether each given interval overlaps this set."""
        following = np.append(self.starts, _LIMITS.max)[np.searchsorted(self.ends, starts, "right")]
        return np.asarray(np.maximum(following, starts) < ends)

    def covered(self, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
        """How much time of each given interval lies in this set."""
        if not self:
            return np.zeros(len(starts), np.int64)
        totals, found = (
            np.zeros(len(self) + 1, np.int64),
            np.empty(len(starts), np.result_type(starts, ends, np.int64)),
        )
        np.cumsum(np.subtract(self.ends, self.starts, totals[1:]), out=totals[1:])
        for own in batches(len(starts), _MANY):
            moments = np.stack([starts[own], ends[own]])
            begun = np.searchsorted(self.starts, moments, "right")
            to_come = np.where(begun > 0, np.maximum(self.ends[begun - 1] - moments, 0), 0)
            before, until = totals[begun] - to_come
            found[own] = until - before
        return found


NEVER = Intervals(np.empty(0, np.int64), np.empty(0, np.int64))


@dataclass(frozen=True)
class LaneIntervals(Bounds):
    """Intervals sorted by lane and time, which do not overlap on a lane. Each excludes its end."""

    lanes: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    # The row that each was cut from, or the label that has replaced it, such as a step.
    rows: np.ndarray

    @classmethod
    def flattened(cls, lanes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Self:
        """Cut overlapping intervals apart. Each moment goes to the one that started last."""
        rows = np.flatnonzero(ends > starts)
        rows = rows[stable_order(lanes[rows], starts[rows])]
        lanes, starts, ends = lanes[rows].astype(np.int64, copy=False), starts[rows], ends[rows]
        if not ((lanes[1:] == lanes[:-1]) & (starts[1:] < ends[:-1])).any():
            return cls(lanes, starts, ends, rows)
        whole, first_ns = cls(lanes, starts, ends, rows), starts.min()
        width = int(ends.max()) - int(first_ns)
        if width * (int(lanes[-1]) - int(lanes[0]) + 1) >= 2**63:
            return whole._cut_apart()

        def on_one_line(own: Self, times: np.ndarray) -> np.ndarray:
            return np.asarray((own.lanes - lanes[0]) * width + (times - first_ns))

        # Mostly few of them overlap, and cutting is slow.
        reached = np.maximum.accumulate(on_one_line(whole, ends))
        is_first = np.append(True, on_one_line(whole, starts)[1:] >= reached[:-1])
        is_alone = is_first & np.append(is_first[1:], True)
        both = whole[is_alone].followed_by([whole[~is_alone]._cut_apart()])
        return both[np.argsort(on_one_line(both, both.starts), kind="stable")]

    def _cut_apart(self) -> Self:
        """As `flattened`, for intervals that are sorted but still overlap."""
        lanes, starts, ends, rows = self.lanes, self.starts, self.ends, self.rows
        # Put all lanes on one line. A time's rank leaves room in an integer for its lane.
        times, ranks = np.unique(np.concatenate([starts, ends]), return_inverse=True)
        firsts, lasts = ranks.reshape(2, -1) + (lanes - lanes[0]) * len(times)
        edges = np.sort(np.concatenate([firsts, lasts]))
        edges = edges[np.diff(edges, prepend=-1) > 0]
        nesting = Nesting([], firsts, lasts - 1)
        owners = nesting.innermost([], edges)
        changes = np.diff(owners, prepend=-1) != 0
        moments, owners = times[edges[changes] % len(times)], owners[changes]
        kept = np.flatnonzero(owners >= 0)
        return type(self)(lanes[owners[kept]], moments[kept], moments[kept + 1], rows[owners[kept]])

    @classmethod
    def of_moments(cls, lanes: np.ndarray, moments: np.ndarray) -> Self:
        """An interval of length 1 for each moment, so that `covered` counts moments."""
        return cls.flattened(lanes, moments, moments + 1)

    def relabelled(self, labels: np.ndarray) -> "LaneIntervals":
        """The same intervals, with `labels[row]` in place of each row."""
        return LaneIntervals(self.lanes, self.starts, self.ends, labels[self.rows])

    @cached_property
    def _keys(self) -> Callable[[np.ndarray, np.ndarray], np.ndarray]:
        """Gives a number for each lane and moment, in the order of these intervals' starts."""
        low, high = int(self.lanes[0]) - 1, int(self.lanes[-1]) + 1
        first_ns, last_ns = int(self.starts.min()) - 1, int(self.starts.max())
        width, times = last_ns - first_ns + 1, None
        if width * (high - low + 1) >= 2**63 or first_ns < NULL:
            # A time's rank leaves room in an integer for its lane.
            width, times = len(self) + 1, np.sort(self.starts)

        def keys(lanes: np.ndarray, moments: np.ndarray) -> np.ndarray:
            if times is None:
                found = np.clip(moments, first_ns, last_ns) - first_ns
            else:
                found = np.searchsorted(times, moments, "right")
            found += (np.clip(lanes.astype(np.int64, copy=False), low, high) - low) * width
            return np.asarray(found)

        return keys

    @cached_property
    def _own_keys(self) -> np.ndarray:
        return self._keys(self.lanes, self.starts)

    @cached_property
    def _running_ns(self) -> np.ndarray:
        return np.append(0, np.cumsum(self.lengths))

    def latest(self, lanes: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """The index of the lane's last interval to have started by each moment, or -1."""
        found = self._started(lanes, moments) - 1
        return np.where(looked_up(self.lanes, found) == lanes, found, -1)

    def at(self, lanes: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """The index of the lane's interval that contains each moment, or -1."""
        found = self.latest(lanes, moments)
        return np.where(looked_up(self.ends, found) > moments, found, -1)

    def following(self, lanes: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """The index of the lane's first interval to start at or after each moment, or -1."""
        found = self._started(lanes, moments - 1)
        found[found == len(self)] = -1
        return np.where(looked_up(self.lanes, found) == lanes, found, -1)

    def _started(self, lanes: np.ndarray, moments: np.ndarray) -> np.ndarray:
        """How many intervals are on earlier lanes, or on this one and started by the moment."""
        if len(self) == 0 or len(lanes) == 0:
            return np.zeros(len(lanes), np.int64)
        return np.asarray(np.searchsorted(self._own_keys, self._keys(lanes, moments), "right"))

    def covered(
        self,
        lanes: np.ndarray,
        starts: np.ndarray,
        ends: np.ndarray,
        weights: np.ndarray | None = None,
    ) -> np.ndarray:
        """How much time of each given interval these cover. `weights` scales each of these."""
        if len(self) == 0 or len(lanes) == 0:
            return np.zeros(len(lanes), np.int64)
        before = (
            self._running_ns if weights is None else np.append(0, np.cumsum(self.lengths * weights))
        )

        def until(moments: np.ndarray) -> np.ndarray:
            count = self._started(lanes, moments)
            last = count - 1
            is_own = (count > 0) & (self.lanes[last] == lanes)
            to_come = np.where(is_own, np.maximum(self.ends[last] - moments, 0), 0)
            return np.asarray(
                before[count] - (to_come if weights is None else to_come * weights[last])
            )

        return np.asarray(until(ends) - until(starts))

    def within(
        self, lanes: np.ndarray, starts: np.ndarray, ends: np.ndarray
    ) -> tuple[np.ndarray, "LaneIntervals"]:
        """Clip to the given intervals. Returns which one each piece lies in, and the pieces."""
        firsts = self._started(lanes, starts) - (self.at(lanes, starts) >= 0)
        counts = np.where(ends > starts, self._started(lanes, ends - 1) - firsts, 0)
        asked, indexes = _index_ranges(firsts, counts)
        own = self[indexes]
        clipped = np.maximum(own.starts, starts[asked]), np.minimum(own.ends, ends[asked])
        return asked, LaneIntervals(own.lanes, *clipped, own.rows)


def union_by_lane(
    lanes: np.ndarray, starts: np.ndarray, ends: np.ndarray, count: int
) -> np.ndarray:
    """The time that the intervals of each of `count` lanes cover. Overlaps count once."""
    firsts, lasts = np.full(count, _LIMITS.max), np.full(count, NULL)
    np.minimum.at(firsts, lanes, starts)
    np.maximum.at(lasts, lanes, ends)
    lengths = np.where(lasts == NULL, 0, lasts - firsts)
    # Shift the lanes so that they lie end to end on one line. One union then serves them all.
    offsets = np.cumsum(lengths) - lengths
    shifts = (offsets - firsts)[lanes]
    return Intervals.union(starts + shifts, ends + shifts).covered(offsets, offsets + lengths)


def sums_within(
    moments: np.ndarray, values: np.ndarray, starts: np.ndarray, ends: np.ndarray
) -> np.ndarray:
    """For each interval, the sum of the values whose moments lie in it."""
    order = np.argsort(moments)
    running = np.append(0, np.cumsum(values[order]))
    before, until = running[np.searchsorted(moments[order], [starts, ends])]
    return np.asarray(until - before)


def disjoint_chain(starts: np.ndarray, ends: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Choose among `rows` the earliest interval, then the first to start after it, and so on."""
    rows = rows[np.argsort(starts[rows], kind="stable")]
    following = np.searchsorted(starts[rows], ends[rows])
    chain, index = [], 0
    while index < len(rows):
        chain.append(index)
        index = max(int(following[index]), index + 1)
    return np.asarray(rows[chain])


def _index_ranges(firsts: np.ndarray, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate ranges of indexes. Returns the number of each index's range, and the indexes."""
    ranges = np.repeat(np.arange(len(counts)), counts)
    return ranges, np.arange(len(ranges)) + (firsts - np.cumsum(counts) + counts)[ranges]
