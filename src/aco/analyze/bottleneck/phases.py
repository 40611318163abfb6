"""What limits each phase of an inference server: prefill, decode, and steps that mix the two."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.labels import Labels, picked, sums_by
from aco.analyze.bottleneck.classify import classify_devices
from aco.analyze.bottleneck.diagnosis import Diagnosis
from aco.analyze.bottleneck.kernel_mix import mix_of_part, mix_on_cpu
from aco.analyze.bottleneck.on_the_host import classify_operators
from aco.analyze.device_time.devices import DeviceActivity
from aco.analyze.device_time.passes import PHASES, read_phase_steps
from aco.analyze.device_time.usage import add_up_devices
from aco.analyze.gpu_time import gpu_times, read_steps
from aco.analyze.twin.workload import SessionWork
from aco.arrays.columns import THREAD, NameTotal, by_text, durations_ns, threads_of
from aco.arrays.integers import NULL, groups, integers, looked_up
from aco.arrays.intervals import NEVER, Intervals
from aco.arrays.nesting import Nesting
from aco.store.bundle import Bundle

_LISTED = 10


@dataclass(frozen=True)
class BatchTime:
    """The time of the decode steps of one batch size."""

    batch_size: int
    steps: int
    median_ns: int
    device_median_ns: int | None


@dataclass(frozen=True)
class PhaseWork:
    """The work of one phase. Times are sums over its steps and devices."""

    kernels_ns: int | None = None
    bottleneck: str = "unknown"
    evidence: list[str] = field(default_factory=list)
    # What `kernels` lists. A trace of a CPU has operators in their place.
    basis: Literal["kernels", "operators"] | None = None
    kernels: list[NameTotal] = field(default_factory=list)
    idle_ns: int | None = None
    idle_by_cause: dict[str, int] = field(default_factory=dict)
    by_batch: list[BatchTime] = field(default_factory=list)


def measure_phases(
    bundle: Bundle, workload: SessionWork, diagnosis: Diagnosis
) -> dict[str, PhaseWork]:
    """Judge the steps of each value of the attribute `phase` apart."""
    marked = read_phase_steps(bundle)
    if len(marked.step_ids) == 0:
        return {}
    steps = read_steps(bundle, ["step_id", *THREAD])
    places = marked.places_of(integers(steps, "step_id"))
    found = {}
    for code, phase in enumerate(PHASES):
        is_own = picked(marked.phases, places) == code
        if not is_own.any():
            continue
        own = steps.filter(is_own)
        if workload.basis == "kernels":
            work = _on_devices(bundle, own, workload, diagnosis, is_prefill=phase == "prefill")
        elif workload.total_ns:
            work = _by_operators(own, workload)
        else:
            work = _by_stacks(bundle, own)
        if phase == "decode":
            sizes = looked_up(marked.batch_sizes, places[is_own])
            work = replace(work, by_batch=_by_batch(own, sizes))
        found[phase] = work
    return found


def _on_devices(
    bundle: Bundle, steps: pa.Table, workload: SessionWork, diagnosis: Diagnosis, is_prefill: bool
) -> PhaseWork:
    pieces = workload.pieces
    is_own = np.isin(integers(pieces.rows, "step_id"), integers(steps, "step_id"))
    if not (is_own.any() and diagnosis.charged):
        return PhaseWork(evidence=["No kernel of these steps was traced."])
    work = PhaseWork(
        kernels_ns=int(pieces.own_ns[is_own].sum()),
        basis="kernels",
        kernels=_largest(Labels.of_column(pieces.rows["name"]), pieces.own_ns, is_own),
    )
    windows = [_window(device, steps, is_prefill) for device in diagnosis.charged.devices]
    if not any(windows):
        return work
    device_time = add_up_devices(bundle, diagnosis.charged.within(windows))
    mix = mix_of_part(workload, is_own, diagnosis.measured_bounds)
    found = classify_devices(device_time, mix, None)
    return replace(
        work,
        bottleneck=found.class_,
        evidence=found.evidence,
        idle_ns=device_time.window_ns - device_time.busy_ns,
        idle_by_cause=dict(device_time.idle_by_cause.most_common()),
    )


def _window(device: DeviceActivity, steps: pa.Table, is_prefill: bool) -> Intervals:
    """The time in which the device ran the kernels of these steps, or waited for them.

    Before a prefill the server may have had no request, so that wait counts only from the step's
    start. Any other step has requests under way, and the whole gap before it is the scheduler's.
    """
    ids = integers(steps, "step_id")
    own = np.flatnonzero(np.isin(device.step_ids, ids))
    if len(own) == 0:
        return NEVER
    kernels = device.kernels
    since = np.append(kernels.starts[0], np.maximum.accumulate(kernels.ends))[own]
    if is_prefill:
        order = np.argsort(ids)
        rows = order[np.searchsorted(ids[order], device.step_ids[own])]
        since = np.maximum(since, integers(steps, "start_ns")[rows])
    ran = Intervals.union(np.minimum(since, kernels.starts[own]), kernels.ends[own])
    return ran & device.window


def _by_operators(steps: pa.Table, workload: SessionWork) -> PhaseWork:
    pieces = workload.pieces
    around = Nesting(threads_of(steps), integers(steps, "start_ns"), integers(steps, "end_ns"))
    is_own = around.innermost(threads_of(pieces.rows), integers(pieces.rows, "start_ns")) >= 0
    if not pieces.own_ns[is_own].any():
        return PhaseWork(evidence=["No operator of these steps was traced."])
    found = classify_operators(mix_on_cpu(workload, is_own), int(durations_ns(steps).sum()))
    return PhaseWork(
        bottleneck=found.class_,
        evidence=found.evidence,
        basis="operators",
        kernels=_largest(pieces.operators, pieces.own_ns, is_own),
    )


def _by_stacks(bundle: Bundle, steps: pa.Table) -> PhaseWork:
    """Without kernels or operators, only a phase that runs on the CPU can be judged."""
    if gpu_times(steps).source or bundle.table("devices", ["device"]).num_rows:
        return PhaseWork(evidence=["Its kernels were not traced."])
    samples = bundle.table("stack_samples", ["start_ns", "end_ns", "step_id", "state", "role"])
    is_own = np.isin(integers(samples, "step_id"), integers(steps, "step_id"))
    sampled_ns = durations_ns(samples) * (is_own & by_text(samples, "role", "step".__eq__))
    running_ns = sampled_ns[by_text(samples, "state", "running".__eq__)].sum()
    if 2 * running_ns <= sampled_ns.sum():
        return PhaseWork(evidence=["Neither kernels nor operators were traced."])
    share = running_ns / sampled_ns.sum()
    reason = f"Its threads run on the CPU in {share:.0%} of the samples, and use no GPU."
    return PhaseWork(bottleneck="cpu-bound", evidence=[reason])


def _largest(names: Labels, own_ns: np.ndarray, is_own: np.ndarray) -> list[NameTotal]:
    is_own = is_own & names.known
    totals = sums_by(own_ns[is_own], names.codes[is_own])
    totals.sort(key=lambda total: -total[-1])
    return [NameTotal(names.names[code], calls, ns) for code, calls, ns in totals[:_LISTED]]


def _by_batch(steps: pa.Table, sizes: np.ndarray) -> list[BatchTime]:
    host_ns, on_gpu = durations_ns(steps), gpu_times(steps)
    device_ns = np.where(on_gpu.weights > 0, on_gpu.times_ns, NULL)
    found = []
    for (size,), rows in sorted(groups(sizes).items()):
        if size != NULL:
            timed = device_ns[rows][device_ns[rows] != NULL]
            device_median_ns = round(np.median(timed)) if len(timed) else None
            median_ns = round(np.median(host_ns[rows]))
            found.append(BatchTime(size, len(rows), median_ns, device_median_ns))
    return found
