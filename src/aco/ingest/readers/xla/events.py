"""The table of events that both forms of an XLA profile are first read into.

A *plane* is a host or a device, and a *line* one of its threads or streams.
"""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa

from aco.arrays.integers import with_columns
from aco.ingest import limits
from aco.ingest.input_file import InputFile
from aco.ingest.readers.distinct import mapped, tally
from aco.ingest.reading import Reading
from aco.store.conform import ENCODED_TEXT

# The event's own figures, or *stats*, that aco uses. `scope` is the stat called `name`.
INTEGER_STATS = ("correlation_id", "group_id", "step_num", "program_id", "cuda_graph_id")
TEXT_STATS = (
    *("long_name", "scope", "hlo_op", "hlo_module", "tf_op", "level 0"),
    *("kernel_details", "memcpy_details", "memset_details"),
)
EVENTS = pa.schema(
    [(name, pa.int64()) for name in ("tid", "start_ns", "end_ns", *INTEGER_STATS)]
    + [(name, ENCODED_TEXT) for name in ("plane", "line", "name", *TEXT_STATS)]
)
TIMED = ["name", "start_ns", "end_ns"]
ON_THREAD = [*TIMED, "tid"]
_MOST_LEVELS = 16


def as_events(file: InputFile, pieces: Iterable[pa.Table]) -> pa.Table:
    """Join batches of events, and refuse more than the limit."""
    tables, count = [], 0
    for piece in pieces:
        if (count := count + piece.num_rows) > limits.MAX_XLA_EVENTS:
            raise file.error(
                f"has more than the limit of {limits.MAX_XLA_EVENTS:,} events, not counting "
                "Python calls",
                "Profile fewer steps.",
            )
        tables.append(piece.select(EVENTS.names).cast(EVENTS))
    events = pa.concat_tables(tables or [EVENTS.empty_table()])
    del tables
    # A column at a time, so that the events are never held twice.
    for place, name in enumerate(EVENTS.names):
        events = events.set_column(place, name, events[name].combine_chunks())
    return events


def found_in(column: pa.ChunkedArray, pattern: str) -> np.ndarray:
    """Whether each cell has a match of the pattern."""
    search = re.compile(pattern).search
    return np.array(mapped(column, lambda text: bool(search(text)), pa.bool_()).fill_null(False))


def number_in(column: pa.ChunkedArray, pattern: str) -> pa.Array:
    """The number in each cell that the pattern's group `(\\d+)` matches, or null."""
    search = re.compile(pattern.replace(r"(\d+)", r"(\d{1,18})")).search
    return mapped(column, lambda text: (found := search(text)) and int(found[1]), pa.int64())


def is_known(column: pa.ChunkedArray | pa.Array) -> np.ndarray:
    return np.array(column.is_valid(), bool)


def leave_out(reading: Reading, kinds: pa.ChunkedArray) -> None:
    reading.left_out.update(tally(kinds.cast(pa.string())))


def add_scopes(reading: Reading, rows: pa.Table, paths: pa.Array) -> None:
    """Put each row inside a module for each level of its path, such as `encoder/layer_0`."""
    for level in range(_MOST_LEVELS):

        def part(path: str, level: int = level) -> str | None:
            return next(iter([name for name in path.split("/") if name][level:]), None)

        names = mapped(paths, part).cast(pa.string())
        if names.null_count == len(names):
            return
        modules = with_columns(rows.select(ON_THREAD), name=names)
        reading.add("modules", modules.filter(names.is_valid()))
