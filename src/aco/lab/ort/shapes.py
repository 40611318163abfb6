"""Inferring the shape of each tensor of the original graph for one run's inputs, without running
it.

ONNX's whole-graph inference gives up on computed shapes, which exporters often produce. So this
goes node by node, and evaluates the nodes whose tensors are small.
"""

import json
import math
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from aco.lab.ort.installed import require

_LARGEST_VALUE = 64
_EVALUATED = ("int64", "int32", "bool", "float")


def node_shapes(
    path: Path, inputs: Mapping[str, Mapping[str, Any]], executed: pa.Table
) -> pa.Table:
    """The rows of the `node_shapes` table. The profile's nodes fill in what ONNX cannot infer."""
    results = executed.group_by(["name", "output_shapes"]).aggregate([]).to_pylist()
    observed = {row["name"]: json.loads(row["output_shapes"] or "[]") for row in results}
    onnx = require("onnx")
    model = onnx.load_model_from_string(path.read_bytes())
    tensors = _Tensors(onnx, model)
    for value in model.graph.input:
        if value.name in inputs and "length" not in inputs[value.name]:
            tensors.set(value.name, value.type.tensor_type.elem_type, inputs[value.name]["shape"])
    rows = []
    for node_id, node in enumerate(model.graph.node):
        tensors.follow(node, observed.get(node.name, []))
        read, written = ([name for name in names if name] for names in (node.input, node.output))
        rows.append(
            {
                "node_id": node_id,
                "name": node.name,
                "op_type": node.op_type,
                "input_shapes": json.dumps([tensors.shapes.get(name) for name in read]),
                "input_types": json.dumps(list(map(tensors.type_name, read))),
                "input_is_weight": [name in tensors.fixed for name in read],
                "output_shapes": json.dumps([tensors.shapes.get(name) for name in written]),
                "output_types": json.dumps(list(map(tensors.type_name, written))),
            }
        )
    return pa.Table.from_pylist(rows)


class _Tensors:
    """The types, shapes and small values that are known so far."""

    def __init__(self, onnx: Any, model: Any) -> None:
        self._onnx, self._model = onnx, model
        self._opsets = {opset.domain: opset.version for opset in model.opset_import}
        self._opsets.setdefault("", self._opsets.get("ai.onnx", 1))
        self.shapes: dict[str, list[int]] = {}
        self._types: dict[str, int] = {}
        self._values: dict[str, np.ndarray] = {}
        # The tensors that depend on no input.
        self.fixed = {tensor.name for tensor in model.graph.initializer}
        for tensor in model.graph.initializer:
            self.set(tensor.name, tensor.data_type, tensor.dims)
            if self._is_small(tensor.name) and not tensor.external_data:
                self._values[tensor.name] = onnx.numpy_helper.to_array(tensor)

    def set(self, name: str, kind: int, shape: Any) -> None:
        self._types[name], self.shapes[name] = kind, list(shape)

    def type_name(self, name: str) -> str | None:
        kind = self._types.get(name)
        return str(self._onnx.TensorProto.DataType.Name(kind)).lower() if kind else None

    def follow(self, node: Any, observed: list[list[int]]) -> None:
        """Work out a node's outputs. `observed` is their shapes in the profile, if it has them."""
        read, written = ([name for name in names if name] for names in (node.input, node.output))
        if self.fixed.issuperset(read):
            self.fixed.update(written)
        # ONNX's errors have no common base. What fails here is left without a shape.
        with suppress(Exception):
            self._infer(node, read)
        if len(observed) == len(written) and read:
            for name, shape in zip(written, observed, strict=True):
                if name not in self.shapes:
                    self.set(name, self._types.get(name) or self._likely_type(read), shape)
        # A Loop is never evaluated, since it could run for any length of time.
        if node.op_type != "Loop" and all(map(self._is_small, written)):
            with suppress(Exception), np.errstate(all="ignore"):
                self._evaluate(node, read, written)

    def _likely_type(self, read: list[str]) -> int:
        reals = (name for name in read if "float" in (self.type_name(name) or ""))
        return self._types.get(next(reals, read[0]), 0)

    def _is_small(self, name: str) -> bool:
        return (
            name in self.shapes
            and math.prod(self.shapes[name]) <= _LARGEST_VALUE
            and self.type_name(name) in _EVALUATED
        )

    def _infer(self, node: Any, read: list[str]) -> None:
        onnx = self._onnx
        domain = "" if node.domain == "ai.onnx" else node.domain
        types = {
            name: onnx.helper.make_tensor_type_proto(self._types[name], self.shapes[name])
            for name in read
        }
        values = {
            name: onnx.numpy_helper.from_array(self._values[name])
            for name in read
            if name in self._values
        }
        schema = onnx.defs.get_schema(node.op_type, self._opsets[domain], domain)
        found = onnx.shape_inference.infer_node_outputs(
            schema, node, types, values, opset_imports=self._model.opset_import
        )
        for name, kind in found.items():
            tensor = kind.tensor_type
            self._types[name] = tensor.elem_type
            sizes = tensor.shape.dim
            if tensor.HasField("shape") and all(size.HasField("dim_value") for size in sizes):
                self.shapes[name] = [size.dim_value for size in sizes]

    def _evaluate(self, node: Any, read: list[str], written: list[str]) -> None:
        if node.op_type == "Shape":
            limits = {attribute.name: attribute.i for attribute in node.attribute}
            sizes = self.shapes[read[0]][limits.get("start") : limits.get("end")]
            results = [np.array(sizes, np.int64)]
        elif node.op_type == "Size":
            results = [np.array(math.prod(self.shapes[read[0]]), np.int64)]
        elif node.op_type == "Constant" and node.attribute[0].name == "value":
            results = [self._onnx.numpy_helper.to_array(node.attribute[0].t)]
        else:
            values = {name: self._values[name] for name in read}
            evaluator = require("onnx.reference").ReferenceEvaluator(node, opsets=self._opsets)
            results = evaluator.run(None, values)
        self._values.update(zip(written, map(np.asarray, results), strict=True))
