"""The ledgers in a spool: which processes wrote there, and how many records each should have."""

import fcntl
import json
import os
import shutil
import time
from collections import defaultdict
from contextlib import suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Literal

from aco._native import arena_belongs_to, arena_in_use, recover_arena
from aco.host.processes import is_alive
from aco.store.metadata import now_ns
from aco.store.versions import known_fields, require_readable

# aco-collect holds a lock on it, and closes the spool by renaming it.
DAEMON_LOCK = "daemon"
_CLOSING_GRACE_NS = 10**9
# kSpoolVersion in spool/format.hpp.
_SPOOL_VERSION = 1


@dataclass(frozen=True)
class Ledger:
    """One recorder's state, and its counts of records by table."""

    ordinal: int
    # "abandoned": aco-collect was killed, and the process went back to its own session.
    state: Literal["running", "finished", "recovered", "lost", "abandoned"]
    pid: int | None = None
    parent_pid: int | None = None
    updated_ns: int | None = None
    updated_wall_ns: int | None = None
    rings: str | None = None
    consumed: dict[str, int] = field(default_factory=dict)
    unwritten: dict[str, int] = field(default_factory=dict)
    overflowed: dict[str, int] = field(default_factory=dict)
    invalid: int = 0
    open_spans: int = 0
    spans_skipped: int = 0
    # Steps that found no recorder, and that no recorder has counted. See late_workers.py.
    missed_steps: int = 0
    # It stands for the late workers' spool, which this reader may not enter.
    is_hidden: bool = False
    # When aco-collect last took this process's records in place of this spool, or 0.
    served_until_ns: int = 0
    # The rolling session that aco-collect last admitted the process to.
    daemon_session: str | None = None
    # Part of a session that aco-collect wrote, where only the host's GPU samples have no pid.
    by_daemon: bool = False
    # It is no process's own, but the sum of the ledgers that the size cap has evicted.
    is_sum: bool = False
    names_full: bool = False
    error: str | None = None
    # Where its last records were recovered to, if the spool could not take them.
    scratch: Path | None = None
    # The names of its segments in the spool, and whether any process there has phases.
    # settle_ledgers finds them for all at once, since a session can have very many processes.
    segments: tuple[str, ...] = field(default=(), repr=False)
    spool_has_phases: bool = field(default=False, repr=False)


def read_ledger(spool: Path, ordinal: int) -> Ledger:
    """Reads a ledger. One that is missing or damaged has the state "lost"."""
    path = spool / f"p{ordinal}.ledger"
    # Its writer overwrites it in place, so a reader can meet half of each version.
    for _ in range(3):
        with suppress(OSError, ValueError, TypeError, KeyError):
            document = json.loads(path.read_bytes())
            require_readable(path, document["version"], _SPOOL_VERSION)
            return Ledger(**known_fields(Ledger, document | {"ordinal": ordinal, "scratch": None}))
        time.sleep(0.005)
    return Ledger(ordinal, "lost")


def settle_ledgers(
    spool: Path, scratch: Path, end_ns: int | None, read_only: bool = False
) -> list[Ledger]:
    """Every process's ledger, after recovering the rings of those that have died.

    In a session that has just ended, it waits a moment for the others to notice. With
    `read_only`, rings are recovered into `scratch` and the spool is left as it is.
    """
    stems = {path.name.split(".")[0].split("-")[0] for path in spool.iterdir()}
    ordinals = sorted(int(stem[1:]) for stem in stems if stem[:1] == "p" and stem[1:].isdecimal())
    ended = end_ns is not None and end_ns <= now_ns()
    deadline = now_ns() + _CLOSING_GRACE_NS
    ledgers = []
    for ordinal in ordinals:
        ledger = _settle(spool, ordinal, scratch, read_only)
        # A process that has ended holds its rings until the kernel has freed its memory, and
        # after that another may be recovering them.
        while (
            ledger.state == "running" and (ended or not _is_alive(ledger)) and now_ns() < deadline
        ):
            time.sleep(0.01)
            ledger = _settle(spool, ordinal, scratch, read_only)
        ledgers.append(ledger)
    names = sorted(os.listdir(spool))
    return _with_files(_with_evicted(ledgers, spool, set(names)), names)


def _with_evicted(ledgers: list[Ledger], spool: Path, names: set[str]) -> list[Ledger]:
    """Add the sum of the evicted ledgers, and drop those that it includes.

    core/spool/eviction.cpp describes the file.
    """
    try:
        document = json.loads((spool / "evicted").read_bytes())
        latest, next_ordinal = set(document["latest"]), int(document["next_ordinal"])
        own = {"ordinal": -1, "is_sum": True, "scratch": None}
        total = Ledger(**known_fields(Ledger, document | own))
    except (OSError, ValueError, TypeError, KeyError):
        return ledgers

    def is_included(ordinal: int) -> bool:
        return ordinal in latest or (ordinal < next_ordinal and f"p{ordinal}.ledger" not in names)

    return [*(ledger for ledger in ledgers if not is_included(ledger.ordinal)), total]


def _with_files(ledgers: list[Ledger], names: list[str]) -> list[Ledger]:
    segments = defaultdict(list)
    for name in names:
        if name.endswith(".segment"):
            segments[name.partition("-")[0]].append(name)
    has_phases = any(name.endswith(".phases") for name in names)
    return [
        replace(ledger, segments=tuple(segments[f"p{ledger.ordinal}"]), spool_has_phases=has_phases)
        for ledger in ledgers
    ]


def daemon_writes(spool: Path) -> bool:
    """Whether a running aco-collect is still writing this spool."""
    try:
        with open(spool / DAEMON_LOCK, "rb") as lock:
            fcntl.flock(lock, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except OSError as error:
        return isinstance(error, BlockingIOError)
    return False


def _final_ledger(spool: Path, ordinal: int) -> Ledger:
    """Reads a ledger again once the daemon's lock is free, in case it has just been closed."""
    ledger = read_ledger(spool, ordinal)
    return replace(ledger, state="abandoned") if ledger.state == "running" else ledger


def _is_alive(ledger: Ledger) -> bool:
    return ledger.by_daemon or (ledger.pid is not None and is_alive(ledger.pid))


def _settle(spool: Path, ordinal: int, scratch: Path, read_only: bool) -> Ledger:
    """Reads a ledger, after recovering the process's rings if it has died."""
    ledger = read_ledger(spool, ordinal)
    if ledger.state != "running":
        if not read_only:
            _remove_spent_rings(ledger, spool)
        return ledger
    if ledger.by_daemon:
        return ledger if daemon_writes(spool) else _final_ledger(spool, ordinal)
    # A ledger can name any file as its rings, so another user's are not opened unasked.
    if ledger.rings is None or (read_only and not _is_own(spool, ordinal)):
        return ledger if _is_alive(ledger) else replace(ledger, state="lost")
    try:
        rings = os.fsencode(ledger.rings)
        if arena_in_use(rings):
            return ledger
        # A copy of a session must leave the rings for the original.
        is_original = not read_only and arena_belongs_to(rings, os.fsencode(spool))
        if not is_original or recover_arena(rings, os.fsencode(spool)) == "failed":
            return _recover_aside(ledger, scratch / str(ordinal))
        return read_ledger(spool, ordinal)
    except PermissionError:
        return ledger if _is_alive(ledger) else replace(ledger, state="lost")
    except (OSError, RuntimeError):
        # Gone, unless its owner or another reader has only just finished with it.
        ledger = read_ledger(spool, ordinal)
        return replace(ledger, state="lost") if ledger.state == "running" else ledger


def _is_own(spool: Path, ordinal: int) -> bool:
    """Whether the spool and that ledger are this user's. Late workers write in root's spool."""
    with suppress(OSError):
        files = (spool.stat(), (spool / f"p{ordinal}.ledger").lstat())
        return all(status.st_uid == os.geteuid() for status in files)
    return False


def _remove_spent_rings(ledger: Ledger, spool: Path) -> None:
    """Removes rings that are fully drained, in case their drainer was killed before it could."""
    rings = os.fsencode(ledger.rings or "")
    with suppress(OSError, RuntimeError):
        is_spent = ledger.state in ("finished", "recovered") and not arena_in_use(rings)
        if is_spent and arena_belongs_to(rings, os.fsencode(spool)):
            os.unlink(rings)


def _recover_aside(ledger: Ledger, scratch: Path) -> Ledger:
    """Recovers a copy of the rings into `scratch`, and leaves the rings and the spool unchanged."""
    scratch.mkdir(exist_ok=True)
    rings = shutil.copy(str(ledger.rings), scratch)
    recover_arena(os.fsencode(rings), os.fsencode(scratch))
    return replace(read_ledger(scratch, ledger.ordinal), scratch=scratch)
