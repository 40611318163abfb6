"""Lists the sessions that the dashboard may show, and opens them without changing them."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from aco.api.lake import open_lake
from aco.api.lake_entry import peek_at
from aco.api.session import Session, peek_session
from aco.dashboard.refreshed import Refreshed
from aco.errors import AcoError
from aco.store.bundle import Bundle
from aco.store.lake.entries import Entry
from aco.store.lake.folders import Skipped, bucket_address
from aco.store.lake.index import Lake
from aco.store.metadata import Metadata
from aco.store.progress import Progress

_LINKED = "it is or holds a symbolic link or a special file, and those may lead out of the lake"


class NoSuchSessionError(AcoError):
    pass


def status_of(error: AcoError) -> int:
    """The HTTP status of a page that reports the error."""
    return 404 if isinstance(error, NoSuchSessionError) else 422


@dataclass(frozen=True)
class Snapshot:
    """The lake's index, as it was read at `wall_ns`."""

    lake: Lake
    wall_ns: int
    # True while the lake is being read again, so that this may lack the newest sessions.
    is_behind: bool = False


class Catalog:
    def __init__(self, root: str | None, progress: Progress = lambda label, share: None) -> None:
        def read(progress: Progress = lambda label, share: None) -> Snapshot:
            wall_ns = time.time_ns()
            lake = _contained(open_lake(root, progress, read_only=True))
            # A process that the daemon serves has an empty session of its own beside the daemon's.
            if pc.any(is_twin := lake.table["handed_over"]).as_py():
                lake = replace(lake, table=lake.table.filter(pc.invert(is_twin)))
            return Snapshot(lake, wall_ns)

        self._snapshots = Refreshed(lambda: read(progress), lambda last: read())

    @property
    def last(self) -> Snapshot:
        return self._snapshots.last

    def current(self) -> Snapshot:
        snapshot, is_behind = self._snapshots.get()
        return replace(snapshot, is_behind=is_behind)

    def entry(self, name: str) -> Entry:
        """Find a session by its id, or by a prefix of that.

        A name from a request is only ever looked up in the index, never used as a path.
        """

        def find(lake: Lake) -> Entry | None:
            return next(iter(lake.where(id=name).entries()), None) or lake.find(name)

        if name and (entry := find(self.last.lake) or find(self._snapshots.fresh().lake)):
            return entry
        raise NoSuchSessionError(
            f"there is no session {name!r} in this lake", "Pick one from the list of sessions."
        )

    def state(self, entry: Entry) -> tuple[tuple[str, int, int], ...]:
        """A cache key that changes whenever one of the session's files does."""
        with _vanishing(entry):
            folder = str(_folder_of(entry))
            files = _plain_files(folder if folder != entry.path else self.last.lake.root, folder)
            if files is None:
                raise NoSuchSessionError(f"{entry.id} is not shown: {_LINKED}", "Copy it in.")
            return tuple((own.path, own.stat().st_size, own.stat().st_mtime_ns) for own in files)

    def open(self, entry: Entry) -> Session:
        """The session as it stands, with all that a live one has recorded so far."""
        self.state(entry)
        with _vanishing(entry):
            return peek_session(_folder_of(entry))

    def tables(self, entry: Entry, *names: str) -> Bundle:
        """Some of a session's tables. From a bucket, nothing else is downloaded."""
        if not bucket_address(entry.path):
            self.state(entry)
            with _vanishing(entry):
                return peek_at(Path(entry.path), names)
        from aco.store.lake.datasets import dataset_of

        lake = self.last.lake.where(id=entry.id)
        with _vanishing(entry):
            held = {
                name: dataset_of(lake, name).to_table() for name in names if name in entry.tables
            }
        return Bundle(None, Metadata(entry.id, "import"), held)


def _folder_of(entry: Entry) -> Path:
    if address := bucket_address(entry.path):
        from aco.api.shared_lake import local_copy

        return local_copy(address)
    return Path(entry.path)


@contextmanager
def _vanishing(entry: Entry) -> Iterator[None]:
    """Report an OSError as a session that was removed or changed meanwhile."""
    try:
        yield
    except OSError:
        raise NoSuchSessionError(
            f"{entry.id} was removed or changed while it was read", "Load the page again."
        ) from None


def _contained(lake: Lake) -> Lake:
    """Drop the sessions with symbolic links or special files, which may lead out of the lake."""
    if bucket_address(lake.root):
        return lake

    def is_plain(path: str) -> bool:
        try:
            return _plain_files(lake.root, path) is not None
        except OSError:
            # Opening it will say what is wrong.
            return True

    paths = lake.table["path"].to_pylist()
    plain = list(map(is_plain, paths))
    linked = [Skipped(path, _LINKED) for path, kept in zip(paths, plain, strict=True) if not kept]
    # The reason why a linked file could not be read might quote its content, so it is replaced.
    skipped = [own if is_plain(own.path) else Skipped(own.path, _LINKED) for own in lake.skipped]
    table = lake.table.filter(pa.array(plain, pa.bool_())) if linked else lake.table
    return replace(lake, table=table, skipped=skipped + linked)


def _plain_files(root: str, folder: str) -> list[os.DirEntry[str]] | None:
    """A session's files, or None if it, or anything in it, is not a plain file or folder."""
    above = folder
    while len(above) > len(root):
        if os.path.islink(above):
            return None
        above = os.path.dirname(above)
    files, waiting = [], [folder]
    while waiting:
        with os.scandir(waiting.pop()) as found:
            for item in found:
                if item.is_file(follow_symlinks=False):
                    files.append(item)
                elif item.is_dir(follow_symlinks=False):
                    waiting.append(item.path)
                else:
                    return None
    return files
