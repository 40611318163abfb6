"""The tracks of the report's timeline that show a value over time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aco.arrays.integers import NULL, groups, stable_order
from aco.present.timeline.columns import NEVER
from aco.present.timeline.counters import samples_of
from aco.present.timeline.tracks import Track, Tracks
from aco.present.timeline.window import Window
from aco.store.bundle import Bundle

_MOST_TRACKS, _MOST_POINTS = 64, 1000
# The Telemetry section charts these tables too, so their tracks are the first to be left out.
_CHARTED = ("gpu_events", "gpu_activity", "system_events")


@dataclass(frozen=True)
class CounterTrack:
    """A counter's samples, merged into intervals that keep their lowest and highest values."""

    table: str
    track: Track
    times_ns: np.ndarray
    lows: np.ndarray
    highs: np.ndarray

    @property
    def is_charted(self) -> bool:
        return self.table in _CHARTED


@dataclass
class _Extent:
    """What must be known of all of a counter's samples before any can be merged."""

    count: int = 0
    first_ns: int = NEVER
    last_ns: int = NULL
    is_zero: bool = True

    def add(self, times_ns: np.ndarray, values: np.ndarray) -> None:
        self.count += len(values)
        self.first_ns = min(self.first_ns, int(times_ns.min()))
        self.last_ns = max(self.last_ns, int(times_ns.max()))
        self.is_zero &= not values.any()


def read_counter_tracks(bundle: Bundle) -> tuple[list[CounterTrack], int]:
    """Returns the tracks in display order, and how many more were left out."""
    tracks = Tracks()

    def batches() -> Iterator[tuple[tuple[str, int], np.ndarray, np.ndarray]]:
        for samples in samples_of(bundle, Window(-NEVER, NEVER), tracks):
            for (index,), own in groups(samples.tracks).items():
                yield (samples.table, index), samples.times_ns[own], samples.values[own]

    extents: dict[tuple[str, int], _Extent] = {}
    for key, times_ns, values in batches():
        extents.setdefault(key, _Extent()).add(times_ns, values)
    # Telemetry that is always zero, such as throttling on most hosts, would only take up room.
    found = [key for key, own in extents.items() if key[0] not in _CHARTED or not own.is_zero]
    found.sort(key=lambda key: _CHARTED.index(key[0]) if key[0] in _CHARTED else -1)
    nothing = np.empty(0, np.int64), np.empty(0), np.empty(0)
    kept = {key: CounterTrack(key[0], tracks.all[key[1]], *nothing) for key in found[:_MOST_TRACKS]}
    for key, times_ns, values in batches() if kept else ():
        if key in kept:
            kept[key] = _merged(kept[key], extents[key], times_ns, values)
    order = [*dict.fromkeys(own.track.group for own in kept.values())]
    drawn = [own for own in kept.values() if len(own.times_ns)]
    return sorted(drawn, key=lambda own: order.index(own.track.group)), len(found) - len(kept)


def _merged(
    counter: CounterTrack, extent: _Extent, times_ns: np.ndarray, values: np.ndarray
) -> CounterTrack:
    """The track with these samples too."""
    times_ns = np.append(counter.times_ns, times_ns)
    order = stable_order(times_ns)
    times_ns, width_ns = times_ns[order], (extent.last_ns - extent.first_ns) // _MOST_POINTS + 1
    cells = (times_ns - extent.first_ns) // (width_ns if extent.count > _MOST_POINTS else 1)
    firsts = np.flatnonzero(np.append(True, cells[1:] != cells[:-1]))
    lows = np.minimum.reduceat(np.append(counter.lows, values)[order], firsts)
    highs = np.maximum.reduceat(np.append(counter.highs, values)[order], firsts)
    return CounterTrack(counter.table, counter.track, times_ns[firsts], lows, highs)
