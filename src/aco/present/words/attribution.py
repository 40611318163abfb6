"""Attribution in words and rows, for the terminal and the report."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

from aco.analyze.attribution.results import Attribution, Graph, Layer
from aco.analyze.fingerprints import UNKNOWN, fingerprint
from aco.errors import listed
from aco.present.words import units

_Columns = dict[str, str]
_LAYERS = 16
_ROWS = 8


@dataclass(frozen=True)
class TitledTable:
    title: str
    detail: str
    rows: list[_Columns]


def tables(found: Attribution) -> Iterator[TitledTable]:
    """The tables that the terminal shows, each with only its largest rows."""
    if found.basis == "kernels":
        yield TitledTable("Attribution", coverage(found), operator_rows(found)[:_ROWS])
    elif found.operators:
        yield TitledTable("Operators", coverage(found), operator_rows(found)[:_ROWS])
    # If no span nests, this would only repeat the table of spans.
    if found.layers and (found.operators or any(layer.depth for layer in found.layers)):
        rows = layer_rows(found, _LAYERS)
        details = _part(len(rows), found.layer_count), _summed_over(found)
        yield TitledTable("Layers", "; ".join(filter(None, details)), rows)
    for graph in found.graphs:
        suffix = f" of {graph.name}" if len(found.graphs) > 1 else ""
        if len(graph.partitions) > 1:
            pfi = "" if graph.pfi is None else f"; {graph.pfi:.2f} for each graph node (PFI)"
            detail = f"{len(graph.partitions):,}{pfi}"
            yield TitledTable(f"Partitions{suffix}", detail, partition_rows(graph)[:_ROWS])
        if graph.fallbacks:
            yield TitledTable(
                f"CPU fall-backs{suffix}", fallbacks(graph), fallback_rows(graph)[:_ROWS]
            )


def coverage(found: Attribution) -> str:
    """How much of the time was attributed, in words."""
    if found.basis == "host" and any(graph.untraced_provider for graph in found.graphs):
        return "launch times on the host, not the GPU's times"
    if found.basis == "host":
        return "their own time on the host"
    if found.total_ns and not found.attributed_ns and not found.graphs:
        return "none: the trace holds no kernel's launch"
    has_model = any(graph.model for graph in found.graphs)
    reached = "the model's nodes" if has_model else "its launch"
    parts = [f"{units.share(found.attributed_ns, found.total_ns)} of kernel time to {reached}"]
    shares = {
        "to an operator": 0 if has_model else found.operator_ns,
        "replayed from graphs": found.replayed_ns,
        "inferred": found.inferred_ns,
    }
    parts += [f"{units.share(ns, found.total_ns)} {what}" for what, ns in shares.items() if ns]
    return ", ".join(parts)


def operator_rows(found: Attribution) -> list[_Columns]:
    counted = "kernels" if found.basis == "kernels" else "calls"
    is_mixed = _has_operators(found)
    named = "operator" if is_mixed else "launched by"
    return [
        {named: operator.name + " (runtime call)" * (operator.is_runtime_call and is_mixed)}
        | {counted: units.count(operator.calls)}
        | _cost(operator.total_ns, found.total_ns)
        for operator in found.operators
    ]


def layer_rows(found: Attribution, most: int) -> list[_Columns]:
    """The largest layers as an indented tree. A layer with only one child shares its row."""
    totals = {layer.path: layer.total_ns for layer in found.layers}
    wrappers = {
        layer.parent for layer in found.layers if layer.total_ns == totals.get(layer.parent or "")
    }
    distinct = [layer for layer in found.layers if layer.path not in wrappers]
    kept = {layer.path for layer in sorted(distinct, key=lambda each: -each.total_ns)[:most]}
    # For each layer, the indent of the rows inside it and the path that they need not repeat.
    inside: dict[str | None, tuple[str, str]] = {None: ("", "")}
    rows = []
    for layer in found.layers:
        indent, shown = inside[layer.path] = inside[layer.parent]
        if layer.path in kept:
            inside[layer.path] = f"{indent}  ", f"{layer.path}/"
            row = {"layer": indent + layer.path.removeprefix(shown)}
            row |= _cost(layer.total_ns, found.total_ns)
            rows.append(row | ({"mostly": _mostly(layer, found)} if found.operators else {}))
    return rows


def _mostly(layer: Layer, found: Attribution) -> str:
    """The operator, or else kernel family, with the most time in a layer and its children."""
    times: Counter[str] = Counter()
    for other in found.layers:
        if other is layer or other.path.startswith(f"{layer.path}/"):
            for operator in other.operators:
                if _has_operators(found):
                    times[operator.name or units.UNKNOWN] += operator.total_ns
                else:
                    for kernel in operator.kernels:
                        times[_kind_of(kernel.name)] += kernel.total_ns
    name = max(times, key=times.__getitem__, default="")
    return units.shortened(name, 24)


def _has_operators(found: Attribution) -> bool:
    """False if only runtime calls were recorded in place of operators, as in a live session."""
    return found.basis != "kernels" or bool(found.operator_ns or found.graphs)


def _kind_of(kernel: str) -> str:
    known = fingerprint(kernel)
    return known.short_name if known.family == UNKNOWN else known.family


def partition_rows(graph: Graph) -> list[_Columns]:
    return [
        {
            "partition": f"{partition.index}: {listed(partition.nodes or partition.fused_nodes)}",
            "provider": _provider(partition.provider),
            "kernels": units.duration(None if graph.untraced_provider else partition.total_ns),
            "host": units.duration(partition.host_ns),
        }
        for partition in graph.partitions
    ]


def fallbacks(graph: Graph) -> str:
    cost_ns = sum(node.host_ns for node in graph.fallbacks)
    share = units.share(cost_ns, sum(node.host_ns for node in graph.fused_nodes))
    return f"{len(graph.fallbacks):,}, with {share} of the nodes' time on the host"


def fallback_rows(graph: Graph) -> list[_Columns]:
    return [
        {
            "node": listed(node.nodes or [node.name]),
            "type": node.op_type or units.UNKNOWN,
            "calls": units.count(node.calls),
            "total": units.duration(node.host_ns),
        }
        for node in graph.fallbacks
    ]


def _cost(time_ns: int, whole_ns: int) -> _Columns:
    return {"total": units.duration(time_ns), "share": units.share(time_ns, whole_ns)}


def _part(shown: int, count: int) -> str:
    return f"the largest of {count:,}" if shown < count else ""


def _summed_over(found: Attribution) -> str:
    """A layer's total can exceed a step's time, so say how many inferences it covers."""
    inferences = sum(graph.inferences for graph in found.graphs)
    return f"totals of {inferences:,} inferences" if inferences > 1 else ""


def _provider(name: str | None) -> str:
    return name.removesuffix("ExecutionProvider") if name else units.UNKNOWN
