"""Checks that the imported processes and logs are of one run, and puts them on one clock."""

import os
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial

from aco.errors import AcoError
from aco.ingest.merge.counter_runs import trace_and_counters, with_counting_apart
from aco.ingest.merge.merged import without_merged_copies
from aco.ingest.merge.passes import with_passes_joined
from aco.ingest.merge.process_files import Period, ProcessFiles, connected
from aco.ingest.merge.replicas import are_replicas, number_replicas

# The ranks of a run run at the same time, but the clocks of two hosts can differ by this much.
_HOSTS_APART_NS = 10**9
# A log that was rotated goes on in the next file.
_LOGS_APART_NS = 60 * 10**9
_LISTED_RUNS = 50
_LISTED_FILES = 6


@dataclass(frozen=True)
class AlignedRun:
    """The processes and logs of one run, aligned to the session's clock."""

    # What to add to each process's times, or None if they cannot be put on the session's clock.
    shifts_ns: dict[ProcessFiles, int | None]
    clock: str
    wall_offset_ns: int | None
    window: Period | None
    warnings: list[str]


def align_run(processes: Sequence[ProcessFiles]) -> AlignedRun:
    """Aligns the processes. Raises AcoError, with a list of the runs, if they are of several."""
    processes, left_out = without_merged_copies(with_passes_joined(with_counting_apart(processes)))
    traces = [process for process in processes if not _is_companion(process)]
    main = (
        traces
        or [process for process in processes if process.rows("kernel_counters")]
        or [process for process in processes if process.rows("gpu_events")]
        or list(processes)
    )
    ranks = [process.rank for process in main if process.rank is not None]
    runs = connected(main, partial(_same_run, ranks_are_unique=len(set(ranks)) == len(ranks)))
    companions = [process for process in processes if process not in main]
    if len(runs) > 1:
        if not (joined := trace_and_counters(runs)):
            raise _unrelated(runs)
        main, companions = joined[0], companions + joined[1]
    number_replicas(main)
    run = _on_one_clock(main, companions)
    return replace(run, warnings=left_out + run.warnings)


def _is_companion(process: ProcessFiles) -> bool:
    """Whether a process holds only telemetry or the like, which could accompany any run."""
    # Counters without times describe kernels by name, in whichever run.
    if process.rows("kernel_counters") and process.window is None:
        return True
    return not any(
        survey.extents.keys() - {"gpu_events", "gpu_activity"}
        or survey.listed_kernel_ns()
        or "kernels" in survey.reading.rows
        for survey in process.surveys
    )


def _same_run(one: ProcessFiles, other: ProcessFiles, ranks_are_unique: bool) -> bool:
    gap_ns = _gap_ns(one, other)
    if _is_companion(one) and _is_companion(other):
        return gap_ns is not None and gap_ns <= _LOGS_APART_NS
    if one.format.tool != other.format.tool:
        return False
    if one.format.has_run_folders and len({one.host, other.host} - {None}) > 1:
        return len({each.surveys[0].reading.file.path.parent for each in (one, other)}) == 1
    if one.rank is not None and other.rank is not None:
        if len({one.world_size, other.world_size} - {None}) > 1:
            return False
        if one.rank == other.rank:
            return gap_ns is not None and gap_ns <= 0 and are_replicas(one, other)
        if ranks_are_unique:
            on_two_hosts = len({one.host, other.host} - {None}) > 1
            return gap_ns is None or gap_ns <= (_HOSTS_APART_NS if on_two_hosts else 0)
    return gap_ns is not None and gap_ns <= 0


def _gap_ns(one: ProcessFiles, other: ProcessFiles) -> int | None:
    """The time between two processes: negative if they overlap, None if their clocks differ."""
    first, second = one.window, other.window
    if first is None or second is None:
        return None
    if one.wall_offset_ns is not None and other.wall_offset_ns is not None:
        shift_ns = other.wall_offset_ns - one.wall_offset_ns
    elif one.format.clock == other.format.clock != "capture":
        if len({one.host, other.host} - {None}) > 1:
            return None
        shift_ns = 0
    else:
        return None
    return max(
        second.first_ns + shift_ns - first.last_ns, first.first_ns - second.last_ns - shift_ns
    )


def _unrelated(runs: list[list[ProcessFiles]]) -> AcoError:
    def files(run: list[ProcessFiles]) -> list[str]:
        return [str(survey.reading.file.shown) for process in run for survey in process.surveys]

    def describe(number: int, run: list[ProcessFiles]) -> str:
        names = [os.path.relpath(file, root) for file in files(run)]
        return f"({number}) {_abridged(names, _LISTED_FILES, ', ')}"

    root = os.path.commonpath([os.path.abspath(file) for run in runs for file in files(run)])
    listed = [describe(number, run) for number, run in enumerate(runs, 1)]
    shortest: list[str] = min(map(files, runs), key=len)
    start = "Import" if all(map(os.path.exists, shortest)) else "Unpack the archive, and import"
    return AcoError(
        f"the files are of {len(runs)} unrelated runs: {_abridged(listed, _LISTED_RUNS, '; ')}",
        f"{start} one at a time, such as `aco import {shlex.join(shortest)}`.",
    )


def _abridged(items: list[str], most: int, separator: str) -> str:
    more = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(items[:most]) + more


def _on_one_clock(main: list[ProcessFiles], companions: list[ProcessFiles]) -> AlignedRun:
    """Finds each shift. The session keeps a trace's own clock, so that times match the file."""
    offsets = [process.wall_offset_ns for process in main if process.wall_offset_ns is not None]
    offset_ns = min(offsets, default=None)
    shifts_ns: dict[ProcessFiles, int | None] = {
        process: 0
        if offset_ns is None or process.wall_offset_ns is None
        else process.wall_offset_ns - offset_ns
        for process in main
    }
    traced = _window(shifts_ns)
    warnings = []
    for process in companions:
        name = process.surveys[0].reading.file.path.name
        if offset_ns is None or process.wall_offset_ns is None:
            shifts_ns[process] = None
            if process.window:
                warnings.append(
                    f"{name} is not on the timeline, since the trace has no wall-clock time"
                )
            continue
        shifts_ns[process] = process.wall_offset_ns - offset_ns
        own = _window({process: shifts_ns[process]})
        if own and traced and (own.last_ns < traced.first_ns or own.first_ns > traced.last_ns):
            warnings.append(
                f"no sample of {name} is from the time of the trace; if the log was written in "
                "another time zone, import with TZ set to it"
            )
    clock = "CLOCK_BOOTTIME" if main[0].format.clock == "boot" else "trace"
    if offset_ns == 0:
        clock = "CLOCK_REALTIME"
    return AlignedRun(shifts_ns, clock, offset_ns, traced, warnings)


def _window(shifts_ns: dict[ProcessFiles, int | None]) -> Period | None:
    edges = [
        edge_ns + shift_ns
        for process, shift_ns in shifts_ns.items()
        if shift_ns is not None and (window := process.window)
        for edge_ns in (window.first_ns, window.last_ns)
    ]
    return Period(min(edges), max(edges)) if edges else None
