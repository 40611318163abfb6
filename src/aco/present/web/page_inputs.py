"""What several panels of a session's page, or a panel and the first screen, have in common."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from aco.analyze.fingerprints.groups import KernelGroup
from aco.analyze.fingerprints.labels import distinct_labels
from aco.analyze.kernels import kernel_groups
from aco.analyze.serving.results import SlowRequest
from aco.analyze.summary import Summary
from aco.analyze.time_lost.slowest import SlowStep
from aco.errors import AcoError
from aco.present.web import time_shares
from aco.present.web.basis import Basis, device_basis, span_basis, steps_basis
from aco.present.web.charts import GREY
from aco.present.web.drill_down import DrillDown, drill_down
from aco.present.web.flame import pack_flame
from aco.present.web.step_cards import AskedStep, StepCards
from aco.present.web.timeline import Look, pack_timeline
from aco.present.words import facts
from aco.store.bundle import Bundle
from aco.store.metadata import VERDICT_FILE

if TYPE_CHECKING:
    from aco.present.web.diff import Diff


class PageInputs:
    def __init__(self, bundle: Bundle, summary: Summary, asked: AskedStep | None = None) -> None:
        self.bundle, self.summary, self.asked = bundle, summary, asked
        self.has_cases = summary.sweep is not None and len(summary.sweep.cases) > 1
        self.span_basis = span_basis(bundle)
        self.basis = device_basis(bundle, summary, self.span_basis)
        self.groups = kernel_groups(bundle) if summary.kernels.count else []
        self.families = time_shares.coloured(summary.kernels.by_family)
        self.short_names = _labels(summary, self.groups)
        colours = {bar.label: bar.colour for bar in self.families}
        self.looks: dict[str, Look] = {
            name: (self.short_names[name], colours.get(group.fingerprint.family, GREY))
            for group in self.groups
            for name in group.names
        }
        summaries = [asked.summary, summary] if asked else [summary]
        focus = [interval for own in summaries for interval in _slow_intervals(own)]
        # The steps that the page names.
        self.listed = [step_id for own in summaries for step_id in _listed_steps(own)]
        self.listed += [asked.step_id] if asked else []
        self.flame = pack_flame(bundle, self.listed) if summary.code else None
        sampled = self.flame.step_ids if self.flame else set()
        self.timeline = pack_timeline(
            bundle, self.looks, focus, linked=self.listed, sampled=sampled
        )
        # Time zero of the timeline and of every chart.
        self.origin_ns = self.timeline.origin_ns if self.timeline else _first_ns(bundle)
        self.cards = StepCards(bundle, self.origin_ns, sampled)
        self.caveats = facts.caveats(summary)
        try:
            self.diff = _saved_diff(bundle)
        except AcoError as error:
            self.diff = None
            self.caveats.insert(0, f"no diff is shown: {error.message}. {error.fix}")

    def has_panel(self, panel_id: str) -> bool:
        """Whether a link can lead to the flame graph, "code", or to the tree, "layers"."""
        return bool({"code": self.flame, "layers": self.tree}[panel_id])

    @cached_property
    def tree(self) -> DrillDown | None:
        found = self.summary.attribution
        return drill_down(found, self.short_names, self.basis) if found else None

    @cached_property
    def by_layer(self) -> time_shares.LayerBars | None:
        of_steps = steps_basis(self.bundle, self.summary)
        return time_shares.by_system_layer(self.summary, self.basis, of_steps)

    def basis_of_case(self, name: str | None) -> Basis:
        """That of the times of one case of a sweep."""
        graphs = self.summary.attribution.graphs if self.summary.attribution else []
        count = {own.name: own.inferences for own in graphs}.get(name or "") or 1
        return Basis(count, count)

    @property
    def advice_basis(self) -> Basis:
        """That of the time which the bottleneck's savings are a part of."""
        if self.has_cases:
            return self.basis_of_case(self.summary.steps.name)
        if self.summary.timeline:
            # They are already those of one device.
            return replace(self.basis, divisor=self.basis.steps or 1)
        return self.by_layer.basis if self.by_layer else self.basis


def _saved_diff(bundle: Bundle) -> "Diff | None":
    if (document := bundle.document(VERDICT_FILE)) is None:
        return None
    # Imported late because it loads pydantic, and most sessions have no saved verdict.
    from aco.govern.regression.saved_verdict import saved_verdict
    from aco.present.web.diff import diff_view

    return diff_view(saved_verdict(document))


def _labels(summary: Summary, groups: list[KernelGroup]) -> dict[str, str]:
    """A label of its own for each kernel. A fused node's says what it is made of."""
    graphs = summary.attribution.graphs if summary.attribution else []
    of_nodes = {node.name: node.label for graph in graphs for node in graph.fused_nodes}
    return distinct_labels(name for group in groups for name in group.names) | of_nodes


def _slow_steps(summary: Summary) -> list[SlowStep | SlowRequest]:
    return [
        *filter(None, [summary.incident.slow_step if summary.incident else None]),
        *(summary.forensics.slowest_steps if summary.forensics else []),
        *(summary.serving.slowest_requests if summary.serving else []),
    ]


def _slow_intervals(summary: Summary) -> list[tuple[int, int]]:
    """The start and end of each slow step. The timeline keeps their detail."""
    return [(own.start_ns, own.start_ns + own.duration_ns) for own in _slow_steps(summary)]


def _listed_steps(summary: Summary) -> list[int]:
    steps = _slow_steps(summary)
    holders = [place for own in steps if isinstance(own, SlowStep) for place in own.code[:1]]
    ids = [own.step_id for own in steps] + [own.step_id for own in holders]
    ids += [own.step_id for own in summary.steps.open]
    return [own for own in ids if own is not None]


def _first_ns(bundle: Bundle) -> int:
    """Time zero for the charts of a session that has no timeline."""
    tables = (
        bundle.table(name, ["start_ns"]) for name in ("rollups", "system_events", "gpu_events")
    )
    firsts = {pc.min(table["start_ns"]).as_py() for table in tables}
    return bundle.metadata.start_ns or min(firsts - {None}, default=0)
