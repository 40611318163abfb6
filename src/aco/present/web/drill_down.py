"""The attribution as one tree: layers, then their operators, then those operators' kernels.

The rows inside each row add up to it.
"""

import heapq
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import count

from aco.analyze.attribution.results import Attribution, OperatorCost
from aco.present.web.basis import Basis
from aco.present.words import units

_MOST_ROWS = 4000
# A browser's parser, and the template's recursion, go only so deep.
_MOST_DEPTH = 40
# The tree starts open along the layers that hold this share of the time.
_OPEN_SHARE = 0.5


@dataclass(eq=False)
class Branch:
    name: str
    kind: str
    calls: int | None
    ns: int
    # A layer's path.
    full_name: str = ""
    # The numbers, in `DrillDown.kernels`, of the kernels that a row without inner rows stands for.
    kernels: list[int] = field(default_factory=list)
    is_open: bool = False
    inner: list["Branch"] = field(default_factory=list)
    # What a top row's times, and those inside it, are divided by.
    basis: Basis = field(default_factory=Basis)


@dataclass(frozen=True)
class DrillDown:
    roots: list[Branch]
    # Each kernel's full name, and a fused node's members, for the filter.
    kernels: list[str]
    # Each case of a sweep is a top row, with the times of one of its own steps.
    is_by_case: bool


def drill_down(found: Attribution, labels: Mapping[str, str], basis: Basis) -> DrillDown | None:
    if not found.total_ns:
        return None
    numbers: dict[str, int] = {}

    def of_operator(cost: OperatorCost) -> Branch:
        kind = "runtime call" if cost.is_runtime_call else "operator" if cost.name else ""
        branch = Branch(cost.name or "launch not traced", kind, cost.calls, cost.total_ns)
        for own in cost.kernels:
            number = numbers.setdefault(own.name, len(numbers))
            label = labels.get(own.name, own.name)
            branch.inner.append(Branch(label, "kernel", own.calls, own.total_ns, kernels=[number]))
        return branch

    top = Branch("", "", None, found.total_ns)
    by_path: dict[str | None, Branch] = {}
    for layer in found.layers:
        is_open = layer.total_ns >= _OPEN_SHARE * found.total_ns and layer.total_ns > layer.own_ns
        branch = Branch(layer.name, "layer", layer.calls, layer.total_ns, layer.path, [], is_open)
        branch.inner += map(of_operator, layer.operators)
        by_path.get(layer.parent, top).inner.append(branch)
        by_path[layer.path] = branch
    outside = [*map(of_operator, found.outside_layers)]
    if found.layers and outside:
        calls, time_ns = sum(own.calls or 0 for own in outside), sum(own.ns for own in outside)
        outside = [Branch("outside these layers", "", calls, time_ns, inner=outside)]
    top.inner += outside
    if not any(root.inner and root.name != "launch not traced" for root in top.inner):
        return None
    for branch in (top, *by_path.values()):
        # Spans have time of their own, and no operator to show it.
        if branch.inner and (rest_ns := branch.ns - sum(own.ns for own in branch.inner)) > 0:
            name = "everything else" if branch is top else "its own time"
            branch.inner.append(Branch(name, "", None, rest_ns))
    _prune(top)
    cases = {own.name: own.inferences for own in found.graphs if len(found.graphs) > 1}
    for root in top.inner:
        root.basis = Basis(cases[root.name]) if cases.get(root.name) else basis
    is_by_case = any(root.basis is not basis for root in top.inner)
    members = {node.name: node.nodes for own in found.graphs for node in own.fused_nodes}
    kernels = [" ".join(dict.fromkeys([name, *members.get(name, [])])) for name in numbers]
    return DrillDown(top.inner, kernels, is_by_case)


def _prune(top: Branch) -> None:
    """Keep the rows with the most time, largest first. In each row, the rest share a last one."""
    order, kept = count(), 0
    waiting: list[tuple[int, int, int, Branch, Branch | None]] = [(0, next(order), 0, top, None)]
    dropped: dict[Branch, list[Branch]] = {}
    while waiting:
        _, _, depth, branch, parent = heapq.heappop(waiting)
        if parent and (kept > _MOST_ROWS or depth > _MOST_DEPTH):
            dropped.setdefault(parent, []).append(branch)
            continue
        kept += 1
        if parent:
            parent.inner.append(branch)
        for inner in branch.inner:
            heapq.heappush(waiting, (-inner.ns, next(order), depth + 1, inner, branch))
        branch.inner = []
    for parent, rows in dropped.items():
        calls, time_ns = sum(own.calls or 0 for own in rows), sum(own.ns for own in rows)
        kernels = sorted({number for own in rows for number in _kernels_in(own)})
        name = units.plural(len(rows), "smaller row")
        parent.inner.append(Branch(name, "", calls or None, time_ns, kernels=kernels))


def _kernels_in(branch: Branch) -> Iterator[int]:
    yield from branch.kernels
    for inner in branch.inner:
        yield from _kernels_in(inner)
