"""The fleet's findings, each with links to the sessions that it is about."""

from dataclasses import dataclass

from aco.dashboard.search import search_for
from aco.govern.fleet.result import Fleet, FleetHost, OddGpu, Regression, SlowHost
from aco.govern.fleet.rollouts import MODEL_VERSION
from aco.present.terminal.fleet import Subject, findings
from aco.present.web.dashboard import address


@dataclass(frozen=True)
class LinkedFinding:
    kind: str
    sentence: str
    # Addresses by label.
    links: dict[str, str]


def linked_findings(fleet: Fleet) -> list[LinkedFinding]:
    return [LinkedFinding(kind, text, _links(subject)) for kind, text, subject in findings(fleet)]


def verdict_without_findings(fleet: Fleet) -> str:
    """The heading of a fleet without findings, which is healthy only as far as it was compared."""
    compared = sum(any(ratio is not None for ratio in own.ratios) for own in fleet.hosts)
    if not compared:
        return "Too little evidence to compare hosts"
    if compared < len(fleet.hosts):
        return f"Nothing stands out among the {compared:,} of {len(fleet.hosts):,} hosts with peers"
    return "Nothing stands out"


def _links(subject: Subject) -> dict[str, str]:
    def sessions(**fields: str | None) -> str:
        return address("/", q=search_for(**fields))

    if isinstance(subject, OddGpu | FleetHost):
        return {"Sessions": sessions(host=subject.host)}
    if isinstance(subject, Regression):
        update, worst = subject.updates[0], next(iter(subject.workloads), None)
        work = {"service": worst.service, "model": worst.model} if worst else {}
        if update.component == MODEL_VERSION:
            links = {"Sessions": sessions(version=update.new, **work)}
        else:
            links = {"Sessions": sessions(software=f"{update.component} {update.new}")}
        if worst and subject.hosts:
            links["History"] = address("/history", step=worst.step, hardware=worst.hardware, **work)
        return links
    work = {"service": subject.service, "model": subject.model}
    work["host"] = subject.host if isinstance(subject, SlowHost) else None
    return {"Sessions": sessions(**work), "History": address("/history", step=subject.step, **work)}
