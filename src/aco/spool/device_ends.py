"""When each step's last kernel ended."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, integers, with_columns


class DeviceEnds:
    """Fills in each step's `device_end_ns`. It must see the kernels and windows first."""

    def __init__(self) -> None:
        self._latest: list[pa.Table] = []
        self._windows: list[pa.Table] = []

    def observe(self, table: str, rows: pa.Table) -> pa.Table:
        """Takes note of kernels and windows. Returns the rows, with device ends for steps."""
        if table == "kernels":
            self._latest.append(_latest_ends(rows))
        elif table == "kernel_windows":
            self._windows.append(rows.select(["pid", "start_ns", "end_ns"]))
        elif table == "steps" and self._latest and rows.num_rows:
            return with_columns(rows, device_end_ns=self._of(rows))
        return rows

    def _of(self, steps: pa.Table) -> np.ndarray:
        if len(self._latest) > 1:
            self._latest = [_latest_ends(pa.concat_tables(self._latest))]
        [latest] = self._latest
        ids, own = integers(latest, "step_id"), integers(steps, "step_id")
        if not len(ids):
            return np.full(steps.num_rows, NULL)
        places = np.searchsorted(ids, own).clip(max=len(ids) - 1)
        ends = np.where(ids[places] == own, integers(latest, "end_ns")[places], NULL)
        return np.where(self._cut_by_a_pause(steps), NULL, ends)

    def _cut_by_a_pause(self, steps: pa.Table) -> np.ndarray:
        """Which steps were open when a kernel window closed, and may have untraced kernels."""
        if not self._windows:
            return np.zeros(steps.num_rows, bool)
        windows = pa.concat_tables(self._windows)
        windows = windows.filter(pc.equal(windows["pid"], steps["pid"][0]))
        # A window that stays open is written in rows that touch. The last may not have closed.
        ends = np.setdiff1d(integers(windows, "end_ns"), integers(windows, "start_ns"))[:-1]
        first, last = (
            np.searchsorted(ends, integers(steps, key)) for key in ("start_ns", "end_ns")
        )
        cut: np.ndarray = first != last
        return cut


def _latest_ends(kernels: pa.Table) -> pa.Table:
    """The last end of each step's kernels, in the order of the steps' ids."""
    latest = kernels.group_by("step_id").aggregate([("end_ns", "max")])
    latest = latest.filter(pc.is_valid(latest["step_id"])).sort_by("step_id")
    return pa.table({"step_id": latest["step_id"], "end_ns": latest["end_ns_max"]})
