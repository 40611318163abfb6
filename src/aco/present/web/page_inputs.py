"""What several panels of a session's page, or a panel and the first screen, have in common."""

from dataclasses import replace
from functools import cached_property
from typing import TYPE_CHECKING

import pyarrow.compute as pc

from aco.analyze.fingerprints.groups import KernelGroup
from aco.analyze.kernels import kernel_groups
from aco.analyze.summary import Summary
from aco.arrays.columns import in_phase
from aco.errors import AcoError
from aco.present.web import time_shares
from aco.present.web.basis import Basis, device_basis
from aco.present.web.charts import GREY
from aco.present.web.timeline import Look, pack_timeline
from aco.present.words import facts
from aco.present.words.kernel_labels import told_apart
from aco.store.bundle import Bundle
from aco.store.metadata import VERDICT_FILE

if TYPE_CHECKING:
    from aco.present.web.diff import Diff

# A longer kernel name is replaced by its fingerprint's short name.
_LONGEST_KERNEL_NAME = 60


class PageInputs:
    def __init__(self, bundle: Bundle, summary: Summary, step_id: int | None = None) -> None:
        """`step_id` is that of a step that the reader has asked for."""
        self.bundle, self.summary = bundle, summary
        self.basis = device_basis(bundle, summary)
        self.groups = kernel_groups(bundle) if summary.kernels.count else []
        self.families = time_shares.coloured(summary.kernels.by_family)
        # By fingerprint.
        self.group_labels = told_apart(
            {own.fingerprint.id: (own.fingerprint.short_name, own.names[0]) for own in self.groups}
        )
        colours = {bar.label: bar.colour for bar in self.families}
        self.looks = _looks(self.groups, self.group_labels, colours)
        self.short_names = {name: short_name for name, (short_name, _) in self.looks.items()}
        slow = summary.forensics.slowest_steps if summary.forensics else []
        if summary.incident and summary.incident.slow_step:
            slow = [summary.incident.slow_step, *slow]
        focus = [(step.start_ns, step.start_ns + step.duration_ns) for step in slow]
        linked = [own for own in (step_id, *(step.step_id for step in slow)) if own is not None]
        self.timeline = pack_timeline(bundle, self.looks, focus, linked=linked)
        # Time zero of the timeline and of every chart.
        self.origin_ns = self.timeline.origin_ns if self.timeline else _first_ns(bundle)
        self.caveats = facts.caveats(summary)
        try:
            self.diff = _saved_diff(bundle)
        except AcoError as error:
            self.diff = None
            self.caveats.insert(0, f"no diff is shown: {error.message}. {error.fix}")

    @cached_property
    def by_layer(self) -> time_shares.LayerBars | None:
        steps = in_phase(self.bundle.table("steps", ["phase"]), "timed").num_rows
        return time_shares.by_system_layer(self.summary, self.basis, steps)

    @property
    def advice_basis(self) -> Basis:
        """That of the time which the bottleneck's savings are a part of."""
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


def _looks(
    groups: list[KernelGroup], labels: dict[str, str], colours: dict[str, str]
) -> dict[str, Look]:
    """The label and colour with which to draw each kernel. No two have the same label."""
    members = {name: own.fingerprint for own in groups for name in own.names}
    own_labels = told_apart(
        {
            name: (name if len(name) <= _LONGEST_KERNEL_NAME else labels[own.id], name)
            for name, own in members.items()
        }
    )
    return {
        name: (own_labels[name], colours.get(own.family, GREY)) for name, own in members.items()
    }


def _first_ns(bundle: Bundle) -> int:
    """Time zero for the charts of a session that has no timeline."""
    tables = (
        bundle.table(name, ["start_ns"]) for name in ("rollups", "system_events", "gpu_events")
    )
    firsts = {pc.min(table["start_ns"]).as_py() for table in tables}
    return bundle.metadata.start_ns or min(firsts - {None}, default=0)
