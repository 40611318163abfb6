"""Names what the host ran during long gaps."""

from collections import Counter, defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from aco.analyze.device_time.host import ThreadKey
from aco.arrays.columns import THREAD, sums, threads_of
from aco.arrays.integers import groups, integers
from aco.arrays.intervals import Intervals, LaneIntervals
from aco.store.bundle import Bundle

# The tables that can name host work, and what a row of each is called. The most specific come
# first.
_TABLES = {"runtime_calls": "call", "operators": "operator", "spans": "span", "modules": "module"}
_LISTED = 10


@dataclass(frozen=True)
class HostWork:
    # Both are None for code that nothing recorded.
    kind: str | None
    name: str | None
    ns: int


def name_host_work(bundle: Bundle, waits: Mapping[ThreadKey, Intervals]) -> list[HostWork]:
    """Add up what each thread ran during its `waits`, largest first.

    Each moment goes to the innermost call, operator, span or module around it.
    """
    rest = {key: idle for key, idle in waits.items() if idle}
    totals: defaultdict[tuple[str | None, str | None], int] = defaultdict(int)
    for table, kind in _TABLES.items():
        for key, rows in overlapping_rows(bundle, table, rest).items():
            times, covered = innermost_times(rows, rest[key])
            for name, time_ns in times.items():
                totals[kind, name] += time_ns
            rest[key] -= covered
    totals[None, None] = sum(idle.total_ns for idle in rest.values())
    found = [HostWork(kind, name, time_ns) for (kind, name), time_ns in totals.items() if time_ns]
    return sorted(found, key=lambda work: -work.ns)[:_LISTED]


def innermost_times(rows: pa.Table, waits: Intervals) -> tuple[Counter[str], Intervals]:
    """The time of `waits` by the innermost of one thread's rows, and all that the rows cover."""
    starts, ends = integers(rows, "start_ns"), integers(rows, "end_ns")
    # Of two that start together, the shorter is inside.
    order = np.argsort(-ends, kind="stable")
    flat = LaneIntervals.flattened(np.zeros(len(order), np.int64), starts[order], ends[order])
    names = rows["name"].combine_chunks()
    codes = names.indices.to_numpy()[order[flat.rows]]
    times = sums(codes, waits.covered(flat.starts, flat.ends), len(names.dictionary))
    found = {names.dictionary[code].as_py(): int(times[code]) for code in np.flatnonzero(times)}
    return Counter(found), Intervals(flat.starts, flat.ends)


def overlapping_rows(
    bundle: Bundle, table: str, waits: Mapping[ThreadKey, Intervals]
) -> dict[ThreadKey, pa.Table]:
    """The rows of a table that overlap their thread's waits, by thread."""
    if not any(waits.values()):
        return {}
    parts = defaultdict(list)
    for piece in bundle.pieces(table, ["name", "start_ns", "end_ns", *THREAD]):
        starts, ends = integers(piece, "start_ns"), integers(piece, "end_ns")
        for key, rows in groups(*threads_of(piece)).items():
            if key in waits and len(rows := rows[waits[key].touched(starts[rows], ends[rows])]):
                parts[key].append(piece.take(rows))
    return {key: pa.concat_tables(own).unify_dictionaries() for key, own in parts.items()}
