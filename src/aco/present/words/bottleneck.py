"""The bottleneck and the devices' time, in words."""

from aco.analyze.advice.item import Advice
from aco.analyze.bottleneck.classify import Bottleneck, Signal
from aco.analyze.device_time.usage import DeviceTime, Overlap
from aco.present.words import units

_SIGNALS = {
    "microkernel_ratio": "microkernels",
    "gpu_active_ratio": "GPU active",
    "ctx_switches": "context switches",
    "mem_ops_ratio": "memory-bound kernels",
    "clock_variation": "clock variation",
}
_SHOWN_SHARE = 0.001


def saving(advice: Advice, basis_ns: int | None, with_time: bool = True) -> str:
    """What following the advice should save, or failing that the most that it could."""
    time_ns = advice.saves_at_most_ns if advice.saves_ns is None else advice.saves_ns
    if time_ns is None or not basis_ns:
        return "try" if advice.cause else "to find out"
    how = "up to" if advice.saves_ns is None else "about"
    share = f"{time_ns / basis_ns:.0%}"
    return f"saves {how} " + (f"{units.duration(time_ns)} ({share})" if with_time else share)


def signals(bottleneck: Bottleneck) -> str:
    """The known signals, each with its threshold."""
    return ", ".join(_signal(own) for own in bottleneck.signals if own.value is not None)


def _signal(signal: Signal) -> str:
    form = ",.0f" if signal.threshold > 1 else ".0%"
    side = "over" if signal.exceeded else "not over"
    return f"{_SIGNALS[signal.metric]} {signal.value:{form}} ({side} {signal.threshold:{form}})"


def device_rows(device_time: DeviceTime) -> list[dict[str, str]]:
    """A row for each device, without the columns that are empty for all of them."""
    judged = device_time.steady or device_time
    pairs = zip(device_time.devices, judged.devices, strict=True)
    set_ups_ns = [whole.window_ns - loop.window_ns for whole, loop in pairs]
    rows = [
        {
            "device": device.label,
            "window": units.duration(device.window_ns),
            "set-up": units.duration(apart_ns) if apart_ns else "",
            "busy": units.share(device.busy_ns, device.window_ns),
            "LTS": "" if device.lts is None else f"{device.lts:.2f}",
            "collectives exposed": _exposed(device.communication),
            "copies exposed": _exposed(device.copies),
        }
        for device, apart_ns in zip(judged.devices, set_ups_ns, strict=True)
    ]
    return units.without_columns_of("", rows)


def _exposed(overlap: Overlap) -> str:
    whole_ns = overlap.exposed_ns + overlap.overlapped_ns
    return f"{overlap.exposed_ns / whole_ns:.0%} of {units.duration(whole_ns)}" if whole_ns else ""


def idle_causes(device_time: DeviceTime) -> str:
    device_time = device_time.steady or device_time
    return ", ".join(
        f"{cause} {units.duration(time_ns)}"
        for cause, time_ns in device_time.idle_by_cause.most_common()
        if time_ns >= _SHOWN_SHARE * device_time.window_ns
    )
