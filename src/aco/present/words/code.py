"""The code and attributes of slow steps, top functions, open steps and growing memory, in words."""

from aco.analyze.code.extra_code import ExtraPlace
from aco.analyze.code.open_steps import OpenStep, ThreadStack
from aco.analyze.code.profile import Function, Place
from aco.analyze.memory import Growth
from aco.analyze.time_lost.slowest import SlowStep
from aco.present.words import units
from aco.present.words.frames import frame, location, step_title, value

_PLACES = 2
_DOING = {"running": "in", "waiting": "waiting in", "awaiting": "awaiting in"}
_HELD = {"loop": "the event loop", "gil": "the GIL"}


def place(found: Place) -> str:
    """A frame, and the library's frame inside it if the time was spent there."""
    is_leaf = (found.leaf.function, found.leaf.file) == (found.function, found.file)
    return frame(found) + ("" if is_leaf else f" (inside {frame(found.leaf)})")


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
        label = {} if found.request_id is None else {"request_id": found.request_id}
        holder = f" for {step_title(found.step_name, label)}" if found.step_name else ""
        return f"{amount} while {place(found)} held {_HELD[found.role]}{holder}"
    return f"{amount} {_DOING[found.state]} {place(found)}"


def standing_out(step: SlowStep) -> str:
    """A sentence on the attributes that differ from the usual step's. Empty if none does."""
    parts = [
        f"`{own.key}` {value(own.key, own.value)}"
        + ("" if own.usual is None else f" against {value(own.key, own.usual)}")
        for own in step.standing_out
    ]
    return f"Stood out: {'; '.join(parts)}." if parts else ""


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
