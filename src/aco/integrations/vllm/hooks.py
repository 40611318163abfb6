"""Wraps methods of vLLM so that no fault of aco's reaches it.

vLLM has no public hook inside a step or a request, so any of these methods may move in a release.
"""

import functools
import sys
from collections.abc import Callable
from importlib import import_module
from typing import Any

from aco._native import note_collector
from aco.errors import warn

Hook = Callable[..., Any]
_MARK = "_aco_wrapped"


class Part:
    """Hooks that record one kind of thing, and that go off together at the first fault."""

    # Its name among the session's collectors, and what it records, in words.
    collector: str
    subject: str

    def __init__(self) -> None:
        self.is_on = True

    def install(self) -> None:
        """Wrap vLLM's methods. Raises if one of them is missing."""
        raise NotImplementedError

    def end_open_steps(self) -> None:
        """End the steps that no hook will end any more. They would look like a hang."""

    def switch_off(self, error: Exception | str) -> None:
        self.is_on = False
        version = getattr(sys.modules.get("vllm"), "__version__", "of unknown version")
        reason = error
        if not isinstance(reason, str):
            reason = f"aco cannot follow vLLM {version} ({type(error).__name__}: {error})"
        warn(f"{self.subject} are not recorded: {reason}")
        try:
            note_collector(self.collector, "off", reason)
            self.end_open_steps()
        except Exception:
            return  # The first fault has been reported.

    def wrap(
        self,
        owner: type,
        name: str,
        *,
        before: Hook | None = None,
        after: Hook | None = None,
        failed: Hook | None = None,
        original: Hook | None = None,
    ) -> None:
        """Call hooks around a method, which is `original` if the class does not define it.

        `before` gets the method's arguments, and `after` its result and then its arguments.
        `failed` gets what it raised.
        """
        method = original or getattr(owner, name)
        if getattr(method, _MARK, None) is self:
            return

        @functools.wraps(method)
        def watched(*args: Any, **kwargs: Any) -> Any:
            if before and self.is_on:
                try:
                    before(*args, **kwargs)
                except Exception as error:
                    self.switch_off(error)
            try:
                result = method(*args, **kwargs)
            except BaseException as error:
                if failed and self.is_on:
                    self._report_failure(failed, error)
                raise
            if after and self.is_on:
                try:
                    after(result, *args, **kwargs)
                except Exception as error:
                    self.switch_off(error)
            return result

        setattr(watched, _MARK, self)
        setattr(owner, name, watched)

    def _report_failure(self, failed: Hook, error: BaseException) -> None:
        try:
            failed(error)
        except Exception as own:
            self.switch_off(own)


class StepPart(Part):
    """A part that has at most one step open, which one hook enters and another leaves."""

    def __init__(self) -> None:
        super().__init__()
        self.step: Any = None

    def enter(self, step: Any) -> None:
        if self.step is not None:
            self.leave()
        self.step = step.__enter__()

    def leave(self, error: BaseException | None = None) -> None:
        step, self.step = self.step, None
        if step is not None:
            step.__exit__(None if error is None else type(error), error, None)

    def end_open_steps(self) -> None:
        self.leave()


def find(module: str, name: str) -> Any:
    return getattr(import_module(module), name)
