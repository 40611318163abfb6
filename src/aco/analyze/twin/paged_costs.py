"""FLOPs and bytes of attention over a paged cache, and of mixtures of experts.

Their work depends on values in tensors, which no trace has. The lengths of the sequences come from
a server's annotation, or from the arguments where those fix them. Tokens are taken to choose their
experts evenly.
"""

import math
from collections.abc import Callable
from functools import partial

from aco.analyze.twin.pass_lengths import Lengths
from aco.analyze.twin.tensors import UNEXPECTED, Cost, Tensor, Unknown
from aco.analyze.twin.torch_calls import Call

_NO_LENGTHS = (
    "its sequences' lengths are not in the trace; vLLM's `detailed_trace_annotation` records them"
)


def _attention(query: Tensor, lengths: Lengths, heads: int, width: int, item_bytes: float) -> Cost:
    """Causal attention over a cache with `heads` heads, whose values have `width` elements."""
    _, query_heads, depth = query.shape
    each_pair = 2 * query_heads * (depth + width)
    # A replayed graph pads the queries, and the kernel skips the padding.
    moved = lengths.queries * query_heads * (depth + width) * query.item_bytes
    moved += lengths.keys * heads * (depth + width) * item_bytes
    masked = (lengths.query_pairs - lengths.queries) / 2
    if not 0 <= masked < lengths.pairs:
        raise Unknown(UNEXPECTED)
    return Cost(lengths.pairs * each_pair, moved, query.precision, 1 - masked / lengths.pairs)


def _annotated(call: Call, query: Tensor) -> Lengths | None:
    """The pass's lengths, unless this call has fewer queries, as that of a draft model has."""
    return call.lengths if call.lengths and 0 < call.lengths.queries <= query.shape[0] else None


def _even(sequences: int, queries: int, most_queries: int, most_keys: int) -> Lengths:
    """The lengths, where the longest sequence fixes them: it is alone, or all are whole prompts."""
    if queries != sequences * most_queries or (sequences > 1 and most_keys != most_queries):
        raise Unknown(_NO_LENGTHS)
    return Lengths(queries, sequences * most_keys, queries * most_queries, queries * most_keys)


def _any_layer(call: Call) -> Cost:
    raise Unknown("the trace does not show its cache's type, or whether it has a sliding window")


def _batch_prefill(call: Call) -> Cost:
    query, values = call[0], call[2]
    if not call.says_true(12) or call.integers(13)[0] >= 0:
        raise Unknown("it is not causal, or has a sliding window")
    lengths = _annotated(call, query) or _even(
        call[3].elements - 1, query.shape[0], call.integers(6)[0], call.integers(7)[0]
    )
    return _attention(query, lengths, values.shape[-2], values.shape[-1], values.item_bytes)


def _decode(call: Call, first: int, longest: int) -> Cost:
    """One query a sequence. `first` is its position, and `longest` that of `max_seq_len`."""
    query, values = call[first], call[first + 2]
    lengths = _annotated(call, query)
    if lengths is None or lengths.queries != lengths.query_pairs:
        lengths = _even(query.shape[0], query.shape[0], 1, call.integers(longest)[0])
    return _attention(query, lengths, values.shape[1], query.shape[-1], values.item_bytes)


def _used_share(experts: int, tokens: int, chosen: int) -> float:
    """The expected share of the experts that at least one token chooses."""
    return float(1 - (1 - min(chosen / experts, 1)) ** tokens)


def _experts(call: Call, first: int = 0, choices: int = 3) -> Cost:
    """Both products of each expert. The tokens are at `first`, followed by the two weights."""
    source, up, down = (call[first + index] for index in range(3))
    tokens, depth, chosen = math.prod(source.shape[:-1]), source.shape[-1], call[choices].shape[-1]
    (local, columns, stored), (_, results, inner) = up.shape, down.shape
    if results != depth or depth % stored:
        raise Unknown(UNEXPECTED)
    # With experts on several ranks, a list of 32-bit integers has an entry for each of them all.
    later = (call[index] for index in range(choices + 2, len(call)) if call.is_tensor(index))
    maps = [own for own in later if (len(own.shape), own.precision, own.item_bytes) == (1, None, 4)]
    experts = max([local, *(own.elements for own in maps)])
    # Weights of 4 bits are packed along each product's depth.
    weights = depth * (columns + inner * (depth // stored))
    weight_bytes = (up.bytes + down.bytes) * _used_share(experts, tokens, chosen)
    return Cost(
        2 * tokens * chosen * weights * local // experts,
        2 * source.bytes + weight_bytes,
        "fp8" if up.precision == "fp8" else source.precision,
        weight_bytes=weight_bytes,
    )


def _grouped(source: Tensor, weights: Tensor, rows: int, columns: int) -> Cost:
    """One product of each expert, with a row for each choice of each token."""
    if (len(source.shape), len(weights.shape)) != (2, 3):
        raise Unknown(UNEXPECTED)
    weight_bytes = weights.bytes * _used_share(weights.shape[0], rows, 1)
    moved = source.bytes + weight_bytes + rows * columns * source.item_bytes
    flops = 2 * rows * columns * source.shape[1]
    return Cost(flops, moved, source.precision, weight_bytes=weight_bytes)


def _grouped_mm(call: Call) -> Cost:
    return _grouped(call[0], call[1], call[0].shape[0], call[1].shape[-1])


def _marlin(call: Call) -> Cost:
    rows, columns = call[1].shape
    return _grouped(call[0], call[2], rows, columns)


_FUSED_EXPERTS = (
    "vllm::fused_experts vllm::inplace_fused_experts vllm::outplace_fused_experts "
    "vllm::rocm_aiter_fused_moe vllm::rocm_aiter_asm_moe_tkw1 sglang::inplace_fused_experts "
    "sglang::outplace_fused_experts"
)
PAGED: dict[str, Callable[[Call], Cost]] = {
    "vllm::unified_attention": _any_layer,
    "vllm::unified_attention_with_output": _any_layer,
    "aiter::mha_batch_prefill": _batch_prefill,
    "_C::paged_attention_v1": partial(_decode, first=1, longest=9),
    "_C::paged_attention_v2": partial(_decode, first=4, longest=12),
    "_rocm_C::paged_attention": partial(_decode, first=4, longest=13),
}
EXPERTS: dict[str, Callable[[Call], Cost]] = {
    **dict.fromkeys(_FUSED_EXPERTS.split(), _experts),
    "_C::fused_experts_cpu": partial(_experts, first=1, choices=4),
    "_C::cpu_fused_moe": partial(_experts, first=1, choices=6),
    "_moe_C::moe_wna16_marlin_gemm": _marlin,
    "aten::_grouped_mm": _grouped_mm,
}
