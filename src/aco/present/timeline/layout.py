"""Giving every slice a track on which it nests, one stretch of time after another."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco._traces import Nested, SideBySide
from aco.arrays.grouped import Grouped
from aco.arrays.integers import NULL
from aco.present.timeline import lanes
from aco.present.timeline.tracks import Tracks

_LANE_BITS = 32


class Layout:
    """Remembers, of the slices that it has placed, only those that may still be open."""

    def __init__(self, tracks: Tracks) -> None:
        self._tracks = tracks
        self._steps, self._slices = SideBySide(), Nested()
        # For each step that is not in the first lane: its id, track, lane and end.
        self._moved = np.empty((4, 0), np.int64)
        # The track that stands for each track, lane of steps and lane within that.
        self._known: dict[tuple[int, int, int], int] = {}
        self._lane_counts: dict[int, int] = {}

    def place(
        self,
        bases: np.ndarray,
        starts: np.ndarray,
        ends: np.ndarray,
        step_ids: np.ndarray,
        is_step: np.ndarray,
        alone: np.ndarray,
    ) -> tuple[np.ndarray, np.ndarray, list[int]]:
        """Returns each slice's track, the order to write them in, and the tracks that are new.

        `bases` are their tracks without lanes. No slice that starts together with one that is
        `alone` is put inside it.
        """
        # A viewer draws a flow from whichever end it reads first, which should be the launch.
        is_later = np.array([not track.is_thread for track in self._tracks.all], np.int8)
        order = lanes.in_order_of_start(starts, ends, is_later[bases])
        step_lanes = self._step_lanes(order[is_step[order]], bases, starts, ends, step_ids)
        keys = bases.astype(np.int64) << _LANE_BITS | step_lanes
        inner = lanes.place(self._slices, order, keys, starts, ends, alone)
        found = Grouped.of(keys, inner)
        columns = (found.any_of(own).tolist() for own in (bases, step_lanes, inner))
        used = [*zip(*columns, strict=True)]
        added = [self._add(key) for key in sorted(used) if key not in self._known]
        return np.array([self._known[key] for key in used], np.int64)[found.codes], order, added

    def _add(self, key: tuple[int, int, int]) -> int:
        lane = self._lane_counts[key[0]] = self._lane_counts.get(key[0], -1) + 1
        self._known[key] = self._tracks.index(replace(self._tracks.all[key[0]], lane=lane))
        return self._known[key]

    def _step_lanes(
        self,
        steps: np.ndarray,
        bases: np.ndarray,
        starts: np.ndarray,
        ends: np.ndarray,
        step_ids: np.ndarray,
    ) -> np.ndarray:
        """Each slice's lane. Steps that overlap on a thread get one each, with their slices."""
        found = np.zeros(len(bases), np.int64)
        columns = bases[steps], starts[steps], ends[steps]
        own = lanes.place(self._steps, np.arange(len(steps)), *columns)
        added = np.array([step_ids[steps], bases[steps], own, ends[steps]])
        if len(starts):
            self._moved = self._moved[:, self._moved[3] >= starts.min()]
        self._moved = np.hstack([self._moved, added[:, (own > 0) & (added[0] != NULL)]])
        ids, tracks, moved, _ = self._moved
        if len(ids):
            places = np.asarray(pc.index_in(step_ids, pa.array(ids)).fill_null(-1))
            found = np.where((places >= 0) & (bases == tracks[places]), moved[places], 0)
        found[steps] = own
        return found
