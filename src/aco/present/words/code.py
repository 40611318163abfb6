"""Frames, the code and attributes of slow steps, open steps and growing memory, in words."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from aco.analyze.code.extra_code import ExtraPlace
from aco.analyze.code.frames import Frame
from aco.analyze.code.open_steps import OpenStep, ThreadStack
from aco.analyze.code.profile import Function, Place
from aco.analyze.memory import Growth
from aco.analyze.time_lost.slowest import SlowStep
from aco.present.words import units
from aco.store.attributes import Value

_PLACES, _ATTRIBUTES, _LONGEST_VALUE = 2, 6, 40
_DOING = {"running": "in", "waiting": "waiting in", "awaiting": "awaiting in"}
_HELD = {"loop": "the event loop", "gil": "the GIL"}


def location(found: Frame) -> str:
    """A frame's file and line. The file of a package is named with its folder."""
    path = PurePosixPath(found.file)
    name = "/".join(path.parts[-2:]) if path.name == "__init__.py" else path.name
    return name if found.line is None else f"{name}:{found.line}"


def frame(found: Frame) -> str:
    return f"`{found.function}`, {location(found)}"


def place(found: Place) -> str:
    """A frame, and the library's frame inside it if the time was spent there."""
    is_leaf = (found.leaf.function, found.leaf.file) == (found.function, found.file)
    return frame(found) + ("" if is_leaf else f" (inside {frame(found.leaf)})")


def step_title(name: str | None, attributes: Mapping[str, Value], otherwise: str = "") -> str:
    """A step's name with its request id, or else with `otherwise`."""
    label = units.shortened(str(attributes.get("request_id", otherwise)), _LONGEST_VALUE)
    return f"{name or 'step'} {label}".rstrip()


def extra_code(step: SlowStep) -> str:
    """Sentences on what a slow step ran beyond the usual one. Empty if that is not known."""
    parts = [_extra_place(own, not number) for number, own in enumerate(step.code[:_PLACES])]
    sentences = [f"{'; '.join(parts)}."] if parts else []
    if step.held_loop_ns:
        victims = units.plural(step.held_up_steps, "other step")
        sentences.append(
            f"It blocked the event loop for {units.duration(step.held_loop_ns)}"
            + (f", which held up {victims}." if step.held_up_steps else ".")
        )
    return " ".join(sentences)


def _extra_place(found: ExtraPlace, is_first: bool) -> str:
    amount = units.duration(found.ns) + " of it" * is_first
    if found.role in _HELD:
        return f"{amount} while {place(found)} held {_HELD[found.role]}"
    return f"{amount} {_DOING[found.state]} {place(found)}"


def standing_out(step: SlowStep) -> str:
    """A sentence on the attributes that differ from the usual step's. Empty if none does."""
    parts = [
        f"`{own.key}` {value(own.key, own.value)}"
        + ("" if own.usual is None else f" against {value(own.key, own.usual)}")
        for own in step.standing_out
    ]
    return f"Stood out: {'; '.join(parts)}." if parts else ""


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


def open_step(step: OpenStep) -> str:
    """A sentence on how long a step has been open, and where it is."""
    text = f"{step_title(step.name, step.attributes)} has been open for "
    text += units.duration(step.age_ns)
    if step.usual_ns is not None:
        text += f" (usual: {units.duration(step.usual_ns)})"
    if step.place and step.state:
        text += f", {step.state} in {frame(step.place)}"
    return f"{text}."


def thread(found: ThreadStack) -> str:
    held = " with the GIL" * found.holds_gil
    return f"Thread {found.tid} is {found.state}{held} in {frame(found.place)}."


def function_rows(functions: list[Function], whole_ns: int) -> list[dict[str, str]]:
    """A row for each function. Those that answer for most time, or have most, come first."""
    return [
        {
            "function": own.function,
            "at": location(own),
            "self": units.share(own.self_ns, whole_ns),
            "with libraries": units.share(own.own_ns, whole_ns) if own.own_ns else "",
            "total": units.share(own.total_ns, whole_ns),
            "time": units.duration(own.total_ns),
        }
        for own in sorted(functions, key=lambda own: (-max(own.self_ns, own.own_ns), -own.own_ns))
    ]


def growth(found: Growth) -> str:
    """A sentence on a process's growing memory."""
    text = (
        f"The memory of pid {found.pid} grows steadily by {units.size(found.bytes_per_s)}/s "
        f"({units.size(found.grown_bytes)} in {units.duration(found.over_ns)}, "
        f"now {units.size(found.rss_bytes)})"
    )
    names = [f"{own.name} ({units.size(own.bytes_per_step)} a step)" for own in found.steps]
    return f"{text}. It follows {' and '.join(names)}." if names else f"{text}."
