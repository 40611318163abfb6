"""The totals of a session's kernels."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from aco.analyze.attribution.results import Graph
from aco.analyze.fingerprints.groups import (
    KernelGroup,
    group_kernel_rows,
    group_kernels,
    time_by_family,
    time_by_library,
)
from aco.analyze.fingerprints.labels import distinct_labels
from aco.analyze.node_times import NODE_COLUMNS, with_own_durations, without_launch_times
from aco.arrays.columns import NameTotal, listed_totals, totals_by_name
from aco.arrays.intervals import Intervals
from aco.store.bundle import Bundle
from aco.store.narrow import read_narrow

TOP = 20
GROUP_COLUMNS = ["name", "phase", *NODE_COLUMNS]


@dataclass(frozen=True)
class LabelledTotal(NameTotal):
    # A short name that no other kernel in the list has. For a fused node, what it is made of.
    label: str


@dataclass(frozen=True)
class Kernels:
    count: int | None = None
    total_ns: int | None = None
    busy_ns: int | None = None
    span_ns: int | None = None
    # True if the figures cover only the windows in which kernels were traced.
    sampled: bool = False
    top: list[LabelledTotal] = field(default_factory=list)
    by_family: dict[str, int] | None = None
    by_library: dict[str, int] | None = None


def measure_kernels(kernels: pa.Table) -> Kernels:
    if kernels.num_rows == 0:
        return Kernels(count=0, total_ns=0, busy_ns=0, span_ns=0)
    starts, ends = kernels["start_ns"].to_numpy(), kernels["end_ns"].to_numpy()
    totals = totals_by_name([with_own_durations(kernels)])
    return Kernels(
        count=kernels.num_rows,
        total_ns=sum(total.total_ns for total in totals),
        busy_ns=Intervals.union(starts, ends).total_ns,
        span_ns=int(ends.max() - starts.min()),
        top=_labelled(totals),
    )


def listed_kernels(totals: list[NameTotal]) -> Kernels:
    """The totals from imported statistics, which have no start or end times."""
    return Kernels(
        count=sum(total.calls for total in totals),
        total_ns=sum(total.total_ns for total in totals),
        top=_labelled(totals),
    )


def kernel_groups(bundle: Bundle, rows: pa.Table | None = None) -> list[KernelGroup]:
    """Group the kernels by fingerprint. Pass the profiled kernels as `rows` if already read."""
    if rows is None:
        rows = without_launch_times(read_narrow(bundle, "kernels", GROUP_COLUMNS, "profiled"))
    if rows.num_rows:
        return group_kernel_rows(with_own_durations(rows))
    return group_kernels(listed_totals(bundle.table("statistics"), "kernel"))


def with_groups(kernels: Kernels, groups: list[KernelGroup]) -> Kernels:
    return replace(kernels, by_family=time_by_family(groups), by_library=time_by_library(groups))


def _labelled(totals: list[NameTotal]) -> list[LabelledTotal]:
    labels = distinct_labels(own.name for own in totals[:TOP])
    return [LabelledTotal(**vars(own), label=labels[own.name]) for own in totals[:TOP]]


def with_node_labels(kernels: Kernels, graphs: Sequence[Graph]) -> Kernels:
    """Label the entries that are ONNX Runtime's nodes by what they are made of."""
    labels = {node.name: node.label for graph in graphs for node in graph.fused_nodes}
    top = [replace(own, label=labels.get(own.name, own.label)) for own in kernels.top]
    return replace(kernels, top=top)
