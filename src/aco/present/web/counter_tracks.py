"""The tracks of the report's timeline that show a value over time."""

from collections import defaultdict
from dataclasses import dataclass

import numpy as np

from aco.arrays.integers import groups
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


def read_counter_tracks(bundle: Bundle) -> tuple[list[CounterTrack], int]:
    """Returns the tracks in display order, and how many more were left out."""
    tracks, parts = Tracks(), defaultdict(list)
    for samples in samples_of(bundle, Window(-NEVER, NEVER), tracks):
        for (index,), own in groups(samples.tracks).items():
            parts[samples.table, index].append((samples.times_ns[own], samples.values[own]))
    found = [
        _merged(table, tracks.all[index], *map(np.concatenate, zip(*own, strict=True)))
        for (table, index), own in parts.items()
    ]
    # Telemetry that is always zero, such as throttling on most hosts, would only take up room.
    found = [own for own in found if not own.is_charted or own.highs.any() or own.lows.any()]
    found.sort(key=lambda own: _CHARTED.index(own.table) if own.is_charted else -1)
    kept = found[:_MOST_TRACKS]
    order = [*dict.fromkeys(own.track.group for own in kept)]
    return sorted(kept, key=lambda own: order.index(own.track.group)), len(found) - len(kept)


def _merged(table: str, track: Track, times_ns: np.ndarray, values: np.ndarray) -> CounterTrack:
    order = np.argsort(times_ns, kind="stable")
    times_ns, values = times_ns[order], values[order]
    width_ns = np.ptp(times_ns) // _MOST_POINTS + 1 if len(values) > _MOST_POINTS else 1
    firsts = np.flatnonzero(np.diff((times_ns - times_ns[0]) // width_ns, prepend=-1))
    lows, highs = np.minimum.reduceat(values, firsts), np.maximum.reduceat(values, firsts)
    return CounterTrack(table, track, times_ns[firsts], lows, highs)
