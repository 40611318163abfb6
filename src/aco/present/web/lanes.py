"""The tracks of the report's timeline: one for each table on each thread or stream.

The tables are read twice, a piece at a time: once to choose the tracks, and once for their slices.
"""

from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.arrays.in_order import StartIndex
from aco.arrays.integers import NULL, integers
from aco.arrays.intervals import Bounds
from aco.present.timeline.attributes import OWNER_COLUMNS
from aco.present.timeline.rows import times_of
from aco.present.timeline.sources import SLICES, columns_among
from aco.present.timeline.tracks import Track, Tracks
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.schema import TABLES
from aco.store.table_spec import DEVICE, THREAD, Slices

_MOST_TRACKS, _WINDOW_ROWS = 160, 1 << 18
_ASLEEP = ("os_events", "blocked")


@dataclass(frozen=True)
class Lane:
    """The slices of one table on one track."""

    table: str
    track: Track
    count: int
    first_ns: int
    # The last end, or for steps that have none, the last start.
    last_ns: int
    only_sleeps: bool
    has_wanted_step: bool

    @property
    def drawn(self) -> Slices:
        return SLICES[self.table]

    @property
    def holds_steps(self) -> bool:
        return TABLES[self.table].holds_steps

    @property
    def label(self) -> str:
        track, what = self.track, self.drawn.label
        if self.table == "kernels" and track.noun == THREAD.noun:
            what = "nodes"
        return what if track.number == NULL else f"{what} · {track.noun.split()[-1]} {track.number}"


@dataclass(frozen=True)
class LaneSlices(Bounds):
    lanes: np.ndarray
    starts: np.ndarray
    ends: np.ndarray
    # Each slice's index in `TableSlices.names`.
    names: np.ndarray
    # The id of each step or span. Other tables' slices have NULL.
    ids: np.ndarray


class TableSlices:
    """The lanes and the names of one table, and access to its slices."""

    def __init__(self, bundle: Bundle, table: str, wanted_steps: Collection[int]) -> None:
        self.table, self._bundle, self._source = table, bundle, SLICES[table]
        self._tracks, self._index = Tracks(), StartIndex()
        # The code 0 is for the rows without a name.
        self._codes: dict[bytes | None, int] = {None: 0}
        self.without_times = 0
        # For each name, the time of its slices, with 1 more for each.
        self.weights: np.ndarray = np.zeros(1)
        self.lanes = self._survey(wanted_steps if TABLES[table].holds_steps else ())

    @property
    def names(self) -> list[str]:
        default = self._source.default_name
        return [default if own is None else own.decode(errors="replace") for own in self._codes]

    def in_order(self, numbers: Mapping[Track, int]) -> Iterator[LaneSlices]:
        """The slices of these tracks, with those numbers as lanes, in batches by time."""
        # If a live session has grown since the survey, what is new to it is left out.
        lanes = np.array([*(numbers.get(track, -1) for track in self._tracks.all), -1], np.int16)
        columns = self._columns(with_ids=True)

        def read(number: int) -> LaneSlices:
            pieces = self._bundle.pieces(self.table, columns, only=[number])
            own = self._slices(next(pieces, conform(self.table, pa.table({}), columns)))
            found = lanes[np.minimum(own.lanes, len(lanes) - 1)]
            names = own.names * (own.names < len(self.weights))
            own = LaneSlices(found, own.starts, own.ends, names, own.ids)
            return own if (found >= 0).all() else own[found >= 0]

        return self._index.windows(read, _WINDOW_ROWS) if numbers else iter(())

    def _survey(self, wanted_steps: Collection[int]) -> list[Lane]:
        totals: dict[int, tuple[int, int, int]] = {}
        awake, holders = set[int](), set[int]()
        pieces = self._bundle.pieces(self.table, self._columns(with_ids=bool(wanted_steps)))
        for number, piece in enumerate(pieces):
            own = self._slices(piece)
            self.without_times += piece.num_rows - len(own)
            self._index.add(number, own.starts)
            lasts = own.starts if self._source.is_open else own.ends
            weights = np.bincount(own.names, lasts - own.starts + 1, len(self._codes))
            self.weights = weights + np.pad(self.weights, (0, len(weights) - len(self.weights)))
            for lane, count, first_ns, last_ns in _extents(own.lanes, own.starts, lasts):
                before = totals.get(lane, (0, first_ns, last_ns))
                totals[lane] = before[0] + count, min(before[1], first_ns), max(before[2], last_ns)
            if self.table == _ASLEEP[0]:
                is_awake = own.names != self._codes.get(_ASLEEP[1].encode(), -1)
                awake.update(np.flatnonzero(np.bincount(own.lanes[is_awake])).tolist())
            if wanted_steps:
                holders.update(own.lanes[np.isin(own.ids, [*wanted_steps])].tolist())
        can_sleep, nouns = self.table == _ASLEEP[0], [place.noun for place in self._source.places]
        lanes = [
            Lane(self.table, self._tracks.all[n], *own, can_sleep and n not in awake, n in holders)
            for n, own in totals.items()
        ]

        def position(lane: Lane) -> tuple[int, ...]:
            track = lane.track
            return nouns.index(track.noun), track.number, track.group.number, track.group.rank

        return sorted(lanes, key=position)

    def _columns(self, with_ids: bool) -> list[str]:
        owner = OWNER_COLUMNS.get(self.table, "") if with_ids else ""
        return columns_among(
            self.table, ["name", "start_ns", "end_ns", owner, *self._source.columns]
        )

    def _slices(self, rows: pa.Table) -> LaneSlices:
        """The rows that have valid times. Their lanes are indexes of `_tracks`."""
        starts, ends = times_of(self.table, rows)
        if not (is_valid := (starts != NULL) & (starts <= ends)).all():
            rows, starts, ends = rows.filter(is_valid), starts[is_valid], ends[is_valid]
        names = np.zeros(rows.num_rows, np.int32)
        if "name" in rows.column_names:
            column, known = rows["name"].combine_chunks(), self._codes
            texts = column.dictionary.cast("binary").to_pylist()
            codes = [known.setdefault(text or b"", len(known)) for text in texts]
            names = np.array([*codes, 0], np.int32)[np.asarray(column.indices.fill_null(-1))]
        ids = integers(rows, OWNER_COLUMNS.get(self.table, ""))
        return LaneSlices(self._tracks_of(rows), starts, ends, names, ids)

    def _tracks_of(self, rows: pa.Table) -> np.ndarray:
        # Most rows are on the track of the row before, so only the others are looked up.
        rows = rows.select(columns_among(self.table, self._source.columns))
        changes = np.zeros(rows.num_rows, bool)
        changes[:1] = True
        for name, column in zip(rows.column_names, rows.columns, strict=True):
            if column.null_count < len(column):
                is_number = pa.types.is_integer(column.type)
                values = integers(rows, name) if is_number else np.asarray(column.is_valid())
                changes[1:] |= values[1:] != values[:-1]
        firsts = np.flatnonzero(changes)
        found = self._tracks.of_rows(rows.take(firsts), self._source.places)
        return np.repeat(found, np.diff(firsts, append=rows.num_rows))


def _extents(lanes: np.ndarray, starts: np.ndarray, ends: np.ndarray) -> Iterator[tuple[int, ...]]:
    """Each lane, with its number of slices, its first start and its last end."""
    counts = np.bincount(lanes)
    firsts, lasts = np.full(len(counts), np.iinfo(np.int64).max), np.full(len(counts), NULL)
    np.minimum.at(firsts, lanes, starts)
    np.maximum.at(lasts, lanes, ends)
    used = np.flatnonzero(counts)
    return zip(
        *(own.tolist() for own in (used, counts[used], firsts[used], lasts[used])), strict=True
    )


def choose_lanes(tables: list[TableSlices]) -> tuple[list[Lane], Counter[str]]:
    """Returns the lanes to draw, in order, and the slices left out, by reason.

    If there are too many lanes, those of the wanted steps are among the ones kept.
    """
    left_out = Counter({"without valid times": sum(own.without_times for own in tables)})
    lanes = [lane for own in tables for lane in own.lanes]
    busy = {(lane.track.group, lane.track.number) for lane in lanes if not lane.drawn.is_background}

    def only_slept(lane: Lane) -> bool:
        return lane.only_sleeps and (lane.track.group, lane.track.number) not in busy

    left_out["on threads that only slept"] = sum(own.count for own in lanes if only_slept(own))
    lanes = [lane for lane in lanes if not only_slept(lane)]
    holders = {own.track for own in lanes if own.has_wanted_step}
    lanes.sort(key=lambda own: (own.track not in holders, own.drawn.report_order, -own.count))
    crowded = lanes[_MOST_TRACKS:]
    left_out[f"on {len(crowded):,} further tracks"] = sum(lane.count for lane in crowded)
    return _in_order(lanes[:_MOST_TRACKS]), left_out


def _in_order(lanes: list[Lane]) -> list[Lane]:
    """Sorts by rank, with devices first. Groups and tracks that are only background come last."""
    major = {lane.track.group for lane in lanes if not lane.drawn.is_background}

    def position(lane: Lane) -> tuple[int, ...]:
        group, order = lane.track.group, lane.drawn.report_order
        of_group = group not in major, group.rank, group.kind != DEVICE.group, group.number
        return *of_group, lane.drawn.is_background, lane.track.number, order

    return sorted(lanes, key=position)
