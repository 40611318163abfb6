"""The CSV files of rocprof v1 and of rocprofv2's file plugin, which rocprof-compute also writes."""

import re
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import with_columns
from aco.ingest.input_file import InputFile
from aco.ingest.readers.copy_kinds import copy_kinds
from aco.ingest.readers.csv import amd_columns
from aco.ingest.readers.csv.amd_columns import TIMED
from aco.ingest.readers.run_names import rocprof_run
from aco.ingest.reading import Format, Reading
from aco.ingest.text.csv import Dialect, find_header, keys_of, read_rows, refuse_if_unreadable
from aco.ingest.text.numbers import matches, reals
from aco.ingest.text.rows import TextRows
from aco.store.conform import conform

# Any other column of a dispatch file is a counter. rocprof-compute joins its passes side by side,
# and numbers the columns that repeat.
_DISPATCH_KEYS = re.compile(
    r"|(index|(dispatch|gpu|queue|kernel|correlation|node)id|queueindex|kernelname|[pt]id|grd|wgr"
    r"|lds|scr|(arch|accum)?vgpr|sgpr|fbar|sig|obj|(grid|workgroup|wave)size|ldsperworkgroup|guid"
    r"|scratchperworkitem|(dispatch|begin|end|complete|duration)ns|(start|end|stop)timestamp"
    r"|unnamed)\d*"
)
_V2_PREFIX = re.compile(r"^(results|(hip_api|hsa_api|roctx|hcc_ops|async_copy)_trace)_", re.I)


def _add_dispatches(rows: TextRows) -> None:
    reading = rows.reading
    kernels = amd_columns.dispatches(rows)
    counters = [place for place, key in enumerate(rows.keys) if not _DISPATCH_KEYS.fullmatch(key)]
    if rows.has(*amd_columns.START):
        reading.add("kernels", rows.whole(kernels, *TIMED))
    elif counters:
        reading.warn("has counters but no kernel times; record with --timestamp on to get them")
    else:
        raise reading.file.error(
            "lists kernels without their times",
            "Record again with `rocprof --timestamp on` or `rocprof --stats`.",
        )
    cells = rows.stacked(counters)
    values = reals(rows.numbers(cells))
    if not_numbers := values.null_count - cells.null_count:
        reading.left_out["counter values that are no numbers"] += not_numbers
    names = pa.array([rows.labels[place] for place in counters], pa.string()).dictionary_encode()
    dispatches = conform("kernel_counters", pa.table(amd_columns.counters_of(kernels)))
    counted = with_columns(
        dispatches.take(np.tile(np.arange(rows.count), len(counters))),
        name=names.take(np.repeat(np.arange(len(counters)), rows.count)),
        value=values,
    )
    reading.add_any("kernel_counters", counted.filter(values.is_valid()))


def _add_calls(rows: TextRows) -> None:
    rows.reading.add("runtime_calls", rows.whole(amd_columns.api_calls(rows), "name", *TIMED))


def _add_operations(rows: TextRows) -> None:
    operations = rows.text("operation").fill_null("")
    columns = {
        "name": pc.coalesce(rows.text("kernelname"), operations),
        **amd_columns.interval(rows),
        "correlation_id": rows.identifiers("correlationid"),
        "kind": copy_kinds(operations),
        "is_copy": matches(operations, "(?i)copy|fill"),
        "is_named": rows.text("kernelname").is_valid(),
    }
    events = rows.whole(columns, *TIMED)
    copies = events.filter(pc.field("is_copy")).drop_columns(["is_copy", "is_named"])
    kernels = events.filter(pc.field("is_named") & ~pc.field("is_copy"))
    rows.reading.add_any("copies", copies)
    if rows.has("kernelname"):
        rows.reading.add("kernels", kernels.select(["name", *TIMED, "correlation_id"]))
    if others := events.num_rows - copies.num_rows - kernels.num_rows:
        rows.reading.left_out["barriers and other queue operations"] += others


def _leave_out_markers(rows: TextRows) -> None:
    """Count rocprofv2's markers as left out.

    The file does not tell a mark from the start of a range, or one thread from another.
    """
    if rows.count:
        rows.reading.left_out["rocprofv2 markers"] += rows.count


def _v2_run(file_name: str) -> str:
    """`results_4711.csv` and `hip_api_trace_4711.csv` give `4711`."""
    return _V2_PREFIX.sub("", rocprof_run(file_name))


def _format(
    name: str,
    marks: str,
    add: Callable[[TextRows], None],
    precision: int = 30,
    run_name: Callable[[str], str] = _v2_run,
) -> Format:
    """Make the format of the files whose header has all the space-separated keys in `marks`."""
    dialect = Dialect(lambda labels: keys_of(labels).issuperset(marks.split()), ("kernelname",))

    def read(file: InputFile, reading: Reading) -> None:
        for rows in read_rows(reading, dialect):
            add(rows)
        refuse_if_unreadable(reading)

    def recognise(file: InputFile) -> bool:
        return find_header(file, dialect) is not None

    return Format(name, "rocprof", recognise, read, precision, run_name=run_name)


# The dispatch file and the HIP trace can hold the same kernels, the HIP and HSA traces the same
# copies. Their precisions differ so that each counts once.
FORMATS = [
    _format("rocprof-v1-csv", "index kernelname", _add_dispatches, run_name=rocprof_run),
    _format("rocprof-v2-csv", "dispatchid kernelname", _add_dispatches),
    _format("rocprof-v2-api-csv", "domain function starttimestamp endtimestamp", _add_calls),
    _format("rocprof-v2-marker-csv", "domain roctxid timestamp", _leave_out_markers),
    _format(
        "rocprof-v2-hip-csv", "domain operation kernelname starttimestamp", _add_operations, 29
    ),
    _format("rocprof-v2-hsa-csv", "domain operation starttimestamp", _add_operations, 28),
]
