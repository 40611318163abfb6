"""Finds the sleeps that may have been waits for a GPU.

A thread of the vendor's runtime often ends those, so they would look like waits for a lock.
"""

import numpy as np
import pyarrow as pa

from aco.analyze.time_lost.evidence import Evidence
from aco.arrays.columns import timed_rows
from aco.arrays.integers import NULL, integers, otherwise
from aco.arrays.intervals import LaneIntervals
from aco.arrays.lane_parts import covered
from aco.store.bundle import Bundle

_COLUMNS = ["start_ns", "end_ns", "pid"]


def may_await_device(bundle: Bundle, evidence: Evidence, sleeps: LaneIntervals) -> np.ndarray:
    """For each sleep, whether its process had work on a GPU then, or may have had untraced work."""
    asked = evidence.processes_of(sleeps.lanes), sleeps.starts, sleeps.ends
    if len(sleeps) == 0:
        return np.zeros(0, bool)

    def overlaps(rows: pa.Table, starts: np.ndarray) -> np.ndarray:
        lanes = evidence.threads.processes_of(rows)
        ends = np.where(lanes >= 0, integers(rows, "end_ns"), starts)
        return covered([LaneIntervals.flattened(lanes, starts, ends)], *asked) > 0

    is_busy, has_work = np.zeros(len(sleeps), bool), False
    for table in ("kernels", "copies"):
        for work in map(timed_rows, bundle.pieces(table, [*_COLUMNS, "device", "launch_ns"])):
            work = work.filter(integers(work, "device") != NULL)
            starts = otherwise(integers(work, "launch_ns"), integers(work, "start_ns"))
            is_busy, has_work = is_busy | overlaps(work, starts), has_work or work.num_rows > 0
    windows = timed_rows(bundle.table("kernel_windows", _COLUMNS))
    if windows.num_rows:
        return np.asarray(is_busy | ~overlaps(windows, integers(windows, "start_ns")))
    is_untraced = not has_work and bundle.row_count("devices") > 0
    return np.asarray(is_busy | is_untraced)
