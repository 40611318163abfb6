"""The lengths of the sequences in each forward pass, where a server's annotation states them."""

import re
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from aco.arrays.columns import by_text
from aco.arrays.integers import integers
from aco.arrays.nesting import Nesting
from aco.store.attributes import attribute_numbers, attribute_rows
from aco.store.bundle import Bundle

_PLACE = ["rank", "pid", "start_ns", "end_ns"]
# The attributes of an imported engine step, in the order of `Lengths`.
_ATTRIBUTES = ["tokens", "context_tokens", "query_pairs", "query_key_pairs"]
# An annotation stays a span if it lies inside another, or was recorded live.
_SUMS = r"\(sq(\d{1,15})sk(\d{1,15})sqsq(\d{1,15})sqsk(\d{1,15})\)"
_DETAILED = re.compile(rf"execute_(?:\d+_)?context_\d+{_SUMS}_generation_\d+{_SUMS}")


class Lengths(NamedTuple):
    """Sums over the sequences of one pass. A query is a new token, and a key is any token."""

    queries: int
    keys: int
    # The sums of queries times queries, and of queries times keys.
    query_pairs: int
    pairs: int


class PassLengths:
    def __init__(self, bundle: Bundle) -> None:
        steps = bundle.table("steps", ["step_id", *_PLACE])
        attributes, step_ids = attribute_rows(bundle, _ATTRIBUTES), integers(steps, "step_id")
        sums = np.array([attribute_numbers(attributes, key, step_ids) for key in _ATTRIBUTES]).T
        is_stated = ((sums > 0) & (sums < 2**53)).all(axis=1)
        self.lengths = [Lengths(*own) for own in sums[is_stated].astype(np.int64).tolist()]
        passes = [steps.select(_PLACE).filter(is_stated)]
        for piece in bundle.pieces("spans", ["name", *_PLACE]):
            spans = piece.filter(by_text(piece, "name", lambda name: bool(_DETAILED.match(name))))
            passes.append(spans.select(_PLACE))
            for name in spans["name"].to_pylist():
                prompts, others = np.array(_DETAILED.findall(name)[0], np.int64).reshape(2, 4)
                self.lengths.append(Lengths(*(prompts + others).tolist()))
        *lanes, starts, ends = (integers(pa.concat_tables(passes), key) for key in _PLACE)
        self._nesting = Nesting(lanes, starts, ends)

    def places_of(self, operators: pa.Table) -> np.ndarray:
        """The index in `lengths` of the pass around each operator, or -1."""
        *lanes, starts, _ = (integers(operators, key) for key in _PLACE)
        return self._nesting.innermost(lanes, starts)
