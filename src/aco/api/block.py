"""The summary of one `with aco.trace()` block."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.attribution.labels import rows_of
from aco.analyze.summary import Summary, summarize
from aco.analyze.time_lost.accounts import open_accounts
from aco.analyze.time_lost.findings import Forensics, find_time_lost
from aco.api.session import empty_session
from aco.arrays.integers import integers, looked_up
from aco.arrays.trees import roots
from aco.collect import recorders
from aco.collect.snapshot import snapshot
from aco.spool.one_step import Interval, rows_near, select_step
from aco.store.bundle import Bundle


def summarize_block(session: str | None, scope_id: int, step_id: int) -> Summary:
    """Summarize one ended trace, from the daemon's records if it took them.

    `scope_id` differs from `step_id` when the trace was nested in another, and so became a span.
    """
    if session is None:
        return empty_session().summary()
    folder = Path(session)
    recorders.flush_into(folder)
    if placement := recorders.placement_of(folder):
        with snapshot(placement) as copy:
            ids = placement.id_there(scope_id), placement.id_there(step_id)
            found = _summarize(copy, *ids) if copy else None
        if found and found.steps.count:
            return replace(found, path=str(placement.session))
    # The step may have ended before the daemon began to take this process's records.
    return _summarize(folder, scope_id, step_id)


def _summarize(folder: Path, scope_id: int, step_id: int) -> Summary:
    def of_the_step(table: str, rows: pa.Table) -> pa.Table:
        if table in ("gpu_errors", "stacks") or not rows.num_rows:
            return rows
        # System samples belong to no step, and are too coarse for one.
        if "step_id" not in rows.column_names:
            return rows.slice(0, 0)
        return rows.filter(pc.equal(rows["step_id"], step_id))

    near, during_ns = select_step(folder, scope_id, step_id)
    bundle = replace(near, held={name: of_the_step(name, rows) for name, rows in near.held.items()})
    if scope_id != step_id:
        bundle = replace(bundle, held=as_own_step(dict(bundle.held), scope_id))
    bundle = replace(bundle, held={**bundle.held, "gpu_errors": _gpu_errors_during(bundle)})
    return summarize(bundle, _forensics(bundle, near, during_ns))


def _gpu_errors_during(own: Bundle) -> pa.Table:
    errors, steps = own.table("gpu_errors"), own.table("steps")
    if not steps.num_rows:
        return errors.slice(0, 0)
    has_begun = integers(errors, "start_ns") <= integers(steps, "end_ns").max()
    return errors.filter(
        has_begun & (integers(errors, "end_ns") >= integers(steps, "start_ns").min())
    )


def _forensics(own: Bundle, near: Bundle, during_ns: Interval | None) -> Forensics | None:
    """Find where the step lost time, using the events of the time around it."""
    step = own.table("steps")
    if step.num_rows != 1:
        return None
    [row] = step.to_pylist()
    context = replace(
        near, held={name: rows_near(rows, during_ns) for name, rows in near.held.items()}
    )
    others = context.table("steps")
    others = others.filter(integers(others, "step_id") != row["step_id"])
    steps = pa.concat_tables([others, step])
    accounts = open_accounts(replace(context, held={**context.held, "steps": steps}))
    return find_time_lost(accounts, row["step_id"]) if accounts else None


def as_own_step(tables: dict[str, pa.Table], span_id: int) -> dict[str, pa.Table]:
    """Rewrite the tables so that this span is the only step, with only the work inside it."""
    spans = tables["spans"]
    block = spans.filter(pc.equal(spans["span_id"], span_id))
    ids = integers(spans, "span_id")
    parents = np.where(ids == span_id, -1, rows_of(ids, integers(spans, "parent_id")))
    inside = spans.filter((looked_up(ids, roots(parents)) == span_id) & (ids != span_id))
    pauses = tables["gc_pauses"]
    during = pc.and_(
        pc.greater_equal(pauses["start_ns"], pc.min(block["start_ns"])),
        pc.less_equal(pauses["end_ns"], pc.max(block["end_ns"])),
    )
    own_ids = pa.array(np.append(integers(inside, "span_id"), span_id))
    launched = {
        name: tables[name].filter(pc.is_in(tables[name]["span_id"], own_ids))
        for name in ("kernels", "copies")
        if name in tables
    }
    return (
        tables
        | launched
        | {
            "steps": block,
            "spans": inside,
            "gc_pauses": pauses.filter(during),
        }
    )
