"""The panels of a session's page, below its first screen, and what each one's template needs."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import pyarrow.compute as pc

from aco.analyze import latency
from aco.analyze.fingerprints.groups import KernelGroup
from aco.analyze.kernels import kernel_groups
from aco.analyze.summary import Summary
from aco.analyze.telemetry import sampled_gpus
from aco.arrays.columns import durations_ns
from aco.errors import AcoError
from aco.lab.noise import describe
from aco.present.web import environment, findings, plots, time_shares
from aco.present.web.charts import GREY, Chart
from aco.present.web.drill_down import drill_down
from aco.present.web.roofline import roofline_chart
from aco.present.web.timeline import Look, pack_timeline
from aco.present.words import (
    attribution,
    bottleneck,
    facts,
    gpu_findings,
    gpu_time,
    roofline,
    time_lost,
)
from aco.store.bundle import Bundle
from aco.store.metadata import VERDICT_FILE

if TYPE_CHECKING:
    from aco.present.web.diff import Diff

_PLOTTED_STEP_NAMES = 6
# A longer kernel name is replaced by its fingerprint's short name.
_LONGEST_KERNEL_NAME = 60


class PageInputs:
    """What several panels, or a panel and the first screen, have in common."""

    def __init__(self, bundle: Bundle, summary: Summary) -> None:
        self.bundle, self.summary = bundle, summary
        self.groups = kernel_groups(bundle) if summary.kernels.count else []
        self.families = time_shares.coloured(summary.kernels.by_family)
        self.looks = _looks(self.groups, {bar.label: bar.colour for bar in self.families})
        self.short_names = {name: short_name for name, (short_name, _) in self.looks.items()}
        self.timeline = pack_timeline(bundle, self.looks, _slow_step_times(summary))
        # Time zero of the timeline and of every chart.
        self.origin_ns = self.timeline.origin_ns if self.timeline else _first_ns(bundle)
        self.caveats = facts.caveats(summary)
        try:
            self.diff = _saved_diff(bundle)
        except AcoError as error:
            self.diff = None
            self.caveats.insert(0, f"no diff is shown: {error.message}. {error.fix}")


@dataclass(frozen=True)
class Content:
    # For the panel's template, which also gets `summary`, `metadata` and `facts`.
    variables: dict[str, Any] = field(default_factory=dict)
    # The charts to save as files too, by the title that each file is named after.
    charts: dict[str, Chart] = field(default_factory=dict)


@dataclass(frozen=True)
class Panel:
    # Its anchor in the page, and the name of its template in templates/session/.
    id: str
    # Its name in the table of contents.
    label: str
    # Returns None if the session has nothing for this panel.
    prepare: Callable[[PageInputs], Content | None]
    # The sections of the summary that it shows.
    shows: tuple[str, ...] = ()


def _diff(inputs: PageInputs) -> Content | None:
    if (diff := inputs.diff) is None:
        return None
    return Content({"diff": diff}, _by_title([diff.chart]))


def _time(inputs: PageInputs) -> Content | None:
    summary = inputs.summary
    by_layer, metrics = time_shares.by_system_layer(summary), findings.metric_tiles(summary)
    if not (by_layer or inputs.families or metrics):
        return None
    return Content(
        {
            "by_layer": by_layer,
            "families": inputs.families,
            "libraries": time_shares.coloured(summary.kernels.by_library),
            "metrics": metrics,
            "bottleneck": bottleneck,
        }
    )


def _timeline(inputs: PageInputs) -> Content | None:
    if not inputs.timeline:
        return None
    return Content({"timeline": inputs.timeline, "families": inputs.families})


def _layers(inputs: PageInputs) -> Content | None:
    found = inputs.summary.attribution
    if not (found and (tree := drill_down(found, inputs.short_names))):
        return None
    return Content({"drill_down": tree, "attribution": attribution})


def _roofline(inputs: PageInputs) -> Content | None:
    found = inputs.summary.roofline
    if not (found and (found.operators or found.models)):
        return None
    chart = roofline_chart(found)
    return Content({"roofline_chart": chart, "roofline": roofline}, _by_title([chart]))


def _graph(inputs: PageInputs) -> Content | None:
    found = inputs.summary.attribution
    return Content({"attribution": attribution}) if found and found.graphs else None


def _kernels(inputs: PageInputs) -> Content | None:
    is_import_without_kernels = inputs.summary.sources and inputs.summary.kernels.count == 0
    if not (inputs.groups or is_import_without_kernels):
        return None
    return Content({"groups": inputs.groups, "looks": inputs.looks})


def _latency(inputs: PageInputs) -> Content | None:
    bundle, origin_ns, by_name = inputs.bundle, inputs.origin_ns, inputs.summary.steps.by_name
    steps, rollups = bundle.table("steps", latency.COLUMNS), bundle.table("rollups")
    incident = bundle.metadata.incident
    mark_ns = incident.time_ns - origin_ns if incident else None
    charts, timed = {}, latency.timed_steps_by_name(steps)
    for name, figures in list(by_name.items())[:_PLOTTED_STEP_NAMES]:
        rows, rolled = timed.get(name, steps[:0]), rollups.filter(pc.equal(rollups["name"], name))
        # The daemon keeps the rows of only some steps, but its roll-ups count them all.
        if rolled.num_rows and rows.num_rows < figures.count:
            charts[name] = plots.rollup_plots(rolled, origin_ns, mark_ns)
        elif rows.num_rows > 1:
            over_time = plots.latency_over_time(rows, origin_ns, mark_ns)
            charts[name] = [over_time, plots.latency_distribution(durations_ns(rows))]
    if not (charts or len(by_name) > 1):
        return None
    files = {f"{one.title} {n}": one for n, pair in enumerate(charts.values()) for one in pair}
    return Content({"latency_charts": charts, "gpu_time": gpu_time}, files)


def _time_lost(inputs: PageInputs) -> Content | None:
    if not inputs.summary.forensics:
        return None
    return Content({"origin_ns": inputs.origin_ns, "time_lost": time_lost})


def _calls(inputs: PageInputs) -> Content | None:
    tables = inputs.summary.spans, inputs.summary.copies, inputs.summary.runtime_calls
    return Content() if any(totals and totals.top for totals in tables) else None


def _telemetry(inputs: PageInputs) -> Content | None:
    bundle, summary, origin_ns = inputs.bundle, inputs.summary, inputs.origin_ns
    if not (summary.gpus or summary.gpu_errors or summary.system.samples):
        return None
    devices = bundle.table("devices")
    gpus = sampled_gpus(bundle.table("gpu_events"), devices)
    counters = sampled_gpus(bundle.table("gpu_activity"), devices)
    of_system = plots.system_plots(bundle.table("system_events"), origin_ns)
    of_gpus = plots.gpu_plots(gpus, origin_ns)
    of_counters = plots.activity_plots(gpus, counters, origin_ns)
    return Content(
        {
            "system_charts": of_system,
            "gpu_charts": of_gpus,
            "activity_charts": of_counters,
            "origin_ns": origin_ns,
            "most_gpus": plots.MOST_GPUS,
            "gpu_findings": gpu_findings,
        },
        _by_title(of_system) | _by_title([*of_gpus, *of_counters], prefix="gpu "),
    )


def _lab(inputs: PageInputs) -> Content | None:
    metadata = inputs.bundle.metadata
    return Content({"describe_noise": describe}) if metadata.lab or metadata.repeat else None


def _environment(inputs: PageInputs) -> Content | None:
    if not (described := environment.describe(inputs.bundle)):
        return None
    return Content({"environment": described, "packages": environment.packages(inputs.bundle)})


def _missing(inputs: PageInputs) -> Content | None:
    keys_by_reason = defaultdict(list)
    for key, reason in inputs.summary.completeness.missing.items():
        keys_by_reason[reason].append(key)
    if not (inputs.caveats or keys_by_reason):
        return None
    return Content({"caveats": inputs.caveats, "unknowns": keys_by_reason})


# In the order of the page.
PANELS = [
    Panel("diff", "Diff", _diff),
    Panel("time", "Time", _time, ("bottleneck", "metrics", "timeline", "time_lost")),
    Panel("timeline", "Timeline", _timeline),
    Panel("layers", "Layers", _layers, ("attribution",)),
    Panel("roofline", "Roofline", _roofline, ("roofline", "kernel_counters")),
    Panel("graph", "Partitions", _graph, ("attribution",)),
    Panel("kernels", "Kernels", _kernels, ("kernels",)),
    Panel(
        "latency",
        "Latency",
        _latency,
        (
            "steps",
            "serving",
        ),
    ),
    Panel("time-lost", "Slow steps", _time_lost, ("forensics", "code", "memory")),
    Panel("calls", "Calls", _calls, ("spans", "copies", "runtime_calls")),
    Panel("telemetry", "Telemetry", _telemetry, ("gpus", "gpu_errors", "system")),
    Panel("lab", "Conditions", _lab),
    Panel("environment", "Environment", _environment),
    Panel("missing", "Missing", _missing),
]


def _by_title(charts: Iterable[Chart | None], prefix: str = "") -> dict[str, Chart]:
    return {prefix + chart.title: chart for chart in charts if chart}


def _saved_diff(bundle: Bundle) -> "Diff | None":
    if (document := bundle.document(VERDICT_FILE)) is None:
        return None
    # Imported late because it loads pydantic, and most sessions have no saved verdict.
    from aco.govern.regression.saved_verdict import saved_verdict
    from aco.present.web.diff import diff_view

    return diff_view(saved_verdict(document))


def _looks(groups: list[KernelGroup], colours: dict[str, str]) -> dict[str, Look]:
    """The name and colour with which to draw each kernel."""
    return {
        name: (
            name if len(name) <= _LONGEST_KERNEL_NAME else group.fingerprint.short_name,
            colours.get(group.fingerprint.family, GREY),
        )
        for group in groups
        for name in group.names
    }


def _slow_step_times(summary: Summary) -> list[tuple[int, int]]:
    """The start and end of each slow step. The timeline keeps their detail."""
    steps = summary.forensics.slowest_steps if summary.forensics else []
    if summary.incident and summary.incident.slow_step:
        steps = [summary.incident.slow_step, *steps]
    return [(step.start_ns, step.start_ns + step.duration_ns) for step in steps]


def _first_ns(bundle: Bundle) -> int:
    """Time zero for the charts of a session that has no timeline."""
    tables = (
        bundle.table(name, ["start_ns"]) for name in ("rollups", "system_events", "gpu_events")
    )
    firsts = {pc.min(table["start_ns"]).as_py() for table in tables}
    return bundle.metadata.start_ns or min(firsts - {None}, default=0)
