"""A latency histogram for each of many groups. histogram.py has the buckets."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from aco.arrays.grouped import Grouped, sliced
from aco.arrays.histogram import Histogram, middle_ns
from aco.arrays.integers import stable_order


@dataclass(frozen=True, eq=False)
class Histograms:
    """The buckets that are in use, in order of group and bucket."""

    groups: Grouped
    buckets: np.ndarray
    counts: np.ndarray

    @classmethod
    def summed(cls, groups: Grouped, buckets: np.ndarray, counts: np.ndarray | None = None) -> Self:
        """From buckets that are in any order and may repeat. Without `counts`, each counts once."""
        cells, owners, distinct = groups.distinct(buckets)
        return cls(owners, distinct, cells.counts if counts is None else cells.sums(counts))

    def __getitem__(self, group: int) -> Histogram:
        rows = slice(*self.groups.bounds[group : group + 2])
        return Histogram(self.buckets[rows], self.counts[rows])

    @cached_property
    def totals(self) -> np.ndarray:
        return self.groups.sums(self.counts)

    def lists(self) -> tuple[list[list[int]], list[list[int]]]:
        """Each group's buckets, and their counts."""
        bounds = self.groups.bounds
        return sliced(self.buckets.tolist(), bounds), sliced(self.counts.tolist(), bounds)

    def percentiles_ns(self, percent: float) -> np.ndarray:
        """As `Histogram.percentile_ns`, but 0 for a group without counts."""
        ranks = np.maximum(np.ceil(np.round(self.totals * percent / 100, 6)), 1)
        return self._at_ranks(middle_ns(self.buckets), self.counts, ranks)

    def deviations_ns(self) -> np.ndarray:
        """Each group's median absolute deviation, from the middles of the buckets."""
        distances = np.abs(middle_ns(self.buckets) - self.percentiles_ns(50)[self.groups.codes])
        order = stable_order(self.groups.codes, distances)
        return self._at_ranks(distances[order], self.counts[order], np.ceil(self.totals / 2))

    def _at_ranks(self, values: np.ndarray, counts: np.ndarray, ranks: np.ndarray) -> np.ndarray:
        before = np.cumsum(self.totals) - self.totals
        places = np.searchsorted(np.cumsum(counts), before + ranks.astype(np.int64))
        return np.where(self.totals > 0, np.append(values, 0)[places], 0)
