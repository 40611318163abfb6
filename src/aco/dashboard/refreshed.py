"""A value that is refreshed in the background, so that a page never waits long for it."""

import threading
import time
from collections.abc import Callable
from typing import Generic, TypeVar

_PATIENCE_S = 0.5
# A page waits longer to replace a value that is older than the longest rest.
_PATIENCE_WHEN_OLD_S = 5
# After a refresh that took longer than that, the next waits this many times as long, up to a limit.
_REST_RATIO, _LONGEST_REST_S = 10, 60
Value = TypeVar("Value")


class Refreshed(Generic[Value]):
    """Holds the result of `first`, and replaces it by `make(last)` in a thread of its own."""

    def __init__(self, first: Callable[[], Value], make: Callable[[Value], Value]) -> None:
        self._make = make
        self._lock = threading.Lock()
        self._maker: threading.Thread | None = None
        self._problem: Exception | None = None
        self._run(first)
        # The first time includes imports and indexing, so it says nothing about the next.
        self._took_s = self._rest_until = 0.0

    def get(self) -> tuple[Value, bool]:
        """Start a refresh if one is due, and wait briefly for it.

        Returns the newest value, and whether a refresh is still running.
        """
        with self._lock:
            is_making = self._maker is not None and self._maker.is_alive()
            if not is_making and time.monotonic() >= self._rest_until:
                self._maker = threading.Thread(target=self._make_again, daemon=True)
                self._maker.start()
            maker = self._maker
        is_old = time.monotonic() - self._made_at > _LONGEST_REST_S
        patience_s = _PATIENCE_WHEN_OLD_S if is_old else _PATIENCE_S
        if maker and self._took_s <= patience_s:
            maker.join(patience_s)
        is_behind = maker is not None and maker.is_alive()
        if self._problem:
            raise self._problem.with_traceback(None)
        return self.last, is_behind

    def fresh(self) -> Value:
        """Refresh the value now, however long that takes."""
        self._run(lambda: self._make(self.last))
        return self.last

    def _run(self, make: Callable[[], Value]) -> None:
        began = time.monotonic()
        self.last: Value = make()
        self._made_at = time.monotonic()
        self._took_s = self._made_at - began
        rest_s = min(_REST_RATIO * self._took_s, _LONGEST_REST_S)
        self._rest_until = began + rest_s * (self._took_s > _PATIENCE_S)
        self._problem = None

    def _make_again(self) -> None:
        try:
            self.fresh()
        except Exception as error:
            # The next page to ask reports it.
            self._problem = error
