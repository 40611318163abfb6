"""Handles the first files of a live session: its spool folder, session.json and env.json.

`import aco` loads this. So session.json is a plain dict here, and the modules that
env.json needs are imported only when it is written.
"""

from __future__ import annotations

import fcntl
import os
import sys

from aco._native import open_session_file, run_in_background, spool_is_open
from aco.collect.registry import first_states
from aco.config.setting_values import DEFAULTS, labels_of
from aco.errors import AcoError
from aco.store import plain_json
from aco.store.calibration_path import calibration_path
from aco.store.kinds import policy_of
from aco.store.session_layout import (
    ENVIRONMENT_FILE,
    FORMAT_VERSION,
    METADATA_FILE,
    SPOOL,
    read_both_clocks,
)
from aco.version import __version__

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

    from aco.collect.attachment import Document
    from aco.store.metadata import Kind

# The modules that env.json needs. Dependencies come first, so that no import holds the GIL long.
_LOCKBOX_IMPORTS = """
    collections functools enum re contextlib typing json pathlib
    aco.host.files aco.host.software.layers aco.host.lockbox
"""
_CALIBRATION_IMPORTS = " ast dis inspect dataclasses aco.store.calibration"


def spool_of(folder: str) -> bytes:
    return os.fsencode(os.path.join(folder, SPOOL))


def accepts_recorders(folder: str) -> bool:
    """Whether the session still has a spool, and its owner has not closed it."""
    return spool_is_open(spool_of(folder))


def read_document(folder: str) -> Document:
    """Read session.json. Raises FileNotFoundError if the session or its spool is gone."""
    with open(open_session_file(spool_of(folder)), "rb") as file:
        content = file.read()
    try:
        document: Document = plain_json.loads(content.decode())
        # Another release of aco may have made the session.
        document["settings"] = {
            name: document["settings"].get(name, default) for name, default in DEFAULTS.items()
        }
        if document["format_version"] <= FORMAT_VERSION:
            return document
        problem = "it is from a later aco"
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        problem = f"its {METADATA_FILE} is damaged ({error})"
    raise AcoError(f"cannot join {folder}: {problem}", "Start this program outside that session.")


def is_finished_command(folder: str) -> bool:
    """Whether a session that has lost its spool was made by `aco record` or `aco run`."""
    try:
        with open(os.path.join(folder, METADATA_FILE), "rb") as file:
            return policy_of(plain_json.loads(file.read().decode())["kind"]).made_by_command
    except (OSError, ValueError, KeyError, TypeError):
        return False


def create_files(
    folder: str,
    kind: Kind,
    settings: dict[str, Any],
    title: str | None = None,
    delay_ns: int = 0,
    duration_ns: int | None = None,
) -> Document:
    """Create the spool and session.json, unless a sibling worker has. Raises OSError."""
    try:
        return read_document(folder)
    except FileNotFoundError:
        pass
    draft: Document = {"kind": kind, "settings": settings, "with_probes": False}
    # Before the session's start is read from the clock, since a collector may take time to load.
    states = first_states(draft)
    os.makedirs(spool_of(folder), exist_ok=True)
    # The same lock as store.files.locked. A process that removes an empty session takes it too.
    lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        _ignoring_errors(fcntl.flock, lock, fcntl.LOCK_EX)
        if os.path.exists(os.path.join(folder, METADATA_FILE)):
            return read_document(folder)
        session_ns, wall_ns = read_both_clocks()
        start_ns = session_ns + delay_ns
        document = {
            "id": os.path.basename(folder),
            **draft,
            "status": "recording",
            "format_version": FORMAT_VERSION,
            "aco_version": __version__,
            # Never the arguments, which may hold secrets.
            "title": title or _program_name(),
            "labels": labels_of(settings),
            "anchors": [{"session_ns": session_ns, "wall_ns": wall_ns}],
            "start_ns": start_ns,
            "end_ns": None if duration_ns is None else start_ns + duration_ns,
            "processes": [],
            "collectors": {
                name: {"state": state, "reason": reason, "sampled": False}
                for name, (state, reason) in states.items()
            },
        }
        _write(folder, METADATA_FILE, plain_json.dumps(document))
        return document
    finally:
        # Closing alone would leave the lock with a child that was forked meanwhile.
        _ignoring_errors(fcntl.flock, lock, fcntl.LOCK_UN)
        os.close(lock)


def write_environment(folder: str) -> None:
    """Write env.json, unless the session has it. That takes tens of milliseconds."""
    if not _lacks_environment(folder):
        return
    import json

    from aco.host.lockbox import capture_environment

    _write(folder, ENVIRONMENT_FILE, json.dumps(capture_environment(), indent=2, allow_nan=False))


def try_to_write_environment(folder: str) -> None:
    """Write env.json if possible. A failure must not stop a session that is recording."""
    # After a setuid, Python's own modules may be out of reach.
    _ignoring_errors(write_environment, folder, errors=(OSError, ImportError, MemoryError))


def write_environment_later(folder: str) -> bool:
    """Write env.json on another thread. Returns False if none can start, as during shutdown."""
    if not _lacks_environment(folder):
        return True
    needed = _LOCKBOX_IMPORTS + _CALIBRATION_IMPORTS * os.path.exists(calibration_path())
    modules = tuple(name for name in needed.split() if name not in sys.modules)
    return run_in_background(modules, lambda: write_environment(folder))


def _program_name() -> str | None:
    """The script's name, or for `python -m uvicorn` the package's."""
    script = sys.argv[0] if sys.argv else ""
    return os.path.basename(script.removesuffix("/__main__.py")) or None


def _lacks_environment(folder: str) -> bool:
    can_write = os.access(folder, os.W_OK, effective_ids=os.geteuid() != os.getuid())
    return can_write and not os.path.exists(os.path.join(folder, ENVIRONMENT_FILE))


def _write(folder: str, name: str, text: str) -> None:
    """Write a file atomically. If the folder has been removed, fail instead of recreating it."""
    scratch = os.path.join(folder, f".{name}.{os.urandom(4).hex()}.tmp")
    try:
        with open(scratch, "wb") as file:
            file.write(f"{text}\n".encode())
        os.replace(scratch, os.path.join(folder, name))
    except BaseException:
        _ignoring_errors(os.unlink, scratch)
        raise


def _ignoring_errors(
    action: Any, *arguments: object, errors: tuple[type[Exception], ...] = (OSError,)
) -> None:
    try:  # noqa: SIM105  (contextlib would slow the first step)
        action(*arguments)
    except errors:
        pass
