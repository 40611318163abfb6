"""Joins a session's operators and their costs with the kernels and times that were recorded."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.labels import Labels
from aco.analyze.attribution.launches import Links
from aco.analyze.attribution.results import Graph
from aco.analyze.device_time.devices import are_onnx_nodes, runs_on_cpu
from aco.analyze.device_time.passes import PassBatch
from aco.analyze.fingerprints import fingerprint, is_collective
from aco.analyze.node_times import own_durations_ns
from aco.analyze.twin.batches import find_batches
from aco.analyze.twin.ceilings import Ceilings, of_cpu, of_gpus
from aco.analyze.twin.graphs import Graphs, ModelWork, is_control
from aco.analyze.twin.onnx_costs import NO_FORMULA
from aco.analyze.twin.pieces import Pieces, host_pieces, no_pieces
from aco.analyze.twin.signatures import Calls, Signature
from aco.analyze.twin.tensors import Cost
from aco.arrays.columns import by_text, in_phase, sums
from aco.errors import AcoError
from aco.store.bundle import Bundle
from aco.store.calibration import calibrations_for
from aco.store.kinds import policy_of
from aco.store.metadata import ENVIRONMENT_FILE

# What the times are of: a GPU's kernels, ONNX Runtime's nodes, or PyTorch's operators on the CPU.
Basis = Literal["kernels", "nodes", "operators"]
_NO_OPERATOR = "it was replayed in a graph, or its launch is not in the trace or in an operator"
# Kernels of one name whose durations are within this factor are taken to do the same work.
_ALIKE = 1.25


@dataclass(frozen=True)
class Operator:
    """All the calls with one signature."""

    signature: Signature
    calls: int
    total_ns: int

    @property
    def cost(self) -> Cost:
        return self.signature.cost


@dataclass(frozen=True)
class KernelSet:
    """The kernels of one name under one operator."""

    kernel: str
    count: int
    total_ns: int
    # If these kernels have no operator, that of similar kernels elsewhere in the trace.
    operator: Operator | None
    # For a product or an attention without an operator of its own.
    batch: PassBatch | None = None


@dataclass(frozen=True)
class Unmodelled:
    """The time of an operator whose cost is unknown, and why it is."""

    name: str | None
    reason: str
    total_ns: int


@dataclass(frozen=True)
class SessionWork:
    """A session's work, as the roofline and the predictions need it."""

    basis: Basis
    # The device's ceilings, or the reason why there are none.
    ceilings: Ceilings | str
    # Without collectives, whose limit is the network.
    total_ns: int
    operators: list[Operator]
    unmodelled: list[Unmodelled]
    models: list[ModelWork]
    # On a GPU only: the sets of kernels, and each kernel's index among them.
    kernel_sets: list[KernelSet]
    kernel_set_of: np.ndarray
    pieces: Pieces
    graphs: Sequence[Graph]

    @property
    def untraced(self) -> list[Graph]:
        """The ONNX graphs that ran on a GPU whose kernels were not traced."""
        return [graph for graph in self.graphs if graph.untraced_provider]

    @property
    def known_ceilings(self) -> Ceilings | None:
        return None if isinstance(self.ceilings, str) else self.ceilings


def find_workload(
    bundle: Bundle, kernels: pa.Table, links: Links, onnx_graphs: Sequence[Graph]
) -> SessionWork:
    """Find the cost and the time of each operator, from the kernels or else from the host."""
    graphs = Graphs(bundle, onnx_graphs)
    calls = Calls(bundle, graphs)
    if kernels.num_rows == 0 and any(graph.untraced_provider for graph in onnx_graphs):
        reason = "the nodes' times are launch times, and tell nothing of the GPU"
        models = graphs.models()
        return SessionWork(
            "nodes", reason, 0, [], [], models, [], calls.codes[:0], no_pieces(), onnx_graphs
        )
    if kernels.num_rows == 0:
        return _of_host(bundle, calls)
    is_node = are_onnx_nodes(kernels)
    basis: Basis = "nodes" if is_node.all() else "kernels"
    kept = np.flatnonzero(~is_node) if basis == "kernels" and is_node.any() else slice(None)
    call_of = calls.of_kernels(kernels, links.operator_rows, links.moments_ns)[kept]
    durations = own_durations_ns(kernels)[kept]
    has_kernel = np.zeros(len(calls.codes) + 1, bool)
    has_kernel[call_of] = True
    counts = np.bincount(calls.codes[has_kernel[:-1]], None, len(calls.signatures))
    codes = np.append(calls.codes, -1)[call_of]
    operators = _operators(calls, counts, codes, durations)
    is_other = codes < 0
    kernel_sets: list[KernelSet] = []
    kernel_set_of = codes[:0]
    if basis == "kernels":
        names = kernels["name"].combine_chunks()
        texts, name_codes = names.dictionary.to_pylist(), names.indices.to_numpy()[kept]
        batches, batch_of = find_batches(bundle, kernels)
        batch_codes = np.where(codes < 0, batch_of[kept], -1)
        kernel_sets, kernel_set_of = _kernel_sets(
            texts, name_codes, operators, codes, batches, batch_codes, durations
        )
        is_other &= ~by_text(kernels, "name", is_collective)[kept]
    launchers = Labels(links.operators.codes[kept], links.operators.names)
    unmodelled = _unmodelled(launchers, is_other, durations, calls.reasons)
    return SessionWork(
        basis,
        _ceilings(bundle, kernels, basis),
        int(durations[is_other | (codes >= 0)].sum()),
        list(operators.values()),
        unmodelled,
        _models(bundle, graphs, operators.values(), unmodelled),
        kernel_sets,
        kernel_set_of,
        Pieces(
            kernels if isinstance(kept, slice) else kernels.take(kept),
            durations,
            launchers,
            _places(counts, codes),
        ),
        onnx_graphs,
    )


def _models(
    bundle: Bundle, graphs: Graphs, operators: Collection[Operator], unmodelled: list[Unmodelled]
) -> list[ModelWork]:
    """The cost of an inference of each model.

    That of a model with an If, a Loop or a Scan depends on its input, so it is taken from the nodes
    that ran.
    """
    models = graphs.models()
    for place, model in enumerate(models):
        controls = sum(is_control(node.op_type) for node in model.nodes)
        ran = [operator for operator in operators if operator.signature.case == model.name]
        if not (controls and ran):
            continue
        steps = in_phase(bundle.table("steps", ["name", "phase"]), "profiled")
        if inferences := int(by_text(steps, "name", model.name.__eq__).sum()):
            is_whole = all(is_control(own.name or "") for own in unmodelled)
            flops = sum(own.calls * own.cost.flops for own in ran) // inferences
            size = np.nansum([own.calls * own.cost.bytes for own in ran]) / inferences
            models[place] = replace(
                model,
                flops=flops if flops or is_whole else None,
                bytes=round(size),
                unknown_nodes=0 if is_whole else model.unknown_nodes,
            )
    return models


def _of_host(bundle: Bundle, calls: Calls) -> SessionWork:
    """The work of a session without kernels: PyTorch's operators, timed on the CPU."""
    counts, pieces = np.zeros(len(calls.signatures), np.int64), no_pieces()
    # With a GPU, an operator's time on the host is only that of launching its work.
    if not any(bundle.table(name, ["pid"]).num_rows for name in ("runtime_calls", "devices")):
        counts = np.bincount(calls.codes, None, len(calls.signatures))
        pieces = host_pieces(bundle, calls.rows, _places(counts, calls.codes))
    codes = np.append(np.flatnonzero(counts), -1)[pieces.costed]
    return SessionWork(
        "operators",
        _ceilings(bundle, pa.table({}), "operators"),
        int(pieces.own_ns.sum()),
        list(_operators(calls, counts, codes, pieces.own_ns).values()),
        _unmodelled(pieces.operators, codes < 0, pieces.own_ns, calls.reasons),
        [],
        [],
        calls.codes[:0],
        pieces,
        [],
    )


def _places(counts: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Turn signature codes into indexes among the operators, which are those that were called."""
    return np.asarray(np.append(np.cumsum(counts > 0) - 1, -1).astype(np.int32)[codes])


def _operators(
    calls: Calls, counts: np.ndarray, codes: np.ndarray, durations: np.ndarray
) -> dict[int, Operator]:
    """The operators by signature code. `codes` and `durations` are of kernels or of calls."""
    # The last entry is for the code -1.
    times = sums(codes, durations, len(counts) + 1)
    return {
        code: Operator(calls.signatures[code], int(counts[code]), int(times[code]))
        for code in np.flatnonzero(counts).tolist()
    }


def _kernel_sets(
    names: Sequence[str],
    name_codes: np.ndarray,
    operators: dict[int, Operator],
    codes: np.ndarray,
    batches: Sequence[PassBatch],
    batch_codes: np.ndarray,
    durations: np.ndarray,
) -> tuple[list[KernelSet], np.ndarray]:
    """Group the kernels by operator, name and batch. Also returns each kernel's set.

    This updates each of `operators` with the precision that its kernels' names show.
    """
    sizes = (codes.max() + 2, len(names), len(batches) + 1)
    joined = np.ravel_multi_index((codes + 1, name_codes, batch_codes + 1), sizes)
    encoded = pa.array(joined).dictionary_encode()
    keys, kernel_set_of = encoded.dictionary.to_numpy(), encoded.indices.to_numpy()
    counts, times = (
        np.bincount(kernel_set_of).tolist(),
        sums(kernel_set_of, durations, len(keys)).tolist(),
    )
    kinds = [
        (code - 1, names[name], batches[batch - 1] if batch else None)
        for code, name, batch in np.column_stack(np.unravel_index(keys, sizes)).tolist()
    ]
    for code, name, _ in kinds:
        if code >= 0 and operators[code].cost.flops:
            operators[code] = _in_precision_of(operators[code], name)
    kernel_sets = [
        KernelSet(name, count, time_ns, operators.get(code), batch)
        for (code, name, batch), count, time_ns in zip(kinds, counts, times, strict=True)
    ]
    known = defaultdict(list)
    for kernel_set in kernel_sets:
        if kernel_set.operator and kernel_set.total_ns:
            known[kernel_set.kernel].append(kernel_set)
    return [
        kernel_set
        if kernel_set.operator
        else _with_similar_operator(kernel_set, known[kernel_set.kernel])
        for kernel_set in kernel_sets
    ], kernel_set_of


def _in_precision_of(operator: Operator, kernel: str) -> Operator:
    """Correct an operator's precision from its kernel's name.

    Tensors of fp32 may be multiplied in TF32, and older traces give no types at all.
    """
    found, cost = fingerprint(kernel), operator.cost
    if found.family not in ("gemm", "convolution", "attention") or found.precision is None:
        return operator
    if cost.precision is None or (cost.precision, found.precision) == ("fp32", "tf32"):
        signature = replace(operator.signature, cost=replace(cost, precision=found.precision))
        return replace(operator, signature=signature)
    return operator


def _with_similar_operator(kernel_set: KernelSet, others: Sequence[KernelSet]) -> KernelSet:
    """Borrow the operator of kernels with the same name and about the same duration."""

    def distance(other: KernelSet) -> float:
        return abs(
            math.log(other.total_ns / other.count * kernel_set.count / max(kernel_set.total_ns, 1))
        )

    nearest = min(others, key=distance, default=None)
    if nearest is None or distance(nearest) > math.log(_ALIKE):
        return kernel_set
    return replace(kernel_set, operator=nearest.operator)


def _unmodelled(
    launchers: Labels, is_other: np.ndarray, durations: np.ndarray, reasons: dict[str, str]
) -> list[Unmodelled]:
    names = [*launchers.names, None]
    times = sums(launchers.codes[is_other], durations[is_other], len(names))
    return [
        Unmodelled(name, reasons.get(name, NO_FORMULA) if name else _NO_OPERATOR, time_ns)
        for name, time_ns in (+Counter(dict(zip(names, times.tolist(), strict=True)))).most_common()
    ]


def _ceilings(bundle: Bundle, kernels: pa.Table, basis: Basis) -> Ceilings | str:
    """The ceilings of the device that did the work, or the reason why there are none."""
    try:
        calibrations = calibrations_for(bundle.document(ENVIRONMENT_FILE))
    except AcoError as error:
        return str(error).rstrip(".")
    if basis == "kernels":
        devices = bundle.table("devices").to_pylist()
        used = kernels["device"].unique().to_pylist()
        # Some tracers number a kernel's device otherwise than they list it.
        own = [row for row in devices if row["device"] in used] or devices
        return of_gpus([row for row in own if row["compute_units"]] or own, calibrations)
    if basis == "nodes" and not runs_on_cpu(kernels):
        return "ONNX Runtime's nodes stand in for the kernels, and tell nothing of a GPU"
    if policy_of(bundle.metadata.kind).imported:
        return "the trace does not say which CPU it ran on"
    return of_cpu(calibrations)
