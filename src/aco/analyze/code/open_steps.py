"""The steps that had not ended when a session did, and where each of them was."""

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from aco.analyze.code.frames import Frame
from aco.analyze.code.profile import State
from aco.analyze.code.samples import Role, SampleRows, Samples
from aco.arrays.columns import by_text, durations_ns
from aco.arrays.integers import groups, integers
from aco.store.attributes import Value, step_attributes
from aco.store.bundle import Bundle

_TIMED_TABLES = ("steps", "open_steps", "system_events", "stack_samples")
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
    # It is far older than they are, and yields no tokens.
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
    table = bundle.table("open_steps", ["name", "start_ns", "pid", "tid", "step_id"])
    # A step whose end was dropped only seems open. That may be any of them, so the oldest go.
    lost = sum(bundle.metadata.dropped.get("steps", {}).values())
    sampled = pc.is_in(table["step_id"], pa.array(_recent(samples.rows).step_ids)) if lost else None
    table = table.sort_by("start_ns")[lost:] if sampled is None else _without(table, sampled, lost)
    if table.num_rows == 0:
        return []
    rows, until_ns = table.to_pylist(), _last_moments_ns(bundle, table)
    usual, yielded_ns = _usual_times_ns(bundle, table), _last_tokens_ns(bundle, table)
    declared = getattr(bundle.metadata.incident, "stuck_step_ids", None) or []
    for row, last_ns in zip(rows, until_ns, strict=True):
        row["age_ns"] = max(last_ns - row["start_ns"], 0)
        row["usual_ns"], p99_ns = usual.get(row["name"], (None, None))
        silent_ns = last_ns - yielded_ns.get(row["step_id"], row["start_ns"])
        limit_ns = _STUCK_UNKNOWN_NS if p99_ns is None else max(_STUCK_RATIO * p99_ns, _STUCK_NS)
        row["stuck"] = silent_ns >= limit_ns or row["step_id"] in declared
    rows = sorted(rows, key=lambda row: (not row["stuck"], -row["age_ns"]))[:_MOST_LISTED]
    ids = [row["step_id"] for row in rows if row["step_id"] is not None]
    attributes, own = step_attributes(bundle, ids), samples.of_steps(np.array(ids, np.int64))
    latest = {
        step_id: _thread_stack(samples, own, _telling(own, places))
        for (step_id,), places in groups(own.step_ids).items()
    }
    found = []
    for row in rows:
        last = latest.get(row["step_id"])
        found.append(
            OpenStep(
                **{key: value for key, value in row.items() if key != "start_ns"},
                attributes=attributes.get(row["step_id"], {}),
                stack=last.stack if last else [],
                place=last.place if last else None,
                state=last.state if last else None,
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


def _without(steps: pa.Table, is_sampled: pa.ChunkedArray, count: int) -> pa.Table:
    """Drop the oldest `count` of the steps that no recent sample shows to be open."""
    doubtful = steps.filter(pc.invert(is_sampled)).sort_by("start_ns")
    return pa.concat_tables([steps.filter(is_sampled), doubtful[count:]])


def _recent(rows: SampleRows) -> SampleRows:
    pids, processes = np.unique(rows.pids, return_inverse=True)
    last_ns = np.zeros(len(pids), np.int64)
    np.maximum.at(last_ns, processes, rows.ends)
    return rows[rows.ends >= last_ns[processes] - _RECENT_NS]


def _telling(rows: SampleRows, places: np.ndarray) -> int:
    """The latest of a step's samples. Of two at once, a thread says more than an await for it."""
    last = places[rows.ends[places].argmax()]
    on_thread = places[
        (rows.ends[places] > rows.starts[last]) & (rows.states[places] != State.AWAITING)
    ]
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
    steps, found = bundle.table("steps", ["name", "start_ns", "end_ns"]), {}
    names = set(unended["name"].to_pylist())
    steps = steps.filter(by_text(steps, "name", names.__contains__))
    lengths, codes = durations_ns(steps), steps["name"].combine_chunks()
    for (code,), rows in groups(np.asarray(codes.indices)).items():
        median_ns, p99_ns = (
            np.median(lengths[rows]),
            np.percentile(lengths[rows], 99, method="lower"),
        )
        found[codes.dictionary[code].as_py()] = round(median_ns), int(p99_ns)
    return found


def _last_tokens_ns(bundle: Bundle, unended: pa.Table) -> dict[int, int]:
    tokens = bundle.table("tokens", ["step_id", "start_ns"])
    tokens = tokens.filter(pc.is_in(tokens["step_id"], unended["step_id"].combine_chunks()))
    return _latest(tokens, "step_id", "start_ns")


def _last_moments_ns(bundle: Bundle, unended: pa.Table) -> list[int]:
    """For each step, the last moment at which it is known to have been open."""
    metadata = bundle.metadata
    tables = {name: bundle.table(name, ["pid", "end_ns"]) for name in _TIMED_TABLES}
    seen_ns = _latest(pa.concat_tables(tables.values()), "pid", "end_ns")
    last_ns = max([*seen_ns.values(), int(integers(unended, "start_ns").max())])
    # A killed process's last anchor is from when its rings were recovered, which can be far later.
    if metadata.status == "complete" and metadata.anchors:
        last_ns = max(last_ns, metadata.end_ns or metadata.anchors[-1].session_ns)
    # A worker that was killed stopped waiting then, though its session went on.
    ended = set(tables["system_events"]["pid"].unique().to_pylist())
    ended -= {own.pid for own in metadata.processes if own.state == "running"}
    return [seen_ns[pid] if pid in ended else last_ns for pid in unended["pid"].to_pylist()]


def _latest(rows: pa.Table, key: str, time: str) -> dict[int, int]:
    found = rows.drop_null().group_by(key).aggregate([(time, "max")])
    return dict(zip(found[key].to_pylist(), found[f"{time}_max"].to_pylist(), strict=True))
