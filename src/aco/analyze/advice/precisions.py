"""Finds matrix products and convolutions that a narrower type would speed up."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from aco.analyze.advice.ceilings import FLOOR_NS
from aco.analyze.advice.item import Advice, quoted
from aco.analyze.advice.roles import PRODUCTS, role_of_kernel
from aco.analyze.advice.sequence import Evidence, Sequence
from aco.analyze.fingerprints import fingerprint
from aco.analyze.fingerprints.labels import plain_name
from aco.analyze.twin.ceilings import Ceilings
from aco.analyze.twin.limits import limit_of
from aco.analyze.twin.roofline import precision_on
from aco.analyze.twin.workload import KernelSet
from aco.arrays.integers import groups

# A change of precision changes the results, so it is advised only for this share of the time.
_LEAST_SHARE = 0.1
# The share of its sustained 16-bit rate that a matrix unit reaches on shapes chosen for fp32.
_REACHED = 0.5


class _Change(NamedTuple):
    pattern: str
    cause: str
    # The time afterwards over the time before, where shapes do not tell more.
    ratio: float
    # In both, {} stands for the products.
    action: str
    evidence: str


_FP32 = _Change(
    "fp32_products",
    "compute_kernels",
    0.4,
    "Run {} on the matrix units in bf16 or fp16, as `torch.autocast` does, or allow TF32.",
    "Products in fp32 take {}, and the matrix units are several times as fast in 16 bits.",
)
_FP32_ON_CPU = _Change(
    "fp32_products",
    "host_compute",
    0.5,
    "Run {} in int8, or in bf16 if the CPU has AVX-512 BF16 or AMX.",
    "Products in fp32 take {}. A narrower type halves the bytes, and doubles the peak rate.",
)
_TF32 = _Change(
    "tf32_products",
    "compute_kernels",
    0.6,
    "Run {} in bf16 or fp16, as `torch.autocast` does.",
    "Products in TF32 take {}, and 16 bits double both their ceilings.",
)
_WEIGHTS = _Change(
    "wide_weights",
    "memory_kernels",
    0.6,
    "Quantise the weights of {} to 8 bits, or raise the batch size.",
    "Products that wait for their 16-bit weights take {}.",
)
_FP8 = _Change(
    "fp8_products",
    "compute_kernels",
    0.7,
    "Quantise {} to fp8.",
    "16-bit products that arithmetic limits take {}, and this GPU's fp8 rate is twice as high.",
)


def find_wide_types(evidence: Evidence) -> Iterator[Advice]:
    if (sequence := evidence.sequence) is None:
        yield from _in_statistics(evidence)
        return
    ratios = np.ones(len(sequence.own_ns))
    found: defaultdict[_Change, list[np.ndarray]] = defaultdict(list)
    for members, change, ratio in (_on_gpu if sequence.on_gpu else _on_cpu)(evidence, sequence):
        found[change].append(members)
        ratios[members] = ratio
    gains_ns = np.maximum(sequence.own_ns - FLOOR_NS, 0) * (1 - ratios) * ~sequence.is_paced
    for change, parts in found.items():
        members = np.concatenate(parts)
        if sequence.own_ns[members].sum() >= _LEAST_SHARE * sequence.own_ns.sum():
            yield sequence.advice(
                members,
                gains_ns[members].sum(),
                pattern=change.pattern,
                cause=change.cause,
                action=change.action.format(sequence.named(members) + sequence.where(members)),
                evidence=change.evidence.format(sequence.share(members)),
            )


def _on_cpu(evidence: Evidence, sequence: Sequence) -> Iterator[tuple[np.ndarray, _Change, float]]:
    products = np.flatnonzero(sequence.has_role(PRODUCTS))
    for (index,), rows in groups(sequence.costed[products]).items():
        if index >= 0 and evidence.workload.operators[index].cost.precision == "fp32":
            yield products[rows], _FP32_ON_CPU, _FP32_ON_CPU.ratio


def _on_gpu(evidence: Evidence, sequence: Sequence) -> Iterator[tuple[np.ndarray, _Change, float]]:
    workload, is_training = evidence.workload, sequence.is_training
    products = np.flatnonzero(sequence.has_role(PRODUCTS))
    for (index,), rows in groups(workload.kernel_set_of[sequence.places[products]]).items():
        kernel_set, role = workload.kernel_sets[index], chr(sequence.roles[products[rows[0]]])
        if change := _change_for(evidence, kernel_set, role, is_training):
            yield products[rows], change, _ratio(change, kernel_set, workload.known_ceilings)


def _change_for(
    evidence: Evidence, kernel_set: KernelSet, role: str, is_training: bool
) -> _Change | None:
    operator, ceilings = kernel_set.operator, evidence.workload.known_ceilings
    named = fingerprint(kernel_set.kernel).precision
    precision = (operator and precision_on(operator, ceilings)) or named
    if precision in ("fp32", "tf32"):
        # A quantised product's name may mention only the fp32 of its sums.
        is_sure = operator is not None or fingerprint(kernel_set.kernel).library != "ggml"
        return {"fp32": _FP32, "tf32": _TF32}[precision] if is_sure and role != "E" else None
    if precision not in ("fp16", "bf16") or named not in (None, precision):
        return None
    if is_training or role not in "GL":
        return None
    # A kernel that is far from both ceilings gains little from raising them.
    counted = evidence.counters.kernels if evidence.counters else ()
    name = plain_name(kernel_set.kernel)
    if any(own.held_by_latency and plain_name(own.name) == name for own in counted):
        return None
    bound, _ = limit_of(kernel_set.kernel, operator, kernel_set.batch, ceilings, evidence.measured)
    if bound == "compute":
        return _FP8 if ceilings and "fp8" in ceilings.flops else None
    return _WEIGHTS if bound else None


def _ratio(change: _Change, kernel_set: KernelSet, ceilings: Ceilings | None) -> float:
    """The time in the new type over the time now: by the roofline for fp32, if that is known."""
    operator = kernel_set.operator
    if not (change is _FP32 and operator and operator.total_ns and ceilings):
        return change.ratio
    if "fp16" not in ceilings.flops:
        return change.ratio
    computing_s = operator.cost.flops / ceilings.flops["fp16"].sustained_per_s / _REACHED
    moving_s = operator.cost.bytes / 2 / ceilings.bandwidth.sustained_per_s / _REACHED
    ratio = float(np.fmax(computing_s, moving_s)) * 1e9 * operator.calls / operator.total_ns
    return min(max(ratio, 1 / 8), 1 / 2)


def _in_statistics(evidence: Evidence) -> Iterator[Advice]:
    """The same for a file that has only each kernel's total."""
    found: defaultdict[_Change, list[KernelSet]] = defaultdict(list)
    for own in evidence.listed:
        role = role_of_kernel(own.kernel, None)
        if role in PRODUCTS and (change := _change_for(evidence, own, role, is_training=False)):
            found[change].append(own)
    for change, sets in found.items():
        time_ns = sum(own.total_ns for own in sets)
        if time_ns >= _LEAST_SHARE * evidence.basis_ns > 0:
            gaining_ns = sum(max(own.total_ns - FLOOR_NS * own.count, 0) for own in sets)
            subject = quoted(fingerprint(own.kernel).short_name for own in sets)
            yield Advice(
                change.action.format(subject),
                change.cause,
                time_ns,
                round(gaining_ns * (1 - change.ratio)),
                pattern=change.pattern,
                evidence=change.evidence.format(
                    f"{time_ns / evidence.basis_ns:.0%} of kernel time"
                ),
                kernels=[own.kernel for own in sets[:5]],
            )
