"""Templates for the paths of an application whose routes cannot be read.

A path may hold a user's name, and nothing in its shape says so. So a segment is kept only if the
application itself spells it, and any other is `{id}`.
"""

import gc
import re
import sys
from collections import deque
from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

_MOST_TEMPLATES, _MOST_SEGMENTS = 100, 6
# Bounds on the search for words, which takes up to 0.1 s, once.
_MOST_OBJECTS, _MOST_MEMBERS, _LONGEST_TEXT = 30_000, 1000, 200
_WORD = re.compile(r"[\w.-]+")
# A path with no spaces, or a regular expression for one.
_PATH = re.compile(r"\^?/\S*")
_LIBRARY = re.compile(r"^<frozen |/(?:site|dist)-packages/|/lib(?:64)?/python3")


class GuessedRoutes:
    """The templates of the paths that an application has answered."""

    def __init__(self, app: object) -> None:
        self._app = app
        self._words: set[str] | None = None
        self._templates: set[str] = set()

    def read_words(self) -> None:
        """Reads them once. Call it before any request, whose path the application may keep."""
        if self._words is None and not _is_django(self._app):
            self._words = {word for text in _texts_of(self._app) for word in _WORD.findall(text)}

    def find(self, path: str, may_add: bool) -> str | None:
        words = self._words or ()
        segments = _django_route(self._app, path) or [
            own if not own or own in words else "{id}"
            for own in path.split("/", _MOST_SEGMENTS + 1)[1 : _MOST_SEGMENTS + 1]
        ]
        template = "/" + "/".join(segments)
        if may_add and len(self._templates) < _MOST_TEMPLATES:
            self._templates.add(template)
        return template if template in self._templates else None


def _is_django(app: object) -> bool:
    return type(app).__module__.startswith(("django.", "channels."))


def _django_route(app: object, path: str) -> list[str] | None:
    """Django's routes are not among its application's objects, but it can be asked."""
    urls = sys.modules.get("django.urls")
    if not (urls and _is_django(app)):
        return None
    try:
        return [urls.resolve(path).route]
    except Exception:
        return None  # It is for Django to answer such a request.


def _texts_of(app: object) -> Iterator[str]:
    """The paths in the objects nearest to the application, and the one-word texts in its code."""
    queue, seen = deque([app]), {id(app): app}
    while queue:
        own = queue.popleft()
        if type(own) is CodeType:
            yield from filter(_WORD.fullmatch, _constant_texts(own.co_consts))
        elif type(own) is str and len(own) <= _LONGEST_TEXT and _PATH.fullmatch(own):
            yield own
        for member in _members_of(own) if len(seen) < _MOST_OBJECTS else ():
            if id(member) not in seen:
                seen[id(member)] = member
                queue.append(member)


def _constant_texts(constants: Iterable[object]) -> Iterator[str]:
    for own in constants:
        if isinstance(own, str):
            yield own
        elif isinstance(own, tuple | frozenset):
            yield from _constant_texts(own)


def _members_of(own: Any) -> Iterable[object]:
    """What an object refers to, without running any of its code.

    Modules and libraries' globals are left out, since they lead to everything.
    """
    kind = type(own)
    if kind is CodeType:
        return [*own.co_consts]
    if kind is FunctionType:
        members = [own.__closure__, own.__defaults__, own.__dict__]
        if not _LIBRARY.search(own.__code__.co_filename):
            members += [own.__code__, *map(own.__globals__.get, _names_in(own.__code__))]
        return members
    if kind is re.Pattern:
        return [own.pattern]
    if issubclass(kind, ModuleType) or (
        kind in (dict, list, set, tuple) and len(own) > _MOST_MEMBERS
    ):
        return ()
    # The collector skips a dict's keys if they are all text.
    return [*own.keys(), *own.values()] if kind is dict else gc.get_referents(own)[:_MOST_MEMBERS]


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for own in code.co_consts:
        if isinstance(own, CodeType):
            yield from _names_in(own)
