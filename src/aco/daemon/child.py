"""The process that analyses the daemon's sessions. It answers each `AnalysisRequest` in turn."""

import fcntl
import os
import signal
import time
from contextlib import suppress
from dataclasses import asdict, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from aco.errors import AcoError
from aco.host import json_child

_LOCK_TRIES = 20


def _work(
    task: str, folder: Path, destination: str, options: dict[str, Any], found: dict[str, Any]
) -> None:
    """Do one task on a session, and put an incident's cause in `found`, which survives a failure.

    It avoids aco.open, which would make the folder's path absolute.
    """
    if task == "upload":
        return _upload(folder, destination)
    from aco.spool.assemble import assemble

    _await_readers(folder)
    bundle, _ = assemble(folder)
    if task == "explain":
        _explain(folder, bundle, found)
    if bundle.held:
        raise OSError("its tables could not be written")
    if task == "otlp":
        from aco.api.session import Session
        from aco.daemon.otlp_sending import send

        found["step_ids"] = send(bundle, Session(bundle).summary(), destination, **options)
    elif task != "explain":
        from aco.api.session import Session, save_results
        from aco.jobs.report import write_report

        session = Session(bundle)
        save_results(folder, session)
        if task == "report":
            write_report(session)
    return None


def _await_readers(folder: Path) -> None:
    """Wait briefly for the session's lock. Any user can hold it, and must not delay the others."""
    descriptor = os.open(folder, os.O_RDONLY)
    try:
        for _ in range(_LOCK_TRIES):
            try:
                return fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                time.sleep(0.1)
            except OSError:
                return None
        raise OSError("another process has locked it")
    finally:
        os.close(descriptor)


def _explain(folder: Path, bundle: Any, found: dict[str, Any]) -> None:
    """Find an incident's cause, and no more of the summary, since someone is waiting for it."""
    from aco.analyze.gpu_errors import find_gpu_errors
    from aco.analyze.incident import explain_incident
    from aco.analyze.time_lost.accounts import open_accounts
    from aco.analyze.time_lost.findings import find_time_lost
    from aco.present.words.gpu_findings import errors_in_brief
    from aco.present.words.incident import explanation
    from aco.store.metadata import update_metadata

    accounts = open_accounts(bundle)
    forensics = find_time_lost(accounts) if accounts else None
    if findings := explain_incident(bundle, accounts, forensics):
        sentences = (explanation(findings), errors_in_brief(find_gpu_errors(bundle)))
        found |= {
            "cause": findings.cause,
            "explanation": ". ".join(filter(None, sentences)) or None,
            "attributes": findings.attributes,
            "code": findings.code,
        }
        update_metadata(folder, incident=replace(bundle.metadata.incident, **found))
        found["stuck"] = [asdict(step) for step in findings.stuck]


def _upload(folder: Path, destination: str) -> None:
    from aco.jobs.upload import upload

    # The daemon does the retrying.
    for skipped in upload(folder, destination, attempts=1).skipped:
        raise OSError(skipped.reason)


def _serve(niceness: int) -> None:
    os.nice(niceness)
    # Under memory pressure, the kernel should kill this process before any that aco watches.
    with suppress(OSError):
        Path("/proc/self/oom_score_adj").write_text("1000")
    # Ctrl-C reaches the daemon too, which then needs this child to finish the last sessions.
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.SIG_IGN)
    # Import these while the first request is on its way.
    for module in (
        "aco.spool.assemble",
        "aco.present.words.incident",
        "aco.present.words.gpu_findings",
    ):
        import_module(module)
    while request := json_child.receive():
        problem = None
        found: dict[str, Any] = {}
        try:
            folder = Path(request["folder"])
            _work(request["task"], folder, request["destination"], request["options"], found)
        except AcoError as error:
            problem = error.message
        except OSError as error:
            problem = error.strerror or str(error)
        try:
            json_child.send(problem=problem, found=found)
        except BrokenPipeError:
            os._exit(0)


if __name__ == "__main__":
    json_child.serve(_serve)
