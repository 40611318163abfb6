"""The report's flame graph, packed for assets/flame.js, which draws it."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.frames import Owner, owner_of
from aco.analyze.code.profile import largest
from aco.analyze.code.samples import Role, SampleRows, Samples, read_samples
from aco.analyze.code.stacks import Stacks, rows_of
from aco.analyze.like_steps import SLOW_RATIO, STEP_COLUMNS, read_like_steps
from aco.arrays.columns import durations_ns, in_phase, totals_by_name
from aco.arrays.integers import NULL, integers
from aco.present.web.rendering import packed
from aco.present.words import units
from aco.present.words.frames import step_title
from aco.store.attributes import step_attributes
from aco.store.bundle import Bundle

_MOST_STACKS, _MOST_STEPS, _MOST_NAMES = 10_000, 3000, 12
# Of a deeper stack, this many frames are kept from the outside and from the inside.
_OUTER_FRAMES, _INNER_FRAMES = 40, 80
_LONGEST_TEXT = 300
# The length of a step that has not ended.
_OPEN = 2**62
# These stand for the stacks, and for the frames of a stack, that there is no room for.
_RARE_STACKS, _MIDDLE_FRAMES = -1, -2


@dataclass(frozen=True)
class PackedFlame:
    # From `packed`.
    data: str
    # The steps that it can be narrowed to.
    step_ids: set[int]
    # What was left out.
    notes: list[str]


def pack_flame(bundle: Bundle, listed: Collection[int]) -> PackedFlame | None:
    """Returns None if the session has no samples. The `listed` steps are offered in its menu."""
    if not (samples := read_samples(bundle)):
        return None
    steps = in_phase(
        bundle.table("steps", ["name", "start_ns", "end_ns", "phase", *STEP_COLUMNS]), "timed"
    )
    own = samples.rows[(samples.rows.roles == Role.STEP) & (samples.rows.step_ids != NULL)]
    choices = _choices(bundle, samples, steps)
    step_ids, step_labels = _single_steps(bundle, steps, own, listed)
    own = own[rows_of(step_ids, own.step_ids) >= 0]

    weights = sum(samples.profile(rows).times_ns.sum(axis=0) for _, rows in choices.values())
    weights = weights + samples.profile(own).times_ns.sum(axis=0)
    weights[own.stacks[np.isin(own.step_ids, [*listed])]] += weights.max(initial=0)
    kept = largest(weights, _MOST_STACKS)
    if not kept:
        return None
    # A stack that is left out gets the number after the last.
    numbers = np.full(len(samples.stacks), len(kept))
    numbers[kept] = np.arange(len(kept))
    document = {
        **_stacks(samples.stacks, kept),
        "choices": [
            {"key": key, "label": units.printable(label), **_summed(rows, numbers)}
            for key, (label, rows) in choices.items()
        ],
        "steps": {
            "ids": [*map(str, step_ids.tolist())],
            "labels": step_labels,
            "listed": int(np.isin(step_ids, [*listed]).sum()),
        },
        "ofSteps": _summed(own, numbers, step=rows_of(step_ids, own.step_ids)),
    }
    notes = []
    if len(step_ids) == _MOST_STEPS:
        notes.append(f"It can be narrowed to each of the {_MOST_STEPS:,} longest steps.")
    if len(samples.sums):
        notes.append(
            "A rolling session keeps the samples of single steps only for slow and open ones."
        )
    return PackedFlame(packed(document), set(step_ids.tolist()), notes)


def _choices(
    bundle: Bundle, samples: Samples, steps: pa.Table
) -> dict[str, tuple[str, SampleRows]]:
    """The sets of samples that the menu offers, by their key in an address."""
    whole = samples.counted(), samples.awaited()
    everything = SampleRows(
        *map(np.concatenate, zip(*(vars(own).values() for own in whole), strict=True))
    )
    choices = {
        "all": ("All steps" if (everything.roles == Role.STEP).any() else "All threads", everything)
    }
    ids, is_slow = integers(steps, "step_id"), read_like_steps(bundle, steps).is_slow
    label = f"Slow steps: the {is_slow.sum():,} that took over {SLOW_RATIO:g} times the usual"
    choices["slow"] = label, samples.of_steps(ids[is_slow])
    if is_slow.any() and not len(samples.sums):
        choices["usual"] = "Usual steps", samples.of_steps(ids[~is_slow])
    named = bundle.table("rollups", ["name"]) if len(samples.sums) else steps
    names = [own.name for own in totals_by_name([steps])] + named["name"].unique().to_pylist()
    names = list(dict.fromkeys(filter(None, names)))
    for name in names[:_MOST_NAMES] if len(names) > 1 else ():
        if len(samples.sums):
            rows = samples.sums_of(name)
        else:
            rows = samples.of_steps(integers(steps.filter(pc.field("name") == name), "step_id"))
        choices[f"name:{len(choices)}"] = f"Steps named {units.shortened(name, 80)}", rows
    return {key: choice for key, choice in choices.items() if len(choice[1])}


def _single_steps(
    bundle: Bundle, steps: pa.Table, rows: SampleRows, listed: Collection[int]
) -> tuple[np.ndarray, list[str]]:
    """The ids and labels of the `listed` steps and the longest, among those that have samples."""
    unended = bundle.table("open_steps", ["name", "step_id"])
    ids = np.append(integers(unended, "step_id"), integers(steps, "step_id"))
    lengths = np.append(np.full(unended.num_rows, _OPEN), durations_ns(steps))
    known = np.flatnonzero(rows_of(rows.step_ids, ids) >= 0)
    known = known[np.lexsort((-lengths[known], ~np.isin(ids[known], [*listed])))][:_MOST_STEPS]
    names = pa.chunked_array([*unended["name"].chunks, *steps["name"].chunks], steps["name"].type)
    attributes = step_attributes(bundle, ids[known])
    labels = [
        units.printable(step_title(name, attributes[step_id]))
        + (", still open" if length == _OPEN else f", {units.duration(length)}")
        for name, step_id, length in zip(
            names.take(known).to_pylist(), ids[known].tolist(), lengths[known].tolist(), strict=True
        )
    ]
    return ids[known], labels


def _summed(rows: SampleRows, numbers: np.ndarray, **keys: np.ndarray) -> dict[str, list[int]]:
    """The time of each stack and state, and of each value of any further `keys`, as columns."""
    keys |= {"stack": numbers[rows.stacks], "state": rows.states}
    sums = pa.table(keys | {"ns": rows.times_ns}).group_by(list(keys)).aggregate([("ns", "sum")])
    return dict(sums.rename_columns({"ns_sum": "ns"}).to_pydict())


def _stacks(stacks: Stacks, kept: list[int]) -> dict[str, Any]:
    """Each stack as numbers of frames, outermost first, and each frame's function and line."""
    lists = []
    for index in kept:
        own = stacks.frames[stacks.bounds[index] : stacks.bounds[index + 1]][::-1].tolist()
        if len(own) > _OUTER_FRAMES + _INNER_FRAMES:
            own[_OUTER_FRAMES:-_INNER_FRAMES] = [_MIDDLE_FRAMES]
        lists.append(own)
    numbers = {_RARE_STACKS: 0, _MIDDLE_FRAMES: 1}
    lists = [[numbers.setdefault(own, len(numbers)) for own in frames] for frames in lists]
    functions = {("(rare stacks)", ""): 0, ("(frames left out)", ""): 1}
    frames: list[tuple[int, int | None]] = [(0, None), (1, None)]
    for frame in map(stacks.frame, list(numbers)[2:]):
        frames.append(
            (functions.setdefault((frame.function, frame.file), len(functions)), frame.line)
        )
    described = [
        [
            *(units.printable(text[-_LONGEST_TEXT:]) for text in own),
            owner_of(own[1]) >= Owner.PACKAGE,
        ]
        for own in functions
    ]
    return {"functions": described, "frames": frames, "stacks": [*lists, [0]]}
