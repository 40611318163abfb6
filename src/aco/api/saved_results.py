"""What a session's summary is computed from, which decides whether a saved one can be used.

A repeated `aco show` needs no more than this, so it must not import pyarrow or an analysis.
"""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from aco.errors import AcoError
from aco.spool.state import present_digest
from aco.store.calibration_path import calibration_path
from aco.store.metadata import PARTITION_FILE, SPOOL, Metadata, read_metadata
from aco.store.saved import Saved, file_state

# The name under which a summary's JSON is saved.
SUMMARY = "summary"
# No analysis reads these, nor the JSON in metrics/. They are results, or not yet tables.
_NOT_READ = {SPOOL, "attribution", "regress", "report", PARTITION_FILE}


def files_state(folder: Path) -> object:
    """The state of the files that an analysis can read. Take it before reading any of them."""
    return [(name, file_state(folder / name)) for name in sorted(_names(folder))]


def _names(folder: Path, within: str = "") -> Iterator[str]:
    try:
        names = [within + name for name in os.listdir(folder / within) if name[0] != "."]
    except OSError:
        return
    for name in set(names) - _NOT_READ:
        if name.endswith(".parquet" if within == "metrics/" else (".parquet", ".json")):
            yield name
        elif not within:
            yield from _names(folder, f"{name}/")


def saved_as_read(
    folder: Path, files: object, metadata: Metadata, read_only: bool = False
) -> Saved | None:
    """The saved results of a session that was read after `files_state` had returned `files`.

    One that is still recording has none, since the ages of its open steps grow.
    """
    if metadata.status == "recording":
        return None
    return _saved(folder, files, metadata.spool_digest, read_only)


def saved_as_written(folder: Path, metadata: Metadata) -> Saved | None:
    """The same for a session that the caller has just written, unless another has changed it."""
    files = files_state(folder)
    with suppress(AcoError):
        if read_metadata(folder) == metadata:
            return saved_as_read(folder, files, metadata)
    return None


def saved_now(folder: Path) -> Saved | None:
    """The saved results of a session as it stands. None if it cannot be read."""
    files = files_state(folder)
    with suppress(AcoError, OSError):
        return _saved(folder, files, present_digest(folder), read_only=False)
    return None


def _saved(folder: Path, files: object, spool_digest: str | None, read_only: bool) -> Saved:
    # A session without a calibration of its own is judged by this host's.
    calibration = calibration_path(), file_state(calibration_path())
    return Saved(folder.absolute(), (files, spool_digest, calibration), read_only)
