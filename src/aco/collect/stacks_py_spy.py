"""Runs py-spy on a process for a few seconds, and reads what it saw.

py-spy writes its file only when it ends, so it is run in stretches. No format of its has both times
and whether a thread ran. So one py-spy gives every thread's stacks with their times, and a second
counts the stacks of running threads.
"""

import json
import os
import re
import shutil
import signal
import subprocess
import sysconfig
from collections import Counter, defaultdict
from collections.abc import Iterator
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import IO, Any, NamedTuple

from aco.host.memory_file import memory_file
from aco.store.session_layout import now_ns

# py-spy ends by itself after about this long, in case aco is killed.
_LONGEST_S = 12
_EXIT_TIMEOUT_S = 5
# For a thread whose id it cannot find, py-spy gives an address in hexadecimal.
_THREAD = re.compile(r"[Tt]hread \(?(\d+)\b")


class Frame(NamedTuple):
    function: str
    file: str
    line: int


@dataclass(frozen=True)
class Stay:
    """A time for which one thread kept one stack. `tid` is as its own process sees it."""

    start_ns: int
    end_ns: int
    tid: int | None
    # Innermost first.
    frames: tuple[Frame, ...]


@dataclass(frozen=True)
class Stretch:
    stays: list[Stay]
    # By thread: for how long it ran with each innermost frame.
    running_ns: dict[int | None, Counter[Frame]]
    # What py-spy said, if it failed.
    error: str | None = None


def find_py_spy() -> str | None:
    """The one that was installed with aco, even if its environment is not activated."""
    return shutil.which("py-spy", path=sysconfig.get_path("scripts")) or shutil.which("py-spy")


class PySpyRun:
    """One stretch. It starts at once, and never pauses the process. Raises OSError."""

    def __init__(self, program: str, pid: int, hz: float) -> None:
        self._rate = max(1, round(hz))
        common = [program, "record", "--nonblocking", "--full-filenames", f"--pid={pid}"]
        common += [f"--rate={self._rate}", f"--duration={_LONGEST_S}"]
        with ExitStack() as self._owned:
            self._errors = self._file()
            self._all = self._start([*common, "--format=chrometrace", "--idle", "--threads"])
            self._start_ns = now_ns()
            self._running = self._start([*common, "--format=speedscope"])
            self._owned = self._owned.pop_all()

    def _file(self) -> IO[bytes]:
        return self._owned.enter_context(open(memory_file("py-spy"), "rb"))

    def _start(self, command: list[str]) -> tuple[subprocess.Popen[bytes], IO[bytes]]:
        output = self._file()
        process = subprocess.Popen(
            [*command, f"--output=/proc/self/fd/{output.fileno()}"],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.DEVNULL,
            stderr=self._errors,
            pass_fds=[output.fileno()],
            env={},
            # Out of reach of the terminal's Ctrl-C.
            start_new_session=True,
        )
        self._owned.enter_context(process)
        self._owned.callback(process.kill)
        return process, output

    def has_ended(self) -> bool:
        return self._all[0].poll() is not None

    def finish(self) -> Stretch:
        with self._owned:
            end_ns = now_ns()
            for process, _ in (self._all, self._running):
                process.send_signal(signal.SIGINT)
            events, counts = (_result(*each) for each in (self._all, self._running))
            if events is not None and counts is not None:
                stays = list(_stays(events, self._start_ns, end_ns))
                return Stretch(stays, _running_ns(counts, 10**9 // self._rate))
            self._errors.seek(0)
            lines = self._errors.read(4096).decode(errors="replace").splitlines()
            return Stretch([], {}, lines[0].removeprefix("Error: ") if lines else None)


def _result(process: subprocess.Popen[bytes], output: IO[bytes]) -> Any:
    """None if it wrote nothing whole."""
    with suppress(subprocess.TimeoutExpired, ValueError):
        process.wait(_EXIT_TIMEOUT_S)
        return json.loads(os.pread(output.fileno(), os.fstat(output.fileno()).st_size, 0))
    return None


def _tid_in(title: str) -> int | None:
    return int(found[1]) if (found := _THREAD.match(title)) else None


def _stays(events: list[dict[str, Any]], start_ns: int, end_ns: int) -> Iterator[Stay]:
    """From Chrome events, in which a thread's outermost frame is its title."""
    stacks: defaultdict[int, list[Frame]] = defaultdict(list)
    changed_ns: dict[int, int] = {}
    for event in events:
        thread, at_ns = event["tid"], min(start_ns + event["ts"] * 1000, end_ns)
        stack = stacks[thread]
        # All the events of one sample have the same time.
        if len(stack) > 1 and at_ns > changed_ns[thread]:
            yield Stay(changed_ns[thread], at_ns, _tid_in(stack[0].function), tuple(stack[:0:-1]))
        changed_ns[thread] = at_ns
        if event["ph"] == "B":
            stack.append(Frame(event["name"], event["args"]["filename"], _line(event["args"])))
        elif stack:
            stack.pop()


def _line(place: dict[str, Any]) -> int:
    # A torn read can give any number.
    return line if 0 <= (line := place.get("line") or 0) < 2**31 else 0


def _running_ns(speedscope: dict[str, Any], period_ns: int) -> dict[int | None, Counter[Frame]]:
    frames = [
        Frame(frame["name"], frame["file"], _line(frame))
        for frame in speedscope["shared"]["frames"]
    ]
    running: defaultdict[int | None, Counter[Frame]] = defaultdict(Counter)
    for profile in speedscope["profiles"]:
        for stack in filter(None, profile["samples"]):
            running[_tid_in(profile["name"])][frames[stack[-1]]] += period_ns
    return running
