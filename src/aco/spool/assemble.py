"""Making a session's tables from its spool. This happens on first read, never while recording."""

import os
import shutil
import tempfile
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from aco.spool import attributes, device_times, stacks
from aco.spool.device_ends import DeviceEnds
from aco.spool.outcome import with_outcome
from aco.spool.repeats import without_repeats
from aco.spool.rollups import Rollups
from aco.spool.segments import ProcessSpool
from aco.spool.state import ProcessFiles, digest_of, opened, spooled_bytes
from aco.spool.tallies import forget_tallies
from aco.store.bundle import Bundle, writing_tables
from aco.store.conform import conform, no_rows
from aco.store.kinds import policy_of
from aco.store.metadata import (
    SPOOL,
    Metadata,
    read_metadata,
    write_metadata,
)
from aco.store.schema import SPOOLED, TABLES
from aco.store.session_layout import CLOSED

RowFilter = Callable[[str, pa.Table], pa.Table]
# A larger spool is not held in memory as Arrow tables, which take several times its size.
_MOST_HELD_BYTES = 16 << 20


def assemble(folder: Path) -> tuple[Bundle, bool]:
    """Brings the session's tables up to date with its spool. Also returns whether it wrote them."""
    with opened(folder) as (metadata, files):
        if files is None or (digest := digest_of(metadata, files)) == metadata.spool_digest:
            return Bundle(folder, metadata), False
        metadata, parts = replace(metadata, spool_digest=digest), _parts(files)
        try:
            return _write(folder, metadata, parts), True
        except OSError:
            # Read-only, or full.
            return _unwritten(folder, metadata, parts), False


def select(folder: Path, keep: RowFilter) -> Bundle:
    """Reads the recorded rows that `keep` returns into memory, without writing the tables."""
    with opened(folder) as (metadata, files):
        if files is not None:
            return hold(folder, metadata, _parts(files), keep)
    stored = Bundle(folder, metadata)
    rows = ((name, piece) for name in SPOOLED for piece in stored.pieces(name))
    return replace(stored, held=_gathered(rows, keep))


def peek(folder: Path, keep: RowFilter | None = None) -> Bundle:
    """Reads a session as it stands, without changing it or taking its lock.

    Tables that are up to date are left on disk, and `keep` is not applied to them.
    """
    bundle = None
    with suppress(FileNotFoundError), opened(folder, read_only=True) as (metadata, files):
        if files is not None and (digest := digest_of(metadata, files)) != metadata.spool_digest:
            metadata, parts = replace(metadata, spool_digest=digest), _parts(files)
            bundle = (
                hold(folder, metadata, parts, keep) if keep else _unwritten(folder, metadata, parts)
            )
    # Another reader may have sealed it, and removed the spool, meanwhile.
    latest = read_metadata(folder)
    return Bundle(folder, latest) if bundle is None or latest.sealed else bundle


def _parts(files: list[ProcessFiles]) -> list[ProcessSpool]:
    return [ProcessSpool(own.folder, own.ledger) for own in files]


def _rows(metadata: Metadata, parts: Sequence[ProcessSpool]) -> Iterator[tuple[str, pa.Table]]:
    device_ends, rollups, known_stacks = DeviceEnds(), Rollups(), stacks.Stacks()
    # A process's kernels have a recorder of their own. DeviceEnds must see them before the steps.
    for part in sorted(parts, key=lambda part: not part.ledger.consumed.get("kernels")):
        # Rows that the daemon took are in no other session, so they are kept even past the end.
        read = partial(part.rows, None if part.ledger.by_daemon else metadata.end_ns)
        own = without_repeats(read, part.ledger, select)
        if policy_of(metadata.kind).rolling:
            own = rollups.observe(own)
        if part.ledger.consumed.get(device_times.TABLE):
            own = device_times.joined_to_steps(own)
        for name, rows in attributes.with_last_values(own, part.lost_attributes):
            known_stacks.observe(name, rows)
            if name in SPOOLED:
                yield name, device_ends.observe(name, rows)
    yield "rollups", rollups.rows()
    yield "span_rollups", rollups.span_rows()
    yield "stacks", known_stacks.rows()


def _write(folder: Path, metadata: Metadata, parts: list[ProcessSpool]) -> Bundle:
    filled = set()
    with writing_tables(folder) as writer:
        for name, rows in _rows(metadata, parts):
            writer.append(name, rows)
            if rows.num_rows:
                filled.add(name)
    # The analysis comes next, and numpy cannot reuse what Arrow's allocator keeps.
    pa.default_memory_pool().release_unused()
    for name in SPOOLED.keys() - filled:
        (folder / TABLES[name].file).unlink(missing_ok=True)
    # Until a session is closed, a worker that starts late can still join it.
    sealed = (folder / SPOOL / CLOSED).exists() and all(
        ledger.state not in ("running", "lost") and not (ledger.scratch or ledger.is_hidden)
        for ledger in (part.ledger for part in parts)
    )
    metadata = replace(with_outcome(metadata, parts), sealed=sealed)
    write_metadata(folder, metadata)
    if metadata.status != "recording":
        forget_tallies(folder)
    if sealed:
        shutil.rmtree(folder / SPOOL, ignore_errors=True)
    return Bundle(folder, metadata)


def hold(
    folder: Path, metadata: Metadata, parts: Sequence[ProcessSpool], keep: RowFilter | None = None
) -> Bundle:
    """Assembles the tables in memory."""
    held = _gathered(_rows(metadata, parts), keep)
    return Bundle(folder, with_outcome(metadata, parts), held)


def _gathered(rows: Iterable[tuple[str, pa.Table]], keep: RowFilter | None) -> dict[str, pa.Table]:
    pieces = {name: [no_rows(name)] for name in SPOOLED}
    for name, piece in rows:
        piece = conform(name, piece)
        pieces[name].append(keep(name, piece) if keep else piece)
    return {name: pa.concat_tables(tables) for name, tables in pieces.items()}


def _unwritten(folder: Path, metadata: Metadata, parts: list[ProcessSpool]) -> Bundle:
    """Assembles the tables without writing in the session. A long one's are held as Parquet."""
    if spooled_bytes(parts) <= _MOST_HELD_BYTES:
        return hold(folder, metadata, parts)
    with suppress(OSError), tempfile.TemporaryDirectory(prefix="aco-") as scratch:
        with writing_tables(Path(scratch)) as writer:
            for name, rows in _rows(metadata, parts):
                writer.append(name, rows)
        files = {name: Path(scratch, TABLES[name].file) for name in SPOOLED}
        # A mapping outlives its file, so nothing is left to remove later.
        packed = {
            name: pa.memory_map(os.fsencode(file)).read_buffer()
            for name, file in files.items()
            if file.exists()
        }
        held = {name: no_rows(name) for name in SPOOLED.keys() - packed.keys()}
        return Bundle(folder, with_outcome(metadata, parts), held, packed)
    return hold(folder, metadata, parts)
