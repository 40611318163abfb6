"""The application that `aco.asgi` returns."""

from collections.abc import Awaitable, Callable, Iterable, MutableMapping
from functools import cache, partial
from time import monotonic_ns
from typing import Any

from aco._native import mark, trace
from aco.integrations.asgi.loop_lag import LoopWatch, watch_loop
from aco.integrations.asgi.routes import RouteNames
from aco.integrations.asgi.socket_wait import waited_ns

Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
Application = Callable[[Message, Receive, Send], Awaitable[None]]

_ID_HEADERS = (b"x-request-id", b"x-correlation-id", b"request-id")
_WANTED_HEADERS = frozenset((*_ID_HEADERS, b"traceparent"))
_MARK_EVERY_NS = 10**9


class TracedApplication:
    """An ASGI application that records its HTTP requests. Its attributes are the wrapped one's."""

    __slots__ = ("__weakref__", "_aco_app", "_aco_names", "_aco_ready_ns")

    def __init__(self, app: Application) -> None:
        self._aco_app = app
        self._aco_names = RouteNames(app)
        self._aco_ready_ns = monotonic_ns()

    def __getattr__(self, name: str) -> Any:
        return getattr(object.__getattribute__(self, "_aco_app"), name)

    def __setattr__(self, name: str, value: object) -> None:
        if name in self.__slots__:
            object.__setattr__(self, name, value)
        else:
            setattr(self._aco_app, name, value)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            is_lifespan = scope["type"] == "lifespan"
            own_send = partial(self._aco_send_lifespan, send) if is_lifespan else send
            await self._aco_app(scope, receive, own_send)
            return
        request = _Request(self._aco_names, scope, receive, send)
        try:
            request.begin(self._aco_ready_ns)
            has_body = scope.get("method") not in ("GET", "HEAD")
            await self._aco_app(scope, request.receive if has_body else receive, request.send)
        except BaseException as error:
            request.end(type(error))
            raise
        request.end(None)

    async def _aco_send_lifespan(self, send: Send, message: Message) -> None:
        if message.get("type") == "lifespan.startup.complete":
            # This spares the first request the work.
            self._aco_names.read_routes()
            self._aco_ready_ns = monotonic_ns()
        await send(message)


class _Request:
    """One request's step. It ends with the response, before any background tasks."""

    def __init__(self, names: RouteNames, scope: Message, receive: Receive, send: Send) -> None:
        self._names, self._scope, self._receive, self._send = names, scope, receive, send
        self._status = 0
        self._is_open = False
        self._loop: LoopWatch | None = None
        self._next_mark_ns = 0

    def begin(self, ready_ns: int) -> None:
        wait_ns = waited_ns(self._receive, self._send)
        # A request that came while the server was starting did not wait for the loop until then.
        wait_ns = wait_ns and min(wait_ns, monotonic_ns() - ready_ns)
        headers = _wanted(self._scope.get("headers"))
        self._request_id = _request_id(headers)
        self._name = self._names.at_start(self._scope)
        self._step = trace(
            self._name,
            request_id=self._request_id,
            traceparent=(traceparent := headers.get(b"traceparent")),
            trace_id=traceparent and _trace_id(traceparent),
            loop_wait_ns=wait_ns,
        )
        self._step.__enter__()
        self._is_open = True
        if wait_ns:
            self._step._amend(None, wait_ns)
        self._loop = watch_loop(knows_waits=wait_ns is not None)
        if self._loop:
            self._loop.open_requests += 1

    async def receive(self) -> Message:
        message = await self._receive()
        if message.get("more_body"):
            self._show_progress()
        return message

    async def send(self, message: Message) -> None:
        kind = message.get("type")
        if kind == "http.response.start" and self._is_open:
            self._note_response(message)
        await self._send(message)
        if kind != "http.response.body":
            return
        if message.get("more_body"):
            self._show_progress()
        # A framework sends its error page before it lets the exception through.
        elif self._status < 500:
            self.end(None)

    def end(self, error: type[BaseException] | None) -> None:
        if not self._is_open:
            return
        self._is_open = False
        if self._loop:
            self._loop.open_requests -= 1
        if not self._status:
            # This is what a server answers for an application that gave no response.
            self._note_response({"status": 500} if error and issubclass(error, Exception) else {})
        if error is None and 500 <= self._status < 600:
            error = _error_named(f"HTTP {self._status}")
        self._step.__exit__(error, None, None)

    def _note_response(self, message: Message) -> None:
        if isinstance(status := message.get("status"), int):
            self._status = status
            self._step.set(status=status)
        if not self._request_id and (made := _request_id(_wanted(message.get("headers")))):
            self._step.set(request_id=made)
        # OpenTelemetry's middleware is often inside this one, so its span is current only now.
        self._step._amend(self._names.at_end(self._scope, self._name, self._status), 0)

    def _show_progress(self) -> None:
        """Marks the step, so that a stream or an upload is not taken for a hang."""
        if self._is_open and (now_ns := monotonic_ns()) >= self._next_mark_ns:
            self._next_mark_ns = now_ns + _MARK_EVERY_NS
            mark("http.body")


def _wanted(headers: Iterable[Any] | None) -> dict[bytes, bytes]:
    # To read an iterator would take the headers from the server.
    if not isinstance(headers, list | tuple):
        return {}
    try:
        return {key: value for name, value in headers if (key := name.lower()) in _WANTED_HEADERS}
    except (TypeError, ValueError, AttributeError):
        return {}  # It is for the server to complain of them.


def _request_id(headers: dict[bytes, bytes]) -> bytes | None:
    return next(filter(None, map(headers.get, _ID_HEADERS)), None) if headers else None


def _trace_id(traceparent: bytes) -> bytes | None:
    """The second field of a W3C `traceparent`, if it is well-formed."""
    fields = traceparent.split(b"-") if isinstance(traceparent, bytes) else []
    if len(fields) < 4 or len(fields[1]) != 32 or fields[1].strip(b"0123456789abcdef"):
        return None
    return fields[1] if fields[1].strip(b"0") else None


@cache
def _error_named(name: str) -> type[BaseException]:
    """A step's `error` is the name of an exception's class."""
    return type(name, (Exception,), {})
