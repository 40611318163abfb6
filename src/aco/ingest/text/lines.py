"""A text file's lines, as UTF-8 with Unix line ends, whatever system saved it."""

import codecs
import re
from collections.abc import Iterator

from aco.config.encoding import decode
from aco.ingest import limits
from aco.ingest.input_file import InputFile

MAX_LINE_BYTES = 16 << 20
# A crash can leave zeros where the last write should have gone, and DOS ends a file with Ctrl-Z.
_PADDING = b"\0\x1a"


def head_text(file: InputFile, size_bytes: int | None = None) -> str:
    """Return the start of the file as text, for recognising its format."""
    head = file.start(size_bytes) if size_bytes else file.head
    return _as_unix_utf8(head.rstrip(_PADDING)).decode()


def line_blocks(file: InputFile) -> Iterator[bytes]:
    """Yield the file in blocks of whole lines. Only the last block can lack its final line end."""
    held, rest = b"", b""
    count = size_bytes = 0
    for chunk in file.chunks():
        count += chunk.count(b"\n") or chunk.count(b"\r")
        size_bytes += len(chunk)
        if limits.are_too_many("lines", count, size_bytes):
            raise file.past_limit(limits.too_many("lines"))
        rest += chunk
        # A final CR may be half of a CRLF.
        end = (rest.rfind(b"\n") + 1) or (rest.rfind(b"\r", 0, -1) + 1)
        if end:
            if held:
                yield _as_unix_utf8(_unmixed(file, held))
            held, rest = rest[:end], rest[end:]
        elif len(rest) > MAX_LINE_BYTES:
            raise file.past_limit(f"has a line of more than {MAX_LINE_BYTES >> 20} MiB, the limit")
    if last := held + rest.rstrip(_PADDING):
        yield _as_unix_utf8(_unmixed(file, last))


def lines(file: InputFile) -> Iterator[str]:
    """Yield the file's lines with their line ends."""
    for block in line_blocks(file):
        yield from re.findall(r"[^\n]*\n|[^\n]+", block.decode())


def _unmixed(file: InputFile, block: bytes) -> bytes:
    """Refuse a block that is only partly UTF-8, since any one encoding would garble the rest."""
    try:
        # Unlike `bytes.decode`, it allows a last letter that is cut off.
        codecs.utf_8_decode(block)
    except UnicodeDecodeError as error:
        if not block.decode(errors="ignore").isascii():
            near = block[max(error.start - 20, 0) : error.end + 20]
            raise file.error(
                f"mixes UTF-8 with Latin-1 or other bytes, at {repr(near)[1:]}",
                "Save all its lines in one encoding.",
            ) from None
    return block


def _as_unix_utf8(block: bytes) -> bytes:
    return _with_unix_line_ends(block if block.isascii() else decode(block).encode())


def _with_unix_line_ends(data: bytes) -> bytes:
    return data.replace(b"\r\n", b"\n").replace(b"\r", b"\n") if b"\r" in data else data
