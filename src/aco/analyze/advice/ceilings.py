"""Finds operators and kernels that run far below what their device can do."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from aco.analyze.advice.item import Advice, duration, quoted
from aco.analyze.advice.sequence import Evidence, Sequence
from aco.analyze.counters.kernels import BUSY_SHARE
from aco.analyze.fingerprints.labels import plain_name
from aco.analyze.twin.roofline import precision_on
from aco.analyze.twin.tensors import Cost, listed
from aco.arrays.integers import groups

# The time that even an empty kernel or operator takes, with room for starting up.
FLOOR_NS = 5000
# The share of the best rates that a tuned kernel reaches on ordinary shapes, by role.
_REACHED = {"G": 0.8, "L": 0.8, "B": 0.6, "V": 0.5}
_REACHED_BANDWIDTH = 0.7
# An operator is far below its ceiling if it takes this many times as long as it should.
_FAR, _FAR_IF_AWKWARD = 2, 1.2
_ALIGNED_ELEMENTS = {"fp16": 8, "bf16": 8, "tf32": 4, "fp8": 16, "int8": 16}
_NARROWER_THAN_FP32 = ("fp16", "bf16", "tf32", "fp8", "int8")
# CUTLASS names the variant that it falls back on for rows that are not aligned.
_UNALIGNED_KERNEL = re.compile(r"(?:f16|bf16).*_align[12]\b")


@dataclass(frozen=True)
class _Rated:
    """The calls of one operator with one set of shapes."""

    members: np.ndarray
    role: str
    label: str
    cost: Cost
    precision: str | None
    each_ns: float


def find_slow_operators(evidence: Evidence) -> Iterator[Advice]:
    """Compare each operator with the GPU's ceilings, or else with the session's best operators."""
    if (sequence := evidence.sequence) is None:
        return
    rated = _rate(evidence, sequence)
    products = [own for own in rated if own.role in _REACHED and own.cost.flops]
    slow: defaultdict[str, list[tuple[float, _Rated, float]]] = defaultdict(list)
    for own in rated:
        should_ns = _reachable_ns(evidence, sequence, own, products)
        pattern = "slow_product" if own.cost.flops else "low_bandwidth"
        if sequence.on_gpu and _awkward_size(own):
            pattern = "awkward_dimensions"
        if own.each_ns >= should_ns * (_FAR_IF_AWKWARD if pattern.startswith("awk") else _FAR):
            # A faster kernel gains nothing while the device waits for the host anyway.
            gaining_ns = sequence.own_ns[own.members][~sequence.is_paced[own.members]].sum()
            slow[pattern].append((gaining_ns * (1 - should_ns / own.each_ns), own, should_ns))
    for pattern, found in slow.items():
        found.sort(key=lambda entry: -entry[0])
        yield _advice(evidence, sequence, pattern, found)
    if "awkward_dimensions" not in slow:
        yield from _find_unaligned_kernels(sequence)


def _rate(evidence: Evidence, sequence: Sequence) -> list[_Rated]:
    operators, ceilings = evidence.workload.operators, evidence.workload.known_ceilings
    rated = []
    for (index,), members in groups(sequence.costed).items():
        if index < 0 or not sequence.own_ns[members].any():
            continue
        operator = operators[index]
        signature = operator.signature
        shapes = [own for own in listed(signature.input_shapes) if own and isinstance(own, list)]
        sizes = ["x".join(map(str, shape)) for shape in shapes[:2]]
        if operator.cost.dimensions:
            sizes = ["x".join(map(str, operator.cost.dimensions))]
        each_ns = operator.total_ns / operator.calls
        longest = members[sequence.own_ns[members].argmax()]
        rated.append(
            _Rated(
                members,
                role=chr(sequence.roles[longest]),
                label=" ".join([signature.op_type or signature.name, *sizes]),
                cost=operator.cost,
                precision=precision_on(operator, ceilings),
                each_ns=each_ns if sequence.on_gpu else float(sequence.own_ns[members].mean()),
            )
        )
    return rated


def _reachable_ns(
    evidence: Evidence, sequence: Sequence, own: _Rated, products: list[_Rated]
) -> float:
    """The time of a call if it were well tuned. Infinite if nothing tells."""
    ceilings, cost = evidence.workload.known_ceilings, own.cost
    if math.isnan(cost.bytes) or (cost.flops and own.role not in _REACHED):
        return math.inf
    if sequence.on_gpu and ceilings:
        moving_ns = cost.bytes / ceilings.bandwidth.sustained_per_s * 1e9 / _REACHED_BANDWIDTH
        if not cost.flops:
            return moving_ns + FLOOR_NS
        if (peak := ceilings.flops.get(own.precision or "")) is None:
            return math.inf
        computing_ns = cost.flops / peak.sustained_per_s * 1e9 / _REACHED[own.role]
        return max(computing_ns, moving_ns) + FLOOR_NS
    # On a CPU, one or two slow calls may just have been preempted.
    if not cost.flops or (len(own.members) < 3 and not sequence.on_gpu):
        return math.inf
    # A CPU's calibration is of all its cores, which the program need not use.
    precisions = [own.precision, *["fp32"] * (own.precision in _NARROWER_THAN_FP32)]
    best_flops = max(p.cost.flops / p.each_ns for p in products if p.precision in precisions)
    # Smaller operators may have been served from a cache.
    best_bytes = max(p.cost.bytes / p.each_ns for p in products if p.cost.bytes >= cost.bytes / 2)
    moving_ns = cost.bytes / best_bytes if best_bytes else 0
    return max(cost.flops / best_flops / _REACHED[own.role], moving_ns) + FLOOR_NS


def _awkward_size(own: _Rated) -> tuple[int, int] | None:
    """A product's dimension whose rows are not aligned to 16 bytes, and the multiple that is."""
    multiple = _ALIGNED_ELEMENTS.get(own.precision or "")
    if not (multiple and own.cost.dimensions):
        return None
    sizes = [size for size in own.cost.dimensions[1:] if size % multiple and size > 4 * multiple]
    return (max(sizes), multiple) if sizes else None


def _advice(
    evidence: Evidence, sequence: Sequence, pattern: str, found: list[tuple[float, _Rated, float]]
) -> Advice:
    _, worst, should_ns = found[0]
    members = np.concatenate([own.members for _, own, _ in found])
    subject = quoted((own.label for _, own, _ in found), 1) + sequence.where(members)
    giga = worst.cost.flops / worst.each_ns
    rate = f"{giga / 1e3:,.1f} TFLOP/s" if giga >= 1e3 else f"{giga:,.1f} GFLOP/s"
    rate += f" in {worst.precision}" if worst.precision else ""
    if pattern == "awkward_dimensions" and (awkward := _awkward_size(worst)):
        size, multiple = awkward
        padded = -(-size // (8 * multiple)) * 8 * multiple
        action = f"Pad the dimension {size:,} of {subject} to {padded:,}."
        rate += f", since {size:,} is no multiple of {multiple}"
    elif pattern == "low_bandwidth":
        action = f"Give {subject} contiguous inputs of one type, or fuse it into its neighbour."
        rate = f"{worst.cost.bytes / worst.each_ns:,.0f} GB/s"
    elif not sequence.on_gpu:
        action = f"Try another type, layout or library for {subject}, or merge small products."
    elif worst.role == "V":
        action = f"Tune {subject}: use `channels_last`, and let the library search for a kernel."
    else:
        action = f"Tune {subject} with TunableOp or `max-autotune`, or merge small products."
    has_ceilings = sequence.on_gpu and evidence.workload.known_ceilings
    reference = "the roofline allows" if has_ceilings else "the session's best products suggest"
    return sequence.advice(
        members,
        sum(saved_ns for saved_ns, _, _ in found),
        pattern=pattern,
        cause="compute_kernels" if worst.cost.flops else "memory_kernels",
        action=action,
        evidence=(
            f"{quoted([worst.label])} reaches {rate}. A call takes {duration(worst.each_ns)}, "
            f"where {reference} {duration(should_ns)}."
        ),
    )


def _find_unaligned_kernels(sequence: Sequence) -> Iterator[Advice]:
    names = sequence.kernels.names
    codes = [code for code, name in enumerate(names) if _UNALIGNED_KERNEL.search(name)]
    members = np.flatnonzero(np.isin(sequence.kernels.codes, codes) & (sequence.costed < 0))
    if len(members):
        gaining_ns = np.maximum(sequence.own_ns[members] - FLOOR_NS, 0)[~sequence.is_paced[members]]
        subject = sequence.named(members) + sequence.where(members)
        yield sequence.advice(
            members,
            gaining_ns.sum() / 2,
            pattern="awkward_dimensions",
            cause="compute_kernels",
            action=f"Pad the dimensions of {subject} to multiples of 8, such as the vocabulary.",
            evidence=f"The library's kernels for unaligned rows take {sequence.share(members)}.",
        )


def find_layout_changes(evidence: Evidence) -> Iterator[Advice]:
    sequence = evidence.sequence
    if sequence and len(members := np.flatnonzero(sequence.has_role("l"))):
        yield sequence.advice(
            members,
            sequence.own_ns[members].sum() + sequence.waited_ns[members].sum(),
            pattern="layout_changes",
            with_waits=True,
            cause="memory_kernels",
            action=f"Keep the tensors of {sequence.named(members)}{sequence.where(members)} in "
            "`channels_last`.",
            evidence=f"{len(members):,} kernels only change between NCHW and NHWC, "
            f"{sequence.share(members)}.",
        )


def find_underused_kernels(evidence: Evidence) -> Iterator[Advice]:
    """Kernels whose counters show that neither arithmetic nor memory is busy."""
    if evidence.counters is None:
        return
    times: Counter[str] = Counter()
    for each in evidence.workload.kernel_sets or evidence.listed:
        times[plain_name(each.kernel)] += each.total_ns
    all_ns = times.total()
    for own in evidence.counters.kernels:
        time_ns = times[plain_name(own.name)]
        if not (own.held_by_latency and time_ns and own.total_ns and all_ns):
            continue
        busy = max(own.bandwidth_utilization or 0, own.compute_utilization or 0)
        # More waves hide latency, but seldom more than halve a kernel's time.
        gain = min(1 - busy / BUSY_SHARE, 1 / 2, 1 - FLOOR_NS * own.calls / own.total_ns)
        work_ns = evidence.basis_ns
        if device_time := evidence.device_time:
            work_ns = device_time.busy_ns // len(device_time.devices)
        time_ns = round(time_ns / all_ns * work_ns)
        is_sparse = own.occupancy is not None and own.occupancy < 1 / 2
        how = (
            "more blocks, a larger batch, or fewer registers for each thread"
            if is_sparse
            else "wider loads, and fewer dependent ones or barriers"
        )
        shown = {
            "of the memory's peak": own.bandwidth_utilization,
            "of the arithmetic's peak": own.compute_utilization,
            "occupancy": own.occupancy,
        }
        figures = [f"{share:.0%} {what}" for what, share in shown.items() if share is not None]
        yield Advice(
            f"Give {quoted([own.label])} more work in flight: {how}.",
            f"{own.bound}_kernels",
            time_ns,
            round(time_ns * max(gain, 0)),
            pattern="underused_device",
            evidence=f"Its counters show {', '.join(figures)}.",
            kernels=[own.name],
        )
