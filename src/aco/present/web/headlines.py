"""The findings that lead a session's first screen, the most urgent first."""

from dataclasses import replace

from aco.present.web import findings
from aco.present.web.findings import Headline
from aco.present.web.page_inputs import PageInputs
from aco.present.words import code, gpu_findings, sweep, units

_STUCK_PLACES, _GROWING_PROCESSES = 4, 3
# A slow step is on the first screen from this many times the usual, and this much longer.
_NOTABLE_RATIO, _NOTABLE_NS = 3, 10**7


def headlines(inputs: PageInputs) -> list[Headline]:
    summary = inputs.summary
    found = [_asked(inputs), _stuck(inputs), _incident(inputs)]
    if errors := gpu_findings.errors_in_brief(summary.gpu_errors):
        text = "The GPU's driver reported errors"
        found.append(Headline("GPU errors", "bad", text, units.sentence(errors)))
    if inputs.diff:
        found.append(replace(inputs.diff.finding, links=inputs.diff.links_within(inputs.has_panel)))
    if summary.memory and (growing := summary.memory.growth[:_GROWING_PROCESSES]):
        detail = " ".join(map(code.growth, growing))
        found.append(
            Headline(
                "Memory", "warn", "Memory grows steadily", detail, links={"Its chart": "#telemetry"}
            )
        )
    if summary.sweep and (lines := sweep.best_lines(summary.sweep)):
        found.append(
            Headline("Sweep", "info", lines[0], " ".join(lines[1:]), links={"Each case": "#sweep"})
        )
    bottleneck = findings.of_bottleneck(summary)
    found = [*found, bottleneck] if any(found) else [bottleneck, _slowest(inputs)]
    return [own for own in found if own]


def _asked(inputs: PageInputs) -> Headline | None:
    if inputs.asked is None:
        return None
    if (card := inputs.cards.of_asked_step(inputs.asked)) is None:
        return Headline("The step asked for", "warn", "This session has no such step", "")
    return Headline(
        "The step asked for", "info", card.title, card.text, [replace(card, title="", text="")]
    )


def _stuck(inputs: PageInputs) -> Headline | None:
    if not (stuck := [step for step in inputs.summary.steps.open if step.stuck]):
        return None
    headline = f"{units.plural(len(stuck), 'step')} {'is' if len(stuck) == 1 else 'are'} stuck"
    cards, links = (
        inputs.cards.of_open_steps(stuck),
        {"All open steps and other threads": "#open-steps"},
    )
    return Headline("Stuck", "bad", headline, "", cards[:_STUCK_PLACES], links)


def _incident(inputs: PageInputs) -> Headline | None:
    if (incident := inputs.summary.incident) is None:
        return None
    requests = inputs.summary.serving.slowest_requests if inputs.summary.serving else []
    cards = [inputs.cards.of_request(own) for own in requests if own.step_id == incident.step_id]
    if incident.slow_step and not cards:
        cards = [replace(inputs.cards.of_slow_step(incident.slow_step), text="")]
    return replace(findings.of_incident(incident), steps=cards)


def _slowest(inputs: PageInputs) -> Headline | None:
    """The slowest request or step, if it was far slower than usual."""
    summary = inputs.summary
    if summary.serving and summary.serving.slowest_requests:
        request = summary.serving.slowest_requests[0]
        card, took_ns, usual_ns = (
            inputs.cards.of_request(request),
            request.duration_ns,
            request.usual_ns,
        )
        title, label = card.title, "Slowest request"
    elif summary.forensics and summary.forensics.slowest_steps:
        step = summary.forensics.slowest_steps[0]
        card, took_ns, usual_ns = inputs.cards.of_slow_step(step), step.duration_ns, step.median_ns
        title = f"{card.title} took {units.duration(took_ns)} (usual: {units.duration(usual_ns)})"
        label = "Slowest step"
    else:
        return None
    if took_ns < max(_NOTABLE_RATIO * usual_ns, usual_ns + _NOTABLE_NS):
        return None
    return Headline(label, "warn", title, card.text, links=card.links)
