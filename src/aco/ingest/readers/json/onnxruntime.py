"""ONNX Runtime's profile. src/cpp/import/traces/onnxruntime.cpp reads the events."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco._traces import Reader
from aco.arrays.integers import integers, with_columns
from aco.arrays.nesting import Nesting
from aco.ingest.input_file import InputFile
from aco.ingest.read_ahead import read_ahead
from aco.ingest.readers.json.native import batches, conclude
from aco.ingest.reading import Format, JsonSigns, Reading
from aco.store.conform import conform, constant
from aco.store.providers import only_launches
from aco.store.schema import NODE_SOURCE, spec_of

_SIGNS = JsonSigns({"cat": '"(?:Session|Node)"', "parent_name|block_x": '"'})
_EXECUTOR = "SequentialExecutor::Execute"


def _read(file: InputFile, reading: Reading) -> None:
    reader, spans = Reader("onnxruntime"), []
    for table, rows in read_ahead(batches(file, reader)):
        if table == "spans":
            spans.append(conform(table, rows, rows.column_names))
        else:
            reading.add(table, rows)
    if spans:
        reading.add("spans", _with_subgraphs_named(pa.concat_tables(spans)))
    conclude(reading, reader)
    if reading.rows.get("kernels") or _has_launch_times(reading):
        return
    reading.covers("kernels")
    # A profile without GPU events has its nodes as kernels. They stay operators too, since that
    # table holds their shapes.
    for nodes in reading.pieces("operators"):
        shared = [name for name in nodes.column_names if name in spec_of("kernels").schema.names]
        source = constant(NODE_SOURCE, nodes.num_rows)
        reading.add("kernels", nodes.select(shared).append_column("source", source))


def _with_subgraphs_named(spans: pa.Table) -> pa.Table:
    """Rename the spans of If and Loop bodies, which have the same name as the graph's span."""
    names = spans["name"].cast(pa.string())
    rows = np.flatnonzero(pc.equal(names, _EXECUTOR).fill_null(False))
    pids, tids, starts, ends = (
        integers(spans, column)[rows] for column in ("pid", "tid", "start_ns", "end_ns")
    )
    is_body = np.zeros(spans.num_rows, bool)
    is_body[rows] = Nesting([pids, tids], starts, ends).parents >= 0
    return with_columns(spans, name=pc.if_else(is_body, f"{_EXECUTOR} (subgraph)", names))


def _has_launch_times(reading: Reading) -> bool:
    """Check for a provider whose nodes time only the launch of GPU work, not the work."""
    return any(
        only_launches(provider)
        for nodes in reading.pieces("operators")
        if "provider" in nodes.column_names
        for provider in nodes["provider"].unique().to_pylist()
    )


FORMATS = [Format("onnxruntime-json", "onnxruntime", _SIGNS, _read, precision=10, clock="capture")]
