"""The inputs that a model is measured on: the user's arrays, and seeded ones for the rest."""

import math
import shlex
import zlib
from collections.abc import Mapping, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import psutil

from aco.errors import AcoError, closest
from aco.lab.ort.dimensions import names_in, solved
from aco.lab.ort.feeds import NARROW_FLOATS, Value, numpy_type
from aco.lab.ort.model import Model, TensorSpec
from aco.lab.ort.supplied_inputs import read_supplied

InputShape = tuple[int, ...]
Values = dict[str, Value]
_SEQUENCE_LENGTH, _LONGEST_SEQUENCE = 4, 10_000
_SHOWN_VALUES = 4


def make_inputs(
    model: Model, shapes: Mapping[str, InputShape], file: Path | None, seed: int
) -> Values:
    """A value for each input of the model: from `file`, or else generated.

    A key of `shapes` names an input, or a symbolic dimension such as `batch_size`.
    """
    supplied = read_supplied(model, file) if file else {}
    tensors = {tensor.name: tensor for tensor in model.inputs}
    known = {name: _shape_of(value) for name, value in supplied.items()}
    given = {name: _with_length(tensors.get(name), shape) for name, shape in shapes.items()}
    for name in known.keys() & given.keys():
        if known[name] != given[name]:
            raise AcoError(
                f"{name} is {format_shape(known[name])} in {file}, but its shape is also "
                f"given as {format_shape(given[name])}",
                "Give only one of the two.",
            )
    resolved = _resolve_shapes(model, known | given)
    return {
        name: supplied[name] if name in supplied else _make_up(model, tensor, resolved[name], seed)
        for name, tensor in tensors.items()
    }


def explain_guesses(
    model: Model, values: Values, shapes: Mapping[str, InputShape], file: Path | None
) -> list[str]:
    """A warning for each made-up input whose length or values decide how much of the model runs."""
    sequences = [tensor for tensor in model.inputs if tensor.is_sequence]
    supplied = read_supplied(model, file) if file and (model.decisions or sequences) else {}
    warnings = [
        f"the made-up sequence {tensor.name} has {shape[0]} tensors. To set that, put the length "
        f"before their shape, as in --shape {tensor.name}={format_shape(shape)}"
        for tensor in sequences
        if tensor.name not in supplied
        and (shape := _shape_of(values[tensor.name])) != shapes.get(tensor.name)
    ]
    for name, decisions in model.decisions.items():
        if name in supplied or not isinstance(array := values[name], np.ndarray):
            continue
        is_short = array.size <= _SHOWN_VALUES
        value = str(array.tolist()) if is_short else "array"
        more = f" and of {len(decisions) - 1} more" if len(decisions) > 1 else ""
        argument = f"{name}={value}" if name.isidentifier() else f"**{{{name!r}: {value}}}"
        warnings.append(
            f"the made-up input {name}{f' = {value}' * is_short} decides {decisions[0]}{more}, so "
            "another value can take another time. To set it, save it with "
            f"numpy.savez('inputs.npz', {argument}) and add --inputs inputs.npz"
        )
    return warnings


def format_shape(shape: Sequence[int | str | None]) -> str:
    separator = "x" if all(isinstance(size, int) for size in shape) else " x "
    return separator.join("?" if size is None else str(size) for size in shape) or "a scalar"


def batch_size(model: Model, values: Values) -> int | None:
    """The size of the batch, or None if the model's shapes leave none open."""
    if (place := _batch_axis(model)) is None:
        return None
    return _shape_of(values[place[0].name])[place[1]]


def batch_dimension(model: Model) -> str | None:
    """The name of the batch's dimension, if it has one."""
    place = _batch_axis(model)
    return str((place[0].shape or [])[place[1]]) if place else None


def _batch_axis(model: Model) -> tuple[TensorSpec, int] | None:
    """The input and axis of a dimension that is named like a batch, or else a dynamic first one."""
    axes = [
        (tensor, axis, str(size).lower())
        for tensor in model.inputs
        for axis, size in enumerate(tensor.shape or [])
        if type(size) is not int and not tensor.is_sequence
    ]
    named = (each for each in axes if "batch" in each[2] and names_in(each[2]) == [each[2]])
    found = next(chain(named, (each for each in axes if each[1] == 0)), None)
    return found[:2] if found else None


def _shape_of(value: Value) -> InputShape:
    return (len(value), *value[0].shape) if isinstance(value, list) else value.shape


def _declared(tensor: TensorSpec) -> list[int | str | None] | None:
    """An input's declared shape. A sequence's starts with its length, which is never stated."""
    return (
        [None, *tensor.shape] if tensor.is_sequence and tensor.shape is not None else tensor.shape
    )


def _with_length(tensor: TensorSpec | None, shape: InputShape) -> InputShape:
    """A given shape, with a sequence's length in front if it is only that of its tensors."""
    lacks_length = tensor and tensor.is_sequence and len(shape) == len(tensor.shape or ())
    return (_SEQUENCE_LENGTH, *shape) if lacks_length else shape


def _resolve_shapes(model: Model, given: Mapping[str, InputShape]) -> dict[str, InputShape]:
    tensors = {tensor.name: tensor for tensor in model.inputs}
    dimensions = [size for each in model.inputs for size in each.shape or [] if type(size) is str]
    symbols = [name for size in dimensions for name in (size, *names_in(size))]
    sizes: dict[str, int] = {}
    for name, shape in given.items():
        if name in tensors:
            _bind(tensors[name], shape, sizes)
        elif name not in symbols:
            raise AcoError(
                f"{model.path} has no input or dimension named {name!r}",
                closest(name, list(dict.fromkeys([*tensors, *symbols]))),
            )
        elif len(shape) != 1:
            raise AcoError(
                f"{name} is one dimension",
                f"Give it one size: --shape {name}=8. To try several: --sweep {name}=1,8,32.",
            )
    sizes |= {name: shape[0] for name, shape in given.items() if name not in tensors}
    sizes = solved(dimensions, sizes)
    return {
        name: given[name] if name in given else _fill(model, tensor, sizes)
        for name, tensor in tensors.items()
    }


def _bind(tensor: TensorSpec, shape: InputShape, sizes: dict[str, int]) -> None:
    """Check a shape against the declared one, and note the sizes that it gives to symbols."""
    if (declared := _declared(tensor)) is None:
        return
    pairs = list(zip(declared, shape, strict=False))
    if len(shape) != len(declared) or any(type(want) is int and want != got for want, got in pairs):
        raise AcoError(
            f"{tensor.name} cannot be {format_shape(shape)}: "
            f"the model declares {format_shape(declared)}",
            "Give a shape with those dimensions.",
        )
    for symbol, size in pairs:
        if isinstance(symbol, str):
            sizes.setdefault(symbol, size)


def _fill(model: Model, tensor: TensorSpec, sizes: Mapping[str, int]) -> InputShape:
    """An input's shape, with the known sizes in place of its symbols."""
    declared = [None] if tensor.shape is None else tensor.shape
    shape = [sizes.get(size) if isinstance(size, str) else size for size in declared]
    length = [_SEQUENCE_LENGTH] * tensor.is_sequence
    if None in shape:
        # No default: latency depends on the shape, so a guess would be a wrong answer.
        guess = [size or (1 if axis == 0 else 128) for axis, size in enumerate(shape)]
        example = f"--shape {tensor.name}={format_shape(length + guess)}"
        example = _flags_for_symbols(model, sizes) or example
        raise AcoError(
            f"the shape of input {tensor.name} of {model.path} is not known: "
            f"it is {format_shape(declared)}",
            f"Give it, for example with {example}.",
        )
    return (*length, *(size for size in shape if size is not None))


def _flags_for_symbols(model: Model, sizes: Mapping[str, int]) -> str:
    """Flags for all the sizes that are still needed, if one input's shape cannot give them.

    That is so in a model with formulas. It gives "" for other models, or if a size has no name.
    """
    dimensions = [size for tensor in model.inputs for size in tensor.shape or []]
    if None in dimensions or any(tensor.shape is None for tensor in model.inputs):
        return ""
    symbols = [size for size in dimensions if type(size) is str]
    if all(names_in(size) == [size] for size in symbols):
        return ""
    flags: dict[str, int] = {}
    for name in sorted((name for size in symbols for name in names_in(size)), key=len):
        if name not in solved(symbols, {**sizes, **flags}):
            flags[name] = 1 if "batch" in name.lower() else 128
    return " ".join(f"--shape {shlex.quote(f'{name}={size}')}" for name, size in flags.items())


def _make_up(model: Model, tensor: TensorSpec, shape: InputShape, seed: int) -> Value:
    if tensor.is_sequence and not 0 < shape[0] <= _LONGEST_SEQUENCE:
        raise AcoError(
            f"the sequence {tensor.name} cannot have {shape[0]:,} tensors",
            f"Start its shape with a length from 1 to {_LONGEST_SEQUENCE:,}.",
        )
    array = _generate(model, tensor, shape, seed)
    return [np.asarray(member) for member in array] if tensor.is_sequence else array


def _generate(model: Model, tensor: TensorSpec, shape: InputShape, seed: int) -> np.ndarray:
    """Make up plausible values for an input, going by its type and its name."""
    is_narrow = tensor.dtype in NARROW_FLOATS
    if tensor.dtype is None or not (
        (dtype := numpy_type(tensor.dtype)).kind in "biuf" or is_narrow
    ):
        raise AcoError(
            f"aco cannot make up input {tensor.name} of {model.path}, "
            f"which is {tensor.dtype or 'not a tensor'}",
            "Supply it with --inputs FILE.npz.",
        )
    if math.prod(shape) * 8 > psutil.virtual_memory().available:
        raise AcoError(
            f"{tensor.name} of shape {format_shape(shape)} does not fit in memory",
            "Give a smaller shape.",
        )
    # Seeded by name, so that one input's values do not depend on the others.
    random = np.random.default_rng([seed, zlib.crc32(tensor.name.encode())])
    name = tensor.name.lower()
    if "mask" in name:
        return np.ones(shape, dtype)
    if dtype.kind == "f" or is_narrow:
        return np.asarray(random.standard_normal(shape), dtype)
    if "position" in name and shape:
        return np.broadcast_to(np.arange(shape[-1], dtype=dtype), shape).copy()
    # 0 and 1 are valid for nearly any integer; bytes are usually pixels.
    is_byte = dtype.itemsize == 1 and dtype.kind != "b"
    limit = model.index_limits.get(tensor.name, 128 if is_byte else 2)
    return np.asarray(random.integers(0, max(limit, 1), shape), dtype)
