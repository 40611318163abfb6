"""Turning a spool's segments into rows of the session's tables."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cache, partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco._native import Segment
from aco.arrays.integers import integers
from aco.collect.phases import Phases, read_phases
from aco.errors import AcoError
from aco.spool.notes import Note
from aco.spool.state import ProcessFiles
from aco.spool.unreported_kernels import UnreportedLaunches
from aco.store.conform import constant
from aco.store.schema import SPOOLED, TABLES

# Records that become part of a table with another name. Each has the collector that is marked as
# degraded when they are lost.
FOLDED = {
    "step_buckets": "steps",
    "step_device_times": "gpu_time",
    "step_device_buckets": "steps",
    "span_buckets": "steps",
    "long_attributes": "attributes",
    "stack_frames": "stacks",
    "stack_functions": "stacks",
}
_OF_MANY_PROCESSES = {name for name, spooled in SPOOLED.items() if spooled.has_many_processes}


@dataclass
class ProcessSpool(ProcessFiles):
    """One process's part of a spool."""

    # rows() fills these in. `found` counts the records that were read, by table.
    found: Counter[str] = field(default_factory=Counter)
    open_steps: int = 0
    notes: list[Note] = field(default_factory=list)
    # Attributes that were over a limit, by cause. The assembly fills it in.
    lost_attributes: Counter[str] = field(default_factory=Counter)

    def decoded(self) -> Iterator[dict[str, pa.Table]]:
        """Each segment's records by table, as they were written. It adds them to `found`."""
        last_batch = 0
        for path in self.segments():
            segment = open_segment(path, last_batch)
            counts, last_batch = segment.row_counts(), segment.last_batch
            self.found.update(counts)
            yield {name: pa.table(segment.read(name)) for name in counts}

    def rows(self, end_ns: int | None) -> Iterator[tuple[str, pa.Table]]:
        """Reads the process's records, as pieces of tables, each with its table's name.

        Rows that begin at `end_ns` or later are left out, and so are tables of a later aco.
        """
        self.found.clear()
        self.notes.clear()
        self.lost_attributes.clear()
        descriptions: defaultdict[str, list[dict[str, object]]] = defaultdict(list)
        phases_of = cache(partial(read_phases, self.folder))
        phases = phases_of(self.ledger.pid)
        steps = _StepMatcher()
        unreported = UnreportedLaunches(self.ledger)
        for tables in self.decoded():
            for name, table in tables.items():
                if name == "notes":
                    own = table.drop_columns("tid").to_pylist()
                    self.notes += [Note(pid=self.ledger.pid, **note) for note in own]
                    continue
                if name in SPOOLED and TABLES[name].identified_by:
                    descriptions[name] += table.drop_columns("tid").to_pylist()
                    continue
                if "start_ns" not in table.column_names:
                    if name in SPOOLED or name in FOLDED:
                        yield name, _filled({"pid": constant(self.ledger.pid, len(table))}, table)
                    continue
                if end_ns is not None:
                    table = table.filter(pc.less(_begun_ns(table), end_ns))
                unreported.observe(name, table)
                if name == "step_begins":
                    steps.begun(table)
                elif name in _OF_MANY_PROCESSES and self.ledger.spool_has_phases:
                    # The command's probes write the rows of all its workers.
                    for pid in pc.unique(table["pid"]).to_pylist():
                        own = table.filter(pc.equal(table["pid"], pid))
                        yield name, _complete(own, pid, phases_of(pid))
                elif name in SPOOLED or name in FOLDED:
                    if name == "steps":
                        steps.ended(table)
                    yield name, _complete(table, self.ledger.pid, phases)
            steps.forget_matched()
        self.notes += unreported.notes(self.notes)
        # Descriptions are written again and again, so that a session at its size cap has them too.
        for name, rows in descriptions.items():
            latest = {tuple(row[key] for key in TABLES[name].identified_by): row for row in rows}
            own = [{"pid": self.ledger.pid} | row for row in latest.values()]
            yield name, pa.Table.from_pylist(own)
        if steps.open is not None:
            # A step that began earlier may have its end in one of aco-collect's sessions.
            since_ns = self.ledger.served_until_ns
            unended = steps.open.filter(pc.greater(steps.open["start_ns"], since_ns))
            self.open_steps = unended.num_rows
            yield "open_steps", _complete(unended, self.ledger.pid, phases, instants=False)


def _begun_ns(table: pa.Table) -> pa.ChunkedArray:
    """When each row began. For device work, that is the time of its launch."""
    if "launch_ns" in table.column_names:
        return pc.coalesce(table["launch_ns"], table["start_ns"])
    return table["start_ns"]


def open_segment(path: Path, after_batch: int) -> Segment:
    """`after_batch` is the `last_batch` of the process's previous segment, or 0."""
    try:
        return Segment(path.read_bytes(), after_batch)
    except FileNotFoundError:
        return Segment(b"", after_batch)  # Evicted just now. The ledger still counts its records.
    except RuntimeError as error:
        raise AcoError(f"{path} is from a later aco: {error}", "Upgrade aco.") from None


class _StepMatcher:
    """Finds the steps that began and did not end, holding only those not matched so far."""

    def __init__(self) -> None:
        self.open: pa.Table | None = None
        # A step's end can be drained before its beginning, when another thread ended it.
        self._ended = pa.array([], pa.int64())

    def begun(self, table: pa.Table) -> None:
        # aco-collect cancels a step's beginning by writing it again without a name.
        if table["name"].null_count:
            self.ended(table.filter(pc.is_null(table["name"])))
            table = table.filter(pc.is_valid(table["name"]))
        self.open = table if self.open is None else pa.concat_tables([self.open, table])

    def ended(self, table: pa.Table) -> None:
        self._ended = pa.concat_arrays([self._ended, *table["step_id"].chunks])

    def forget_matched(self) -> None:
        if self.open is None:
            return
        begun = self.open["step_id"].combine_chunks()
        self.open = self.open.filter(pc.invert(pc.is_in(begun, self._ended)))
        self._ended = self._ended.filter(pc.invert(pc.is_in(self._ended, begun)))


def _complete(
    table: pa.Table, pid: int | None, phases: Phases | None, instants: bool = True
) -> pa.Table:
    """Adds the columns that the records leave out because they can be derived."""
    # Rows come in order or nearly so, which numpy's stable sort gains from and Arrow's does not.
    if ((starts := integers(table, "start_ns"))[1:] < starts[:-1]).any():
        table = table.take(np.argsort(starts, kind="stable"))
    columns = {"pid": constant(pid, table.num_rows)}
    if instants:
        columns["end_ns"] = table["start_ns"]
    if "error" in table.column_names:
        columns["failed"] = pc.is_valid(table["error"])
    if phases:
        index = phases.index_at(_begun_ns(table).to_numpy()).astype("int32")
        columns["run"] = constant(phases.run, table.num_rows)
        columns["phase"] = pa.DictionaryArray.from_arrays(index, phases.names, mask=index < 0)
    return _filled(columns, table)


def _filled(defaults: dict[str, pa.Array], table: pa.Table) -> pa.Table:
    """The table, with those of the default columns that it lacks."""
    return pa.table(defaults | dict(zip(table.column_names, table.columns, strict=True)))
