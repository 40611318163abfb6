"""The job behind `aco check`."""

from aco.api.session import Session, bundle_of
from aco.govern.sla.evaluate import SCHEMA_VERSION, SlaResult, worst
from aco.govern.sla.limits import Sla
from aco.govern.sla.many_names import evaluate_session
from aco.govern.sla.session_figures import SessionFigures, uncounted_steps


def check_session(session: Session, sla: Sla) -> SlaResult:
    """Evaluate every limit of the SLA against one session."""
    bundle = bundle_of(session)
    findings = evaluate_session(sla, SessionFigures(bundle, session.summary()))
    path = str(session.path) if session.path else None
    return SlaResult(SCHEMA_VERSION, path, worst(findings), findings, uncounted_steps(bundle))
