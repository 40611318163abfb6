"""Predicts a session's times on a GPU, on a CPU, or across the two. See docs/internals/twin.md."""

from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from aco.analyze.device_time.devices import work_of
from aco.analyze.device_time.gaps import LONG_GAP_NS
from aco.analyze.device_time.usage import DeviceTime
from aco.analyze.twin.ceilings import Ceilings, latencies
from aco.analyze.twin.scaling import cpu_ratio, scale_kernels, times_ns
from aco.analyze.twin.workload import SessionWork
from aco.arrays.integers import groups, integers

# The factor by which a prediction may be off, either way: another device has other libraries, and
# another batch size other tilings.
_DEVICE_FACTOR, _BATCH_FACTOR = 1.4, 1.25
# A kernel's time over its time at the target's sustained rates, where nothing else is known: the
# usual, best and worst case.
_INEFFICIENCY = (2.0, 1.0, 4.0)
# The gap between the kernels of a replayed graph: the usual, best and worst case.
_GRAPH_GAP_NS = (1000, 0, 4000)
# The length of a launch call. A kernel counts as launched only when its call returns.
_LAUNCH_CALL_NS = 5000
# ONNX Runtime's fixed cost for a run and for a node.
_RUN_NS, _NODE_NS = 10_000, 1_000
# A node that moves fewer bytes is computing a shape, which a larger batch does not lengthen.
_SHAPE_BYTES = 256


@dataclass(frozen=True)
class WhatIf:
    """The change to predict: another device, launches replayed from a graph, another batch size."""

    target: Ceilings | None
    graphed: bool
    # The new batch size over the recorded one.
    growth: float


@dataclass(frozen=True)
class Times:
    """Predicted times. Each array holds the estimate, its low end and its high end."""

    kernels_ns: np.ndarray
    # One of these is set: the factor for the time of a step's work, or the new total time of all
    # steps.
    ratio: np.ndarray | None = None
    steps_ns: np.ndarray | None = None
    notes: list[str] = field(default_factory=list)


def _around(value: float, factor: float) -> np.ndarray:
    return np.array([value, value / factor, value * factor])


def _factor(source: Ceilings | None, change: WhatIf) -> float:
    """The uncertainty of this change, as a factor either way."""
    if change.target and change.target != source:
        return _DEVICE_FACTOR
    return _BATCH_FACTOR if change.growth != 1 else 1


def on_gpu(
    workload: SessionWork, kernels: pa.Table, device_time: DeviceTime, change: WhatIf
) -> Times:
    """Predict from GPU to GPU. Each kernel is scaled, and the host is assumed to stay as fast."""
    source = workload.known_ceilings
    work, target = work_of(kernels), change.target or source
    gaps, is_paced = launch_gaps(kernels)
    is_queued = (gaps < 2 * _GRAPH_GAP_NS[0]) & ~is_paced
    counts = np.bincount(workload.kernel_set_of)
    queued = np.bincount(workload.kernel_set_of, is_queued) / counts
    then = np.bincount(workload.kernel_set_of, is_queued | (is_paced & change.graphed)) / counts
    recorded_ns = int((work.ends - work.starts).sum())
    total = _around(recorded_ns, 1)
    graph_gaps, queued_gaps_ns = np.array(_GRAPH_GAP_NS), 0
    if source and target:
        scaled = [
            scale_kernels(kernel_set, shares, source, target, change.growth)
            for kernel_set, shares in zip(
                workload.kernel_sets, zip(queued, then, strict=True), strict=True
            )
        ]
        total = _around(sum(kernel_set.ns for kernel_set in scaled), _factor(source, change))
        total[1] = min(total[1], sum(kernel_set.least_ns for kernel_set in scaled))
        total[2] = max(total[2], sum(kernel_set.most_ns for kernel_set in scaled))
        graph_gaps[0] = latencies(target.vendor).gap
        queued_gaps_ns = int(is_queued.sum()) * (graph_gaps[0] - latencies(source.vendor).gap)

    growth = total / recorded_ns - 1
    waits_ns = device_time.idle_by_cause["launch"]
    if change.graphed:
        new_waits = np.minimum(waits_ns, graph_gaps * int(is_paced.sum()))
    else:
        # Where the device waits for the host, a change in a kernel only changes that wait.
        new_waits = np.maximum(waits_ns - growth * device_time.busy_ns * is_paced.mean(), 0)
        if target != source:
            # Another device has another driver to launch through.
            new_waits *= _around(1, _DEVICE_FACTOR)
    other_ns = max(device_time.window_ns - device_time.busy_ns - waits_ns + queued_gaps_ns, 0)
    window = (1 + growth) * device_time.busy_ns + new_waits + other_ns
    if change.graphed:
        # At best, whatever else held up the host in those waits goes too, such as page faults.
        copies_ns = sum(device.copies.exposed_ns for device in device_time.devices)
        window[1] -= np.clip(gaps[is_paced].sum() - waits_ns - copies_ns, 0, other_ns)
    notes = []
    if change.graphed and not is_paced.any():
        notes.append("no kernel waited for its launch, so a graph has nothing to save")
    if 2 * new_waits[0] > window[0]:
        notes.append("the host sets the pace, and is taken to be the same; see --graphed")
    if device_time.exposed_communication_ns:
        notes.append("collectives keep their recorded time")
    return Times(total, ratio=window / device_time.window_ns, notes=notes)


def launch_gaps(kernels: pa.Table) -> tuple[np.ndarray, np.ndarray]:
    """The idle time before each kernel, and whether that was a short wait for its launch."""
    work, gaps = work_of(kernels), np.full(kernels.num_rows, LONG_GAP_NS)
    for rows in groups(work.ranks, integers(kernels, "device")).values():
        rows = rows[np.argsort(work.starts[rows], kind="stable")]
        gaps[rows[1:]] = work.starts[rows[1:]] - np.maximum.accumulate(work.ends[rows])[:-1]
    is_late = work.launches > work.starts - gaps - _LAUNCH_CALL_NS
    return gaps, (gaps > 0) & (gaps < LONG_GAP_NS) & is_late


def on_cpu(workload: SessionWork, source: Ceilings, steps: int, change: WhatIf) -> Times:
    """Predict from CPU to CPU. Each operator's time is scaled, except for its fixed overhead."""
    operators = workload.operators
    # The quickest operator does almost nothing, so its time is the overhead of a call and its
    # profiling.
    floor_ns = min(min(own.total_ns / own.calls for own in operators), 10 * _NODE_NS)
    calls = sum(own.calls for own in operators)
    before = float(workload.total_ns - sum(own.total_ns for own in operators))
    after = before * change.growth
    for own in operators:
        growth = 1 if own.cost.bytes < _SHAPE_BYTES else change.growth
        work_ns = own.total_ns - floor_ns * own.calls
        before += work_ns
        after += work_ns * cpu_ratio(own, source, change.target or source, growth)
    fixed_ns, factor = steps * _RUN_NS + calls * _NODE_NS, _factor(source, change)
    return Times(
        _around(after + floor_ns * calls, factor),
        ratio=_around((after + fixed_ns) / (before + fixed_ns), factor),
    )


def by_roofline(workload: SessionWork, target: Ceilings, change: WhatIf) -> Times:
    """Predict between a CPU and a GPU, where only the FLOPs and bytes carry over."""
    working = [own for own in workload.operators if not own.cost.bytes < _SHAPE_BYTES]
    calls = sum(own.calls for own in working)
    is_cpu = target.vendor == "cpu"
    combined = sum if is_cpu else max
    least_ns = sum(
        own.calls * combined(times_ns(own.cost, own.cost.precision, target, change.growth))
        for own in working
    )
    least_ns *= workload.total_ns / sum(own.total_ns for own in workload.operators)
    floor_ns = _NODE_NS if is_cpu else latencies(target.vendor).queued
    total = np.array(_INEFFICIENCY) * (least_ns + calls * floor_ns)
    launches = np.array(_INEFFICIENCY) * calls * target.launch_ns
    note = (
        "between a CPU and a GPU this rests on FLOPs, bytes and ceilings alone, and has not been "
        "checked against a real pair"
    )
    steps_ns = total if is_cpu or change.graphed else np.maximum(total, launches)
    return Times(total, steps_ns=steps_ns, notes=[note])
