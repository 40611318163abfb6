"""An ONNX graph, original or optimised, from its table of nodes."""

import json
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

import pyarrow as pa

from aco.analyze.fingerprints import fingerprint
from aco.analyze.fingerprints.identify import weight_of
from aco.store.node_names import distinct_names

# The id of the If, Loop or Scan that holds a node, and the attribute with that subgraph. Both are
# None in the main graph.
Scope = tuple[int | None, str | None]
LayerPath = tuple[str, ...]

CPU_PROVIDER = "CPUExecutionProvider"
_SEPARATOR = re.compile(r"[/_]|$")


@dataclass(frozen=True)
class Node:
    id: int
    scope: Scope
    # `name` is as in the file, where it can be empty or repeated. `label` is unique.
    name: str
    label: str
    op_type: str
    inputs: list[str]
    outputs: list[str]
    attributes: dict[str, Any]
    layer: LayerPath
    compiled_into: str | None


def family_of(op_type: str) -> str:
    return fingerprint(op_type, op_type, CPU_PROVIDER).family


def only_moves_data(op_type: str) -> bool:
    return family_of(op_type) in ("shape", "copy")


def name_scope(name: str) -> LayerPath:
    """The layer that a node's name implies. Exporters join module names with slashes or dots."""
    return tuple(filter(None, name.split("/" if "/" in name else ".")))[:-1]


class OnnxGraph:
    def __init__(self, table: pa.Table) -> None:
        rows = table.sort_by("node_id").to_pylist()
        labels = distinct_names([(row["name"] or "", row["op_type"]) for row in rows])
        self.nodes = [_node(row, label) for row, label in zip(rows, labels, strict=True)]
        self._makers = {
            (node.scope, tensor): node.id
            for node in self.nodes
            for tensor in node.outputs
            if tensor
        }
        self._named = defaultdict(list)
        self.producers: list[list[int]] = []
        self.consumers: list[list[int]] = [[] for _ in self.nodes]
        # The nodes that depend only on weights, and so are computed before any inference.
        self.constants: set[int] = set()
        for node, row in zip(self.nodes, rows, strict=True):
            self._named[node.name].append(node.id)
            makers = [self.visible_maker(node.scope, tensor) for tensor in node.inputs]
            self.producers.append(list(dict.fromkeys(id_ for id_ in makers if id_ is not None)))
            for producer in self.producers[-1]:
                self.consumers[producer].append(node.id)
            weights = json.loads(row["weights"] or "null") or [None] * len(makers)
            if family_of(node.op_type) not in ("random", "control") and all(
                weight or not tensor or maker in self.constants
                for tensor, maker, weight in zip(node.inputs, makers, weights, strict=True)
            ):
                self.constants.add(node.id)

    def maker(self, scope: Scope, tensor: str) -> int | None:
        """The node in this scope that outputs the tensor."""
        return self._makers.get((scope, tensor))

    def visible_maker(self, scope: Scope, tensor: str) -> int | None:
        """The node that outputs the tensor, in this scope or one around it."""
        while (found := self.maker(scope, tensor)) is None and scope[0] is not None:
            scope = self.nodes[scope[0]].scope
        return found

    def named(self, name: str) -> list[int]:
        return self._named.get(name, []) if name else []

    def namesake(self, name: str) -> int | None:
        """The node whose name, or whose output's name, is the longest prefix of `name`."""
        for cut in reversed([match.start() for match in _SEPARATOR.finditer(name)]):
            if len(found := self.named(name[:cut])) == 1:
                return found[0]
            if (maker := self.maker((None, None), name[:cut])) is not None:
                return maker
        return None

    def layer_around(self, node_ids: list[int]) -> LayerPath:
        """The innermost layer that contains all these nodes."""
        levels = zip(*(self.nodes[node_id].layer for node_id in node_ids), strict=False)
        return tuple(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))

    def heaviest(self, node_ids: list[int], op_type: str | None) -> list[int]:
        """The members to charge for a fused node: those of its type, or else the heaviest."""

        def weight(node_id: int) -> tuple[bool, int]:
            kind = self.nodes[node_id].op_type
            return kind == op_type, weight_of(family_of(kind))

        most = max(map(weight, node_ids), default=None)
        return [node_id for node_id in node_ids if weight(node_id) == most]


def _node(row: dict[str, Any], label: str) -> Node:
    return Node(
        id=row["node_id"],
        scope=(row["parent_node_id"], row["subgraph"]),
        name=row["name"] or "",
        label=label,
        op_type=row["op_type"],
        inputs=row["inputs"],
        outputs=row["outputs"],
        attributes=json.loads(row["attributes"] or "{}"),
        layer=tuple(row["module"].split("/")) if row["module"] else name_scope(row["name"] or ""),
        compiled_into=row.get("compiled_into"),
    )
