"""Computes a session's device time, counters, bottleneck and advice, which depend on each other."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from aco.analyze.advice.advise import advise
from aco.analyze.advice.sequence import Evidence, sequence_of
from aco.analyze.attribution.chain import Chain
from aco.analyze.bottleneck.classify import (
    Bottleneck,
    classify_kernels,
    classify_loop,
    classify_throttling,
    with_signals,
)
from aco.analyze.bottleneck.clocks import measure_clocks
from aco.analyze.bottleneck.kernel_mix import mix_of, mix_of_part, mix_on_cpu
from aco.analyze.bottleneck.metrics import Metrics, device_metrics
from aco.analyze.bottleneck.on_the_host import (
    as_launches,
    classify_operators,
    classify_threads,
    only_launched,
    running_ns,
    without_evidence,
)
from aco.analyze.bottleneck.remedies import losses_behind
from aco.analyze.bottleneck.requests import with_request_waits
from aco.analyze.counters.kernels import Counters, measure_counters
from aco.analyze.device_time.charged import ChargedDevices, charge_devices
from aco.analyze.device_time.devices import on_devices, runs_on_cpu
from aco.analyze.device_time.usage import DeviceTime, with_steady
from aco.analyze.fingerprints.labels import plain_name
from aco.analyze.time_lost.accounts import Accounts
from aco.analyze.time_lost.findings import Forensics
from aco.analyze.twin.roofline import Bound
from aco.analyze.twin.workload import KernelSet, SessionWork
from aco.arrays.columns import THREAD, listed_totals, threads_of
from aco.arrays.integers import groups, integers
from aco.arrays.intervals import Intervals
from aco.store.bundle import Bundle
from aco.store.kinds import policy_of
from aco.store.narrow import pieces_in_phase, read_narrow

_SERIALISED = "counting runs one kernel at a time, so the gaps between them mean nothing"


@dataclass(frozen=True)
class Diagnosis:
    device_time: DeviceTime | None
    metrics: Metrics
    bottleneck: Bottleneck
    # Why each device metric that is null could not be computed.
    metric_reasons: dict[str, str]
    counters: Counters | None
    # The limit of each kernel whose counters show one, by its `plain_name`.
    measured_bounds: dict[str, Bound]
    charged: ChargedDevices | None


def diagnose(
    bundle: Bundle,
    kernel_rows: pa.Table,
    workload: SessionWork,
    readings: pa.Table,
    forensics: Forensics | None,
    accounts: Accounts | None,
    ctx_switches: int | None,
    absent: str,
    chain: Chain | None,
) -> Diagnosis:
    """`absent` is the reason to give for a null metric if there are no kernels.

    `chain` gives the kernels' layers, for the advice to name.
    """
    kernels = on_devices(kernel_rows)
    lost = accounts.lost_intervals() if accounts and kernels.num_rows else None
    charged = charge_devices(bundle, kernels, forensics, lost)
    device_time = with_steady(bundle, charged) if charged else None
    counters = measure_counters(bundle, kernels)
    if is_serialised := bool(counters and counters.serialised):
        charged = device_time = None
    counted = reversed(counters.kernels) if counters else ()
    measured = {plain_name(own.name): own.bound for own in counted if own.bound}
    kernel_sets = workload.kernel_sets
    clocks = measure_clocks(readings, bundle.table("devices"), kernels)
    may_use_gpu = readings.num_rows > 0 or bundle.table("devices", ["device"]).num_rows > 0
    if kernels.num_rows < kernel_rows.num_rows:
        absent = "ONNX Runtime's nodes stand in for the kernels, and tell nothing of a GPU"
        may_use_gpu = not runs_on_cpu(kernel_rows)
    elif not kernel_sets and (totals := listed_totals(bundle.table("statistics"), "kernel")):
        absent = "the input has only totals for each kernel, and no timeline"
        kernel_sets = [KernelSet(total.name, total.calls, total.total_ns, None) for total in totals]
    if workload.untraced:
        absent, may_use_gpu = "the GPU's kernels were not traced", True
    mix = judged = mix_of(kernel_sets, workload.known_ceilings, measured)
    metrics, reasons = device_metrics(kernels, device_time, mix, clocks, absent)
    if is_serialised:
        reasons |= dict.fromkeys(("lts", "gpu_active_ratio"), _SERIALISED)
    metrics = replace(metrics, ctx_switches=ctx_switches)

    policy = policy_of(bundle.metadata.kind)
    is_judged = np.ones(workload.pieces.rows.num_rows, bool)
    loops, gaps, work_ns = charged, None, 0
    if mix.total_ns and device_time is None:
        found, work_ns = classify_kernels(mix, is_counted=bool(counters)), mix.total_ns
    elif device_time and charged:
        gaps = device_time.steady or device_time
        if device_time.steady:
            loops, is_judged = charged.loops(), _in_the_loop(kernels, gaps)
            judged = mix_of_part(workload, is_judged, measured)
        found = classify_loop(device_time, judged, clocks)
        work_ns = gaps.busy_ns // len(gaps.devices)
    elif may_use_gpu and (throttled := classify_throttling(clocks)):
        found = throttled
    elif forensics and forensics.step_ns:
        judged = mix_on_cpu(workload)
        found = classify_threads(forensics, judged, policy, may_use_gpu)
        work_ns = 0 if may_use_gpu else running_ns(forensics)
    elif workload.total_ns and workload.basis != "kernels" and not may_use_gpu:
        judged = mix_on_cpu(workload)
        found = classify_operators(judged, _time_in_steps(bundle))
        work_ns = judged.total_ns
        if only_launched(workload):
            found, work_ns = as_launches(found), 0
    else:
        has_steps = any(pieces_in_phase(bundle, "steps", ["start_ns"], "profiled"))
        found = without_evidence(policy, may_use_gpu, has_steps)
        if workload.untraced:
            found = replace(found, basis_ns=_time_in_steps(bundle) or None)

    evidence = Evidence(
        bundle=bundle,
        accounts=accounts,
        workload=workload,
        sequence=sequence_of(bundle, workload, chain, is_judged, work_ns),
        basis_ns=found.basis_ns or 0,
        device_time=gaps,
        charged=loops if gaps else None,
        counters=counters,
        measured=measured,
        listed=[] if workload.kernel_sets else kernel_sets,
        unknown_limits=judged.unknown_limits,
    )
    advice = advise(evidence, found.class_, found.advice, losses_behind(found.class_))
    found = with_request_waits(bundle, replace(found, advice=advice))
    bottleneck = with_signals(found, metrics)
    return Diagnosis(device_time, metrics, bottleneck, reasons, counters, measured, charged)


def _time_in_steps(bundle: Bundle) -> int:
    """The time for which a step was open, summed over threads."""
    steps = read_narrow(bundle, "steps", ["start_ns", "end_ns", *THREAD], "profiled")
    starts, ends = integers(steps, "start_ns"), integers(steps, "end_ns")
    threads = groups(*threads_of(steps)).values()
    return sum(Intervals.union(starts[own], ends[own]).total_ns for own in threads)


def _in_the_loop(kernels: pa.Table, steady: DeviceTime) -> np.ndarray:
    """Which kernels lie outside set-up and tear-down."""
    starts, is_inside = integers(kernels, "start_ns"), np.zeros(kernels.num_rows, bool)
    for device in steady.devices:
        own = (starts >= device.start_ns) & (starts < device.end_ns)
        for column in ("rank", "pid", "device"):
            if (number := getattr(device, column)) is not None:
                own &= integers(kernels, column) == number
        is_inside |= own
    return is_inside
