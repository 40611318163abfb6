"""Decides whether arithmetic or memory limits a kernel, from the best evidence available."""

import re
from collections.abc import Mapping
from typing import Literal

from aco.analyze.device_time.passes import PassBatch
from aco.analyze.fingerprints import Fingerprint, fingerprint, is_memory_bound
from aco.analyze.fingerprints.labels import plain_name
from aco.analyze.twin.ceilings import Ceilings
from aco.analyze.twin.roofline import Bound, place
from aco.analyze.twin.workload import Operator

LimitBasis = Literal["counters", "roofline", "intensity", "batch", "tile", "family"]
# Libraries name a product's kernel after its tile, and choose one so narrow only for a matrix that
# is thin or small. Each element is then used too few times to keep matrix units busy.
_THIN_TILE = 32
_TILE = re.compile(r"(?<![a-zA-Z\d])(\d+)x(\d+)")
_VECTOR_PRODUCT = re.compile(r"gemv|mat_vec|wvsplitk|skinny", re.IGNORECASE)
_DECODE_ATTENTION = re.compile(
    r"paged_attention_(?:v[12]|ll4mi)|decode|masked_multihead|mmha|xqa", re.IGNORECASE
)
# Latent attention shares its cache among so many heads that even its decode can be compute-bound.
_LATENT_ATTENTION = re.compile(r"(?<![a-zA-Z])mla|MLA|Mla")
# Vector units are slow enough for even a narrow tile to be bound by them.
_VECTOR_PRECISIONS = ("fp32", "fp64")
_WEIGHT_BYTES = {"fp64": 8, "fp32": 4, "tf32": 4, "fp8": 1, "int8": 1, "fp4": 0.5, "int4": 0.5}
# Where the ceilings are not known: the FLOPs for each byte below which memory is taken to be the
# limit, and above which arithmetic is. The ridges of common devices lie between the two.
_CPU_RIDGES, _VECTOR_RIDGES, _MATRIX_RIDGES = (4, 16), (4, 128), (32, 1024)
# Attention uses each cached key once for each of the sequence's new tokens.
_FEW_QUERIES = 8


def limit_of(
    kernel: str,
    operator: Operator | None,
    batch: PassBatch | None,
    ceilings: Ceilings | None,
    measured: Mapping[str, Bound] | None = None,
) -> tuple[Bound | None, LimitBasis]:
    """A GPU kernel's limit, or None if it is not known, and the kind of evidence for it.

    `measured` has the limits that hardware counters show, by the kernel's `plain_name`.
    """
    found = fingerprint(kernel)
    if measured and (plain := plain_name(kernel)) in measured:
        return measured[plain], "counters"
    by_family = is_memory_bound(found.family)
    if operator:
        bound, how = limit_of_operator(operator, ceilings, on_cpu=False)
        if bound:
            # A convolution's transposes only move memory, whatever limits the convolution.
            return "memory" if by_family else bound, how
    is_product = found.family in ("gemm", "moe")
    if is_product and _VECTOR_PRODUCT.search(kernel):
        return "memory", "tile"
    if bound := _by_batch(kernel, found, batch, ceilings):
        return bound, "batch"
    if is_product and found.precision not in _VECTOR_PRECISIONS:
        tile = _TILE.search(found.short_name)
        if tile and min(map(int, tile.groups())) <= _THIN_TILE:
            return "memory", "tile"
    # A family can show that a kernel is memory-bound, as an elementwise one is at any size. It
    # cannot show the opposite: the same GEMM or convolution is either, depending on its shapes.
    return "memory" if by_family else None, "family"


def limit_of_operator(
    operator: Operator, ceilings: Ceilings | None, *, on_cpu: bool
) -> tuple[Bound | None, LimitBasis]:
    """An operator's limit, by the roofline or, without ceilings, by its FLOPs for each byte."""
    placed = place(operator, ceilings)
    if placed.bound or placed.flops_per_byte is None:
        return placed.bound, "roofline"
    ridges = _CPU_RIDGES if on_cpu else gpu_ridges(placed.precision, None)
    return by_intensity(placed.flops_per_byte, ridges), "intensity"


def _by_batch(
    kernel: str, found: Fingerprint, batch: PassBatch | None, ceilings: Ceilings | None
) -> Bound | None:
    """The limit of a matrix product or attention kernel, from the tokens in its batch."""
    if found.family == "attention" and not _LATENT_ATTENTION.search(kernel):
        has_few_queries = batch and (batch.is_decode or batch.tokens <= _FEW_QUERIES)
        return "memory" if has_few_queries or _DECODE_ATTENTION.search(kernel) else None
    if batch is None or found.family not in ("gemm", "moe"):
        return None
    flops_per_byte = 2 * batch.tokens / _WEIGHT_BYTES.get(found.precision or "", 2)
    bound = by_intensity(flops_per_byte, gpu_ridges(found.precision, ceilings))
    # An expert gets only some of the tokens, so a large batch proves nothing.
    return None if (found.family, bound) == ("moe", "compute") else bound


def gpu_ridges(precision: str | None, ceilings: Ceilings | None) -> tuple[float, float]:
    """The FLOPs for each byte up to which memory is the limit, and from which arithmetic is.

    They are the same if the device's ceilings are known.
    """
    # Weights that are narrower than the device's units are widened to 16 bits.
    names = [precision] if precision in _VECTOR_PRECISIONS else [precision, "bf16", "fp16"]
    for name in names:
        if ceilings and name in ceilings.flops:
            ridge = ceilings.flops[name].per_s / ceilings.bandwidth.per_s
            return ridge, ridge
    return _VECTOR_RIDGES if precision in _VECTOR_PRECISIONS else _MATRIX_RIDGES


def by_intensity(flops_per_byte: float, ridges: tuple[float, float]) -> Bound | None:
    lowest, highest = ridges
    if flops_per_byte <= lowest:
        return "memory"
    return "compute" if flops_per_byte >= highest else None
