"""The `rollups` and `span_rollups` tables of a rolling session."""

from collections.abc import Iterable, Iterator

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.histogram import bucket_of
from aco.arrays.integers import integers, with_columns

INTERVAL_NS = 10 * 10**9
_ROW = ["pid", "name", "interval"]
_FIGURES = {
    "count": "sum",
    "failed": "sum",
    "items": "sum",
    "total_ns": "sum",
    "min_ns": "min",
    "max_ns": "max",
    "start_ns": "min",
    "end_ns": "max",
}
_SPAN_FIGURES = {name: how for name, how in _FIGURES.items() if name != "items"}
_DEVICE_FIGURES = {"count": "sum", "timed": "sum"}


class Rollups:
    """Builds the table from the steps' rows, and the daemon's buckets of steps without a row."""

    def __init__(self, interval_ns: int = INTERVAL_NS) -> None:
        self._host = _Histograms(_FIGURES, interval_ns)
        self._device = _Histograms(_DEVICE_FIGURES, interval_ns)
        self._spans = _Histograms(_SPAN_FIGURES, interval_ns)

    def observe(self, tables: Iterable[tuple[str, pa.Table]]) -> Iterator[tuple[str, pa.Table]]:
        """Passes the tables on unchanged, and adds up those that describe steps and spans."""
        for name, rows in tables:
            if name == "steps":
                self._host.add(_buckets_of_steps(rows))
            elif name == "step_buckets":
                self._host.add(rows)
            elif name == "step_device_times":
                self._device.add(_buckets_of_device_times(rows))
            elif name == "step_device_buckets":
                self._device.add(rows)
            elif name == "span_buckets":
                self._spans.add(rows)
            yield name, rows

    def span_rows(self) -> pa.Table:
        if (spans := self._spans.rows()) is None:
            return pa.table({})
        return with_columns(spans, failed=pc.fill_null(spans["failed"], 0))

    def rows(self) -> pa.Table:
        if (host := self._host.rows()) is None:
            return pa.table({})
        host = with_columns(host, failed=pc.fill_null(host["failed"], 0))
        if (device := self._device.rows()) is None:
            return host
        # A GPU time whose step is in the session before has no row here. It is counted there.
        places = {key: place for place, key in enumerate(_keys(device))}
        device = device.take(pa.array([places.get(key) for key in _keys(host)], pa.int64()))
        return with_columns(
            host,
            device_count=device["timed"],
            device_buckets=device["buckets"],
            device_counts=device["counts"],
        )


def _buckets_of_steps(steps: pa.Table) -> pa.Table:
    durations_ns = integers(steps, "end_ns") - integers(steps, "start_ns")
    return with_columns(
        steps,
        **dict.fromkeys(("total_ns", "min_ns", "max_ns"), durations_ns),
        start_ns=steps["end_ns"],
        bucket=bucket_of(durations_ns),
        count=np.ones(steps.num_rows, np.int64),
        failed=steps["failed"].cast(pa.int64()),
    )


def _buckets_of_device_times(times: pa.Table) -> pa.Table:
    times = times.filter(pc.is_valid(times["device_ns"]))
    return with_columns(
        times,
        bucket=bucket_of(integers(times, "device_ns")),
        count=times["stride"].cast(pa.int64()),
        timed=np.ones(times.num_rows, np.int64),
    )


def _keys(rows: pa.Table) -> Iterator[tuple[object, ...]]:
    return zip(*(rows[key].to_pylist() for key in _ROW), strict=True)


class _Histograms:
    """A histogram for each process, name and interval. `figures` maps columns to aggregates."""

    def __init__(self, figures: dict[str, str], interval_ns: int) -> None:
        self._figures, self._interval_ns = figures, interval_ns
        self._buckets: list[pa.Table] = []

    def add(self, buckets: pa.Table) -> None:
        columns = {name: buckets[name] for name in ("pid", "bucket", *self._figures)}
        columns["name"] = buckets["name"].cast(pa.string())
        columns["interval"] = integers(buckets, "end_ns") // self._interval_ns
        self._buckets.append(self._merged(pa.table(columns), [*_ROW, "bucket"]))

    def rows(self) -> pa.Table | None:
        if not self._buckets:
            return None
        buckets = self._merged(pa.concat_tables(self._buckets), [*_ROW, "bucket"]).sort_by("bucket")
        rows = self._merged(buckets, _ROW, ("bucket", "list"), ("count", "list"))
        return rows.rename_columns({"bucket_list": "buckets", "count_list": "counts"})

    def _merged(self, rows: pa.Table, keys: list[str], *lists: tuple[str, str]) -> pa.Table:
        # One thread keeps the order of the lists.
        merged = rows.group_by(keys, use_threads=False).aggregate([*self._figures.items(), *lists])
        return merged.rename_columns({f"{name}_{how}": name for name, how in self._figures.items()})
