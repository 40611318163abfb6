"""The report's timeline, packed for assets/tracks.js, which draws it."""

import zlib
from collections import Counter
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pyarrow.compute as pc

from aco.arrays.integers import groups, integers
from aco.present.timeline.columns import joined
from aco.present.timeline.sources import SLICES
from aco.present.web.blocks import NAME_BITS, Blocks, SortedSlices, merge, sort_by_depth
from aco.present.web.charts import BLUE, GREY, ORANGE, PALETTE, RED
from aco.present.web.counter_tracks import CounterTrack, read_counter_tracks
from aco.present.web.lanes import Lane, read_lanes
from aco.present.web.rendering import packed
from aco.present.web.slice_details import slice_details
from aco.present.words import units
from aco.store.bundle import Bundle
from aco.store.table_spec import Colour

MOST_BLOCKS = 250_000
_MOST_DEPTH, _NAME_LENGTH, _FULL_NAME_LENGTH = 48, 160, 2000
# Concurrent steps lie one below another, and a server has hundreds.
_MOST_ROWS = 512
# One block in this many may have details of its own.
_BLOCKS_FOR_EACH_DETAIL = 25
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
    lanes, names, left_out = read_lanes(bundle, linked)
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

    rows, starts, ends, codes, ids = _in_rows(lanes, last_ns, left_out)
    codes, looks, unnamed = _choose_names(codes, ends - starts, names, kernel_looks)
    is_step = np.array([lane.holds_steps for lane in lanes], bool)[rows // _MOST_ROWS]
    room = budget // _BLOCKS_FOR_EACH_DETAIL
    details = slice_details(
        bundle, ids, is_step, ends - starts, linked, np.fromiter(sampled, np.int64), room
    )
    spared, whole = _spared(starts, ends, wanted, budget // 4)
    spared[[*details.texts]] = True
    blocks = merge(SortedSlices(rows, starts - origin_ns, ends - origin_ns, codes), budget, spared)
    # A slice with details gets an entry of its own in the list of names.
    steps = {}
    for number, text in details.texts.items():
        blocks.names[np.searchsorted(blocks.firsts, number)] = len(looks)
        if number in details.step_ids:
            steps[len(looks)] = str(details.step_ids[number])
        label, colour, _ = looks[codes[number]]
        looks.append((label, colour, text))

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
    notes = list(_notes(blocks, whole, +left_out, unnamed))
    if details.left_out:
        notes.append(f"Short steps and spans whose attributes are left out: {details.left_out:,}.")
    if more_counters:
        notes.append(f"Counters left out: {more_counters:,}.")
    return PackedTimeline(packed(document), origin_ns, len(starts), len(blocks.rows), notes)


def _bounds(lanes: list[Lane], counters: list[CounterTrack]) -> list[int]:
    """The first and last time of each track. Telemetry alone makes no timeline, and widens none."""
    bounds = [int(own.times_ns[at]) for own in counters if not own.is_charted for at in (0, -1)]
    for lane in lanes:
        first_ns = int(lane.starts_ns.min())
        bounds += [first_ns, int(lane.closed_at(first_ns).max())]
    return bounds


def _in_rows(lanes: list[Lane], last_ns: int, left_out: Counter[str]) -> list[np.ndarray]:
    """Each slice's row, start, end, name and id, sorted by row and start."""
    columns = []
    for number, lane in enumerate(lanes):
        ends, most = lane.closed_at(last_ns), _MOST_ROWS if lane.holds_steps else _MOST_DEPTH
        order, depths = sort_by_depth(lane.starts_ns, ends)
        order, depths = order[depths < most], depths[depths < most]
        left_out[f"more than {most} deep"] += len(ends) - len(order)
        own = lane.starts_ns[order], ends[order], lane.names[order], lane.ids[order]
        columns.append((number * _MOST_ROWS + depths, *own))
    return [joined(own[place] for own in columns) for place in range(5)]


def _choose_names(
    codes: np.ndarray,
    lengths: np.ndarray,
    names: list[tuple[str, str]],
    kernel_looks: Mapping[str, Look],
) -> tuple[np.ndarray, list[tuple[str, str, str]], int]:
    """Keeps the names with the most time, and numbers them from 1. All others get the number 0.

    Returns each slice's new number; the label, colour and full name of each number, where a full
    name that is the label is empty; and how many names were left out.
    """
    weights = np.bincount(codes, lengths + 1, len(names))
    used = np.argsort(-weights, kind="stable")[: np.count_nonzero(weights)]
    kept = used[: (1 << NAME_BITS) - 1]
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
    return numbers[codes], looks, len(used) - len(kept)


def _typical_step(bundle: Bundle) -> _Step | None:
    """The median step, including its device work.

    It is chosen among the steps whose kernels were traced, if there are any.
    """
    steps = bundle.table("steps", ["start_ns", "end_ns", "device_end_ns", "phase", "step_id"])
    traced = pc.or_kleene(pc.equal(steps["phase"], "profiled"), pc.is_valid(steps["device_end_ns"]))
    steps = steps.filter(traced) or steps
    if steps.num_rows == 0:
        return None
    starts = integers(steps, "start_ns")
    ends = np.maximum(integers(steps, "end_ns"), integers(steps, "device_end_ns"))
    middle = np.argsort(ends - starts)[len(starts) // 2]
    return _Step(int(starts[middle]), int(ends[middle]), steps["step_id"][middle].as_py())


def _spared(
    starts: np.ndarray, ends: np.ndarray, steps: Sequence[tuple[int, int]], room: int
) -> tuple[np.ndarray, int]:
    """Which slices to leave unmerged: those of the steps that fit. Also counts those steps."""
    spared, count = np.zeros(len(starts), bool), 0
    for from_ns, to_ns in steps:
        wider = spared | ((starts <= to_ns) & (ends >= from_ns))
        if wider.sum() <= room:
            spared, count = wider, count + 1
    return spared, count


def _tracks(lanes: list[Lane], blocks: Blocks) -> list[dict[str, Any]]:
    tracks: list[dict[str, Any]] = [
        {"group": lane.track.group.name, "label": lane.label, "rows": []} for lane in lanes
    ]
    for (row,), own in groups(blocks.rows).items():
        starts, ends = blocks.starts_ns[own], blocks.ends_ns[own]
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


def _notes(blocks: Blocks, whole: int, left_out: Counter[str], unnamed: int) -> Iterator[str]:
    if blocks.cell_ns:
        merged = blocks.counts[blocks.counts > 1]
        yield (
            f"To keep this page small, {merged.sum():,} slices shorter than "
            f"{units.duration(blocks.cell_ns)} are merged with their neighbours into "
            f"{len(merged):,} blocks."
        )
        if whole:
            yield f"Steps that keep every slice, among the slowest and the median one: {whole}."
    for why, count in left_out.items():
        yield f"Slices left out, {why}: {count:,}."
    if unnamed:
        yield f"Rare names left out: {unnamed:,}."
