"""AI Compute Observatory: where did the time go, did it get worse, and why?"""

# Heavy modules load inside the functions. A module-level __getattr__ would do that too, but it
# stops the interpreter from caching the look-up of `aco.span`.

from __future__ import annotations

from aco._native import call_for_host as _for_host
from aco._native import call_uninterrupted as _uninterrupted
from aco._native import disabled as _disabled
from aco.api.scopes import annotate, begin, counter, mark, span, trace
from aco.errors import AcoError
from aco.version import __version__

TYPE_CHECKING = False  # Importing `typing` takes longer than all of aco.
if TYPE_CHECKING:
    from collections.abc import Mapping, Sequence
    from os import PathLike
    from pathlib import Path
    from typing import TypeVar

    import pyarrow

    from aco.api.compare import Given
    from aco.api.recording import Recording
    from aco.api.session import Session
    from aco.govern.regression.verdict import Verdict
    from aco.integrations.pytorch import TracedModules

    _App = TypeVar("_App")

__all__ = [
    "AcoError",
    "__version__",
    "annotate",
    "asgi",
    "begin",
    "compare",
    "counter",
    "flush",
    "mark",
    "open",
    "record",
    "span",
    "sql",
    "start",
    "trace",
    "trace_modules",
]


def __dir__() -> list[str]:
    """Only these are public. The modules beneath are aco's own, and change without notice."""
    return __all__


# `_for_host` and `_uninterrupted` see to it that what a signal handler raises reaches the program.


def start(**settings: object) -> None:
    """Start this process's recorder now, instead of at the first step."""

    def start_recorder() -> None:
        from aco.collect import recorders
        from aco.collect.gpu import windows

        windows.note_start_arguments(settings)
        recorders.start(settings)

    _uninterrupted(start_recorder)


def flush() -> Path | None:
    """Write out all that has been recorded. Returns the session's folder, or None without one."""

    def flush_recorder() -> Path | None:
        from aco.collect import recorders

        return recorders.flush()

    return _for_host(flush_recorder)


def record(out: str | PathLike[str] | None = None, **settings: object) -> Recording:
    """A `with` block that records the whole process into a new session under `out`."""

    def make_recording() -> Recording:
        from aco.api.recording import Recording

        return Recording({"out": out, **settings})

    return _for_host(make_recording)


def open(
    path: str | PathLike[str], where: Mapping[str, str | int | float | bool] | None = None
) -> Session:
    """The session in this folder, as far as it has been recorded.

    With `where`, it has only the steps with those attributes, and `path` may be a lake to search.
    """
    if where:
        from aco.api.where import open_where

        return _for_host(lambda: open_where(path, where))
    from aco.api.session import open_session

    return _for_host(lambda: open_session(path))


def compare(
    base: Given, new: Given, *, tolerance_pct: float = 5.0, steps: Sequence[str] = ()
) -> Verdict:
    """Whether `new` is slower than `base`, and why.

    A side is sessions, a baseline file, or a list with an array of latencies for each process run.
    """
    from aco.api import compare as job

    return _for_host(lambda: job.compare(base, new, tolerance_pct, steps))


def sql(
    query: str,
    source: str | PathLike[str] | Session | None = None,
    *,
    parameters: Sequence[object] = (),
    engine: str = "duckdb",
) -> pyarrow.Table:
    """Query one session or a lake. Each `?` in the query takes one of `parameters`."""
    from aco.api.sql import sql

    return _for_host(lambda: sql(query, source, parameters, engine))


def trace_modules(model: object) -> TracedModules:
    """Make each call of a PyTorch model's modules a span, named by the module's path."""
    from aco.integrations.pytorch import TracedModules

    return TracedModules(model)


def asgi(app: _App) -> _App:
    """Wrap an ASGI application, so that each HTTP request is a step named by its route."""
    if not callable(app):
        raise AcoError(f"{app!r} is not an ASGI application", "Give what the server would run.")
    if _disabled():
        return app
    from aco.integrations.asgi.middleware import TracedApplication

    # It passes on all attributes, so callers can go on treating it as their framework's.
    return TracedApplication(app)  # type: ignore[return-value]
