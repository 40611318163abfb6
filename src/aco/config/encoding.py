"""Turning the bytes of a user's text file into text."""

import re
from functools import lru_cache

# With more candidates, a short Latin-1 file is easily taken for another 8-bit encoding.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "iso8859-1")
_NOT_ASCII = re.compile(rb"[\x80-\xff]+")
# Each different word costs a call of chardet. Binary data has thousands.
_MOST_WORDS = 500


def encoding_of(data: bytes) -> str:
    """Return the name of Python's codec for `data`, which may be just the start of a file."""
    # Plain ASCII leaves nothing to decide, and chardet takes a tenth of a second to start.
    if data.isascii() and b"\0" not in data:
        return "utf-8"
    import chardet

    found = chardet.detect(
        data,
        max_bytes=len(data),
        include_encodings=_ENCODINGS,
        no_match_encoding="iso8859-1",
        compat_names=False,
    )
    # chardet names no encoding for binary data.
    return found["encoding"] or "utf-8"


def decode(data: bytes) -> str:
    """Decode UTF-8, UTF-16 or Latin-1. Bytes that do not fit the encoding become U+FFFD."""
    return data.decode(encoding_of(data), "replace")


def as_utf8(data: bytes) -> bytes:
    """Convert 8-bit text to UTF-8. Programs that append to one file may differ in encoding.

    So each run of letters outside ASCII is decoded by itself.
    """
    if len(set(_NOT_ASCII.findall(data))) > _MOST_WORDS:
        return decode(data).encode()
    return _NOT_ASCII.sub(lambda word: _word_as_utf8(word[0]), data)


@lru_cache(maxsize=4 * _MOST_WORDS)
def _word_as_utf8(word: bytes) -> bytes:
    # The spaces keep the word from being taken for a byte-order mark, or for a cut-off letter.
    return word.decode(encoding_of(b" " + word + b" "), "replace").encode()
