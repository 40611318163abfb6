"""Tells the cases of an `aco run` apart. A process measures one, and names its steps for it."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, integers
from aco.store.bundle import Bundle
from aco.store.metadata import RUNTIME_FILE
from aco.store.schema import TABLES


def case_names(bundle: Bundle) -> list[str]:
    """The cases that the run set out to measure. Other sessions have none."""
    return [case["name"] for case in (bundle.document(RUNTIME_FILE) or {}).get("cases", [])]


def only_case(bundle: Bundle, name: str) -> Bundle:
    """The bundle without the processes of other cases."""
    steps = bundle.table("steps", ["name", "pid"])
    is_other = np.array(steps["name"].to_pylist(), object) != name
    others = np.setdiff1d(integers(steps, "pid")[is_other], [NULL])
    held = dict(bundle.held)
    for table, spec in TABLES.items():
        if "pid" in spec.schema.names and not (spec.is_host_wide or spec.identified_by):
            rows = bundle.table(table)
            held[table] = rows.filter(~np.isin(integers(rows, "pid"), others))
    return replace(bundle, held=held)


def with_case_column(bundle: Bundle, rows: pa.Table) -> pa.Table:
    """Add to each row the case of its process, if the session has cases."""
    if not case_names(bundle):
        return rows
    steps = bundle.table("steps", ["name", "pid"])
    places = pc.index_in(rows["pid"], steps["pid"].combine_chunks())
    return rows.append_column("case", steps["name"].take(places))
