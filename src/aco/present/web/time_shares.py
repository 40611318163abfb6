"""The bars that show where the time went: by layer of the system, and by kernel family."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass

from aco.analyze.bottleneck.remedies import REMEDIES
from aco.analyze.summary import Summary
from aco.present.web.basis import Basis
from aco.present.web.charts import BLUE, GREEN, GREY, ORANGE, PALETTE, PURPLE, RED
from aco.present.words import units

_SYSTEM = "Operating system"
# Each layer's colour and causes, from the device upwards. Unlisted causes go to the operating
# system.
_LAYERS = {
    "Kernels": (BLUE, {"kernels"}),
    "Communication": (PURPLE, {"communication"}),
    "Copies": (PALETTE[5], {"transfer"}),
    "Launching and waiting": (ORANGE, {"launch", "sync"}),
    "Model and host code": (GREEN, {"host_compute", "running"}),
    "Python runtime and locks": (PALETTE[7], {"gc", "blocked"}),
    _SYSTEM: (RED, set()),
    "Asleep": (PALETTE[6], {"waiting"}),
    "Unexplained": (GREY, {"unexplained"}),
}
_MEANINGS = {cause: remedy.meaning for cause, remedy in REMEDIES.items()} | {
    "kernels": "the device at work, collectives aside",
    "running": "the rest: the steps' threads at work",
    "waiting": "waiting for a worker, device, timer or socket",
    "unexplained": "idle time that the trace does not account for",
}


@dataclass(frozen=True)
class LayerBar:
    label: str
    ns: int
    colour: str
    detail: str = ""


@dataclass(frozen=True)
class LayerBars:
    # A sentence on the time that the layers add up to.
    what: str
    basis: Basis
    layers: list[LayerBar]


def by_system_layer(summary: Summary, basis: Basis, of_steps: Basis) -> LayerBars | None:
    """Regroup the causes by layer, over the devices' windows or else over the steps' time.

    `basis` is that of the devices, and `of_steps` that of the steps' time.
    """
    if whole := summary.timeline:
        device_time = whole.steady or whole
        exposed_ns = device_time.exposed_communication_ns
        times = device_time.idle_by_cause + Counter(
            kernels=device_time.busy_ns - exposed_ns, communication=exposed_ns
        )
        window = units.duration(basis.of(device_time.window_ns))
        what = "from a device's first kernel to its last"
        what = "of a device's loop, without set-up" if whole.steady else what
        return LayerBars(
            f"The time {what}: {window} {basis.unit}".rstrip() + ".", basis, _by_layer(times)
        )
    forensics = summary.forensics
    if not forensics or forensics.waiting_ns is None or not forensics.step_ns:
        return None
    # Threads can lose time in parallel, so each amount is capped at what is left of the steps'
    # time.
    times, left_ns = Counter(), forensics.step_ns
    losses = [(loss.cause, loss.delay_ns) for loss in forensics.measured]
    for cause, time_ns in (*losses, ("waiting", forensics.waiting_ns), ("running", left_ns)):
        times[cause] = min(time_ns, left_ns)
        left_ns -= times[cause]
    open_for = f"{units.duration(of_steps.of(forensics.step_ns))} {of_steps.unit or 'in all'}"
    return LayerBars(f"The time for which a step was open: {open_for}.", of_steps, _by_layer(times))


def _by_layer(times: Counter[str]) -> list[LayerBar]:
    layer_of = {cause: label for label, (_, causes) in _LAYERS.items() for cause in causes}
    parts = []
    for label, (colour, _) in _LAYERS.items():
        own = [item for item in times.most_common() if layer_of.get(item[0], _SYSTEM) == label]
        if total_ns := sum(time_ns for _, time_ns in own):
            named = [_MEANINGS.get(cause, cause) for cause, ns in own if ns >= total_ns / 10]
            parts.append(LayerBar(label, total_ns, colour, "; ".join(named)))
    return parts


def coloured(times: Mapping[str, int] | None) -> list[LayerBar]:
    """Give each of some times, sorted largest first, a colour.

    Unknown and the smallest are grey.
    """
    colours = iter(PALETTE)
    return [
        LayerBar(name, time_ns, GREY if name == "unknown" else next(colours, GREY))
        for name, time_ns in (times or {}).items()
        if time_ns
    ]
