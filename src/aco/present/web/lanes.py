"""The tracks of the report's timeline: one for each table on each thread or stream."""

from collections import Counter
from collections.abc import Collection, Iterator
from dataclasses import dataclass

import numpy as np

from aco.arrays.integers import NULL, groups, integers
from aco.present.timeline.attributes import OWNER_COLUMNS
from aco.present.timeline.columns import NEVER
from aco.present.timeline.rows import times_of
from aco.present.timeline.sources import SLICES, columns_among
from aco.present.timeline.tracks import Track, Tracks
from aco.store.bundle import Bundle
from aco.store.schema import TABLES
from aco.store.table_spec import DEVICE, THREAD, Slices

_MOST_TRACKS = 160
_ASLEEP = ("os_events", "blocked")


@dataclass(frozen=True)
class Lane:
    """The slices of one table on one track."""

    table: str
    track: Track
    starts_ns: np.ndarray
    ends_ns: np.ndarray
    # Each slice's index in the list of names that `read_lanes` returns.
    names: np.ndarray
    # The id of each step or span. Other tables' slices have NULL.
    ids: np.ndarray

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

    def closed_at(self, last_ns: int) -> np.ndarray:
        """The ends, with `last_ns` for the steps that have none."""
        return np.where(self.ends_ns == NEVER, np.maximum(self.starts_ns, last_ns), self.ends_ns)


def read_lanes(
    bundle: Bundle, wanted_steps: Collection[int] = ()
) -> tuple[list[Lane], list[tuple[str, str]], Counter[str]]:
    """Returns the lanes, the table and text of each name, and the slices left out, by reason.

    If there are too many lanes, those of the `wanted_steps` are among the ones kept.
    """
    names: list[tuple[str, str]] = []
    left_out: Counter[str] = Counter()
    lanes = [lane for table in SLICES for lane in _read(bundle, table, names, left_out)]
    busy = {(lane.track.group, lane.track.number) for lane in lanes if not lane.drawn.is_background}

    def only_slept(lane: Lane) -> bool:
        is_idle = (lane.track.group, lane.track.number) not in busy
        return is_idle and {names[code] for code in np.unique(lane.names)} == {_ASLEEP}

    left_out["on threads that only slept"] = sum(len(own.names) for own in lanes if only_slept(own))
    lanes = [lane for lane in lanes if not only_slept(lane)]
    holders = {
        own.track for own in lanes if own.holds_steps and np.isin(own.ids, [*wanted_steps]).any()
    }
    lanes.sort(key=lambda own: (own.track not in holders, own.drawn.report_order, -len(own.names)))
    crowded = lanes[_MOST_TRACKS:]
    left_out[f"on {len(crowded):,} further tracks"] = sum(len(lane.names) for lane in crowded)
    return _in_order(lanes[:_MOST_TRACKS]), names, left_out


def _read(
    bundle: Bundle, table: str, names: list[tuple[str, str]], left_out: Counter[str]
) -> Iterator[Lane]:
    """The lanes of one table. It adds the table's names to `names`, which the lanes index."""
    source, owner = SLICES[table], OWNER_COLUMNS.get(table, "")
    columns = ["name", "start_ns", "end_ns", owner, *source.columns]
    rows = bundle.table(table, columns_among(table, columns))
    if rows.num_rows == 0:
        return
    starts, ends = times_of(table, rows)
    is_valid = (starts != NULL) & (starts <= ends)
    left_out["without valid times"] += int((~is_valid).sum())
    codes = np.full(rows.num_rows, len(names))
    names.append((table, source.default_name))
    if "name" in rows.column_names:
        column = rows["name"].combine_chunks()
        codes += np.asarray(column.indices.fill_null(-1)) + 1
        texts = column.dictionary.cast("binary").to_pylist()
        names += [(table, (text or b"").decode(errors="replace")) for text in texts]
    tracks, ids = Tracks(), integers(rows, owner)
    places = np.where(is_valid, tracks.of_rows(rows, source.places), -1)
    for (index,), own in groups(places).items():
        if index >= 0:
            yield Lane(table, tracks.all[index], starts[own], ends[own], codes[own], ids[own])


def _in_order(lanes: list[Lane]) -> list[Lane]:
    """Sorts by rank, with devices first. Groups and tracks that are only background come last."""
    major = {lane.track.group for lane in lanes if not lane.drawn.is_background}

    def position(lane: Lane) -> tuple[int, ...]:
        group, order = lane.track.group, lane.drawn.report_order
        of_group = group not in major, group.rank, group.kind != DEVICE.group, group.number
        return *of_group, lane.drawn.is_background, lane.track.number, order

    return sorted(lanes, key=position)
