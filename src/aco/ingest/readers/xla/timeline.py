"""The timeline of TensorFlow 1, which `timeline.Timeline` writes for one run of a session."""

import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, groups, integers, with_columns
from aco.ingest.readers.copy_kinds import copy_kinds
from aco.ingest.readers.distinct import mapped
from aco.ingest.readers.xla.events import ON_THREAD, TIMED, add_scopes, found_in, number_in
from aco.ingest.reading import Reading
from aco.store.conform import constant


def add_timeline(reading: Reading, events: pa.Table) -> None:
    """A GPU's event is on its stream's lane, and again on `stream:all` or `memcpy`."""
    is_sound = integers(events, "end_ns") >= integers(events, "start_ns")
    reading.unreadable += int((~is_sound).sum())
    events = events.filter(is_sound).sort_by("start_ns")
    # An event's `scope` is its node's name, which some versions follow with more.
    nodes = mapped(events["scope"], lambda name: re.split(r"[:#]|@@", name)[0], pa.string())
    device = number_in(events["plane"], r"(?i)gpu:(\d+)")
    stream = number_in(events["plane"], r"/stream:(\d+)")
    events = with_columns(events, node=nodes, device=device, stream=stream)
    on_gpu = found_in(events["plane"], r"/(stream:|memcpy)")
    is_operator = ~on_gpu & found_in(events["plane"], "/job:")
    reading.add_any("spans", _on_own_threads(events.filter(~on_gpu & ~is_operator), 1 << 16))

    operators = events.filter(is_operator)
    rows = _on_own_threads(operators, 0)
    reading.add_any("operators", with_columns(rows, operator_id=np.arange(rows.num_rows) + 1))
    add_scopes(reading, rows, mapped(operators["node"], lambda name: name.rpartition("/")[0]))
    _add_work(reading, events.filter(on_gpu), operators)
    _add_steps(reading, events)


def _on_own_threads(events: pa.Table, first: int) -> pa.Table:
    """Number the lanes throughout, since each device counts its own from 0."""
    threads = np.zeros(events.num_rows, np.int64)
    planes = events["plane"].combine_chunks().indices.fill_null(-1).to_numpy()
    for number, rows in enumerate(groups(planes, integers(events, "tid")).values(), first):
        threads[rows] = number
    return with_columns(events.select(ON_THREAD), tid=threads)


def _add_work(reading: Reading, events: pa.Table, operators: pa.Table) -> None:
    identities = list(zip(*(events[key].to_pylist() for key in ("device", *TIMED)), strict=True))
    streams = {
        identity: stream
        for identity, stream in zip(identities, events["stream"].to_pylist(), strict=True)
        if stream is not None
    }
    work = with_columns(
        events.select([*TIMED, "device"]),
        stream=pa.array(map(streams.get, identities), pa.int64()),
        operator_id=_launching_operators(events, operators),
    )
    is_copy, in_memcpy = (
        found_in(events["name"], "(?i)^memcpy"),
        found_in(events["plane"], "/memcpy"),
    )
    in_all = found_in(events["plane"], "/stream:all")
    listed = in_all if in_all.any() else ~in_memcpy
    reading.add("kernels", work.filter(listed & ~is_copy))
    copies = work.filter(in_memcpy if in_memcpy.any() else listed & is_copy)
    kinds = copy_kinds(copies["name"].cast(pa.string()).combine_chunks())
    reading.add("copies", with_columns(copies, kind=kinds))


def _launching_operators(work: pa.Table, operators: pa.Table) -> np.ndarray:
    """For each piece of work, the id of the last operator of its node to have started."""
    nodes = pc.unique(operators["node"])

    def by_node(rows: pa.Table) -> dict[tuple[int, ...], np.ndarray]:
        return groups(pc.index_in(rows["node"], nodes, skip_nulls=True).fill_null(-1).to_numpy())

    found, runs = np.full(work.num_rows, NULL), by_node(operators)
    began, starts = integers(operators, "start_ns"), integers(work, "start_ns")
    for node, rows in by_node(work).items():
        if node != (-1,):
            latest = np.searchsorted(began[runs[node]], starts[rows], "right") - 1
            found[rows] = runs[node][np.maximum(latest, 0)] + 1
    return found


def _add_steps(reading: Reading, events: pa.Table) -> None:
    """Add a step for each run. People join the timelines of several, each with its `_SOURCE`."""
    if not events.num_rows:
        return
    starts, reached = (
        integers(events, "start_ns"),
        np.maximum.accumulate(integers(events, "end_ns")),
    )
    is_source = found_in(events["scope"], "^_SOURCE$")
    # Each device has a `_SOURCE`, so a run's come in a row.
    begins = is_source & np.append(True, ~is_source[:-1] & (starts[1:] >= reached[:-1]))
    firsts = np.union1d([0], np.flatnonzero(begins))
    ends = reached[np.append(firsts[1:], len(starts)) - 1]
    named = pa.table({"name": constant("Session.run", len(firsts))})
    reading.add("steps", with_columns(named, start_ns=starts[firsts], end_ns=ends))
