"""The steps of an XLA profile, and which of them each piece of device work is in."""

import re

import numpy as np
import pyarrow as pa

from aco.arrays.integers import groups, integers, looked_up, otherwise, with_columns
from aco.arrays.nesting import Nesting
from aco.ingest.readers.distinct import mapped
from aco.ingest.readers.xla.events import ON_THREAD, found_in, is_known, number_in
from aco.store.conform import constant


def marks_a_step(host: pa.Table) -> np.ndarray:
    """Which host events are steps: those that the program numbered, or else a session's runs."""
    numbered = is_known(host["step_num"])
    if numbered.any():
        return numbered
    runs = np.flatnonzero(found_in(host["name"], r"^SessionRun$"))
    bounds = (integers(host, edge)[runs] for edge in ("start_ns", "end_ns"))
    return np.isin(np.arange(host.num_rows), runs[Nesting([], *bounds).parents < 0])


def annotated_steps(marked: pa.Table) -> pa.Table:
    # The profiler's own processing appends the number to the name.
    names = mapped(marked["name"], lambda name: re.sub(r" \d+$", "", name))
    numbers, keys = marked["step_num"], marked["group_id"]
    return with_columns(marked.select(ON_THREAD), name=names, step_number=numbers, step_id=keys)


def grouped_steps(on_devices: pa.Table) -> pa.Table:
    """The steps that the profiler found by itself, and listed on the devices' `Steps` lines.

    As in xprof, a step lasts as long as it does on the device where it takes longest.
    """
    lengths = integers(on_devices, "end_ns") - integers(on_devices, "start_ns")
    keys = _step_keys(on_devices)
    rows = np.array([own[lengths[own].argmax()] for own in groups(keys).values()], np.int64)
    steps = on_devices.select(["start_ns", "end_ns"]).take(rows)
    names = constant("step", len(rows))
    return with_columns(steps, name=names, step_id=keys[rows], step_number=keys[rows])


def step_of_work(work: pa.Table, on_devices: pa.Table) -> np.ndarray:
    """Each row's group, or else that of the event on its device's `Steps` line around it."""
    starts, ends = integers(on_devices, "start_ns"), integers(on_devices, "end_ns")
    nesting = Nesting([integers(on_devices, "device")], starts, ends)
    around = nesting.innermost([integers(work, "device")], integers(work, "start_ns"))
    return otherwise(integers(work, "group_id"), looked_up(_step_keys(on_devices), around))


def _step_keys(on_devices: pa.Table) -> np.ndarray:
    numbers = pa.table({"number": number_in(on_devices["name"], r"(\d+)$")})
    return otherwise(integers(on_devices, "group_id"), integers(numbers, "number"))
