"""Readings of steps that have phases or sizes, brought to one mix of traffic."""

import numpy as np
import pyarrow as pa

from aco.govern.fleet.readings import LIKE, codes_of, medians, members
from aco.govern.traffic import cells_in, like_for_like

_PLACE = ("host", "version", "software_id", "period")


def with_sized_readings(readings: pa.Table, sized: pa.Table) -> pa.Table:
    """Add readings for `sized`, which has a row for each session, and the column `traffic`.

    The result's `traffic` is equal for readings that have steps of like sizes.
    """
    readings = readings.append_column("traffic", pa.nulls(readings.num_rows, pa.string()))
    if sized.num_rows == 0:
        return readings
    cells = [cells_in(text) for text in sized["traffic"].to_pylist()]
    times_ns, names = sized["median_ns"].to_numpy().astype(float), np.full(sized.num_rows, None)
    for rows in members(codes_of(sized, *LIKE[:-1])):
        own = [cells[row] for row in rows]
        times_ns[rows], names[rows] = like_for_like(own, times_ns[rows].tolist())
    sized = sized.drop_columns("traffic").append_column("traffic", pa.array(names, pa.string()))
    codes = codes_of(sized, *LIKE, *_PLACE)
    added = sized.take(np.unique(codes, return_index=True)[1]).drop_columns("median_ns")
    added = added.append_column("median_ns", [medians(codes, times_ns)])
    added = added.append_column("sessions", [np.bincount(codes)])
    return pa.concat_tables([readings, added.select(readings.column_names).cast(readings.schema)])
