"""A session's page. It is both the self-contained report and the dashboard's view of a session."""

import re
from dataclasses import dataclass
from typing import Any

from markupsafe import Markup

from aco.analyze.sections import require_every_section
from aco.analyze.summary import Summary
from aco.present.web import findings
from aco.present.web.charts import as_file
from aco.present.web.headlines import headlines
from aco.present.web.page_inputs import PageInputs
from aco.present.web.panels import PANELS
from aco.present.web.rendering import render
from aco.present.web.step_cards import AskedStep
from aco.present.words import facts
from aco.store.bundle import Bundle

# The sections of the summary that only the title and the first screen show.
_SHOWN_AT_THE_TOP = ("devices", "incident", "memory")


@dataclass(frozen=True)
class Report:
    html: str
    # SVG documents, by file name.
    plots: dict[str, str]


def render_report(
    bundle: Bundle, summary: Summary, asked: AskedStep | None = None, **frame: Any
) -> Report:
    """Render the page and its charts. `frame` is the menu and buttons that the dashboard adds.

    The page starts with the `asked` step, if there is one.
    """
    shown = (key for panel in PANELS for key in panel.shows)
    require_every_section("the report", [*_SHOWN_AT_THE_TOP, *shown])
    inputs = PageInputs(bundle, summary, asked)
    common: dict[str, Any] = {"summary": summary, "metadata": bundle.metadata, "facts": facts}
    common |= {"basis": inputs.basis, "cards": inputs.cards, "has_panel": inputs.has_panel}
    panels = []
    plots: dict[str, str] = {}
    for panel in PANELS:
        if not (panel.mixes_cases and inputs.has_cases) and (content := panel.prepare(inputs)):
            template = f"session/{panel.id.replace('-', '_')}.html"
            panels.append((panel, Markup(render(template, **common, **content.variables))))
            plots |= {_file_name(name): as_file(chart) for name, chart in content.charts.items()}
    html = render(
        "session/page.html",
        headlines=headlines(inputs),
        figures=findings.main_figures(summary, inputs.basis),
        tries=[]
        if inputs.has_cases
        else findings.best_tries(summary, inputs.short_names, inputs.advice_basis),
        caveats=inputs.caveats,
        panels=panels,
        **common,
        **frame,
    )
    return Report(html, plots)


def _file_name(title: str) -> str:
    return re.sub(r"[^a-z0-9]+", "-", title.lower()).strip("-") + ".svg"
