"""Naming a request by its method and route, such as `GET /items/{id}`, with few names in all.

The name is found before the application runs, so that a request that hangs has it too.
"""

import re
import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from aco.integrations.asgi.guessed_routes import GuessedRoutes

_METHODS = frozenset(("GET", "HEAD", "POST", "PUT", "PATCH", "DELETE", "OPTIONS", "QUERY"))
_UNMATCHED = "(unmatched)"
_MOST_MIDDLEWARES = 32
_MOST_MOUNTS = 6


class _Route(NamedTuple):
    pattern: re.Pattern[str]
    template: str
    methods: frozenset[str]
    # Those of a mounted application.
    children: list["_Route"]


class RouteNames:
    """The names of one application's requests."""

    def __init__(self, app: object) -> None:
        self._router = _find_router(app)
        self._routes: list[_Route] = []
        self._routes_read = 0
        self._guesses = GuessedRoutes(app)

    def read_routes(self) -> None:
        """Reads the routes of Starlette or FastAPI, if more have been added."""
        if self._router and (count := len(self._router.routes)) != self._routes_read:
            self._routes_read = count
            try:
                self._routes = _compiled(self._router.routes)
            except (AttributeError, TypeError):
                self._routes = []  # `at_end` still finds the route that the framework chose.
        if not self._routes:
            self._guesses.read_words()

    def at_start(self, scope: Mapping[str, Any]) -> str:
        self.read_routes()
        if self._routes:
            template = _match(self._routes, scope.get("method", ""), _path_of(scope))
        else:
            template = self._guesses.find(_path_of(scope), may_add=False)
        return _name(scope, template)

    def at_end(self, scope: Mapping[str, Any], name: str, status: int) -> str | None:
        """A better name than `at_start` gave, now that the application has routed the request."""
        if self._routes and not name.endswith(_UNMATCHED):
            return None
        # Starlette's, after middleware has rewritten the path, or Litestar's.
        template = getattr(scope.get("route"), "path_format", None) or scope.get("path_template")
        if not isinstance(template, str):
            is_guessed = not self._routes and status not in (404, 405)
            template = self._guesses.find(_path_of(scope), may_add=True) if is_guessed else None
        return _name(scope, template)


def _name(scope: Mapping[str, Any], template: str | None) -> str:
    method = scope.get("method")
    # The recorder caches names by their address.
    return sys.intern(f"{method if method in _METHODS else 'OTHER'} {template or _UNMATCHED}")


def _path_of(scope: Mapping[str, Any]) -> str:
    path: str = scope.get("path", "")
    root = scope.get("app_root_path", scope.get("root_path"))
    return path[len(root) :] if root and path.startswith(root + "/") else path


def _find_router(app: Any) -> Any:
    """The object that has the routes, beneath any middleware."""
    for _ in range(_MOST_MIDDLEWARES):
        if app is None or isinstance(getattr(app, "routes", None), list):
            return app
        app = getattr(app, "app", None)
    return None


def _compiled(routes: Sequence[Any], depth: int = 0) -> list[_Route]:
    # Newer FastAPI keeps an included router whole, and this gives its routes their prefixes.
    flattened = getattr(sys.modules.get("fastapi.routing"), "iter_route_contexts", list)
    found = []
    for route in flattened(routes) if depth < _MOST_MOUNTS else ():
        children = _compiled(getattr(route, "routes", None) or [], depth + 1)
        if (pattern := getattr(route, "path_regex", None)) is None:
            found += children  # Those of a Host.
        elif "WebSocket" not in type(getattr(route, "original_route", route)).__name__:
            methods = frozenset(getattr(route, "methods", None) or ())
            found.append(_Route(pattern, route.path_format, methods, children))
    return found


def _match(routes: list[_Route], method: str, path: str) -> str | None:
    """The template of the first route that takes the request, or else of one with its path."""
    other_method = None
    for pattern, template, methods, children in routes:
        if not (match := pattern.match(path)):
            continue
        if children:
            inner = _match(children, method, "/" + match.groupdict().get("path", ""))
            return inner and template.removesuffix("/{path}") + inner
        if not methods or method in methods:
            return template
        other_method = other_method or template
    return other_method
