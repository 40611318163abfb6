"""What the report's timeline says of single steps and spans: their attributes, and a step's id."""

from collections.abc import Collection

import numpy as np

from aco.arrays.ids import IdSet
from aco.arrays.integers import NULL, integers
from aco.present.timeline.attributes import OWNER_COLUMNS
from aco.present.web.blocks import Detail
from aco.present.words import units
from aco.store.attributes import Value, span_attributes, step_attributes
from aco.store.bundle import Bundle
from aco.store.schema import TABLES

_LONGEST_TEXT = 600


class SliceDetails:
    """The page has links to the `linked` steps, and the stacks of the `sampled` ones."""

    def __init__(self, bundle: Bundle, linked: Collection[int], sampled: Collection[int]) -> None:
        self._bundle = bundle
        steps, spans = IdSet(), IdSet()
        for piece in bundle.pieces("attributes", ["step_id", "span_id"]):
            span_ids = integers(piece, "span_id")
            steps.add(integers(piece, "step_id")[span_ids == NULL])
            spans.add(span_ids)
        self._of_spans = {Detail.ATTRIBUTES: spans}
        self._of_steps = {
            Detail.ATTRIBUTES: steps,
            Detail.SAMPLED: IdSet([np.fromiter(sampled, np.int64)]),
            Detail.LINKED: IdSet([np.fromiter(linked, np.int64)]),
        }

    def reasons(self, table: str, ids: np.ndarray) -> np.ndarray:
        """The `Detail` of each of these rows of a table."""
        found = np.zeros(len(ids), np.int8)
        if table in OWNER_COLUMNS:
            owners = self._of_steps if TABLES[table].holds_steps else self._of_spans
            for detail, known in owners.items():
                found[known.holds(ids)] |= detail.value
        return found

    def texts(self, ids: np.ndarray, are_steps: bool) -> list[str]:
        """The attributes of each of these steps or spans."""
        found = (step_attributes if are_steps else span_attributes)(self._bundle, ids)
        texts = (
            " · ".join(f"{key}={_as_typed(one)}" for key, one in found[owner].items())
            for owner in ids.tolist()
        )
        return [units.printable(units.shortened(text, _LONGEST_TEXT)) for text in texts]


def _as_typed(value: Value) -> str:
    """A value as `--where` takes it, so that the timeline's search finds the same text."""
    return str(value).lower() if isinstance(value, bool) else str(value)
