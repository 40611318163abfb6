"""The user's own inputs, from an .npz file, as the types that the model takes."""

import re
from collections import defaultdict
from pathlib import Path

import numpy as np

from aco.errors import AcoError, closest
from aco.lab.ort.feeds import NARROW_FLOATS, Value, numpy_type
from aco.lab.ort.model import Model, TensorSpec
from aco.lab.ort.npz import read_npz

_MEMBER = re.compile(r"(.+)\.(\d{1,6})")


def read_supplied(model: Model, file: Path) -> dict[str, Value]:
    """A sequence is one array with an extra first axis, or the arrays `NAME.0`, `NAME.1`, ..."""
    tensors = {tensor.name: tensor for tensor in model.inputs}
    values: dict[str, Value] = {}
    members: defaultdict[str, dict[int, np.ndarray]] = defaultdict(dict)
    for name, array in read_npz(file).items():
        member = _MEMBER.fullmatch(name)
        if name in tensors:
            array = _converted(file, array, tensors[name])
            values[name] = _unstacked(file, array, name) if tensors[name].is_sequence else array
        elif member and member[1] in tensors and tensors[member[1]].is_sequence:
            members[member[1]][int(member[2])] = _converted(file, array, tensors[member[1]])
        else:
            raise AcoError(
                f"{file} holds {name!r}, which is not an input of {model.path}",
                closest(name, list(tensors)),
            )
    return values | {name: [own[key] for key in sorted(own)] for name, own in members.items()}


def _unstacked(file: Path, array: np.ndarray, name: str) -> list[np.ndarray]:
    if array.ndim == 0 or len(array) == 0:
        raise AcoError(
            f"{name} is a sequence, and has no tensors in {file}",
            f"Save them as {name}.0, {name}.1 and so on.",
        )
    return [np.asarray(member) for member in array]


def _converted(file: Path, array: np.ndarray, tensor: TensorSpec) -> np.ndarray:
    """Cast an array to the input's type if its values fit: numpy's 64 bits are rarely meant."""
    if tensor.dtype is None or (tensor.dtype == "object" and array.dtype.kind == "U"):
        return array
    dtype, is_narrow = numpy_type(tensor.dtype), tensor.dtype in NARROW_FLOATS
    # numpy saves such a type as raw bytes, and PyTorch's users save a view of its bits.
    if is_narrow and array.dtype.kind in "Viu" and array.itemsize == dtype.itemsize:
        return array.view(dtype)
    if array.dtype.kind in "biuf" and tensor.dtype != "object":
        with np.errstate(all="ignore"):
            converted = array.astype(dtype)
        if is_narrow or dtype.kind == "f":
            if np.array_equal(np.isfinite(converted), np.isfinite(array)):
                return converted
        elif np.array_equal(converted, array):
            return converted
    raise AcoError(
        f"{tensor.name} in {file} is {array.dtype}, and its values do not fit {tensor.dtype}",
        "Save it with the type that the model takes.",
    )
