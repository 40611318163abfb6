"""Where a session's first files go, and its clock. A program's first step loads this."""

import os
import time

FORMAT_VERSION = 1
METADATA_FILE = "session.json"
ENVIRONMENT_FILE = "env.json"
SPOOL = "spool"
# The file in a spool that holds the time at which its session ended.
CLOSED = "closed"
# In the spool of a root process that forks. See collect/late_workers.py.
LATE_SESSION = "late/session"
MISSED_STEPS = "missed_steps"


def now_ns() -> int:
    return time.clock_gettime_ns(time.CLOCK_BOOTTIME)


def read_both_clocks() -> tuple[int, int]:
    """One moment on the session's clock and on the wall clock."""
    # The tightest of a few, in case one is interrupted.
    readings = [(now_ns(), time.time_ns(), now_ns()) for _ in range(3)]
    before, wall, after = min(readings, key=lambda reading: reading[2] - reading[0])
    return (before + after) // 2, wall


def session_path(root: str, wall_ns: int | None = None, token: str | None = None) -> str:
    """`root/<date>/<id>`, in UTC, so that ids sort by time."""
    moment = time.gmtime((wall_ns or time.time_ns()) // 10**9)
    name = f"{time.strftime('%Y%m%d-%H%M%S', moment)}-{token or os.urandom(4).hex()}"
    return os.path.join(root, time.strftime("%Y-%m-%d", moment), name)
