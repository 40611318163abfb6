"""Runs the program of `aco record`, and passes signals and the exit status through."""

import os
import signal
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from aco.errors import AcoError

_FORWARDED = (signal.SIGTERM, signal.SIGHUP, signal.SIGUSR1, signal.SIGUSR2)
_FROM_THE_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)
_LOOK_FOR_CHILDREN_NS = 10**8

# subprocess.Popen, or something that takes its arguments.
Spawn = Callable[..., subprocess.Popen[bytes]]


class Program:
    """A started program. Creating one installs signal handlers that forward to it."""

    def __init__(
        self,
        command: list[str],
        output_to_stderr: bool,
        variables: dict[str, str],
        spawn: Spawn = subprocess.Popen,
    ) -> None:
        try:
            self._process = spawn(
                command,
                stdout=sys.stderr if output_to_stderr else None,
                close_fds=False,
                env=os.environ | variables,
            )
        except OSError as error:
            raise AcoError(
                f"cannot run {command[0]}: {error.strerror}", "Check the command that follows `--`."
            ) from None
        # After the start, so that a signal that our caller ignores stays ignored in the program.
        for number in (*_FORWARDED, *_FROM_THE_KEYBOARD):
            signal.signal(number, self._forward)

    def _forward(self, number: int, _: object) -> None:
        # The terminal has already sent it to the program, which may take a second one as "abort".
        if number in _FROM_THE_KEYBOARD and _in_foreground():
            return
        if self._process.returncode is None:
            os.kill(self._process.pid, number)

    def follow(self, watch: Callable[[int], None], keep_going: Callable[[], bool]) -> bool:
        """As `follow`. The program is left unreaped, so that a last sample can read its totals."""
        pid = self._process.pid
        flags = os.WEXITED | os.WNOWAIT | os.WNOHANG
        return follow(pid, watch, keep_going, lambda: bool(os.waitid(os.P_PID, pid, flags)))

    def wait(self) -> int:
        """Wait for the end. Returns the exit status, or minus the signal that killed it."""
        return self._process.wait()


def follow(
    root: int,
    watch: Callable[[int], None],
    keep_going: Callable[[], bool],
    has_ended: Callable[[], bool],
) -> bool:
    """Call `watch` once for a process and each descendant, for as long as `keep_going`.

    Returns True if the process has ended.
    """
    known: set[int] = set()
    next_look_ns = 0
    while keep_going():
        if time.monotonic_ns() >= next_look_ns:
            # Searching from every known pid also finds the children of orphans.
            alive = set(family(known | {root}))
            # The process may be the shell that started aco.
            if os.getpid() in alive:
                alive -= set(family({os.getpid()}))
            for pid in alive - known:
                watch(pid)
            known = alive
            next_look_ns = time.monotonic_ns() + _LOOK_FOR_CHILDREN_NS
        if has_ended():
            return True
        time.sleep(_LOOK_FOR_CHILDREN_NS / 2e9)
    return False


def _in_foreground() -> bool:
    try:
        with open("/dev/tty", "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        return False


def family(roots: set[int]) -> Iterator[int]:
    """The pids of those `roots` that still exist, and of all their descendants."""
    waiting, seen = list(roots), set(roots)
    while waiting:
        pid = waiting.pop()
        with suppress(OSError, psutil.Error):
            children = set(_children(pid)) - seen
            yield pid
            waiting.extend(children)
            seen |= children


def _children(pid: int) -> Iterator[int]:
    tasks = Path(f"/proc/{pid}/task")
    if not (tasks / str(pid) / "children").exists():
        # This kernel has no `children` files, so psutil must scan every process on the host.
        yield from (child.pid for child in psutil.Process(pid).children())
        return
    for task in os.listdir(tasks):
        with suppress(OSError), open(f"{tasks}/{task}/children") as file:
            yield from map(int, file.read().split())
