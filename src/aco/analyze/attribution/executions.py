"""The nodes that ONNX Runtime executed, from the `operators` table."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.attribution.labels import NONE, Labels, picked
from aco.analyze.attribution.onnx_graph import family_of
from aco.arrays.columns import THREAD, durations_ns, sums, threads_of
from aco.arrays.integers import NULL, groups, integers
from aco.arrays.nesting import Nesting
from aco.store.bundle import Bundle

_COLUMNS = ["name", "op_type", "provider", "start_ns", "end_ns", *THREAD]
_NO_NAME = ("", "(unnamed)")


@dataclass(frozen=True)
class Executed:
    """An executed node, with the totals of all its runs."""

    pid: int | None
    name: str
    op_type: str
    provider: str | None
    # The index in `Executions.nodes` of the If, Loop or Scan that ran it.
    parent: int | None
    calls: int
    host_ns: int

    @property
    def is_compiled(self) -> bool:
        """Whether it is a partition that a provider compiled.

        Those are named after the provider.
        """
        return self.name.startswith(f"{self.provider}_")


@dataclass(frozen=True)
class Executions:
    # In the order in which they first ran.
    nodes: list[Executed]
    # These have an entry for each run of a node: its row of `operators` (ascending), its index in
    # `nodes`, and the time of the nodes that ran inside it.
    rows: np.ndarray
    places: np.ndarray
    nested_ns: np.ndarray

    def of_operators(self, operator_rows: np.ndarray) -> np.ndarray:
        """For each row of `operators`, the index of its run, or NONE."""
        found = np.minimum(np.searchsorted(self.rows, operator_rows), len(self.rows) - 1)
        return np.where(self.rows[found] == operator_rows, found, NONE)


def read_executions(bundle: Bundle, steps: pa.Table) -> Executions | None:
    """Group the runs of nodes by node. Returns None if no operator is an ONNX node."""
    if not any(
        piece["op_type"].null_count < piece.num_rows
        for piece in bundle.pieces("operators", ["op_type"])
    ):
        return None
    table = bundle.table("operators", _COLUMNS)
    is_node = pc.is_valid(table["op_type"])
    table = table.filter(is_node)
    names, kinds, providers = (Labels.of_column(table[column]) for column in _COLUMNS[:3])
    pids, starts = integers(table, "pid"), integers(table, "start_ns")
    parents = enclosing_nodes(table, kinds)
    keys = [pids, names.codes, kinds.codes, _order_in_inference(table, names, steps)]
    # A name is unique only within its own subgraph.
    ancestors = parents
    while (ancestors != NONE).any():
        keys.append(picked(names.codes, ancestors))
        ancestors = picked(parents, ancestors)
    members = sorted(groups(*keys).values(), key=lambda rows: (starts[rows].min(), -rows[0]))
    places = np.empty(table.num_rows, np.int64)
    for place, rows in enumerate(members):
        places[rows] = place
    whole_ns, is_inside = durations_ns(table), parents != NONE
    nested_ns = np.minimum(sums(parents[is_inside], whole_ns[is_inside], len(parents)), whole_ns)

    def describe(place: int, rows: np.ndarray) -> Executed:
        row = rows[0]
        name, kind = names.names[names.codes[row]], kinds.names[kinds.codes[row]]
        return Executed(
            pid=None if pids[row] == NULL else int(pids[row]),
            name=f"{kind}_{place}" if name in _NO_NAME else name,
            op_type=kind,
            provider=[*providers.names, None][providers.codes[row]],
            parent=int(places[parents[row]]) if is_inside[row] else None,
            calls=len(rows),
            host_ns=int((whole_ns[rows] - nested_ns[rows]).sum()),
        )

    nodes = [describe(place, rows) for place, rows in enumerate(members)]
    return Executions(nodes, np.flatnonzero(is_node.to_numpy()), places, nested_ns)


def enclosing_nodes(table: pa.Table, kinds: Labels) -> np.ndarray:
    """For each run of a node, the row of the If, Loop or Scan that ran it, or NONE."""
    is_control = np.array([family_of(kind) == "control" for kind in kinds.names])
    controls = np.flatnonzero(is_control[kinds.codes])
    if len(controls) == 0:
        return np.full(table.num_rows, NONE)
    threads, starts = threads_of(table), integers(table, "start_ns")
    # The next node can start in the microsecond in which this one ends.
    ends = integers(table, "end_ns")[controls] - 1
    nesting = Nesting([key[controls] for key in threads], starts[controls], ends)
    found = nesting.innermost(threads, starts)
    found[controls] = nesting.parents
    return picked(controls, found)


def _order_in_inference(table: pa.Table, names: Labels, steps: pa.Table) -> np.ndarray:
    """Number the nameless nodes of each inference in order. Named nodes get 0.

    Old versions of ONNX Runtime do not make up names, so only the order tells such nodes apart.
    """
    turns = np.zeros(table.num_rows, np.int64)
    nameless = np.flatnonzero(np.array([name in _NO_NAME for name in names.names])[names.codes])
    if len(nameless) and steps.num_rows:
        starts = integers(table, "start_ns")
        nameless = nameless[np.argsort(starts[nameless], kind="stable")]
        runs = np.searchsorted(np.sort(integers(steps, "start_ns")), starts[nameless], "right")
        for rows in groups(runs).values():
            turns[nameless[rows]] = np.arange(len(rows))
    return turns
