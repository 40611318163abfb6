"""A session's row in the index of a lake."""

import os
from collections.abc import Collection
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from aco.errors import AcoError
from aco.store.bundle import Bundle
from aco.store.lake.entries import Entry
from aco.store.lake.saved_entry import is_from_another_release, read_saved
from aco.store.metadata import SPOOL, read_metadata

# The recorded tables that an entry's figures come from.
_DESCRIBED = {"steps", "open_steps", "rollups", "devices", "gpu_events"}
_DESCRIBED |= {"kernels", "copies", "kernel_windows"}


def entry_of(folder: str, read_only: bool = False, for_listing: bool = False) -> Entry:
    """The session's index entry: the saved one if that is current, or else a new one.

    With `read_only`, a spool is read into memory, and no table is written. With that or
    `for_listing`, a long session that is recording is described from its tallies.
    """
    has_spool = os.path.isdir(f"{folder}/{SPOOL}")
    # Building the tables writes files and opens the rings that the spool names, so another user's
    # spool is left alone.
    builds = has_spool and not read_only and os.stat(folder).st_uid == os.geteuid()
    is_tallied = (has_spool and read_only) or (builds and for_listing)
    if is_tallied and (entry := _from_tallies(folder, read_only)):
        return entry
    if has_spool and read_only and (entry := _from_spool(folder)):
        return entry
    if not builds and (saved := read_saved(folder)):
        return saved
    # Imported late, because an index that is up to date needs none of the analyses.
    from aco.api.session_folder import read_session
    from aco.govern.fleet.describe import describe

    if builds:
        bundle = read_session(Path(folder))[0]
        if not bundle.held and (saved := read_saved(folder)):
            return saved
    else:
        bundle = Bundle(Path(folder), read_metadata(Path(folder)))
    return describe(bundle, folder, afresh=is_from_another_release(folder))


def _from_tallies(folder: str, read_only: bool) -> Entry | None:
    """The entry of a long session that is recording. None for any other."""
    from aco.spool.tallies import tally

    # A reader may seal the session, and remove its spool, meanwhile.
    found = None
    with suppress(FileNotFoundError):
        found = tally(Path(folder), read_only)
    if found is None:
        return None
    from aco.analyze import gpu_time, latency
    from aco.govern.fleet.describe import describe
    from aco.store.conform import conform

    bundle, durations = found
    entry = describe(bundle, folder)
    rows = conform("steps", durations, [*latency.COLUMNS, *gpu_time.STEP_COLUMNS])
    exact = latency.measure_steps(rows).by_name
    steps = [
        replace(step, median_ns=own.median_ns, p99_ns=own.p99_ns)
        if (own := exact.get(step.name)) and own.count == step.count
        else step
        for step in entry.steps
    ]
    return replace(entry, steps=steps, bottleneck=None)


def _from_spool(folder: str) -> Entry | None:
    """The entry of a session whose spool is ahead of its tables. None if they are up to date."""
    from aco.api.saved_summary import saved_or_new_summary
    from aco.api.session_folder import peek_folder
    from aco.govern.fleet.describe import describe

    bundle = peek_at(Path(folder), _DESCRIBED)
    if not bundle.held:
        return None
    entry = describe(bundle, folder)
    # The bottleneck takes a whole analysis, which a live session would need again for each list.
    if entry.status == "recording":
        return replace(entry, bottleneck=None)
    summary = saved_or_new_summary(*peek_folder(Path(folder)))
    return replace(entry, bottleneck=summary.bottleneck.class_)


def peek_at(folder: Path, tables: Collection[str]) -> Bundle:
    """Read a session without changing it. Of what only its spool has, `tables` alone are kept."""
    from aco.spool.assemble import peek

    # Unlike a slice, an empty table does not keep the rows' memory.
    return peek(folder, lambda name, rows: rows if name in tables else rows.schema.empty_table())


def why_skipped(error: AcoError, folder: str) -> str:
    """The error's message without the session's path, for a list of skipped sessions."""
    return error.message.replace(f"{folder}/", "").replace(folder, "it")
