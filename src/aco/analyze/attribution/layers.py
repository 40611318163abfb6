"""The module or span that each kernel was launched in, and the tree of costs."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.labels import NONE, Labels, picked, rows_of, sums_by
from aco.analyze.attribution.onnx_graph import LayerPath
from aco.analyze.attribution.results import Layer, OperatorCost
from aco.analyze.attribution.span_pieces import spans_around
from aco.arrays.columns import THREAD, NameTotal, sums, threads_of
from aco.arrays.integers import NULL, groups, integers
from aco.arrays.nesting import Nesting
from aco.arrays.trees import depths, roots
from aco.store.bundle import Bundle

_LISTED_LAYERS = 1000
# Recursion can nest spans without end. What lies deeper counts as this level's own.
_DEEPEST = 64

# The count and time of kernels, by operator and kernel name.
_Costs = dict[str, dict[str, tuple[int, int]]]


class LayerTree:
    """Numbers the layers as they are met. A layer's number is larger than its parent's."""

    def __init__(self) -> None:
        self._numbers: dict[str, int] = {}
        self._parents: list[int] = []
        self._names: list[str] = []
        self.paths: list[str] = []

    def child(self, parent: int, name: str) -> int:
        """The number of the layer `name` inside `parent`. It is added if it is new."""
        path = name if parent == NONE else f"{self.paths[parent]}/{name}"
        if path not in self._numbers:
            self._numbers[path] = len(self.paths)
            self.paths.append(path)
            self._parents.append(parent)
            self._names.append(name)
        return self._numbers[path]

    def at(self, path: LayerPath) -> int:
        layer = NONE
        for name in path:
            layer = self.child(layer, name)
        return layer

    def of_nested(self, names: Labels, parents: np.ndarray) -> np.ndarray:
        """The layer of each row, given each row's name and the row of its parent."""
        layers = np.full(len(parents), NONE, np.int32)
        levels = depths(parents)
        for (level,), rows in sorted(groups(np.minimum(levels, _DEEPEST)).items()):
            if level == _DEEPEST:
                layers[rows] = layers[roots(np.where(levels < _DEEPEST, NONE, parents))[rows]]
            if not 0 <= level < _DEEPEST:
                continue
            outer = picked(layers, parents[rows])
            pairs = pa.array(outer.astype(np.int64) << 32 | names.codes[rows]).dictionary_encode()
            around = np.empty(len(pairs.dictionary), np.int64)
            around[pairs.indices.to_numpy()] = picked(names.codes, parents[rows])
            found = [
                self.child(pair >> 32, _own_name(names, pair & 0xFFFFFFFF, int(outer_name)))
                for pair, outer_name in zip(pairs.dictionary.to_pylist(), around, strict=True)
            ]
            layers[rows] = np.array(found)[pairs.indices.to_numpy()]
        return layers

    def costs(
        self,
        layers: np.ndarray,
        operators: Labels,
        kernels: Labels,
        own_ns: np.ndarray,
        flat: Iterable[NameTotal] = (),
        runtime_calls: Collection[str] = (),
    ) -> tuple[list[Layer], int, list[OperatorCost], list[OperatorCost]]:
        """As `costs_of_sums`, from the layer, operator, kernel and time of each row."""
        summed = sums_by(own_ns, layers, operators.codes, kernels.codes)
        return self.costs_of_sums(summed, operators.names, kernels.names, flat, runtime_calls)

    def costs_of_sums(
        self,
        summed: list[tuple[int, ...]],
        operators: list[str],
        kernels: list[str],
        flat: Iterable[NameTotal] = (),
        runtime_calls: Collection[str] = (),
    ) -> tuple[list[Layer], int, list[OperatorCost], list[OperatorCost]]:
        """Returns the largest layers, the count of all layers, and the totals by operator: of
        everything, and of what is outside those layers.

        Each of `summed` has a layer, the codes of an operator and a kernel, a count and a time.
        `flat` has more time for top-level layers, already added up by name.
        """
        of_flat = [
            (self.child(NONE, own.name), NONE, NONE, own.calls, own.total_ns) for own in flat
        ]
        layers, *codes, counts, times_ns = np.array([*summed, *of_flat], np.int64).reshape(-1, 5).T
        # The last entry of these arrays is for NONE.
        size, parents = len(self.paths) + 1, np.array([*self._parents, NONE])
        calls, own_times = sums(layers, counts, size), sums(layers, times_ns, size)
        times = own_times.copy()
        for _, rows in sorted(groups(depths(parents[:-1])).items(), reverse=True):
            np.add.at(calls, parents[rows], calls[rows])
            np.add.at(times, parents[rows], times[rows])
        used = np.flatnonzero(calls[:-1])
        listed = used[np.argsort(-times[used], kind="stable")[:_LISTED_LAYERS]]
        children = defaultdict(list)
        for layer in listed.tolist():
            children[self._parents[layer]].append(layer)
        # The work of a layer that is not listed goes to the nearest around it that is.
        parents[parents == NONE] = size - 1
        parents[listed] = parents[-1] = NONE
        holders = roots(parents)
        holders[holders == size - 1] = NONE
        is_named = _is_named(operators)[codes[0]] | _is_named(kernels)[codes[1]]
        named = np.array([holders[layers], *codes, counts, times_ns]).T[is_named]
        by_layer: defaultdict[int, _Costs] = defaultdict(lambda: defaultdict(dict))
        overall: _Costs = defaultdict(dict)
        for layer, operator, kernel, count, time_ns in named.tolist():
            name = "" if kernel == NONE else kernels[kernel]
            launcher = "" if operator == NONE else operators[operator]
            for costs in (by_layer[layer], overall):
                count_before, ns_before = costs[launcher].get(name, (0, 0))
                costs[launcher][name] = count_before + count, ns_before + time_ns
        overall.pop("", None)

        def inside(parent: int, depth: int) -> Iterator[Layer]:
            for layer in children[parent]:
                yield Layer(
                    path=self.paths[layer],
                    parent=None if parent == NONE else self.paths[parent],
                    name=self._names[layer],
                    depth=depth,
                    calls=int(calls[layer]),
                    total_ns=int(times[layer]),
                    own_ns=int(own_times[layer]),
                    operators=_operator_costs(by_layer[layer], runtime_calls),
                )
                yield from inside(layer, depth + 1)

        totals, outside = (_operator_costs(own, runtime_calls) for own in (overall, by_layer[NONE]))
        return list(inside(NONE, 0)), len(used), totals, outside


def _is_named(names: list[str]) -> np.ndarray:
    """For each code, and for NONE, whether it stands for any text."""
    return np.array([*map(bool, names), False])


def _own_name(names: Labels, code: int, outer: int) -> str:
    """A layer's name without its parent's. `aco.trace_modules` names spans by their whole path."""
    name = names.names[code]
    return name if outer == NONE else name.removeprefix(f"{names.names[outer]}.") or name


def _operator_costs(costs: _Costs, runtime_calls: Collection[str]) -> list[OperatorCost]:
    def largest(totals: Iterable[NameTotal]) -> list[NameTotal]:
        return sorted(totals, key=lambda total: (-total.total_ns, total.name))

    operators = [
        OperatorCost(
            name,
            calls=sum(count for count, _ in kernels.values()),
            total_ns=sum(time_ns for _, time_ns in kernels.values()),
            kernels=largest(NameTotal(key, *cost) for key, cost in kernels.items() if key),
            is_runtime_call=name in runtime_calls,
        )
        for name, kernels in costs.items()
    ]
    return sorted(operators, key=lambda operator: (-operator.total_ns, operator.name))


def nesting_of(rows: pa.Table) -> Nesting:
    return Nesting(threads_of(rows), integers(rows, "start_ns"), integers(rows, "end_ns"))


def layers_around(
    bundle: Bundle, table: str, tree: LayerTree, work: pa.Table, moments_ns: np.ndarray
) -> np.ndarray:
    """For each row of `work`, the innermost module or span on its thread at its moment."""
    rows = bundle.table(table, ["name", "start_ns", "end_ns", *THREAD])
    if rows.num_rows == 0:
        return np.full(work.num_rows, NONE, np.int32)
    nesting = nesting_of(rows)
    layers = tree.of_nested(Labels.of_column(rows["name"]), nesting.parents)
    return picked(layers, nesting.innermost(threads_of(work), moments_ns))


def layers_of_spans(bundle: Bundle, tree: LayerTree, span_ids: np.ndarray) -> np.ndarray:
    """The layer of each span id.

    Times would not do: asyncio tasks' spans interleave on a thread.
    """
    if not (span_ids != NULL).any():
        return np.full(len(span_ids), NONE, np.int32)
    spans = spans_around(bundle, span_ids)
    layers = tree.of_nested(Labels.of_column(spans["name"]), span_parents(spans))
    return picked(layers, rows_of(integers(spans, "span_id"), span_ids))


def span_parents(spans: pa.Table) -> np.ndarray:
    return rows_of(integers(spans, "span_id"), integers(spans, "parent_id"))
