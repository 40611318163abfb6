"""Steady growth of a process's memory, and the steps that it follows."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.fits import fit_non_negative
from aco.arrays.integers import NULL, groups, integers
from aco.store.bundle import Bundle

# The start of a process's work is its warm-up. The rest is divided into parts, all of which must
# grow, and the last by this share of their mean.
_WARM_UP_SHARE, _PARTS, _LAST_SHARE = 0.25, 4, 0.5
# A leak may also begin later, as with a new kind of request.
_LATE_STARTS, _LATE_RATIO = (0.5, 0.7), 1.2
_LEAST_PART_SHARE = 0.2
_FEWEST_SAMPLES, _FEWEST_STEPS = 8, 20
# aco's own rings can take this much, and an allocator as much again.
_LEAST_BYTES = 16 * 2**20
# Sizes that swing about show a trend only if it is this many times the swing.
_SWINGS = 2
_MOST_NAMES, _NAMED_SHARE = 30, 0.15
# Names whose counts correlate this well cannot be told apart.
_TOGETHER = 0.995

# Reads one process's steps, in pieces.
_Steps = Callable[[], Iterator[pa.Table]]


@dataclass(frozen=True)
class GrowingStep:
    name: str
    bytes_per_step: int


@dataclass(frozen=True)
class Growth:
    """The steady growth of one process's resident memory, after its warm-up."""

    pid: int
    bytes_per_s: int
    grown_bytes: int
    over_ns: int
    rss_bytes: int
    # The step names that it follows, those with most of it first. Empty if it follows only time.
    steps: list[GrowingStep]


@dataclass(frozen=True)
class Memory:
    # Fastest first.
    growth: list[Growth]


def measure_memory(bundle: Bundle) -> Memory | None:
    """None if no process's memory was sampled."""
    sizes = bundle.table("system_events", ["rss_bytes"])["rss_bytes"]
    return Memory(find_growth(bundle)) if sizes.null_count < len(sizes) else None


def find_growth(bundle: Bundle) -> list[Growth]:
    samples = bundle.table("system_events", ["pid", "end_ns", "rss_bytes"]).drop_null()
    samples = samples.sort_by("end_ns")
    times, sizes = integers(samples, "end_ns"), integers(samples, "rss_bytes")
    candidates = {
        pid: rows
        for (pid,), rows in groups(integers(samples, "pid")).items()
        if np.ptp(sizes[rows]) >= _LEAST_BYTES
    }
    if not candidates:
        return []
    found = [
        _growth(pid, times[rows], sizes[rows], partial(_steps_of, bundle, pid))
        for pid, rows in candidates.items()
    ]
    return sorted(filter(None, found), key=lambda growth: -growth.bytes_per_s)


def _steps_of(bundle: Bundle, pid: int) -> Iterator[pa.Table]:
    for piece in bundle.pieces("steps", ["name", "start_ns", "end_ns", "pid"]):
        if own := piece.filter(pc.equal(piece["pid"], pid)).drop_null():
            yield own


def _growth(pid: int, times: np.ndarray, sizes: np.ndarray, steps: _Steps) -> Growth | None:
    """Look for growth as steps pass, and failing that as time does."""
    # A process that has ended is sampled with no memory.
    times, sizes = times[sizes > 0], sizes[sizes > 0]
    count, ended, bounds = 0, np.zeros(len(times), np.int64), list[int]()
    for own in steps():
        ends = np.sort(integers(own, "end_ns"))
        count, ended = count + len(ends), ended + np.searchsorted(ends, times, "right")
        bounds += [ends[0], ends[-1]]
    kept = None
    if count >= _FEWEST_STEPS:
        # Before the first step a program loads, and after the last one a leak rests.
        during = np.flatnonzero((times >= min(bounds)) & (times <= max(bounds)))
        kept = _steady_part(during, ended[during], sizes)
    if kept is None:
        first = np.searchsorted(times, min(bounds, default=NULL))
        kept = _steady_part(np.arange(first, len(times)), times[first:], sizes)
    if kept is None:
        return None
    times, sizes = times[kept], sizes[kept].astype(float)
    over_ns = int(times[-1] - times[0])
    bytes_per_ns = float(np.polyfit(times - times[0], sizes, 1)[0])
    return Growth(
        pid=pid,
        bytes_per_s=round(bytes_per_ns * 1e9),
        grown_bytes=round(bytes_per_ns * over_ns),
        over_ns=over_ns,
        rss_bytes=int(sizes[-1]),
        steps=_followed_steps(times, sizes, steps),
    )


def _steady_part(rows: np.ndarray, progress: np.ndarray, sizes: np.ndarray) -> np.ndarray | None:
    """The last of `rows`, through which memory grows steadily as `progress` does, if any."""
    if len(rows) == 0 or progress[-1] == progress[0]:
        return None
    shares = (progress - progress[0]) / (progress[-1] - progress[0])
    rows, shares = rows[shares >= _WARM_UP_SHARE], shares[shares >= _WARM_UP_SHARE]
    if _is_steady(shares, sizes[rows]):
        return np.asarray(rows)
    for start in _LATE_STARTS:
        before, late = sizes[rows[shares < start]], shares >= start
        if len(before) and _is_steady(shares[late], sizes[rows[late]]):
            # It must be new ground, and faster than before: not a cycle, nor a warm-up's tail.
            earlier_rate = np.ptp(before) / (start - _WARM_UP_SHARE)
            if (sizes[rows[-1]] - before.max()) / (1 - start) > _LATE_RATIO * earlier_rate:
                return np.asarray(rows[late])
    return None


def _is_steady(shares: np.ndarray, sizes: np.ndarray) -> bool:
    if len(sizes) < _FEWEST_SAMPLES:
        return False
    # Memory that is freed again comes and goes above a floor, and a leak raises that floor.
    floors = np.minimum.accumulate(sizes[::-1])[::-1]
    grown = np.diff(np.interp(np.linspace(shares[0], 1, _PARTS + 1), shares, floors))
    swing = float(np.percentile(sizes - floors, 90))
    return bool(
        grown.min() >= _LEAST_PART_SHARE * grown.mean()
        and grown[-1] >= _LAST_SHARE * grown.mean()
        and grown.sum() >= max(_LEAST_BYTES, _SWINGS * swing)
    )


def _counts_between(times: np.ndarray, steps: _Steps) -> dict[str, np.ndarray]:
    """For the commonest names, how many steps had their middle in each interval between times."""

    def middles(rows: pa.Table) -> np.ndarray:
        return np.asarray((integers(rows, "start_ns") + integers(rows, "end_ns")) // 2)

    totals: Counter[str] = Counter()
    for own in steps():
        names, moments = own["name"].combine_chunks(), middles(own)
        codes, is_inside = names.indices.to_numpy(), (moments >= times[0]) & (moments < times[-1])
        used = np.flatnonzero(np.bincount(codes))
        inside = np.bincount(codes[is_inside], minlength=len(names.dictionary))[used]
        totals.update(
            dict(zip(names.dictionary.take(used).to_pylist(), inside.tolist(), strict=True))
        )
    counts = {
        name: np.zeros(len(times) - 1, np.int64) for name, _ in totals.most_common(_MOST_NAMES)
    }
    for own in steps():
        for name, found in counts.items():
            found += np.diff(
                np.searchsorted(np.sort(middles(own.filter(pc.equal(own["name"], name)))), times)
            )
    return counts


def _followed_steps(times: np.ndarray, sizes: np.ndarray, steps: _Steps) -> list[GrowingStep]:
    """Explain each interval's growth by its steps of each name, and by its length."""
    if not (counts := _counts_between(times, steps)):
        return []
    commonest = list(counts)
    columns = np.column_stack([*(counts[name] for name in commonest), np.diff(times)]).astype(float)
    amounts = fit_non_negative(columns, np.diff(sizes)) * columns.sum(axis=0)
    named = np.flatnonzero(amounts[:-1] >= max(_NAMED_SHARE * amounts.sum(), 1))
    if len(named) == 0:
        # Steps that come at an even rate cannot be told from time, and are the likelier cause.
        lengths = columns[:, -1]
        named = np.flatnonzero([_cosine(own, lengths) >= _TOGETHER for own in columns.T[:-1]])
    # The growth that was left to time or to other names is most likely noise.
    shares = amounts[named] if amounts[named].all() else np.ones(len(named))
    total = sizes[-1] - sizes[0]
    return [
        GrowingStep(
            commonest[column], round(total * share / shares.sum() / columns[:, column].sum())
        )
        for share, column in sorted(zip(shares.tolist(), named.tolist(), strict=True), reverse=True)
    ]


def _cosine(first: np.ndarray, second: np.ndarray) -> float:
    return float(first @ second / (np.linalg.norm(first) * np.linalg.norm(second) or 1))
