"""SQL views of a lake's tables in which each row appears once, for both DuckDB and Spark.

The daemon's sessions can repeat each other's rows: see overlaps.py.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TypeAlias

import pyarrow as pa

from aco.store.lake import derived_views, views
from aco.store.lake.index import Lake
from aco.store.lake.overlaps import Stretch, only, overlapping, rolling_stretches
from aco.store.schema import TABLES

# Two rows are the same if they agree in these. Other columns, such as a step's GPU time, may not
# have been known yet when an incident was frozen.
_KEYS = (
    *("start_ns", "end_ns", "pid", "tid", "name", "step_id", "span_id", "correlation_id"),
    *("device", "source", "key"),
)
_ORDER = pa.schema({"session_id": pa.string(), "overlap": pa.int64(), "place": pa.int64()})
_ROLLING = pa.schema(
    {"session_id": pa.string()} | dict.fromkeys(("overlap", "pid", "from_ns", "to_ns"), pa.int64())
)


@dataclass(frozen=True)
class TableFiles:
    """The Parquet files of one table in some sessions, including any repeated rows."""

    lake: Lake
    table: str


# What a name in a query stands for: rows in memory, files, or the text of a view.
Source: TypeAlias = pa.Table | TableFiles | str


@dataclass(frozen=True)
class UncountedTotals:
    """The sessions' totals, without the steps and kernels that other sessions already count."""

    # The index, with other entries for the incidents in `changed`.
    lake: Lake
    changed: list[str] = field(default_factory=list)
    # Those incidents' rows of `kernel_groups`, with their labels.
    kernel_groups: pa.Table | None = None


class QuerySources:
    """Resolves the table names in queries. Without `totals`, the index is taken as it is.

    `buckets` is the engine's SQL for a row with each `bucket` and `count` of a histogram's lists.
    """

    def __init__(self, lake: Lake, totals: UncountedTotals | None, buckets: str) -> None:
        self._buckets = buckets
        self._lake = lake
        self._totals = totals or UncountedTotals(lake)
        self._defined: set[str] = set()

    def new_sources(self, query: str) -> dict[str, Source]:
        """The sources that this query needs and no earlier one did. A view follows its inputs."""
        sources: dict[str, Source] = {}
        for name in views.mentioned(query):
            if name not in self._defined:
                sources |= self._sources(name)
        sources = {name: own for name, own in sources.items() if name not in self._defined}
        self._defined |= sources.keys()
        return sources

    @cached_property
    def _overlaps(self) -> list[list[Stretch]]:
        return overlapping(self._lake)

    def _sources(self, name: str) -> Mapping[str, Source]:
        table = name.removeprefix(views.STORED)
        if table in views.INDEX_TABLES:
            lake = self._totals.lake if table == name else self._lake
            return {name: views.index_table(lake, table)}
        if name == "kernel_groups" and self._totals.kernel_groups is not None:
            return {
                "aco_whole_groups": TableFiles(only(self._lake, self._totals.changed, True), name),
                "aco_other_groups": self._totals.kernel_groups,
                name: "SELECT * FROM aco_whole_groups UNION ALL SELECT * FROM aco_other_groups",
            }
        if table == views.SPAN_HISTOGRAMS:
            return {
                "aco_rolling_starts": derived_views.rolling_starts(self._lake),
                name: derived_views.span_histograms(self._buckets),
            }
        if name == "attributes" and len(starts := derived_views.rolling_starts(self._lake)) > 1:
            sources = dict(self._once(name))
            sources["aco_carried_attributes"] = sources.pop(name)
            view = derived_views.uncarried_attributes("aco_carried_attributes")
            return sources | {"aco_rolling_starts": starts, name: view}
        if table == name and {"start_ns", "step_id"} & set(TABLES[table].schema.names):
            return self._once(table)
        return {name: TableFiles(self._lake, table)}

    def _once(self, table: str) -> Mapping[str, Source]:
        """The view of a table without repeated rows, and the sources that it reads."""
        is_host_wide = TABLES[table].is_host_wide
        sets = overlapping(self._lake, host_wide=True) if is_host_wide else self._overlaps
        members = only(self._lake, [own.id for members in sets for own in members])
        suspects = [own.id for each in sets for own in each if own.is_incident or is_host_wide]
        if not views.files_of(checked := only(members, suspects), table)[0]:
            return {table: TableFiles(self._lake, table)}
        sources: dict[str, Source] = {
            f"aco_order_{table}": _order(sets),
            f"aco_whole_{table}": TableFiles(only(self._lake, suspects, invert=True), table),
            f"aco_checked_{table}": TableFiles(checked, table),
            f"aco_members_{table}": TableFiles(members, table),
        }
        own = TABLES[table].schema.names
        columns = [*own, *views.labels(members, table).column_names]
        selected, joins = {name: f'r."{name}"' for name in columns}, ""
        if not is_host_wide and not TABLES[table].holds_steps:
            sources |= {
                "aco_members_steps": TableFiles(members, "steps"),
                "aco_rolling": _rolling(sets),
            }
            selected["session_id"], joins = _home(table)
        sources[table] = f"""
            SELECT {", ".join(f'"{name}"' for name in columns)} FROM aco_whole_{table}
            UNION ALL
            SELECT {", ".join(selected.values())} FROM ({_unrepeated(table)}) r {joins}"""
        return sources


def _order(sets: list[list[Stretch]]) -> pa.Table:
    """Each session's set of overlapping sessions, and its precedence within that set."""
    rows = [
        {"session_id": own.id, "overlap": number, "place": place}
        for number, members in enumerate(sets)
        for place, own in enumerate(members)
    ]
    return pa.Table.from_pylist(rows, _ORDER)


def _rolling(sets: list[list[Stretch]]) -> pa.Table:
    """The rolling session that each process of an incident was in, for each interval of time."""
    rows = [
        {"session_id": name, "overlap": number, "pid": pid, "from_ns": from_ns, "to_ns": to_ns}
        for number, members in enumerate(sets)
        for pid in set().union(*(own.pids for own in members if own.is_incident))
        for name, from_ns, to_ns in rolling_stretches(members, pid)
    ]
    return pa.Table.from_pylist(rows, _ROLLING)


def _placed(source: str, table: str) -> str:
    """A query for the source's rows, with their session's `overlap` and `place` from `_order`."""
    return f"""SELECT t.*, o.overlap, o.place
        FROM {source} t JOIN aco_order_{table} o ON t.session_id = o.session_id"""


def _unrepeated(table: str) -> str:
    """A query for the rows that no earlier session of their set has."""
    keys = [key for key in _KEYS if key in TABLES[table].schema.names]
    same = " AND ".join(f'a."{key}" IS NOT DISTINCT FROM b."{key}"' for key in keys)
    return f"""SELECT a.* FROM ({_placed(f"aco_checked_{table}", table)}) a
        ANTI JOIN ({_placed(f"aco_members_{table}", table)}) b
        ON a.overlap = b.overlap AND b.place < a.place AND {same}"""


def own_rows(table: str) -> str:
    """A query for the rows that the incident `?` stores, and that no earlier session has."""
    # The alias names the table, which makes QuerySources define the sources of its view.
    return f"SELECT * FROM ({_unrepeated(table)}) {table} WHERE session_id = ?"


def _home(table: str) -> tuple[str, str]:
    """The SQL for the `session_id` of an incident's row, and the joins that it needs.

    The row gets the id of the session in which its step is counted, or without a step that of the
    rolling session at that time. A join with `steps` on `session_id` then still finds the row.
    """
    columns = TABLES[table].schema.names
    homes, joins = [], ""
    if "step_id" in columns:
        keys = [key for key in ("overlap", "pid", "step_id") if key in (*columns, "overlap")]
        homes.append("s.session_id")
        joins += f"""
            LEFT JOIN (SELECT {", ".join(keys)}, min_by(session_id, place) AS session_id
                       FROM ({_placed("aco_members_steps", table)}) p GROUP BY {", ".join(keys)}) s
            ON {" AND ".join(f"s.{key} = r.{key}" for key in keys)}"""
    if {"start_ns", "pid"} <= set(columns):
        homes.append("w.session_id")
        joins += """
            LEFT JOIN aco_rolling w ON w.overlap = r.overlap AND w.pid = r.pid
            AND r.start_ns >= w.from_ns AND r.start_ns < w.to_ns"""
    return f"coalesce({', '.join([*homes, 'r.session_id'])})", joins
