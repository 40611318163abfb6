"""Finds the operator calls whose cost is known, computing each distinct signature's cost once."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa

from aco.analyze.device_time.host import ThreadKey
from aco.analyze.twin.graphs import Graphs
from aco.analyze.twin.paged_costs import PAGED
from aco.analyze.twin.pass_lengths import PassLengths
from aco.analyze.twin.tensors import Cost, cost_or_reason
from aco.analyze.twin.torch_calls import Call
from aco.analyze.twin.torch_costs import torch_formula
from aco.arrays.columns import THREAD, by_text, threads_of
from aco.arrays.integers import groups, integers
from aco.arrays.nesting import outermost_first
from aco.store.bundle import Bundle

_ARGUMENTS = ("input_shapes", "input_types", "input_strides", "input_values")
_SIGNATURE = ("name", "op_type", *_ARGUMENTS, "output_shapes")
# The calls of a thread are an array with these rows.
_ROW, _CODE, _START, _END, _IS_NODE = range(5)


@dataclass(frozen=True)
class Signature:
    """An operator with particular arguments, and the cost of one such call."""

    name: str
    op_type: str | None
    # The name of its steps, for a node under `aco run`.
    case: str | None
    input_shapes: str | None
    cost: Cost
    # Set for a product, whose layout can make it several times as slow.
    input_strides: str | None = None


class Calls:
    """A session's outermost calls with a known cost. An outer call's cost includes the inner ones.

    `codes` has each call's index in `signatures`, and `rows` its row of `operators`.
    """

    def __init__(self, bundle: Bundle, graphs: Graphs) -> None:
        self._bundle, self._graphs = bundle, graphs
        self._codes: dict[Signature, int] = {}
        self._seen: dict[tuple[Any, ...], int] = {}
        # Why the cost is unknown, by the operator's name or the node's type.
        self.reasons: dict[str, str] = {}
        by_thread: defaultdict[ThreadKey, list[np.ndarray]] = defaultdict(list)
        for thread, columns in self._read(bundle):
            by_thread[thread].append(columns)
        self._threads = {key: _outermost(np.hstack(own)) for key, own in by_thread.items()}
        self.signatures = list(self._codes)
        threads = [np.zeros((5, 0), np.int64), *self._threads.values()]
        self.codes = np.concatenate([own[_CODE] for own in threads])
        self.rows = np.concatenate([own[_ROW] for own in threads])

    def of_kernels(self, kernels: pa.Table, rows: np.ndarray, moments_ns: np.ndarray) -> np.ndarray:
        """The index of the call that launched each kernel, or -1.

        `rows` has each kernel's innermost operator, and `moments_ns` the time of its launch.
        """
        if not self._threads:
            return np.full(kernels.num_rows, -1)
        call_at = np.full(max(self.rows.max(), rows.max()) + 2, -1, np.int32)
        call_at[self.rows] = np.arange(len(self.rows))
        found: np.ndarray = call_at[rows]
        inner = np.flatnonzero((found < 0) & (rows >= 0))
        asked = groups(*(column[inner] for column in threads_of(kernels))) if len(inner) else {}
        first = 0
        for thread, own in self._threads.items():
            if thread in asked:
                moments = moments_ns[members := inner[asked[thread]]]
                places = np.searchsorted(own[_START], moments, side="right") - 1
                is_inside = (places >= 0) & (moments <= own[_END][places])
                found[members[is_inside]] = first + places[is_inside]
            first += own.shape[1]
        return found

    def _read(self, bundle: Bundle) -> Iterator[tuple[ThreadKey, np.ndarray]]:
        shapes = (piece["input_shapes"] for piece in bundle.pieces("operators", ["input_shapes"]))
        if all(column.null_count == len(column) for column in shapes):
            return
        first_row = 0
        for piece in bundle.pieces("operators", [*_SIGNATURE, "start_ns", "end_ns", *THREAD]):
            is_node = by_text(piece, "op_type", bool)
            rows = np.flatnonzero(is_node | by_text(piece, "name", _has_formula))
            if len(rows):
                chosen = piece.take(rows).combine_chunks()
                codes = self._signature_codes(chosen)
                times = [integers(chosen, column) for column in ("start_ns", "end_ns")]
                columns = np.array([first_row + rows, codes, *times, is_node[rows]])
                for thread, own in groups(*threads_of(chosen)).items():
                    if len(own := own[codes[own] >= 0]):
                        yield thread, columns.take(own, axis=1)
            first_row += piece.num_rows

    @cached_property
    def _passes(self) -> PassLengths:
        return PassLengths(self._bundle)

    def _signature_codes(self, rows: pa.Table) -> np.ndarray:
        """The code of each row's signature, or -1 if its cost is unknown."""
        keys = rows["pid"].chunk(0).fill_null(-1).dictionary_encode().indices.to_numpy()
        passes = np.full(rows.num_rows, -1)
        if (is_paged := by_text(rows, "name", PAGED.__contains__)).any():
            passes[is_paged] = self._passes.places_of(rows.filter(is_paged))
        keys = keys.astype(np.int64) * (passes.max() + 2) + passes + 1
        for column in _SIGNATURE:
            texts = rows[column].chunk(0)
            if (int(keys.max()) + 1) * (len(texts.dictionary) + 1) >= 2**62:
                keys = np.unique(keys, return_inverse=True)[1]
            keys = keys * (len(texts.dictionary) + 1) + texts.indices.fill_null(-1).to_numpy() + 1
        inverse = pa.array(keys).dictionary_encode().indices.to_numpy()
        examples = np.zeros(inverse.max() + 1, np.int64)
        examples[inverse] = np.arange(len(inverse))
        distinct = rows.select([*_SIGNATURE, "pid"]).take(examples)
        plain = [
            column.cast(pa.string()) if name != "pid" else column
            for name, column in zip(distinct.column_names, distinct.columns, strict=True)
        ]
        found = pa.table(plain, distinct.column_names).to_pylist()
        for row, place in zip(found, passes[examples].tolist(), strict=True):
            row["lengths"] = None if place < 0 else self._passes.lengths[place]
        return np.asarray(np.array([self._code(row) for row in found])[inverse])

    def _code(self, row: Mapping[str, Any]) -> int:
        key = tuple(row.values())
        if key not in self._seen:
            cost = cost_or_reason(self._graphs.executed_cost if row["op_type"] else _torch, row)
            if isinstance(cost, str):
                self.reasons[row["op_type"] or row["name"]], self._seen[key] = cost, -1
            else:
                case = self._graphs.case_of.get(row["pid"])
                strides = row["input_strides"] if cost.flops else None
                signature = Signature(
                    row["name"], row["op_type"], case, row["input_shapes"], cost, strides
                )
                self._seen[key] = self._codes.setdefault(signature, len(self._codes))
        return self._seen[key]


def _outermost(calls: np.ndarray) -> np.ndarray:
    """Sort one thread's calls by start, and drop those that lie inside another."""
    if not (np.diff(calls[_START]) > 0).all():
        calls = calls.take(
            outermost_first(np.arange(calls.shape[1]), calls[_START], calls[_END]), axis=1
        )
    is_outer = np.append(True, calls[_END, 1:] > np.maximum.accumulate(calls[_END])[:-1])
    # Nodes do not nest, though in whole microseconds they can seem to.
    return calls.compress(is_outer | (calls[_IS_NODE] == 1), axis=1)


def _has_formula(name: str) -> bool:
    return torch_formula(name) is not None


def _torch(row: Mapping[str, Any]) -> Cost:
    formula = torch_formula(row["name"])
    assert formula
    shapes, types, strides, values = (row[column] for column in _ARGUMENTS)
    return formula(Call(shapes, types, strides, values, row["lengths"]))
