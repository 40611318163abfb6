"""Finds calls that make the host wait for a device in every step, and copies that idle a device."""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import reduce
from operator import or_

import numpy as np
import pyarrow as pa

from aco.analyze.advice.item import LEAST_SAVING, Advice, byte_count, duration, quoted, times
from aco.analyze.advice.sequence import Evidence
from aco.analyze.attribution.labels import Labels
from aco.analyze.device_time.charged import ChargedDevices
from aco.analyze.device_time.gap_code import code_during, place_of
from aco.analyze.device_time.host import ThreadKey
from aco.analyze.device_time.host_work import overlapping_rows
from aco.arrays.columns import THREAD, by_text, in_phase, threads_of
from aco.arrays.integers import NULL, groups, integers, otherwise
from aco.arrays.intervals import NEVER, Intervals
from aco.store.bundle import Bundle

# A copy to pageable memory blocks too, even if it is called asynchronous. So does freeing memory.
_BLOCKING = re.compile(r"(cu|hip).*(Synchronize|Memcpy)|(cuda|hip)Free$")
_HOST_CAUSES = ("launch", "sync", "host_compute")
# A call is in every step if it is in this share of them. Without steps it must run this often.
_EVERY_STEP, _FEWEST_CALLS = 0.8, 3
_WAYS = {"host_to_device": "to", "device_to_host": "from"}


def find_synchronisations(evidence: Evidence) -> Iterator[Advice]:
    """Removing a wait lets the host run ahead by as long as it waited, and no further."""
    if (charged := evidence.charged) is None:
        return
    bundle = evidence.bundle
    pieces = [
        piece.filter(by_text(piece, "name", lambda name: bool(_BLOCKING.match(name))))
        for piece in bundle.pieces("runtime_calls", ["name", "start_ns", "end_ns", *THREAD])
    ]
    if not any(piece.num_rows for piece in pieces):
        return
    calls = pa.concat_tables(pieces).unify_dictionaries()
    starts, ends = integers(calls, "start_ns"), integers(calls, "end_ns")
    blocked_ns, idle_ns = np.zeros((2, calls.num_rows), np.int64)
    threads = {}
    for thread, rows in groups(*threads_of(calls)).items():
        busy, idle = _fed_by(charged, thread)
        rows = rows[np.argsort(starts[rows], kind="stable")]
        # The call drained the device if that was busy when it began, and idle when it returned.
        rows = rows[(busy.covered(starts[rows], ends[rows]) > 0) & (busy.at(ends[rows]) < 0)]
        if len(rows) and idle:
            threads[thread] = rows
            blocked_ns[rows] = busy.covered(starts[rows], ends[rows])
            until = np.append(starts[rows[1:]], max(idle.ends[-1], starts[rows[-1]]))
            idle_ns[rows] = idle.covered(starts[rows], until)
    names, sites = Labels.of_column(calls["name"]), defaultdict(list)
    waits = {key: Intervals.union(starts[rows], ends[rows]) for key, rows in threads.items()}
    around = overlapping_rows(bundle, "operators", waits)
    for thread, rows in threads.items():
        operators = _outermost_operators(around.get(thread), starts[rows])
        for (operator, call), own in groups(operators.codes, names.codes[rows]).items():
            site = operators.names[operator] if operator >= 0 else None, names.names[call]
            sites[site].append(rows[own])
    for (operator_name, call_name), parts in sites.items():
        rows = np.concatenate(parts)
        if (how_often := _how_often(evidence.steps, calls.take(rows))) is None:
            continue
        gains_ns = np.minimum(blocked_ns[rows], idle_ns[rows])
        if gains_ns.sum() < LEAST_SAVING * evidence.basis_ns:
            continue
        worst = rows[gains_ns.argmax()]
        thread = tuple(int(column[worst]) for column in threads_of(calls))
        layers, where = _place_of(bundle, thread, int(starts[worst]), int(ends[worst]))
        subject = quoted([operator_name or call_name]) + where
        how = "keep the result on the device, or read it a step later"
        if operator_name in ("aten::to", "aten::copy_") or (
            "Memcpy" in call_name and not operator_name
        ):
            how = "copy asynchronously (`non_blocking=True`) with pinned memory, or not at all"
        elif operator_name is None:
            how = "remove the call, or wait for an event of the step before"
        yield Advice(
            f"Stop {subject} from waiting for the device: {how}.",
            "sync",
            int(idle_ns[rows].sum()) // len(charged.devices),
            int(gains_ns.sum()) // len(charged.devices),
            pattern="sync_in_every_step",
            evidence=(
                f"{quoted([call_name])} drains the device {how_often}. The host waits "
                f"{duration(blocked_ns[rows].mean())}, and the device then idles for "
                f"{duration(idle_ns[rows].mean())}."
            ),
            layers=layers,
            operators=[operator_name or call_name],
        )


def _fed_by(charged: ChargedDevices, thread: ThreadKey) -> tuple[Intervals, Intervals]:
    """When the devices that a thread feeds were busy, and when they waited for that thread."""
    busy = idle = NEVER
    for device, charges in zip(charged.devices, charged.charges, strict=True):
        own = [each for each in charges if each.thread[:2] == thread[:2]]
        if own:
            busy |= device.kernels.running
            idle = reduce(or_, (each.idle for each in own if each.reason in _HOST_CAUSES), idle)
    return busy, idle


def _outermost_operators(rows: pa.Table | None, moments: np.ndarray) -> Labels:
    """The outermost of PyTorch's own operators around each moment, such as `aten::item`."""
    if rows is not None:
        rows = rows.filter(by_text(rows, "name", lambda name: name.startswith(("aten::", "Mem"))))
    if not rows:
        return Labels.absent(len(moments))
    starts, ends = integers(rows, "start_ns"), integers(rows, "end_ns")
    order = np.lexsort((-ends, starts))
    order = order[np.append(True, ends[order[1:]] > np.maximum.accumulate(ends[order])[:-1])]
    before = order[np.maximum(np.searchsorted(starts[order], moments, "right") - 1, 0)]
    is_inside = (starts[before] <= moments) & (moments <= ends[before])
    return Labels.of_column(rows["name"])[np.where(is_inside, before, -1)]


def _how_often(steps: pa.Table, rows: pa.Table) -> str | None:
    """How often these rows occur, in words. None unless they are in nearly every step."""
    moments = otherwise(integers(rows, "launch_ns"), integers(rows, "start_ns"))
    pids = integers(rows, "pid")
    steps = steps.filter(np.isin(integers(steps, "pid"), pids) | (pids == NULL).all())
    if steps.num_rows == 0:
        return times(len(moments)) if len(moments) >= _FEWEST_CALLS else None
    starts = np.sort(integers(steps, "start_ns"))
    moments = moments[moments >= starts[0]]
    # The last step's wait is followed by no more work, so the device is never seen to idle then.
    if len(np.unique(np.searchsorted(starts, moments, "right"))) < max(
        _EVERY_STEP * (len(starts) - 1), 1
    ):
        return None
    which = "every" if len(starts) > 1 else "the"
    return f"{times(max(round(len(moments) / len(starts)), 1))} in {which} step"


def _place_of(
    bundle: Bundle, thread: ThreadKey, start_ns: int, end_ns: int
) -> tuple[list[str], str]:
    """The layer around a call, and words for its function or else that layer."""
    moment = {thread: Intervals(np.array([start_ns]), np.array([end_ns + 1]))}
    layers = []
    for table in ("modules", "spans"):
        if rows := overlapping_rows(bundle, table, moment).get(thread):
            layers.append(rows["name"][int(integers(rows, "start_ns").argmax())].as_py())
    place = [place_of(own) for own in code_during(bundle, moment, "sync")[:1]] or layers[:1]
    return layers[:1], f" in {quoted(place)}" if place else ""


def find_exposed_copies(evidence: Evidence) -> Iterator[Advice]:
    """The copies for which a device waited, by kind."""
    if (charged := evidence.charged) is None:
        return
    charges = (each for own in charged.charges for each in own if each.reason == "transfer")
    waiting = [each.idle for each in charges]
    if not waiting:
        return
    columns = ["name", "kind", "size_bytes", "start_ns", "end_ns", "launch_ns", "phase", *THREAD]
    copies = in_phase(evidence.bundle.table("copies", columns), "profiled")
    if copies.num_rows == 0:
        # ONNX Runtime's profile lists its copies as kernels.
        rows = evidence.workload.pieces.rows
        copies = rows.filter(by_text(rows, "name", lambda name: "Memcpy" in name))
    starts, ends = integers(copies, "start_ns"), integers(copies, "end_ns")
    since = np.minimum(otherwise(integers(copies, "launch_ns"), starts), starts)
    names, count = Labels.of_column(copies["name"]), len(charged.devices)
    for (code,), rows in groups(names.codes).items():
        name = names.names[code] if code >= 0 else "copy"
        is_pageable = "pageable" in name.lower()
        # Pageable memory is staged during the call, before the copy starts.
        during = Intervals.union((since if is_pageable else starts)[rows], ends[rows])
        others = names.codes != code
        during -= Intervals.union(starts[others], ends[others])
        exposed_ns = sum((idle & during).total_ns for idle in waiting) // count
        if exposed_ns < max(LEAST_SAVING * evidence.basis_ns, 1):
            continue
        own = copies.take(rows[reduce(or_, waiting).touched(since[rows], ends[rows])])
        yield _copy_advice(evidence, name, own, exposed_ns, is_pageable)


def _copy_advice(
    evidence: Evidence, name: str, copies: pa.Table, exposed_ns: int, is_pageable: bool
) -> Advice:
    kind = copies["kind"][0].as_py() if "kind" in copies.column_names else None
    lengths = integers(copies, "end_ns") - integers(copies, "start_ns")
    longest, sizes = int(lengths.argmax()), integers(copies, "size_bytes")
    thread = tuple(int(column[longest]) for column in threads_of(copies))
    layers: list[str] = []
    where = ""
    if (launch_ns := integers(copies, "launch_ns")[longest]) != NULL:
        layers, where = _place_of(evidence.bundle, thread, int(launch_ns), int(launch_ns))
    subject = quoted([name]) + where
    if is_pageable:
        action = (
            f"Pin the host memory of {subject}, and copy with `non_blocking=True` ahead of use."
        )
    elif kind in _WAYS or kind is None:
        action = f"Overlap {subject} with kernels: use pinned memory and a second stream."
    else:
        action = f"Remove {subject}: reuse the buffer, or let the next kernel write in its place."
    size = f" of {byte_count(sizes.mean())}" if (sizes != NULL).all() else ""
    how_often = _how_often(evidence.steps, copies) or times(copies.num_rows)
    device_time = evidence.device_time
    busy_ns = device_time.busy_ns // len(device_time.devices) if device_time else 0
    return Advice(
        action,
        "transfer",
        exposed_ns,
        # Kernels can hide only as much time as they take. Pinning alone about doubles the rate.
        max(min(exposed_ns, busy_ns), exposed_ns // 2 * is_pageable),
        pattern="pageable_copy" if is_pageable else "exposed_copy",
        evidence=f"A copy{size} runs {how_often} with no kernel beside it, and takes "
        f"{duration(lengths.mean())}.",
        layers=layers,
        kernels=[name],
    )
