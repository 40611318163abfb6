"""The report's timeline, packed for assets/tracks.js, which draws it."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import groups, integers
from aco.present.timeline.columns import joined
from aco.present.timeline.sources import SLICES
from aco.present.web.blocks import Blocks, Detail, Merged, Merger, Slices, ranked_details
from aco.present.web.charts import BLUE, GREY, ORANGE, PALETTE, RED
from aco.present.web.counter_tracks import CounterTrack, read_counter_tracks
from aco.present.web.depths import Stacker
from aco.present.web.lanes import Lane, TableSlices, choose_lanes
from aco.present.web.rendering import packed
from aco.present.web.slice_details import SliceDetails
from aco.present.words import units
from aco.store.bundle import Bundle
from aco.store.table_spec import Colour

MOST_BLOCKS = 250_000
_MOST_DEPTH, _MOST_NAMES, _NAME_LENGTH, _FULL_NAME_LENGTH = 48, 8191, 160, 2000
# Concurrent steps lie one below another, and a server has hundreds.
_MOST_ROWS = 512
# Several shades of a colour tell neighbouring slices apart.
_SHADES: dict[Colour, tuple[str, ...]] = {
    "blue": (BLUE,),
    "light blue": ("#84aaee", "#a1bef2", "#6b98ea"),
    "cyan": (PALETTE[5],),
    "green": ("#6fc7ae", "#8fd4c0", "#52b99c"),
    "orange": ("#efae62", "#f3c188", "#eb9f46"),
    "purple": ("#b79ae8", "#c8b2ee", "#a785e1"),
    "red": (RED,),
    "grey": (GREY,),
    "slate": ("#aab2bf", "#bfc5cf", "#99a2b1"),
}
_OS_COLOURS = {"blocked": GREY, "run_queue": RED}

# A name as it is shown, and its colour.
Look = tuple[str, str]


class _Step(NamedTuple):
    start_ns: int
    end_ns: int
    step_id: int | None


@dataclass(frozen=True)
class PackedTimeline:
    # From `packed`. Its times count from `origin_ns`.
    data: str
    origin_ns: int
    slices: int
    blocks: int
    # What was merged or left out.
    notes: list[str]


def pack_timeline(
    bundle: Bundle,
    kernel_looks: Mapping[str, Look],
    focus: Sequence[tuple[int, int]] = (),
    budget: int = MOST_BLOCKS,
    linked: Collection[int] = (),
    sampled: Collection[int] = (),
) -> PackedTimeline | None:
    """Packs the session's slices into at most `budget` blocks, by merging the shortest.

    Slices in the intervals of `focus` are not merged, as far as there is room, and earlier
    intervals come first. An address can name the `linked` steps by id, and the report has the
    stacks of the `sampled` ones. Returns None if the session has nothing to draw.
    """
    typical = _typical_step(bundle)
    wanted = [*focus[:1], *([typical[:2]] if typical else []), *focus[1:]]
    if typical and typical.step_id is not None:
        linked = [*linked, typical.step_id]
    tables = [TableSlices(bundle, table, linked) for table in SLICES]
    lanes, left_out = choose_lanes(tables)
    counters, more_counters = read_counter_tracks(bundle)
    if not (bounds := _bounds(lanes, counters)):
        return None
    first_ns, last_ns = min(bounds), max(bounds)
    incident, stated_ns = bundle.metadata.incident, bundle.metadata.start_ns
    origin_ns = first_ns if stated_ns is None else min(stated_ns, first_ns)
    if incident:
        last_ns = max(last_ns, incident.time_ns)
    if any(lane.drawn.is_open for lane in lanes):
        last_ns = max(last_ns, bundle.metadata.end_ns or last_ns, *(end for _, end in focus))

    names = [(own.table, name) for own in tables for name in own.names]
    details = SliceDetails(bundle, linked, sampled)
    # Of a block's longest slices, the one with the rarest name that the page keeps names it.
    heaviest = np.argsort(-joined((own.weights for own in tables), float), kind="stable")
    by_rank = np.roll(heaviest, -min(_MOST_NAMES, len(heaviest)))
    ranks, weights, with_attributes = np.argsort(by_rank), np.zeros(len(names)), 0
    in_focus = [(from_ns - origin_ns, to_ns - origin_ns) for from_ns, to_ns in wanted]
    merger = Merger(len(lanes) * _MOST_ROWS, budget, in_focus)
    for own in _in_rows(tables, lanes, details, last_ns, left_out):
        weights += np.bincount(own.names, own.lengths + 1, len(names))
        with_attributes += int(np.count_nonzero(own.details & Detail.ATTRIBUTES.value))
        starts, ends = own.starts - origin_ns, own.ends - origin_ns
        merger.add(replace(own, starts=starts, ends=ends, names=ranks[own.names]))
    merged = merger.finish()
    numbers, looks, unnamed = _choose_names(weights, names, kernel_looks)
    blocks = replace(merged.blocks, names=numbers[by_rank[merged.blocks.names]])
    steps = _add_details(blocks, lanes, details, looks)

    step = typical or _Step(first_ns, last_ns, None)
    document = {
        "from": first_ns - origin_ns,
        "to": max(last_ns, first_ns + 100) - origin_ns,
        "step": [step.start_ns - origin_ns, step.end_ns - origin_ns, str(step.step_id)],
        "flags": [(incident.time_ns - origin_ns, "incident")] if incident else [],
        # For each entry: its name, its colour, and a kernel's full name or a slice's attributes.
        **dict(zip(("names", "colours", "details"), zip(*looks, strict=True), strict=True)),
        # The id of the step that an entry stands for, as text, since JavaScript would round it.
        "steps": steps,
        "tracks": _tracks(lanes, blocks) + [_counter_track(own, origin_ns) for own in counters],
    }
    notes = list(_notes(merged, +left_out, unnamed))
    if undescribed := with_attributes - np.count_nonzero(blocks.details & Detail.ATTRIBUTES.value):
        notes.append(f"Short steps and spans whose attributes are left out: {undescribed:,}.")
    if more_counters:
        notes.append(f"Counters left out: {more_counters:,}.")
    return PackedTimeline(packed(document), origin_ns, int(blocks.counts.sum()), len(blocks), notes)


def _bounds(lanes: list[Lane], counters: list[CounterTrack]) -> list[int]:
    """The first and last time of each track. Telemetry alone makes no timeline, and widens none."""
    bounds = [int(own.times_ns[at]) for own in counters if not own.is_charted for at in (0, -1)]
    return bounds + [time_ns for lane in lanes for time_ns in (lane.first_ns, lane.last_ns)]


def _in_rows(
    tables: list[TableSlices],
    lanes: list[Lane],
    details: SliceDetails,
    last_ns: int,
    left_out: Counter[str],
) -> Iterator[Slices]:
    """The slices, in batches that are sorted by row and start. Names count through all tables."""
    limits = [_MOST_ROWS if lane.holds_steps else _MOST_DEPTH for lane in lanes]
    left_out.update({f"more than {most} deep": 0 for most in limits})
    stackers, first_name = [Stacker() for _ in lanes], 0
    for table in tables:
        numbers = {lane.track: n for n, lane in enumerate(lanes) if lane.table == table.table}
        for own in table.in_order(numbers):
            if SLICES[table.table].is_open:
                own = replace(own, ends=np.maximum(own.starts, last_ns))
            kept, rows = [], []
            for (number,), members in groups(own.lanes).items():
                stacker, most = stackers[number], limits[number]
                order, depths = stacker.sort_by_depth(own.starts[members], own.ends[members])
                count = int(np.searchsorted(depths, most))
                left_out[f"more than {most} deep"] += len(order) - count
                kept.append(members[order[:count]])
                rows.append(number * _MOST_ROWS + depths[:count])
            own = own[joined(kept)]
            reasons = details.reasons(table.table, own.ids)
            yield Slices(
                joined(rows), own.starts, own.ends, own.names + first_name, own.ids, reasons
            )
        first_name += len(table.weights)


def _add_details(
    blocks: Blocks, lanes: list[Lane], details: SliceDetails, looks: list[tuple[str, str, str]]
) -> dict[int, str]:
    """Gives each block with details an entry of its own in `looks`. Returns the steps' ids."""
    ranked, step_ids = ranked_details(blocks), {}
    is_step = np.array([lane.holds_steps for lane in lanes], bool)[
        blocks.rows[ranked] // _MOST_ROWS
    ]
    for are_steps in (True, False):
        own = ranked[is_step == are_steps]
        for block, text in zip(
            own.tolist(), details.texts(blocks.ids[own], are_steps), strict=True
        ):
            label, colour, _ = looks[blocks.names[block]]
            blocks.names[block] = len(looks)
            if are_steps:
                step_ids[len(looks)] = str(blocks.ids[block])
            looks.append((label, colour, text))
    return step_ids


def _choose_names(
    weights: np.ndarray, names: list[tuple[str, str]], kernel_looks: Mapping[str, Look]
) -> tuple[np.ndarray, list[tuple[str, str, str]], int]:
    """Keeps the names with the most time, and numbers them from 1. All others get the number 0.

    Returns each name's number; the label, colour and full name of each number, where a full name
    that is the label is empty; and how many names were left out.
    """
    used = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    kept = used[:_MOST_NAMES]
    numbers = np.zeros(len(names), np.int64)
    numbers[kept] = np.arange(1, len(kept) + 1)
    looks = [("(name left out)", GREY, "")]
    for table, name in (names[code] for code in kept):
        shades = _SHADES[SLICES[table].colour]
        label, colour = name, shades[zlib.crc32(name.encode()) % len(shades)]
        if table == "kernels":
            label, colour = kernel_looks.get(name, (name, GREY))
        elif table == "os_events":
            colour = _OS_COLOURS.get(name, ORANGE)
        label, full_name = label[:_NAME_LENGTH], name[:_FULL_NAME_LENGTH]
        looks.append((units.printable(label), colour, units.printable(full_name) * (label != name)))
    return numbers, looks, len(used) - len(kept)


def _typical_step(bundle: Bundle) -> _Step | None:
    """The median step, including its device work.

    It is chosen among the steps whose kernels were traced, if there are any.
    """
    columns = ["start_ns", "end_ns", "device_end_ns", "phase", "step_id"]
    is_traced = (pc.field("phase") == "profiled") | pc.field("device_end_ns").is_valid()
    has_traced = any(own.filter(is_traced) for own in bundle.pieces("steps", columns[2:4]))

    def candidates() -> Iterator[tuple[pa.Table, np.ndarray, np.ndarray]]:
        for piece in bundle.pieces("steps", columns):
            own = piece.filter(is_traced) if has_traced else piece
            ends = np.maximum(integers(own, "end_ns"), integers(own, "device_end_ns"))
            yield own, integers(own, "start_ns"), ends

    lengths = joined(ends - starts for _, starts, ends in candidates())
    row = int(np.argsort(lengths)[len(lengths) // 2]) if len(lengths) else 0
    for own, starts, ends in candidates():
        if row < own.num_rows:
            return _Step(int(starts[row]), int(ends[row]), own["step_id"][row].as_py())
        row -= own.num_rows
    return None


def _tracks(lanes: list[Lane], blocks: Blocks) -> list[dict[str, Any]]:
    tracks: list[dict[str, Any]] = [
        {"group": lane.track.group.name, "label": lane.label, "rows": []} for lane in lanes
    ]
    for (row,), own in groups(blocks.rows).items():
        starts, ends = blocks.starts[own], blocks.ends[own]
        columns = {
            "gaps": starts - np.append(0, ends[:-1]),
            "lengths": ends - starts,
            "idle": ends - starts - blocks.busy_ns[own],
            "counts": blocks.counts[own],
            "names": blocks.names[own],
        }
        tracks[row // _MOST_ROWS]["rows"].append(
            {key: own.tolist() for key, own in columns.items()}
        )
    return tracks


def _counter_track(counter: CounterTrack, origin_ns: int) -> dict[str, Any]:
    lows, highs = (
        [float(f"{one:.5g}") for one in own.tolist()] for own in (counter.lows, counter.highs)
    )
    return {
        "group": f"{counter.track.group.name}, counters",
        "label": units.printable(counter.track.name[:_NAME_LENGTH]),
        "rows": [],
        "counter": {
            "table": counter.table,
            "times": (counter.times_ns - origin_ns).tolist(),
            "lows": lows,
            "highs": highs,
        },
    }


def _notes(merged: Merged, left_out: Counter[str], unnamed: int) -> Iterator[str]:
    if merged.cell_ns:
        counts = merged.blocks.counts[merged.blocks.counts > 1]
        yield (
            f"To keep this page small, {counts.sum():,} slices shorter than "
            f"{units.duration(merged.cell_ns)} are merged with their neighbours into "
            f"{len(counts):,} blocks."
        )
        if merged.whole:
            yield (
                "Steps that keep every slice, among the slowest and the median one: "
                f"{merged.whole}."
            )
    for why, count in left_out.items():
        yield f"Slices left out, {why}: {count:,}."
    if unnamed:
        yield f"Rare names left out: {unnamed:,}."
