"""FLOPs and bytes of a PyTorch operator.

Only operators that do one kind of work have a formula. `aten::linear`, `aten::matmul` and their
like have none, so the operators that they call are counted in their place.
"""

import math
from collections.abc import Callable
from functools import cache, partial

from aco.analyze.twin.paged_costs import EXPERTS, PAGED
from aco.analyze.twin.serving_costs import SERVING
from aco.analyze.twin.tensors import Cost, Tensor, broadcast, total_bytes
from aco.analyze.twin.torch_calls import Call
from aco.analyze.twin.torch_products import EXTENSIONS, PRODUCTS

Formula = Callable[[Call], Cost]

_UNARY = (
    "abs neg exp exp2 expm1 log log2 log1p sqrt rsqrt reciprocal sin cos tanh sigmoid erf relu "
    "relu6 leaky_relu elu gelu silu mish softplus hardtanh hardswish hardsigmoid threshold clamp "
    "clamp_min clamp_max floor ceil round sign sgn nan_to_num logical_not bitwise_not tril triu "
    "flip roll cumsum _softmax _log_softmax native_dropout"
)
_BINARY = (
    "add sub rsub mul div pow remainder floor_divide maximum minimum bitwise_and bitwise_or "
    "masked_fill threshold_backward gelu_backward silu_backward tanh_backward sigmoid_backward "
    "_softmax_backward_data _log_softmax_backward_data"
)
_TERNARY = "where addcmul addcdiv lerp"
_COMPARISONS = "eq ne lt le gt ge logical_and logical_or isnan"
_REDUCTIONS = "sum mean amax amin argmax argmin all any prod var std logsumexp"
_NORMS = (
    "native_layer_norm native_group_norm native_batch_norm _native_batch_norm_legit "
    "_native_batch_norm_legit_no_training cudnn_batch_norm miopen_batch_norm _fused_rms_norm"
)
_NORM_GRADIENTS = (
    "native_layer_norm_backward native_group_norm_backward native_batch_norm_backward "
    "cudnn_batch_norm_backward miopen_batch_norm_backward"
)
# These only move memory too, but a trace does not give the types or sizes of their tensors.
_UNSIZED = ("aten::cat", "aten::index", "aten::index_put_", "aten::topk", "aten::sort")


def _moving(size: float, like: Tensor) -> Cost:
    """The cost of an operator that only moves `size` bytes."""
    return Cost(0, size, like.precision)


def _pointwise(call: Call, arity: int, result_bytes: int | None = None) -> Cost:
    # A further tensor is the `out` argument.
    inputs = call.tensors(arity)
    # A tensor of no dimensions does not widen the result.
    widest = max(inputs, key=lambda tensor: (bool(tensor.shape), tensor.item_bytes))
    results = math.prod(broadcast([tensor.shape for tensor in inputs]))
    return _moving(total_bytes(inputs) + results * (result_bytes or widest.item_bytes), widest)


def _reduction(call: Call) -> Cost:
    # The result is small beside the input, and older traces do not tell its size.
    return _moving(call[0].bytes, call[0])


def _norm(call: Call) -> Cost:
    return _moving(total_bytes(call.tensors()) + call[0].bytes, call[0])


def _each_once(call: Call, count: int) -> Cost:
    """The cost of reading or writing each of the first `count` arguments once."""
    return _moving(total_bytes(call.tensors(count)), call[0])


def _lookup(table: Tensor, indexes: Tensor, results: int) -> Cost:
    written = results * table.item_bytes
    return _moving(indexes.bytes + written + min(written, table.bytes), table)


def _embedding(call: Call) -> Cost:
    return _lookup(call[0], call[1], call[1].elements * call[0].shape[-1])


def _index_select(call: Call) -> Cost:
    [axis] = call.integers(1)
    return _lookup(call[0], call[2], call[0].elements // call[0].shape[axis] * call[2].elements)


def _gather(call: Call) -> Cost:
    return _lookup(call[0], call[2], call[2].elements)


def _pool(call: Call) -> Cost:
    steps = call.integers(2) or call.integers(1)
    shrinking = math.prod(steps * 2 if len(steps) == 1 else steps)
    return _moving(call[0].bytes * (1 + 1 / shrinking), call[0])


@cache
def _formulas() -> dict[str, Formula]:
    groups: list[tuple[str, Formula]] = [
        (_UNARY, partial(_pointwise, arity=1)),
        (_BINARY, partial(_pointwise, arity=2)),
        (_TERNARY, partial(_pointwise, arity=3)),
        (_COMPARISONS, partial(_pointwise, arity=2, result_bytes=1)),
        (f"{_REDUCTIONS} _adaptive_avg_pool2d", _reduction),
        (f"{_NORMS} {_NORM_GRADIENTS}", _norm),
        ("copy", partial(_each_once, count=2)),
        ("fill zero", partial(_each_once, count=1)),
        ("embedding", _embedding),
        ("index_select", _index_select),
        ("gather", _gather),
        ("max_pool2d_with_indices avg_pool2d", _pool),
    ]
    aten = {
        name + in_place: formula
        for names, formula in groups
        for name in names.split()
        for in_place in ("", "_")
    }
    others = SERVING | EXTENSIONS | PAGED | EXPERTS
    return {f"aten::{name}": own for name, own in (aten | PRODUCTS).items()} | others


def torch_formula(name: str) -> Formula | None:
    return _formulas().get(name)


def does_one_job(name: str) -> bool:
    """Whether an operator does one kind of work, so that those inside it are its own details."""
    return name in _formulas() or name in _UNSIZED


def only_moves_memory(name: str) -> bool:
    """Whether one of PyTorch's own operators is bound by memory at any size."""
    namespace, _, own = name.partition("::")
    return namespace == "aten" and does_one_job(name) and not (own in PRODUCTS or name in EXPERTS)
