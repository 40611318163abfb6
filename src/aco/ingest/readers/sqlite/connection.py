"""Opening someone else's SQLite file without changing it or leaving a file beside it."""

import os
import shutil
import sqlite3
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from itertools import repeat
from operator import length_hint
from pathlib import Path

from aco.ingest.input_file import InputFile
from aco.ingest.readers.sqlite.direct import DirectQueries

MAGIC = b"SQLite format 3\0"
# A table may really be a view that never ends, so SQLite's instructions are counted.
_FREE_INSTRUCTIONS, _INSTRUCTIONS_PER_BYTE = 5_000_000, 100
_COUNTED_EVERY = 1000
_MAX_VALUE_BYTES = 64 << 20


def _page_bytes(head: bytes) -> int:
    size = int.from_bytes(head[16:18])
    return size if size > 1 else 1 << 16


def is_cut_off(file: InputFile) -> bool:
    """Check whether the file ends inside a page, or has fewer pages than its header says."""
    page_bytes, size_bytes = _page_bytes(file.binary_head), file.plain_path.stat().st_size
    # The header's page count holds only if the writer kept these two counters equal.
    pages = (
        int.from_bytes(file.binary_head[28:32])
        if file.binary_head[24:28] == file.binary_head[92:96]
        else 0
    )
    return size_bytes % page_bytes != 0 or (size_bytes < pages * page_bytes and not _logs(file))


def _logs(file: InputFile) -> dict[str, Path]:
    """Find the WAL or journal that a running or killed writer has left beside the database."""
    stem = os.path.realpath(file.path)
    # For x.db.gz, the log x.db-wal is used only if there is no x.db that it could belong to.
    if not os.path.exists(stem.removesuffix(".gz")):
        stem = stem.removesuffix(".gz")
    logs = {end: Path(stem + end) for end in ("-wal", "-journal")}
    return {end: log for end, log in logs.items() if log.is_file() and log.stat().st_size}


@contextmanager
def connected(file: InputFile) -> Iterator[tuple[sqlite3.Connection, DirectQueries]]:
    """Open the database, or a scratch copy of it if it has a log or ends in a partial page."""
    with ExitStack() as stack:
        path, mode = file.plain_path.absolute(), "immutable=1"
        size_bytes = path.stat().st_size
        torn_bytes = size_bytes % _page_bytes(file.binary_head)
        if (logs := _logs(file)) or torn_bytes:
            # A copy is needed because applying a log writes to the database, and because SQLite
            # would read a partial page as if it ended in zeros.
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=file.scratch)))
            path, mode = shutil.copyfile(path, folder / "copy"), "mode=rw"
            os.truncate(path, size_bytes - torn_bytes)
            for ending, log in logs.items():
                shutil.copyfile(log, f"{path}{ending}")
        uri = f"{path.as_uri()}?{mode}"
        connection = sqlite3.connect(uri, uri=True, isolation_level=None)
        stack.enter_context(closing(connection))
        connection.text_factory = lambda text: text.decode(errors="replace")
        # Without this, SQLite refuses every page of a file that is shorter than its header says.
        connection.execute("PRAGMA writable_schema = ON")
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, _MAX_VALUE_BYTES)
        size_bytes += sum(log.stat().st_size for log in logs.values())
        allowed = _FREE_INSTRUCTIONS + _INSTRUCTIONS_PER_BYTE * size_bytes
        direct = DirectQueries(uri, _MAX_VALUE_BYTES, allowed)
        # Two copies of SQLite in one process must not share a file that either of them locks.
        direct.has_given_up = path != file.plain_path.absolute()
        with _limited_work(file, connection, allowed):
            yield connection, direct


@contextmanager
def _limited_work(file: InputFile, connection: sqlite3.Connection, allowed: int) -> Iterator[None]:
    """Stop queries, and raise AcoError, once SQLite has done too much work for the file's size."""
    remaining = repeat(0, allowed // _COUNTED_EVERY)
    # Not a Python function: sqlite3 would swallow a KeyboardInterrupt that is raised in one.
    connection.set_progress_handler(partial(next, remaining, 1), _COUNTED_EVERY)
    yield
    if not length_hint(remaining):
        raise file.past_limit(
            f"takes more than the limit of {_INSTRUCTIONS_PER_BYTE} SQLite instructions for each "
            "of its bytes, as a view that never ends does"
        )
