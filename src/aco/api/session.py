"""`aco.open`, and the session that it returns."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from aco._native import call_for_host
from aco.api.session_folder import read_session
from aco.errors import AcoError
from aco.store.bundle import Bundle
from aco.store.lake.folders import bucket_address, resolve
from aco.store.metadata import METADATA_FILE, Collector, Metadata
from aco.store.schema import spec_of

if TYPE_CHECKING:
    from aco.analyze.summary import Summary


class Session:
    """The tables of one session, and what they show."""

    def __init__(self, bundle: Bundle, summary: Summary | None = None) -> None:
        self._bundle = bundle
        self._summary = summary

    @property
    def path(self) -> Path | None:
        return self._bundle.path

    def table(self, name: str) -> pa.Table:
        """One of the tables in docs/bundle.md. It has no rows if the session has no such data."""
        return call_for_host(lambda: self._bundle.table(name)).cast(spec_of(name).schema)

    def summary(self) -> Summary:
        if self._summary is None:
            self._summary = call_for_host(self._summarize)
        return self._summary

    def _summarize(self) -> Summary:
        # The analyses take long to import, and reading a table needs none.
        from aco.analyze.summary import summarize

        return summarize(self._bundle)

    def __repr__(self) -> str:
        return f"<aco session {self.path}, {self._bundle.metadata.status}>"


def open_session(path: str | os.PathLike[str], to_judge: bool = False) -> Session:
    """Open a session by its path, id or bucket address.

    `to_judge` is for comparisons and checks: `latest` then skips incidents.
    """
    if not isinstance(path, str | os.PathLike):
        raise AcoError(f"a session cannot be opened from {path!r}", "Give its folder's path.")
    if address := bucket_address(path):
        from aco.api.shared_lake import local_copy

        path = local_copy(address, to_judge)
    return Session(*read_session(_find_session(resolve(path, to_judge))))


def bundle_of(session: Session) -> Bundle:
    """The session's bundle. It is for aco's own use, and not part of the public interface."""
    return session._bundle


def empty_session() -> Session:
    """The session that the API returns when nothing was recorded."""
    off = Collector("off", "nothing was recorded: aco is disabled, or could not write")
    collectors = dict.fromkeys(("steps", "gc", "system", "kernels"), off)
    return Session(Bundle(None, Metadata("", "recording", "complete", collectors=collectors)))


def save_results(folder: Path, session: Session) -> None:
    """Analyze the session, and write its result files into the folder."""
    from aco.api.result_files import write_results

    session._summary = write_results(folder, session._bundle)


def _find_session(path: Path) -> Path:
    """The session's folder, given that folder, its session.json, or a root with just one."""
    if path.name == METADATA_FILE:
        return path.parent
    if os.path.exists(path / METADATA_FILE):
        return path
    if not os.path.isdir(path):
        problem = "is not a folder" if os.path.exists(path) else "does not exist"
        raise AcoError(
            f"{path} {problem}", "Give a session's folder, `latest`, or an id from `aco ls`."
        )
    found = sorted([*path.glob(f"*/{METADATA_FILE}"), *path.glob(f"*/*/{METADATA_FILE}")])
    if len(found) > 1:
        newest = max(found, key=lambda file: file.parent.name).parent
        raise AcoError(f"{path} holds {len(found)} sessions", f"Give one; the newest is {newest}.")
    return found[0].parent if found else path
