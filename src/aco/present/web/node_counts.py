"""Accounts for every node of a model's graph: run alone, fused, or never run."""

from aco.analyze.attribution.results import Graph
from aco.present.words.units import plural


def node_counts(graph: Graph) -> str:
    ran = f"ONNX Runtime ran {plural(len(graph.fused_nodes), 'node')}"
    if not graph.nodes:
        return f"{ran}. Without the model's graph, it is not known which are fused."
    own = [node for node in graph.fused_nodes if not node.added]
    fused = [node for node in own if len(node.node_ids) > 1]
    in_fused = {node_id for node in fused for node_id in node.node_ids}
    alone = {node_id for node in own for node_id in node.node_ids} - in_fused
    of_model = {
        "ran alone": len(alone),
        f"were fused into {len(fused):,}": len(in_fused),
        "did not run, being constants, folded, removed or not reached": (
            len(graph.nodes) - len(alone) - len(in_fused)
        ),
    }
    of_runtime = {
        "that it added, to change a layout or type": len(graph.fused_nodes) - len(own),
        "that could not be matched to the model's": sum(not node.node_ids for node in own),
    }
    parts = "; ".join(f"{count:,} {what}" for what, count in of_model.items() if count)
    extras = " and ".join(f"{count:,} {what}" for what, count in of_runtime.items() if count)
    return (
        f"The model has {plural(len(graph.nodes), 'node')}: {parts}."
        + " None was fused." * (not fused)
        + f" {ran}{f', including {extras}' if extras else ''}."
    )
