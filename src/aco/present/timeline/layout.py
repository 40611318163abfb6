"""Giving every slice a track on which it nests, and joining launches to what they launched.

Only a few integers are held for each slice. Names and arguments are read again when it is written.
"""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, integers
from aco.errors import AcoError
from aco.present.timeline import lanes
from aco.present.timeline.attributes import OWNER_COLUMNS, SliceAttributes
from aco.present.timeline.columns import NEVER, distinct, joined
from aco.present.timeline.rows import batches, times_of
from aco.present.timeline.sources import SLICES, arguments_of, columns_among
from aco.present.timeline.tracks import Tracks
from aco.present.timeline.window import Window
from aco.store.bundle import Bundle
from aco.store.conform import constant
from aco.store.schema import TABLES
from aco.store.table_spec import THREAD

LAUNCHES = "launches"
_LINKS = ("step_id", "correlation_id", "launch_ns")
_LAUNCH_BATCH_ROWS = 1 << 14


@dataclass(frozen=True)
class Layout:
    """The track and times of every slice, and the flows between slices.

    Slices are numbered table by table. After them come `bare_launches` instants, which stand for
    launches whose call has no row.
    """

    tracks: np.ndarray
    starts_ns: np.ndarray
    ends_ns: np.ndarray
    # The two slices of each flow.
    launchers: np.ndarray
    launched: np.ndarray
    bare_launches: int


@dataclass(frozen=True)
class SliceBatch:
    """Slices with consecutive numbers."""

    category: str
    numbers: slice
    names: pa.Array
    arguments: dict[str, pa.Array]


@dataclass(frozen=True)
class _Launches:
    """Launches, either as the calls' own rows give them or as the device work's rows do."""

    slices: np.ndarray
    threads: np.ndarray
    times_ns: np.ndarray
    correlations: np.ndarray


def lay_out(bundle: Bundle, window: Window, tracks: Tracks, binds_by_time: bool) -> Layout:
    """Gives each slice in the window its track, adding lanes where slices do not nest.

    `binds_by_time` is for a format that ties a flow or an open step to the last slice that starts
    at its time. No other slice may then start inside such a slice at the same time.
    """
    layout, step_ids, is_step = _read(bundle, window, tracks)
    starts, ends = layout.starts_ns, layout.ends_ns
    alone = np.zeros(len(starts), bool)
    if binds_by_time:
        alone[layout.launchers] = alone[layout.launched] = alone[ends == NEVER] = True

    step_lanes = _step_lanes(layout, step_ids, is_step)
    del step_ids
    inner_lanes = lanes.nested(
        layout.tracks.astype(np.int64) << 32 | step_lanes, starts, ends, alone
    )
    firsts, codes = distinct(inner_lanes, step_lanes, layout.tracks)
    found, lane, previous = [], 0, None
    for base in layout.tracks[firsts].tolist():
        lane, previous = lane + 1 if base == previous else 0, base
        found.append(tracks.index(replace(tracks.all[base], lane=lane)))
    return replace(layout, tracks=np.array(found, np.int32)[codes])


def _read(bundle: Bundle, window: Window, tracks: Tracks) -> tuple[Layout, np.ndarray, np.ndarray]:
    """The layout without lanes, each slice's step id, and whether each is itself a step."""
    places, starts, ends, step_ids, is_step = [], [], [], [], []
    calls, claims = [], []
    count = 0
    for table, source in SLICES.items():
        columns = columns_among(table, [*_LINKS, *THREAD.keys, *source.columns])
        for rows in batches(bundle, table, columns, window):
            own_starts, own_ends = times_of(table, rows)
            places.append(tracks.of_rows(rows, source.places))
            starts.append(own_starts)
            ends.append(own_ends)
            step_ids.append(integers(rows, "step_id"))
            is_step.append(np.full(rows.num_rows, TABLES[table].holds_steps))
            numbers = np.arange(count, count := count + rows.num_rows)
            if source.launches:
                correlations = integers(rows, "correlation_id")
                calls.append(_Launches(numbers, places[-1], own_starts, correlations))
            if TABLES[table].is_device_work:
                claims.append(_claims(rows, numbers, tracks))
    launchers, launched, bare = _match(_together(calls), _together(claims), window, count)
    added = len(bare.slices)
    layout = Layout(
        joined([*places, bare.threads], np.int32),
        joined([*starts, bare.times_ns]),
        joined([*ends, bare.times_ns]),
        launchers,
        launched,
        added,
    )
    return (
        layout,
        joined([*step_ids, np.full(added, NULL)]),
        joined([*is_step, np.zeros(added, bool)], bool),
    )


def _claims(rows: pa.Table, numbers: np.ndarray, tracks: Tracks) -> _Launches:
    """The launches that these rows of device work say they came from."""
    has_launch = integers(rows, "launch_ns") != NULL
    rows = rows.filter(has_launch)
    return _Launches(
        numbers[has_launch],
        tracks.of_rows(rows, (THREAD,)),
        integers(rows, "launch_ns"),
        integers(rows, "correlation_id"),
    )


def _together(parts: list[_Launches]) -> _Launches:
    columns = (field.name for field in fields(_Launches))
    return _Launches(
        *(joined((getattr(part, name) for part in parts), np.int32) for name in columns)
    )


def _match(
    calls: _Launches, claims: _Launches, window: Window, first_free: int
) -> tuple[np.ndarray, np.ndarray, _Launches]:
    """The two slices of each flow, and the instants that stand in for calls without a row."""
    both = _together([calls, claims])
    # Calls come first, so a combination's first row is its call if it has one.
    firsts, codes = distinct(both.correlations, both.threads, both.times_ns)
    has_call = firsts < len(calls.slices)
    is_bare = ~has_call & window.holds(both.times_ns[firsts], both.times_ns[firsts])
    bare = firsts[is_bare]
    launchers = np.where(has_call, both.slices[firsts], -1).astype(np.int64)
    launchers[is_bare] = first_free + np.arange(len(bare))
    of_claims = launchers[codes[len(calls.slices) :]]
    stand_ins = _Launches(
        launchers[is_bare], both.threads[bare], both.times_ns[bare], both.correlations[bare]
    )
    return of_claims[of_claims >= 0], claims.slices[of_claims >= 0], stand_ins


def _step_lanes(layout: Layout, step_ids: np.ndarray, is_step: np.ndarray) -> np.ndarray:
    """Each slice's lane. Concurrent steps of a thread get a lane each, with their own slices."""
    steps = np.flatnonzero(is_step)
    own = lanes.side_by_side(layout.tracks[steps], layout.starts_ns[steps], layout.ends_ns[steps])
    result = np.zeros(len(step_ids), np.int32)
    moved = (own > 0) & (step_ids[steps] != NULL)
    if moved.any():
        found = np.asarray(pc.index_in(step_ids, pa.array(step_ids[steps[moved]])).fill_null(-1))
        follows = (found >= 0) & (layout.tracks == layout.tracks[steps[moved]][found])
        result[follows] = own[moved][found[follows]]
    result[steps] = own
    return result


def slice_batches(bundle: Bundle, window: Window, layout: Layout) -> Iterator[SliceBatch]:
    """Reads the tables again, for the names and arguments of the slices in `layout`."""
    count = 0
    for table in SLICES:
        columns = columns_among(table, ["name", *arguments_of(table)])
        attributes = SliceAttributes(bundle, table) if table in OWNER_COLUMNS else None
        for rows in batches(bundle, table, columns, window):
            numbers = slice(count, count := count + rows.num_rows)
            if not np.array_equal(integers(rows, "start_ns"), layout.starts_ns[numbers]):
                raise _changed()
            arguments = _arguments(table, rows)
            for key, values in attributes.of(rows).items() if attributes else ():
                arguments["attribute_" * (key in columns) + key] = values
            yield SliceBatch(table, numbers, _names(table, rows), arguments)
    total = len(layout.tracks)
    if count + layout.bare_launches != total:
        raise _changed()
    for first in range(count, total, _LAUNCH_BATCH_ROWS):
        last = min(first + _LAUNCH_BATCH_ROWS, total)
        yield SliceBatch(LAUNCHES, slice(first, last), constant("launch", last - first), {})


def _changed() -> AcoError:
    return AcoError("the session's tables changed during the export", "Export it again.")


def _names(table: str, rows: pa.Table) -> pa.Array:
    default_name = SLICES[table].default_name
    if "name" not in rows.column_names:
        return constant(default_name, rows.num_rows)
    names = rows["name"].chunk(0)
    if not names.null_count:
        return names
    values = pa.concat_arrays([names.dictionary, pa.array([default_name])])
    return pa.DictionaryArray.from_arrays(names.indices.fill_null(len(values) - 1), values)


def _arguments(table: str, rows: pa.Table) -> dict[str, pa.Array]:
    arguments = {}
    for name in arguments_of(table):
        values = rows[name].chunk(0)
        if values.type == pa.bool_():
            # A flag is worth showing only where it is set.
            values = pc.if_else(values, values, None)
        if values.null_count < len(values):
            arguments[name] = values
    return arguments
