"""A session's page. It is both the self-contained report and the dashboard's view of a session."""

import re
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from aco.analyze.sections import require_every_section
from aco.analyze.summary import Summary
from aco.present.web import findings
from aco.present.web.charts import as_file
from aco.present.web.page_inputs import PageInputs
from aco.present.web.panels import PANELS
from aco.present.web.rendering import render
from aco.present.words import facts, gpu_findings, units
from aco.store.bundle import Bundle

# The sections of the summary that only the title and the first screen show.
_SHOWN_AT_THE_TOP = ("devices", "incident")


@dataclass(frozen=True)
class Report:
    html: str
    # SVG documents, by file name.
    plots: dict[str, str]


def render_report(
    bundle: Bundle, summary: Summary, step_id: int | None = None, **frame: Any
) -> Report:
    """Render the page and its charts. `frame` is the menu and buttons that the dashboard adds.

    With `step_id`, the page starts with that step.
    """
    shown = (key for panel in PANELS for key in panel.shows)
    require_every_section("the report", [*_SHOWN_AT_THE_TOP, *shown])
    inputs = PageInputs(bundle, summary, step_id)
    common: dict[str, Any] = {"summary": summary, "metadata": bundle.metadata, "facts": facts}
    common["basis"] = inputs.basis
    panels = []
    plots: dict[str, str] = {}
    for panel in PANELS:
        if content := panel.prepare(inputs):
            template = f"session/{panel.id.replace('-', '_')}.html"
            panels.append((panel, Markup(render(template, **common, **content.variables))))
            plots |= {_file_name(name): as_file(chart) for name, chart in content.charts.items()}
    html = render(
        "session/page.html",
        headlines=_headlines(inputs),
        figures=findings.main_figures(summary, inputs.basis),
        tries=findings.best_tries(summary, inputs.short_names, inputs.advice_basis),
        caveats=inputs.caveats,
        panels=panels,
        **common,
        **frame,
    )
    return Report(html, plots)


def _headlines(inputs: PageInputs) -> list[findings.Headline]:
    summary = inputs.summary
    headlines = [findings.of_incident(summary.incident)] if summary.incident else []
    if errors := gpu_findings.errors_in_brief(summary.gpu_errors):
        text = "The GPU's driver reported errors"
        headlines.append(findings.Headline("GPU errors", "bad", text, units.sentence(errors)))
    if inputs.diff:
        headlines.append(inputs.diff.finding)
    return [*headlines, findings.of_bottleneck(summary)]


def _file_name(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-") + ".svg"
