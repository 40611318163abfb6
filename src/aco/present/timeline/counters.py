"""Telemetry and the program's own counters, as samples on counter tracks."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.present.timeline.columns import distinct, known, names_of, used_texts
from aco.present.timeline.rows import batches, times_of
from aco.present.timeline.sources import COUNTERS, columns_among
from aco.present.timeline.tracks import Track, Tracks, keys_of
from aco.present.timeline.window import Window
from aco.store.bundle import Bundle
from aco.store.table_spec import Counters


@dataclass(frozen=True)
class Samples:
    """A batch of counter samples from one column of a table."""

    table: str
    tracks: np.ndarray
    times_ns: np.ndarray
    values: np.ndarray
    # How many values were left out as infinite or not a number, which no viewer can draw.
    unplaced: int


def samples_of(bundle: Bundle, window: Window, tracks: Tracks) -> Iterator[Samples]:
    for table, source in COUNTERS:
        for rows in batches(bundle, table, columns_among(table, source.columns), window):
            for column in source.values:
                if rows[column].null_count < rows.num_rows:
                    yield _samples(table, source, column, rows.filter(known(rows, column)), tracks)


def _samples(table: str, source: Counters, column: str, rows: pa.Table, tracks: Tracks) -> Samples:
    starts, times = times_of(table, rows)
    values, name = np.asarray(rows[column]).astype(np.float64), column
    if column in source.increases:
        is_time = column.endswith("_ns")
        name = column.removesuffix("_ns") + ("_pct" if is_time else "_per_s")
        with np.errstate(all="ignore"):
            values, times = values * (100 if is_time else 1e9) / (times - starts), starts
    elif column in source.means:
        times = starts
    finite = np.isfinite(values)
    rows = rows.filter(finite)

    names, name_codes = [name], np.zeros(rows.num_rows, np.int64)
    if source.named_by:
        named = pa.table({"name": rows[source.named_by].combine_chunks()})
        texts, name_codes = used_texts(names_of(named, name))
        names = texts.to_pylist()
    keys, key_codes = keys_of(rows, source.place)
    firsts, codes = distinct(key_codes, name_codes)
    found = [
        tracks.index(Track(keys[key_codes[row]][0], names[name_codes[row]], is_counter=True))
        for row in firsts
    ]
    indexes = np.array(found, np.int32)[codes]
    return Samples(table, indexes, times[finite], values[finite], int((~finite).sum()))
