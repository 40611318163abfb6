"""FLOPs and bytes of PyTorch's matrix products, convolutions and attention."""

import math
from collections.abc import Callable
from functools import partial

from aco.analyze.twin.tensors import Cost, Shape, Unknown, broadcast, total_bytes
from aco.analyze.twin.torch_calls import Call


def _product(call: Call, first: int = 0, result_bytes: float | None = None) -> Cost:
    """A matrix product whose operands are the arguments at `first` and after it."""
    left, right = call[first], call[first + 1]
    columns = right.shape[-1] if len(right.shape) > 1 else 1
    rows = left.shape[-2] if len(left.shape) > 1 else 1
    results = math.prod(broadcast([left.shape[:-2], right.shape[:-2]])) * rows * columns
    moved = total_bytes(call.tensors(first + 2)) + results * (result_bytes or left.item_bytes)
    dimensions = rows, columns, left.shape[-1]
    return Cost(2 * results * left.shape[-1], moved, left.precision, dimensions=dimensions)


def _linear(call: Call) -> Cost:
    source, weight = call[0], call[1]
    results = math.prod(source.shape[:-1]) * weight.shape[0]
    moved = source.bytes + weight.bytes + results * source.item_bytes
    return Cost(2 * results * source.shape[-1], moved, source.precision)


def _each(values: Shape, count: int) -> Shape:
    """Repeat a setting that was given once for all `count` axes."""
    return values * count if len(values) == 1 else values


def _convolution(call: Call, stride: int, padding: int, dilation: int, general: bool) -> Cost:
    """`stride`, `padding` and `dilation` are the positions of those arguments.

    Only the `general` form, `aten::convolution`, can be transposed.
    """
    source, weight = call[0], call[1]
    window = weight.shape[2:]
    settings = [_each(call.integers(index), len(window)) for index in (stride, padding, dilation)]
    axes = list(zip(source.shape[2:], window, *settings, strict=True))
    if general and call.says_true(6):
        extra = _each(call.integers(7), len(window))
        sizes = [
            (size - 1) * step - 2 * pad + spread * (width - 1) + 1 + more
            for (size, width, step, pad, spread), more in zip(axes, extra, strict=True)
        ]
        channels, places = weight.shape[1] * call.integers(8)[0], math.prod(source.shape[2:])
    else:
        sizes = [
            (size + 2 * pad - spread * (width - 1) - 1) // step + 1
            for size, width, step, pad, spread in axes
        ]
        channels, places = weight.shape[0], math.prod(sizes)
    results = source.shape[0] * channels * math.prod(sizes)
    moved = total_bytes(call.tensors(3)) + results * source.item_bytes
    return Cost(2 * source.shape[0] * places * weight.elements, moved, source.precision)


def _convolution_backward(call: Call) -> Cost:
    gradient, source, weight = call[0], call[1], call[2]
    of_source, of_weight, _ = call.flags(10)
    swept = source if call.says_true(7) else gradient
    flops = 2 * swept.shape[0] * math.prod(swept.shape[2:]) * weight.elements
    # Each of the two gradients reads one of these tensors, and writes one of the other's size.
    moved = gradient.bytes + (of_source + of_weight) * (source.bytes + weight.bytes)
    return Cost(flops * (of_source + of_weight), moved, gradient.precision)


def _attention(call: Call, causal: int, length_axis: int = -2, backward: bool = False) -> Cost:
    """`causal` is the position of that flag, and `length_axis` the axis of the sequence."""
    query, key, value = (call[index + backward] for index in range(3))
    if len(query.shape) != 4:
        raise Unknown("its sequences' lengths are in a tensor, whose values are not recorded")
    queries, keys = query.shape[length_axis], key.shape[length_axis]
    rows, depth, width = math.prod(query.shape[:-1]), query.shape[-1], value.shape[-1]
    # The backward pass computes the scores again, and two gradients for each of the two products.
    flops = 2 * rows * keys * (3 * depth + 2 * width if backward else depth + width)
    moved = query.bytes + key.bytes + value.bytes + rows * width * query.item_bytes
    share = 1.0
    if call.says_true(causal) and queries == keys:
        share = (keys + 1) / (2 * keys)
    return Cost(flops, moved * (1 + backward), query.precision, share)


_SDPA = "_scaled_dot_product_"
PRODUCTS: dict[str, Callable[[Call], Cost]] = {
    **dict.fromkeys(("mm", "bmm", "mv", "dot"), _product),
    **dict.fromkeys(
        ("addmm", "addmm_", "baddbmm", "baddbmm_", "addmv", "addmv_", "_addmm_activation"),
        partial(_product, first=1),
    ),
    "_scaled_mm": partial(_product, result_bytes=2),
    "_int_mm": partial(_product, result_bytes=4),
    "mkldnn_linear": _linear,
    **dict.fromkeys(
        ("convolution", "_convolution"),
        partial(_convolution, stride=3, padding=4, dilation=5, general=True),
    ),
    "cudnn_convolution": partial(_convolution, padding=2, stride=3, dilation=4, general=False),
    **dict.fromkeys(
        ("miopen_convolution", "miopen_depthwise_convolution", "mkldnn_convolution"),
        partial(_convolution, padding=3, stride=4, dilation=5, general=False),
    ),
    "convolution_backward": _convolution_backward,
    f"{_SDPA}flash_attention": partial(_attention, causal=4),
    f"{_SDPA}flash_attention_for_cpu": partial(_attention, causal=4),
    f"{_SDPA}efficient_attention": partial(_attention, causal=6),
    f"{_SDPA}cudnn_attention": partial(_attention, causal=6),
    "_flash_attention_forward": partial(_attention, causal=8, length_axis=-3),
    f"{_SDPA}flash_attention_backward": partial(_attention, causal=11, backward=True),
    f"{_SDPA}flash_attention_for_cpu_backward": partial(_attention, causal=7, backward=True),
    f"{_SDPA}efficient_attention_backward": partial(_attention, causal=11, backward=True),
    f"{_SDPA}cudnn_attention_backward": partial(_attention, causal=14, backward=True),
}
EXTENSIONS: dict[str, Callable[[Call], Cost]] = {
    "flash_attn::_flash_attn_forward": partial(_attention, causal=5, length_axis=-3),
}
