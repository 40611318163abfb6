"""Reads one step and its surroundings, at a cost that does not grow with the session."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from aco._native import Segment
from aco.arrays.integers import integers
from aco.spool.assemble import hold, select
from aco.spool.footers import Footer, read_footer
from aco.spool.segments import ProcessSpool, open_segment
from aco.spool.stacks import DEFINITIONS, Stacks
from aco.spool.state import opened
from aco.store.bundle import Bundle

Interval = tuple[int, int]

# How much is read before and after a step, to tell which threads work for it.
_CONTEXT_NS = 10**9
# That time is halved while one segment has more rows in it than this,
_MOST_CONTEXT_ROWS = 4000
# and than this many times its rows during the step.
_CONTEXT_ROWS_RATIO = 4
# A stack is defined in each segment that uses it, or else in one next to it.
_SEARCHED_FOR_STACKS = 8
# Of these, rows from another time matter too, so the latest are always read.
_LASTING = ("devices", "kernel_windows")


def select_step(folder: Path, scope_id: int, step_id: int) -> tuple[Bundle, Interval | None]:
    """Reads at least the rows of a step, and those that overlap an interval around it.

    Also returns the interval, or None if the step has no row. `scope_id` is the step itself, or a
    span of it around which the interval should lie.
    """
    table, column = ("steps", "step_id") if scope_id == step_id else ("spans", "span_id")
    with opened(folder) as (metadata, files):
        if files is not None:
            open_one = lru_cache(maxsize=3)(open_segment)
            parts = [
                _NearStep(own.folder, own.ledger, step_id=step_id, open_one=open_one)
                for own in files
            ]
            places = (part.find(table, column, scope_id) for part in parts)
            if own_ns := next(filter(None, places), None):
                reach_ns = _CONTEXT_NS
                for part in parts:
                    reach_ns = part.affordable_reach_ns(own_ns, reach_ns)
                for part in parts:
                    part.during_ns = _widened(own_ns, reach_ns)
            return hold(folder, metadata, parts), parts[0].during_ns if parts else None
    pieces = Bundle(folder, metadata).pieces(table, [column, "start_ns", "end_ns"])
    found = (_times(rows.filter(pc.equal(rows[column], scope_id))) for rows in pieces)
    own_ns = next(filter(None, found), None)
    during_ns = own_ns and _widened(own_ns, _CONTEXT_NS)
    return select(folder, lambda _, rows: rows_near(rows, during_ns, step_id)), during_ns


def rows_near(rows: pa.Table, during_ns: Interval | None, step_id: int | None = None) -> pa.Table:
    """The rows that overlap the interval, or belong to the step. All, if they have no times."""
    if "start_ns" not in rows.column_names or not rows.num_rows:
        return rows
    from_ns, to_ns = during_ns or (2**62, 0)
    kept = (integers(rows, "end_ns") >= from_ns) & (integers(rows, "start_ns") <= to_ns)
    if step_id is not None and "step_id" in rows.column_names:
        kept |= integers(rows, "step_id") == step_id
    return rows.filter(kept)


def _times(rows: pa.Table) -> Interval | None:
    return (rows["start_ns"][0].as_py(), rows["end_ns"][0].as_py()) if rows.num_rows else None


def _widened(own_ns: Interval, reach_ns: int) -> Interval:
    return own_ns[0] - reach_ns, own_ns[1] + reach_ns


@dataclass(frozen=True)
class _Listed:
    """A segment, and its footer if that can stand for it."""

    path: Path
    footer: Footer | None
    # The last batch of the segments before it.
    after_batch: int

    def may_have(self, step_id: int) -> bool:
        return not self.footer or self.footer.step_ids[0] <= step_id <= self.footer.step_ids[1]

    def distance_ns(self, times_ns: Interval) -> int:
        """At least how far from the interval its rows are."""
        if not self.footer:
            return 0
        return max(self.footer.times_ns[0] - times_ns[1], times_ns[0] - self.footer.times_ns[1], 0)


@dataclass(kw_only=True)
class _NearStep(ProcessSpool):
    """A process's spool, of which only the rows of a step and of an interval are decoded.

    The other rows are still counted, from the footers, so that the session's losses are known.
    """

    step_id: int
    open_one: Callable[[Path, int], Segment]
    during_ns: Interval | None = None

    @cached_property
    def _listed(self) -> list[_Listed]:
        listed: list[_Listed] = []
        after_batch = 0
        for path in self.segments():
            if listed:
                last = listed[-1]
                after_batch = last.footer.batches[1] if last.footer else self._open(last).last_batch
            footer = read_footer(path)
            # After a take-over, its first batch may be a repeat, which its footer counts.
            is_true = footer and footer.batches[0] > after_batch
            listed.append(_Listed(path, footer if is_true else None, after_batch))
        return listed

    def _open(self, listed: _Listed) -> Segment:
        return self.open_one(listed.path, listed.after_batch)

    def find(self, table: str, column: str, scope_id: int) -> Interval | None:
        """The start and end of the step or span, if this process recorded it."""
        for listed in reversed(self._listed):
            if listed.may_have(self.step_id):
                rows = self._open(listed).read_chosen(table, (column, scope_id), None)
                if found := _times(pa.table(rows)):
                    return found
        return None

    def affordable_reach_ns(self, own_ns: Interval, reach_ns: int) -> int:
        """Shortens the time around the step, if this process recorded very many rows in it."""
        for listed in sorted(self._listed, key=lambda listed: listed.distance_ns(own_ns)):
            if listed.distance_ns(own_ns) > reach_ns:
                break
            segment = self._open(listed)
            most = _MOST_CONTEXT_ROWS + _CONTEXT_ROWS_RATIO * segment.count_during(*own_ns)
            while (rows := segment.count_during(*_widened(own_ns, reach_ns))) > most:
                reach_ns //= max(2, min(rows // most, 16))
        return reach_ns

    def decoded(self) -> Iterator[dict[str, pa.Table]]:
        # A killed process's lost kernels are counted by matching all of its launches.
        if self.ledger.state in ("recovered", "lost") and self.ledger.consumed.get("runtime_calls"):
            yield from super().decoded()
            return
        stacks, last_read, passed_over = Stacks(), 0, []
        for place, listed in enumerate(self._listed):
            is_near = self.during_ns is not None and listed.distance_ns(self.during_ns) == 0
            if listed.footer and not (is_near or listed.may_have(self.step_id)):
                self.found.update(listed.footer.rows)
                self.notes += listed.footer.notes(self.ledger.pid)
                passed_over.append(listed)
                continue
            tables = self._chosen_rows(self._open(listed))
            for name, rows in tables.items():
                stacks.observe(name, rows)
            last_read = place if "stack_samples" in tables else last_read
            yield tables
        yield from self._lasting_rows(passed_over)
        yield from self._missing_definitions(stacks, last_read)

    def _chosen_rows(self, segment: Segment) -> dict[str, pa.Table]:
        counts, own = segment.row_counts(), ("step_id", self.step_id)
        self.found.update(counts)
        tables = {
            name: pa.table(
                segment.read(name)
                if name in ("notes", *_LASTING)
                else segment.read_chosen(name, own, self.during_ns)
            )
            for name in counts
        }
        return {name: rows for name, rows in tables.items() if rows.num_rows}

    def _lasting_rows(self, passed_over: list[_Listed]) -> Iterator[dict[str, pa.Table]]:
        for name in _LASTING:
            for listed in reversed(passed_over):
                if listed.footer and name in listed.footer.rows:
                    yield {name: pa.table(self._open(listed).read(name))}
                    break

    def _missing_definitions(self, stacks: Stacks, place: int) -> Iterator[dict[str, pa.Table]]:
        nearest = sorted(enumerate(self._listed), key=lambda own: abs(own[0] - place))
        for _, listed in nearest[:_SEARCHED_FOR_STACKS]:
            if stacks.are_all_defined():
                return
            segment = self._open(listed)
            names = segment.row_counts().keys() & DEFINITIONS
            tables = {name: pa.table(segment.read(name)) for name in names}
            for name, rows in tables.items():
                stacks.observe(name, rows)
            yield tables
