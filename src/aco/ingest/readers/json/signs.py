"""Recognising which tool wrote a JSON trace, whatever its indentation and the order of its keys."""

import re
from collections.abc import Iterable

from aco.ingest.input_file import InputFile
from aco.ingest.reading import Format, JsonSigns

# Metadata of any size can come before the first event.
_SAMPLE_BYTES = 8 << 20
_CHROME_EVENTS = {"ph": '"."', "traceEvents": ""}


def json_format_of(file: InputFile, formats: Iterable[Format]) -> Format | None:
    """Return the first of `formats` whose JSON signs the file shows.

    All formats are tried on the file's head before any is tried on the larger and slower sample.
    """
    if not file.head.lstrip().startswith((b"{", b"[", b",")):
        return None
    dialects = [(each, each.recognise) for each in formats if isinstance(each.recognise, JsonSigns)]
    for format, signs in dialects:
        if _shows(file.head, signs.members):
            return format if not signs.is_chrome_trace or _has_chrome_events(file) else None
    sample = file.start(_SAMPLE_BYTES)
    if b'"ph"' not in sample:
        return None
    attempts = [(format, signs.members) for format, signs in dialects]
    attempts += [(format, signs.weak_members) for format, signs in dialects]
    return next((format for format, members in attempts if _shows(sample, members)), None)


def is_chrome_trace(file: InputFile) -> bool:
    """Check for a Chrome trace, whichever tool wrote it."""
    return file.head.lstrip().startswith((b"{", b"[")) and _has_chrome_events(file)


def _has_chrome_events(file: InputFile) -> bool:
    """Check for trace events, since some signs are words that other JSON files use too."""
    return _shows(file.head, _CHROME_EVENTS) or _shows(file.start(_SAMPLE_BYTES), _CHROME_EVENTS)


def _shows(text: bytes, members: dict[str, str]) -> bool:
    pattern = "|".join(rf'"(?:{key})"\s*:\s*{value}' for key, value in members.items())
    return bool(members and re.search(pattern.encode(), text))
