"""What TensorRT's trtexec exports: its times, its profile of layers, and the layers' information.

src/cpp/import/traces/trtexec.cpp reads the first two.
"""

import json
import re
from collections.abc import Callable
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco._traces import Reader
from aco.arrays.integers import with_columns
from aco.config.encoding import decode
from aco.ingest.input_file import InputFile
from aco.ingest.readers.attributes import attribute_rows
from aco.ingest.readers.json.devices import integer
from aco.ingest.readers.json.native import batches, conclude
from aco.ingest.reading import Format, JsonSigns, Reading
from aco.store.conform import constant

_MAX_LAYERS_BYTES = 64 << 20
_EXPORT = re.compile(r"(?i)[._-]*(prof(ile)?|tim(ings?|es)|layers?([._-]?info)?|graph|\.json$)")
_DETAILED = "Build the engine with `--profilingVerbosity=detailed`, and export it again."


def _read_times(file: InputFile, reading: Reading) -> None:
    """Each inference is a step as long as trtexec's latency: its copies and its compute."""
    reader, waits = Reader("trtexec-times"), 0
    for _, rows in batches(file, reader):
        steps = with_columns(
            rows.select(["start_ns"]),
            name=constant("inference", rows.num_rows),
            end_ns=pc.add(rows["start_ns"], rows["latency_ns"]),
            device_ns=rows["compute_ns"],
            device_stride=constant(1, rows.num_rows),
            step_id=reading.rows.get("steps", 0) + np.arange(rows.num_rows),
        )
        parts = {key: rows[key] for key in ("input_copy_ns", "compute_ns", "output_copy_ns")}
        parts["enqueue_ns"] = pc.subtract(rows["enqueue_end_ns"], rows["enqueue_start_ns"])
        reading.add("steps", steps)
        reading.add("attributes", attribute_rows(steps, parts))
        waits += pc.sum(pc.greater(parts["enqueue_ns"], rows["compute_ns"])).as_py() or 0
    conclude(reading, reader)
    if 2 * waits > reading.rows.get("steps", 0):
        reading.warn(
            "shows that most inferences take longer to enqueue than to compute, so the GPU waits "
            "for the host; try `trtexec --useCudaGraph`"
        )


def _read_profile(file: InputFile, reading: Reading) -> None:
    reader = Reader("trtexec-profile")
    for _, layers in list(batches(file, reader)):
        whole = layers.filter(pc.field("name").is_valid() & (pc.field("total_ns") >= 0))
        reading.unreadable += layers.num_rows - whole.num_rows
        calls = constant(integer(reader.notes.get("count")) or _count_of(whole), whole.num_rows)
        kinds = constant("kernel", whole.num_rows)
        totals = with_columns(whole.select(["name", "total_ns"]), calls=calls, kind=kinds)
        reading.add("statistics", totals)
    conclude(reading, reader)


def _count_of(layers: pa.Table) -> int:
    """The number of inferences, for a file that lacks its count."""
    total_ns, mean_ns = (pc.sum(layers[column]).as_py() for column in ("total_ns", "mean_ns"))
    return max(round(total_ns / mean_ns), 1) if total_ns and mean_ns else 1


def _read_layers(file: InputFile, reading: Reading) -> None:
    if len(text := file.start(_MAX_LAYERS_BYTES + 1)) > _MAX_LAYERS_BYTES:
        raise file.past_limit(f"describes its layers in more than {_MAX_LAYERS_BYTES >> 20} MiB")
    try:
        document = json.loads(decode(text), strict=False)
        layers = document["Layers"] if isinstance(document, dict) else document
        if any(isinstance(layer, str) for layer in layers):
            raise file.error("lists only the names of TensorRT's layers", _DETAILED)
        nodes = pa.Table.from_pylist([_node(*each) for each in enumerate(layers)])
        reading.add("optimized_nodes", nodes)
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        problem = f"is TensorRT's layer information, but is cut off or damaged ({error})"
        raise file.error(problem, "Export it again with `trtexec --exportLayerInfo`.") from None


def _node(number: int, layer: dict[str, Any]) -> dict[str, object]:
    kept = ("TacticName", "Metadata", "Inputs", "Outputs")
    if None in (layer["Name"], layer["LayerType"]):
        raise ValueError(f"layer {number} has no name or type")
    return {
        "node_id": number,
        "name": str(layer["Name"]),
        "op_type": str(layer["LayerType"]),
        "domain": "tensorrt",
        "inputs": [str(tensor.get("Name", "")) for tensor in layer.get("Inputs", [])],
        "outputs": [str(tensor.get("Name", "")) for tensor in layer.get("Outputs", [])],
        "attributes": json.dumps({key: layer[key] for key in kept if key in layer}),
    }


def _format(name: str, signs: dict[str, str], read: Callable[[InputFile, Reading], None]) -> Format:
    return Format(
        f"trtexec-{name}",
        "trtexec",
        JsonSigns(signs, is_chrome_trace=False),
        read,
        clock="capture",
        run_name=lambda file_name: _EXPORT.sub("", file_name),
        has_one_file_a_run=True,
    )


FORMATS = [
    _format("times", {"startComputeMs": ""}, _read_times),
    _format("profile", {"averageMs": ""}, _read_profile),
    _format("layers", {"LayerType": '"', "Layers": r'\[\s*"'}, _read_layers),
]
