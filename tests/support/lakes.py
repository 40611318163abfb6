"""Small sessions with known contents, for the tests of lakes."""

import numpy as np
import pyarrow as pa

from aco.analyze.fingerprints.groups import as_rows
from aco.analyze.kernels import kernel_groups
from aco.store.bundle import Bundle, write_table
from aco.store.metadata import Anchor, Metadata, Process, session_folder, write_metadata

NOON_NS = 1_772_452_800 * 10**9  # 2026-03-02 12:00 UTC
SECOND_NS = 10**9
HOUR_NS = 3600 * SECOND_NS
AWKWARD = 'it\'s "a"; DROP TABLE steps; -- </script><img onerror=x> 100%/é=\\'


def make_session(root, hour=0, durations=(10, 20, 30), step="request", token=None, **labels):
    wall_ns = NOON_NS + hour * HOUR_NS
    folder = session_folder(str(root), wall_ns, token)
    ends = 1000 + np.cumsum(durations)
    rows = {"name": [step] * len(ends), "start_ns": ends - durations, "end_ns": ends}
    write_table(folder, "steps", pa.table(rows))
    times = {"anchors": [Anchor(1000, wall_ns)], "start_ns": 1000, "end_ns": int(ends[-1])}
    metadata = Metadata(folder.name, "recording", "complete", labels=labels, sealed=True, **times)
    write_metadata(folder, metadata)
    return folder.absolute()


def make_daemon_session(root, kind, first, end, pid=7, machine="node", boot_day=0):
    """In each of those seconds it has a step with a kernel, and a GPU sample. An incident also has
    a span and an OS event."""
    seconds = np.arange(first, end)
    starts, count = (1000 + seconds) * SECOND_NS, len(seconds)
    made = end if kind == "incident" else first
    anchor = Anchor((1000 + made) * SECOND_NS, NOON_NS + boot_day * 24 * HOUR_NS + made * SECOND_NS)
    folder = session_folder(str(root), anchor.wall_ns)
    timed = {"start_ns": starts, "end_ns": starts + 100}
    rows = timed | {"name": ["request"] * count, "pid": [pid] * count}
    tables = dict.fromkeys(("steps", "kernels"), rows | {"step_id": seconds + 1})
    tables["gpu_events"] = timed | {"device": [0] * count}
    if kind == "incident":
        tables |= {"spans": tables["steps"], "os_events": rows}
    for name, columns in tables.items():
        write_table(folder, name, pa.table(columns))
    times = {"start_ns": int(starts[0]), "end_ns": (1000 + end) * SECOND_NS, "anchors": [anchor]}
    own = {"labels": {"host": machine}, "processes": [Process(pid, None, "finished")]}
    metadata = Metadata(folder.name, kind, "complete", sealed=True, **times, **own)
    write_metadata(folder, metadata)
    write_table(folder, "kernel_groups", as_rows(kernel_groups(Bundle(folder, metadata))))
    return folder.absolute()


def add_attributes_and_span_rollups(root):
    """A rolling session with what the manual's queries on those two tables read."""
    folder = make_daemon_session(root, "rolling", 0, 2, pid=99, machine="attributed")
    timed = {"start_ns": [1000 * SECOND_NS], "end_ns": [1001 * SECOND_NS], "pid": [99]}
    attribute = {"step_id": [1], "key": ["tier"], "text_value": ["free"]}
    rollup = {"name": ["tokenize"], "count": [5], "buckets": [[700, 900]], "counts": [[4, 1]]}
    write_table(folder, "attributes", pa.table(timed | attribute))
    write_table(folder, "span_rollups", pa.table(timed | rollup))


def make_daemon_lake(root):
    """100 steps in two rolling sessions, and two incidents that overlap each other and both."""
    stretches = [
        ("rolling", 0, 50),
        ("rolling", 50, 100),
        ("incident", 40, 60),
        ("incident", 50, 70),
    ]
    return [make_daemon_session(root, *stretch) for stretch in stretches]
