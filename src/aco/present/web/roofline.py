"""The roofline chart: each operator's rate against its intensity, under the device's ceilings."""

from typing import Literal, TypeVar

import numpy as np

from aco.analyze.counters.kernels import Counters, KernelCounters
from aco.analyze.twin.ceilings import Ceilings
from aco.analyze.twin.roofline import OperatorRoofline, Roofline
from aco.present.web.basis import Basis
from aco.present.web.charts import BLUE, GREEN, GREY, ORANGE, PURPLE, RED, Axis, Chart, Curve
from aco.present.words import units
from aco.present.words.roofline import operator_row

_LIMITS = {
    "compute": ("limited by arithmetic", BLUE),
    "memory": ("limited by memory", ORANGE),
    "cache": ("served from cache", GREEN),
    "": ("an operator", GREY),
}
_ROOF_COLOURS = (GREY, PURPLE)
# A tiny operator lies far below the roof, and would squeeze all the others together.
_LEAST_SHARE = 0.001
_Point = TypeVar("_Point", OperatorRoofline, KernelCounters)


def roofline_chart(
    roofline: Roofline | None, counters: Counters | None, basis: Basis
) -> Chart | None:
    """Plot the operators and the measured kernels that do arithmetic. None if there are none."""
    placed = _placed(roofline.operators if roofline else [])
    measured = _placed(counters.kernels if counters else [])
    if not (placed or measured):
        return None
    ceilings = (roofline and roofline.ceilings) or (counters.ceilings if counters else None)
    curves = _roofs(ceilings, [*placed, *measured]) if ceilings else []
    if measured:
        notes = [_measured_note(own) for own in measured]
        whole_ns = sum(own.total_ns or 0 for own in measured)
        curves.append(_dots("a kernel, measured by counters", RED, measured, whole_ns, notes))
    for limit, (label, colour) in _LIMITS.items():
        if own := [operator for operator in placed if operator_row(operator)["limit"] == limit]:
            notes = [_note(one, basis) for one in own]
            curves.append(_dots(label, colour, own, roofline.total_ns if roofline else 0, notes))
    x_axis, y_axis = Axis("FLOPs for each byte moved", log=True), Axis("FLOP/s", log=True)
    return Chart("Roofline", x_axis, y_axis, curves, height=260)


def _placed(points: list[_Point]) -> list[_Point]:
    points = [own for own in points if own.flops_per_byte and own.flops_per_s]
    least_ns = _LEAST_SHARE * sum(own.total_ns or 0 for own in points)
    return [own for own in points if (own.total_ns or 0) >= least_ns]


def _dots(label: str, colour: str, points: list[_Point], whole_ns: int, notes: list[str]) -> Curve:
    x, y = np.array([(own.flops_per_byte, own.flops_per_s) for own in points], float).T
    radii = [3 + 12 * ((own.total_ns or 0) / (whole_ns or 1)) ** 0.5 for own in points]
    return Curve(label, x, y, "dots", colour, notes, radii)


def _measured_note(kernel: KernelCounters) -> str:
    rates = units.rate(kernel.flops_per_s or 0, "FLOP"), units.rate(kernel.bytes_per_s or 0, "B")
    return f"{kernel.label}, measured: {', '.join(rates)}"


def _roofs(ceilings: Ceilings, placed: list[OperatorRoofline | KernelCounters]) -> list[Curve]:
    used = dict.fromkeys(own.precision for own in placed)
    peaks = {name: ceilings.flops[name].per_s for name in used if name and name in ceilings.flops}
    bandwidth = ceilings.bandwidth.per_s
    reach = [own.flops_per_byte or 1 for own in placed] + [
        peak / bandwidth for peak in peaks.values()
    ]
    roofs = []
    for number, (name, peak) in enumerate(peaks.items()):
        x = np.array([min(reach) / 2, peak / bandwidth, max(reach) * 3])
        colour = _ROOF_COLOURS[number % len(_ROOF_COLOURS)]
        kind: Literal["line", "dashes"] = "line" if number < len(_ROOF_COLOURS) else "dashes"
        roofs.append(Curve(f"{name} ceiling", x, np.minimum(x * bandwidth, peak), kind, colour))
    return roofs


def _note(operator: OperatorRoofline, basis: Basis) -> str:
    name = operator_row(operator)["operator"][:120]
    rate = units.rate(operator.flops_per_s or 0, "FLOP")
    time = f"{units.duration(basis.of(operator.total_ns))} {basis.unit or 'in all'}"
    return f"{name}, {operator.precision}: {rate}, {time}"
