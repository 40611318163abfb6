"""Connects `trace`, `span` and the other native calls that record to their Python parts.

`import aco` runs this, so it imports only what loads quickly.
"""

from __future__ import annotations

import atexit
import os
import sys

from aco._native import (
    annotate,
    begin,
    call_for_host,
    connect,
    counter,
    disabled,
    mark,
    missed_steps,
    set_traceable_call,
    span,
    trace,
)
from aco.collect import lineage

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

__all__ = ["annotate", "begin", "counter", "mark", "span", "trace"]


def _start(is_step: bool) -> bool:
    """Start a recorder, for an event that found none. Returns True once that is settled.

    If this raises, the native caller hides the error from the host, warns, and tries again later.
    """
    if not is_step and lineage.inherited_session() is None:
        return True
    try:
        from aco.collect import recorders

        return recorders.start_for_event(is_step)
    except ImportError as error:
        # The dynamic loader's words for ENOMEM.
        if "failed to map segment" in str(error):
            raise MemoryError from None
        raise


def _finish() -> None:
    """The atexit handler. It imports nothing in a process that never tried to record."""
    if "aco.collect.recorders" in sys.modules or missed_steps():
        try:
            from aco.collect import recorders
        except (OSError, ImportError, MemoryError):
            return  # The first step failed in the same way, and reported it.
        recorders.finish()


def _decorate(*arguments: Any) -> Any:
    from aco.api.decorators import decorate

    return decorate(*arguments)


def _summarize(session: str | None, scope_id: int, step_id: int) -> Any:
    def summarize() -> Any:
        from aco.api.block import summarize_block

        return summarize_block(session, scope_id, step_id)

    return call_for_host(summarize)


# What torch.compile inlines in place of the native calls. The interpreter does not run these,
# unless a program calls `__call__` by name; help() shows their signatures and docstrings.


def _compiling() -> bool:
    return "torch" in sys.modules and sys.modules["torch"].compiler.is_compiling()


class _NoStep:
    """What stands for a step or span while torch.compile traces. It records nothing."""

    def end(self, error: BaseException | None = None) -> None:
        pass

    def set(self, /, **attributes: Any) -> None:
        pass

    def token(self, count: Any = 1) -> None:
        pass


def _no_scope(name: Any) -> Any:
    import contextlib

    return name if callable(name) else contextlib.nullcontext(_NoStep())


def _trace(
    self: Any, /, name: Any = None, items: Any = None, *, stream: Any = None, **attributes: Any
) -> Any:
    """One step: a request or an iteration. A `with` block or a decorator."""
    return _no_scope(name) if _compiling() else self(name, items, stream=stream, **attributes)


def _span(self: Any, /, name: Any = None, **attributes: Any) -> Any:
    """A part of the current step. A `with` block or a decorator; spans nest."""
    return _no_scope(name) if _compiling() else self(name, **attributes)


def _begin(
    self: Any, /, name: Any = None, items: Any = None, *, stream: Any = None, **attributes: Any
) -> Any:
    """Begin a step that fits no `with` block. Call `.end()` on the result, from any thread."""
    return _NoStep() if _compiling() else self(name, items, stream=stream, **attributes)


def _annotate(self: Any, /, **attributes: Any) -> Any:
    """Set attributes on the step that is open here. Outside a step it does nothing."""
    return None if _compiling() else self(**attributes)


def _mark(self: Any, name: Any) -> Any:
    """Record a moment in the current step."""
    return None if _compiling() else self(name)


def _counter(self: Any, name: Any, value: Any) -> Any:
    """Record the value that something has now, such as a queue's length."""
    return None if _compiling() else self(name, value)


set_traceable_call(trace, _trace)
set_traceable_call(span, _span)
set_traceable_call(begin, _begin)
set_traceable_call(annotate, _annotate)
set_traceable_call(mark, _mark)
set_traceable_call(counter, _counter)

_disable = os.environ.get("ACO_DISABLE", "").strip().lower()
connect(_start, _decorate, _summarize, disabled=_disable not in ("", "0", "false", "no", "off"))
atexit.register(call_for_host, _finish)

if not disabled():
    # The settings, the collectors and a session's files are most of what the first step would have
    # to load while a request waits.
    import aco.collect.session_files  # noqa: F401

if (
    os.environ.get("ACO_KERNELS", "").strip().lower() in ("1", "true", "yes", "on")
    and not disabled()
):
    from aco.collect.gpu import hub

    hub.arm()
