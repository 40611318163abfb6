"""Breaking a step's time down by operators or spans, for a session that has no kernels."""

import json
from collections import defaultdict
from collections.abc import Iterator
from contextlib import suppress

import numpy as np
import pyarrow as pa

from aco.analyze.attribution.labels import NONE, sums_by
from aco.analyze.attribution.layers import nesting_of
from aco.analyze.attribution.span_pieces import span_pieces
from aco.arrays.columns import durations_ns
from aco.arrays.ids import IdSet
from aco.arrays.integers import groups, integers, with_columns
from aco.arrays.intervals import Intervals
from aco.govern.regression.breakdown.parts import BreakdownBasis, Part, PartKind, scaled
from aco.store.bundle import Bundle
from aco.store.narrow import pieces_in_phase

_PLACE = ["name", "start_ns", "end_ns", "rank", "pid", "tid", "phase"]
_SHAPES_LENGTH = 80
# When each thread was held up, by its pid and tid.
_HeldUp = dict[tuple[int, ...], Intervals]


def host_parts(
    bundle: Bundle, steps: pa.Table | None, lost: pa.Table | None, step_ns: float, work_ns: float
) -> tuple[BreakdownBasis | None, list[Part]]:
    """The parts of a step, scaled to add up to `work_ns`, and what they are based on.

    Without `steps`, the whole trace counts as one step. `lost` has the intervals in which the host
    held each thread up.
    """
    count = 1 if steps is None else steps.num_rows
    held = _held_up(lost)
    whole_ns = (
        step_ns if steps is None else int(durations_ns(_without_lost_time(steps, held)).sum())
    )
    basis: BreakdownBasis
    if parts := _operators(bundle, steps, held, count):
        basis = "operators"
    elif parts := _spans(bundle, steps, held, count):
        basis = "spans"
    else:
        return None, []
    # Parts that ran side by side can take longer than the step.
    inside_ns = sum(part.ns for part in parts)
    parts.append(Part("other", f"outside_{basis}", round(max(whole_ns - inside_ns, 0))))
    return basis, scaled(parts, work_ns / (max(whole_ns, inside_ns) or 1))


def _held_up(lost: pa.Table | None) -> _HeldUp:
    if lost is None:
        return {}
    starts, ends = integers(lost, "start_ns"), integers(lost, "end_ns")
    threads = groups(integers(lost, "pid"), integers(lost, "tid"))
    return {thread: Intervals.union(starts[own], ends[own]) for thread, own in threads.items()}


def _without_lost_time(rows: pa.Table, held: _HeldUp) -> pa.Table:
    """Shorten each row by the time that its thread lost during it."""
    if not held:
        return rows
    starts, ends = integers(rows, "start_ns"), integers(rows, "end_ns").copy()
    for thread, own in groups(integers(rows, "pid"), integers(rows, "tid")).items():
        if thread in held:
            ends[own] -= held[thread].covered(starts[own], ends[own])
    return with_columns(rows, end_ns=ends)


def short_shapes(text: str | None) -> str | None:
    """Abbreviate shapes: `[[1, 128], [], [64]]` becomes `1x128, 64`."""
    with suppress(TypeError, ValueError):
        text = ", ".join("x".join(map(str, shape)) for shape in json.loads(text or "") if shape)
    return text[:_SHAPES_LENGTH] if text else None


def _operators(bundle: Bundle, steps: pa.Table | None, held: _HeldUp, count: int) -> list[Part]:
    """A part for each name of outermost operator. Those are the ones that the program called."""
    rows = bundle.table("operators", [*_PLACE, "input_shapes"])
    if rows.num_rows == 0:
        return []
    kept = nesting_of(rows).parents == NONE
    if steps is not None:
        starts, steps_of = integers(rows, "start_ns"), _by_process(steps)
        for process, own in _by_process(rows).items():
            near = steps.take(steps_of.get(process, own[:0]))
            during = Intervals.union(integers(near, "start_ns"), integers(near, "end_ns"))
            kept[own] &= during.at(starts[own]) >= 0
    rows = _without_lost_time(rows.filter(kept), held)
    return _by_name("operator", rows, durations_ns(rows), count)


def _by_process(rows: pa.Table) -> dict[tuple[int, ...], np.ndarray]:
    return groups(integers(rows, "rank"), integers(rows, "pid"))


def _spans(bundle: Bundle, steps: pa.Table | None, held: _HeldUp, count: int) -> list[Part]:
    """A part for each span name, with its own time: that of the spans inside it is left out."""
    chosen = None if steps is None else IdSet([integers(steps, "step_id")])

    def read(columns: list[str]) -> Iterator[pa.Table]:
        columns = list(dict.fromkeys([*columns, *_PLACE, "step_id"]))
        for piece in pieces_in_phase(bundle, "spans", columns, "timed"):
            if chosen is not None:
                piece = piece.filter(chosen.holds(integers(piece, "step_id")))
            yield _without_lost_time(piece, held)

    totals: defaultdict[str, list[int]] = defaultdict(lambda: [0, 0])
    for piece in span_pieces(read) if steps is None or steps.num_rows else ():
        nested = piece.names[: len(piece.own_ns)], piece.own_ns
        for column, times_ns in (nested, (piece.flat["name"], durations_ns(piece.flat))):
            names = column.combine_chunks()
            # The dictionary may have far more names than these few steps do.
            for code, calls, time_ns in sums_by(times_ns, names.indices.to_numpy()):
                own = totals[names.dictionary[code].as_py()]
                own[:] = own[0] + calls, own[1] + time_ns
    parts = [
        Part("span", name, ns, calls=round(calls / count, 2))
        for name, (calls, ns) in totals.items()
    ]
    return sorted(parts, key=lambda part: (-part.ns, part.name))


def _by_name(kind: PartKind, rows: pa.Table, times_ns: np.ndarray, count: int) -> list[Part]:
    """Group rows into parts. Times are sums over all `count` steps, but calls are for one step."""
    sums = with_columns(rows, ns=times_ns).group_by(["name", "input_shapes"])
    members = defaultdict(list)
    for row in sums.aggregate([("ns", "count"), ("ns", "sum")]).to_pylist():
        members[row["name"]].append(row)
    parts = [
        Part(
            kind,
            name,
            sum(row["ns_sum"] for row in alike),
            calls=round(sum(row["ns_count"] for row in alike) / count, 2),
            shapes=short_shapes(
                max((row["ns_count"], row["input_shapes"] or "") for row in alike)[1]
            ),
        )
        for name, alike in members.items()
    ]
    return sorted(parts, key=lambda part: (-part.ns, part.name))
