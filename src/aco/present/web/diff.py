"""The diff view, of the report and of the dashboard."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from aco.govern.regression.breakdown.parts import WORK
from aco.govern.regression.root_cause.causes import REMAINDER, RootCause
from aco.govern.regression.verdict import Verdict
from aco.present.web.charts import BLUE, ORANGE, Axis, Chart, Curve, Guide
from aco.present.web.findings import Headline, Tile
from aco.present.web.rendering import function_address, layer_address
from aco.present.words import frames, units
from aco.present.words import verdict as words

_TONES = {"regression": "bad", "improvement": "good", "pass": "good", "inconclusive": "warn"}
# The subject of each of these lists its parts, largest first.
_SHARED_CAUSES = ("changed_shapes", "cpu_fallback", "lost_fusion", "new_fusion")
# Where an input changed, that is the subject, and the evidence lists the parts after these words.
_MOST_IN = "most in "


@dataclass(frozen=True)
class Diff:
    verdict: Verdict
    finding: Headline
    figures: list[Tile]
    chart: Chart
    # The causes add up to the change.
    causes: list[RootCause]
    # For the template.
    words = words
    tones = _TONES

    def links_within(self, has_panel: Callable[[str], bool]) -> dict[str, str]:
        """Addresses in the new side's report, of the first function and layer that grew."""
        if self.verdict.verdict == "pass":
            return {}
        links = {}
        for own in self.verdict.code[:1] if has_panel("code") else ():
            links[f"Show {units.shortened(own.function, 60)} in the flame graph"] = (
                function_address(own.function)
            )
        grown = (self.address_of(own) for own in self.causes if own.ns * self.verdict.delta_ns > 0)
        if has_panel("layers") and (address := next(filter(None, grown), None)):
            links["Show what changed among the layers"] = address
        return links

    @staticmethod
    def address_of(cause: RootCause) -> str | None:
        """The address that finds a cause in the tree of layers, if it is work that the tree has."""
        if cause.cause in _SHARED_CAUSES:
            lists = (line for line in cause.evidence if line.startswith(_MOST_IN))
            parts = next(lists, cause.subject).removeprefix(_MOST_IN)
            return layer_address(parts.partition(", ")[0])
        kind, _, change = cause.cause.partition("_")
        if kind not in WORK or change == "gone":
            return None
        return layer_address(cause.subject.partition(", ")[0] if kind == "node" else cause.subject)


def diff_view(verdict: Verdict) -> Diff:
    bounds = f"95%: {words.interval(verdict)}" if verdict.delta_pct_interval else "too few runs"
    figures: list[Tile] = [
        ("Baseline", units.duration(verdict.base_ns), None),
        ("New", units.duration(verdict.new_ns), None),
        ("Change", words.percent(verdict.delta_pct), bounds),
    ]
    if verdict.verdict != "inconclusive":
        figures.append(("Confidence", f"{min(verdict.confidence, 0.999):.1%}", None))
    causes = _causes(verdict)
    return Diff(verdict, _finding(verdict, causes), figures, _runs(verdict), causes)


def _causes(verdict: Verdict) -> list[RootCause]:
    """The causes by size, whether up or down. Empty if the step has no breakdown."""
    causes = verdict.causes if any(own.cause != REMAINDER for own in verdict.causes) else []
    return sorted(causes, key=lambda cause: -abs(cause.ns))


def _finding(verdict: Verdict, causes: list[RootCause]) -> Headline:
    change = f"{abs(verdict.delta_pct):,.1f}% {'slower' if verdict.delta_pct > 0 else 'faster'}"
    headline = {
        "pass": f"No slowdown over {verdict.tolerance_pct:g}% against the baseline",
        "inconclusive": f"It measures {change}, but that is not certain",
    }.get(verdict.verdict, f"{change} than the baseline")
    base, new = units.duration(verdict.base_ns), units.duration(verdict.new_ns)
    detail = f"The steps' {words.judged(verdict)} went from {base} to {new}. {verdict.reason}"
    first = next((cause for cause in causes if cause.ns * verdict.delta_ns > 0), None)
    if first and first.cause != REMAINDER and verdict.verdict != "pass":
        what = f"{words.cause_label(first.cause)}, {(first.short_name or first.subject)[:80]}"
        detail += f" The largest part is {words.signed(first.ns)}: {what}."
    if verdict.code and verdict.verdict != "pass":
        detail += (
            f" {frames.frame(verdict.code[0])} grew by {units.duration(verdict.code[0].ns)} a step."
        )
    detail = f"{detail} {words.device_split(verdict)}".rstrip()
    label = verdict.verdict.capitalize() + f", {verdict.severity} severity" * verdict.regression
    return Headline(label, _TONES[verdict.verdict], headline, detail)


def _runs(verdict: Verdict) -> Chart:
    scale, unit = units.unit_for(verdict.base_ns, units.TIME_UNITS)
    sides = (
        ("baseline", verdict.base.runs_ns, verdict.base_ns, BLUE),
        ("new", verdict.new.runs_ns, verdict.new_ns, ORANGE),
    )
    curves, guides = [], []
    for place, (label, runs_ns, typical_ns, colour) in enumerate(sides):
        x = place + np.linspace(-0.35, 0.35, len(runs_ns) + 2)[1:-1]
        notes = [f"run {number}: {units.duration(ns)}" for number, ns in enumerate(runs_ns, 1)]
        y = np.array(runs_ns) / scale
        curves.append(Curve("", x, y, "dots", colour, notes, [4.5] * len(notes)))
        guides.append(Guide(f"typical {label} run", y=typical_ns / scale, colour=colour))
    x_axis = Axis("", -0.5, 1.5, ticks={0: "baseline", 1: "new"})
    return Chart("Each run", x_axis, Axis(f"{words.judged(verdict)}, {unit}"), curves, guides, 140)
