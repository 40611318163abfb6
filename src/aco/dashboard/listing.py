"""Searches, sorts and paginates the list of sessions, all in Arrow."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.dashboard.catalog import Catalog
from aco.dashboard.requests import FoundRequests, find_requests
from aco.dashboard.search import SearchedSessions, parse_search, times_of
from aco.errors import AcoError, closest
from aco.store.lake.entries import Entry, from_row

PAGE_ROWS = 50
NEWEST_FIRST = "-started"
_OF_MAIN_STEP = {"steps": "count", "median": "median_ns", "p99": "p99_ns"}
_COLUMNS = {"trigger": "incident_trigger", "cause": "incident_cause"}
_COLUMNS |= {name: name for name in ("host", "service", "model", "kind", "bottleneck")}
_SORTS = ["started", "session", *_COLUMNS, *_OF_MAIN_STEP]


@dataclass(frozen=True)
class Listing:
    entries: list[Entry]
    matches: int
    page: int
    pages: int
    # None unless the search was for attributes.
    requests: FoundRequests | None


def check_sort(sort: str) -> None:
    if (name := sort.removeprefix("-")) not in _SORTS:
        raise AcoError(f"sessions cannot be sorted by {name!r}", closest(name, _SORTS))


def list_page(catalog: Catalog, table: pa.Table, query: str, sort: str, page: int) -> Listing:
    """One page of the sessions that match `query`. A `sort` that starts with "-" is descending."""
    is_match, requests = _search(catalog, table, query)
    rows = pa.array(range(table.num_rows), pa.int64())
    keys = pa.table({"key": _sort_key(table, sort.removeprefix("-")), "row": rows}).filter(is_match)
    order = "descending" if sort.startswith("-") else "ascending"
    keys = keys.sort_by([("key", order), ("row", "descending")])
    pages = max(-(-keys.num_rows // PAGE_ROWS), 1)
    page = min(max(page, 1), pages)
    shown = table.take(keys["row"].slice((page - 1) * PAGE_ROWS, PAGE_ROWS))
    return Listing(list(map(from_row, shown.to_pylist())), keys.num_rows, page, pages, requests)


def _search(
    catalog: Catalog, table: pa.Table, query: str
) -> tuple[np.ndarray, FoundRequests | None]:
    """Which sessions match. Terms that are not about sessions are looked for among attributes."""
    sessions, is_match = SearchedSessions(table), np.ones(table.num_rows, bool)
    of_requests, as_text = [], is_match.copy()
    for term in parse_search(query):
        found = sessions.matching(term)
        if term.sign == "=" or not (term.names_a_field or found.any()):
            of_requests.append(term)
            as_text &= found
        else:
            is_match &= found
    if not of_requests:
        return is_match, None
    requests = find_requests(catalog, table.filter(is_match), of_requests)
    holders = pa.array([*requests.sessions], pa.string())
    return is_match & (as_text | np.asarray(pc.is_in(table["id"], holders))), requests


def _sort_key(table: pa.Table, name: str) -> pa.Array | pa.ChunkedArray:
    if name == "started":
        return times_of(table)
    if name == "session":
        return pc.coalesce(table["service"], table["title"], table["model"], table["id"])
    if name in _COLUMNS:
        return table[_COLUMNS[name]]
    steps = table["steps"].combine_chunks()
    has_steps = pc.greater(pc.list_value_length(steps), 0)
    firsts = pc.if_else(has_steps, steps.offsets[:-1], None)
    return steps.values.field(_OF_MAIN_STEP[name]).take(firsts)
