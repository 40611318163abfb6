"""An incident, in words."""

from aco.analyze.code.open_steps import OpenStep
from aco.analyze.incident import IncidentFindings
from aco.present.words import code, frames, serving, time_lost, units

_PLACES = 3
# Their messages give the daemon's running median, which is of other steps than the incident holds.
_WITH_OWN_MEDIAN = ("outlier", "ewma", "cusum")


def explanation(found: IncidentFindings, with_stuck_steps: bool = True) -> str | None:
    """Why an incident's steps were stuck or slow, with no final full stop, since callers add to it.

    None if no step was, or nothing was recorded that could say why.
    """
    sentences = [code.growth(own) for own in found.growth[:_PLACES]]
    if (step := found.cut_short) and step.place:
        title = frames.step_title(step.name, step.attributes)
        sentences.append(f"{title} was last seen {step.state} in {frames.frame(step.place)}.")
    elif with_stuck_steps:
        sentences += _stuck_steps(found)
    if found.slow_request:
        sentences.append(serving.slow_request(found.slow_request))
    sentences += _slow_steps(found)
    return " ".join(sentences).removesuffix(".") or None


def _stuck_steps(found: IncidentFindings) -> list[str]:
    """A sentence for each of the first few places."""
    first_at: dict[object, OpenStep] = {}
    for step in found.stuck:
        first_at.setdefault((step.name, step.place), step)
    sentences = [code.open_step(step) for step in list(first_at.values())[:_PLACES]]
    if sentences and (more := found.stuck_count - len(sentences)):
        sentences.append(f"{more:,} more {'step is' if more == 1 else 'steps are'} stuck.")
    return sentences


def _slow_steps(found: IncidentFindings) -> list[str]:
    if (step := found.slow_step) is None:
        return []
    duration, median = units.duration(step.duration_ns), units.duration(step.median_ns)
    if found.slow_steps == 1:
        subject = f"{frames.step_title(step.name, step.attributes)} took"
    else:
        subject = f"{found.slow_steps:,} steps of {step.name or 'step'} took a mean of"
    usual = "usual among the saved steps" if found.trigger in _WITH_OWN_MEDIAN else "usual"
    sentences = [f"{subject} {duration} ({usual}: {median}).", time_lost.why_slow(step)]
    if found.span:
        grown = units.duration(found.span.extra_ns)
        sentences.append(f"The span {found.span.name} grew by {grown}.")
    return sentences
