"""The history page. A fleet has thousands of series, so only the most recent are charted."""

from itertools import pairwise

import pyarrow as pa
import pyarrow.compute as pc

from aco.dashboard.catalog import Snapshot
from aco.dashboard.search import distinct, of_service, services_of
from aco.govern.history.series import Series, history_of
from aco.present.terminal.history import state_of
from aco.present.web.control_chart import control_charts
from aco.present.web.dashboard import address, page, session_address
from aco.store.lake.entries import from_row
from aco.store.lake.index import how_to_fill

FILTERS = ("service", "model", "hardware", "host", "step")
_WORKLOADS, _SESSIONS_EACH, _MOST_SERIES = 4, 500, 12
# A change's link compares at most this many sessions from each side of it.
_COMPARED_EACH = 10
# History does not use these columns, and they are the slowest to convert to Python objects.
_UNREAD = ("kernels", "gpus")


def history_page(snapshot: Snapshot, chosen: dict[str, str | None]) -> str:
    labels = {name: chosen[name] for name in ("model", "hardware", "host")}
    table = of_service(snapshot.lake, chosen["service"]).where(**labels).table
    steps = table["steps"].combine_chunks()
    names, owners = steps.flatten().field("name"), steps.value_parent_indices()
    options = {"service": distinct(services_of(snapshot.lake.table))}
    options |= {name: distinct(snapshot.lake.table[name]) for name in labels}
    options["step"] = distinct(names)
    if chosen["step"]:
        owners = owners.filter(pc.equal(names, chosen["step"]))
    table = table.drop_columns(_UNREAD).take(pc.unique(owners))
    table = table.filter(pc.not_equal(table["kind"], "incident"))

    rows = table.take(_latest_workloads(table)).to_pylist()
    history = history_of(
        [from_row(row | {key: [] for key in _UNREAD}) for row in rows], chosen["step"], []
    )
    series = [
        (own, control_charts(own, lambda point: session_address(point.session)))
        for own in history.series[:_MOST_SERIES]
    ]
    return page(
        "history",
        "History",
        snapshot=snapshot,
        options=options,
        chosen=chosen,
        series=series,
        state_of=state_of,
        diffs_of=_diffs_of,
        matches=table.num_rows,
        used=len(rows),
        cut=len(rows) < table.num_rows or len(series) < len(history.series),
        unusable=len(history.skipped),
        how_to_fill=how_to_fill(snapshot.lake),
    )


def _diffs_of(series: Series) -> list[str]:
    """For each change, the address that compares the runs at the levels before and after it."""
    bounds = [0, *(change.index for change in series.changes), len(series.points)]
    levels = [
        list(dict.fromkeys(point.session for point in series.points[first:end]))
        for first, end in pairwise(bounds)
    ]
    return [
        address("/diff", base=old[-_COMPARED_EACH:], new=new[:_COMPARED_EACH], step=series.step)
        for old, new in pairwise(levels)
    ]


def _latest_workloads(table: pa.Table) -> pa.Array:
    """The row numbers of the sessions of the most recent workloads, oldest first.

    As in `aco history`, only a daemon's sessions are also grouped by host.
    """
    keys = {"model": table["model"], "service": services_of(table), "hardware": table["hardware"]}
    keys["host"] = pc.if_else(pc.equal(table["kind"], "rolling"), table["host"], None)
    numbered = pa.table(keys | {"row": pa.array(range(table.num_rows), pa.int64())})
    groups = numbered.group_by(list(keys)).aggregate([("row", "list"), ("row", "max")])
    latest = groups.sort_by([("row_max", "descending")])["row_list"][:_WORKLOADS].to_pylist()
    rows = sorted(row for own in latest for row in sorted(own)[-_SESSIONS_EACH:])
    return pa.array(rows, pa.int64())
