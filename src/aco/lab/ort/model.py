"""Reading an ONNX file: its graph, its inputs and its hashes."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pyarrow as pa

from aco.errors import AcoError
from aco.lab.ort.control_flow import find_decisions
from aco.lab.ort.feeds import NARROW_FLOATS
from aco.lab.ort.graph import edge_table, node_table, subgraphs, walk
from aco.lab.ort.installed import require


@dataclass(frozen=True)
class TensorSpec:
    name: str
    # numpy's name for it, or for a sequence its tensors'. None for a map.
    dtype: str | None
    # A size, a symbol's name, or None for each dimension. None when even the rank is not stated.
    shape: list[int | str | None] | None
    is_sequence: bool = False


@dataclass(frozen=True)
class Model:
    name: str
    path: Path
    inputs: list[TensorSpec]
    meta: dict[str, Any]
    nodes: pa.Table
    edges: pa.Table
    # For an input that indexes a table of weights, such as token ids, the table's length.
    index_limits: dict[str, int]
    # For an input whose values decide branches or trip counts, a phrase for each of those.
    decisions: dict[str, list[str]]


def read_model(path: Path, name: str) -> Model:
    proto = load_proto(path)
    graph = proto.graph
    weights = {tensor.name: tensor for tensor in graph.initializer}
    inputs = [_describe(value) for value in graph.input if value.name not in weights]
    nodes = walk(graph)
    meta = {
        "name": name,
        "path": str(path.absolute()),
        "sha256": file_sha256(path),
        "size_bytes": path.stat().st_size,
        "external_data": _external_data(path, graph),
        "producer": f"{proto.producer_name} {proto.producer_version}".strip() or None,
        "ir_version": proto.ir_version,
        "opsets": {opset.domain or "ai.onnx": opset.version for opset in proto.opset_import},
        "nodes": len(nodes),
        "inputs": [vars(tensor) for tensor in inputs],
        "outputs": [vars(_describe(value)) for value in graph.output],
    }
    limits = _index_limits(graph, weights)
    decisions = find_decisions(proto, [tensor.name for tensor in inputs])
    tables = node_table(name, nodes), edge_table(name, nodes)
    return Model(name, path, inputs, meta, *tables, limits, decisions)


def file_sha256(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def load_proto(path: Path) -> Any:
    onnx = require("onnx")
    try:
        content = path.read_bytes()
    except OSError as error:
        raise AcoError(f"cannot read {path}: {error.strerror}", "Check the path.") from None
    if content.startswith(b"version https://git-lfs"):
        raise AcoError(f"{path} is a Git LFS pointer, not a model", "Run `git lfs pull`.")
    corrupt = AcoError(
        f"{path} is not an ONNX model, or is corrupt or cut short", "Export or download it again."
    )
    try:
        proto = onnx.load_model_from_string(content)
    except require("google.protobuf.message").DecodeError:
        raise corrupt from None
    if not proto.graph.node:
        raise corrupt
    return proto


def _describe(value: Any) -> TensorSpec:
    kind = value.type
    if kind.HasField("optional_type"):
        kind = kind.optional_type.elem_type
    if is_sequence := kind.HasField("sequence_type"):
        kind = kind.sequence_type.elem_type
    if not (tensor := kind.tensor_type).elem_type:
        return TensorSpec(value.name, None, None)
    narrow = {number: name for name, number in NARROW_FLOATS.items()}.get(tensor.elem_type)
    dtype = narrow or require("onnx").helper.tensor_dtype_to_np_dtype(tensor.elem_type).name
    if not tensor.HasField("shape"):
        return TensorSpec(value.name, dtype, None, is_sequence)
    # Some exporters write -1 for a size that is not known.
    shape = [
        size.dim_value
        if size.HasField("dim_value") and size.dim_value >= 0
        else size.dim_param or None
        for size in tensor.shape.dim
    ]
    return TensorSpec(value.name, dtype, shape, is_sequence)


def weight_files(graph: Any) -> set[str]:
    """The names of the external files that hold a graph's weights."""
    graphs = [graph, *(body for each in walk(graph) for _, body in subgraphs(each.node))]
    return {
        entry.value
        for each in graphs
        for tensor in each.initializer
        for entry in tensor.external_data
        if entry.key == "location"
    }


def _external_data(path: Path, graph: Any) -> dict[str, str]:
    """The hash of each file of weights, by its name."""
    locations = weight_files(graph)
    for location in locations:
        if not (path.parent / location).is_file():
            raise AcoError(
                f"{path} keeps its weights in {location}, which is missing",
                f"Put that file in {path.parent.absolute()}.",
            )
    return {location: file_sha256(path.parent / location) for location in sorted(locations)}


def _index_limits(graph: Any, weights: dict[str, Any]) -> dict[str, int]:
    """For each input that indexes a table of weights, the length of the shortest such table."""
    keeps_values = ("Cast", "Reshape", "Identity", "Squeeze", "Unsqueeze", "Flatten", "Transpose")
    source = {value.name: value.name for value in graph.input}
    limits: dict[str, int] = {}
    for node in graph.node:
        if node.op_type in keeps_values and node.input and node.input[0] in source:
            source.update(dict.fromkeys(node.output, source[node.input[0]]))
        elif node.op_type == "Gather" and len(node.input) == 2:
            table, name = weights.get(node.input[0]), source.get(node.input[1])
            axis = next((item.i for item in node.attribute if item.name == "axis"), 0)
            if table and name and -len(table.dims) <= axis < len(table.dims):
                limits[name] = min(table.dims[axis], limits.get(name, table.dims[axis]))
    return limits
