"""Frames and attributes in words. The daemon imports this: no pyarrow."""

from collections.abc import Mapping
from typing import TypeAlias

from aco.analyze.code.frames import Frame, short_file
from aco.present.words import units

Value: TypeAlias = str | int | float | bool

_ATTRIBUTES, _LONGEST_VALUE = 6, 40


def location(found: Frame) -> str:
    return short_file(found.file) + ("" if found.line is None else f":{found.line}")


def frame(found: Frame) -> str:
    return f"`{found.function}`, {location(found)}"


def step_title(name: str | None, attributes: Mapping[str, Value], otherwise: str = "") -> str:
    """A step's name with its request id, or else with `otherwise`."""
    label = units.shortened(str(attributes.get("request_id", otherwise)), _LONGEST_VALUE)
    return f"{name or 'step'} {label}".rstrip()


def value(key: str, found: Value) -> str:
    """An attribute's value. A key that ends in `_ns` has a duration, and one in `id` no amount."""
    if isinstance(found, bool):
        return str(found).lower()
    if isinstance(found, str) or key.lower().endswith("id"):
        return units.shortened(str(found), _LONGEST_VALUE)
    if key.endswith("_ns"):
        return units.duration(found)
    return f"{found:,}" if isinstance(found, int) else f"{found:,.6g}"


def attributes(found: Mapping[str, Value]) -> str:
    """A step's first attributes, but for the request id that its title has."""
    pairs = [f"{key}={value(key, own)}" for key, own in found.items() if key != "request_id"]
    return ", ".join(pairs[:_ATTRIBUTES] + ["…"] * (len(pairs) > _ATTRIBUTES))
