"""Finding an LLM server's engine steps among the spans and Python calls of a trace."""

import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields

import numpy as np
import pyarrow as pa

from aco.arrays.integers import NULL, groups, integers, with_columns
from aco.arrays.nesting import Nesting
from aco.ingest.readers.attributes import attribute_rows
from aco.ingest.readers.distinct import mapped
from aco.ingest.serving.annotations import Load, load_of
from aco.ingest.serving.inferred_phases import PhaseEvidence
from aco.store.conform import conform, constant

STEP_NAME = "engine step"
_THREAD = ("rank", "pid", "tid")
_COLUMNS = ["start_ns", "end_ns", *_THREAD]
_EXECUTE_MODEL = re.compile(r"(.*\bvllm\w*/(.*/)?worker/.*\.py\(\d+\): )?execute_model")
# SGLang prepares a batch before the annotation starts.
_PREPARES = re.compile(r"scheduler\.(get_next_batch_to_run|run_batch)")
# Work that is launched later than this after a step, as by an idle server, is not that step's.
_LONGEST_TAIL_NS = 10**9
_TYPES = {"phase": pa.string(), "phase_inferred": pa.bool_()}

# Gives a table's rows, with the launch of each kernel filled in.
Pieces = Callable[[str], Iterable[pa.Table]]


@dataclass(frozen=True)
class EngineSteps:
    """The steps of one process, their attributes, and the spans that remain.

    Sampling follows a step's annotation. So a step also owns what its thread launches from its
    `first_launch_ns` to its `last_launch_ns`, which are extra columns of `steps`.
    """

    steps: pa.Table
    attributes: pa.Table
    spans: pa.Table


def find_engine_steps(spans: pa.Table, pieces: Pieces) -> EngineSteps | None:
    """Returns None if the trace is not of vLLM or SGLang."""
    rows = _outermost(spans, _named(spans, load_of))
    if len(rows):
        steps = _with_tails(spans.select(_COLUMNS).take(rows), spans)
        loads = [load_of(name) or Load() for name in spans["name"].take(rows).to_pylist()]
        # A pass over no requests is no step, but it still ends the tail of the one before.
        has_requests = np.array([load.batch_size != 0 for load in loads])
        steps, rows = steps.filter(has_requests), rows[has_requests]
        loads = [load for load in loads if load.batch_size != 0]
    else:
        rows = _outermost(spans, _named(spans, _EXECUTE_MODEL.fullmatch))
        calls = spans.select(_COLUMNS).take(rows) if len(rows) else _execute_model_calls(pieces)
        steps = _with_tails(calls, spans)
        loads = _inferred_loads(steps, pieces) if steps.num_rows else []
    if not loads:
        return None
    steps = with_columns(steps, name=constant(STEP_NAME, len(loads)), step_id=np.arange(len(loads)))
    values = {
        key: pa.array([getattr(load, key) for load in loads], _TYPES.get(key, pa.int64()))
        for key in (field.name for field in fields(Load))
    }
    others = spans.filter(~np.isin(np.arange(spans.num_rows), rows))
    return EngineSteps(steps, attribute_rows(steps, values), others)


def _named(rows: pa.Table, test: Callable[[str], object]) -> np.ndarray:
    """The numbers of the rows whose names pass the test."""
    found = mapped(rows["name"], lambda name: bool(test(name)), pa.bool_())
    return np.flatnonzero(np.asarray(found.fill_null(False), bool))


def _threads(rows: pa.Table) -> list[np.ndarray]:
    return [integers(rows, column) for column in _THREAD]


def _outermost(table: pa.Table, rows: np.ndarray) -> np.ndarray:
    """Those of `rows` that are in no other of them, in the order of their starts."""
    chosen = table.select(_COLUMNS).take(rows)
    starts = integers(chosen, "start_ns")
    is_outer = Nesting(_threads(chosen), starts, integers(chosen, "end_ns")).parents < 0
    return np.asarray(rows[is_outer][np.argsort(starts[is_outer], kind="stable")])


def _execute_model_calls(pieces: Pieces) -> pa.Table:
    found = [conform("python_calls", pa.table({}), _COLUMNS)]
    for piece in pieces("python_calls"):
        rows = _named(piece, lambda name: "vllm" in name and _EXECUTE_MODEL.fullmatch(name))
        found.append(conform("python_calls", piece.take(rows), _COLUMNS))
    calls = pa.concat_tables(found)
    return calls.take(_outermost(calls, np.arange(calls.num_rows)))


def _with_tails(steps: pa.Table, spans: pa.Table) -> pa.Table:
    """Add the times between which each step launches work. `steps` is in the order of starts."""
    starts, ends = integers(steps, "start_ns"), integers(steps, "end_ns")
    firsts, lasts = starts.copy(), ends + _LONGEST_TAIL_NS
    preparing = spans.take(_named(spans, _PREPARES.fullmatch) if len(starts) else np.arange(0))
    began = {
        thread: np.sort(integers(preparing, "start_ns")[rows])
        for thread, rows in groups(*_threads(preparing)).items()
    }
    for thread, rows in groups(*_threads(steps)).items():
        if thread in began:
            # Choosing the batch and running it are the last two ranges to start before the step.
            before = np.searchsorted(began[thread], starts[rows], "right")
            since = np.searchsorted(began[thread], np.append(NULL, ends[rows[:-1]]))
            first = np.maximum(since, before - 2)
            firsts[rows[first < before]] = began[thread][first[first < before]]
        lasts[rows[:-1]] = np.minimum(lasts[rows[:-1]], firsts[rows[1:]] - 1)
    return with_columns(steps, first_launch_ns=firsts, last_launch_ns=np.maximum(lasts, ends))


def _inferred_loads(steps: pa.Table, pieces: Pieces) -> list[Load]:
    bounds = integers(steps, "first_launch_ns"), integers(steps, "last_launch_ns")
    nesting = Nesting(_threads(steps), *bounds)

    def find_steps(rows: pa.Table) -> np.ndarray:
        column = "launch_ns" if "launch_ns" in rows.column_names else "start_ns"
        return nesting.innermost(_threads(rows), integers(rows, column))

    evidence = PhaseEvidence(steps.num_rows, find_steps)
    for table in ("operators", "python_calls", "runtime_calls", "kernels"):
        evidence.add(table, pieces(table))
    return evidence.loads()
