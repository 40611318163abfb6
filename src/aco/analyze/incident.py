"""Why the steps that set off an incident were slow or stuck, or its memory grew."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.frames import Frame
from aco.analyze.code.open_steps import OpenStep, find_open_steps
from aco.analyze.code.samples import read_samples
from aco.analyze.memory import Growth, find_growth
from aco.analyze.serving.requests import read_requests
from aco.analyze.serving.results import SlowRequest
from aco.analyze.serving.slowest import explain_request
from aco.analyze.time_lost.accounts import Accounts, open_accounts
from aco.analyze.time_lost.findings import Forensics
from aco.analyze.time_lost.slowest import SlowStep, compare_steps
from aco.arrays.columns import totals_by_name
from aco.arrays.intervals import disjoint_chain
from aco.store.attributes import step_attributes
from aco.store.bundle import Bundle
from aco.store.metadata import Incident

# If fewer steps than this came before a change, the faster half of all steps is the baseline.
_LEAST_EARLIER = 5
# Only the slowest steps are explained: as many as hold this share of the extra time.
_EXPLAINED_SHARE = 0.8
_SPAN_SHARE = 0.5
# A shift was found among steps whose sizes differ by no more than this factor.
_CLASS_WIDTH = 1.25
_MOST_STUCK = 20


@dataclass(frozen=True)
class GrownSpan:
    """The span in which most of the slow steps' extra time was spent."""

    name: str
    # The mean for a slow step, less the mean for a usual one.
    extra_ns: int


@dataclass(frozen=True)
class IncidentFindings(Incident):
    """An incident, with the explanation of its slow steps."""

    slow_steps: int = 0
    # The mean of those steps, compared with the usual step of their name.
    slow_step: SlowStep | None = None
    span: GrownSpan | None = None
    # The first few of `stuck_count`. Those that the daemon named come first.
    stuck: list[OpenStep] = field(default_factory=list)
    stuck_count: int = 0
    # For a death: the oldest step that it cut short.
    cut_short: OpenStep | None = None
    growth: list[Growth] = field(default_factory=list)
    # For a breach of a limit on requests: the one that missed it by most.
    slow_request: SlowRequest | None = None


def explain_incident(
    bundle: Bundle, accounts: Accounts | None, forensics: Forensics | None
) -> IncidentFindings | None:
    """Explain an incident's session. None for any other session."""
    if (incident := bundle.metadata.incident) is None:
        return None
    findings = IncidentFindings(**vars(replace(incident, cause=None)))
    if incident.trigger == "memory":
        return replace(findings, growth=find_growth(bundle))
    if request := _worst_request(bundle, accounts, incident):
        attributes = step_attributes(bundle, [request.step_id])[request.step_id]
        code = [_as_code(place, place.ns) for part in request.parts for place in part.code]
        code.sort(key=lambda place: -place["ns"])
        findings = replace(
            findings, cause=request.cause, slow_request=request, attributes=attributes, code=code
        )
    elif incident.trigger not in ("hang", "death"):
        findings = _with_slow_steps(findings, bundle, accounts, forensics)
    if incident.trigger in ("hang", "death", "capture", "sla"):
        findings = _with_open_steps(findings, bundle, accounts)
    return findings


def _worst_request(
    bundle: Bundle, accounts: Accounts | None, incident: Incident
) -> SlowRequest | None:
    """For a breach on steps that are requests, the one that was worst by the limit's metric."""
    if incident.metric is None or incident.step_name is None or incident.by_gpu_time:
        return None
    requests = read_requests(bundle)
    requests = requests[requests.name == incident.step_name]
    if len(requests.step_id) == 0:
        return None
    # One that has had no token yet has waited for as long as it has been open.
    first_ns = np.where(requests.ttft_ns < 0, requests.duration_ns, requests.ttft_ns)
    times_ns = {"ttft": first_ns, "queue": requests.queue_ns, "inter": requests.mean_gap_ns}.get(
        incident.metric.partition("_")[0], requests.duration_ns
    )
    return explain_request(bundle, accounts, int(requests.step_id[times_ns.argmax()]))


def _with_open_steps(
    findings: IncidentFindings, bundle: Bundle, accounts: Accounts | None
) -> IncidentFindings:
    """Add the stuck steps. The first gives the incident its attributes and code."""
    samples = accounts.evidence.stack_samples if accounts else read_samples(bundle)
    named = set(findings.stuck_step_ids)
    steps = sorted(
        find_open_steps(bundle, samples),
        key=lambda step: (step.step_id != findings.step_id, step.step_id not in named),
    )
    stuck = [step for step in steps if step.stuck]
    # The history may hold no ordinary step any more.
    if stuck and stuck[0].usual_ns is None:
        usual = {stuck[0].name: findings.usual_ns}
        stuck = [replace(step, usual_ns=usual.get(step.name, step.usual_ns)) for step in stuck]
    cut_short = steps[0] if steps and findings.trigger == "death" else None
    count = len(named | {step.step_id for step in stuck})
    findings = replace(findings, stuck=stuck[:_MOST_STUCK], stuck_count=count, cut_short=cut_short)
    if (first := cut_short or next(iter(stuck), None)) is None:
        return findings
    code = [_as_code(first.place, first.age_ns)] if first.place else []
    return replace(findings, attributes=first.attributes, code=code)


def _as_code(frame: Frame, time_ns: int) -> dict[str, Any]:
    return {"function": frame.function, "file": frame.file, "line": frame.line, "ns": time_ns}


def _with_slow_steps(
    findings: IncidentFindings,
    bundle: Bundle,
    accounts: Accounts | None,
    forensics: Forensics | None,
) -> IncidentFindings:
    incident: Incident = findings
    if incident.step_id is not None and incident.since_ns is None:
        attributes = step_attributes(bundle, [incident.step_id])[incident.step_id]
        findings = replace(findings, attributes=attributes)
    # What the host lost does not explain a step that was slow on the GPU.
    if incident.by_gpu_time or not (accounts and forensics):
        return findings
    if incident.trigger == "capture" and forensics.slowest_steps:
        incident = replace(incident, step_id=forensics.slowest_steps[0].step_id)
    slow, usual = _slow_and_usual_steps(accounts, incident)
    if len(slow) == 0 or len(usual) == 0:
        return findings
    slow_ids, usual_ids = map(accounts.evidence.steps.ids_of, (slow, usual))
    if accounts.work.multiplexes[accounts.evidence.steps.lanes[slow]].any():
        accounts = _without_overlapping_steps(bundle, accounts, slow, usual) or accounts
        slow, usual = map(accounts.evidence.steps.rows_with, (slow_ids, usual_ids))
    if len(slow) == 0 or len(usual) == 0:
        return findings
    step = compare_steps(accounts, slow, usual)
    if (excess_ns := step.duration_ns - step.median_ns) <= 0:
        return findings
    return replace(
        findings,
        cause=step.cause,
        slow_steps=len(slow_ids),
        slow_step=step,
        attributes=step.attributes,
        code=[_as_code(place, place.ns) for place in step.code],
        span=_grown_span(bundle, slow_ids, usual_ids, excess_ns),
    )


def with_incident_cause(
    forensics: Forensics | None, incident: IncidentFindings | None
) -> Forensics | None:
    """Blame the incident's cause too, even if it is a small share of the whole session."""
    if not (forensics and incident and incident.slow_step):
        return forensics
    causes = [loss.cause for loss in incident.slow_step.time_lost if loss.cause == incident.cause]
    return replace(forensics, blamed=list(dict.fromkeys(forensics.blamed + causes)))


def _slow_and_usual_steps(accounts: Accounts, incident: Incident) -> tuple[np.ndarray, np.ndarray]:
    """The rows of the slow steps, slowest first, and of the steps to compare them with."""
    steps, like = accounts.evidence.steps, accounts.evidence.like
    named = np.flatnonzero(steps.ids == incident.step_id)[:1]
    if len(named) and (incident.since_ns is None or incident.step_name is None):
        return named, np.setdiff1d(like.peers(int(named[0])), named)
    if incident.step_name is None or incident.since_ns is None:
        return np.arange(0), np.arange(0)
    is_named = np.asarray(pc.equal(steps.table["name"], incident.step_name).fill_null(False))
    # For a shift, the named step is one of the class in which it was found.
    for row in named.tolist():
        ratios = (like.sizes.values + 1) / (like.sizes[row : row + 1].values + 1)
        is_near = (np.maximum(ratios, 1 / ratios) <= _CLASS_WIDTH).all(axis=1)
        is_named = is_near & (like.kinds == like.kinds[row])
        if is_named.sum() < 2 * _LEAST_EARLIER:
            is_named[like.peers(row)] = True
    recent = np.flatnonzero(is_named & (steps.ends >= incident.since_ns))
    usual = np.flatnonzero(is_named & (steps.ends < incident.since_ns))
    if len(recent) == 0:
        return recent, usual
    if len(usual) < _LEAST_EARLIER:
        usual = np.flatnonzero(is_named & (steps.lengths <= np.median(steps.lengths[is_named])))
    recent = recent[np.argsort(-steps.lengths[recent], kind="stable")]
    excess_ns = np.maximum(steps.lengths[recent] - np.median(steps.lengths[usual]), 0).cumsum()
    slow = recent[: np.searchsorted(excess_ns, _EXPLAINED_SHARE * excess_ns[-1]) + 1]
    return slow, np.setdiff1d(usual, slow)


def _without_overlapping_steps(
    bundle: Bundle, accounts: Accounts, slow: np.ndarray, usual: np.ndarray
) -> Accounts | None:
    """Repeat the analysis on a selection of the steps in which none overlap.

    On an event loop each moment is charged to only one step, though it delays all the open ones.
    """
    steps = accounts.evidence.steps
    rows = np.concatenate([slow, usual])
    kept, ends = np.zeros(len(steps), bool), steps.ends
    for lane in np.unique(steps.lanes[rows]):
        own_slow = disjoint_chain(steps.starts, ends, slow[steps.lanes[slow] == lane])
        others = usual[steps.lanes[usual] == lane]
        after = np.searchsorted(ends[own_slow], steps.starts[others], "right")
        next_starts = np.append(steps.starts[own_slow], np.iinfo(np.int64).max)[after]
        others = others[ends[others] <= next_starts]
        kept[own_slow] = kept[disjoint_chain(steps.starts, ends, others)] = True
    table = accounts.evidence.step_table(np.flatnonzero(kept))
    return open_accounts(replace(bundle, held={**bundle.held, "steps": table}))


def _grown_span(
    bundle: Bundle, slow_ids: np.ndarray, usual_ids: np.ndarray, excess_ns: int
) -> GrownSpan | None:
    """The innermost span that accounts for at least half of the extra time."""

    def mean_ns(step_ids: np.ndarray) -> dict[str, int]:
        pieces = bundle.pieces("spans", ["name", "start_ns", "end_ns", "step_id"])
        wanted = pa.array(step_ids)
        totals = totals_by_name(own.filter(pc.is_in(own["step_id"], wanted)) for own in pieces)
        return {total.name: total.total_ns // len(step_ids) for total in totals}

    slow_ns, usual_ns = mean_ns(slow_ids), mean_ns(usual_ids)
    grown = [GrownSpan(name, ns - usual_ns.get(name, 0)) for name, ns in slow_ns.items()]
    grown = [span for span in grown if span.extra_ns >= _SPAN_SHARE * excess_ns]
    return min(grown, key=lambda span: slow_ns[span.name], default=None)
