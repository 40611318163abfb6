"""Adds up the time of kernels, or of a CPU's operators, by what limits each."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from aco.analyze.attribution.labels import sums_by
from aco.analyze.attribution.onnx_graph import family_of
from aco.analyze.fingerprints import UNKNOWN, fingerprint, is_memory_bound
from aco.analyze.twin.ceilings import Ceilings
from aco.analyze.twin.limits import LimitBasis, limit_of, limit_of_operator
from aco.analyze.twin.roofline import Bound
from aco.analyze.twin.torch_costs import only_moves_memory
from aco.analyze.twin.workload import KernelSet, SessionWork
from aco.arrays.columns import NameTotal


@dataclass(frozen=True)
class KernelMix:
    total_ns: int
    compute_ns: int
    memory_ns: int
    collective_ns: int
    # The time of kernels with neither a known family nor a known limit.
    unknown_ns: int
    # The families with most time, collectives aside.
    leaders: list[tuple[str, int]]
    # The time for each pair of a limit and the evidence that showed it.
    evidence: Counter[tuple[str | None, LimitBasis]]
    # Most time first.
    unknown_limits: list[NameTotal]

    @property
    def bound(self) -> Bound | None:
        """The limit of over half of the time, which the unknown part cannot overturn."""
        half_ns = (self.total_ns - self.collective_ns) / 2
        if self.memory_ns > half_ns:
            return "memory"
        return "compute" if self.compute_ns > half_ns else None


class _Entry(NamedTuple):
    family: str
    bound: Bound | None
    how: LimitBasis
    total: NameTotal


def mix_of(
    kernel_sets: Sequence[KernelSet], ceilings: Ceilings | None, measured: Mapping[str, Bound]
) -> KernelMix:
    """`measured` has the limits that hardware counters show."""
    return _added_up(
        _Entry(
            fingerprint(own.kernel).family,
            *limit_of(own.kernel, own.operator, own.batch, ceilings, measured),
            NameTotal(own.kernel, own.count, own.total_ns),
        )
        for own in kernel_sets
    )


def mix_of_part(
    workload: SessionWork, is_kept: np.ndarray, measured: Mapping[str, Bound]
) -> KernelMix:
    """The mix of some of a GPU's kernels."""
    kernel_sets = [
        replace(workload.kernel_sets[index], count=count, total_ns=time_ns)
        for index, count, time_ns in sums_by(
            workload.pieces.own_ns[is_kept], workload.kernel_set_of[is_kept]
        )
    ]
    return mix_of(kernel_sets, workload.known_ceilings, measured)


def mix_on_cpu(workload: SessionWork, is_kept: np.ndarray | slice = slice(None)) -> KernelMix:
    """The mix of ONNX Runtime's nodes or PyTorch's operators on a CPU, or of some of them."""
    if workload.basis == "kernels":
        return _added_up([])
    pieces, entries = workload.pieces, []
    keys = pieces.costed[is_kept], pieces.operators.codes[is_kept]
    for index, code, calls, time_ns in sums_by(pieces.own_ns[is_kept], *keys):
        name = pieces.operators.names[code] if code >= 0 else UNKNOWN
        bound: Bound | None = "memory" if _only_moves_memory(name) else None
        how: LimitBasis = "family"
        if index >= 0:
            operator = workload.operators[index]
            # A view, such as a Reshape, neither computes nor moves anything.
            if operator.cost.flops or operator.cost.bytes:
                bound, how = limit_of_operator(operator, workload.known_ceilings, on_cpu=True)
        entries.append(_Entry(name, bound, how, NameTotal(name, calls, time_ns)))
    return _added_up(entries)


def _only_moves_memory(operator: str) -> bool:
    return only_moves_memory(operator) or bool(is_memory_bound(family_of(operator)))


def _added_up(entries: Iterable[_Entry]) -> KernelMix:
    undecided: dict[str, NameTotal] = {}
    times: Counter[str] = Counter()
    evidence: Counter[tuple[str | None, LimitBasis]] = Counter()
    unknown_ns = 0
    for family, bound, how, total in entries:
        time_ns = total.total_ns
        if bound is None and family not in ("collective", "synchronisation"):
            known = undecided.get(total.name, NameTotal(total.name, 0, 0))
            sums = known.calls + total.calls, known.total_ns + time_ns
            undecided[total.name] = NameTotal(total.name, *sums)
        times[family] += time_ns
        # The network limits a collective, whatever operator it ran under.
        evidence[None if family == "collective" else bound, how] += time_ns
        unknown_ns += time_ns if family == UNKNOWN and bound is None else 0
    return KernelMix(
        total_ns=times.total(),
        compute_ns=sum(ns for (bound, _), ns in evidence.items() if bound == "compute"),
        memory_ns=sum(ns for (bound, _), ns in evidence.items() if bound == "memory"),
        collective_ns=times.pop("collective", 0),
        unknown_ns=unknown_ns,
        leaders=(+times).most_common(3),
        evidence=evidence,
        unknown_limits=sorted(undecided.values(), key=lambda own: -own.total_ns),
    )
