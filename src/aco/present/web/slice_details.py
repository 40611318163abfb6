"""What the report's timeline says of single steps and spans: their attributes, and a step's id."""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np

from aco.arrays.integers import NULL, integers
from aco.present.words import units
from aco.store.attributes import Value, span_attributes, step_attributes
from aco.store.bundle import Bundle

_LONGEST_TEXT = 600


@dataclass(frozen=True)
class SliceDetails:
    # By slice: its attributes as text, and its id if it is a step.
    texts: dict[int, str]
    step_ids: dict[int, int]
    # How many slices have attributes that there was no room for.
    left_out: int


def slice_details(
    bundle: Bundle,
    ids: np.ndarray,
    is_step: np.ndarray,
    lengths_ns: np.ndarray,
    linked: Collection[int],
    sampled: np.ndarray,
    room: int,
) -> SliceDetails:
    """Describe the `linked` steps, and the longest of the slices that have attributes or samples.

    The page has links to the `linked` steps, and the stacks of the `sampled` ones.
    """
    owners = bundle.table("attributes", ["step_id", "span_id"])
    span_ids = integers(owners, "span_id")
    known = np.flatnonzero(ids != NULL)
    ids, is_step = ids[known], is_step[known]
    of_steps = np.isin(ids, integers(owners, "step_id")[span_ids == NULL])
    has_attributes = np.where(is_step, of_steps, np.isin(ids, span_ids))
    is_linked = is_step & np.isin(ids, [*linked])
    wanted = np.flatnonzero(is_linked | has_attributes | (is_step & np.isin(ids, sampled)))
    order = np.lexsort((-lengths_ns[known[wanted]], ~is_linked[wanted]))
    kept = wanted[order[: max(room, int(is_linked.sum()))]]

    steps, spans = kept[is_step[kept]], kept[~is_step[kept]]
    texts = {}
    for own, read in ((steps, step_attributes), (spans, span_attributes)):
        found = read(bundle, ids[own])
        for number, owner in zip(known[own].tolist(), ids[own].tolist(), strict=True):
            text = " · ".join(f"{key}={_as_typed(one)}" for key, one in found[owner].items())
            texts[number] = units.printable(units.shortened(text, _LONGEST_TEXT))
    step_ids = dict(zip(known[steps].tolist(), ids[steps].tolist(), strict=True))
    return SliceDetails(texts, step_ids, int(has_attributes.sum() - has_attributes[kept].sum()))


def _as_typed(value: Value) -> str:
    """A value as `--where` takes it, so that the timeline's search finds the same text."""
    return str(value).lower() if isinstance(value, bool) else str(value)
