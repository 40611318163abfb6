"""Stuck steps as the daemon sees them, in words. The daemon imports this: no pyarrow."""

from aco.govern.daemon_status import StuckStatus
from aco.present.words import frames, units

# A step that was quiet for less than this share of its age did some work first.
_QUIET_SHARE = 0.9


def stuck_steps(stuck: StuckStatus) -> str:
    text = frames.step_title(stuck.name, stuck.attributes)
    text += f" has been open for {units.duration(stuck.age_ns)}"
    if stuck.usual_ns is not None:
        text += f" (usual: {units.duration(stuck.usual_ns)})"
    if stuck.quiet_ns < _QUIET_SHARE * stuck.age_ns:
        text += f", the last {units.duration(stuck.quiet_ns)} without progress"
    if stuck.frame:
        text += f", in {frames.frame(stuck.frame)}"
    text += f", with {stuck.count - 1:,} more like it" * (stuck.count > 1)
    return f"{text} ({listed})" if (listed := frames.attributes(stuck.attributes)) else text
