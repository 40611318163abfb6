"""The steps that had not ended when a session did, and where each of them was."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.frames import Frame
from aco.analyze.code.profile import State
from aco.analyze.code.samples import Role, SampleRows, Samples
from aco.analyze.open_ages import read_open_ages
from aco.analyze.step_rows import read_step_rows
from aco.arrays.integers import NULL, groups, integers
from aco.store.attributes import Value, step_attributes
from aco.store.bundle import Bundle

_MOST_LISTED = 200
# A step is stuck once it has shown no progress for this many times the P99 of its name, and for
# this long. If no step of its name has ended, only a long silence counts.
_STUCK_RATIO, _STUCK_NS, _STUCK_UNKNOWN_NS = 10, 10**9, 10 * 10**9
# Another thread is listed if it was sampled this near to its process's last sample.
_RECENT_NS = 5 * 10**9


@dataclass(frozen=True)
class OpenStep:
    name: str | None
    age_ns: int
    pid: int | None
    tid: int | None
    step_id: int | None
    attributes: dict[str, Value]
    # Its latest sample, innermost first. Empty if it has none.
    stack: list[Frame]
    # The frame of that stack that answers for it, and whether it ran, waited or awaited.
    place: Frame | None
    state: str | None
    # The median of the steps of its name that ended.
    usual_ns: int | None
    # It is far older than they are, and shows no progress.
    stuck: bool


@dataclass(frozen=True)
class ThreadStack:
    """A thread's latest sample."""

    pid: int
    tid: int
    state: str
    holds_gil: bool
    stack: list[Frame]
    place: Frame


def find_open_steps(bundle: Bundle, samples: Samples) -> list[OpenStep]:
    """The stuck steps, then the others, each oldest first."""
    table = read_open_ages(bundle)
    if table.num_rows == 0:
        return []
    rows, usual = table.to_pylist(), _usual_times_ns(bundle, table)
    yielded_ns = _last_tokens_ns(bundle, table)
    own = samples.of_steps(integers(table, "step_id"))
    tids = dict(
        zip(*bundle.table("open_steps", ["step_id", "tid"]).to_pydict().values(), strict=True)
    )
    latest = {
        step_id: _telling(own, places, tids[step_id])
        for (step_id,), places in groups(own.step_ids).items()
    }
    incident = bundle.metadata.incident
    declared = set(incident.stuck_step_ids if incident else [])
    for row in rows:
        start_ns, last = row.pop("start_ns"), latest.get(row["step_id"])
        moved_ns = yielded_ns.get(row["step_id"], start_ns)
        if last is not None and own.stalled_ns[last] != NULL:
            moved_ns = max(moved_ns, int(own.ends[last] - own.stalled_ns[last]))
        row["usual_ns"], p99_ns = usual.get(row["name"], (None, None))
        limit_ns = _STUCK_UNKNOWN_NS if p99_ns is None else max(_STUCK_RATIO * p99_ns, _STUCK_NS)
        row["stuck"] = start_ns + row["age_ns"] - moved_ns >= limit_ns or row["step_id"] in declared
    rows = sorted(rows, key=lambda row: (not row["stuck"], -row["age_ns"]))[:_MOST_LISTED]
    attributes = step_attributes(bundle, {row["step_id"] for row in rows} - {None})
    found = []
    for row in rows:
        step_id = row["step_id"]
        thread = _thread_stack(samples, own, latest[step_id]) if step_id in latest else None
        found.append(
            OpenStep(
                **row,
                tid=tids[step_id],
                attributes=attributes.get(step_id, {}),
                stack=thread.stack if thread else [],
                place=thread.place if thread else None,
                state=thread.state if thread else None,
            )
        )
    return found


def other_threads(samples: Samples, open_steps: list[OpenStep]) -> list[ThreadStack]:
    """The latest stack of each thread beside a stuck step, which may be what it waits for."""
    pids = [step.pid for step in open_steps if step.stuck and step.pid is not None]
    if not pids:
        return []
    rows = samples.rows
    rows = _recent(rows[np.isin(rows.pids, pids) & (rows.states != State.AWAITING)])
    listed = {(step.pid, tuple(step.stack)) for step in open_steps}
    found = []
    for places in groups(rows.pids, rows.tids).values():
        last = int(places[rows.ends[places].argmax()])
        thread = _thread_stack(samples, rows, last)
        if rows.roles[last] != Role.STEP or (thread.pid, tuple(thread.stack)) not in listed:
            found.append(thread)
    return sorted(found, key=lambda own: (not own.holds_gil, own.state != "running"))[:_MOST_LISTED]


def _recent(rows: SampleRows) -> SampleRows:
    pids, processes = np.unique(rows.pids, return_inverse=True)
    last_ns = np.zeros(len(pids), np.int64)
    np.maximum.at(last_ns, processes, rows.ends)
    return rows[rows.ends >= last_ns[processes] - _RECENT_NS]


def _telling(rows: SampleRows, places: np.ndarray, tid: int | None) -> int:
    """The latest of a step's samples. `tid` is the thread that began the step.

    Of two at once, a thread says more than an await for it, and a worker more than a wait for it.
    """
    last = places[rows.ends[places].argmax()]
    on_thread = places[
        (rows.ends[places] > rows.starts[last]) & (rows.states[places] != State.AWAITING)
    ]
    is_caller = (rows.tids[on_thread] == tid) & (rows.states[on_thread] == State.WAITING)
    on_thread = on_thread if is_caller.all() else on_thread[~is_caller]
    return int(on_thread[rows.ends[on_thread].argmax()] if len(on_thread) else last)


def _thread_stack(samples: Samples, rows: SampleRows, row: int) -> ThreadStack:
    stacks, index = samples.stacks, int(rows.stacks[row])
    return ThreadStack(
        pid=int(rows.pids[row]),
        tid=int(rows.tids[row]),
        state=State(rows.states[row]).name.lower(),
        holds_gil=bool(rows.holds_gil[row]),
        stack=stacks.frames_of(index),
        place=stacks.frame(stacks.blamed[index]),
    )


def _usual_times_ns(bundle: Bundle, unended: pa.Table) -> dict[str | None, tuple[int, int]]:
    """The median and the P99 of the ended steps that have the name of an open one."""
    steps, names = read_step_rows(bundle, None), set(unended["name"].to_pylist()) - {None}
    if not steps:
        return {}
    ranked = steps.names.ranked(steps.lengths)
    figures = ranked.percentiles(50).tolist(), ranked.lower_percentiles(99).tolist()
    return {
        name: (round(median_ns), p99_ns)
        for name, count, median_ns, p99_ns in zip(
            steps.name_texts, steps.names.counts, *figures, strict=True
        )
        if count and name in names
    }


def _last_tokens_ns(bundle: Bundle, unended: pa.Table) -> dict[int, int]:
    found: dict[int, int] = {}
    for tokens in bundle.pieces("tokens", ["step_id", "start_ns"]):
        own = tokens.filter(pc.is_in(tokens["step_id"], unended["step_id"].combine_chunks()))
        for row in own.drop_null().group_by("step_id").aggregate([("start_ns", "max")]).to_pylist():
            found[row["step_id"]] = max(row["start_ns_max"], found.get(row["step_id"], NULL))
    return found
