"""Stuck steps as the daemon sees them, in words. It imports this, so there is no pyarrow here."""

from collections.abc import Mapping
from pathlib import PurePosixPath

from aco.analyze.code.frames import Frame
from aco.govern.daemon_status import StuckStatus
from aco.present.words import units

_NAMED_ATTRIBUTES, _VALUE_LENGTH = 4, 48
# These find a request, so they come first.
_IDENTIFYING = ("request_id", "trace_id")


def attributes_in_brief(attributes: Mapping[str, object]) -> str:
    """A step's first few attributes, as in `request_id=7f3 tier=free`."""
    keys = sorted(attributes, key=lambda key: key not in _IDENTIFYING)
    pairs = [f"{key}={units.shortened(str(attributes[key]), _VALUE_LENGTH)}" for key in keys]
    return " ".join(pairs[:_NAMED_ATTRIBUTES] + ["..."] * (len(pairs) > _NAMED_ATTRIBUTES))


def location(found: Frame) -> str:
    """A frame's file and line. The file of a package is named with its folder."""
    path = PurePosixPath(found.file)
    name = "/".join(path.parts[-2:]) if path.name == "__init__.py" else path.name
    return name if found.line is None else f"{name}:{found.line}"


def stuck_steps(stuck: StuckStatus) -> str:
    text = stuck.name
    if stuck.attributes:
        text += f" ({attributes_in_brief(stuck.attributes)})"
    text += f" has been open for {units.duration(stuck.age_ns)}"
    if stuck.usual_ns is not None:
        text += f" (usual: {units.duration(stuck.usual_ns)})"
    if stuck.quiet_ns < 0.9 * stuck.age_ns:
        text += f", the last {units.duration(stuck.quiet_ns)} without progress"
    if stuck.frame:
        text += f", in `{stuck.frame.function}`, {location(stuck.frame)}"
    return text + f", with {stuck.count - 1:,} more like it" * (stuck.count > 1)
