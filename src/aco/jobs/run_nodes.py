"""The tables that `aco run` makes of ONNX Runtime's profile and optimised graph."""

from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from aco.host.gpus import vendors
from aco.ingest.readers.ort_profile import read_executed_nodes
from aco.lab.ort.installed import CPU, fell_back
from aco.lab.ort.optimized import read_optimized
from aco.lab.ort.shapes import node_shapes
from aco.lab.runs import Measured
from aco.store.bundle import Bundle, writing_tables
from aco.store.conform import constant
from aco.store.metadata import (
    Collector,
    write_metadata,
)
from aco.store.providers import only_launches
from aco.store.schema import NODE_SOURCE


def add_nodes(folder: Path, bundle: Bundle, measured: list[Measured]) -> Bundle:
    """Add each case's executed nodes, optimised graph and shapes to the session's tables."""
    steps = bundle.table("steps", ["start_ns", "step_id", "pid", "run", "phase"])
    warnings = list(bundle.metadata.warnings)
    traced = bundle.table("kernels")
    traced_pids = set(pc.unique(traced["pid"]).to_pylist())
    collector = bundle.metadata.collectors["kernels"]
    tables = {"kernels": [traced], "operators": [], "optimized_nodes": [], "node_shapes": []}
    for item in measured:
        nodes = _executed_nodes(item, steps, warnings)
        tables["operators"].append(nodes)
        tables["optimized_nodes"].append(_optimized_nodes(item, nodes, warnings))
        tables["node_shapes"].append(_node_shapes(item, nodes))
        # Nodes count as kernels only if no GPU kernel was traced, and never if their times cover
        # just the launch.
        if item.profiled.pid not in traced_pids:
            if not only_launches(item.case.provider):
                tables["kernels"].append(nodes.append_column("launch_ns", nodes["start_ns"]))
            if item.case.provider != CPU and vendors():
                why = collector.reason or "none was reported"
                warnings.append(f"{item.case.name}: no GPU kernel was traced ({why})")
        warnings += [f"{item.case.name}: {guess}" for guess in item.case.guesses]
        if unsettled := sum(run.settled is False for run in item.timed):
            warnings.append(
                f"{item.case.name}: warm-up ended before latency was seen to settle "
                f"in {unsettled} of {len(item.timed)} runs; --warmup sets its length"
            )
    with writing_tables(folder) as writer:
        for table, pieces in tables.items():
            for piece in pieces:
                writer.append(table, piece)
    if not traced_pids and all(only_launches(item.case.provider) for item in measured):
        collector = Collector("off", collector.reason or "no GPU kernel was reported")
    elif not traced_pids:
        collector = Collector("on", "the nodes that ONNX Runtime executed in the profiled run")
    collectors = bundle.metadata.collectors | {"kernels": collector}
    metadata = replace(bundle.metadata, collectors=collectors, warnings=warnings)
    write_metadata(folder, metadata)
    return replace(bundle, metadata=metadata)


def _optimized_nodes(item: Measured, executed: pa.Table, warnings: list[str]) -> pa.Table:
    outcome, case = item.profiled, item.case
    if outcome.graph_file is None:
        warnings.append(
            f"{case.name}: ONNX Runtime could not save its optimised graph, which takes room for "
            "three times the weights in TMPDIR, so nodes are matched by their names alone"
        )
        return pa.table({})
    names = pc.unique(executed["name"]).to_pylist()
    nodes = read_optimized(Path(outcome.graph_file), case.model.name, outcome.assignments, names)
    return nodes.append_column("pid", constant(outcome.pid, nodes.num_rows))


def _node_shapes(item: Measured, executed: pa.Table) -> pa.Table:
    case, rows = item.case, node_shapes(item.case.model.path, item.case.inputs, executed)
    rows = rows.append_column("case", constant(case.name, rows.num_rows))
    return rows.append_column("pid", constant(item.profiled.pid, rows.num_rows))


def _executed_nodes(item: Measured, steps: pa.Table, warnings: list[str]) -> pa.Table:
    """Read the profiled run's nodes after warm-up, on the session's clock and with their steps."""
    outcome, case = item.profiled, item.case
    nodes = read_executed_nodes(Path(str(outcome.profile_file)))
    providers = set(pc.unique(nodes["provider"]).to_pylist())
    if providers and case.provider not in providers:
        raise fell_back(case.provider, "it executed none of the model's nodes")
    if providers - {case.provider}:
        warnings.append(f"{case.name}: some nodes fell back from {case.provider} to the CPU")

    # The nth run in the profile is the nth step of its process, whatever the wall clock did.
    own = steps.filter(pc.equal(steps["pid"], outcome.pid)).sort_by("start_ns")
    own = own.slice(max(own.num_rows - outcome.iterations, 0))
    nodes = nodes.filter(pc.greater_equal(nodes["run_index"], outcome.warmup))
    index = pc.subtract(nodes["run_index"], outcome.warmup)
    if pc.count_distinct(index).as_py() < outcome.iterations and providers:
        warnings.append(f"{case.name}: ONNX Runtime's profile stops before the last iteration")
    whole = own.num_rows == outcome.iterations
    columns = {name: nodes[name] for name in nodes.column_names} | {
        "start_ns": pc.add(nodes["start_ns"], outcome.profile_start_ns),
        "end_ns": pc.add(nodes["end_ns"], outcome.profile_start_ns),
        "step_id": own["step_id"].take(index) if whole else constant(None, nodes.num_rows),
        "source": constant(NODE_SOURCE, nodes.num_rows),
        "pid": constant(outcome.pid, nodes.num_rows),
        "run": constant(len(item.timed), nodes.num_rows),
        "phase": constant("profiled", nodes.num_rows),
    }
    return pa.table(columns)
