"""Handing inputs from `aco run` to the process that is measured, and from there to the runtime."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

from aco.lab.ort.installed import require

# A tensor, or a sequence of them.
Value = np.ndarray | list[np.ndarray]
# The types that numpy lacks, by ml_dtypes' names, with their numbers in ONNX.
NARROW_FLOATS = {
    "bfloat16": 16,
    "float8_e4m3fn": 17,
    "float8_e4m3fnuz": 18,
    "float8_e5m2": 19,
    "float8_e5m2fnuz": 20,
}


def numpy_type(name: str) -> np.dtype[Any]:
    found: np.dtype[Any] = np.dtype(
        getattr(require("ml_dtypes"), name) if name in NARROW_FLOATS else name
    )
    return found


def save_inputs(file: Path, values: Mapping[str, Value]) -> dict[str, dict[str, Any]]:
    """Save the values, and return what `load_inputs` needs to know of each.

    A sequence has its `length`, and the shape of its first tensor.
    """
    described: dict[str, dict[str, Any]] = {}
    arrays = []
    for name, value in values.items():
        own = value if isinstance(value, list) else [value]
        described[name] = {"dtype": own[0].dtype.name, "shape": own[0].shape}
        if isinstance(value, list):
            described[name]["length"] = len(value)
        is_narrow = own[0].dtype.name in NARROW_FLOATS
        arrays += [array.view(f"u{array.itemsize}") if is_narrow else array for array in own]
    np.savez(file, *arrays)
    return described


def load_inputs(
    file: str, described: Mapping[str, Mapping[str, Any]], as_ort_values: bool
) -> dict[str, Any]:
    """The inputs as the session takes them. Narrow floats are always the runtime's own values."""
    inputs: dict[str, Any] = {}
    with np.load(file) as archive:
        arrays = (archive[f"arr_{index}"] for index in range(len(archive.files)))
        for name, spec in described.items():
            if "length" in spec:
                inputs[name] = [next(arrays) for _ in range(spec["length"])]
            elif kind := NARROW_FLOATS.get(spec["dtype"]):
                wrap = require("onnxruntime").OrtValue.ortvalue_from_numpy_with_onnx_type
                inputs[name] = wrap(next(arrays), kind)
            elif as_ort_values:
                inputs[name] = require("onnxruntime").OrtValue.ortvalue_from_numpy(next(arrays))
            else:
                inputs[name] = next(arrays)
    return inputs
