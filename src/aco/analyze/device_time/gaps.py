"""Charges every idle moment of a device to exactly one cause."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from aco.analyze.device_time.devices import DeviceActivity, DeviceWork
from aco.analyze.device_time.host import LaunchingThread, ThreadKey
from aco.arrays.integers import NULL, groups, looked_up, taken
from aco.arrays.intervals import NEVER, Intervals

LONG_GAP_NS = 1_000_000
# Staging pageable memory can take longer than the copy itself, but not by more than this factor.
_STAGING_FACTOR = 3
# The kinds of `unexplained` time.
NO_LAUNCH, QUEUED, MISSING_WORK = "no_launch", "queued", "missing_work"


@dataclass(frozen=True)
class Charge:
    """Idle time of a device with one cause and one launching thread."""

    # The thread that launched the kernels which ended these gaps.
    thread: ThreadKey
    # A cause, or a kind of unexplained time.
    reason: str
    idle: Intervals


def charge_gaps(
    device: DeviceActivity, threads: Mapping[ThreadKey, LaunchingThread], elsewhere: Intervals
) -> Iterator[Charge]:
    """Divide a device's gaps among the causes.

    `elsewhere` is the time in which another device of the same process was busy.
    """
    kernels = device.kernels
    for key, own, launches in _gaps_by_thread(kernels):
        thread = threads[key]
        rest = own & device.window
        for reason, moments in _candidate_causes(device, own, launches, thread, elsewhere):
            if idle := rest & moments:
                yield Charge(key, reason, idle)
                rest -= moments
        if rest:
            yield Charge(key, "launch", rest)


def _gaps_by_thread(kernels: DeviceWork) -> list[tuple[ThreadKey, Intervals, np.ndarray]]:
    """The gaps that each thread's kernels ended, and when it launched those kernels."""
    reached = np.maximum.accumulate(kernels.ends)
    # The kernel before each gap, and then the one that ends it.
    nexts = np.flatnonzero(kernels.starts[1:] > reached[:-1])
    reached = reached[nexts]
    nexts += 1
    gaps, launches = Intervals(reached, kernels.starts[nexts]), taken(kernels.launches, nexts)
    threads = groups(*(taken(own, nexts) for own in (kernels.ranks, kernels.pids, kernels.tids)))
    if len(threads) == 1:
        return [(key, gaps, launches) for key in threads]
    return [(key, gaps[rows], launches[rows]) for key, rows in threads.items()]


def _candidate_causes(
    device: DeviceActivity,
    gaps: Intervals,
    launches: np.ndarray,
    thread: LaunchingThread,
    elsewhere: Intervals,
) -> Iterator[tuple[str, Intervals]]:
    """Yield each cause with the moments that it could explain, in order of precedence.

    Idle time that none of them explains is the launch tax.
    """
    # A kernel counts as launched once the call has returned.
    launched = np.maximum(launches, looked_up(thread.launching.ends, thread.launching.at(launches)))
    is_late = launched > gaps.starts
    late = Intervals(gaps.starts, np.minimum(launched, gaps.ends))[is_late]
    synchronising, copying = late & thread.synchronising, late & thread.copying

    yield MISSING_WORK, device.stalled - device.copying
    for cause, lost in thread.lost.items():
        yield cause, late & lost
    yield "transfer", device.copying
    yield NO_LAUNCH, gaps[launches == NULL]
    yield MISSING_WORK, _after_empty_launches(gaps, thread.empty_launches)
    yield MISSING_WORK, _waits_for_nothing(synchronising, device.copying | elsewhere, 1)
    yield MISSING_WORK, _waits_for_nothing(copying, device.copying | elsewhere, _STAGING_FACTOR)
    yield "transfer", copying
    yield "sync", synchronising
    # A kernel that is launched starts within microseconds, unless it waits for other work.
    held = gaps[np.maximum(launched, gaps.starts) <= gaps.ends - LONG_GAP_NS] - late
    yield "sync", held & elsewhere
    yield MISSING_WORK, held
    yield QUEUED, gaps[~is_late]
    # Only a gap's length inside the window counts, so a server's wait for a request does not make
    # it long.
    long = gaps[gaps.lengths >= LONG_GAP_NS]
    yield "host_compute", long[device.window.covered(long.starts, long.ends) >= LONG_GAP_NS]


def _after_empty_launches(gaps: Intervals, launches: np.ndarray) -> Intervals:
    """The rest of each gap after a launch whose work is not in the trace."""
    found = gaps.at(launches)
    return Intervals.union(launches[found >= 0], gaps.ends[found[found >= 0]])


def _waits_for_nothing(calls: Intervals, working: Intervals, factor: int) -> Intervals:
    """The time in blocking calls that lasted far longer than the traced work explains."""
    if not calls:
        return NEVER
    explained_ns = factor * working.covered(calls.starts, calls.ends)
    return calls[calls.lengths - explained_ns >= LONG_GAP_NS] - working
