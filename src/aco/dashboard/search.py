"""The search box's language: words, quoted values, `field:value` and `attribute=value`."""

import re
from dataclasses import dataclass, replace
from functools import cached_property, reduce

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.store.lake.index import Lake, storable

_STORED = (
    *("id", "title", "kind", "status", "host", "model", "version", "hardware", "driver", "commit"),
    *("branch", "bottleneck", "incident_trigger", "incident_message", "incident_cause"),
    "incident_explanation",
)
_MOST_OPTIONS = 2000
_ALIASES = {"trigger": "incident_trigger", "cause": "incident_cause"}
_FIELDS = {*_STORED, *_ALIASES, "service", "date", "software"}
# An apostrophe inside a word is no quotation mark. An unclosed double quote runs to the end.
_TERM = re.compile(
    r"""(?:(?P<key>[^\s"':=]*)(?P<sign>[:=]))?"""
    r"""(?:"(?P<double>(?:[^"\\]|\\.)*)"?|'(?P<single>[^']*)'(?!\S)|(?P<bare>\S+))"""
)


@dataclass(frozen=True)
class Term:
    """One part of a search. For a plain word, `key` and `sign` are empty."""

    key: str
    sign: str
    value: str

    def __str__(self) -> str:
        return self.key + self.sign + self.value

    @property
    def names_a_field(self) -> bool:
        return self.sign == ":" and self.key in _FIELDS


def parse_search(query: str) -> list[Term]:
    terms = []
    for found in _TERM.finditer(storable(query)):
        value = (
            found["bare"] or found["single"] or re.sub(r'\\(["\\])', r"\1", found["double"] or "")
        )
        terms.append(Term(found["key"] or "", found["sign"] or "", value))
    return [term for term in terms if str(term)]


def search_for(**fields: str | None) -> str:
    """The search that finds the sessions with exactly these values. None allows any."""

    def quoted(value: str) -> str:
        return (
            value
            if re.fullmatch(r"[\w.+-]+", value)
            else '"' + re.sub(r'["\\]', r"\\\g<0>", value) + '"'
        )

    return " ".join(f"{name}:{quoted(value)}" for name, value in fields.items() if value)


def services_of(table: pa.Table) -> pa.ChunkedArray:
    """Each session's service. As in `aco fleet`, it is the program's name if there is no label."""
    return pc.coalesce(
        table["service"], pc.if_else(pc.is_null(table["model"]), table["title"], None)
    )


def of_service(lake: Lake, service: str | None) -> Lake:
    if service is None:
        return lake
    is_own = pc.equal(services_of(lake.table), storable(service))
    return replace(lake, table=lake.table.filter(is_own))


def distinct(values: pa.Array | pa.ChunkedArray) -> list[str]:
    """The values to offer in a menu."""
    return sorted(filter(None, pc.unique(values).to_pylist()))[:_MOST_OPTIONS]


def times_of(table: pa.Table) -> pa.ChunkedArray:
    """The time that a list shows for each session: an incident's own, or else the start."""
    return pc.coalesce(table["incident_wall_ns"], table["start_wall_ns"])


class SearchedSessions:
    """Finds the rows of a lake's index that match a term."""

    def __init__(self, table: pa.Table) -> None:
        self._table = table

    def matching(self, term: Term) -> np.ndarray:
        if term.names_a_field:
            return self._equal(_ALIASES.get(term.key, term.key), term.value)
        columns = (*(self._table[name] for name in (*_STORED, "service")), self._moments)
        found = (pc.match_substring(own, str(term), ignore_case=True) for own in columns)
        return np.asarray(reduce(pc.or_, (own.fill_null(False) for own in found)))

    def _equal(self, field: str, value: str) -> np.ndarray:
        if field == "software":
            return self._running(value)
        if field == "date":
            return np.asarray(pc.starts_with(self._moments, value))
        column = services_of(self._table) if field == "service" else self._table[field]
        return np.asarray(pc.equal(column, value).fill_null(False))

    def _running(self, release: str) -> np.ndarray:
        """The sessions that ran a release, which is a component's name, a space and its version."""
        ids, firsts = np.unique(self._table["software_id"].to_numpy(), return_index=True)
        lists = self._table["software"].take(firsts).to_pylist()
        has_it = np.array([release in map(" ".join, parts) for parts in lists], bool)
        return np.isin(self._table["software_id"].to_numpy(), ids[has_it])

    @cached_property
    def _moments(self) -> pa.ChunkedArray:
        return pc.divide(times_of(self._table), 10**9).cast(pa.timestamp("s")).cast(pa.string())
