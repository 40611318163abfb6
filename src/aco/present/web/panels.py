"""The panels of a session's page, below its first screen, and what each one's template needs."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import pyarrow.compute as pc

from aco.analyze.step_rows import read_step_rows
from aco.analyze.telemetry import sampled_gpus
from aco.lab.noise import describe
from aco.present.web import environment, findings, plots, time_shares
from aco.present.web.basis import for_each_step
from aco.present.web.charts import Chart
from aco.present.web.node_counts import node_counts
from aco.present.web.page_inputs import PageInputs
from aco.present.web.roofline import roofline_chart
from aco.present.web.serving import STAGES, load_charts, pack_waterfall, parts_of
from aco.present.words import (
    attribution,
    bottleneck,
    code,
    counters,
    frames,
    gpu_findings,
    gpu_time,
    phases,
    roofline,
    serving,
    sweep,
    time_lost,
)

_PLOTTED_STEP_NAMES = 6


@dataclass(frozen=True)
class Content:
    # For the panel's template, which also gets what report.py gives to all.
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
    # It would add the cases of a sweep together, which the panel of cases shows apart instead.
    mixes_cases: bool = False


def _diff(inputs: PageInputs) -> Content | None:
    if (diff := inputs.diff) is None:
        return None
    return Content({"diff": diff}, _by_title([diff.chart]))


def _time(inputs: PageInputs) -> Content | None:
    summary = inputs.summary
    by_layer, metrics = inputs.by_layer, findings.metric_tiles(summary)
    if not (by_layer or inputs.families or metrics or len(summary.bottleneck.advice) > 3):
        return None
    return Content(
        {
            "by_layer": by_layer,
            "families": inputs.families,
            "libraries": time_shares.coloured(summary.kernels.by_library),
            "metrics": metrics,
            "device_rows": summary.timeline
            and bottleneck.device_rows(for_each_step(summary.timeline, inputs.basis.steps)),
            "advice_basis": inputs.advice_basis,
            "gain_of": findings.gain_of,
        }
    )


def _timeline(inputs: PageInputs) -> Content | None:
    if not inputs.timeline:
        return None
    return Content({"timeline": inputs.timeline, "families": inputs.families})


def _code(inputs: PageInputs) -> Content | None:
    return Content({"flame": inputs.flame}) if inputs.flame else None


def _open_steps(inputs: PageInputs) -> Content | None:
    return Content({"code": code, "frames": frames}) if inputs.summary.steps.open else None


def _serving(inputs: PageInputs) -> Content | None:
    if not (found := inputs.summary.serving):
        return None
    bundle, origin_ns = inputs.bundle, inputs.origin_ns
    charts = load_charts(bundle, origin_ns) if found.load else []
    variables = {"waterfall": pack_waterfall(bundle, origin_ns, inputs.listed), "stages": STAGES}
    words = {"serving": serving, "phases": phases, "parts_of": parts_of}
    return Content({**variables, **words, "load_charts": charts}, _by_title(charts))


def _layers(inputs: PageInputs) -> Content | None:
    return Content({"drill_down": inputs.tree, "attribution": attribution}) if inputs.tree else None


def _roofline(inputs: PageInputs) -> Content | None:
    found, measured = inputs.summary.roofline, inputs.summary.kernel_counters
    if not (measured or (found and (found.operators or found.models))):
        return None
    chart = roofline_chart(found, measured, inputs.basis)
    variables = {"roofline_chart": chart, "roofline": roofline, "counters": counters}
    return Content(variables, _by_title([chart]))


def _graph(inputs: PageInputs) -> Content | None:
    found = inputs.summary.attribution
    return (
        Content({"attribution": attribution, "node_counts": node_counts})
        if found and found.graphs
        else None
    )


def _kernels(inputs: PageInputs) -> Content | None:
    is_import_without_kernels = inputs.summary.sources and inputs.summary.kernels.count == 0
    if not (inputs.groups or is_import_without_kernels):
        return None
    return Content({"groups": inputs.groups, "looks": inputs.looks})


def _latency(inputs: PageInputs) -> Content | None:
    bundle, origin_ns, by_name = inputs.bundle, inputs.origin_ns, inputs.summary.steps.by_name
    steps, rollups = read_step_rows(bundle), bundle.table("rollups")
    incident = bundle.metadata.incident
    mark_ns = incident.time_ns - origin_ns if incident else None
    charts = {}
    for name, figures in list(by_name.items())[:_PLOTTED_STEP_NAMES]:
        rows, rolled = steps.named(name), rollups.filter(pc.equal(rollups["name"], name))
        # The daemon keeps the rows of only some steps, but its roll-ups count them all.
        if rolled.num_rows and len(rows) < figures.count:
            charts[name] = plots.rollup_plots(rolled, origin_ns, mark_ns)
        elif len(rows) > 1:
            lengths = steps.lengths[rows]
            over_time = plots.latency_over_time(steps.starts[rows], lengths, origin_ns, mark_ns)
            charts[name] = [over_time, plots.latency_distribution(lengths)]
    if not (charts or len(by_name) > 1):
        return None
    files = {f"{one.title} {n}": one for n, pair in enumerate(charts.values()) for one in pair}
    return Content({"latency_charts": charts, "gpu_time": gpu_time}, files)


def _time_lost(inputs: PageInputs) -> Content | None:
    if not inputs.summary.forensics:
        return None
    return Content({"time_lost": time_lost})


def _sweep(inputs: PageInputs) -> Content | None:
    if not (found := inputs.summary.sweep):
        return None
    bases = [inputs.basis_of_case(own.name) for own in found.cases]
    charts = [
        roofline_chart(own.roofline, None, basis)
        for own, basis in zip(found.cases, bases, strict=True)
    ]
    cases = list(zip(found.cases, bases, charts, strict=True))
    variables = {"words": sweep, "cases": cases, "gain_of": findings.gain_of}
    variables["device_rows"] = lambda found, basis: bottleneck.device_rows(
        for_each_step(found, basis.steps)
    )
    return Content(variables, {f"roofline {n}": own for n, own in enumerate(charts) if own})


def _calls(inputs: PageInputs) -> Content | None:
    tables = inputs.summary.spans, inputs.summary.copies, inputs.summary.runtime_calls
    if not any(totals and totals.top for totals in tables):
        return None
    return Content({"span_basis": inputs.span_basis})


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
    Panel("open-steps", "Open steps", _open_steps, ("steps", "code")),
    Panel("diff", "Diff", _diff),
    Panel("sweep", "Cases", _sweep, ("sweep",)),
    Panel("serving", "Serving", _serving, ("serving",)),
    Panel(
        "time", "Time", _time, ("bottleneck", "metrics", "timeline", "time_lost"), mixes_cases=True
    ),
    Panel("timeline", "Timeline", _timeline),
    Panel("layers", "Layers", _layers, ("attribution",)),
    Panel("roofline", "Roofline", _roofline, ("roofline", "kernel_counters"), mixes_cases=True),
    Panel("graph", "Partitions", _graph, ("attribution",)),
    Panel("kernels", "Kernels", _kernels, ("kernels",), mixes_cases=True),
    Panel("latency", "Latency", _latency, ("steps",)),
    Panel("time-lost", "Slow steps", _time_lost, ("forensics",)),
    Panel("code", "Code", _code, ("code",)),
    Panel("calls", "Calls", _calls, ("spans", "copies", "runtime_calls"), mixes_cases=True),
    Panel("telemetry", "Telemetry", _telemetry, ("gpus", "gpu_errors", "system")),
    Panel("lab", "Conditions", _lab),
    Panel("environment", "Environment", _environment),
    Panel("missing", "Missing", _missing),
]


def _by_title(charts: Iterable[Chart | None], prefix: str = "") -> dict[str, Chart]:
    return {prefix + chart.title: chart for chart in charts if chart}
