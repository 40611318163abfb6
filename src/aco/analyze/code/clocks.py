"""What threads' CPU clocks add to samples, which call a thread running while it waits for a CPU."""

from dataclasses import replace

import numpy as np

from aco.analyze.code.profile import State
from aco.analyze.code.samples import SampleRows
from aco.arrays.columns import ratio
from aco.arrays.integers import NULL, otherwise


def witnessed(rows: SampleRows) -> SampleRows:
    """Reduce each row's `times_ns` to the part in which its thread surely ran or slept."""
    times_ns = np.maximum(rows.unhindered_ns, 0) * ratio(rows.times_ns, rows.lengths)
    return replace(rows, times_ns=times_ns)


def cpu_bounds_ns(rows: SampleRows) -> tuple[float, float]:
    """The least and the most CPU time that these rows can hold."""
    rows = rows[rows.states == State.RUNNING]
    most_ns = np.minimum(rows.times_ns, otherwise(rows.cpu_ns, rows.times_ns))
    return float(witnessed(rows).times_ns.sum()), float(most_ns.sum())


def cpu_share(rows: SampleRows) -> float:
    """For how much of their running time these rows had a CPU. It is 1 if that is unknown."""
    rows = rows[(rows.states == State.RUNNING) & (rows.unhindered_ns != NULL)]
    return float(witnessed(rows).times_ns.sum() / total if (total := rows.times_ns.sum()) else 1)
