"""Kernel time by executed node, by original node and by partition."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.attribution.compiled import align
from aco.analyze.attribution.executions import Executed, Executions, read_executions
from aco.analyze.attribution.fusion import Origin
from aco.analyze.attribution.labels import NONE, Labels, picked, sums_by
from aco.analyze.attribution.onnx_graph import (
    CPU_PROVIDER,
    LayerPath,
    OnnxGraph,
    family_of,
    name_scope,
)
from aco.analyze.attribution.placing import Placed, place_nodes
from aco.analyze.attribution.results import FusedNode, Graph, Link, NodeCost, Partition
from aco.arrays.columns import in_phase
from aco.arrays.integers import NULL, groups, integers
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.kinds import policy_of
from aco.store.metadata import RUNTIME_FILE
from aco.store.providers import only_launches

# A node made of more kinds than this is labelled by its own type, such as LayerNormalization.
_MOST_KINDS = 4


@dataclass(frozen=True)
class Target:
    """What a kernel ran for: an executed node, or some of the nodes compiled into one."""

    place: int
    fused_node: str
    provider: str | None
    partition: int
    node_ids: list[int]
    nodes: list[str]
    # The ids of those original nodes that are charged with its time.
    leads: list[int]
    link: Link | None
    layer: LayerPath


class ExecutedModel:
    """The nodes that one process executed, matched to the model that they belong to."""

    def __init__(
        self, bundle: Bundle, executed: dict[int, Executed], steps: pa.Table, has_peers: bool
    ) -> None:
        self.executed = executed
        self.pid = next(iter(executed.values())).pid
        steps = steps.filter(integers(steps, "pid") == (NULL if self.pid is None else self.pid))
        self._inferences = steps.num_rows
        self._name = str(steps["name"][0]) if steps.num_rows else "inference"
        self._prefix = (
            (self._name,) if has_peers and policy_of(bundle.metadata.kind).benchmarked else ()
        )
        self._model, self._original, optimized = _read_graphs(bundle, self._name, self.pid)
        self.placed = dict.fromkeys(executed, Placed(Origin()))
        if self._original:
            self.placed = place_nodes(executed, self._original, optimized)
        self._partitions = _number_partitions(executed)

    def target(self, place: int, members: list[int] | None = None) -> Target:
        """The target for the executed node at `place`, or for some `members` of a compiled one."""
        node, origin = self.executed[place], self.placed[place].origin
        if members:
            inner = (self.placed[place].members[member][1] for member in members)
            origin = Origin(tuple(sorted({id_ for each in inner for id_ in each.node_ids})))
        ids, graph = list(origin.node_ids), self._original
        leads, layer = [], () if node.is_compiled else name_scope(node.name)
        if graph and ids:
            leads = graph.heaviest(ids, None if origin.added else node.op_type)
            holders = ids if node.is_compiled and not members else leads
            layer = graph.layer_around(holders)
        return Target(
            place=place,
            fused_node=node.name,
            provider=node.provider,
            partition=self._partitions[place],
            node_ids=ids,
            nodes=[graph.nodes[id_].label for id_ in ids] if graph else [],
            leads=leads,
            link=("exact" if origin.exact else "inferred") if ids else None,
            layer=self._prefix + layer,
        )

    def describe(self, targets: list[Target], costs: dict[int, tuple[int, int]]) -> Graph:
        """Add up this model's time by node and partition.

        `costs` maps a target's index to its kernels' count and time. The first targets are those of
        the executed nodes, in the same order.
        """
        own = {
            index: cost for index, cost in costs.items() if targets[index].place in self.executed
        }
        times: Counter[int] = Counter()
        for index, (_, time_ns) in own.items():
            times[targets[index].place] += time_ns
        fused = [self._fused(targets[place], times[place]) for place in self.executed]
        partitions = self._describe_partitions(fused)
        size = len(self._original.nodes) if self._original else None
        kernels = sum(count for count, _ in own.values())
        charged = [(targets[index], time_ns) for index, (_, time_ns) in own.items()]
        on_cpu = [node for node in fused if node.provider == CPU_PROVIDER]
        is_mixed = any(node.provider not in (CPU_PROVIDER, None) for node in fused)
        launching = (node.provider for node in fused if only_launches(node.provider))
        untraced = None if kernels else next(launching, None)
        has_kar = self._inferences and not untraced
        return Graph(
            name=self._name,
            model=self._model,
            inferences=self._inferences,
            kar=kernels / self._inferences / size if size and has_kar else None,
            pfi=len(partitions) / size if size else None,
            total_ns=times.total(),
            mapped_ns=sum(ns for target, ns in charged if target.leads) if size else None,
            nodes=self._node_costs(fused, charged),
            fused_nodes=fused,
            partitions=partitions,
            fallbacks=sorted(on_cpu, key=lambda node: -node.host_ns) if is_mixed else [],
            untraced_provider=untraced,
        )

    def _fused(self, target: Target, total_ns: int) -> FusedNode:
        node = self.executed[target.place]
        return FusedNode(
            name=node.name,
            label=self._label(target),
            op_type=node.op_type,
            provider=node.provider,
            partition=target.partition,
            nodes=target.nodes,
            node_ids=target.node_ids,
            link=target.link,
            added=self.placed[target.place].origin.added,
            calls=node.calls,
            total_ns=total_ns,
            host_ns=node.host_ns,
        )

    def _label(self, target: Target) -> str:
        node, graph = self.executed[target.place], self._original
        if not (graph and target.leads) or self.placed[target.place].origin.added:
            is_told = node.is_compiled or node.op_type in node.name.rpartition("/")[2]
            return node.name if is_told else f"{node.op_type} {node.name}"
        lead = graph.nodes[target.leads[0]]
        members = [graph.nodes[id_].op_type for id_ in target.node_ids]
        kinds = list(dict.fromkeys(kind for kind in members if family_of(kind) != "shape"))
        if len(kinds) > _MOST_KINDS:
            kinds = (
                [lead.op_type, f"{len(members) - 1} more"] if node.is_compiled else [node.op_type]
            )
        made_of = "+".join(kinds or [node.op_type])
        return lead.label if made_of in lead.label.rpartition("/")[2] else f"{made_of} {lead.label}"

    def _describe_partitions(self, fused: list[FusedNode]) -> list[Partition]:
        members = defaultdict(list)
        for node in fused:
            members[node.partition].append(node)
        compiled = {self._partitions[at] for at, node in self.executed.items() if node.is_compiled}
        return [
            Partition(
                index=index,
                provider=own[0].provider,
                compiled=index in compiled,
                fused_nodes=[node.name for node in own],
                nodes=list(dict.fromkeys(n for node in own if not node.added for n in node.nodes)),
                total_ns=sum(node.total_ns for node in own),
                host_ns=sum(node.host_ns for node in own),
            )
            for index, own in members.items()
        ]

    def _node_costs(
        self, fused: list[FusedNode], charged: list[tuple[Target, int]]
    ) -> list[NodeCost]:
        ran_as = {id_: node for node in fused if not node.added for id_ in node.node_ids}
        times: Counter[int] = Counter()
        guessed = set()
        for target, time_ns in charged:
            for turn, lead in enumerate(target.leads):
                times[lead] += (time_ns + turn) // len(target.leads)
            if len(target.leads) > 1 or target.link == "inferred":
                guessed.update(target.leads)
        return [
            NodeCost(
                node_id=node.id,
                name=node.label,
                op_type=node.op_type,
                layer="/".join(self._prefix + node.layer) or None,
                fused_node=ran_as[node.id].name if node.id in ran_as else None,
                provider=ran_as[node.id].provider if node.id in ran_as else None,
                total_ns=times[node.id],
                estimated=node.id in guessed,
            )
            for node in (self._original.nodes if self._original else [])
        ]


def attribute_to_graphs(
    bundle: Bundle,
    executions: Executions,
    steps: pa.Table,
    kernels: pa.Table,
    runs: np.ndarray,
    own_ns: np.ndarray,
) -> tuple[list[Graph], list[Target], np.ndarray]:
    """Returns each process's graph, all targets, and the index of each kernel's target.

    `runs` has the index in `executions` of the run that launched each kernel.
    """
    by_process: defaultdict[int | None, dict[int, Executed]] = defaultdict(dict)
    for place, node in enumerate(executions.nodes):
        by_process[node.pid][place] = node
    cases = {
        pid: ExecutedModel(bundle, own, steps, len(by_process) > 1)
        for pid, own in by_process.items()
    }
    targets = [cases[node.pid].target(place) for place, node in enumerate(executions.nodes)]
    chosen = picked(executions.places, runs)
    for place, node in enumerate(executions.nodes):
        if len(runs) and node.is_compiled and cases[node.pid].placed[place].members:
            _look_inside(cases[node.pid], place, kernels, runs, chosen, targets)
    costs = {index: (count, ns) for index, count, ns in sums_by(own_ns, chosen) if index != NONE}
    return [case.describe(targets, costs) for case in cases.values()], targets, chosen


def graphs_without_kernels(bundle: Bundle) -> list[Graph]:
    """The partitions and fall-backs of a profile whose nodes only launched a GPU's work."""
    if not bundle.row_count("operators"):
        return []
    steps = in_phase(bundle.table("steps", ["name", "start_ns", "pid", "phase"]), "profiled")
    if (executions := read_executions(bundle, steps)) is None:
        return []
    kernels, none = conform("kernels", pa.table({})), np.zeros(0, np.int64)
    return attribute_to_graphs(bundle, executions, steps, kernels, none, none)[0]


def _look_inside(
    case: ExecutedModel,
    place: int,
    kernels: pa.Table,
    runs: np.ndarray,
    chosen: np.ndarray,
    targets: list[Target],
) -> None:
    """Give a compiled partition's kernels narrower targets, where their names allow.

    Changes `chosen` and `targets` in place.
    """
    rows = np.flatnonzero(chosen == place)
    own = kernels.select(["name", "start_ns"]).take(rows)
    names, order = Labels.of_column(own["name"]), np.argsort(integers(own, "start_ns"))
    op_types = [kind for kind, _ in case.placed[place].members]
    known: dict[bytes, list[int]] = {}
    for run in groups(runs[rows[order]]).values():
        codes = names.codes[order[run]]
        if (sequence := codes.tobytes()) not in known:
            known[sequence] = []
            for members in align([names.names[code] for code in codes], op_types):
                known[sequence].append(len(targets) if members else place)
                if members:
                    targets.append(case.target(place, members))
        chosen[rows[order[run]]] = known[sequence]


def _number_partitions(executed: dict[int, Executed]) -> dict[int, int]:
    """Each node's partition.

    One begins wherever the provider changes, and at each compiled node.
    """
    numbers, number, last = {}, -1, None
    for place, node in executed.items():
        key = (node.provider, place if node.is_compiled else None)
        number += key != last
        numbers[place], last = number, key
    return numbers


def _read_graphs(
    bundle: Bundle, step_name: str, pid: int | None
) -> tuple[str | None, OnnxGraph | None, OnnxGraph | None]:
    """The name, original graph and optimised graph of the model that these steps ran."""
    nodes, optimized = bundle.table("graph_nodes"), bundle.table("optimized_nodes")
    if nodes.num_rows == 0:
        return None, None, None
    cases: list[dict[str, Any]] = (bundle.document(RUNTIME_FILE) or {}).get("cases", [])
    first = nodes["model"][0].as_py()
    model = next((case["model"] for case in cases if case["name"] == step_name), first)
    optimized = optimized.filter(np.isin(integers(optimized, "pid"), [NULL, pid or NULL]))
    original = OnnxGraph(nodes.filter(pc.equal(nodes["model"], model)))
    return model, original, OnnxGraph(optimized) if optimized.num_rows else None
