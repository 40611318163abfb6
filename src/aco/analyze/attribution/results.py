"""The results of attribution. docs/metrics.md explains the fields."""

from dataclasses import dataclass
from typing import Literal

from aco.arrays.columns import NameTotal

Link = Literal["exact", "inferred"]


@dataclass(frozen=True)
class OperatorCost:
    # A framework's operator, or a node's type. For a kernel that has neither, its runtime call.
    # Empty, in a layer or in `outside_layers`, for kernels whose launch is not known.
    name: str
    # The number of its kernels.
    calls: int
    total_ns: int
    # Most time first.
    kernels: list[NameTotal]
    # The name is a runtime call's, since its kernels have no operator.
    is_runtime_call: bool = False


@dataclass(frozen=True)
class Layer:
    """A module, an ONNX name scope or a span."""

    path: str
    parent: str | None
    name: str
    depth: int
    # `calls` and `total_ns` include the layers inside it.
    calls: int
    total_ns: int
    # `own_ns` leaves those out. So does `operators`, but for those too small to be listed.
    own_ns: int
    operators: list[OperatorCost]


@dataclass(frozen=True)
class NodeCost:
    """A node of the original graph."""

    node_id: int
    name: str
    op_type: str
    layer: str | None
    # The executed node that it became. None if it was folded, removed or never reached.
    fused_node: str | None
    provider: str | None
    # A fused node's time goes to its heaviest members. If a Conv and a Relu are fused, the Relu has
    # 0.
    total_ns: int
    # The time is an even share of a fused node's, or came by an inferred link.
    estimated: bool = False


@dataclass(frozen=True)
class FusedNode:
    """A node that the runtime executed, whether made of one original node or of several."""

    name: str
    # What it is made of, such as "Conv+Add+Relu /layer1/conv2/Conv". The runtime's name misleads:
    # it is often that of the last member's output.
    label: str
    op_type: str | None
    provider: str | None
    partition: int
    nodes: list[str]
    node_ids: list[int]
    link: Link | None
    # The runtime added it, to change a layout or a type for those nodes.
    added: bool
    calls: int
    # Its kernels' time, and the time that the host spent in it.
    total_ns: int
    host_ns: int


@dataclass(frozen=True)
class Partition:
    index: int
    provider: str | None
    # The provider compiled it into one node.
    compiled: bool
    fused_nodes: list[str]
    nodes: list[str]
    total_ns: int
    host_ns: int


@dataclass(frozen=True)
class Graph:
    """One model under one configuration. Times are sums over all its inferences."""

    # The name of its steps.
    name: str
    model: str | None
    inferences: int
    kar: float | None
    pfi: float | None
    total_ns: int
    # The part that is mapped to original nodes. None without the model.
    mapped_ns: int | None
    nodes: list[NodeCost]
    # These two are in the order of execution.
    fused_nodes: list[FusedNode]
    partitions: list[Partition]
    # The nodes that ran on the CPU provider while another provider ran the rest, most host time
    # first.
    fallbacks: list[FusedNode]
    # A GPU's provider whose kernels were not traced. The nodes then have only their `host_ns`.
    untraced_provider: str | None = None


@dataclass(frozen=True)
class Attribution:
    # "host" where there are no kernels: then the times are the operators' own, or else the spans'.
    basis: Literal["kernels", "host"]
    total_ns: int
    attributed_ns: int
    unattributed_ns: int
    # Parts of the attributed time: with an operator, by an inferred link, and replayed from a
    # graph.
    operator_ns: int
    inferred_ns: int
    replayed_ns: int
    # In tree order: each layer is followed by those inside it, largest first.
    layers: list[Layer]
    layer_count: int
    operators: list[OperatorCost]
    graphs: list[Graph]
    # The work that is in no listed layer.
    outside_layers: list[OperatorCost]
