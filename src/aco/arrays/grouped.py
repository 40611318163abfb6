"""Statistics of many groups of rows at once, with no Python code run for each group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
import pyarrow as pa

from aco.arrays.integers import batches, groups, stable_order

_MANY_ROWS, _FEW_GROUPS = 1 << 18, 16


@dataclass(frozen=True, eq=False)
class Grouped:
    """Rows in groups that are numbered from 0. Results have an entry for each group."""

    # Each row's group.
    codes: np.ndarray
    # How many groups there are. A group may have no rows.
    count: int

    @classmethod
    def of(cls, *keys: np.ndarray) -> Self:
        """Rows with the same keys form a group. Groups are in the order of their first rows."""
        found = cls(np.zeros(len(keys[0]), np.int32), min(len(keys[0]), 1))
        for key in keys:
            if (key[1:] != key[:1]).any():
                codes, count = _numbered(key)
                if found.count > 1:
                    pairs: np.ndarray = found.codes.astype(
                        np.int32 if found.count * count < 2**31 else np.int64
                    )
                    pairs *= count
                    pairs += codes
                    del codes
                    codes, count = _numbered(pairs)
                found = cls(codes, count)
        return found

    @classmethod
    def whole(cls, rows: int) -> Self:
        """One group of all the rows."""
        return cls(np.zeros(rows, np.int32), 1)

    def __getitem__(self, rows: np.ndarray) -> "Grouped":
        """The same groups, with only these rows."""
        return Grouped(self.codes[rows], self.count)

    @cached_property
    def counts(self) -> np.ndarray:
        if self.count == 1:
            return np.array([len(self.codes)])
        counts = np.zeros(self.count, np.int64)
        for own in batches(len(self.codes), max(self.count, _MANY_ROWS)):
            counts += np.bincount(self.codes[own], minlength=self.count)
        return counts

    @cached_property
    def bounds(self) -> np.ndarray:
        """Where each group starts in `order`, and where the last one ends."""
        return np.append(0, np.cumsum(self.counts))

    @cached_property
    def order(self) -> np.ndarray:
        """The rows, group by group. Within a group they keep their order."""
        if not _MANY_ROWS < len(self.codes) < 2**31:
            return self._order_of(self.codes)
        return self.arranged(lambda own: np.arange(own.start, own.stop), np.dtype(np.int32))

    def _order_of(self, codes: np.ndarray) -> np.ndarray:
        # Only narrow integers are sorted in linear time.
        return np.argsort(codes.astype(np.min_scalar_type(self.count)), kind="stable")

    def arranged(self, values_of: Callable[[slice], np.ndarray], kind: np.dtype) -> np.ndarray:
        """The rows' values in `order`. It asks for them in batches, and holds nothing else."""
        found, filled = np.empty(len(self.codes), kind), self.bounds[:-1].copy()
        for own in batches(len(found), _MANY_ROWS):
            counts = np.bincount(self.codes[own], minlength=self.count)
            places = np.repeat(filled - (np.cumsum(counts) - counts), counts)
            places += np.arange(len(places))
            found[places] = values_of(own)[self._order_of(self.codes[own])]
            filled += counts
        return found

    def _in_order(self, values: np.ndarray) -> np.ndarray:
        if len(values) <= _MANY_ROWS:
            return np.asarray(values[self.order])
        return self.arranged(values.__getitem__, values.dtype)

    def rows(self, group: int) -> np.ndarray:
        if self.count > _FEW_GROUPS or not _MANY_ROWS < len(self.codes) < 2**31:
            return self.order[self.bounds[group] : self.bounds[group + 1]]
        # Looking through all rows again is cheaper than keeping their order.
        found, first = np.empty(self.counts[group], np.int32), 0
        for own in batches(len(self.codes)):
            rows = np.flatnonzero(self.codes[own] == group) + own.start
            found[first : (first := first + len(rows))] = rows
        return found

    def split(self, values: np.ndarray) -> list[np.ndarray]:
        return sliced(values if self.count == 1 else self._in_order(values), self.bounds)

    def lists(self, values: np.ndarray) -> list[list[Any]]:
        return sliced(values[self.order].tolist(), self.bounds)

    def distinct(self, values: np.ndarray) -> tuple["Grouped", "Grouped", np.ndarray]:
        """Divides each group by its values, in rising order.

        Returns the rows by part, the parts by group, and each part's value.
        """
        parts = Grouped.of(self.codes, values)
        owners, found = parts.any_of(self.codes), parts.any_of(values)
        order = stable_order(owners, found)
        return parts.reordered(order), Grouped(owners[order], self.count), found[order]

    def reordered(self, order: np.ndarray) -> "Grouped":
        """Only the groups in `order`, numbered in that order. They must hold all the rows."""
        numbers = np.zeros(self.count, np.int32)
        numbers[order] = np.arange(len(order))
        return Grouped(numbers[self.codes], len(order))

    def any_of(self, values: np.ndarray) -> np.ndarray:
        """The value of each group, for values that are the same throughout a group."""
        found = np.zeros((self.count, *values.shape[1:]), values.dtype)
        found[self.codes] = values
        return found

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Integers are added exactly."""
        totals = np.zeros(self.count, np.float64 if values.dtype.kind == "f" else np.int64)
        return self._reduced(np.add, totals, values)

    def minima(self, values: np.ndarray) -> np.ndarray:
        return self._reduced(np.minimum, np.full(self.count, values.max(initial=0)), values)

    def maxima(self, values: np.ndarray) -> np.ndarray:
        return self._reduced(np.maximum, np.full(self.count, values.min(initial=0)), values)

    def _reduced(self, function: np.ufunc, found: np.ndarray, values: np.ndarray) -> np.ndarray:
        if self.count == 1:
            found[0] = function.reduce(values, initial=found[0], dtype=found.dtype)
        else:
            for own in batches(len(values)):
                codes = self.codes[own].astype(np.intp, copy=False)
                function.at(found, codes, values[own].astype(found.dtype, copy=False))
        return found

    def medians(self, values: np.ndarray) -> np.ndarray:
        return self.ranked(values).percentiles(50)

    def ranked(self, values: np.ndarray) -> "Ranked":
        return Ranked.sorting(
            values.copy() if self.count == 1 else self._in_order(values), self.bounds
        )

    def weighted_percentiles(
        self, values: np.ndarray, weights: np.ndarray, *percents: float
    ) -> list[np.ndarray]:
        """A value lies at the middle of its weight. No group may be empty."""
        order = np.lexsort((values, self.codes))
        values, weights = values[order], weights[order]
        running = np.append(0, np.cumsum(weights))
        middles, totals = running[1:] - weights / 2, np.diff(running[self.bounds])
        firsts, lasts = self.bounds[:-1], self.bounds[1:] - 1
        places = (running[firsts] + totals * percent / 100 for percent in percents)
        return [
            np.interp(np.clip(own, middles[firsts], middles[lasts]), middles, values)
            for own in places
        ]


@dataclass(frozen=True, eq=False)
class Ranked:
    """The values of each group, in rising order. A statistic of an empty group is 0."""

    values: np.ndarray
    bounds: np.ndarray

    @classmethod
    def sorting(cls, values: np.ndarray, bounds: np.ndarray) -> Self:
        """Sorts, in place, values that are already together by group."""
        # Groups of one size are the rows of a matrix, and a million values have few sizes.
        for (size,), alike in groups(np.diff(bounds)).items():
            if len(alike) == 1 or size > 1000:
                for first in bounds[alike].tolist():
                    values[first : first + size].sort()
            elif size > 1:
                for own in batches(len(alike), max(_MANY_ROWS // size, 1)):
                    places = bounds[alike[own], None] + np.arange(size)
                    values[places] = np.sort(values[places])
        return cls(values, bounds)

    def percentiles(self, percent: float) -> np.ndarray:
        """As `np.percentile` gives them."""
        counts = np.diff(self.bounds)
        if len(self.values) == 0:
            return np.zeros(len(counts))
        below, share = np.divmod((counts - 1) * (percent / 100), 1)
        places = self.bounds[:-1] + below.astype(np.int64)
        low, high = (self.values.take(own, mode="clip") for own in (places, places + (share > 0)))
        found = np.where(share < 0.5, low + (high - low) * share, high - (high - low) * (1 - share))
        return np.where(counts > 0, found, 0)

    def lower_percentiles(self, percent: float) -> np.ndarray:
        """As `np.percentile` gives them with the method "lower". There must be some values."""
        below = np.floor((np.diff(self.bounds) - 1) * (percent / 100)).astype(np.int64)
        return np.asarray(self.values.take(self.bounds[:-1] + below, mode="clip"))

    def deviations(self) -> np.ndarray:
        """The median absolute deviation of each group."""
        distances = np.repeat(self.percentiles(50), np.diff(self.bounds))
        distances -= self.values
        return Ranked.sorting(np.abs(distances, out=distances), self.bounds).percentiles(50)


def sliced(values: Any, bounds: np.ndarray) -> list[Any]:
    """Cuts an array or a list at the bounds."""
    edges = bounds.tolist()
    return [*map(values.__getitem__, map(slice, edges, edges[1:]))]


def rounded(values: np.ndarray, known: np.ndarray | bool = True) -> list[Any]:
    """The values as Python's integers, with None for those that are not known."""
    whole = np.rint(values).astype(np.int64) if values.dtype.kind == "f" else values
    found: list[Any] = np.where(known, whole.astype(object), np.array(None)).tolist()
    return found


def _numbered(key: np.ndarray) -> tuple[np.ndarray, int]:
    encoded = pa.array(key).dictionary_encode()
    return encoded.indices.to_numpy(), len(encoded.dictionary)
