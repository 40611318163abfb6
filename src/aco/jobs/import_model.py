"""Adding an ONNX model's graph to a session imported from ONNX Runtime's or trtexec's profile."""

import json
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa

from aco.config.run_config import RuntimeOptions
from aco.errors import AcoError
from aco.lab.ort.installed import require
from aco.lab.ort.model import Model, read_model
from aco.lab.ort.optimized import Inspected, read_optimized
from aco.store.bundle import Bundle, writing_tables
from aco.store.files import write_json
from aco.store.metadata import MODEL_FILE
from aco.store.tensorrt_names import parse_layer_name

_LEVELS = ("all", "extended", "basic", "disable")
# ONNX Runtime lists this opset in every model that it saves.
_SAVED_BY_THE_RUNTIME = "com.microsoft.nchwc"
_LEAST_FIT = 0.5

# A node's name and type.
_Named = tuple[str, str]


@dataclass(frozen=True)
class _Candidate:
    """A model, and one optimised form of it, that may be the graph that the profile ran."""

    model: Model
    optimized: pa.Table | None
    # `fit` is the share of the executed nodes that this graph has. `surplus` counts its nodes that
    # were not executed.
    fit: float
    surplus: int


def add_model(folder: Path, bundle: Bundle, files: Sequence[Path], scratch: Path) -> list[str]:
    """Store the graph of the model that best fits the profile, and return any warnings."""
    if any(source.format == "trtexec-profile" for source in bundle.metadata.sources):
        return _add_engine_model(folder, bundle, files)
    columns = ["name", "op_type", "provider"]
    rows = bundle.table("operators", columns).group_by(columns).aggregate([]).to_pylist()
    if not (rows := [row for row in rows if row["op_type"]]):
        return [f"left out, with no ONNX Runtime profile to go with: {_names(files)}"]
    plain = [row for row in rows if not row["name"].startswith(f"{row['provider']}_")]
    executed = {(row["name"], row["op_type"]) for row in plain}
    models, warnings = _read_models(files)
    # A provider that compiles partitions takes them from the graph after the basic optimisations.
    levels = _LEVELS if len(plain) == len(rows) else ("basic",)
    best = None
    for candidate in _candidates(models, executed, levels, scratch):
        if best is None or (candidate.fit, -candidate.surplus) > (best.fit, -best.surplus):
            best = candidate
        if (best.fit, best.surplus) == (1, 0):
            break
    if best is None:
        return warnings
    if best.fit < _LEAST_FIT or (not executed and len(models) > 1):
        others = _names([model.path for model in models])
        return [*warnings, f"left out, as the profile's nodes do not match them: {others}"]
    if best.fit < 1:
        warnings.append(
            f"the graph that ran could not be rebuilt from {best.model.path.name}, so links to "
            "its nodes are inferred; import the file saved by optimized_model_filepath too"
        )
    _store(folder, best.model, best.optimized)
    return warnings


def _add_engine_model(folder: Path, bundle: Bundle, files: Sequence[Path]) -> list[str]:
    """Store the graph that has the most of the nodes that TensorRT's layers name."""
    layers = [(name, "") for name in bundle.table("statistics", ["name"])["name"].to_pylist()]
    for row in bundle.table("optimized_nodes", ["name", "attributes"]).to_pylist():
        layers.append((row["name"], str(json.loads(row["attributes"]).get("Metadata", ""))))
    named = {node for layer in layers for node in parse_layer_name(*layer).nodes}

    def shared(model: Model) -> int:
        return len(named.intersection(model.nodes["name"].to_pylist()))

    models, warnings = _read_models(files)
    if models and shared(best := max(models, key=shared)):
        _store(folder, best, None)
    elif models:
        others = _names([model.path for model in models])
        warnings.append(
            f"left out, as TensorRT's layers name none of their nodes: {others}; build the engine "
            "with --profilingVerbosity=detailed, and import the file of --exportLayerInfo too"
        )
    return warnings


def _read_models(files: Sequence[Path]) -> tuple[list[Model], list[str]]:
    models, warnings = [], []
    for file in files:
        try:
            models.append(read_model(file, file.stem))
        except AcoError as error:
            warnings.append(f"left out: {error}")
    return models, warnings


def _store(folder: Path, model: Model, optimized: pa.Table | None) -> None:
    write_json(folder / MODEL_FILE, {"models": [model.meta]})
    with writing_tables(folder) as writer:
        writer.append("graph_nodes", model.nodes)
        writer.append("graph_edges", model.edges)
        if optimized is not None:
            writer.append("optimized_nodes", optimized)


def _candidates(
    models: list[Model], executed: set[_Named], levels: Sequence[str], scratch: Path
) -> Iterator[_Candidate]:
    """Yield the graphs to try: those the user saved, then each level of optimisation."""
    saved = [model for model in models if _SAVED_BY_THE_RUNTIME in model.meta["opsets"]]
    originals = [model for model in models if all(model is not other for other in saved)]
    for model in originals or saved:
        tensors = {name for names in model.nodes["outputs"].to_pylist() for name in names}
        for other in saved:
            if all(output["name"] in tensors for output in other.meta["outputs"]):
                yield _scored(model, other.nodes, executed)
    for model in originals or saved:
        # Silence ONNX Runtime's warning that an optimised graph suits only this machine.
        require("onnxruntime").set_default_logger_severity(3)
        options, file = RuntimeOptions().model_dump(), scratch / "optimized.onnx"
        inspected = Inspected.of(str(model.path), options, file, renames=False)
        for level in levels:
            if inspected.save_graph(level):
                yield _scored(model, read_optimized(file, model.name, [], []), executed)
        yield _scored(model, None, executed)


def _scored(model: Model, optimized: pa.Table | None, executed: set[_Named]) -> _Candidate:
    """Score how well a graph's nodes match those that were executed."""
    nodes = model.nodes if optimized is None else optimized
    listed = set(zip(nodes["name"].to_pylist(), nodes["op_type"].to_pylist(), strict=True))
    found = sum(
        (name, kind) in listed
        or (("", kind) in listed and bool(re.fullmatch(rf"({re.escape(kind)}_\d+)?", name)))
        for name, kind in executed
    )
    fit = found / len(executed) if executed else 1
    return _Candidate(model, optimized, fit, max(nodes.num_rows - found, 0))


def _names(files: Sequence[Path]) -> str:
    return ", ".join(file.name for file in files)
