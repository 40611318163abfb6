"""What a spool says of its session: its status, its processes, and what was lost."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace

from aco.spool import attributes, notes
from aco.spool.ledger import Ledger
from aco.spool.segments import FOLDED, ProcessSpool
from aco.store.kinds import policy_of
from aco.store.metadata import Anchor, Collector, Metadata, Process, Status
from aco.store.schema import SPOOLED

HANDED_OVER = "aco-collect took the records for some of the time, and has those in its lake"
_OVER_LIMIT = "a step or span had over 32 attributes, or a text of over 256 bytes, or too many keys"
_COLLECTOR_OF_TABLE = FOLDED | {name: spooled.collector for name, spooled in SPOOLED.items()}


def with_outcome(metadata: Metadata, parts: Sequence[ProcessSpool]) -> Metadata:
    """The metadata with the session's status, losses and warnings. The rows must have been read."""
    ledgers = [part.ledger for part in parts]
    all_notes = [note for part in parts for note in part.notes]
    has_kernels = any(part.found["kernels"] for part in parts)
    dropped = _dropped(parts, notes.losses(all_notes))
    stated = metadata.collectors | notes.collector_states(all_notes, has_kernels)
    metadata = with_state(metadata, parts)
    return replace(
        metadata,
        collectors=_collectors(stated, ledgers, dropped),
        dropped=dropped,
        invalid=sum(ledger.invalid for ledger in ledgers),
        warnings=[*metadata.warnings, *notes.warnings(all_notes)],
    )


def with_state(metadata: Metadata, parts: Sequence[ProcessSpool]) -> Metadata:
    """The metadata with the session's status, its processes, and the warnings about those."""
    ledgers = [part.ledger for part in parts]
    # One for each process, though it may have had two recorders.
    processes = {
        (ledger.pid or -ledger.ordinal, ledger.state): Process(
            ledger.pid,
            ledger.parent_pid,
            "finished" if ledger.state == "abandoned" else ledger.state,
        )
        for ledger in ledgers
        if ledger.pid or not (ledger.by_daemon or ledger.is_sum)
    }
    last = max(ledgers, key=lambda ledger: ledger.updated_ns or 0, default=None)
    anchors = metadata.anchors[:1]
    if last and last.updated_ns and last.updated_wall_ns:
        anchors.append(Anchor(last.updated_ns, last.updated_wall_ns))
    return replace(
        metadata,
        status=_status(metadata, parts),
        anchors=anchors,
        processes=list(processes.values()),
        warnings=list(_warnings(metadata, parts)),
    )


def _dropped(
    parts: Sequence[ProcessSpool], noted: dict[str, Counter[str]]
) -> dict[str, dict[str, int]]:
    """Counts the lost records by table and cause. `noted` are those that collectors reported."""
    dropped: defaultdict[str, Counter[str]] = defaultdict(Counter, noted)
    for part in parts:
        ledger = part.ledger
        dropped["attributes"] += part.lost_attributes
        dropped["steps"] += Counter(no_recorder=ledger.missed_steps)
        for table in ledger.consumed | ledger.overflowed:
            unwritten = ledger.unwritten.get(table, 0)
            absent = ledger.consumed.get(table, 0) - unwritten - part.found[table]
            dropped["attributes" if table in attributes.RECORDS else table] += Counter(
                rings_full=ledger.overflowed.get(table, 0),
                write_failed=unwritten,
                size_cap_or_damage=max(absent, 0),
            )
    return {table: dict(causes) for table, causes in sorted(dropped.items()) if causes}


def _status(metadata: Metadata, parts: Sequence[ProcessSpool]) -> Status:
    if any(part.ledger.state == "running" for part in parts):
        return "recording"
    cut_short = any(
        part.ledger.state in ("lost", "abandoned") or _was_cut_short(metadata, part)
        for part in parts
    )
    never_began = not parts and not _has_withdrawn(metadata, parts)
    return "interrupted" if cut_short or metadata.interrupted or never_began else "complete"


def _was_cut_short(metadata: Metadata, part: ProcessSpool) -> bool:
    """Whether a process ended without notice in the middle of the program's work.

    Pools and servers kill their idle workers as a matter of course, which interrupts nothing. The
    first process stands for the program, unless the program's own exit status is known.
    """
    is_program = part.ledger.ordinal == 0 and metadata.exit_status is None
    return part.ledger.state == "recovered" and (is_program or part.open_steps > 0)


def _has_withdrawn(metadata: Metadata, parts: Sequence[ProcessSpool]) -> bool:
    """Whether its processes have removed their ledgers, as they do if the daemon took all."""
    was_running = bool(metadata.processes) or HANDED_OVER in metadata.warnings
    return was_running and not parts and policy_of(metadata.kind).always_on


def _collectors(
    stated: dict[str, Collector], ledgers: list[Ledger], dropped: dict[str, dict[str, int]]
) -> dict[str, Collector]:
    """The collectors' states, with those that lost records marked as degraded."""
    collectors = dict(stated)
    error = next((ledger.error for ledger in ledgers if ledger.error), None)
    if any(ledger.names_full for ledger in ledgers):
        collectors["steps"] = Collector("degraded", "there were too many distinct names")
    if any(
        ledger.rings is None and ledger.state != "lost" and not (ledger.by_daemon or ledger.is_sum)
        for ledger in ledgers
    ):
        collectors["steps"] = Collector("degraded", "there was no room for rings in shared memory")
    for table in dropped:
        name = _COLLECTOR_OF_TABLE.get(table, "steps")
        # An unpaired wait lacks a detail but has its row, and a torn stack is one sample less.
        # Most busy machines have a few of both.
        if dropped[table].keys() <= {"unpaired", "torn"}:
            continue
        # A collector that is already degraded keeps its reason. The losses are reported anyway.
        reason = _OVER_LIMIT if dropped[table].keys() <= {"over_limit", "text_cut"} else None
        if error or collectors.get(name, Collector("on")).state != "degraded":
            sampled = name in collectors and collectors[name].sampled
            collectors[name] = Collector(
                "degraded", error or reason or "records were dropped", sampled
            )
    if skipped := sum(ledger.spans_skipped for ledger in ledgers):
        reason = f"the overhead budget left out {skipped:,} spans, so their figures are sampled"
        collectors["spans"] = Collector("degraded", reason, sampled=True)
    return collectors


def _warnings(metadata: Metadata, parts: Sequence[ProcessSpool]) -> Iterator[str]:
    is_rolling = policy_of(metadata.kind).rolling

    def processes(ledgers: Iterator[Ledger]) -> str:
        pids = list(dict.fromkeys(str(ledger.pid or "unknown") for ledger in ledgers))
        more = f" and {len(pids) - 5} more" if len(pids) > 5 else ""
        return f"process{'es' if len(pids) > 1 else ''} {', '.join(pids[:5])}{more}" if pids else ""

    if recovered := processes(part.ledger for part in parts if _was_cut_short(metadata, part)):
        yield f"{recovered} ended abruptly; all that was recorded has been recovered"
    if lost := processes(part.ledger for part in parts if part.ledger.state == "lost"):
        yield f"the rings of {lost} are not on this host, so the last moments may be missing"
    if any(part.ledger.is_hidden for part in parts):
        yield "workers that first traced after their parent ended may be missing; read this as root"
    if any(part.ledger.served_until_ns for part in parts) or _has_withdrawn(metadata, parts):
        yield HANDED_OVER
    if any(part.ledger.state == "abandoned" for part in parts):
        yield "aco-collect ended abruptly; its clients went on in sessions of their own"
    # A step that is open at the end of a rolling session may end in the next one.
    over = [
        part
        for part in parts
        if part.ledger.state == "recovered" or (part.ledger.state != "running" and not is_rolling)
    ]
    if steps := sum(part.open_steps for part in over):
        yield f"steps with no recorded end: {steps} (see the open_steps table)"
    if spans := sum(part.ledger.open_spans for part in parts):
        yield f"spans that were still open when recording stopped, and have no row: {spans}"
