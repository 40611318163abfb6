"""The trace and span ids of exported steps and spans.

A step has the same ids in every session that holds it, so a back end can tell a repeat.
"""

from dataclasses import dataclass
from hashlib import blake2b
from zlib import crc32

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, integers, stable_order
from aco.arrays.trees import roots
from aco.present.timeline.attributes import Needs, places_in
from aco.present.timeline.columns import joined, used_texts
from aco.store.metadata import Metadata

_TRACEPARENT = r"^[0-9a-f]{2}-(?P<trace>[0-9a-f]{32})-(?P<span>[0-9a-f]{16})-"
# SplitMix64's constants.
_ODD = np.array([0x9E3779B97F4A7C15, 0xBF58476D1CE4E5B9, 0x94D049BB133111EB], np.uint64)


@dataclass(frozen=True)
class Ids:
    """Each is 64 bits in a signed integer. A parent of 0 is none."""

    trace_high: np.ndarray
    trace_low: np.ndarray
    own: np.ndarray
    parent: np.ndarray


class IdMaker:
    """Give it the steps and then the spans of each stretch. It keeps what later ones need."""

    def __init__(self, metadata: Metadata) -> None:
        self._host, self._session = map(_seed, (metadata.labels.get("host"), metadata.id))
        # When spans need the ids of their step, and those without a step the root of their parent.
        self.of_steps, self.of_parents = Needs(), Needs()
        # By step id: the halves of its trace's id, and its own.
        self._steps = np.empty((4, 0), np.int64)
        # By the id of a span without a step: that of the outermost span around it.
        self._roots = np.empty((2, 0), np.int64)

    def note_spans(self, rows: pa.Table, times_ns: np.ndarray) -> None:
        step_ids = integers(rows, "step_id")
        self.of_steps.note(step_ids, times_ns)
        if rows["step_id"].null_count:
            self.of_parents.note(
                np.where(step_ids == NULL, integers(rows, "parent_id"), NULL), times_ns
            )

    def advance(self, start_ns: int, spans: list[pa.Table]) -> None:
        self._steps = self._steps[:, self.of_steps.last_ns(self._steps[0]) >= start_ns]
        known = self._roots[:, self.of_parents.last_ns(self._roots[0]) >= start_ns]
        stepless = [rows.filter(integers(rows, "step_id") == NULL) for rows in spans]
        added = [joined(integers(own, key) for own in stepless) for key in ("span_id", "parent_id")]
        ids, parents = _by_id(np.hstack([known, added]))
        is_root = (parents == NULL) | (parents == ids)
        found = roots(np.where(is_root, -1, places_in(ids, parents)))
        # A parent that is not exported still names the trace.
        self._roots = np.array([ids, np.where(is_root, ids, parents)[found]])

    def steps(self, rows: pa.Table, names: pa.Array, callers: list[pa.Array]) -> Ids:
        """A step joins the trace of the first of its `callers` that is a valid `traceparent`."""
        texts, codes = used_texts(names)
        of_names = np.array([*map(crc32, texts.cast(pa.binary()).to_pylist())], np.int64)[codes]
        seed = _hash(self._host, *(integers(rows, key) for key in ("pid", "tid", "start_ns")))
        found = np.array([_hash(seed, 1), _hash(seed, 2), np.zeros_like(seed)])
        for caller in reversed(callers):
            places, parsed = _parsed(caller)
            found[:, places] = parsed
        own, step_ids = _hash(seed, 3, of_names), integers(rows, "step_id")
        added = np.array([step_ids, *found[:2], own])[:, step_ids != NULL]
        self._steps = _by_id(np.hstack([added, self._steps]))
        return Ids(found[0], found[1], own, found[2])

    def spans(self, rows: pa.Table) -> Ids:
        step_ids, own, parents = (
            integers(rows, key) for key in ("step_id", "span_id", "parent_id")
        )
        places = places_in(self._steps[0], step_ids)
        high, low, of_step = np.pad(self._steps[1:], [(0, 0), (0, 1)])[:, places]
        seeds = np.where(places < 0, self._session, of_step)
        if len(apart := np.flatnonzero(places < 0)):
            # These share a trace with the others of their step, or else of their outermost span.
            outermost = np.append(self._roots[1], 0)[places_in(self._roots[0], own[apart])]
            shared = np.where(step_ids[apart] == NULL, outermost, step_ids[apart])
            high[apart], low[apart] = (_hash(self._session, shared, half) for half in (1, 2))
        parents = np.where(parents == NULL, of_step, _hash(seeds, parents))
        return Ids(high, low, _hash(seeds, own), parents)


def _by_id(columns: np.ndarray) -> np.ndarray:
    return columns[:, stable_order(columns[0])]


def _parsed(traceparents: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """The rows that name a span, and for each the halves of its trace's id and its own."""
    found = pc.extract_regex(traceparents, _TRACEPARENT)
    rows, found = np.flatnonzero(np.asarray(found.is_valid())), found.drop_null()
    digits = "".join(pc.binary_join_element_wise(*found.flatten(), "").to_pylist())
    ids = np.frombuffer(bytes.fromhex(digits), ">i8").reshape(-1, 3).T
    is_valid = ids[:2].any(axis=0) & (ids[2] != 0)
    return rows[is_valid], ids[:, is_valid]


def _seed(text: str | None) -> int:
    return int.from_bytes(blake2b(ascii(text).encode(), digest_size=8).digest(), signed=True)


def _hash(seed: np.ndarray | int, *parts: np.ndarray | int) -> np.ndarray:
    """Never 0, which is no valid id."""
    state = np.array(seed, np.int64, ndmin=1).view(np.uint64)
    for part in parts:
        state = state + np.atleast_1d(np.asarray(part, np.int64)).view(np.uint64) * _ODD[0]
        for shift, factor in ((30, _ODD[1]), (27, _ODD[2])):
            state ^= state >> np.uint64(shift)
            state *= factor
        state ^= state >> np.uint64(31)
    return np.asarray(np.maximum(state, np.uint64(1)).view(np.int64))
