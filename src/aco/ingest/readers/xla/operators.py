"""The HLO or TensorFlow operator that an event stands for, and its place in the model."""

import re

import numpy as np
import pyarrow as pa

from aco.arrays.integers import integers, with_columns
from aco.arrays.nesting import Nesting
from aco.ingest.readers.xla.events import ON_THREAD, add_scopes
from aco.ingest.readers.xla.xplane import Instructions
from aco.ingest.reading import Reading
from aco.store.conform import ENCODED_TEXT

# A TensorFlow operator is written `scope/node:Type`.
_TF_OPERATOR = re.compile(r"([\w./>-]*):(_?[A-Z]\w*)")
_EVIDENCE = ["hlo_op", "hlo_module", "program_id", "scope", "tf_op", "level 0", "long_name", "name"]
_DESCRIBED = pa.schema(
    (name, ENCODED_TEXT) for name in ("operator", "layer", "input_shapes", "output_shapes")
)


def with_operators(events: pa.Table, instructions: Instructions) -> pa.Table:
    """Add the columns `operator`, `layer`, `input_shapes` and `output_shapes`."""
    rows = events.select(_EVIDENCE).append_column("row", pa.array(np.arange(events.num_rows)))
    distinct = rows.group_by(_EVIDENCE).aggregate([("row", "list")])
    members = distinct["row_list"].combine_chunks()
    places = np.empty(events.num_rows, np.int64)
    places[members.flatten().to_numpy()] = members.value_parent_indices().to_numpy()
    described = [_describe(row, instructions) for row in distinct.select(_EVIDENCE).to_pylist()]
    columns = pa.Table.from_pylist(described, _DESCRIBED).take(places)
    return with_columns(events, **dict(zip(columns.column_names, columns.columns, strict=True)))


def add_operators(reading: Reading, operators: pa.Table) -> None:
    """Add rows that `with_operators` described, each inside the modules of its layer."""
    shapes = ["input_shapes", "output_shapes"]
    kept = [*ON_THREAD, *shapes, *({"operator_id"} & set(operators.column_names))]
    reading.add_any("operators", with_columns(operators.select(kept), name=operators["operator"]))
    # Each operator's layer is a whole path, so that of a loop would repeat in its body's.
    bounds = integers(operators, "start_ns"), integers(operators, "end_ns")
    parents = Nesting([integers(operators, "tid")], *bounds).parents
    innermost = operators.filter(~np.isin(np.arange(len(parents)), parents))
    add_scopes(reading, innermost, innermost["layer"])


def _describe(event: dict[str, str], instructions: Instructions) -> dict[str, str | None]:
    if name := event["hlo_op"]:
        known = instructions.get((event["program_id"], name))  # type: ignore[arg-type]
        sources = (known and known.source, event["scope"], event["tf_op"])
        source = next((each for each in sources if each and "/" in each), "")
        # A fusion lists the source of each of its parts.
        layer = source.split(";")[0].rpartition("/")[0] or event["hlo_module"]
        shapes = {} if known is None else vars(known)
        return shapes | {"operator": name, "layer": layer}
    for key in ("tf_op", "level 0", "long_name", "name"):
        if found := _TF_OPERATOR.fullmatch((event[key] or "").partition("#")[0]):
            return {"operator": found[2], "layer": found[1].rpartition("/")[0] or None}
    return {}
