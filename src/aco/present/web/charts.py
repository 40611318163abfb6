"""Charts as SVG, for a page or as a file of their own.

Text is placed in percent and marks are stretched, so a chart fits any width with its text at one
size. Its colours are mid-tones, which can be read on a light page and on a dark one.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from html import escape
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from aco.present.words.units import printable

BLUE, ORANGE, GREEN, PURPLE, RED, GREY = (
    "#4c82e6", "#e8912d", "#2aa889", "#9a73dc", "#de5a6d", "#8a93a3",
)  # fmt: skip
PALETTE = (BLUE, ORANGE, GREEN, PURPLE, RED, "#3aaed0", "#a8a238", "#d878bd")
HEIGHT = 170
_GRID = 2000
_FILE_WIDTH, _LEFT, _RIGHT, _CHARACTER = 760, 60, 24, 7


@dataclass(frozen=True)
class Axis:
    label: str
    # By default, those of the data.
    low: float | None = None
    high: float | None = None
    log: bool = False
    # By default, round numbers.
    ticks: dict[float, str] | None = None
    whole_numbers: bool = False


@dataclass(frozen=True)
class Curve:
    """A line, or a set of dots or bars.

    A NaN breaks a line. For steps and bars, `x` holds the edges, so it has one more value than `y`.
    A line or steps with `lows` and `highs` has a band between those.
    """

    label: str
    x: ArrayLike
    y: ArrayLike
    kind: Literal["line", "dashes", "dots", "steps", "bars"] = "line"
    colour: str = BLUE
    # For each dot: its tooltip, its radius and its link.
    notes: Sequence[str] = ()
    radii: Sequence[float] = ()
    links: Sequence[str] = ()
    lows: ArrayLike = ()
    highs: ArrayLike = ()


@dataclass(frozen=True)
class Guide:
    """A dashed line across the chart, at `x` or at `y`."""

    label: str
    x: float | None = None
    y: float | None = None
    colour: str = GREY


@dataclass(frozen=True)
class Chart:
    title: str
    x: Axis
    y: Axis
    curves: list[Curve]
    guides: list[Guide] = field(default_factory=list)
    height: int = HEIGHT

    @property
    def legend(self) -> dict[str, str]:
        marks: list[Curve | Guide] = [*self.curves, *self.guides]
        return {mark.label: mark.colour for mark in marks if mark.label}


class _Scale:
    """Maps an axis's values to shares of its length, and chooses its ticks."""

    def __init__(self, axis: Axis, parts: list[ArrayLike]) -> None:
        self._log = axis.log
        values = self._linear(np.concatenate([[], *(np.asarray(part, float) for part in parts)]))
        values = values[np.isfinite(values)]
        low, high = (values.min(), values.max()) if len(values) else (0.0, 1.0)
        low = low if axis.low is None else float(self._linear(axis.low))
        high = high if axis.high is None else float(self._linear(axis.high))
        margin = (high - low) * 0.04 if high > low else abs(low) * 0.05 or 1
        self._low = low - margin * (axis.low is None)
        self._high = max(high, low) + margin * (axis.high is None or high <= low)
        ticks = self._round_ticks(axis.whole_numbers) if axis.ticks is None else axis.ticks
        places = {float(self.share(value)): text for value, text in ticks.items()}
        self.ticks = {place: text for place, text in places.items() if -1e-9 <= place <= 1 + 1e-9}

    def _linear(self, values: ArrayLike) -> np.ndarray:
        numbers = np.asarray(values, float)
        return np.log10(np.where(numbers > 0, numbers, np.nan)) if self._log else numbers

    def share(self, values: ArrayLike) -> np.ndarray:
        return np.asarray((self._linear(values) - self._low) / (self._high - self._low))

    def _round_ticks(self, whole_numbers: bool) -> dict[float, str]:
        low, high = self._low, self._high
        if self._log and high - low >= 1:
            powers = range(math.floor(low), math.ceil(high) + 1, math.ceil((high - low) / 6))
            factors = (1, 3) if high - low < 2.5 else (1,)
            values = [factor * 10.0**power for power in powers for factor in factors]
        else:
            low, high = (10**low, 10**high) if self._log else (low, high)
            unit = 10.0 ** math.floor(math.log10((high - low) / 5))
            step = next(unit * n for n in (1, 2, 5, 10, 20) if (high - low) / (unit * n) <= 5.5)
            step = max(step, 1) if whole_numbers else step
            values = [n * step for n in range(math.floor(low / step), math.ceil(high / step) + 1)]
        return {value: _number(value) for value in values}


def _number(value: float) -> str:
    for size, suffix in ((1e12, "T"), (1e9, "G"), (1e6, "M")):
        if abs(value) >= size:
            return f"{value / size:,.6g}{suffix}"
    return f"{value / 1e3:.6g}k" if abs(value) >= 1e4 else f"{value:,.8g}"


def _text(text: str) -> str:
    return escape(printable(text))


def _path(curve: Curve, x: np.ndarray, y: np.ndarray) -> str:
    if curve.kind in ("steps", "bars"):
        x, y = np.repeat(x, 2)[1:-1], np.repeat(y, 2)
    known = np.isfinite(x) & np.isfinite(y)
    follows = np.append(False, known[:-1])[known] & (curve.kind != "dots")
    points = np.rint(np.stack([x[known], 1 - y[known]], axis=1) * _GRID).astype(int).tolist()
    if curve.kind == "bars":
        return f"M{points[0][0]} {_GRID}" + "".join(f"L{a} {b}" for a, b in points) + f"V{_GRID}z"
    # A line of no length still has its round cap, so a lone point can be seen.
    return "".join(
        f"L{a} {b}" if joined else f"M{a} {b}h0"
        for (a, b), joined in zip(points, follows.tolist(), strict=True)
    )


def _band(curve: Curve, x: np.ndarray, lows: np.ndarray, highs: np.ndarray) -> str:
    """The area between each point's lowest and highest value. A lone point is a vertical line."""
    if curve.kind == "steps":
        x, lows, highs = np.repeat(x, 2)[1:-1], np.repeat(lows, 2), np.repeat(highs, 2)
    known = np.flatnonzero(np.isfinite(x) & np.isfinite(lows) & np.isfinite(highs))
    outlines = []
    for run in np.split(known, np.flatnonzero(np.diff(known) > 1) + 1) if len(known) else ():
        points = np.stack(
            [np.append(x[run], x[run][::-1]), 1 - np.append(highs[run], lows[run][::-1])], 1
        )
        outlines.append(
            "M"
            + "L".join(f"{a} {b}" for a, b in np.rint(points * _GRID).astype(int).tolist())
            + "z"
        )
    paint = f'fill="{curve.colour}" fill-opacity=".22" stroke="{curve.colour}" stroke-opacity=".45"'
    return _stretched("".join(outlines), f'class="range" {paint}')


def _stretched(path: str, paint: str) -> str:
    return (
        f'<svg viewBox="0 0 {_GRID} {_GRID}" preserveAspectRatio="none" overflow="visible">'
        f'<path d="{path}" {paint} vector-effect="non-scaling-stroke"/></svg>'
    )


def _marks(curve: Curve, x: np.ndarray, y: np.ndarray) -> Iterator[str]:
    if curve.notes:
        for index in np.flatnonzero(np.isfinite(x) & np.isfinite(y)).tolist():
            dot = (
                f'<circle cx="{x[index]:.2%}" cy="{1 - y[index]:.2%}" fill="{curve.colour}" '
                f'r="{curve.radii[index] if curve.radii else 3:.1f}" fill-opacity=".75">'
                f"<title>{_text(curve.notes[index])}</title></circle>"
            )
            link = curve.links and _text(curve.links[index])
            yield f'<a href="{link}" tabindex="-1">{dot}</a>' if link else dot
        return
    if not np.isfinite(y).any():
        return
    line = f'fill="none" stroke="{curve.colour}" stroke-linecap="round" stroke-linejoin="round"'
    paint = {
        "bars": f'fill="{curve.colour}" fill-opacity=".8"',
        "dots": f'{line} stroke-width="{6 if len(y) < 100 else 3.5}" stroke-opacity=".75"',
        "dashes": f'{line} stroke-width="1.4" stroke-dasharray="5 5"',
    }.get(curve.kind, f'{line} stroke-width="1.7"')
    yield _stretched(_path(curve, x, y), paint)


def plot_area(chart: Chart) -> str:
    """The content of an `svg` element. Tick labels lie outside it, to its left and below."""
    guides_x = [guide.x for guide in chart.guides if guide.x is not None]
    guides_y = [guide.y for guide in chart.guides if guide.y is not None]
    x = _Scale(chart.x, [*(curve.x for curve in chart.curves), guides_x])
    heights = (part for curve in chart.curves for part in (curve.y, curve.lows, curve.highs))
    y = _Scale(chart.y, [*heights, guides_y])

    def across(share: float) -> str:
        return f'x2="100%" y1="{1 - share:.2%}" y2="{1 - share:.2%}"'

    parts = [f'<g stroke="{GREY}" stroke-opacity=".22">']
    parts += [f"<line {across(share)}/>" for share in (0, *y.ticks)]
    parts.append(f'</g><g class="ticks" fill="{GREY}" font-size="12" text-anchor="middle">')
    for share, text in y.ticks.items():
        parts.append(
            f'<text x="-8" y="{1 - share:.2%}" dy="4" text-anchor="end">{_text(text)}</text>'
        )
    for share, text in x.ticks.items():
        parts.append(f'<text x="{share:.2%}" y="100%" dy="18">{_text(text)}</text>')
    parts.append(f'<text x="50%" y="100%" dy="36">{_text(chart.x.label)}</text></g>')
    for curve in chart.curves:
        if np.any(np.less(curve.lows, curve.highs)):
            parts.append(_band(curve, x.share(curve.x), y.share(curve.lows), y.share(curve.highs)))
        parts += _marks(curve, x.share(curve.x), y.share(curve.y))
    for guide in chart.guides:
        if guide.x is not None:
            place = f'x1="{x.share(guide.x):.2%}" x2="{x.share(guide.x):.2%}" y2="100%"'
        else:
            place = across(float(y.share(guide.y or 0)))
        parts.append(
            f'<line {place} stroke="{guide.colour}" stroke-width="1.4" stroke-dasharray="4 3"/>'
        )
    return "".join(parts)


def as_file(*charts: Chart) -> str:
    """An SVG document with the charts one above another."""
    parts, top = [], 0
    for chart in charts:
        parts.append(
            f'<text x="12" y="{top + 22}" font-size="14"><tspan font-weight="600">'
            f"{_text(chart.title)}</tspan>  {_text(chart.y.label)}</text>"
        )
        left, top = 12, top + 42
        for label, colour in chart.legend.items():
            width = 28 + _CHARACTER * len(label)
            if left > 12 and left + width > _FILE_WIDTH:
                left, top = 12, top + 18
            parts.append(f'<circle cx="{left + 4}" cy="{top - 4}" r="4" fill="{colour}"/>')
            parts.append(f'<text x="{left + 13}" y="{top}">{_text(label)}</text>')
            left += width
        parts.append(
            f'<svg x="{_LEFT}" y="{top + 16}" width="{_FILE_WIDTH - _LEFT - _RIGHT}" '
            f'height="{chart.height}" overflow="visible">{plot_area(chart)}</svg>'
        )
        top += chart.height + 64
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{_FILE_WIDTH}" height="{top}" '
        f'viewBox="0 0 {_FILE_WIDTH} {top}" font-family="sans-serif" font-size="12" '
        f'fill="{GREY}">{"".join(parts)}</svg>\n'
    )
