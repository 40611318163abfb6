"""Reading what workers left after their parent had ended. See collect/late_workers.py."""

import os
from pathlib import Path

from aco.store.session_layout import LATE_SESSION, MISSED_STEPS, SPOOL


def late_spool(spool: Path) -> Path | None:
    """The second spool, if a worker has used it.

    Another user writes to it, so it is left alone if it holds a link, a pipe or the like.
    """
    folder = spool / LATE_SESSION / SPOOL
    try:
        entries = list(os.scandir(folder))
    except OSError:
        return None
    is_plain = all(entry.is_file(follow_symlinks=False) for entry in entries)
    return folder if is_plain and len(entries) > 1 else None


def is_late_spool_hidden(spool: Path) -> bool:
    """Whether there is a second spool that this user may not look into."""
    gate = (spool / LATE_SESSION).parent
    return os.path.isdir(gate) and not os.access(gate, os.X_OK, effective_ids=True)


def missed_steps(spool: Path) -> int:
    """The steps of workers that had no recorder, less those that a recorder has counted since."""
    try:
        return int.from_bytes((spool / MISSED_STEPS).read_bytes()[:8], "little")
    except OSError:
        return 0
