"""FLOPs and bytes of an ONNX node, original or fused, from its tensors alone.

A profile has no attributes, so each formula reads what it needs from the shapes of the results.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from aco.analyze.fingerprints import fingerprint, is_memory_bound
from aco.analyze.twin.tensors import Cost, Tensor, Unknown, total_bytes

Tensors = Sequence[Tensor]
# These touch no element: they return the input under another shape, or a fact about its shape.
_VIEWS = ("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Shape", "Size", "Constant")
_LOOKUPS = ("Gather", "GatherElements", "GatherND", "GatherBlockQuantized", "Slice")
NO_FORMULA = "there is no formula for it"


def _cost(flops: int, inputs: Tensors, outputs: Tensors, precision: str | None = None) -> Cost:
    weights = total_bytes([tensor for tensor in inputs if tensor.is_weight])
    moved = total_bytes(inputs) + total_bytes(outputs)
    precision = precision or (inputs or outputs)[0].precision
    return Cost(flops, moved, precision, weight_bytes=weights)


def _product(inputs: Tensors, outputs: Tensors, precision: str | None = None) -> Cost:
    left, result = inputs[0], outputs[0]
    depth = left.shape[-1]
    is_transposed = len(left.shape) == len(result.shape) > 1 and left.shape[-2] != result.shape[-2]
    if is_transposed:
        depth = left.elements // math.prod(result.shape[:-1])
    if not any(tensor.is_weight or depth in tensor.shape[-2:] for tensor in inputs[1:]):
        # A profile leaves out the weights that ONNX Runtime has packed.
        inputs = [*inputs, replace(left, shape=(depth, result.shape[-1]), is_weight=True)]
    cost = _cost(2 * result.elements * depth, inputs, outputs, precision)
    return replace(cost, dimensions=(1, 1, *result.shape, depth)[-3:])


def _convolution(inputs: Tensors, outputs: Tensors, transposed: bool = False) -> Cost:
    rank = len(inputs[0].shape)
    weight = next((tensor for tensor in inputs[1:] if len(tensor.shape) == rank), None)
    if weight is None:
        raise Unknown("the profile leaves out its packed weights")
    swept = inputs[0] if transposed else outputs[0]
    precision = "int8" if weight.precision == "int8" else None
    return _cost(2 * swept.elements * math.prod(weight.shape[1:]), inputs, outputs, precision)


def _attention(inputs: Tensors, outputs: Tensors) -> Cost:
    source, result = inputs[0], outputs[0]
    projection = 0
    if len(outputs) > 1 and len(outputs[1].shape) > 3:
        keys = outputs[1].shape[-2]
    elif len(inputs) > 2 and len(inputs[1].shape) == len(inputs[2].shape) > 2:
        keys = inputs[1].shape[-2]
    else:
        keys = source.shape[1]
    # ONNX Runtime's own Attention also projects its input, by weights in its second argument.
    if len(inputs) > 1 and len(inputs[1].shape) == 2 and inputs[1].shape[0] == source.shape[-1]:
        projection = 2 * source.elements * inputs[1].shape[1]
    return _cost(projection + 4 * result.elements * keys, inputs, outputs)


def _projecting_attention(inputs: Tensors, outputs: Tensors) -> Cost:
    """Attention that projects its input first. Packed weights are inferred from the shapes."""
    if len(inputs) < 2 or len(inputs[1].shape) < 2:
        shape = (inputs[0].shape[-1], 3 * outputs[0].shape[-1])
        inputs = [inputs[0], replace(inputs[0], shape=shape, is_weight=True), *inputs[1:]]
    return _attention(inputs, outputs)


def _recurrence(inputs: Tensors, outputs: Tensors) -> Cost:
    source, *weights = inputs[:3]
    if len(weights) < 2 or any(len(weight.shape) != 3 for weight in weights):
        raise Unknown("the profile leaves out its packed weights")
    flops = 2 * math.prod(source.shape[:2]) * sum(weight.elements for weight in weights)
    return _cost(flops, inputs, outputs)


def _lookup(inputs: Tensors, outputs: Tensors) -> Cost:
    read = min(outputs[0].elements * inputs[0].item_bytes, inputs[0].bytes)
    return Cost(0, read + total_bytes(inputs[1:]) + total_bytes(outputs), inputs[0].precision)


def _embed_and_normalise(inputs: Tensors, outputs: Tensors) -> Cost:
    read = sum(min(tensor.bytes, outputs[0].bytes) for tensor in inputs)
    return Cost(0, read + total_bytes(outputs), outputs[0].precision)


_GROUPS: list[tuple[str, Callable[[Tensors, Tensors], Cost]]] = [
    ("MatMul FusedMatMul TransposeMatMul Gemm FusedGemm GemmFastGelu MatMulNBits", _product),
    (
        "MatMulInteger QLinearMatMul QGemm MatMulIntegerToFloat DynamicQuantizeMatMul",
        partial(_product, precision="int8"),
    ),
    ("Conv FusedConv NhwcConv NhwcFusedConv ConvInteger QLinearConv", _convolution),
    ("ConvTranspose", partial(_convolution, transposed=True)),
    ("Attention QAttention", _projecting_attention),
    ("MultiHeadAttention GroupQueryAttention", _attention),
    ("LSTM GRU RNN", _recurrence),
    ("EmbedLayerNormalization", _embed_and_normalise),
    (" ".join(_LOOKUPS), _lookup),
    (" ".join(_VIEWS), lambda inputs, outputs: Cost(0, 0)),
]
_FORMULAS = {name: formula for names, formula in _GROUPS for name in names.split()}


def node_cost(op_type: str, inputs: Tensors, outputs: Tensors) -> Cost:
    """The cost of one run of a node. Raises Unknown without shapes or a formula."""
    if not outputs:
        raise Unknown("its shapes are not known")
    if formula := _FORMULAS.get(op_type):
        return formula(inputs, outputs)
    family = fingerprint(op_type, op_type).family
    if is_memory_bound(family) or family == "shape":
        return _cost(0, inputs, outputs)
    raise Unknown(NO_FORMULA)
