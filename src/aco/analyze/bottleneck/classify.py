"""Chooses the bottleneck's class from the time that the devices lost, or from their kernels."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

from aco.analyze.advice.item import Advice
from aco.analyze.bottleneck.clocks import Clocks
from aco.analyze.bottleneck.kernel_mix import KernelMix
from aco.analyze.bottleneck.metrics import Metrics
from aco.analyze.bottleneck.remedies import REMEDIES
from aco.analyze.device_time.gap_code import place_of
from aco.analyze.device_time.gaps import MISSING_WORK, NO_LAUNCH, QUEUED
from aco.analyze.device_time.usage import DeviceTime

# Losses decide the class once together they take this share of the window. Throttling never lowers
# a clock that far, so it has a smaller threshold.
_DECIDING_SHARE, _THROTTLED_SHARE = 1 / 3, 0.1
_LISTED_SHARE = 0.02
_SIGNALS = (
    ("microkernel_ratio", 0.5, "launch-bound"),
    ("gpu_active_ratio", 0.9, "compute-bound"),
    ("ctx_switches", 10_000, "cpu-bound"),
    ("mem_ops_ratio", 0.7, "memory-bound"),
    ("clock_variation", 0.1, "thermal-throttle"),
)
_UNEXPLAINED = {
    NO_LAUNCH: (
        "gaps before kernels whose launch is not in the trace",
        "Trace the HIP or CUDA runtime's calls along with the kernels.",
    ),
    MISSING_WORK: (
        "launches of, or waits for, work that is not in the trace",
        "Take a whole trace, neither cut nor sampled; `aco doctor --gpu` tests for lost kernels.",
    ),
    QUEUED: (
        "gaps before kernels that were already launched",
        "Trace every process that uses the device, and its copies.",
    ),
}
_GROUNDS = {
    "counters": "hardware counters",
    "roofline": "roofline",
    "intensity": "FLOPs for each byte (the device's ceilings are not known)",
    "batch": "the tokens in a batch",
    "tile": "the narrow tiles in the kernels' names",
    "family": "family (their shapes are not known)",
}


@dataclass(frozen=True)
class Signal:
    """A metric against its customary threshold. Signals are shown, but never decide the class."""

    metric: str
    value: float | None
    threshold: float
    exceeded: bool | None
    suggests: str


@dataclass(frozen=True)
class Bottleneck:
    class_: str = "unknown"
    evidence: list[str] = field(default_factory=list)
    advice: list[Advice] = field(default_factory=list)
    signals: list[Signal] = field(default_factory=list)
    # The time that savings are a part of: a device's mean window, or that of the steps.
    basis_ns: int | None = None


# The JSON key is a Python keyword, so only getattr can reach it by that name.
setattr(Bottleneck, "class", property(lambda self: self.class_))


def classify_loop(device_time: DeviceTime, mix: KernelMix, clocks: Clocks | None) -> Bottleneck:
    """Classify a session by its devices. `mix` is of the kernels after set-up."""
    found = classify_devices(device_time.steady or device_time, mix, clocks)
    return replace(found, evidence=found.evidence + _describe_set_up(device_time))


def classify_kernels(mix: KernelMix, *, is_counted: bool) -> Bottleneck:
    """Classify a session by its kernels alone, where it does not show the gaps between them."""
    why = (
        "Counting runs one kernel at a time, so the gaps between them mean nothing."
        if is_counted
        else "The input has no timeline, so it cannot show whether the device was kept busy."
    )
    if mix.collective_ns >= _DECIDING_SHARE * mix.total_ns:
        reason = f"Collectives take {mix.collective_ns / mix.total_ns:.0%} of kernel time."
        return Bottleneck("communication-bound", [reason, why], basis_ns=mix.total_ns)
    class_, reason = class_by_limit(mix, "kernels", lead="By their total time, the kernels are")
    return Bottleneck(class_, [reason, why], basis_ns=mix.total_ns)


def classify_throttling(clocks: Clocks | None) -> Bottleneck | None:
    """Classify a session by its telemetry, if that shows a lowered clock."""
    if clocks is None or sum((losses := _throttling(clocks, 1)).values()) < _THROTTLED_SHARE:
        return None
    return from_losses(leading_class(losses), losses, 1, "the GPU's busy time", clocks.busy_ns)


def with_signals(found: Bottleneck, metrics: Metrics) -> Bottleneck:
    signals = []
    for metric, threshold, suggests in _SIGNALS:
        value = getattr(metrics, metric)
        exceeded = None if value is None else value > threshold
        signals.append(Signal(metric, value, threshold, exceeded, suggests))
    return replace(found, signals=signals)


def _describe_set_up(device_time: DeviceTime) -> list[str]:
    if (steady := device_time.steady) is None:
        return []
    apart_ns = device_time.window_ns - steady.window_ns
    pairs = zip(device_time.devices, steady.devices, strict=True)
    what = (
        "Set-up"
        if all(own.end_ns == loop.end_ns for own, loop in pairs)
        else "Set-up and tear-down"
    )
    in_loop = {work.name: work.ns for work in steady.host_work}
    longest = [
        f", mostly in the {work.kind} {work.name[:80]}"
        for work in device_time.host_work
        if work.name and 2 * (work.ns - in_loop.get(work.name, 0)) > apart_ns
    ]
    return [
        f"{what} took {apart_ns / len(steady.devices) / 1e6:,.1f} ms "
        f"({apart_ns / device_time.window_ns:.0%} of the trace){''.join(longest)}. "
        "Only the loop is judged."
    ]


def classify_devices(device_time: DeviceTime, mix: KernelMix, clocks: Clocks | None) -> Bottleneck:
    window_ns, count = device_time.window_ns, len(device_time.devices)
    losses: dict[str, float] = dict(device_time.idle_by_cause)
    unexplained_ns = losses.pop("unexplained", 0)
    losses["communication"] = device_time.exposed_communication_ns
    working_ns = device_time.busy_ns - losses["communication"]
    throttling = _throttling(clocks, working_ns) if clocks else {}
    losses |= throttling
    subject = "The device is" if count == 1 else f"The {count} devices are"
    first, last = [f"{subject} busy for {device_time.busy_ns / window_ns:.1%} of the window."], []
    for kind, time_ns in device_time.unexplained_by_kind.most_common():
        if time_ns >= _LISTED_SHARE * window_ns:
            last.append(f"{time_ns / window_ns:.1%} is unexplained: {_UNEXPLAINED[kind][0]}.")

    class_, collect = "unknown", []
    is_lossy = (
        sum(losses.values()) >= _DECIDING_SHARE * window_ns
        or sum(throttling.values()) >= _THROTTLED_SHARE * window_ns
    )
    if unexplained_ns > (window_ns / 2 if is_lossy else working_ns):
        [(kind, _)] = device_time.unexplained_by_kind.most_common(1)
        collect = [Advice(_UNEXPLAINED[kind][1])]
    elif is_lossy:
        class_ = leading_class(losses)
    elif all(device.kernels == 1 for device in device_time.devices):
        last.append("Each device ran only one kernel, so there are no gaps to judge.")
        collect = [Advice("Trace several steps of the workload.")]
    else:
        class_, reason = class_by_limit(mix, "kernels")
        last.append(reason)
        losses |= _kernel_times(mix, working_ns)
    found = from_losses(class_, losses, window_ns, "the window", window_ns // count)
    found = replace(found, evidence=first + found.evidence + last)
    found = _with_culprits(found, device_time)
    return replace(found, advice=collect + found.advice)


def _kernel_times(mix: KernelMix, working_ns: float) -> dict[str, float]:
    """Divide the devices' working time among the kernels' limits."""
    own_ns = mix.total_ns - mix.collective_ns
    times = {"compute_kernels": mix.compute_ns, "memory_kernels": mix.memory_ns}
    times["other_kernels"] = own_ns - sum(times.values())
    return {cause: working_ns * time_ns / max(own_ns, 1) for cause, time_ns in times.items()}


def class_by_limit(mix: KernelMix, noun: str, lead: str = "") -> tuple[str, str]:
    """The class and its evidence, where the kernels or operators themselves set the pace."""
    leaders = ", ".join(f"{family} {ns / mix.total_ns:.0%}" for family, ns in mix.leaders)
    reason = f"{lead} {leaders}." if lead else f"The {noun} themselves set the pace ({leaders})."
    if bound := mix.bound:
        return f"{bound}-bound", f"{reason} {_grounds(mix, bound)}"
    own_ns = max(mix.total_ns - mix.collective_ns, 1)
    compute, memory = mix.compute_ns / own_ns, mix.memory_ns / own_ns
    return "device-bound", (
        f"{reason} Arithmetic limits {compute:.0%} of their time and memory {memory:.0%}; the "
        f"limit of {1 - compute - memory:.0%} is not known."
    )


def _grounds(mix: KernelMix, bound: str) -> str:
    shares = ", ".join(
        f"{time_ns / mix.total_ns:.0%} by {_GROUNDS[how]}"
        for (own, how), time_ns in mix.evidence.most_common()
        if own == bound and time_ns >= _LISTED_SHARE / 2 * mix.total_ns
    )
    return f"The {bound}-bound share of their time: {shares}."


def _with_culprits(found: Bottleneck, device_time: DeviceTime) -> Bottleneck:
    """Add the host work in long gaps and the code in them, and any straggler."""
    evidence, advice, window_ns = list(found.evidence), list(found.advice), device_time.window_ns
    for work in device_time.host_work[:3]:
        if work.name and work.ns >= _LISTED_SHARE * window_ns:
            share = work.ns / window_ns
            evidence.append(f"Long gaps in the {work.kind} {work.name[:80]} take {share:.1%}.")
    for code in device_time.code[:2]:
        if code.ns >= _LISTED_SHARE * window_ns:
            gaps = "Short gaps" if code.cause == "launch" else "Long gaps"
            evidence.append(f"{gaps} in {place_of(code)} take {code.ns / window_ns:.1%}.")
    if late := device_time.straggler:
        name = f"device {late.device}" if late.rank is None else f"rank {late.rank}"
        name += "" if late.pid is None else f" of process {late.pid}"
        evidence.append(
            f"The others wait for {name} for {late.waited_ns / window_ns:.1%} of the window: it "
            f"is the last to join {late.late:,} of {late.collectives:,} collectives."
        )
        # Waiting that compute overlaps costs nothing.
        exposed_ns = device_time.exposed_communication_ns
        saved_ns = min(
            late.waited_ns // (len(device_time.devices) - 1), exposed_ns // len(device_time.devices)
        )
        action = f"Find what makes {name} late: its share of the work, its host or its clocks."
        advice.insert(0, Advice(action, "communication", saved_ns, saved_ns, "straggler"))
    return replace(found, evidence=evidence, advice=advice)


def _throttling(clocks: Clocks, busy: float) -> dict[str, float]:
    return {
        "thermal_throttling": clocks.thermal_loss * busy,
        "power_throttling": clocks.power_loss * busy,
    }


def leading_class(losses: Mapping[str, float]) -> str:
    """The class whose causes lost the most time together."""
    totals: Counter[str] = Counter()
    for cause, amount in losses.items():
        totals.update({REMEDIES[cause].class_: amount})
    return totals.most_common(1)[0][0]


def from_losses(
    class_: str, losses: Mapping[str, float], whole: float, of_what: str, basis_ns: int | None
) -> Bottleneck:
    """A bottleneck with evidence and advice for each loss that is a notable share of `whole`."""
    shares = sorted(((amount / whole, cause) for cause, amount in losses.items()), reverse=True)
    listed = [(share, cause) for share, cause in shares if share >= _LISTED_SHARE]
    evidence, advice = [], []
    for share, cause in listed:
        evidence.append(f"{share:.1%} of {of_what} goes to {REMEDIES[cause].meaning}.")
        if action := REMEDIES[cause].action:
            lost_ns = basis_ns and round(share * basis_ns)
            advice.append(Advice(action, cause, lost_ns, lost_ns))
    return Bottleneck(class_, evidence, advice, basis_ns=basis_ns)
