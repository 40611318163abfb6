"""Saves a session's summary as JSON, and builds it again from that."""

import json
from contextlib import suppress

from aco.analyze.summary import Summary, summarize
from aco.api.saved_results import SUMMARY
from aco.store.bundle import Bundle
from aco.store.documents import from_document, indented
from aco.store.saved import Saved


def saved_or_new_summary(bundle: Bundle, saved: Saved | None) -> Summary:
    if saved and (text := saved.read(SUMMARY)):
        return _parsed(text)
    summary = summarize(bundle)
    # JSON has no infinite numbers.
    with suppress(ValueError):
        if saved:
            save_summary(saved, summary, indented(summary.to_dict()))
    return summary


def save_summary(saved: Saved, summary: Summary, text: str) -> None:
    """Save the summary's JSON, but only if that gives back an equal summary."""
    # A field may hold something other than its annotation says.
    with suppress(TypeError, LookupError, NameError):
        if _parsed(text) == summary:
            saved.write(SUMMARY, text.encode())


def _parsed(text: str | bytes) -> Summary:
    summary: Summary = from_document(Summary, json.loads(text))
    return summary
