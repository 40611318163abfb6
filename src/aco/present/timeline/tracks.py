"""The tracks of a timeline, their groups, and the numbers that viewers know them by."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.arrays.integers import NULL, integers
from aco.present.timeline.columns import distinct, known
from aco.store.table_spec import DEVICE, HOST, PROCESS, THREAD, Place

_LARGEST_ID = 2**31 - 1
# Above the largest pid that Linux gives, so that a made-up number is not taken for a real one.
_FIRST_MADE_UP_ID = 10_000_000
_ALL = slice(None)
_GROUP_ORDER = (PROCESS.group, DEVICE.group, HOST.group)


def _numbered(noun: str, number: int) -> str:
    return f"{noun} (unknown)" if number == NULL else f"{noun} {number}"


@dataclass(frozen=True)
class TrackGroup:
    """The tracks of one process, GPU or host. Viewers show each group as a process."""

    kind: str
    rank: int
    number: int

    @property
    def name(self) -> str:
        name = self.kind if self.kind == HOST.group else _numbered(self.kind, self.number)
        return name if self.rank == NULL else f"rank {self.rank}, {name}"

    @property
    def position(self) -> tuple[int, int, int]:
        """Its place in the display order."""
        return self.rank, _GROUP_ORDER.index(self.kind), self.number


@dataclass(frozen=True)
class Track:
    group: TrackGroup
    noun: str
    number: int = NULL
    lane: int = 0
    is_counter: bool = False
    # False where a group has only one such track, so that a number of NULL is not "unknown".
    is_numbered: bool = True

    @property
    def is_thread(self) -> bool:
        return self.noun == THREAD.noun and not self.is_counter

    @property
    def name(self) -> str:
        if self.is_counter:
            return self.noun
        name = _numbered(self.noun, self.number) if self.is_numbered else self.noun
        return name + (f", lane {self.lane + 1}" if self.lane else "")

    @property
    def position(self) -> tuple[int, int, int, str, int, int]:
        return *self.group.position, self.noun, self.number, self.lane


class Tracks:
    """Gives each distinct track an index."""

    def __init__(self) -> None:
        self.all: list[Track] = []
        self._indexes: dict[Track, int] = {}

    def index(self, track: Track) -> int:
        if track not in self._indexes:
            self._indexes[track] = len(self.all)
            self.all.append(track)
        return self._indexes[track]

    def of_rows(self, rows: pa.Table, places: tuple[Place, ...]) -> np.ndarray:
        """The index of each row's track, or -1 if no place takes the row."""
        indexes = np.full(rows.num_rows, -1, np.int32)
        for place in places:
            taken = indexes < 0
            for column in place.needs:
                taken &= known(rows, column)
            for column in place.lacks:
                taken &= ~known(rows, column)
            keys, codes = keys_of(rows, place, _ALL if taken.all() else taken)
            found = [
                self.index(Track(group, place.noun, number, is_numbered=bool(place.column)))
                for group, number in keys
            ]
            indexes[taken] = np.array(found, np.int32)[codes]
        return indexes


def keys_of(
    rows: pa.Table, place: Place, kept: np.ndarray | slice = _ALL
) -> tuple[list[tuple[TrackGroup, int]], np.ndarray]:
    """The distinct groups and track numbers of the rows, and which each row has."""
    names = "rank", place.group_column, place.column
    columns = [integers(rows, name or "")[kept] for name in names]
    firsts, codes = distinct(*columns)
    values = zip(*(column[firsts].tolist() for column in columns), strict=True)
    return [(TrackGroup(place.group, rank, owner), number) for rank, owner, number in values], codes


class Numbering:
    """The pid of each group and the tid of each track.

    They are the real ones where those are free, and otherwise made up.
    """

    def __init__(self) -> None:
        self.pids: dict[TrackGroup, int] = {}
        self.tids: dict[Track, int] = {}
        # Viewers take pids and tids to share one space, as they do on one host.
        self._owners: dict[int, TrackGroup] = {}
        self._made_up = _FIRST_MADE_UP_ID - 1

    def add(self, tracks: list[Track]) -> list[Track]:
        """Numbers further tracks, and returns them in display order."""
        ordered = sorted(tracks, key=lambda track: track.position)
        for group in (track.group for track in ordered):
            if group not in self.pids:
                wanted = group.number if group.kind == PROCESS.group else NULL
                self.pids[group] = self._claim(group, wanted)
        for track in ordered:
            if not track.is_counter:
                wanted = track.number if track.is_thread and not track.lane else NULL
                self.tids[track] = self._claim(track.group, wanted)
        return ordered

    def _claim(self, group: TrackGroup, wanted: int) -> int:
        is_usable = 0 < wanted < _FIRST_MADE_UP_ID or self._made_up < wanted <= _LARGEST_ID
        if is_usable and self._owners.setdefault(wanted, group) == group:
            return wanted
        self._made_up += 1
        while self._made_up in self._owners:
            self._made_up += 1
        return self._made_up
