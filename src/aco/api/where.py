"""A session narrowed to the steps that have given attributes: `aco show --where`."""

import math
import os
from collections.abc import Mapping
from dataclasses import replace

import numpy as np
import pyarrow as pa

from aco.analyze.summary import Summary, summarize
from aco.analyze.time_lost.accounts import open_accounts
from aco.analyze.time_lost.findings import find_time_lost
from aco.api.lake import open_lake
from aco.api.session import Session, bundle_of, open_session
from aco.arrays.integers import groups, integers
from aco.errors import AcoError, closest, warn
from aco.present.words.units import printable
from aco.store.attributes import STEP_COLUMNS, Value, matching_steps
from aco.store.bundle import Bundle
from aco.store.conform import conform
from aco.store.kinds import policy_of
from aco.store.lake.folders import LATEST, bucket_address, resolve
from aco.store.lake.index import Lake
from aco.store.metadata import METADATA_FILE
from aco.store.schema import TABLES

# Sums over steps, which cannot be divided among them.
_SUMS = ("rollups", "span_rollups", "stack_rollups", "statistics", "kernel_groups")
# Samples of a whole process or GPU. Those from the first step's start to the last's end are kept.
_SAMPLES = ("system_events", "cgroup_memory", "stops", "gpu_events", "gpu_activity", "gpu_errors")
_THREAD_KEYS = ("pid", "tid")


class NarrowedSession(Session):
    """Some steps of a session. Its summary judges each against all of the session's."""

    def __init__(self, whole: Bundle, step_ids: np.ndarray, where: Mapping[str, Value]) -> None:
        cut = _only_steps(whole, step_ids)
        title = f"{whole.metadata.title or 'steps'}, where {_described(where)}"
        super().__init__(replace(cut, metadata=replace(cut.metadata, title=title)))
        self._whole, self._step_ids = whole, step_ids

    def _summarize(self) -> Summary:
        accounts = open_accounts(self._whole)
        forensics = find_time_lost(accounts, only=self._step_ids) if accounts else None
        summary = summarize(self._bundle, forensics, whole=self._whole)
        if rowless := _steps_without_rows(self._whole):
            warning = f"{rowless:,} steps were kept only in roll-ups, and could not be searched"
            summary.completeness.warnings.append(warning)
        return summary


def open_where(path: str | os.PathLike[str], where: Mapping[str, Value]) -> Session:
    """Opens those steps of a session, or of the newest session of a lake that has any."""
    if not isinstance(where, Mapping) or not all(isinstance(key, str) for key in where):
        raise AcoError(f"where cannot be {where!r}", 'Give a dict, such as {"request_id": "7f3"}.')
    if isinstance(path, str | os.PathLike) and (lake := _lake_at(path)):
        return _search(lake, where)
    bundle = bundle_of(open_session(path))
    if not len(step_ids := _steps_with_rows(bundle, where)):
        raise _no_match(bundle, where)
    return NarrowedSession(bundle, step_ids, where)


def _lake_at(path: str | os.PathLike[str]) -> Lake | None:
    """None unless the path names several sessions."""
    if not bucket_address(path):
        folder = resolve(path)
        if not os.path.isdir(folder) or os.path.exists(folder / METADATA_FILE):
            return None
    elif os.path.basename(path) == LATEST:
        return None
    lake = open_lake(path)
    return lake if lake.table.num_rows > 1 else None


def _search(lake: Lake, where: Mapping[str, Value]) -> Session:
    needs = {"attributes"} if where.keys() - set(STEP_COLUMNS) else {"steps", "open_steps"}
    entries = [entry for entry in lake.entries() if needs & set(entry.tables)]
    entries.sort(key=lambda entry: entry.start_wall_ns or 0, reverse=True)
    # An incident starts after its rolling session, so it is found first. It has the step's spans
    # and stacks too, but gives way if the rolling session has further such steps.
    best: tuple[Bundle, np.ndarray] | None = None
    incident_wall_ns = 0
    for entry in entries:
        if best and policy_of(entry.kind).excerpt:
            continue
        try:
            bundle = bundle_of(open_session(entry.path))
            step_ids = _steps_with_rows(bundle, where)
        except AcoError as error:
            warn(printable(f"skipped {entry.path}: {error.message}"))
            continue
        if best and (entry.end_wall_ns or math.inf) < incident_wall_ns:
            break
        if not len(step_ids) or (best and not np.isin(best[1], step_ids).any()):
            continue
        if not best or len(step_ids) > len(best[1]):
            best, incident_wall_ns = (bundle, step_ids), entry.start_wall_ns or 0
        if not policy_of(entry.kind).excerpt:
            break
    if not best:
        fix = "`aco sql 'SELECT DISTINCT key FROM attributes'` lists the keys."
        raise AcoError(f"no step in {lake.root} has {_described(where)}", fix)
    return NarrowedSession(*best, where)


def _steps_with_rows(bundle: Bundle, where: Mapping[str, Value]) -> np.ndarray:
    """The ids of the steps that meet the conditions and have a row here, finished or not."""
    if not len(step_ids := matching_steps(bundle, where)):
        return step_ids
    rows = [
        integers(bundle.table(name, ["step_id"]), "step_id") for name in ("steps", "open_steps")
    ]
    return step_ids[np.isin(step_ids, np.concatenate(rows))]


def _no_match(bundle: Bundle, where: Mapping[str, Value]) -> AcoError:
    keys = bundle.table("attributes", ["key"])["key"].cast(pa.string()).unique().to_pylist()
    known = [*filter(None, keys), *STEP_COLUMNS]
    for key in where.keys() - set(known):
        return AcoError(f"no step has an attribute named {key!r}", closest(key, known))
    rowless = _steps_without_rows(bundle)
    return AcoError(
        f"no step has {_described(where)}"
        + (f", but {rowless:,} were kept only in roll-ups" if rowless else ""),
        "Give a lake's folder in place of the session, to search all of its sessions.",
    )


def _described(where: Mapping[str, Value]) -> str:
    return " and ".join(f"{key}={value}" for key, value in where.items())


def _steps_without_rows(bundle: Bundle) -> int:
    counted = int(integers(bundle.table("rollups", ["count"]), "count").sum())
    return max(counted - bundle.table("steps", ["step_id"]).num_rows, 0) if counted else 0


def _only_steps(bundle: Bundle, step_ids: np.ndarray) -> Bundle:
    """The bundle with only these steps, and what happened in them."""

    def filtered(name: str) -> pa.Table:
        kept = [conform(name, pa.table({}))]
        for rows in () if name in _SUMS else bundle.pieces(name):
            if "step_id" in rows.column_names:
                kept.append(rows.filter(np.isin(integers(rows, "step_id"), step_ids)))
            else:
                kept.append(rows.filter(_is_during(rows, held["steps"], name not in _SAMPLES)))
        return pa.concat_tables(kept)

    held = dict(bundle.held)
    held["steps"] = filtered("steps")
    for name, spec in TABLES.items():
        if name != "steps" and (name in (*_SUMS, *_SAMPLES) or "tid" in spec.schema.names):
            held[name] = filtered(name)
    # An incident is about its own step, which may not be among these.
    incident = bundle.metadata.incident
    is_about_these = incident and incident.step_id is not None and incident.step_id in step_ids
    metadata = replace(bundle.metadata, incident=incident if is_about_these else None)
    return replace(bundle, metadata=metadata, held=held)


def _is_during(rows: pa.Table, steps: pa.Table, by_thread: bool) -> np.ndarray:
    """Which rows overlap a step of their thread, or else the whole stretch of the steps."""
    starts, ends = integers(rows, "start_ns"), integers(rows, "end_ns")
    found = np.zeros(rows.num_rows, bool)
    if not steps.num_rows:
        return found
    step_starts, step_ends = integers(steps, "start_ns"), integers(steps, "end_ns")
    if not by_thread:
        return np.asarray((starts <= step_ends.max()) & (ends >= step_starts.min()))
    of_rows = groups(*(integers(rows, key) for key in _THREAD_KEYS))
    for thread, own in groups(*(integers(steps, key) for key in _THREAD_KEYS)).items():
        if (places := of_rows.get(thread)) is not None:
            own = own[np.argsort(step_starts[own])]
            reach = np.maximum.accumulate(step_ends[own])
            latest = np.searchsorted(step_starts[own], ends[places], "right") - 1
            found[places] = (latest >= 0) & (reach[latest] >= starts[places])
    return found
