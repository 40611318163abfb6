"""A file given to `aco import`, read in chunks with its compression taken off."""

import bz2
import codecs
import gzip
import io
import lzma
import os
import re
import shutil
import zlib
from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from pathlib import Path

import pyarrow as pa

from aco.config.encoding import encoding_of
from aco.errors import AcoError
from aco.ingest import limits

_CHUNK_BYTES = 1 << 20
_HEAD_BYTES = 1 << 16
# A zstd stream that is cut off loses the piece that was being read.
_ZSTD_PIECE_BYTES = 1 << 15
_EIGHT_BIT = ("utf-8", "iso8859-1")
_MAGICS = {
    "gzip": rb"\x1f\x8b",
    # pzstd starts with a frame that readers skip.
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
    "xz": rb"\xfd7zXZ\0",
    "bzip2": rb"BZh[1-9]1AY",
}


class InputFile:
    """One input file, which is only ever opened for reading.

    Text formats use `head` and `chunks()`. Binary formats use `binary_head`, `binary_chunks()` or
    `plain_path`, since their bytes could be mistaken for UTF-16.
    """

    def __init__(
        self, path: Path, scratch: Path, progress: Callable[[int], None], shown: Path | None = None
    ) -> None:
        self.path = path
        # What messages call it. For a member of an archive, `path` is a copy.
        self.shown = shown or path
        # Why a compressed stream ended early. The bytes before that point are still delivered.
        self.damage: str | None = None
        # A folder on disk that is removed after the import.
        self.scratch = scratch
        self._progress = progress
        self._reported_bytes = 0
        self._is_within_limit = False

    @cached_property
    def size_bytes(self) -> int:
        return self.path.stat().st_size

    @cached_property
    def compression(self) -> str | None:
        with self.path.open("rb") as stream:
            start = stream.read(8)
        return next((name for name, magic in _MAGICS.items() if re.match(magic, start)), None)

    @property
    def name(self) -> str:
        """The file's name without an ending such as `.gz`."""
        return re.sub(r"\.(gz|zstd?|xz|bz2)$", "", self.path.name)

    @cached_property
    def binary_head(self) -> bytes:
        """The start of `binary_chunks()`, from which a binary format is recognised."""
        return _at_least(_HEAD_BYTES, self._unpacked(lambda position: None))[:_HEAD_BYTES]

    @cached_property
    def head(self) -> bytes:
        """The start of `chunks()`, from which a text format is recognised."""
        return self.start(_HEAD_BYTES)

    def start(self, size_bytes: int) -> bytes:
        """Return the first `size_bytes` of `chunks()`, without moving the progress bar."""
        chunks = self._as_8_bit(self._unpacked(lambda position: None))
        return _at_least(size_bytes, chunks)[:size_bytes]

    def binary_chunks(self) -> Iterator[bytes]:
        """Yield the unpacked content, and move the progress bar."""
        return self._limit_blanks(self._unpacked(self.report_position))

    def chunks(self) -> Iterator[bytes]:
        """Yield the unpacked text without a byte-order mark, and with UTF-16 turned into UTF-8."""
        return self._limit_blanks(self._as_8_bit(self._unpacked(self.report_position)))

    @cached_property
    def plain_path(self) -> Path:
        """The file itself, or an unpacked copy of it, for readers that must seek."""
        if not self.compression:
            return self.path
        copy = self.scratch / f"unpacked-{os.urandom(4).hex()}"
        room_bytes = int(limits.MAX_DISK_SHARE * shutil.disk_usage(self.scratch).free)
        try:
            with copy.open("wb") as stream:
                for chunk in self._unpacked(self.report_position):
                    if stream.tell() + len(chunk) > room_bytes:
                        raise self.error(
                            limits.fills_the_disk(room_bytes),
                            "Unpack it elsewhere, or give another folder with --out.",
                        )
                    stream.write(chunk)
        except BaseException:
            copy.unlink(missing_ok=True)
            raise
        return copy

    def report_position(self, position_bytes: int) -> None:
        """Move the progress bar to this position in the file on disk. It never moves back."""
        if position_bytes > self._reported_bytes:
            self._progress(position_bytes - self._reported_bytes)
            self._reported_bytes = position_bytes

    def error(self, problem: str, fix: str) -> AcoError:
        """Make an error whose message is the file's path followed by `problem`."""
        return AcoError(f"{self.shown} {problem}", fix)

    def past_limit(self, problem: str) -> AcoError:
        """Make the error for a file that exceeds one of the limits on input."""
        return self.error(problem, limits.NO_TOOL_WRITES_THAT)

    def check_blanks(self, blank_bytes: int) -> None:
        """Refuse the file if this many blank bytes in a row are past the limit."""
        if blank_bytes > limits.MAX_BLANK_BYTES:
            raise self.past_limit(
                f"has more than the limit of {limits.MAX_BLANK_BYTES >> 20} MiB "
                "of spaces or blank lines in a row"
            )

    @property
    def is_plain_text(self) -> bool:
        """Whether `chunks()` gives the file's bytes as they are on disk."""
        return not self.compression and self._encoding in _EIGHT_BIT

    @cached_property
    def _encoding(self) -> str:
        return encoding_of(self.binary_head)

    def _as_8_bit(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        # A file that starts as ASCII may go on as UTF-8 or Latin-1, so those are left to the
        # reader, which sees all of it.
        if self._encoding in _EIGHT_BIT:
            return chunks
        if self._encoding == "utf-8-sig":
            return chain([next(chunks).removeprefix(codecs.BOM_UTF8)], chunks)
        return map(str.encode, codecs.iterdecode(chunks, self._encoding, "replace"))

    def _limit_blanks(self, chunks: Iterator[bytes]) -> Iterator[bytes]:
        blank_bytes = 0
        for chunk in chunks:
            blank_bytes = blank_bytes + len(chunk) if chunk.isspace() else 0
            self.check_blanks(blank_bytes)
            yield chunk

    def _unpacked(self, report: Callable[[int], None]) -> Iterator[bytes]:
        """Yield the content, and refuse a file that unpacks to more than the limit.

        Unpacking is far quicker than parsing. So as soon as one stretch of the file expands too
        far, the whole file is checked, before a reader spends time on it.
        """
        last_position = allowed_bytes = 0
        for chunk, position in self._chunks_with_positions():
            if position > last_position:
                allowed_bytes = limits.MAX_EXPANSION * (position - last_position)
            allowed_bytes -= len(chunk)
            if allowed_bytes < 0 and not self._is_within_limit:
                self._check_unpacked_size()
            yield chunk
            report(last_position := position)

    def _check_unpacked_size(self) -> None:
        damage, unpacked_bytes = self.damage, 0
        for chunk, position in self._chunks_with_positions():
            unpacked_bytes += len(chunk)
            if limits.expands_too_far(unpacked_bytes, position):
                raise self.error(limits.EXPANDS_TOO_FAR, "If it is a real trace, unpack it first.")
        self.damage, self._is_within_limit = damage, True

    def _chunks_with_positions(self) -> Iterator[tuple[bytes, int]]:
        """Yield each chunk, with the number of bytes that have been read from disk by then."""
        with self.path.open("rb") as stored:
            pieces = self._decompressed(stored) if self.compression else _pieces_of(stored)
            # gzip gives small pieces, and each chunk costs its reader a switch between threads.
            while chunk := _at_least(_CHUNK_BYTES, pieces):
                yield chunk, stored.tell()

    def _decompressed(self, stored: io.BufferedReader) -> Iterator[bytes]:
        try:
            if self.compression == "zstd":
                stream = pa.CompressedInputStream(_LeftOpen(stored), "zstd")
                yield from iter(lambda: stream.read(_ZSTD_PIECE_BYTES), b"")
            elif self.compression == "gzip":
                yield from _pieces_of(gzip.GzipFile(fileobj=stored))
            else:
                yield from _pieces_of((lzma if self.compression == "xz" else bz2).open(stored))
        except (EOFError, OSError, zlib.error, lzma.LZMAError) as error:
            if isinstance(error, OSError) and error.errno:
                raise
            is_cut = isinstance(error, EOFError) or "Truncated" in str(error)
            problem = "cut off" if is_cut else f"damaged ({error})"
            self.damage = f"its {self.compression} stream is {problem}"


class _LeftOpen(io.RawIOBase):
    """A file for pyarrow, which closes what it has read from."""

    def __init__(self, stored: io.BufferedReader) -> None:
        self._stored = stored

    def readable(self) -> bool:
        return True

    def read(self, size: int = -1) -> bytes:
        return self._stored.read(size)


def _pieces_of(stream: io.BufferedIOBase) -> Iterator[bytes]:
    # Unlike `read`, `read1` does not throw away what it has unpacked when it meets a cut.
    return iter(lambda: stream.read1(_CHUNK_BYTES), b"")


def _at_least(size_bytes: int, pieces: Iterator[bytes]) -> bytes:
    """Join the next pieces until there are `size_bytes`, or no more."""
    taken = []
    while size_bytes > 0 and (piece := next(pieces, None)):
        taken.append(piece)
        size_bytes -= len(piece)
    return b"".join(taken)
