"""FLOPs and bytes of the operators that vLLM, SGLang and AMD's AITER register with PyTorch.

The positions of the arguments follow each project's `torch_bindings.cpp` or its like.
"""

import math
from collections.abc import Callable
from functools import partial

from aco.analyze.twin.tensors import Cost, Tensor, total_bytes
from aco.analyze.twin.torch_calls import Call

_QUANTISED = ("fp8", "int8", "fp4")


def _matrix_product(source: Tensor, columns: int, weight_bytes: float, result_bytes: float) -> Cost:
    """`source` times weights that give `columns` results for each of its rows."""
    rows, depth = math.prod(source.shape[:-1]), source.shape[-1]
    moved = source.bytes + weight_bytes + rows * columns * result_bytes
    return Cost(
        2 * rows * columns * depth,
        moved,
        source.precision,
        weight_bytes=weight_bytes,
        dimensions=(rows, columns, depth),
    )


def _into(call: Call, result: int, source: int, weight: int | None = None) -> Cost:
    """A product that writes into an argument. oneDNN keeps its weights behind a handle."""
    left, out = call[source], call[result]
    columns = out.shape[-1]
    size = left.shape[-1] * columns * left.item_bytes if weight is None else call[weight].bytes
    return _matrix_product(left, columns, size, out.item_bytes)


def _returned(call: Call, source: int, weight: int, column_axis: int) -> Cost:
    """A product that returns its result. A quantised one gives 16 bits."""
    left, right = call[source], call[weight]
    size = 2 if left.precision in _QUANTISED else left.item_bytes
    return _matrix_product(left, right.shape[column_axis], right.bytes, size)


def _packed(call: Call, weight: int, scales: int) -> Cost:
    """A product with weights packed into integers. There is a scale for each column."""
    left = call[0]
    size = call[weight].bytes + call[scales].bytes
    return _matrix_product(left, call[scales].shape[-1], size, left.item_bytes)


def _each_once(call: Call, count: int) -> Cost:
    """Each tensor among the first `count` arguments is read or written once."""
    return Cost(0, total_bytes(call.tensors(count)), call[0].precision)


def _in_and_out(call: Call, count: int) -> Cost:
    """As `_each_once`, with a result as large as the first argument."""
    return Cost(0, total_bytes(call.tensors(count)) + call[0].bytes, call[0].precision)


def _gated(call: Call) -> Cost:
    return Cost(0, 1.5 * call[0].bytes, call[0].precision)


def _fused_add_norm(call: Call) -> Cost:
    return Cost(0, 2 * total_bytes(call.tensors(2)) + call[2].bytes, call[0].precision)


def _rotary(call: Call) -> Cost:
    # It reads one row of the table of angles for each position.
    angles = call[0].elements * call[4].shape[-1] * call[4].item_bytes
    return Cost(0, 2 * total_bytes(call.tensors(3)[1:]) + angles, call[1].precision)


def _to_cache(call: Call) -> Cost:
    written = (call[0].elements + call[1].elements) * call[2].item_bytes
    return Cost(0, call[0].bytes + call[1].bytes + written, call[0].precision)


_ACTIVATIONS = (
    "silu_and_mul mul_and_silu gelu_and_mul gelu_tanh_and_mul fatrelu_and_mul swigluoai_and_mul "
    "gelu_new gelu_fast gelu_quick"
)
_QUANTISERS = (
    "static_scaled_fp8_quant dynamic_scaled_fp8_quant dynamic_per_token_scaled_fp8_quant "
    "static_scaled_int8_quant dynamic_scaled_int8_quant per_token_group_fp8_quant"
)
_SGLANG_QUANTISERS = (
    "sgl_per_token_quant_fp8 sgl_per_tensor_quant_fp8 sgl_per_token_group_quant_8bit"
)
# Each entry has namespaces, the names in each of them, and their formula.
_GROUPS: list[tuple[str, str, Callable[[Call], Cost]]] = [
    ("_C", "onednn_mm onednn_scaled_mm", partial(_into, result=0, source=1)),
    ("_C", "cutlass_scaled_mm cutlass_scaled_mm_azp", partial(_into, result=0, source=1, weight=2)),
    ("_C", "cpu_gemm_wna16", partial(_into, result=2, source=0, weight=1)),
    ("_C", "awq_gemm", partial(_packed, weight=1, scales=2)),
    ("_C", "gptq_gemm", partial(_packed, weight=1, scales=3)),
    ("_C", "marlin_gemm", partial(_packed, weight=2, scales=4)),
    ("_rocm_C", "LLMM1 wvSplitK wvSplitKQ", partial(_returned, source=1, weight=0, column_axis=0)),
    ("vllm", "rocm_unquantized_gemm", partial(_returned, source=0, weight=1, column_axis=0)),
    (
        "sgl_kernel",
        "fp8_scaled_mm int8_scaled_mm fp8_blockwise_scaled_mm",
        partial(_returned, source=0, weight=1, column_axis=-1),
    ),
    (
        "sgl_kernel",
        "weight_packed_linear fp8_scaled_mm_cpu int8_scaled_mm_cpu",
        partial(_returned, source=0, weight=1, column_axis=0),
    ),
    ("_C sgl_kernel aiter", f"{_ACTIVATIONS} {_QUANTISERS}", partial(_each_once, count=2)),
    ("sgl_kernel", _SGLANG_QUANTISERS, partial(_each_once, count=2)),
    ("sgl_kernel", "silu_and_mul_cpu gelu_and_mul_cpu gelu_tanh_and_mul_cpu", _gated),
    ("_C", "rms_norm rms_norm_dynamic_per_token_quant", partial(_each_once, count=3)),
    ("sgl_kernel aiter", "rmsnorm gemma_rmsnorm", partial(_each_once, count=3)),
    ("sgl_kernel", "rmsnorm_cpu", partial(_in_and_out, count=2)),
    ("aiter", "add_rmsnorm", partial(_each_once, count=5)),
    ("_C", "fused_add_rms_norm", _fused_add_norm),
    (
        "sgl_kernel",
        "fused_add_rmsnorm gemma_fused_add_rmsnorm fused_add_rmsnorm_cpu",
        _fused_add_norm,
    ),
    ("_C sgl_kernel", "rotary_embedding rotary_embedding_cpu", _rotary),
    ("sgl_kernel", "apply_rope_pos_ids_cos_sin_cache", partial(_each_once, count=4)),
    ("_C_cache_ops", "reshape_and_cache reshape_and_cache_flash concat_and_cache_mla", _to_cache),
    ("_C", "cpu_attn_reshape_and_cache", _to_cache),
    ("sglang", "store_cache", _to_cache),
    ("_moe_C", "moe_sum", partial(_each_once, count=2)),
]


def _packed_linear(call: Call) -> Cost:
    """vLLM's copy of SGLang's product. Later releases pass the result first."""
    if call.is_tensor(2) and len(call[2].shape) > 1:
        return _into(call, result=0, source=1, weight=2)
    return _returned(call, source=0, weight=1, column_axis=0)


SERVING: dict[str, Callable[[Call], Cost]] = {
    f"{namespace}::{name}": formula
    for namespaces, names, formula in _GROUPS
    for namespace in namespaces.split()
    for name in names.split()
} | {"_C::weight_packed_linear": _packed_linear}
