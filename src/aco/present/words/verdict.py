"""A verdict in words, which the terminal, Markdown, JUnit and HTML share."""

from collections import Counter
from dataclasses import dataclass

from aco.analyze.pace import gpu_sets_pace
from aco.govern.regression.change import WORST_FIRST
from aco.govern.regression.conditions import Difference
from aco.govern.regression.root_cause.causes import REMAINDER, RootCause
from aco.govern.regression.verdict import Sample, StepVerdict, Verdict
from aco.present.words import frames, units

CAUSE_LABELS = {
    "cpu_contention": "CPU contention",
    "cpu_throttling": "CPU throttling",
    "cpu_fallback": "CPU fall-back",
    "io_wait": "I/O wait",
    "irq": "IRQ",
    "gc": "GC",
    "launch": "launch gaps",
}
_CAUSES, _DIFFERENCES, _NAMES, _EXPLAINED_NAMES = 8, 15, 20, 3
# A cause is listed from this share of all the changes in time, whether up or down.
_SHOWN_SHARE = 0.01
_ROUNDING_NS = 50
_MOSTLY = 0.5


@dataclass(frozen=True)
class CauseRow:
    amount: str
    share: str
    cause: str
    subject: str
    evidence: str


def cause_label(cause: str) -> str:
    return CAUSE_LABELS.get(cause, cause.replace("_", " "))


def percent(value: float) -> str:
    return f"{value:+,.1f}%"


def signed(time_ns: float) -> str:
    return f"{'+' if time_ns > 0 else ''}{units.duration(time_ns)}"


def outcome(step: StepVerdict) -> str:
    return f"{step.verdict} ({step.severity})" if step.severity else step.verdict


def interval(step: StepVerdict) -> str:
    return " to ".join(map(percent, step.delta_pct_interval or [])) or units.UNKNOWN


def headline(step: StepVerdict) -> str:
    times = f"{units.duration(step.base_ns)} -> {units.duration(step.new_ns)}"
    return f"{outcome(step)}: {step.name} {percent(step.delta_pct)}, {judged(step)} {times}"


def judged(step: StepVerdict) -> str:
    """The name of the figure that was tested."""
    statistic = "like-for-like " * step.like_for_like + step.statistic
    if step.clock == "host":
        return statistic
    return f"{statistic} {'GPU time' if _gpu_paces_both(step) else 'of the longer time'}"


def _gpu_paces_both(step: StepVerdict) -> bool:
    return all(
        gpu_sets_pace(side.device_median_ns or side.kernels_ns, side.median_ns)
        for side in (step.base, step.new)
    )


def grounds(step: StepVerdict) -> str:
    """The reasons for a verdict, with its interval and confidence."""
    sentences = [step.reason]
    if step.delta_pct_interval:
        sentences.append(f"95% interval: {interval(step)}.")
    if step.verdict != "inconclusive":
        sentences.append(f"Confidence: {min(step.confidence, 0.999):.1%}.")
    if step.clock == "device":
        sides = "" if _gpu_paces_both(step) else " on one side"
        sentences.append(f"The host runs ahead of the GPU{sides}, so the GPU's time sets the pace.")
    if step.statistic == "mean":
        sentences.append("Means are compared, because stalls that miss the median step changed.")
    if step.like_for_like:
        sentences.append("Each step is compared with those of its phase and size.")
    sentences += [
        f"{frames.frame(own)} grew by {units.duration(own.ns)} a step "
        f"({units.duration(own.base_ns)} -> {units.duration(own.new_ns)})."
        for own in step.code
    ]
    return " ".join(sentences)


def device_split(step: StepVerdict) -> str:
    """Whether the change is in the kernels or between them. Empty without GPU kernels."""
    base, new = step.base, step.new
    if base.kernels_ns is None or new.kernels_ns is None:
        return ""
    text = f"A step's kernels: {_from_to(base.kernels_ns, new.kernels_ns)}."
    if base.idle_ns is None or new.idle_ns is None:
        return text
    text += f" The GPU's idle time: {_from_to(base.idle_ns, new.idle_ns)}."
    if min(base.idle_ns / base.median_ns, new.idle_ns / new.median_ns) > _MOSTLY:
        text += " On both sides the GPU is mostly idle, so its kernels do not set the pace."
    return text


def _from_to(base_ns: int, new_ns: int) -> str:
    change = f" ({percent(100 * (new_ns / base_ns - 1))})" if base_ns else ""
    return f"{units.duration(base_ns)} -> {units.duration(new_ns)}{change}"


def side_rows(step: StepVerdict) -> list[dict[str, str]]:
    """A row for each side. The tested figure has the name and value that the headline gives it."""
    host = "host " * (step.clock == "device")

    def row(label: str, side: Sample, tested_ns: int) -> dict[str, str]:
        ends = dict.fromkeys(map(units.duration, (min(side.runs_ns), max(side.runs_ns))))
        return {
            "": label,
            "runs": units.count(len(side.runs_ns)),
            "steps": units.count(side.count),
            f"{host}median": units.duration(side.median_ns),
            f"{host}MAD": units.duration(side.mad_ns),
            f"{host}P99": units.duration(side.p99_ns),
            judged(step): units.duration(tested_ns),
            "range of the runs": " to ".join(ends),
        }

    return [row("base", step.base, step.base_ns), row("new", step.new, step.new_ns)]


def name_rows(verdict: Verdict) -> list[dict[str, str]]:
    """A row for each step name, regressions first."""
    steps = sorted(verdict.by_name.values(), key=lambda step: not step.regression)
    return [
        {
            "step": step.name,
            "base": units.duration(step.base_ns),
            "new": units.duration(step.new_ns),
            "change": percent(step.delta_pct),
            "95% interval": interval(step),
            "verdict": outcome(step),
        }
        for step in steps[:_NAMES]
    ]


def name_count(verdict: Verdict) -> int:
    return len(verdict.by_name) + sum(verdict.unlisted.values())


def names_left_out(verdict: Verdict, shown: int = _NAMES) -> str:
    """How the names fared that a list of `shown` has no room for. Empty if there are none."""
    steps = sorted(verdict.by_name.values(), key=lambda step: not step.regression)
    rest = Counter(step.verdict for step in steps[shown:]) + Counter(verdict.unlisted)
    tally = ", ".join(f"{rest[own]:,} {own}" for own in WORST_FIRST if rest[own])
    more = units.plural(rest.total(), "more name")
    return tally and f"Not shown: {more} ({tally}). --step NAME judges any one."


def explained_steps(verdict: Verdict) -> list[StepVerdict]:
    """The steps whose causes are shown: the worst one, then other regressions."""
    others = [
        own for own in verdict.by_name.values() if own.regression and own.name != verdict.name
    ]
    return [verdict, *others][:_EXPLAINED_NAMES]


def cause_rows(step: StepVerdict) -> list[CauseRow]:
    """The largest causes, and a row for the rest, so that they add up to the change.

    Empty if the step has no breakdown.
    """
    *causes, remainder = step.causes
    least_ns = _SHOWN_SHARE * sum(abs(cause.ns) for cause in step.causes)
    largest = sorted(causes, key=lambda cause: -abs(cause.ns))[:_CAUSES]
    shown = [cause for cause in causes if cause in largest and abs(cause.ns) >= least_ns]
    if hidden := [cause for cause in causes if cause not in shown]:
        shown.append(
            RootCause("others", f"{len(hidden)} smaller", sum(cause.ns for cause in hidden))
        )
    if causes and abs(remainder.ns) > _ROUNDING_NS:
        shown.append(remainder)
    return [
        CauseRow(
            signed(cause.ns),
            percent(100 * cause.ns / (step.base_ns or 1)),
            cause_label(cause.cause),
            "" if cause.cause == REMAINDER else cause.short_name or cause.subject,
            "; ".join(_times(cause) + cause.evidence),
        )
        for cause in shown
    ]


def _times(cause: RootCause) -> list[str]:
    if not (cause.base_ns and cause.new_ns):
        return []
    return [f"{units.duration(cause.base_ns)} -> {units.duration(cause.new_ns)}"]


def difference_rows(verdict: Verdict) -> list[tuple[str, str, str]]:
    def row(item: Difference) -> tuple[str, str, str]:
        return item.kind, item.key, f"{item.base or 'none'} -> {item.new or 'none'}"

    rows = [*map(row, verdict.differences[:_DIFFERENCES])]
    if more := len(verdict.differences) - len(rows):
        rows.append(("", f"and {more:,} more", "--json has them all"))
    return rows
