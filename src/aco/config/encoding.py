"""Turning the bytes of a user's text file into text."""

# With more candidates, a short Latin-1 file is easily taken for another 8-bit encoding.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "iso8859-1")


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
