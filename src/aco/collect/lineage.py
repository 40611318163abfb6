"""How a child process learns which session its parent records into. Loaded by `import aco`."""

from __future__ import annotations

import os
import sys
import time

VARIABLE = "ACO_SESSION"
# kBrokerVariable in core/spool/broker.hpp.
BROKER_VARIABLE = "ACO_SESSION_BROKER"

# These name the session of a process and its forks. They are fixed at import, so that workers share
# one session even if their parent has not recorded yet, as under `gunicorn --preload`.
FAMILY_START_NS = time.time_ns()
FAMILY_TOKEN = os.urandom(4).hex()

# PF_EXITING, of the flags in /proc/PID/stat. A zombie keeps it.
_EXITING = 0x4

_importing_pid = os.getpid()
# The process that last called offer(): this one, or one that it was forked from.
_offering_pid: int | None = None


def _multiprocessing_settings() -> dict[str, object]:
    """The dict that multiprocessing copies into every process that it starts, by any method."""
    module = sys.modules.get("multiprocessing.process")
    current = getattr(module, "current_process", lambda: None)()
    return getattr(current, "_config", {})


def inherited_session() -> str | None:
    """The folder of the session that a parent process offers, if any.

    The environment variable alone is not enough, because a fork server keeps its old value.
    """
    offer = _multiprocessing_settings().get(VARIABLE, os.environ.get(VARIABLE))
    return offer if isinstance(offer, str) and offer else None


def is_forked() -> bool:
    return os.getpid() != _importing_pid


def is_worker() -> bool:
    """Whether this process continues its parent's program, rather than being another program."""
    started_by = " ".join(sys.orig_argv)
    return is_forked() or any(
        f"from multiprocessing.{method} import" in started_by for method in ("spawn", "forkserver")
    )


def is_orphan() -> bool:
    """Whether this process was forked from one that offered a session and has since ended."""
    if _offering_pid is None:
        return False
    try:
        with open(f"/proc/{_offering_pid}/stat", "rb") as file:
            return bool(int(file.read().rpartition(b") ")[2].split()[6]) & _EXITING)
    except OSError:
        pass
    # Under hidepid, /proc does not show another user's process.
    try:
        os.getpgid(_offering_pid)
    except ProcessLookupError:
        return True
    return False


def offer(session: str | None) -> None:
    """Make `session` the one that children started from now on will join."""
    global _offering_pid
    _offering_pid = os.getpid()
    _multiprocessing_settings()[VARIABLE] = session
    if session is None:
        os.environ.pop(VARIABLE, None)
    else:
        os.environ[VARIABLE] = session
