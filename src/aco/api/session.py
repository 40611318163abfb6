"""`aco.open`, and the session that it returns."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

import pyarrow as pa

from aco._native import call_for_host
from aco.api.saved_results import saved_as_written
from aco.api.session_folder import peek_folder, read_session
from aco.api.session_names import folder_of
from aco.store.bundle import Bundle
from aco.store.kinds import policy_of
from aco.store.metadata import Collector, Metadata
from aco.store.saved import Saved
from aco.store.schema import spec_of

if TYPE_CHECKING:
    from aco.analyze.summary import Summary


class Session:
    """The tables of one session, and what they show."""

    def __init__(
        self, bundle: Bundle, summary: Summary | None = None, saved: Saved | None = None
    ) -> None:
        self._bundle = bundle
        self._summary = summary
        self._saved = saved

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
        from aco.api.saved_summary import saved_or_new_summary

        return saved_or_new_summary(self._bundle, self._saved)

    def __repr__(self) -> str:
        return f"<aco session {self.path}, {self._bundle.metadata.status}>"


def open_session(path: str | os.PathLike[str], to_judge: bool = False) -> Session:
    """Open a session by its path, id or bucket address.

    `to_judge` is for comparisons and checks: `latest` then skips incidents.
    """
    return Session(*read_session(folder_of(path, to_judge)))


def peek_session(folder: Path) -> Session:
    """Open a session as it stands, without changing it or taking its lock."""
    bundle, saved = peek_folder(folder)
    return Session(bundle, saved=saved)


def bundle_of(session: Session) -> Bundle:
    """The session's bundle. It is for aco's own use, and not part of the public interface."""
    return session._bundle


def saved_of(session: Session) -> Saved | None:
    """Where results of the session, as it was opened, are saved. None if they cannot be."""
    return session._saved


def empty_session() -> Session:
    """The session that the API returns when nothing was recorded."""
    off = Collector("off", "nothing was recorded: aco is disabled, or could not write")
    collectors = dict.fromkeys(("steps", "gc", "system", "kernels"), off)
    return Session(Bundle(None, Metadata("", "recording", "complete", collectors=collectors)))


def save_results(folder: Path, session: Session) -> None:
    """Analyze the session, and write its result files into the folder."""
    from aco.api.result_files import write_results

    metadata = session._bundle.metadata
    # Most of the daemon's sessions are never opened, and a saved summary would only fill its lake.
    if not policy_of(metadata.kind).made_by_daemon:
        session._saved = saved_as_written(folder, metadata)
    session._summary = write_results(folder, session._bundle, session._saved)
