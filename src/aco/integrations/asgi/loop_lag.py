"""The counter `event_loop_lag_ns`: how late a timer on the event loop ran."""

import asyncio
from contextvars import Context
from time import monotonic_ns
from weakref import WeakKeyDictionary

from aco._native import counter, note_collector

_PERIOD_NS = 50 * 10**6
# The timer stops after this many periods without a request, so that an idle server sleeps.
_IDLE_PERIODS = 100
_UNKNOWN_WAITS = (
    "the event loop was blocked, and the time that requests waited for it is not in their steps: "
    "that needs Uvicorn and a TCP socket"
)
_LAG_WORTH_A_NOTE_NS = 100 * 10**6


class LoopWatch:
    """The timer of one loop. It does not refer to the loop, which can therefore be freed."""

    def __init__(self) -> None:
        self.open_requests = 0
        self._periods_left = 0
        self._has_known_waits = self._has_noted = False

    def note_request(self, knows_wait: bool) -> None:
        self._has_known_waits |= knows_wait
        if not self._periods_left:
            self._schedule()
        self._periods_left = _IDLE_PERIODS

    def _schedule(self) -> None:
        due_ns = monotonic_ns() + _PERIOD_NS
        # In an empty context, since the lag belongs to no step.
        loop = asyncio.get_running_loop()
        loop.call_later(_PERIOD_NS / 1e9, self._measure, due_ns, context=Context())

    def _measure(self, due_ns: int) -> None:
        lag_ns = max(monotonic_ns() - due_ns, 0)
        self._periods_left -= not self.open_requests
        if self._periods_left:
            self._schedule()
        counter("event_loop_lag_ns", lag_ns)
        if lag_ns > _LAG_WORTH_A_NOTE_NS and not (self._has_known_waits or self._has_noted):
            self._has_noted = True
            note_collector("asgi", "degraded", _UNKNOWN_WAITS)


_watches: WeakKeyDictionary[asyncio.AbstractEventLoop, LoopWatch] = WeakKeyDictionary()


def watch_loop(knows_waits: bool) -> LoopWatch | None:
    """Keeps the running loop's timer going, for a request that begins. None without asyncio."""
    try:
        loop = asyncio.get_running_loop()
        watch = _watches.get(loop) or _watches.setdefault(loop, LoopWatch())
    except (RuntimeError, TypeError):
        return None
    watch.note_request(knows_waits)
    return watch
