"""A spool as it stands: its processes, and whether it has changed. This needs no pyarrow."""

import hashlib
import os
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from aco.spool.late_workers import is_late_spool_hidden, late_spool, missed_steps
from aco.spool.ledger import Ledger, settle_ledgers
from aco.store.files import locked
from aco.store.metadata import SPOOL, Metadata, read_metadata
from aco.store.saved import Saved, file_state
from aco.store.session_layout import CLOSED

# With more files than this in a spool, its digest is saved, since each ledger takes time to read.
_MANY_FILES = 500


@dataclass
class ProcessFiles:
    """One process's ledger and segments."""

    folder: Path
    ledger: Ledger

    def segments(self) -> list[Path]:
        scratch = self.ledger.scratch
        recovered = sorted(scratch.glob(f"p{self.ledger.ordinal}-*.segment")) if scratch else []
        return [self.folder / name for name in self.ledger.segments] + recovered


@contextmanager
def opened(
    folder: Path, read_only: bool = False
) -> Iterator[tuple[Metadata, list[ProcessFiles] | None]]:
    """Gives a session's metadata and each process's files, or None for those if it is sealed.

    Unless `read_only`, it locks the session, and recovers dead processes' rings into the spool.
    """
    spool = folder / SPOOL
    with nullcontext() if read_only else locked(folder):
        metadata = read_metadata(folder)
        if metadata.sealed or not spool.is_dir():
            yield metadata, None
            return
        metadata = replace(metadata, end_ns=_closed_at(spool) or metadata.end_ns)
        with tempfile.TemporaryDirectory(prefix="aco-") as scratch:
            yield metadata, _processes(spool, Path(scratch), metadata.end_ns, read_only)


def _processes(
    spool: Path, scratch: Path, end_ns: int | None, read_only: bool
) -> list[ProcessFiles]:
    parts = [
        ProcessFiles(folder, ledger)
        for folder in filter(None, (spool, late_spool(spool)))
        for ledger in settle_ledgers(folder, scratch, end_ns, read_only)
    ]
    # Workers use the second spool only once their parent has ended.
    if is_late_spool_hidden(spool) and any(part.ledger.state != "running" for part in parts):
        parts.append(ProcessFiles(spool, Ledger(-1, "finished", is_sum=True, is_hidden=True)))
    if missed := missed_steps(spool):
        parts.append(ProcessFiles(spool, Ledger(-1, "finished", is_sum=True, missed_steps=missed)))
    return parts


def _closed_at(spool: Path) -> int | None:
    try:
        return int((spool / CLOSED).read_text())
    except (OSError, ValueError):
        return None


def size_of(segment: Path) -> int | None:
    """None if the size cap has just removed it."""
    try:
        return segment.stat().st_size
    except FileNotFoundError:
        return None


def spooled_bytes(parts: Sequence[ProcessFiles]) -> int:
    return sum(size_of(path) or 0 for part in parts for path in part.segments())


def digest_of(metadata: Metadata, parts: list[ProcessFiles]) -> str:
    """A hash of the spool's state, which tells whether the tables need to be written again."""
    state = [
        (replace(part.ledger, scratch=None), [(own.name, size_of(own)) for own in part.segments()])
        for part in parts
    ]
    return hashlib.sha256(repr((metadata.end_ns, state)).encode()).hexdigest()[:16]


def present_digest(folder: Path) -> str | None:
    """The `spool_digest` that the session would have if its tables were brought up to date."""
    metadata, spool, saved = read_metadata(folder), folder / SPOOL, None
    if not metadata.sealed and spool.is_dir() and len(os.listdir(spool)) > _MANY_FILES:
        saved = Saved(folder, (metadata.end_ns, _files_state(spool)))
        if digest := saved.read("digest"):
            return digest.decode()
    with opened(folder) as (metadata, parts):
        if parts is None:
            return metadata.spool_digest
        found = digest_of(metadata, parts)
    # Any other process can change its state without changing a file.
    ledgers = (part.ledger for part in parts)
    if saved and all(own.state in ("finished", "recovered") and not own.scratch for own in ledgers):
        saved.write("digest", found.encode())
    return found


def _files_state(spool: Path) -> object:
    files = [
        (name, file_state(f"{own}/{name}"))
        for own in filter(None, (spool, late_spool(spool)))
        for name in os.listdir(own)
    ]
    return files, missed_steps(spool), is_late_spool_hidden(spool)
