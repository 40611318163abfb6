"""What a CPU's operators take when nothing disturbs them.

Other programs preempt a thread, and a profiler's own allocations make tensors land in fresh pages.
Both only add time, and neither falls evenly on the operators.
"""

import numpy as np

from aco.arrays.integers import groups

# A pause lasts for at least the first. Linux lets a thread run for about the second at a time.
_PAUSE_NS, _SLICE_NS = 1_000_000, 3_000_000
_FEWEST_PAUSES = 3


def usual_times(own_ns: np.ndarray, kinds: np.ndarray, is_fixed: np.ndarray) -> np.ndarray:
    """Give each call the time of its kind: the least if its work `is_fixed`, else the median.

    On a loaded host every call of a long operator is preempted. Those are shortened by as much as
    the short operators show that the thread was paused.
    """
    usual_ns, middle_ns = own_ns.astype(float), own_ns.astype(float)
    ran_ns = paused_ns = pauses = 0.0
    for rows in groups(kinds).values():
        times = own_ns[rows]
        middle = np.sort(times)[(len(rows) - 1) // 2]
        usual = times.min() if is_fixed[rows[0]] else middle
        usual_ns[rows], middle_ns[rows] = usual, middle
        is_paused = times - usual >= _PAUSE_NS
        # A call is preempted as often as it fills a slice. Far more delays have another cause.
        is_plausible = 2 * is_paused.mean() <= 1 + usual / _SLICE_NS
        if is_fixed[rows[0]] and usual < _SLICE_NS and is_plausible:
            ran_ns += np.where(is_paused, usual, times).sum()
            paused_ns += (times - usual)[is_paused].sum()
            pauses += is_paused.sum()
    if pauses >= _FEWEST_PAUSES and ran_ns:
        unbroken_ns = max(ran_ns / pauses, _PAUSE_NS)
        unpaused_ns = middle_ns * ran_ns / (ran_ns + paused_ns)
        usual_ns = np.minimum(usual_ns, np.maximum(unpaused_ns, unbroken_ns))
    return np.asarray(usual_ns.round().astype(np.int64))
