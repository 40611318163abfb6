"""Adds the counters of a separate run to the trace of the same program.

Counting runs kernels one at a time, so people record a trace and then count in another run. The
trace gives the timeline. The counters lose their times, and describe the kernels by name.
"""

import re
from collections import Counter
from collections.abc import Sequence

import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import with_columns
from aco.ingest.merge.process_files import ProcessFiles
from aco.ingest.merge.survey import Survey
from aco.ingest.readers.distinct import tally
from aco.ingest.reading import Reading
from aco.store.conform import conform, constant
from aco.store.schema import DURATION_COUNTER

Run = list[ProcessFiles]

_LEAST_MATCHED = 0.9
# Some of rocprofv3's formats add this to a kernel's name.
_SYMBOL_ENDING = re.compile(r"( \[clone \.kd\]| \(\.kd\)|\.kd)$")
_DISPATCH = ["kernel", "device", "dispatch_id", "pid", "rank"]
_TIMES = ["start_ns", "end_ns"]


def with_counting_apart(processes: Sequence[ProcessFiles]) -> list[ProcessFiles]:
    """Separates a trace from a later or earlier counter run that was saved under the same name."""
    result = []
    for process in processes:
        traced = [each for each in process.sources["kernels"] if "kernels" in each.extents]
        apart = [
            survey
            for survey in process.surveys
            if traced and all(_counted_at_another_time(survey, trace) for trace in traced)
        ]
        if apart:
            result.append(ProcessFiles([each for each in process.surveys if each not in apart]))
            result += [ProcessFiles([survey]) for survey in apart]
        else:
            result.append(process)
    return result


def _counted_at_another_time(survey: Survey, trace: Survey) -> bool:
    counted, traced = survey.extents.get("kernel_counters"), trace.extents["kernels"]
    return (
        counted is not None
        and survey.reading.format.tool == "rocprofv3"
        and not trace.rows("kernel_counters")
        and (counted.first_ns > traced.last_ns or counted.last_ns < traced.first_ns)
    )


def trace_and_counters(runs: Sequence[Run]) -> tuple[Run, list[ProcessFiles]] | None:
    """The one run without counters, and the counters of the others without their times.

    Returns None unless the others counted that run's kernels, on the same kind of GPU.
    """
    counting = [run for run in runs if all(each.rows("kernel_counters") for each in run)]
    traces = [run for run in runs if run not in counting]
    if len(traces) != 1 or not all(_is_same_program(traces[0], run) for run in counting):
        return None
    return traces[0], [_untimed(process) for run in counting for process in run]


def _is_same_program(trace: Run, counting: Run) -> bool:
    gpus = [_tally(run, "devices", "architecture") for run in (trace, counting)]
    if all(gpus) and gpus[0].keys().isdisjoint(gpus[1]):
        return False
    traced = _tally(trace, "kernels", "name")
    counted = _tally(counting, "kernel_counters", "kernel")
    # Either run may have only some of the program's kernels.
    return any(
        own and sum(own[name] for name in other) >= _LEAST_MATCHED * own.total()
        for own, other in ((traced, counted), (counted, traced))
    )


def _tally(run: Run, table: str, column: str) -> Counter[str]:
    counts: Counter[str] = Counter()
    for process in run:
        for piece in process.pieces(table):
            if column in piece.column_names:
                for name, count in tally(piece[column].drop_null()).items():
                    counts[_SYMBOL_ENDING.sub("", name)] += count
    return counts


def _untimed(process: ProcessFiles) -> ProcessFiles:
    """The process's counters and devices, and nothing that has a time."""
    first, *rest = map(_untimed_counters, process.sources["kernel_counters"])
    first.add_any("kernel_counters", _durations(process))
    result = ProcessFiles([Survey(first)])
    result.pid = process.pid
    result.adopt("kernel_counters", [Survey(reading) for reading in rest])
    result.adopt("devices", [_copy_of(each, "devices") for each in process.sources["devices"]])
    return result


def _untimed_counters(survey: Survey) -> Reading:
    reading = _empty_like(survey.reading)
    reading.unreadable = survey.reading.unreadable + sum(survey.invalid.values())
    reading.left_out = survey.reading.left_out.copy()
    for table in sorted(survey.extents.keys() - {"kernel_counters"}):
        reading.left_out[f"{table} of the counter run"] = survey.rows(table)
    for piece in survey.pieces("kernel_counters"):
        piece = conform("kernel_counters", piece, [*_DISPATCH, "name", "value"])
        reading.add("kernel_counters", piece)
    return reading


def _durations(process: ProcessFiles) -> pa.Table:
    """A counter for each dispatch that holds its duration, which rates are computed from."""

    def distinct(rows: pa.Table) -> pa.Table:
        return rows.unify_dictionaries().group_by(columns, use_threads=False).aggregate([])

    columns = [*_DISPATCH, *_TIMES]
    pieces = process.pieces("kernel_counters")
    dispatches = distinct(
        pa.concat_tables(distinct(conform("kernel_counters", each, columns)) for each in pieces)
    )
    durations = pc.subtract(dispatches["end_ns"], dispatches["start_ns"])
    rows = with_columns(
        dispatches.select(_DISPATCH),
        name=constant(DURATION_COUNTER, dispatches.num_rows),
        value=durations.cast(pa.float64(), safe=False),
    )
    return rows.filter(durations.is_valid())


def _copy_of(survey: Survey, table: str) -> Survey:
    reading = _empty_like(survey.reading)
    for piece in survey.pieces(table):
        reading.add(table, piece)
    return Survey(reading)


def _empty_like(source: Reading) -> Reading:
    reading = Reading(source.file, source.format, source.file.scratch)
    reading.facts = source.facts
    return reading
