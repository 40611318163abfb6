"""The timeline of a session, ready for the writer of any export format."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.grouped import Grouped
from aco.arrays.integers import NULL, integers, with_columns
from aco.errors import AcoError
from aco.present.timeline.attributes import OWNER_COLUMNS, attributes_by_id, last_values
from aco.present.timeline.columns import NEVER, names_of
from aco.present.timeline.counters import Samples, samples_of
from aco.present.timeline.flows import LAUNCH_COLUMNS, FlowEnds, Flows
from aco.present.timeline.layout import Layout
from aco.present.timeline.rows import TimeRange, extent_of, starts_in, times_of
from aco.present.timeline.sources import COUNTERS, SLICES, arguments_of, columns_among
from aco.present.timeline.stretches import Schedule, Source, Stretch
from aco.present.timeline.tracks import Numbering, Track, Tracks
from aco.present.timeline.window import Window, window_of
from aco.present.words.units import duration
from aco.store.bundle import Bundle
from aco.store.conform import constant
from aco.store.progress import Progress
from aco.store.schema import TABLES

LAUNCHES = "launches"
# Roughly the share of the work that is done once the tables have been surveyed.
_SURVEYED = 0.15


@dataclass(frozen=True)
class SliceBatch:
    """Slices of one table that have consecutive numbers in their part."""

    category: str
    numbers: slice
    names: pa.Array
    arguments: dict[str, pa.Array]
    # Rows of the attributes table, in order of slice, and the slice of each.
    attributes: tuple[pa.Table, Grouped] | None = None


@dataclass(frozen=True)
class Part:
    """The slices that start in one stretch of time. Each array has an entry for each."""

    # The tracks that no earlier part has used, in display order.
    new_tracks: list[Track]
    batches: list[SliceBatch]
    tracks: np.ndarray
    starts_ns: np.ndarray
    ends_ns: np.ndarray
    # By start, with each slice before those inside it.
    order: np.ndarray
    flows: FlowEnds


class Timeline:
    """Making it surveys the session's times. `parts` and `samples` then read the rest."""

    def __init__(self, bundle: Bundle, window: Window, progress: Progress) -> None:
        self._bundle, self._window, self._progress = bundle, window, progress
        self.tracks, self.numbering = Tracks(), Numbering()
        self.flows, self._schedule = Flows(window, self.tracks), Schedule(bundle)
        self._attributes, self._sources = attributes_by_id(bundle), list[Source]()
        self._counter_tracks: set[int] = set()
        # The slices that have been given out, and all the counters' samples.
        self.slice_count = self.sample_count = 0
        # By table: the rows that were left out for lack of a valid time or value.
        self.unplaced: Counter[str] = Counter()
        bounds = [*self._survey_slices(), *self._survey_samples()]
        self._total = self._schedule.count + self.sample_count
        bounds += self.flows.survey(self._schedule)
        for attributes in self._attributes.values():
            attributes.survey(self._schedule)
        # The first and last times that are exported.
        self.is_empty = not bounds
        self.first_ns, self.last_ns = min(bounds, default=0), max(bounds, default=0)

    def _survey_slices(self) -> Iterator[int]:
        for table, drawing in SLICES.items():
            wanted = ["name", *LAUNCH_COLUMNS, *drawing.columns, *arguments_of(table)]
            times = partial(starts_in, self._window, table)
            source = Source(
                table, columns_among(table, wanted), times, TABLES[table].is_device_work
            )
            self._sources.append(source)
            wanted = ["start_ns", "end_ns", OWNER_COLUMNS.get(table, "")]
            if drawing.launches and self._window.start_ns > -NEVER:
                wanted += LAUNCH_COLUMNS
            for rows, times_ns in self._schedule.survey(source, columns_among(table, wanted)):
                if table in OWNER_COLUMNS:
                    self._attributes[OWNER_COLUMNS[table]].note(rows, times_ns)
                if drawing.launches:
                    self.flows.note_calls(rows, times_ns)
                starts, ends = times_of(table, rows)
                self.unplaced[table] += int(((starts == NULL) | (starts > ends)).sum())
                if (is_drawn := times_ns != NULL).any():
                    yield int(starts.min(where=is_drawn, initial=NEVER))
                    yield int(
                        (starts if drawing.is_open else ends).max(where=is_drawn, initial=NULL)
                    )

    def _survey_samples(self) -> Iterator[int]:
        tables = dict.fromkeys(table for table, _ in COUNTERS if table not in SLICES)
        self.unplaced.update(extent_of(self._bundle, tables).unplaced)
        for samples in samples_of(self._bundle, self._window, self.tracks):
            self.sample_count += len(samples.values)
            self.unplaced[samples.table] += samples.unplaced
            self._counter_tracks.update(np.unique(samples.tracks).tolist())
            if len(samples.values):
                yield from (int(samples.times_ns.min()), int(samples.times_ns.max()))

    def parts(self, binds_by_time: bool) -> Iterator[Part]:
        """There is at least one, and the first also has the counters' tracks.

        `binds_by_time` is for a format that ties a flow or an open step to the last slice that
        starts at its time. No other slice may then start inside such a slice at the same time.
        """
        layout = Layout(self.tracks)
        for stretch in self._schedule.stretches():
            part = self._part(stretch, layout, binds_by_time)
            for batch in part.batches[-1:]:
                self._report(batch.category, self.slice_count)
            self.slice_count += len(part.order)
            yield part

    def _part(self, stretch: Stretch, layout: Layout, binds_by_time: bool) -> Part:
        for attributes in self._attributes.values():
            attributes.advance(stretch)
        read = [(own.table, rows) for own in self._sources for rows in stretch.batches[own]]
        flows, bare = self.flows.join(stretch, read)
        batches, columns, count = [], [], 0
        for table, rows in read:
            batches.append(self._batch(table, rows, slice(count, count := count + rows.num_rows)))
            bases = self.tracks.of_rows(rows, SLICES[table].places)
            is_step = np.full(rows.num_rows, TABLES[table].holds_steps)
            columns.append((bases, *times_of(table, rows), integers(rows, "step_id"), is_step))
        if added := len(bare.threads):
            numbers = slice(count, count + added)
            batches.append(SliceBatch(LAUNCHES, numbers, constant("launch", added), {}))
        no_step = np.full(added, NULL), np.zeros(added, bool)
        columns.append((bare.threads, bare.times_ns, bare.times_ns, *no_step))
        bases, starts, ends, step_ids, is_step = map(np.concatenate, zip(*columns, strict=True))
        alone = np.zeros(len(starts), bool)
        if binds_by_time:
            alone[flows.slices] = alone[ends == NEVER] = True
        tracks, order, new = layout.place(bases, starts, ends, step_ids, is_step, alone)
        new, self._counter_tracks = [*new, *sorted(self._counter_tracks)], set()
        new_tracks = self.numbering.add([self.tracks.all[index] for index in new])
        return Part(new_tracks, batches, tracks, starts, ends, order, flows)

    def _batch(self, table: str, rows: pa.Table, numbers: slice) -> SliceBatch:
        attributes = None
        if table in OWNER_COLUMNS:
            found, owners = self._attributes[OWNER_COLUMNS[table]].of(rows)
            if found.num_rows:
                keys = found["key"]
                is_taken = pc.is_in(keys, pa.array(["name", *arguments_of(table)]))
                keys = pc.if_else(
                    is_taken, pc.binary_join_element_wise("attribute_", keys, ""), keys
                )
                attributes = last_values(with_columns(found, key=keys), owners)
        names = names_of(rows, SLICES[table].default_name)
        return SliceBatch(table, numbers, names, _arguments(table, rows), attributes)

    def samples(self) -> Iterator[Samples]:
        done = self.slice_count
        for samples in samples_of(self._bundle, self._window, self.tracks):
            self._report(samples.table, done)
            done += len(samples.values)
            if len(samples.values):
                yield samples

    def _report(self, table: str, done: int) -> None:
        share = min(done / max(self._total, 1), 1)
        self._progress(f"writing {table}", _SURVEYED + (1 - _SURVEYED) * share)


def _arguments(table: str, rows: pa.Table) -> dict[str, pa.Array]:
    arguments = {}
    for name in arguments_of(table):
        if name in rows.column_names:
            values = rows[name].chunk(0)
            if values.type == pa.bool_():
                # A flag is worth showing only where it is set.
                values = pc.if_else(values, values, None) if values.true_count else values[:0]
            if values.null_count < len(values):
                arguments[name] = values
    return arguments


def build_timeline(
    bundle: Bundle, from_ns: int | None, to_ns: int | None, progress: Progress
) -> Timeline:
    progress("placing slices", 0)
    if from_ns is None and to_ns is None:
        if (timeline := Timeline(bundle, Window(-NEVER, NEVER), progress)).is_empty:
            raise _no_timeline(bundle, extent_of(bundle))
        return timeline
    extent = extent_of(bundle)
    if extent.first_ns is None or extent.last_ns is None:
        raise _no_timeline(bundle, extent)
    stated_ns = bundle.metadata.start_ns
    start_ns = extent.first_ns if stated_ns is None else min(stated_ns, extent.first_ns)
    timeline = Timeline(bundle, window_of(start_ns, extent.last_ns, from_ns, to_ns), progress)
    if timeline.is_empty:
        first, last = (duration(time - start_ns) for time in (extent.first_ns, extent.last_ns))
        raise AcoError(
            "nothing was recorded in that window",
            f"Widen it: the session's events run from {first} to {last}.",
        )
    return timeline


def _no_timeline(bundle: Bundle, extent: TimeRange) -> AcoError:
    problem = f"{bundle.path} has no timeline"
    if bundle.table("statistics", ["calls"]).num_rows:
        return AcoError(
            f"{problem}: it holds only statistics",
            "Import the profiler's trace file as well, or see the totals with `aco show`.",
        )
    if set(extent.unplaced) == {"gpu_events"}:
        return AcoError(
            f"{problem}: its telemetry has no timestamps",
            "Log it with timestamps, as `nvidia-smi --query-gpu=timestamp,...` does.",
        )
    return AcoError(f"{problem}: it holds no timed events", "See what it has with `aco show`.")
