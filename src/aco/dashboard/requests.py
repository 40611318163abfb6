"""Finds requests by their attributes, in the sessions of a lake."""

import os
import time
from dataclasses import dataclass
from functools import reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import integers
from aco.dashboard.catalog import Catalog
from aco.dashboard.search import Term
from aco.errors import AcoError
from aco.store.attributes import Value, attribute_rows, step_attributes, steps_with
from aco.store.bundle import Bundle
from aco.store.lake.entries import Entry, from_row
from aco.store.lake.folders import bucket_address
from aco.store.metadata import SPOOL

MOST_REQUESTS = 50
_PATIENCE_S = 8


@dataclass(frozen=True)
class Request:
    session: Entry
    step_id: int
    name: str | None
    # None if it has not ended.
    duration_ns: int | None
    attributes: dict[str, Value]


@dataclass(frozen=True)
class FoundRequests:
    # Those of the newest session first, and within a session the slowest first.
    requests: list[Request]
    # The ids of the sessions that hold them. An incident repeats requests of other sessions.
    sessions: set[str]
    # How many sessions were searched, how many of those could not be read, and how many remain.
    searched: int
    unreadable: int
    remaining: int

    @property
    def is_cut(self) -> bool:
        return len(self.requests) == MOST_REQUESTS


def find_requests(catalog: Catalog, sessions: pa.Table, terms: list[Term]) -> FoundRequests:
    """Search from the newest session back, until there are enough requests or time is up."""
    listed = zip(*(sessions[name].to_pylist() for name in ("path", "tables")), strict=True)
    rows = [row for row, (path, tables) in enumerate(listed) if _may_have_attributes(path, tables)]
    found: dict[tuple[object, int], Request] = {}
    holders: set[str] = set()
    unreadable, count, deadline = 0, len(rows), time.monotonic() + _PATIENCE_S
    while rows and len(found) < MOST_REQUESTS and time.monotonic() < deadline:
        entry = from_row(sessions.slice(rows.pop(), 1).to_pylist()[0])
        try:
            requests = _requests_in(catalog, entry, terms)
        except AcoError:
            unreadable += 1
            continue
        holders |= {entry.id for _ in requests}
        for own in requests:
            # One daemon's sessions share their steps' ids, and an incident has the most detail.
            key = entry.recorded.machine if entry.recorded else entry.id, own.step_id
            if key not in found or (entry.kind == "incident" and own.duration_ns is not None):
                found[key] = own
    return FoundRequests(
        [*found.values()][:MOST_REQUESTS], holders, count - len(rows), unreadable, len(rows)
    )


def _may_have_attributes(path: str, tables: list[str]) -> bool:
    return "attributes" in tables or (not bucket_address(path) and os.path.isdir(f"{path}/{SPOOL}"))


def _requests_in(catalog: Catalog, entry: Entry, terms: list[Term]) -> list[Request]:
    bundle = catalog.tables(entry, "attributes", "steps", "open_steps")
    ids = reduce(np.intersect1d, (_steps_matching(bundle, term) for term in terms))
    if len(ids) == 0:
        return []
    columns, is_wanted = ["step_id", "name"], pc.field("step_id").isin(pa.array(ids))
    ended = bundle.table("steps", [*columns, "start_ns", "end_ns"]).filter(is_wanted)
    ended = ended.select(columns).append_column(
        "ns", pc.subtract(ended["end_ns"], ended["start_ns"])
    )
    rows = bundle.table("open_steps", columns).filter(is_wanted)[:MOST_REQUESTS].to_pylist()
    rows += ended.sort_by([("ns", "descending")])[:MOST_REQUESTS].to_pylist()
    attributes = step_attributes(bundle, [row["step_id"] for row in rows])
    return [
        Request(entry, row["step_id"], row["name"], row.get("ns"), attributes[row["step_id"]])
        for row in rows
    ]


def _steps_matching(bundle: Bundle, term: Term) -> np.ndarray:
    """A term with a key is a condition of `--where`. One without is the start of any text."""
    if term.key:
        return steps_with(bundle, term.key, term.value)
    rows = attribute_rows(bundle)
    has_text = pc.starts_with(rows["text_value"].cast(pa.string()), term.value)
    return np.unique(integers(rows.filter(has_text), "step_id"))
