"""Recomputes the totals of a lake's incidents, without what other sessions already count."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pyarrow as pa

from aco.analyze.fingerprints.groups import as_rows
from aco.analyze.kernels import kernel_groups
from aco.arrays.integers import integers
from aco.govern.fleet.describe import kernel_fields
from aco.govern.fleet.describe_steps import describe_steps
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.lake import views
from aco.store.lake.counted_once import UncountedTotals, own_rows
from aco.store.lake.duckdb_engine import open_duckdb
from aco.store.lake.entries import SCHEMA, Entry, as_row
from aco.store.lake.index import Lake
from aco.store.lake.overlaps import Stretch, is_covered, only, rolling_stretches
from aco.store.metadata import Metadata
from aco.store.schema import TABLES


def totals_counted_once(lake: Lake, sets: list[list[Stretch]]) -> UncountedTotals:
    """Replace the incidents' totals. Each of `sets` is a group of sessions that overlap."""
    entries: list[Entry] = []
    groups = [_labelled(only(lake, []), conform("kernel_groups", pa.table({})))]
    for members in sets:
        near = only(lake, [own.id for own in members])
        # The first session of a set keeps all that it has.
        incidents = [own for own in members[1:] if own.is_incident]
        partial = [own.id for own in incidents if not is_covered(own, members)]
        covered = only(near, [own.id for own in incidents if own.id not in partial])
        entries += [
            replace(entry, steps=[], kernels=[], kernel_total_ns=None)
            for entry in covered.entries()
        ]
        for entry, rest in _uncounted_rows(only(near, partial).entries(), near, members):
            rows = as_rows(kernel_groups(rest))
            entries.append(replace(entry, steps=describe_steps(rest), **kernel_fields(rows)))
            groups.append(_labelled(only(near, [entry.id]), conform("kernel_groups", rows)))
    changed = [entry.id for entry in entries]
    table = pa.concat_tables(
        [only(lake, changed, True).table, pa.Table.from_pylist([*map(as_row, entries)], SCHEMA)]
    )
    table = table.sort_by([("start_wall_ns", "ascending"), ("id", "ascending")])
    return UncountedTotals(replace(lake, table=table), changed, pa.concat_tables(groups))


def _uncounted_rows(
    incidents: list[Entry], near: Lake, members: list[Stretch]
) -> Iterator[tuple[Entry, Bundle]]:
    """Yield each incident, with those of its steps and kernels that no other session counts."""
    if not incidents:
        return
    with open_duckdb(near) as engine:
        query = "SELECT session_id, count(*) FROM stored_steps GROUP BY session_id"
        rows = dict(zip(*engine.query(query).to_pydict().values(), strict=True))
        lacking_rows = {
            entry.id
            for entry in near.entries()
            if sum(step.count for step in entry.steps) > rows.get(entry.id, 0)
        }
        for incident in incidents:
            held = {
                table: engine.query(own_rows(table), [incident.id])
                for table in {"steps", "kernels"} & set(incident.tables)
            }
            if steps := held.get("steps"):
                held["steps"] = steps.filter(~_is_rolled_up(steps, lacking_rows, members))
            yield incident, Bundle(None, Metadata(incident.id, "incident"), held)


def _is_rolled_up(steps: pa.Table, lacking_rows: set[str], members: list[Stretch]) -> np.ndarray:
    """Which steps a rolling session counts in its roll-ups, though it kept no row for them."""
    pids, ends = integers(steps, "pid"), integers(steps, "end_ns")
    found = np.zeros(steps.num_rows, bool)
    for pid in np.unique(pids):
        for name, from_ns, to_ns in rolling_stretches(members, int(pid)):
            if name in lacking_rows:
                found |= (pids == pid) & (ends >= from_ns) & (ends < to_ns)
    return found


def _labelled(session: Lake, groups: pa.Table) -> pa.Table:
    """Add the session's label columns to its kernel groups."""
    groups = groups.cast(TABLES["kernel_groups"].schema)
    labels = views.labels(session, "kernel_groups").take(np.zeros(groups.num_rows, np.int64))
    return pa.Table.from_arrays(
        [*groups.columns, *labels.columns], [*groups.column_names, *labels.column_names]
    )
