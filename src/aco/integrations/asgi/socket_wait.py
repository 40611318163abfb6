"""How long a request had been in its socket when the application first saw it.

The kernel knows when each TCP connection last received data. So a request is charged only for
the part of a blocked loop that it really waited through.
"""

import asyncio
from typing import Any

from aco._native import tcp_data_age_ns


def waited_ns(receive: object, send: object) -> int | None:
    """At most two of the kernel's ticks too little. None if the socket cannot be asked."""
    try:
        transport = _transport_of(send) or _transport_of(receive) or _transport_of_task()
        if transport is None or transport.is_closing():
            return None
        age_ns = tcp_data_age_ns(transport.get_extra_info("socket").fileno())
    except (AttributeError, TypeError, RuntimeError, ValueError):
        return None  # ASGI does not give the socket, so another server may keep it elsewhere.
    return age_ns if age_ns >= 0 else None


def _transport_of(method: object) -> Any:
    """Uvicorn's `receive` and `send` are methods of an object that has the transport."""
    return getattr(getattr(method, "__self__", None), "transport", None)


def _transport_of_task() -> Any:
    """Middleware can replace both, but the request's task runs a method of that object too."""
    frame = asyncio.current_task().get_coro().cr_frame  # type: ignore[union-attr]
    return getattr(frame.f_locals.get("self"), "transport", None)
