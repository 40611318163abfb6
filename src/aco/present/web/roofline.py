"""The roofline chart: each operator's rate against its intensity, under the device's ceilings."""

from typing import Literal

import numpy as np

from aco.analyze.twin.roofline import OperatorRoofline, Roofline
from aco.present.web.basis import Basis
from aco.present.web.charts import BLUE, GREEN, GREY, ORANGE, PURPLE, Axis, Chart, Curve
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


def roofline_chart(roofline: Roofline, basis: Basis) -> Chart | None:
    """Plot the operators that do arithmetic. None if there are none."""
    placed = [own for own in roofline.operators if own.flops_per_byte and own.flops_per_s]
    least_ns = _LEAST_SHARE * sum(own.total_ns for own in placed)
    placed = [own for own in placed if own.total_ns >= least_ns]
    if not placed:
        return None
    curves = _roofs(roofline, placed)
    for limit, (label, colour) in _LIMITS.items():
        if own := [operator for operator in placed if operator_row(operator)["limit"] == limit]:
            x, y = np.array([(one.flops_per_byte, one.flops_per_s) for one in own], float).T
            radii = [3 + 12 * (one.total_ns / (roofline.total_ns or 1)) ** 0.5 for one in own]
            curves.append(
                Curve(label, x, y, "dots", colour, [_note(one, basis) for one in own], radii)
            )
    x_axis, y_axis = Axis("FLOPs for each byte moved", log=True), Axis("FLOP/s", log=True)
    return Chart("Roofline", x_axis, y_axis, curves, height=260)


def _roofs(roofline: Roofline, placed: list[OperatorRoofline]) -> list[Curve]:
    if (ceilings := roofline.ceilings) is None:
        return []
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
