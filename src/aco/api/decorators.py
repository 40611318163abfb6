"""`trace` and `span` as decorators. A coroutine or generator stays one when wrapped."""

import functools
import inspect
import sys
from collections.abc import AsyncGenerator, Callable, Generator
from typing import Any

from aco._native import Scope, span, trace
from aco.errors import SettingError

Function = Callable[..., Any]
OpenScope = Callable[[], Scope]


def decorate(
    function: Any,
    is_step: bool,
    name: str | None,
    items: int | None,
    stream: object,
    attributes: dict[str, Any],
) -> Any:
    """Wrap a function so that each call runs in a step or a span."""
    if isinstance(function, classmethod | staticmethod):
        return type(function)(decorate(function.__func__, is_step, name, items, stream, attributes))
    if inspect.isclass(function) or not callable(function):
        raise SettingError(f"aco cannot decorate {function!r}", "Decorate a function or a method.")
    label = name or getattr(function, "__qualname__", type(function).__qualname__)

    def open_scope() -> Scope:
        return (
            trace(label, items, stream=stream, **attributes)
            if is_step
            else span(label, **attributes)
        )

    # An object counts as the kind of function that its __call__ is.
    forms = (function, type(function).__call__)
    if any(map(inspect.isasyncgenfunction, forms)):
        wrap = _wrap_async_generator
    elif any(map(inspect.iscoroutinefunction, forms)):
        wrap = _wrap_coroutine
    elif any(map(inspect.isgeneratorfunction, forms)):
        wrap = _wrap_generator
    else:
        wrap = _wrap_function
    return functools.wraps(function)(wrap(function, open_scope))


def _wrap_function(function: Function, open_scope: OpenScope) -> Function:
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        with open_scope():
            return function(*args, **kwargs)

    return wrapper


def _wrap_coroutine(function: Function, open_scope: OpenScope) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> Any:
        with open_scope():
            return await function(*args, **kwargs)

    return wrapper


def _wrap_generator(function: Function, open_scope: OpenScope) -> Function:
    # Not `yield from`: it passes throw() and close() on without running this generator, so the
    # inner one's clean-up would fall outside the scope.
    def wrapper(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        with open_scope():
            inner = function(*args, **kwargs)
            resume, argument = inner.send, None
            while True:
                try:
                    value = resume(argument)
                except StopIteration as stop:
                    return stop.value
                try:
                    resume, argument = inner.send, (yield value)
                except GeneratorExit:
                    inner.close()
                    raise
                except BaseException as error:
                    resume, argument = inner.throw, error

    return wrapper


def _wrap_async_generator(function: Function, open_scope: OpenScope) -> Function:
    async def wrapper(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        with open_scope():
            inner = function(*args, **kwargs)
            pending = _start_unregistered(inner)
            while True:
                try:
                    value = await pending
                except StopAsyncIteration:
                    return
                try:
                    pending = inner.asend((yield value))
                except GeneratorExit:
                    await inner.aclose()
                    raise
                except BaseException as error:
                    pending = inner.athrow(error)

    return wrapper


def _start_unregistered(inner: AsyncGenerator[Any, Any]) -> Any:
    """Start an async generator without telling the event loop of it.

    The wrapper closes `inner`. If the loop knew of it too, both would try at shutdown.
    """
    hooks = sys.get_asyncgen_hooks()
    sys.set_asyncgen_hooks(firstiter=None, finalizer=lambda _: None)
    try:
        return inner.asend(None)
    finally:
        sys.set_asyncgen_hooks(*hooks)
