"""A spool as it stands: its processes, and whether it has changed. This needs no pyarrow."""

import hashlib
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, replace
from pathlib import Path

from aco.spool.late_workers import is_late_spool_hidden, late_spool, missed_steps
from aco.spool.ledger import Ledger, settle_ledgers
from aco.store.files import locked
from aco.store.metadata import SPOOL, Metadata, read_metadata
from aco.store.session_layout import CLOSED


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
