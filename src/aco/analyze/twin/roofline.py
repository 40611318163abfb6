"""How near each operator comes to the device's ceilings, and which of them limits it."""

import math
from dataclasses import dataclass, replace
from typing import Literal

from aco.analyze.twin.ceilings import Ceiling, Ceilings
from aco.analyze.twin.graphs import ModelWork
from aco.analyze.twin.tensors import listed
from aco.analyze.twin.workload import Basis, Operator, SessionWork, Unmodelled

Bound = Literal["compute", "memory"]
_LISTED, _LISTED_UNMODELLED = 200, 20
# The overall HEU is given only if it covers more than this share of the time.
_LEAST_COVERAGE = 0.2
NO_SHAPES = (
    "no operator with known shapes has a time; use `aco run`, or import a PyTorch trace taken with "
    "record_shapes=True"
)


@dataclass(frozen=True)
class OperatorRoofline:
    name: str
    # For a node, what it is made of. Otherwise its name.
    label: str
    op_type: str | None
    step: str | None
    input_shapes: list[object]
    precision: str | None
    calls: int
    total_ns: int
    # `flops` and `bytes` are for one call.
    flops: int
    bytes: int | None
    # The next three leave out the FLOPs that a causal mask skips.
    flops_per_byte: float | None
    flops_per_s: float | None
    compute_utilization: float | None
    bytes_per_s: float | None
    bandwidth_utilization: float | None
    # The larger utilization, and at most 1.
    heu: float | None
    bound: Bound | None
    # True if it moved bytes faster than memory can.
    served_from_cache: bool


@dataclass(frozen=True)
class Roofline:
    basis: Basis
    ceilings: Ceilings | None
    total_ns: int
    # The time of the operators whose cost is known. The figures below cover only that.
    modelled_ns: int
    flops: int
    bytes: int
    # The operators' mean, weighted by their time.
    heu: float | None
    compute_bound_ns: int
    memory_bound_ns: int
    operator_count: int
    # Only the entries with the most time are listed in these two.
    operators: list[OperatorRoofline]
    unmodelled: list[Unmodelled]
    models: list[ModelWork]


def measure_roofline(workload: SessionWork) -> tuple[Roofline | None, dict[str, str]]:
    """Returns the roofline, and the reason for each null by its path in the summary."""
    if not (workload.operators or workload.models):
        return None, {"roofline": NO_SHAPES}
    ceilings = workload.known_ceilings
    placed = [place(operator, ceilings) for operator in workload.operators]
    labels = {node.name: node.label for graph in workload.graphs for node in graph.fused_nodes}
    placed = [replace(own, label=labels[own.name]) if own.name in labels else own for own in placed]
    placed.sort(key=lambda operator: -operator.total_ns)
    rated_ns = sum(own.total_ns for own in placed if own.heu is not None)
    heu, missing = None, {}
    if isinstance(workload.ceilings, str):
        missing = dict.fromkeys(("roofline.ceilings", "roofline.heu"), workload.ceilings)
    elif unrated := _without_ceiling(placed):
        missing["roofline.heu"] = f"no {unrated} ceiling is known for {workload.ceilings.device}"
    elif rated_ns <= _LEAST_COVERAGE * workload.total_ns:
        share = rated_ns / max(workload.total_ns, 1)
        missing["roofline.heu"] = f"costs and ceilings are known for only {share:.0%} of the time"
    else:
        heu = sum(own.total_ns * (own.heu or 0) for own in placed) / rated_ns
    roofline = Roofline(
        basis=workload.basis,
        ceilings=ceilings,
        total_ns=workload.total_ns,
        modelled_ns=sum(own.total_ns for own in placed),
        flops=sum(own.flops * own.calls for own in placed),
        bytes=sum((own.bytes or 0) * own.calls for own in placed),
        heu=heu,
        compute_bound_ns=sum(own.total_ns for own in placed if own.bound == "compute"),
        memory_bound_ns=sum(own.total_ns for own in placed if own.bound == "memory"),
        operator_count=len(placed),
        operators=placed[:_LISTED],
        unmodelled=workload.unmodelled[:_LISTED_UNMODELLED],
        models=workload.models,
    )
    return roofline, missing


def _without_ceiling(placed: list[OperatorRoofline]) -> str:
    """Name the precisions that have no ceiling, if they take too much time to leave out."""
    unrated = [own for own in placed if own.precision and own.compute_utilization is None]
    whole_ns = sum(own.total_ns for own in placed)
    if sum(own.total_ns for own in unrated) <= _LEAST_COVERAGE * whole_ns:
        return ""
    return " or ".join(sorted({str(own.precision) for own in unrated}))


def place(operator: Operator, ceilings: Ceilings | None) -> OperatorRoofline:
    """Compare one operator's rates with the ceilings."""
    signature, cost = operator.signature, operator.cost
    size = None if math.isnan(cost.bytes) else round(cost.bytes)
    flops = cost.flops * cost.executed_share
    flop_rate = byte_rate = None
    if operator.total_ns:
        calls_per_s = operator.calls / operator.total_ns * 1e9
        flop_rate, byte_rate = flops * calls_per_s, None if size is None else size * calls_per_s
    precision = precision_on(operator, ceilings)
    peak = ceilings.flops.get(precision or "") if ceilings else None
    computing = 0.0 if ceilings and not flops else _share(flop_rate, peak)
    moving = _share(byte_rate, ceilings.bandwidth if ceilings else None)
    heu = None if computing is None or moving is None else min(max(computing, moving), 1.0)
    bound: Bound | None = None if flops else "memory"
    if computing is not None and moving is not None:
        bound = "compute" if computing > moving else "memory"
    return OperatorRoofline(
        name=signature.name,
        label=signature.name,
        op_type=signature.op_type,
        step=signature.case,
        input_shapes=listed(signature.input_shapes),
        precision=precision,
        calls=operator.calls,
        total_ns=operator.total_ns,
        flops=cost.flops,
        bytes=size,
        flops_per_byte=flops / size if size else None,
        flops_per_s=flop_rate,
        compute_utilization=computing,
        bytes_per_s=byte_rate,
        bandwidth_utilization=moving,
        heu=heu,
        bound=bound,
        served_from_cache=moving is not None and moving > 1,
    )


def precision_on(operator: Operator, ceilings: Ceilings | None) -> str | None:
    """The precision that an operator really ran in.

    fp32 that outruns the fp32 ceiling was multiplied in TF32, whatever its kernel is called.
    """
    cost = operator.cost
    if cost.precision == "fp32" and ceilings and {"fp32", "tf32"} <= ceilings.flops.keys():
        flops = cost.flops * cost.executed_share * operator.calls
        if flops * 1e9 > ceilings.flops["fp32"].per_s * operator.total_ns:
            return "tf32"
    return cost.precision


def _share(rate: float | None, ceiling: Ceiling | None) -> float | None:
    return None if rate is None or ceiling is None else rate / ceiling.per_s
