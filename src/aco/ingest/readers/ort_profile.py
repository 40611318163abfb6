"""The nodes in the profile that ONNX Runtime writes for `aco run`."""

from pathlib import Path

import numpy as np
import pyarrow as pa

from aco._traces import Reader
from aco.ingest.input_file import InputFile
from aco.ingest.readers.json.native import batches
from aco.store.conform import conform

_COLUMNS = {
    "steps": ["start_ns"],
    "operators": [
        "name",
        "start_ns",
        "end_ns",
        "tid",
        "op_type",
        "provider",
        "operator_id",
        "input_shapes",
        "input_types",
        "output_shapes",
    ],
}


def read_executed_nodes(path: Path) -> pa.Table:
    """Read the nodes that ran, with times that count from the start of profiling.

    The column `run_index` says in which call of the session's `run` each node ran.
    """
    pieces = {table: [conform(table, pa.table({}), names)] for table, names in _COLUMNS.items()}
    file = InputFile(path, path.parent, lambda count: None)
    for table, rows in batches(file, Reader("onnxruntime")):
        if table in pieces:
            pieces[table].append(conform(table, rows, _COLUMNS[table]))
    runs = np.sort(pa.concat_tables(pieces["steps"])["start_ns"].to_numpy())
    nodes = pa.concat_tables(pieces["operators"]).unify_dictionaries().sort_by("start_ns")
    # A run's nodes all start inside its `model_run` event.
    run_index = np.searchsorted(runs, nodes["start_ns"].to_numpy(), side="right") - 1
    return nodes.append_column("run_index", pa.array(run_index)).filter(run_index >= 0)
