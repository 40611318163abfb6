"""Results as JSON: from dataclasses to plain values, to indented text, and back.

`dataclasses.asdict` and `json.dumps(indent=2)` give the same, but take ten times as long, which
is seconds for a session with many names.
"""

import json
from collections.abc import Callable
from dataclasses import fields, is_dataclass
from functools import cache
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin, get_type_hints

_SCALARS = frozenset({str, int, float, bool, NoneType})
_Builder = Callable[[Any], Any]


def as_document(value: Any) -> Any:
    """A copy with a dict for each dataclass. A field such as `class_` loses its underscore."""
    if isinstance(value, dict):
        return {key: as_document(item) for key, item in value.items()}
    if isinstance(value, list):
        return [item if type(item) in _SCALARS else as_document(item) for item in value]
    if isinstance(value, tuple):
        return tuple(map(as_document, value))
    kind: Any = type(value)
    if kind in _SCALARS or not is_dataclass(value):
        return value
    return {
        key: item if type(item := getattr(value, name)) in _SCALARS else as_document(item)
        for name, key in _keys(kind)
    }


@cache
def _keys(kind: Any) -> list[tuple[str, str]]:
    return [(field.name, field.name.rstrip("_")) for field in fields(kind)]


def indented(document: Any, depth: int = 1) -> str:
    """The text of `json.dumps(document, indent=2, allow_nan=False)`."""
    encode = _encoder(depth)
    if not (isinstance(document, dict | list | tuple) and document):
        return encode(document)
    inner, items = (
        "\n" + "  " * depth,
        document.values() if isinstance(document, dict) else document,
    )
    if _SCALARS.issuperset(map(type, filter(None, items))):
        # With nothing nested, json's encoder in C can do it.
        body = encode(document)[1:-1]
    elif isinstance(document, dict):
        body = f",{inner}".join(
            f"{encode(key if isinstance(key, str) else encode(key))}: {indented(item, depth + 1)}"
            for key, item in document.items()
        )
    else:
        body = f",{inner}".join(indented(item, depth + 1) for item in document)
    opening, closing = "{}" if isinstance(document, dict) else "[]"
    return f"{opening}{inner}{body}{inner[:-2]}{closing}"


@cache
def _encoder(depth: int) -> Callable[[Any], str]:
    separators = (",\n" + "  " * depth, ": ")
    return json.JSONEncoder(separators=separators, allow_nan=False, check_circular=False).encode


def from_document(kind: Any, document: Any) -> Any:
    """Builds a dataclass from its parsed JSON, going by its annotations. Values are not checked."""
    build = _builder(kind)
    return build(document) if build else document


@cache
def _builder(kind: Any) -> _Builder | None:
    """The function that makes a `kind` from its JSON, or None if the JSON is one already."""
    origin, parts = get_origin(kind), get_args(kind)
    if is_dataclass(kind):
        return _dataclass_builder(kind)
    if origin in (Union, UnionType):
        builders = list(filter(None, map(_builder, parts)))
        return (lambda value: None if value is None else builders[0](value)) if builders else None
    if origin is tuple and parts[-1] is not Ellipsis:
        return lambda items: tuple(map(from_document, parts, items))
    if origin is tuple:
        return lambda items: tuple(from_document(parts[0], item) for item in items)
    if origin is list and (build := _builder(parts[0])):
        return lambda items: list(map(build, items))
    if origin is dict and (parts[0] is int or _builder(parts[1])):
        key_of = int if parts[0] is int else str
        return lambda items: {key_of(key): from_document(parts[1], items[key]) for key in items}
    return None


def _dataclass_builder(declared: Any) -> _Builder:
    def build(items: dict[str, Any]) -> Any:
        kind = declared
        if len(items) != len(_keys(declared)):
            kind = _subclass_with(declared, frozenset(items))
        return kind(
            **{name: own(items[key]) if own else items[key] for name, key, own in _plan(kind)}
        )

    return build


@cache
def _plan(kind: Any) -> list[tuple[str, str, _Builder | None]]:
    hints = get_type_hints(kind)
    return [(name, key, _builder(hints[name])) for name, key in _keys(kind)]


@cache
def _subclass_with(kind: Any, keys: frozenset[str]) -> Any:
    """The nearest subclass with exactly these keys."""
    descendants = kind.__subclasses__()
    for own in descendants:
        if keys == {key for _, key in _keys(own)}:
            return own
        descendants += own.__subclasses__()
    raise TypeError(f"no kind of {kind.__name__} has the keys {sorted(keys)}")
