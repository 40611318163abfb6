"""Processes as /proc shows them, and moving their threads between CPUs."""

import os
import signal
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from aco.host.files import read_value

TICK_NS = 10**9 // os.sysconf("SC_CLK_TCK")
# PF_EXITING and PF_SIGNALED, of a thread's flags. A zombie keeps them.
_ENDING_FLAGS = 0x4 | 0x400


@dataclass(frozen=True)
class ProcessStat:
    pid: int
    name: str
    # Together with the pid, this tells a process from a later one that reuses its number.
    start_ticks: int
    cpu_ns: int
    reaped_cpu_ns: int
    # The thread with that id has ended, is ending, or has been killed and has yet to notice.
    is_ending: bool


@dataclass(frozen=True)
class CpuPlacement:
    """Where a thread may run, and at what priority."""

    cpus: list[int]
    nice: int


def stat_of(pid: int) -> ProcessStat | None:
    """Parse /proc/PID/stat. None if the process has gone."""
    head, _, tail = (read_value(Path(f"/proc/{pid}/stat")) or "").rpartition(") ")
    if len(fields := tail.split()) < 29:
        return None
    own, reaped = (sum(map(int, fields[first : first + 2])) * TICK_NS for first in (11, 13))
    is_ending = bool(int(fields[6]) & _ENDING_FLAGS or int(fields[28]) >> (signal.SIGKILL - 1) & 1)
    return ProcessStat(pid, head.partition("(")[2], int(fields[19]), own, reaped, is_ending)


def is_alive(pid: int) -> bool:
    """Whether a thread of the process will run its code again.

    One that is not alive may still hold its locks, until the kernel has freed its memory.
    """
    return any(stat and not stat.is_ending for stat in map(stat_of, threads_of([pid])))


def still_exists(pid: int, start_ticks: int) -> bool:
    stat = stat_of(pid)
    return stat is not None and stat.start_ticks == start_ticks


def all_processes() -> Iterator[ProcessStat]:
    return filter(None, (stat_of(int(name)) for name in os.listdir("/proc") if name.isdecimal()))


def threads_of(pids: Iterable[int]) -> Iterator[int]:
    for pid in pids:
        with suppress(FileNotFoundError, ProcessLookupError):
            yield from map(int, os.listdir(f"/proc/{pid}/task"))


def own_placement() -> CpuPlacement:
    return CpuPlacement(sorted(os.sched_getaffinity(0)), os.getpriority(os.PRIO_PROCESS, 0))


def release(threads: Iterable[int], confined: CpuPlacement, free: CpuPlacement) -> None:
    """Move threads from the `confined` placement to the `free` one.

    An affinity or a priority that a thread has since changed for itself is left alone.
    """
    for thread in threads:
        with suppress(ProcessLookupError):
            if sorted(os.sched_getaffinity(thread)) == confined.cpus != free.cpus:
                os.sched_setaffinity(thread, free.cpus)
            if os.getpriority(os.PRIO_PROCESS, thread) == confined.nice != free.nice:
                os.setpriority(os.PRIO_PROCESS, thread, free.nice)
