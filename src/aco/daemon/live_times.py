"""Histograms of durations as the daemon keeps them: a count for each bucket's number."""

from collections.abc import Mapping

import numpy as np

from aco.arrays.histogram import Histogram, bucket_of
from aco.govern.daemon_status import BOUNDS_NS

_LAST_BUCKETS = bucket_of(BOUNDS_NS)


def histogram_of_counts(counts: Mapping[int, int]) -> Histogram:
    pairs = np.array(sorted(counts.items()), np.int64).reshape(-1, 2)
    return Histogram(pairs[:, 0], pairs[:, 1])


def counts_at_most(histogram: Histogram) -> list[int]:
    """The cumulative histogram: how many durations were no longer than each of BOUNDS_NS."""
    running = np.concatenate([[0], histogram.counts.cumsum()])
    counts: list[int] = running[np.searchsorted(histogram.buckets, _LAST_BUCKETS, "right")].tolist()
    return counts
