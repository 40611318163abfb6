"""Sorting the events of an XLA profile into aco's tables."""

import re
from collections.abc import Iterable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import NULL, integers, with_columns
from aco.arrays.nesting import Nesting
from aco.ingest.readers.copy_kinds import copy_kinds
from aco.ingest.readers.distinct import mapped
from aco.ingest.readers.json.devices import Description, used_devices
from aco.ingest.readers.xla import steps
from aco.ingest.readers.xla.events import (
    ON_THREAD,
    TIMED,
    as_events,
    found_in,
    is_known,
    leave_out,
    number_in,
)
from aco.ingest.readers.xla.operators import add_operators, with_operators
from aco.ingest.readers.xla.xplane import Instructions
from aco.ingest.reading import Reading
from aco.store.conform import constant

_DEVICE = r"/device:(?:GPU|TPU):(\d+)(?!\d|.*SparseCore)"
_API_CALL = re.compile(r"(cu|cuda|hip)[A-Z]\w*")
_BOOKKEEPING = {
    "thread pools' events": r"^ThreadpoolListener::",
    "ends of operators": r"^end: ",
    "memory allocations": r"^Memory(A|Dea)llocation$",
}
_WORK = [*TIMED, "device", "stream", "correlation_id", "step_id", "operator_id"]


def add_planes(
    reading: Reading,
    batches: Iterable[pa.Table],
    devices: dict[str, Description],
    instructions: Instructions,
) -> None:
    """Add the events' rows. `devices` describes the planes that are devices, by their names.

    Events that depend on no others, often the most, are added batch by batch. `devices` and
    `instructions` are used only after the last batch.
    """
    events = as_events(reading.file, (_without_lone_events(reading, batch) for batch in batches))
    events = with_columns(events, device=number_in(events["plane"], _DEVICE))
    on_device, is_other = is_known(events["device"]), found_in(events["plane"], "/device:")
    leave_out(reading, events["plane"].filter(is_other & ~on_device))
    host, device = events.filter(~is_other), events.filter(on_device)
    # Each table is dropped once it has been divided, or a large profile would be held four times.
    del events
    on_steps_line = device.filter(found_in(device["line"], "^Steps$"))

    is_step = steps.marks_a_step(host)
    if is_step.any():
        reading.add("steps", steps.annotated_steps(host.filter(is_step)))
    else:
        reading.add_any("steps", steps.grouped_steps(on_steps_line))
    host = host.filter(~is_step)

    is_work = _is_work(device)
    leave_out(reading, device["line"].filter(~is_work))
    work = with_operators(device.filter(is_work), instructions)
    work = with_columns(work, step_id=steps.step_of_work(work, on_steps_line))
    is_call = is_known(host["correlation_id"])
    calls, others = host.filter(is_call), with_operators(host.filter(~is_call), instructions)
    del host, device
    is_operator = is_known(others["operator"])
    operators, annotations = (
        others.filter(is_operator),
        others.select(ON_THREAD).filter(~is_operator),
    )
    del others
    add_operators(reading, operators)
    _add_annotations(reading, annotations)
    is_amd = any(each["vendor"] == "amd" for each in devices.values())
    is_amd = is_amd or bool(found_in(calls["name"], "^hip[A-Z]").any())
    work = _with_launching_operators(reading, work, calls, operators)
    _add_work(reading, work)
    _add_calls(reading, calls, work, is_amd)
    _add_devices(reading, devices)
    if work.num_rows and reading.rows.get("python_calls"):
        reading.warn(
            "traced Python calls, which slows the host and inflates the idle gaps; to see their "
            "true size, set python_tracer_level to 0 in the profiler's options"
        )


def _without_lone_events(reading: Reading, events: pa.Table) -> pa.Table:
    """Add the Python calls, and count the bookkeeping and the events that have no time."""
    is_kept = (integers(events, "start_ns") != NULL) & (integers(events, "end_ns") != NULL)
    reading.unreadable += int((~is_kept).sum())
    is_plain = is_kept & ~found_in(events["plane"], "/device:") & ~is_known(events["step_num"])
    for kind, pattern in _BOOKKEEPING.items():
        if (found := is_plain & found_in(events["name"], pattern)).any():
            reading.left_out[kind] += int(found.sum())
            is_kept &= ~found
    is_python = is_plain & found_in(events["name"], r"^\$")
    calls = events.select(ON_THREAD).filter(is_python)
    # `$model.py:12 forward` becomes `model.py(12): forward`, as PyTorch writes it.
    names = mapped(calls["name"], lambda name: re.sub(r":(\d+) ", r"(\1): ", name[1:], count=1))
    reading.add_any("python_calls", with_columns(calls, name=names))
    return events.filter(is_kept & ~is_python)


def _add_annotations(reading: Reading, rows: pa.Table) -> None:
    is_instant = integers(rows, "start_ns") == integers(rows, "end_ns")
    reading.add_any("marks", rows.filter(is_instant))
    reading.add_any("spans", rows.filter(~is_instant))


def _is_work(device: pa.Table) -> np.ndarray:
    """Which of the devices' events are kernels or copies. Other lines sum those up."""
    is_described = is_known(device["kernel_details"])
    is_on_stream = found_in(device["line"], r"^Stream #") & ~found_in(device["name"], "Synchronize")
    is_work = is_described | _is_copy(device) & is_on_stream
    if not is_described.any():
        is_work |= is_on_stream
    # On a TPU the operators are the work. A loop or a call encloses its body.
    rows = np.flatnonzero(found_in(device["plane"], "TPU") & found_in(device["line"], "^XLA Ops$"))
    starts, ends = (integers(device, edge)[rows] for edge in ("start_ns", "end_ns"))
    parents = Nesting([integers(device, "device")[rows]], starts, ends).parents
    is_work[np.delete(rows, np.unique(parents[(parents >= 0) & (ends > starts)]))] = True
    return np.asarray(is_work)


def _is_copy(device: pa.Table) -> np.ndarray:
    is_described = is_known(device["memcpy_details"]) | is_known(device["memset_details"])
    return np.asarray(is_described | found_in(device["name"], r"^Mem(cpy|set)\w*$"))


def _with_launching_operators(
    reading: Reading, work: pa.Table, calls: pa.Table, on_host: pa.Table
) -> pa.Table:
    """Make an operator of each launch whose kernel names one that the host's events lack."""
    ids = calls["correlation_id"].combine_chunks()
    places = pc.index_in(work["correlation_id"], ids, skip_nulls=True).fill_null(-1).to_numpy()
    rows = np.flatnonzero((places >= 0) & is_known(work["operator"]))
    launches = calls.take(places[rows])
    threads, starts = integers(launches, "tid"), integers(launches, "start_ns")
    bounds = integers(on_host, "start_ns"), integers(on_host, "end_ns")
    is_new = Nesting([integers(on_host, "tid")], *bounds).innermost([threads], starts) < 0
    is_new |= is_known(work["hlo_op"])[rows]
    # A graph's one launch is of many operators and layers, none of which it spent its time in.
    is_shared = np.bincount(places[rows], minlength=calls.num_rows)[places[rows]] > 1
    own = work.take(rows)
    operators = with_columns(
        own,
        tid=threads,
        start_ns=starts,
        end_ns=np.where(is_shared, starts, integers(launches, "end_ns")),
        layer=pc.if_else(is_shared, None, own["layer"].cast(pa.string())),
        operator_id=rows + 1,
    )
    add_operators(reading, operators.filter(is_new))
    operator_ids = np.full(work.num_rows, NULL)
    operator_ids[rows[is_new]] = rows[is_new] + 1
    return with_columns(work, operator_id=operator_ids)


def _add_work(reading: Reading, work: pa.Table) -> None:
    reading.covers("kernels", "copies")
    work = with_columns(work, stream=number_in(work["line"], r"^Stream #(\d+)"))
    is_copy = _is_copy(work)
    kernels, copies = work.filter(~is_copy), work.filter(is_copy)

    def detail(pattern: str) -> pa.Array:
        return number_in(kernels["kernel_details"], pattern)

    columns = {
        f"{size}_{axis}": detail(rf"\b{size}:(?:\d*,){{{place}}}(\d+)")
        for size in ("grid", "block")
        for place, axis in enumerate("xyz")
    }
    shared = pc.add(detail(r"static_shared:(\d+)"), detail(r"dynamic_shared:(\d+)"))
    columns["shared_bytes"] = pc.coalesce(shared, detail(r"shm:(\d+)"))
    graphs = integers(kernels, "cuda_graph_id")
    rows = with_columns(kernels.select(_WORK), registers=detail(r"regs:(\d+)"), **columns)
    reading.add("kernels", with_columns(rows, graph_id=np.where(graphs == 0, NULL, graphs)))

    names = copies["name"].cast(pa.string()).combine_chunks()
    is_pageable = found_in(copies["memcpy_details"], "pageable")
    sizes = (
        number_in(copies[details], r"(?:size|num_bytes):(\d+)")
        for details in ("memcpy_details", "memset_details")
    )
    copies = with_columns(
        copies.select(_WORK),
        name=pc.binary_join_element_wise(names, pc.if_else(is_pageable, " (Pageable)", ""), ""),
        kind=copy_kinds(pc.replace_substring(names, "2", "to")),
        size_bytes=pc.coalesce(*sizes),
    )
    reading.add("copies", copies)


def _add_calls(reading: Reading, calls: pa.Table, work: pa.Table, is_amd: bool) -> None:
    """Add the calls of the GPU's API. XLA names a launch after its kernel."""
    launched = work["correlation_id"].filter(~_is_copy(work)).combine_chunks()
    functions = mapped(calls["name"], lambda name: (found := _API_CALL.match(name)) and found[0])
    is_launch = pc.is_in(calls["correlation_id"], launched)
    launch = "hipLaunchKernel" if is_amd else "cuLaunchKernel"
    names = pc.if_else(is_launch, launch, calls["name"].cast(pa.string()))
    calls = with_columns(
        calls.select([*ON_THREAD, "correlation_id"]),
        name=pc.coalesce(functions.cast(pa.string()), names),
        api=constant("hip" if is_amd else "cuda_driver", calls.num_rows),
    )
    reading.add_any("runtime_calls", calls)


def _add_devices(reading: Reading, devices: dict[str, Description]) -> None:
    used = used_devices(reading)
    rows = [
        description | {"device": int(found[1])}
        for plane, description in devices.items()
        if (found := re.search(_DEVICE, plane)) and int(found[1]) in used
    ]
    reading.add_any("devices", pa.Table.from_pylist(rows))
