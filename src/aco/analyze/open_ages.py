"""How long the steps that never ended have been open."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.arrays.integers import integers, with_columns
from aco.store.bundle import Bundle
from aco.store.metadata import now_ns

_TIMED_TABLES = ("steps", "open_steps", "system_events")


def lost_steps(bundle: Bundle) -> int:
    """How many steps the figures lack. Roll-ups count every step that reached the daemon."""
    dropped = bundle.metadata.dropped.get("steps", {})
    if bundle.table("rollups", ["count"]).num_rows:
        return dropped.get("rings_full", 0)
    return sum(dropped.values())


def last_moment_ns(bundle: Bundle) -> int | None:
    """The latest time at which the session is known to have been recording."""
    metadata = bundle.metadata
    if metadata.status == "recording":
        return min(now_ns(), metadata.end_ns or now_ns())
    ends = [
        pc.max(own["end_ns"]).as_py()
        for name in _TIMED_TABLES
        for own in bundle.pieces(name, ["end_ns"])
    ]
    # A killed process's last anchor is from when its rings were recovered, which can be far later.
    if metadata.status == "complete" and metadata.anchors:
        ends.append(metadata.end_ns or metadata.anchors[-1].session_ns)
    return max(filter(None, ends), default=None)


def read_open_ages(bundle: Bundle) -> pa.Table:
    """The open steps, oldest first: their `name`, `step_id`, `start_ns`, `pid` and `age_ns`."""
    unended = bundle.table("open_steps", ["name", "step_id", "start_ns", "pid"])
    # A step whose end was dropped only seems open. It counts as lost, and may be any of these.
    unended = unended.sort_by("start_ns")[lost_steps(bundle) :]
    if unended.num_rows == 0:
        return with_columns(unended, age_ns=np.empty(0, np.int64))
    last_ns = last_moment_ns(bundle) or 0
    # A worker that was killed stopped waiting then, though its session went on.
    samples = bundle.table("system_events", ["pid", "end_ns"]).group_by("pid")
    latest = samples.aggregate([("end_ns", "max")]).to_pylist()
    running = {own.pid for own in bundle.metadata.processes if own.state == "running"}
    ends = {row["pid"]: row["end_ns_max"] for row in latest if row["pid"] not in running}
    until = np.array([ends.get(pid, last_ns) for pid in unended["pid"].to_pylist()])
    return with_columns(unended, age_ns=np.maximum(until - integers(unended, "start_ns"), 0))
