"""Reads the footer of a full segment, which lists its contents. See core/spool/footer.hpp."""

import json
import os
import struct
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aco.spool.notes import Note

# The size of the JSON before it, its CRC-32, and a magic number.
_END = struct.Struct("<II4s")
_USUAL_BYTES, _MOST_BYTES = 2048, 1 << 20


@dataclass(frozen=True)
class Footer:
    """A segment's contents. Each pair is the lowest and the highest value."""

    batches: tuple[int, int]
    times_ns: tuple[int, int]
    step_ids: tuple[int, int]
    # The number of rows, by table.
    rows: dict[str, int]
    # Notes that differ only in time and count are merged: subject, kind, text, times, total count.
    merged_notes: list[tuple[str, str, str | None, tuple[int, int], int]]

    def notes(self, pid: int | None) -> list[Note]:
        """Notes that come to the same losses and states as the segment's own."""
        return [
            Note(time_ns, pid, subject, kind, text, count if kind == "lost" else None)
            for subject, kind, text, times_ns, count in self.merged_notes
            for time_ns in (times_ns[:1] if kind == "lost" else times_ns)
        ]


def read_footer(segment: Path) -> Footer | None:
    """None if the segment is not full yet, is from an earlier aco, or ends in damage."""
    with suppress(OSError, ValueError, struct.error, LookupError, TypeError):
        descriptor = os.open(segment, os.O_RDONLY)
        try:
            size = os.fstat(descriptor).st_size
            end = os.pread(descriptor, _USUAL_BYTES, max(size - _USUAL_BYTES, 0))
            length, checksum, magic = _END.unpack(end[-_END.size :])
            if magic != b"ACOI" or length > _MOST_BYTES:
                return None
            if (length := length + _END.size) > len(end):
                end = os.pread(descriptor, length, size - length)
        finally:
            os.close(descriptor)
        if zlib.crc32(text := end[-length : -_END.size]) == checksum:
            found = json.loads(text.decode())
            keys = ("batches", "times_ns", "step_ids", "rows", "notes")
            return Footer(*(found[key] for key in keys))
    return None
