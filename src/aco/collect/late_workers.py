"""A place in a root process's session for workers that first trace after that process has ended.

Such a worker has become another user, and nobody is left to open the session's files for it. So
before its first fork, the parent makes a second spool that anyone may write to, inside a folder
that only root may enter. Its forks alone can reach it, through a descriptor that they inherit.
"""

from __future__ import annotations

import os

from aco._native import count_missed_steps_in
from aco.store.session_layout import LATE_SESSION, MISSED_STEPS, SPOOL

TYPE_CHECKING = False
if TYPE_CHECKING:
    from aco.collect.attachment import Attachment, Document

# The ids of steps begin with their process's number, so the two spools must share none.
_FIRST_ORDINAL = 1 << 18
# The descriptor, what it must still refer to, and the session's document.
_prepared: tuple[int, os.stat_result, Document] | None = None


def prepare(attachment: Attachment) -> None:
    """Makes the second spool, once. Without it the workers warn, as for any unwritable folder."""
    global _prepared
    if _prepared:
        return
    spool = os.path.join(attachment.path, SPOOL)
    folder = os.path.join(spool, LATE_SESSION)
    try:
        import fcntl

        for path, mode in (
            (os.path.dirname(folder), 0o700),
            (folder, 0o755),
            (os.path.join(folder, SPOOL), 0o777),
        ):
            # Another root process of the session may have been first.
            os.makedirs(path, 0o700, exist_ok=True)
            os.chmod(path, mode)
        _write_first_ordinal(os.path.join(folder, SPOOL))
        # For a worker that closes the descriptor. A mapping outlasts that.
        count_missed_steps_in(os.fsencode(os.path.join(spool, MISSED_STEPS)))
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        # Forks share this lock, so it tells whether any of them is left.
        fcntl.flock(descriptor, fcntl.LOCK_SH)
        _prepared = descriptor, os.fstat(descriptor), attachment.document
    except (OSError, ImportError):
        return


def _write_first_ordinal(spool: str) -> None:
    """core/spool/eviction.cpp describes this file."""
    try:
        with open(os.path.join(spool, "evicted"), "x") as file:
            os.fchmod(file.fileno(), 0o644)
            file.write(
                f'{{"state": "finished", "latest": [],\n"next_ordinal": {_FIRST_ORDINAL}\n}}'
            )
    except FileExistsError:
        return


def inherited_place() -> tuple[str, Document] | None:
    """The folder to record into and its session's document, if this process can still reach it."""
    if not _prepared:
        return None
    descriptor, status, document = _prepared
    folder = f"/proc/self/fd/{descriptor}"
    try:
        return (folder, document) if os.path.samestat(os.stat(folder), status) else None
    except OSError:
        return None


def remove_if_unneeded() -> None:
    """At exit: removes the second spool if it is empty, and no fork is left that could use it."""
    global _prepared
    if not _prepared or os.geteuid() != 0 or not (place := inherited_place()):
        return
    import fcntl

    try:
        folder = os.readlink(place[0])
        os.close(_prepared[0])
        _prepared = None
        lock = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
        try:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if os.listdir(spool := os.path.join(folder, SPOOL)) == ["evicted"]:
                os.unlink(os.path.join(spool, "evicted"))
                for path in (spool, folder, os.path.dirname(folder)):
                    os.rmdir(path)
        finally:
            os.close(lock)
    except OSError:
        return
