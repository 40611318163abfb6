"""Readings: each host's typical latency in each period, as arrays, and medians over groups."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

Codes = NDArray[np.intp]
Reals = NDArray[np.float64]
LIKE = ("service", "model", "name", "hardware", "gpu_count", "source", "traffic")
# A median of fewer hosts says little about what is usual.
FEWEST_HOSTS = 3
_MAD_TO_SIGMA = 1.4826


@dataclass(frozen=True, eq=False)
class Readings:
    """One row for each host, period and kind of work, with arrays for grouping them."""

    rows: pa.Table
    # Equal for hosts that do the same work on the same hardware.
    like: Codes
    host: Codes
    period: Codes
    log_ns: Reals

    def row(self, place: int) -> dict[str, Any]:
        row: dict[str, Any] = self.rows.slice(place, 1).to_pylist()[0]
        return row

    def work(self, place: int) -> dict[str, Any]:
        """The service, model, step and hardware of a reading, under the names that results use."""
        row = self.row(place)
        step = {"step": row["name"], "clock": "host" if row["source"] == "host" else "device"}
        return {key: row[key] for key in ("service", "model", "hardware")} | step


def readings_of(rows: pa.Table) -> Readings:
    return Readings(
        rows,
        like=codes_of(rows, *LIKE),
        host=codes_of(rows, "host"),
        period=rows["period"].to_numpy(),
        log_ns=np.log(rows["median_ns"].to_numpy()),
    )


def codes_of(rows: pa.Table, *columns: str) -> Codes:
    """A group number for each row, equal where these columns are."""
    encoded = (rows[name].combine_chunks().dictionary_encode("encode") for name in columns)
    return combined(*(column.indices.to_numpy() for column in encoded))


def combined(*keys: NDArray[Any]) -> Codes:
    """Group numbers counted from 0, equal where all the keys are."""
    codes = np.zeros(len(keys[0]), np.intp)
    for key in keys if len(codes) else ():
        shifted = key.astype(np.intp) - key.min()
        codes = np.unique(codes * (shifted.max() + 1) + shifted, return_inverse=True)[1]
    return codes


def members(codes: Codes) -> list[Codes]:
    """For each group number in order, the indexes that have it."""
    order = np.argsort(codes, kind="stable")
    return np.split(order, np.flatnonzero(np.diff(codes[order])) + 1) if len(codes) else []


def medians(codes: Codes, values: Reals, size: int = 0) -> Reals:
    """The median of each group. NaN values are ignored, and an empty group gives NaN."""
    is_known = ~np.isnan(values)
    counts = np.bincount(codes[is_known], minlength=max(size, int(codes.max(initial=-1)) + 1))
    ranked = np.append(values[is_known][np.lexsort((values[is_known], codes[is_known]))], np.nan)
    firsts = np.cumsum(counts) - counts
    middle = (ranked[firsts + (counts - 1) // 2] + ranked[firsts + counts // 2]) / 2
    return np.where(counts > 0, middle, np.nan)


def excess(readings: Readings, cells: Codes) -> Reals:
    """Each reading's log ratio to the median host of its group. NaN if that has too few hosts."""
    pairs = combined(cells, readings.host)
    cell_of_pair = np.zeros(pairs.max(initial=-1) + 1, np.intp)
    cell_of_pair[pairs] = cells
    usual = medians(cell_of_pair, medians(pairs, readings.log_ns))
    usual[np.bincount(cell_of_pair) < FEWEST_HOSTS] = np.nan
    return readings.log_ns - usual[cells]


def far_beyond(deviations: Reals, least_spread: float) -> float:
    """How far from their median one of these values must lie to be an outlier.

    It is five robust standard deviations, and more when there are too few values to estimate one
    well.
    """
    spread = _MAD_TO_SIGMA * np.median(np.abs(deviations - np.median(deviations)))
    return float((5 + 30 / len(deviations)) * max(spread, least_spread))


def percent(log_ratio: float) -> float:
    return round(100 * float(np.expm1(log_ratio)), 2)
