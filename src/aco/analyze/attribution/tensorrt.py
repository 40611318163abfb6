"""Links the layers of trtexec's profile to the ONNX nodes that they were made of.

The profile has totals and no timeline, so the links come from names: the nodes that TensorRT lists
in a layer's metadata, or else those in the layer's own name.
"""

import json
import re
from collections import Counter
from dataclasses import dataclass, replace

import numpy as np

from aco.analyze.attribution.labels import Labels
from aco.analyze.attribution.layers import LayerTree
from aco.analyze.attribution.onnx_graph import LayerPath, OnnxGraph, name_scope
from aco.analyze.attribution.results import (
    Attribution,
    FusedNode,
    Graph,
    NodeCost,
    OperatorCost,
    Partition,
)
from aco.arrays.columns import NameTotal, listed_totals
from aco.store.bundle import Bundle
from aco.store.tensorrt_names import LayerName, parse_layer_name

_PROVIDER = "TensorRT"
# Exporters name a node after its type, as in `Conv_5` or `/layer1/conv1/Conv`.
_TYPE_IN_NAME = re.compile(r"(?:^|/|^node_)([A-Z][A-Za-z]+)(?:_\d+)?$")


@dataclass(frozen=True)
class _Layer:
    fused: FusedNode
    # The original nodes that are charged with its time.
    leads: list[int]
    path: LayerPath


def has_engine_layers(bundle: Bundle) -> bool:
    """Whether TensorRT's layers, from trtexec's profile, stand in for the session's kernels."""
    return any(source.format == "trtexec-profile" for source in bundle.metadata.sources)


def attribute_engine_layers(bundle: Bundle) -> Attribution | None:
    """Returns None unless the session has trtexec's profile."""
    if not has_engine_layers(bundle):
        return None
    statistics, nodes = bundle.table("statistics"), bundle.table("graph_nodes")
    graph = OnnxGraph(nodes) if nodes.num_rows else None
    described = {row["name"]: row for row in bundle.table("optimized_nodes").to_pylist()}
    order = {name: place for place, name in enumerate(statistics["name"].to_pylist())}
    totals = sorted(listed_totals(statistics, "kernel"), key=lambda total: order[total.name])
    if not totals:
        return None
    layers = [_link(total, described.get(total.name, {}), graph) for total in totals]
    model = nodes["model"][0].as_py() if graph else None
    return _attribution(layers, _describe(layers, graph, model))


def _link(total: NameTotal, described: dict[str, str], graph: OnnxGraph | None) -> _Layer:
    metadata = json.loads(described.get("attributes") or "{}").get("Metadata")
    parsed = parse_layer_name(total.name, str(metadata or ""))
    op_type, names, is_exact = described.get("op_type"), parsed.nodes, not parsed.added
    ids: list[int] = []
    leads, path = [], name_scope(names[0]) if names and "/" in names[0] else ()
    if op_type is None:
        # A layer starts with its main operator, after any quantisation of its weights.
        types = [typed[1] for name in names if (typed := _TYPE_IN_NAME.search(name))]
        op_type = min(types, key=lambda kind: kind.endswith("uantizeLinear"), default=None)
    if graph:
        ids, is_stated = _find_nodes(parsed, graph)
        names, is_exact = [graph.nodes[id_].label for id_ in ids], is_exact and is_stated
        leads = graph.heaviest(ids, None)
        path = graph.layer_around(leads)
        op_type = graph.nodes[leads[0]].op_type if leads else op_type
    fused = FusedNode(
        name=total.name,
        label=total.name,
        op_type="Reformat" if parsed.added else op_type,
        provider=_PROVIDER,
        partition=0,
        nodes=names,
        node_ids=ids,
        link=("exact" if is_exact and graph else "inferred") if names else None,
        added=parsed.added,
        calls=total.calls,
        total_ns=total.total_ns,
        host_ns=0,
    )
    return _Layer(fused, leads, path)


def _find_nodes(parsed: LayerName, graph: OnnxGraph) -> tuple[list[int], bool]:
    """The ids of the nodes that a name lists, and whether it gave each of them in full."""
    ids = sorted({id_ for name in parsed.nodes for id_ in graph.named(name)})
    if ids and parsed.is_range:
        return list(range(ids[0], ids[-1] + 1)), False
    if ids:
        return ids, True
    # Layers that the parser adds are named after their node, as in `reshape_after_Gemm_48`.
    endings = (name[cut.end() :] for name in parsed.nodes for cut in re.finditer("^|_", name))
    return [id_ for ending in endings if (id_ := graph.namesake(ending)) is not None][:1], False


def _describe(layers: list[_Layer], graph: OnnxGraph | None, model: str | None) -> Graph:
    fused = [layer.fused for layer in layers]
    times: Counter[int] = Counter()
    guessed = set()
    for layer in layers:
        for turn, lead in enumerate(layer.leads):
            times[lead] += (layer.fused.total_ns + turn) // len(layer.leads)
        if len(layer.leads) > 1 or (layer.fused.link == "inferred" and layer.fused.total_ns):
            guessed.update(layer.leads)
    ran_as = {id_: node.name for node in reversed(fused) if not node.added for id_ in node.node_ids}
    costs = [
        NodeCost(
            node_id=node.id,
            name=node.label,
            op_type=node.op_type,
            layer="/".join(node.layer) or None,
            fused_node=ran_as.get(node.id),
            provider=_PROVIDER if node.id in ran_as else None,
            total_ns=times[node.id],
            estimated=node.id in guessed,
        )
        for node in (graph.nodes if graph else [])
    ]
    total_ns = sum(node.total_ns for node in fused)
    members = list(dict.fromkeys(name for node in fused if not node.added for name in node.nodes))
    whole = Partition(0, _PROVIDER, False, [node.name for node in fused], members, total_ns, 0)
    return Graph(
        name="inference",
        model=model,
        inferences=min(node.calls for node in fused),
        kar=len(fused) / len(costs) if costs else None,
        pfi=1 / len(costs) if costs else None,
        total_ns=total_ns,
        mapped_ns=times.total() if graph else None,
        nodes=costs,
        fused_nodes=fused,
        partitions=[whole],
        fallbacks=[],
    )


def _attribution(layers: list[_Layer], graph: Graph) -> Attribution:
    tree, fused = LayerTree(), graph.fused_nodes
    listed, count, operators, outside = tree.costs(
        np.array([tree.at(layer.path) for layer in layers], np.int32),
        Labels.of(node.op_type for node in fused),
        Labels.of(node.name for node in fused),
        np.array([node.total_ns for node in fused], np.int64),
    )

    # The tree counts each layer once, and each ran once in every inference.
    def repeated(costs: list[OperatorCost]) -> list[OperatorCost]:
        return [
            replace(
                cost,
                calls=cost.calls * graph.inferences,
                kernels=[replace(own, calls=own.calls * graph.inferences) for own in cost.kernels],
            )
            for cost in costs
        ]

    attributed_ns = sum(node.total_ns for node in fused if node.link)
    return Attribution(
        basis="kernels",
        total_ns=graph.total_ns,
        attributed_ns=attributed_ns,
        unattributed_ns=graph.total_ns - attributed_ns,
        operator_ns=sum(node.total_ns for node in fused if node.link and node.op_type),
        inferred_ns=sum(node.total_ns for node in fused if node.link == "inferred"),
        replayed_ns=0,
        layers=[
            replace(each, calls=each.calls * graph.inferences, operators=repeated(each.operators))
            for each in listed
        ],
        layer_count=count,
        operators=repeated(operators),
        graphs=[graph],
        outside_layers=repeated(outside),
    )
