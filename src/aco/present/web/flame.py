"""The report's flame graph, packed for assets/flame.js, which draws it."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from aco.analyze.code.frames import Owner, owner_of
from aco.analyze.code.profile import largest
from aco.analyze.code.samples import Role, SampleRows, Samples, read_samples
from aco.analyze.code.stacks import Stacks, rows_of
from aco.analyze.like_steps import SLOW_RATIO, read_like_steps
from aco.analyze.step_rows import StepRows, read_step_rows
from aco.arrays.columns import sums
from aco.arrays.ids import IdSet
from aco.arrays.integers import NULL, integers, with_columns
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
    steps, rows = read_step_rows(bundle), samples.rows
    is_own = (rows.roles == Role.STEP) & (rows.step_ids != NULL)
    choices = _choices(bundle, samples, steps)
    step_ids, step_labels = _single_steps(bundle, steps, IdSet([rows.step_ids[is_own]]), listed)
    own = samples.of_steps(step_ids)

    count = len(samples.stacks)
    weights = sum(np.bincount(one["stack"], one["ns"], count) for _, one in choices.values())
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
            {"key": key, "label": units.printable(label), **_summed(times, numbers)}
            for key, (label, times) in choices.items()
        ],
        "steps": {
            "ids": [*map(str, step_ids.tolist())],
            "labels": step_labels,
            "listed": int(np.isin(step_ids, [*listed]).sum()),
        },
        "ofSteps": _summed(_times([own], step=rows_of(step_ids, own.step_ids)), numbers),
    }
    notes = []
    if len(step_ids) == _MOST_STEPS:
        notes.append(f"It can be narrowed to each of the {_MOST_STEPS:,} longest steps.")
    if len(samples.sums):
        notes.append(
            "A rolling session keeps the samples of single steps only for slow and open ones."
        )
    return PackedFlame(packed(document), set(step_ids.tolist()), notes)


def _choices(bundle: Bundle, samples: Samples, steps: StepRows) -> dict[str, tuple[str, pa.Table]]:
    """The label and `_times` of each set of samples in the menu, by its key in an address."""
    whole = samples.counted(), samples.awaited()
    has_steps = any((own.roles == Role.STEP).any() for own in whole)
    choices = {"all": ("All steps" if has_steps else "All threads", _times(whole))}
    del whole

    def of_steps(rows: np.ndarray) -> pa.Table:
        return _times([samples.of_steps(steps.ids[rows])])

    is_slow = read_like_steps(bundle, steps).is_slow
    label = f"Slow steps: the {is_slow.sum():,} that took over {SLOW_RATIO:g} times the usual"
    # There may be few of them, and their rows' lengths tell more of each than the weights do.
    slow = samples.of_steps(steps.ids[is_slow])
    choices["slow"] = label, _times([replace(slow, times_ns=slow.lengths)])
    if is_slow.any() and not len(samples.sums):
        choices["usual"] = "Usual steps", of_steps(~is_slow)
    totals = zip(
        (-sums(steps.names.codes, steps.lengths, steps.names.count)).tolist(),
        steps.name_texts,
        steps.names.counts,
        strict=True,
    )
    names = [name for _, name in sorted((ns, name) for ns, name, count in totals if name and count)]
    if len(samples.sums):
        names += bundle.table("rollups", ["name"])["name"].unique().to_pylist()
    names = list(dict.fromkeys(filter(None, names)))
    for name in names[:_MOST_NAMES] if len(names) > 1 else ():
        times = (
            _times([samples.sums_of(name)]) if len(samples.sums) else of_steps(steps.named(name))
        )
        choices[f"name:{len(choices)}"] = f"Steps named {units.shortened(name, 80)}", times
    return {key: choice for key, choice in choices.items() if len(choice[1])}


def _single_steps(
    bundle: Bundle, steps: StepRows, sampled: IdSet, listed: Collection[int]
) -> tuple[np.ndarray, list[str]]:
    """The ids and labels of the `listed` steps and the longest, among those that are `sampled`."""
    unended, rows = (
        bundle.table("open_steps", ["name", "step_id"]),
        np.flatnonzero(sampled.holds(steps.ids)),
    )
    ids = np.append(integers(unended, "step_id"), steps.ids_of(rows))
    lengths = np.append(np.full(unended.num_rows, _OPEN), steps.lengths[rows])
    known = np.flatnonzero(sampled.holds(ids))
    known = known[np.lexsort((-lengths[known], ~np.isin(ids[known], [*listed])))][:_MOST_STEPS]
    ended = steps.table["name"].take(rows).cast(unended["name"].type)
    names = pa.chunked_array([*unended["name"].chunks, *ended.chunks], ended.type)
    attributes = step_attributes(bundle, ids[known])
    labels = [
        units.printable(step_title(name, attributes[step_id]))
        + (", still open" if length == _OPEN else f", {units.duration(length)}")
        for name, step_id, length in zip(
            names.take(known).to_pylist(), ids[known].tolist(), lengths[known].tolist(), strict=True
        )
    ]
    return ids[known], labels


def _times(parts: Iterable[SampleRows], **keys: np.ndarray) -> pa.Table:
    """The time of each stack and state, and of each value of any further `keys`."""
    columns = (
        keys | {"stack": own.stacks, "state": own.states, "ns": own.times_ns} for own in parts
    )
    return _added_up(pa.concat_tables(map(pa.table, columns)))


def _summed(times: pa.Table, numbers: np.ndarray) -> dict[str, list[int]]:
    """The result of `_times` as columns, with each stack's number in its place."""
    return dict(_added_up(with_columns(times, stack=numbers[times["stack"]])).to_pydict())


def _added_up(times: pa.Table) -> pa.Table:
    by_keys = times.group_by(times.column_names[:-1], use_threads=False)
    return by_keys.aggregate([("ns", "sum")]).rename_columns({"ns_sum": "ns"})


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
