"""Joins the links from each kernel to the model, and adds up the time along them."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.analyze.attribution import launches
from aco.analyze.attribution.executions import read_executions
from aco.analyze.attribution.graphs import Target, attribute_to_graphs
from aco.analyze.attribution.labels import NONE, Labels, picked
from aco.analyze.attribution.launches import Links
from aco.analyze.attribution.layers import LayerTree, layers_around, layers_of_spans
from aco.analyze.attribution.replays import find_replayed, infer_operators
from aco.analyze.attribution.results import Attribution, Graph
from aco.analyze.device_time.devices import are_onnx_nodes
from aco.arrays.columns import durations_ns
from aco.arrays.integers import NULL, integers, nullable
from aco.store.bundle import Bundle
from aco.store.narrow import read_narrow

CHAIN_COLUMNS = ["name", "start_ns", "end_ns", "source", "span_id", *launches.KERNEL_COLUMNS]
_COPIED = ["name", "start_ns", "end_ns", "rank", "pid", "correlation_id"]
_LINKS = ["exact", "inferred"]
_PIECE_ROWS = 1 << 18


@dataclass(frozen=True)
class Chain:
    """Each kernel's links to the model. Each array has an entry for each kernel."""

    kernels: pa.Table
    links: Links
    # Its duration, less that of the nodes inside it if it is an If, a Loop or a Scan.
    own_ns: np.ndarray
    is_replayed: np.ndarray
    operators: Labels
    layers: Labels
    # Each kernel's index in `targets`, or NONE.
    chosen: np.ndarray
    targets: list[Target]
    # "exact" if every link is, otherwise "inferred". NONE for a kernel that is not attributed.
    strengths: Labels

    def rows(self) -> Iterator[pa.Table]:
        """The `op_to_kernel_map` table, in pieces."""
        targets = self.targets
        of_targets = {
            "fused_node": Labels.of(target.fused_node for target in targets).to_arrow(),
            "provider": Labels.of(target.provider for target in targets).to_arrow(),
            "partition": pa.array([target.partition for target in targets], pa.int64()),
            "node_ids": pa.array([each.node_ids or None for each in targets], pa.list_(pa.int64())),
            "nodes": pa.array([each.nodes or None for each in targets], pa.list_(pa.string())),
        }
        labels = {
            "call": self.links.calls.to_arrow(),
            "operator": self.operators.to_arrow(),
            "layer": self.layers.to_arrow(),
            "link": self.strengths.to_arrow(),
        }
        for first in range(0, self.kernels.num_rows, _PIECE_ROWS):
            part = slice(first, first + _PIECE_ROWS)
            rows, chosen = self.links.operator_rows[part], self.chosen[part]
            columns = {name: self.kernels[name][part] for name in _COPIED}
            columns |= {name: column[part] for name, column in labels.items()}
            columns |= {
                "own_ns": self.own_ns[part],
                "replayed": self.is_replayed[part],
                "operator_row": nullable(np.where(rows == NONE, NULL, rows)),
            }
            if targets:
                places = pa.array(chosen, mask=chosen == NONE)
                columns |= {name: column.take(places) for name, column in of_targets.items()}
            yield pa.table(columns)


def attribute_kernels(bundle: Bundle, kernels: pa.Table, links: Links) -> tuple[Attribution, Chain]:
    """Returns the totals for the summary, and the links of each kernel."""
    own_ns, names = durations_ns(kernels), Labels.of_column(kernels["name"])
    is_replayed = find_replayed(links.calls)
    guessed = infer_operators(names, links.operators, is_replayed)
    operators = links.operators.otherwise(guessed)
    is_attributed = (links.moments_ns != NULL) | operators.known
    is_inferred = guessed.known

    tree = LayerTree()
    layers = layers_around(bundle, "modules", tree, kernels, links.moments_ns)
    in_spans = layers_of_spans(bundle, tree, integers(kernels, "span_id"))
    layers = np.where(layers == NONE, in_spans, layers)

    graphs: list[Graph] = []
    targets: list[Target] = []
    chosen = np.full(kernels.num_rows, NONE, np.int32)
    steps = read_narrow(bundle, "steps", ["name", "start_ns", "pid"], "profiled")
    if operators.names and (executions := read_executions(bundle, steps)):
        runs = executions.of_operators(links.operator_rows)
        is_node = are_onnx_nodes(kernels)
        own_ns = own_ns - picked(executions.nested_ns, runs, 0) * is_node
        graphs, targets, chosen = attribute_to_graphs(
            bundle, executions, steps, kernels, runs, own_ns
        )
        scopes = np.array([tree.at(target.layer) for target in targets], np.int32)
        layers = np.where(chosen == NONE, layers, picked(scopes, chosen))
        is_inferred |= picked(np.array([each.link == "inferred" for each in targets]), chosen, 0)
        if any(graph.mapped_ns is not None for graph in graphs):
            # If the model is known, a kernel is attributed only if its chain reaches one of the
            # nodes.
            is_attributed = picked(np.array([bool(each.leads) for each in targets]), chosen, 0)

    listed, count, by_operator, outside = tree.costs(
        layers, operators.otherwise(links.calls), names, own_ns, runtime_calls=links.calls.names
    )
    total_ns, attributed_ns = int(own_ns.sum()), int(own_ns.sum(where=is_attributed))
    attribution = Attribution(
        basis="kernels",
        total_ns=total_ns,
        attributed_ns=attributed_ns,
        unattributed_ns=total_ns - attributed_ns,
        operator_ns=int(own_ns.sum(where=is_attributed & operators.known)),
        inferred_ns=int(own_ns.sum(where=is_attributed & is_inferred)),
        replayed_ns=int(own_ns.sum(where=is_attributed & is_replayed)),
        layers=listed,
        layer_count=count,
        operators=by_operator,
        graphs=graphs,
        outside_layers=outside,
    )
    strengths = Labels(np.where(is_attributed, is_inferred.astype(np.int32), NONE), _LINKS)
    return attribution, Chain(
        kernels=kernels,
        links=links,
        own_ns=own_ns,
        is_replayed=is_replayed,
        operators=operators,
        layers=Labels(layers, tree.paths),
        chosen=chosen,
        targets=targets,
        strengths=strengths,
    )
