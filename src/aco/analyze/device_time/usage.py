"""Adds up how each device's window was spent, and the time lost over all devices."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import reduce

import pyarrow as pa

from aco.analyze.device_time.charged import ChargedDevices, charge_devices
from aco.analyze.device_time.devices import DeviceActivity
from aco.analyze.device_time.gap_code import GapCode, code_during
from aco.analyze.device_time.gaps import MISSING_WORK, NO_LAUNCH, QUEUED, Charge
from aco.analyze.device_time.host import LaunchingThread, ThreadKey
from aco.analyze.device_time.host_work import HostWork, name_host_work
from aco.analyze.device_time.straggler import Straggler, find_straggler
from aco.analyze.time_lost.findings import Forensics
from aco.analyze.time_lost.losses import TimeLost
from aco.arrays.integers import NULL
from aco.arrays.intervals import NEVER, Intervals
from aco.store.bundle import Bundle

_UNEXPLAINED = (NO_LAUNCH, QUEUED, MISSING_WORK)
_HOST_CAUSES = ("launch", "host_compute")
_WARNED_SHARE = 0.05


@dataclass(frozen=True)
class Overlap:
    """The time of collectives or copies, split by whether a compute kernel hid it."""

    # Exposed time is when no other kernel ran.
    exposed_ns: int
    overlapped_ns: int


@dataclass(frozen=True)
class DeviceUsage:
    """How one device's window was spent."""

    rank: int | None
    pid: int | None
    device: int | None
    kernels: int
    # The edges of the window.
    start_ns: int
    end_ns: int
    window_ns: int
    busy_ns: int
    idle_ns: int
    # Largest first. They add up to `idle_ns`.
    idle_by_cause: dict[str, int]
    unexplained_by_kind: dict[str, int]
    communication: Overlap
    copies: Overlap
    lts: float | None

    @property
    def label(self) -> str:
        parts = {"rank": self.rank, "pid": self.pid, "GPU": self.device}
        return " ".join(f"{name} {n}" for name, n in parts.items() if n is not None) or "GPU"


@dataclass(frozen=True)
class DeviceTime:
    """How all devices' windows were spent. This is the `timeline` of the summary."""

    devices: list[DeviceUsage]
    # A thread that keeps several devices waiting at once is charged once.
    time_lost: list[TimeLost]
    host_work: list[HostWork]
    # The Python functions that ran in the gaps that the host caused.
    code: list[GapCode]
    straggler: Straggler | None
    # The source recorded Python stacks, which slows the host.
    with_stacks: bool
    # The same figures without set-up and tear-down. None if no long pause sets those apart.
    steady: "DeviceTime | None" = None

    @property
    def window_ns(self) -> int:
        return sum(device.window_ns for device in self.devices)

    @property
    def busy_ns(self) -> int:
        return sum(device.busy_ns for device in self.devices)

    @property
    def exposed_communication_ns(self) -> int:
        return sum(device.communication.exposed_ns for device in self.devices)

    @property
    def idle_by_cause(self) -> Counter[str]:
        return sum((Counter(device.idle_by_cause) for device in self.devices), Counter())

    @property
    def unexplained_by_kind(self) -> Counter[str]:
        return sum((Counter(device.unexplained_by_kind) for device in self.devices), Counter())


def measure_device_time(
    bundle: Bundle,
    kernels: pa.Table,
    forensics: Forensics | None = None,
    lost: pa.Table | None = None,
) -> DeviceTime | None:
    """Returns None if no kernel took any time.

    `kernels` must hold no ONNX nodes. `lost` has those losses of `forensics` whose times are known.
    """
    charged = charge_devices(bundle, kernels, forensics, lost)
    return with_steady(bundle, charged) if charged else None


def with_steady(bundle: Bundle, charged: ChargedDevices) -> DeviceTime:
    """The figures of the whole windows, with those of the loops if set-up stands apart."""
    whole = add_up_devices(bundle, charged)
    if all(device.loop is device.window for device in charged.devices):
        return whole
    steady = add_up_devices(bundle, charged.loops())
    # A pause in which the host waited for work that the trace lacks may have been the loop itself.
    missing_ns = whole.unexplained_by_kind[MISSING_WORK] - steady.unexplained_by_kind[MISSING_WORK]
    is_set_up = 2 * missing_ns <= whole.window_ns - steady.window_ns
    return replace(whole, steady=steady) if is_set_up else whole


def add_up_devices(bundle: Bundle, charged: ChargedDevices) -> DeviceTime:
    devices, charges, shares = charged.devices, charged.charges, charged.shares
    usages = [_usage(device, own, shares) for device, own in zip(devices, charges, strict=True)]
    distinct = _without_double_charges(charges, charged.threads)
    waits: dict[str, dict[ThreadKey, Intervals]] = {cause: {} for cause in _HOST_CAUSES}
    for charge in distinct:
        if (own := waits.get(charge.reason)) is not None:
            own[charge.thread] = own.get(charge.thread, NEVER) | charge.idle
    code = [each for cause, own in waits.items() for each in code_during(bundle, own, cause)]
    hosts = {source.host for source in bundle.metadata.sources}
    is_on_one_clock = len(hosts) < 2 and (
        len(bundle.metadata.sources) < 2 or bundle.metadata.anchors
    )
    return DeviceTime(
        devices=usages,
        time_lost=_time_lost(usages, _by_cause(distinct, shares), shares),
        host_work=name_host_work(bundle, waits["host_compute"]),
        code=sorted(code, key=lambda own: -own.ns),
        straggler=find_straggler(devices, is_on_one_clock=bool(is_on_one_clock)),
        with_stacks=any(source.with_stacks for source in bundle.metadata.sources),
    )


def joined_losses(forensics: Forensics | None, device_time: DeviceTime | None) -> list[TimeLost]:
    """The threads' and the devices' losses, largest first.

    A gap with an OS cause is left out, since its thread's loss already includes it.
    """
    of_threads = {loss.cause for loss in forensics.measured} if forensics else set()
    losses = [
        loss
        for loss in (device_time.time_lost if device_time else [])
        if loss.cause not in of_threads
    ]
    return sorted(losses + (forensics.time_lost if forensics else []), key=lambda loss: -loss.ns)


def gap_warnings(device_time: DeviceTime) -> list[str]:
    """Warn where the gaps may mislead: work is missing, or the profiler slowed the host."""
    notes, window_ns = [], device_time.window_ns
    if (missing := device_time.unexplained_by_kind[MISSING_WORK] / window_ns) >= _WARNED_SHARE:
        notes.append(
            f"device work seems to be missing from {missing:.0%} of the window: the host launched "
            "or waited for work that the trace does not hold. That time counts as unexplained"
        )
    host_ns = sum(device_time.idle_by_cause[cause] for cause in _HOST_CAUSES)
    if device_time.with_stacks and host_ns >= _WARNED_SHARE * window_ns:
        notes.append(
            "the trace was taken with Python stacks, which slows the host and inflates the idle "
            "gaps; take it again without (with_stack=False) to see their true size"
        )
    return notes


def _by_cause(charges: Iterable[Charge], shares: Mapping[str, float]) -> dict[str, int]:
    """Add up the charges. Estimated OS losses take their `shares` out of the host's causes."""
    totals: Counter[str] = Counter()
    for charge in charges:
        cause = "unexplained" if charge.reason in _UNEXPLAINED else charge.reason
        totals[cause] += charge.idle.total_ns
    for host_cause, whole_ns in [(cause, totals[cause]) for cause in _HOST_CAUSES]:
        for cause, share in shares.items():
            totals[cause] += int(share * whole_ns)
            totals[host_cause] -= int(share * whole_ns)
    return dict((+totals).most_common())


def _usage(
    device: DeviceActivity, charges: Sequence[Charge], shares: Mapping[str, float]
) -> DeviceUsage:
    window, kernels = device.window, device.kernels
    busy = kernels.running & window
    collectives = kernels[device.is_collective].running & window
    computing = kernels[~device.is_collective].running if collectives else busy
    by_cause = _by_cause(charges, shares)
    unexplained: Counter[str] = Counter()
    for charge in charges:
        if charge.reason in _UNEXPLAINED:
            unexplained[charge.reason] += charge.idle.total_ns
    has_launches = (kernels.launches != NULL).any()
    return DeviceUsage(
        rank=device.rank,
        pid=device.pid,
        device=device.device,
        kernels=int(
            ((kernels.ends >= window.starts[0]) & (kernels.starts <= window.ends[-1])).sum()
        ),
        start_ns=int(window.starts[0]),
        end_ns=int(window.ends[-1]),
        window_ns=window.total_ns,
        busy_ns=busy.total_ns,
        idle_ns=window.total_ns - busy.total_ns,
        idle_by_cause=by_cause,
        unexplained_by_kind=dict(unexplained.most_common()),
        communication=_overlap(collectives, computing),
        copies=_overlap(device.copying & window, busy),
        lts=by_cause.get("launch", 0) / window.total_ns if has_launches else None,
    )


def _overlap(moving: Intervals, computing: Intervals) -> Overlap:
    overlapped_ns = (moving & computing).total_ns
    return Overlap(moving.total_ns - overlapped_ns, overlapped_ns)


def _without_double_charges(
    by_device: Sequence[Sequence[Charge]], threads: Mapping[ThreadKey, LaunchingThread]
) -> list[Charge]:
    """Remove from each charge what its thread already lost to the OS or on another device."""
    distinct = []
    earlier: defaultdict[ThreadKey, list[Intervals]] = defaultdict(list)
    for charges in by_device:
        for charge in charges:
            lost = threads[charge.thread].lost
            taken = [idle for cause, idle in lost.items() if cause != charge.reason]
            # Gaps without a known launch have no thread, so they cannot repeat each other.
            taken += earlier[charge.thread] if charge.thread[-1] != NULL else []
            idle = reduce(Intervals.__sub__, taken, charge.idle)
            distinct.append(Charge(charge.thread, charge.reason, idle))
        for charge in charges:
            earlier[charge.thread].append(charge.idle)
    return distinct


def _time_lost(
    usages: Sequence[DeviceUsage], by_cause: Mapping[str, int], shares: Mapping[str, float]
) -> list[TimeLost]:
    losses = [
        TimeLost(
            cause,
            time_ns,
            delay_ns=min(time_ns, max(usage.idle_by_cause.get(cause, 0) for usage in usages)),
            estimated=cause in shares,
            culprits=[],
        )
        for cause, time_ns in by_cause.items()
    ]
    if any(exposed := [usage.communication.exposed_ns for usage in usages]):
        losses.append(TimeLost("communication", sum(exposed), max(exposed), False, []))
    return sorted(losses, key=lambda loss: -loss.ns)
