"""Opens a lake, and brings its index up to date with its sessions."""

import os
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

from aco.api.lake_entry import entry_of, why_skipped
from aco.errors import AcoError
from aco.store.lake import index
from aco.store.lake.entries import SCHEMA, Entry
from aco.store.lake.folders import (
    HALF_WRITTEN,
    Skipped,
    bucket_address,
    default_root,
    resolve,
    session_folders,
)
from aco.store.lake.index import Lake, stamp_of, storable
from aco.store.lake.since import parse_since
from aco.store.metadata import ENVIRONMENT_FILE, METADATA_FILE, SPOOL
from aco.store.progress import Progress
from aco.store.schema import TABLES
from aco.store.scratch import sweep_scratch
from aco.store.session_layout import LATE_SESSION

# The paths whose status shows that a session has changed. aco always replaces session.json or a
# file in metrics/, which also changes the folder. The other files catch edits in place. Keep the
# list short: each path costs a system call for each session.
_WATCHED = ["", METADATA_FILE, ENVIRONMENT_FILE, "metrics"]
_WATCHED += [TABLES["steps"].file, TABLES["rollups"].file]


def open_lake(
    root: str | os.PathLike[str] | None = None,
    progress: Progress = lambda label, share: None,
    rebuild: bool = False,
    read_only: bool = False,
    for_listing: bool = False,
) -> Lake:
    """Open a folder or bucket of sessions, or a single session. Default: ACO_OUT, or ./sessions.

    With `read_only`, no session is changed: a spool is read into memory, and not made into tables.
    With `for_listing`, only the index is wanted, so a long session that is recording gets none.
    """
    if root is None:
        folder = os.path.abspath(os.path.expanduser(default_root()))
        if not os.path.lexists(folder):
            return Lake(folder, SCHEMA.empty_table(), [])
    elif address := bucket_address(root):
        from aco.api.shared_lake import open_shared_lake

        return open_shared_lake(address, progress, rebuild)
    else:
        folder = str(resolve(root)).removesuffix(f"/{METADATA_FILE}")
    if storable(folder) != folder:
        raise AcoError(f"the name of {folder} is not UTF-8", "Rename it, or link to it.")
    skipped: list[Skipped] = []
    try:
        names = list(session_folders(folder, skipped))
    except OSError as error:
        fix = "Check its permissions." if isinstance(error, PermissionError) else ""
        raise AcoError(
            f"cannot read {folder}: {error.strerror}",
            fix or "Give a session, or the folder that holds <date>/<id>/.",
        ) from None
    if names == ["."]:
        return index.lake_of(folder, entry_of(folder, read_only, for_listing))
    if not read_only:
        sweep_scratch(folder)
    if rebuild:
        index.forget(folder)
    stamps = {f"{folder}/{name}": _stamp(f"{folder}/{name}") for name in names}
    describe = partial(_describe_all, read_only=read_only, for_listing=for_listing)
    return index.refreshed(folder, stamps, describe, skipped, progress, read_only)


def choose(lake: Lake, since: str | None, **labels: str | None) -> Lake:
    """Filter a lake by the --since and label flags. Raises if they exclude every session."""
    chosen = lake.where(**labels).since(None if since is None else parse_since(since))
    if lake.table.num_rows and not chosen.table.num_rows:
        given = {"since": since, **labels}
        flags = " ".join(f"--{name} {text}" for name, text in given.items() if text is not None)
        raise AcoError(
            f"none of the {lake.table.num_rows:,} sessions in {lake.root} matches {flags}",
            "`aco ls` shows what is there.",
        )
    return chosen


def _stamp(folder: str) -> int:
    """A number that changes with the session, and with its permissions."""
    state: list[object] = []
    for name in _WATCHED:
        try:
            found = os.stat(f"{folder}/{name}")
            # ctime, unlike mtime, also moves with permissions, and cannot be put back.
            state += (found.st_ctime_ns, found.st_size)
        except OSError as error:
            state.append(error.errno)
    if os.access(spool := f"{folder}/{SPOOL}", os.F_OK, effective_ids=True):
        for own in (spool, f"{spool}/{LATE_SESSION}/{SPOOL}"):
            with suppress(OSError), os.scandir(own) as files:
                state += sorted((file.name, file.stat().st_mtime_ns) for file in files)
    return stamp_of(state)


def _describe_all(
    folders: list[str], read_only: bool, for_listing: bool
) -> Iterator[tuple[Entry, int] | Skipped]:
    """For each folder, its index entry and stamp, or the reason why it is skipped."""
    for folder in folders:
        if storable(folder) != folder:
            yield Skipped(storable(folder), "its name is not UTF-8")
            continue
        try:
            os.stat(f"{folder}/{METADATA_FILE}")
            # Taken first, so that a change meanwhile is noticed the next time.
            stamp = _stamp(folder)
            entry = entry_of(folder, read_only, for_listing)
            if read_only and os.path.isdir(f"{folder}/{SPOOL}"):
                stamp = index.provisional(stamp)
            # A recorder can die without touching a file, so a live session is always read again.
            yield entry, 0 if entry.status == "recording" else stamp
        except FileNotFoundError:
            # Retention may have removed it meanwhile.
            if os.path.isdir(folder):
                yield Skipped(folder, HALF_WRITTEN)
        except OSError as error:
            yield Skipped(folder, f"cannot read it: {error.strerror}")
        except AcoError as error:
            yield Skipped(folder, why_skipped(error, folder))
