"""The index of a lake: a row for each session, made again for any whose files have changed.

Each user has an index of their own, which only they can read. It therefore never shows one
user another's sessions, and nobody has to trust what somebody else wrote.
"""

import hashlib
import os
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from aco.errors import AcoError
from aco.store.files import atomic
from aco.store.lake.entries import ENTRY_VERSION, SCHEMA, Entry, as_row, from_row
from aco.store.lake.folders import HOW_TO_FILL, Skipped, bucket_address, only_match
from aco.store.metadata import FORMAT_VERSION
from aco.store.progress import Progress
from aco.store.saved import cache_home

# With the versions in its name, two releases that share a lake never read each other's index.
_NAME = f"index-{ENTRY_VERSION}.{FORMAT_VERSION}"
_STORED = SCHEMA.append(pa.field("stamp", pa.int64()))
_BATCH_ROWS = 500


@dataclass(frozen=True)
class Lake:
    """The index of a lake's sessions, or of some of them."""

    root: str
    # A row for each session, with the fields of `Entry`. Oldest first.
    table: pa.Table
    skipped: list[Skipped]

    def entries(self) -> list[Entry]:
        """Every row as an Entry. Filter or slice a large lake first, since this is slow."""
        return [from_row(row) for row in self.table.to_pylist()]

    def where(self, **fields: str | None) -> "Lake":
        """The sessions whose fields have these values. None allows any."""
        table = self.table
        for name, value in fields.items():
            if value is not None:
                table = table.filter(pc.equal(table[name], storable(value)))
        return Lake(self.root, table, self.skipped)

    def since(self, wall_ns: int | None) -> "Lake":
        if wall_ns is None:
            return self
        is_recent = pc.greater_equal(self.table["end_wall_ns"], wall_ns)
        return Lake(self.root, self.table.filter(is_recent), self.skipped)

    def newest(self, count: int) -> "Lake":
        return Lake(self.root, self.table.slice(max(self.table.num_rows - count, 0)), self.skipped)

    def without(self, skipped: list[Skipped]) -> "Lake":
        paths = pa.array([item.path for item in skipped], pa.string())
        table = self.table.filter(pc.invert(pc.is_in(self.table["path"], paths)))
        return Lake(self.root, table, self.skipped + skipped)

    def find(self, prefix: str) -> Entry | None:
        match = only_match(self.table["id"].to_pylist(), prefix, self.root)
        return self.where(id=match).entries()[0] if match else None


def lake_of(root: str, entry: Entry) -> Lake:
    """A lake of a single session."""
    skipped: list[Skipped] = []
    return Lake(root, _as_table([as_row(entry)], skipped).drop_columns("stamp"), skipped)


def storable(text: str) -> str:
    """The text as valid UTF-8. A file's name or a label may hold bytes that are not."""
    return text.encode(errors="backslashreplace").decode()


def stamp_of(state: object) -> int:
    """A 64-bit hash of `state`, for the `stamps` of `refreshed`."""
    digest = hashlib.blake2b(repr(state).encode(), digest_size=8).digest()
    return int.from_bytes(digest, signed=True)


def provisional(stamp: int) -> int:
    """The stamp of an entry whose figures are right, but whose tables may not be written yet."""
    return ~stamp


def cache_folder(root: str) -> Path:
    return cache_home() / hashlib.sha256(os.fsencode(root)).hexdigest()[:16]


def refreshed(
    root: str,
    stamps: Mapping[str, int],
    describe: Callable[[list[str]], Iterable[tuple[Entry, int] | Skipped]],
    skipped: list[Skipped],
    progress: Progress,
    keeps_provisional: bool = False,
) -> Lake:
    """Loads the index, and has `describe` make the entries of new and changed sessions.

    `stamps` has a number for each session's path, which changes when the session does.
    """
    stored = _read(root)
    pairs = zip(stored["path"].to_pylist(), stored["stamp"].to_pylist(), strict=True)
    is_current = np.array(
        [
            stamps.get(path) == stamp
            or (keeps_provisional and stamps.get(path) == provisional(stamp))
            for path, stamp in pairs
        ],
        bool,
    )
    parts = [stored if is_current.all() else stored.filter(is_current)]
    known = set(parts[0]["path"].to_pylist())
    wanted = [path for path in stamps if path not in known]
    rows: list[dict[str, Any]] = []
    try:
        for done, found in enumerate(describe(wanted)):
            progress("indexing", done / len(wanted))
            if isinstance(found, Skipped):
                skipped.append(found)
                continue
            rows.append(as_row(found[0]) | {"stamp": found[1]})
            if len(rows) == _BATCH_ROWS:
                parts.append(_as_table(rows, skipped))
                rows = []
    finally:
        # Also when interrupted, so that the next command goes on from here.
        table = pa.concat_tables([*parts, _as_table(rows, skipped)])
        if table.num_rows > len(known) or not is_current.all():
            table = table.sort_by([(name, "ascending") for name in ("start_wall_ns", "id", "path")])
            _write(root, table)
    table = _without_copies(table.drop_columns("stamp"), skipped)
    return Lake(root, table, sorted(skipped, key=lambda item: item.path))


def _as_table(rows: list[dict[str, Any]], skipped: list[Skipped]) -> pa.Table:
    """The entries as a table. Any that does not fit the schema is added to `skipped`."""
    try:
        return pa.Table.from_pylist(rows, _STORED)
    except (pa.ArrowException, OverflowError, TypeError, UnicodeError) as error:
        if len(rows) > 1:
            return pa.concat_tables(_as_table([row], skipped) for row in rows)
        skipped.append(Skipped(rows[0]["path"], f"it is damaged ({error})"))
        return _STORED.empty_table()


def _without_copies(table: pa.Table, skipped: list[Skipped]) -> pa.Table:
    """Drops later sessions with the same id, since a copy within the lake would count twice."""
    if pc.count_distinct(table["id"]).as_py() == table.num_rows:
        return table
    first: dict[str, tuple[int, str]] = {}
    for row, found in enumerate(table.select(["id", "path"]).to_pylist()):
        kept_row, kept_path = first.setdefault(found["id"], (row, found["path"]))
        if kept_row != row:
            skipped.append(Skipped(found["path"], f"it is a copy of {kept_path}"))
    return table.take([row for row, _ in first.values()])


def _index_paths(root: str) -> list[Path]:
    """Where the index may be, in order: in the lake if it can be written, and in the cache."""
    cached = cache_folder(root) / f"{_NAME}.parquet"
    if os.path.isabs(root) and os.access(root, os.W_OK, effective_ids=True):
        return [Path(root, f".{_NAME}-user-{os.geteuid()}.parquet"), cached]
    return [cached]


def _read(root: str) -> pa.Table:
    """The saved index, or an empty one if none is intact and belongs to this user."""
    for path in _index_paths(root):
        with suppress(OSError, pa.ArrowException):
            with open(os.open(path, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK), "rb") as stream:
                if os.fstat(stream.fileno()).st_uid != os.geteuid():
                    continue
                # Copied, since one of Arrow's threads could release it as Python exits.
                contents = pa.BufferOutputStream()
                contents.write(stream.read())
            file = pq.ParquetFile(contents.getvalue(), page_checksum_verification=True)
            if file.schema_arrow.names == _STORED.names:
                return file.read().cast(_STORED)
    return _STORED.empty_table()


def _write(root: str, table: pa.Table) -> None:
    """Saves the index if it can. Without it, the next command is only slower."""
    for path in _index_paths(root):
        with suppress(OSError):
            with atomic(path) as scratch:
                descriptor = os.open(scratch, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
                with open(descriptor, "wb") as stream:
                    pq.write_table(table, stream, compression="zstd", write_page_checksum=True)
            return


def forget(root: str) -> None:
    """Deletes the saved index, so that it is built again."""
    for path in _index_paths(root):
        try:
            path.unlink(missing_ok=True)
        except OSError as error:
            raise AcoError(f"cannot remove {path}: {error.strerror}", "Remove it.") from None


def require_sessions(lake: Lake) -> None:
    """Raises AcoError if the lake has no session that can be read."""
    if lake.table.num_rows:
        return
    if lake.skipped:
        first = lake.skipped[0]
        raise AcoError(
            f"no session in {lake.root} can be read, of {len(lake.skipped)}; "
            f"{first.path}: {first.reason}",
            "`aco ls` says why for each.",
        )
    raise AcoError(f"there is no session in {lake.root}", how_to_fill(lake))


def how_to_fill(lake: Lake) -> str:
    if bucket_address(lake.root):
        return f"Fill it with `aco upload sessions {lake.root}`."
    return HOW_TO_FILL
