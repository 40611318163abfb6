"""The daemon's side of `aco capture`. Only the caller's uid, from the kernel, is trusted."""

from dataclasses import asdict, replace

from pydantic import ValidationError

from aco.daemon.conditions import MOST_STUCK_IDS, Stuck
from aco.daemon.config import Config
from aco.daemon.engine.types import ClientRequest, ProcessInfo
from aco.daemon.incidents import Incidents
from aco.daemon.services import service_of
from aco.errors import AcoError, HostError
from aco.host.peers import is_owner_or_root, names_one_user
from aco.jobs.daemon_requests import CaptureRequest
from aco.store.metadata import Incident, now_ns


def capture(
    request: ClientRequest,
    watched: list[ProcessInfo],
    stuck: list[Stuck],
    incidents: Incidents,
    config: Config,
) -> None:
    """Check a request and schedule its incident. The reply goes out once the report is written."""
    try:
        asked = CaptureRequest.model_validate(request.body.get("capture"))
    except ValidationError as error:
        problem = error.errors()[0]
        subject = ".".join(map(str, problem["loc"])) or "the request"
        raise AcoError(f"{subject} is not valid", f"{problem['msg']}.") from None
    if not names_one_user(request.uid):
        raise HostError(
            "aco-collect cannot tell you from other users who have no id in its user namespace",
            "Run the daemon in the host's namespace, or this command as a user that it maps.",
        )
    is_trusted = is_owner_or_root(request.uid)
    chosen = _choose(asked, [own for own in watched if is_trusted or own.uid == request.uid])
    if not (is_trusted or incidents.limits.has_allowance(request.uid, "capture", config, now_ns())):
        raise HostError(
            f"you have made {config.incidents_per_hour} captures in the last hour",
            "Wait, or have the daemon's incidents_per_hour raised.",
        )
    owners = {process.uid for process in chosen}
    message = asked.note or f"asked for by uid {request.uid}"
    incident = Incident("capture", message, now_ns(), chosen[0].pid if len(chosen) == 1 else None)
    # The history may no longer hold the ordinary steps that would show these to be stuck.
    if steps := [own.steps for own in stuck if own.process in chosen]:
        step_ids = [step_id for own in steps for step_id in own.step_ids][:MOST_STUCK_IDS]
        incident = replace(incident, stuck_step_ids=step_ids, usual_ns=steps[0].usual_ns)
    incidents.schedule(
        incident,
        chosen,
        # A capture that covers several users' processes belongs to root, so none of them can read
        # it.
        uid=owners.pop() if len(owners) == 1 else 0,
        window_ns=round(asked.kernels_s * 1e9),
        reply=lambda notice: request.reply(asdict(notice)),
    )


def _choose(asked: CaptureRequest, visible: list[ProcessInfo]) -> list[ProcessInfo]:
    """The processes that a request names. Another user's gives the same error as a missing one."""
    fix = "`aco top` lists the processes that you can capture."
    for pid in set(asked.pids) - {process.pid for process in visible}:
        raise AcoError(f"aco-collect watches no process of yours with pid {pid}", fix)
    chosen = [
        process
        for process in visible
        if (not asked.pids or process.pid in asked.pids)
        and asked.service in (None, service_of(process).service)
    ]
    if not chosen and asked.service is not None:
        raise AcoError(f"aco-collect watches no service of yours named {asked.service!r}", fix)
    if not chosen:
        raise AcoError(
            "aco-collect watches no process of yours",
            "Start one that uses aco.trace(), or choose one under `watch` in its configuration.",
        )
    return chosen
