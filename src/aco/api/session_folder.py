"""Reads a session's folder, first bringing its tables up to date with its spool."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from aco.api.saved_results import files_state, saved_as_read, saved_as_written
from aco.collect import recorders
from aco.errors import AcoError
from aco.spool.assemble import assemble, peek
from aco.store.bundle import Bundle
from aco.store.saved import Saved

if TYPE_CHECKING:
    from aco.analyze.summary import Summary


def read_session(folder: Path) -> tuple[Bundle, Summary | None, Saved | None]:
    """Return the session's tables, a new summary if they changed, and its saved results."""
    recorders.flush_into(folder)
    files = files_state(folder)
    try:
        bundle, changed = assemble(folder)
    except OSError as error:
        raise AcoError(
            f"cannot read {folder}: {error.strerror}", "Check its permissions."
        ) from None
    if not changed:
        return bundle, None, saved_as_read(folder, files, bundle.metadata)
    # The analyses take long to import, and an unchanged session needs none.
    from aco.api.result_files import write_results

    saved = saved_as_written(folder, bundle.metadata)
    with suppress(OSError):
        return bundle, write_results(folder, bundle, saved), saved
    return bundle, None, saved


def peek_folder(folder: Path) -> tuple[Bundle, Saved | None]:
    """Return the session's tables as they stand, and its saved results. Nothing in it changes."""
    files, bundle = files_state(folder), peek(folder)
    return bundle, saved_as_read(folder, files, bundle.metadata, read_only=True)
