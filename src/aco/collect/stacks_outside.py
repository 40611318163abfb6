"""Python stacks of a process that does not import aco, read from outside by py-spy."""

import os
import re
import threading
from collections import Counter, defaultdict, deque
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, NamedTuple

import psutil

from aco.collect.stacks_py_spy import Frame, PySpyRun, Stay, Stretch, find_py_spy
from aco.host import files
from aco.store.session_layout import now_ns

_STRETCH_NS = 3 * 10**9
_POLL_S, _LONGEST_PAUSE_S = 0.05, 5
_MOST_PROCESSES, _MOST_KEPT_SAMPLES = 32, 100_000
# A frame with fewer samples is judged together with the thread's other rare ones.
_FEWEST_SAMPLES = 8
_YAMA = "/proc/sys/kernel/yama/ptrace_scope"
_NO_PY_SPY = "programs that do not import aco have no Python stacks. Run `pip install py-spy`."
_PYTHON = re.compile(r"/(lib)?python[23][^/]*$|/python$", re.MULTILINE)
_turns = threading.BoundedSemaphore(_MOST_PROCESSES)


class OutsideSample(NamedTuple):
    start_ns: int
    end_ns: int
    tid: int | None
    state: Literal["running", "waiting"]
    # py-spy's files do not say.
    holds_gil: bool | None
    # Innermost first.
    frames: tuple[Frame, ...]


def yama_restricts() -> bool:
    """Whether a process may read only its descendants, and those that have allowed it to."""
    return files.read(_YAMA).strip() == "1"


def limits_from_outside() -> str | None:
    """For `aco doctor`: what would keep aco from reading programs that do not import it."""
    if not find_py_spy():
        return _NO_PY_SPY
    if os.geteuid() != 0 and yama_restricts():
        return (
            "of programs that do not import aco, only one that `aco record` starts can be read, "
            "and not its children. Run aco as root, or set kernel.yama.ptrace_scope to 0."
        )
    return None


def _how_to_get_the_right(pid: int) -> str:
    yama = ", or set kernel.yama.ptrace_scope to 0" if yama_restricts() else ""
    return (
        f"aco has no right to read the Python stacks of process {pid}. Run aco as root or with "
        f"CAP_SYS_PTRACE (in Docker, --cap-add SYS_PTRACE){yama}."
    )


def _runs_python(pid: int) -> bool:
    """Raises PermissionError if it does, or may, and its memory cannot be read."""
    try:
        with open(f"/proc/{pid}/maps", errors="replace") as maps:
            is_python = bool(_PYTHON.search(maps.read().replace(" (deleted)", "")))
    except PermissionError:
        if "python" in files.read(f"/proc/{pid}/cmdline").partition("\0")[0]:
            raise
        return False
    if is_python:
        os.close(os.open(f"/proc/{pid}/mem", os.O_RDONLY))
    return is_python


@dataclass
class _Thread:
    outer_tid: int
    first_seen_ns: int
    seen_ns: int
    # On a CPU or ready for one, up to the last stretch.
    busy_ns: int = 0


class OutsideSampler:
    """Samples one process, on a thread of its own, for as long as it lives or until `close`.

    The process may become Python later, by an exec. With `until_own_sampler`, sampling ends when
    the process starts to sample itself.
    """

    def __init__(self, pid: int, hz: float, *, until_own_sampler: bool = True) -> None:
        # Why the process has no stacks though it runs Python, and what to do about it.
        self.problem: str | None = None
        self._pid, self._hz, self._until_own_sampler = pid, hz, until_own_sampler
        self._samples: deque[OutsideSample] = deque(maxlen=_MOST_KEPT_SAMPLES)
        # By the id that a thread has in its own pid namespace, which is the one that py-spy gives.
        self._threads: dict[int, _Thread] = {}
        self._inner_tids: dict[int, int] = {}
        self._own_sampler_ns: int | None = None
        self._closing = threading.Event()
        self._thread = threading.Thread(target=self._run, name="aco-py-spy", daemon=True)
        self._thread.start()

    def take(self) -> list[OutsideSample]:
        """The samples since the last call. They come every few seconds. It never waits."""
        return [self._samples.popleft() for _ in range(len(self._samples))]

    def close(self) -> None:
        """Stop, without waiting. After `wait`, `take` has the last samples."""
        self._closing.set()

    def wait(self, timeout_s: float) -> bool:
        """True once it has ended."""
        self._thread.join(timeout_s)
        return not self._thread.is_alive()

    def _run(self) -> None:
        # The probes leave out a thread of such a name, and the processes that it starts.
        with suppress(OSError):
            files.write_value(Path("/proc/thread-self/comm"), self._thread.name)
        pause_s = _POLL_S
        try:
            process = psutil.Process(self._pid)
            while process.is_running() and process.status() != psutil.STATUS_ZOMBIE:
                if self._try_to_sample():
                    pause_s = _POLL_S
                else:
                    self._closing.wait(pause_s)
                    pause_s = min(1.5 * pause_s, _LONGEST_PAUSE_S)
                if self._closing.is_set() or self._own_sampler_ns is not None:
                    return
        except psutil.Error:
            return

    def _try_to_sample(self) -> bool:
        try:
            if not _runs_python(self._pid):
                return False
            if not (program := find_py_spy()):
                self.problem = _NO_PY_SPY
            elif not _turns.acquire(blocking=False):
                self.problem = f"Python stacks are read from {_MOST_PROCESSES} processes at most."
            else:
                try:
                    return self._sample(program)
                finally:
                    _turns.release()
        except PermissionError:
            # An ended process's files are root's.
            if files.read(f"/proc/{self._pid}/cmdline"):
                self.problem = _how_to_get_the_right(self._pid)
        except (FileNotFoundError, ProcessLookupError):
            pass
        except OSError as error:
            self.problem = f"py-spy, which reads Python stacks, cannot run: {error.strerror}."
        return False

    def _sample(self, program: str) -> bool:
        """Run py-spy for one stretch. False if that failed."""
        began_ns = now_ns()
        self._look_at_threads()
        if self._own_sampler_ns is not None:
            return False
        for thread in self._threads.values():
            thread.busy_ns = self._busy_ns(thread) or 0
        run = PySpyRun(program, self._pid, self._hz)
        while now_ns() < began_ns + _STRETCH_NS and self._own_sampler_ns is None:
            is_last = self._closing.wait(_POLL_S)
            self._look_at_threads()
            if is_last or run.has_ended():
                break
        stretch = run.finish()
        self._samples.extend(self._with_states(stretch))
        alive = set(self._inner_tids.values())
        self._threads = {tid: each for tid, each in self._threads.items() if tid in alive}
        if stretch.stays:
            self.problem = None
        elif stretch.error and files.read(f"/proc/{self._pid}/cmdline"):
            self.problem = (
                _how_to_get_the_right(self._pid)
                if "permission" in stretch.error.lower()
                else f"py-spy cannot read process {self._pid}: {stretch.error}"
            )
        return bool(stretch.stays)

    def _look_at_threads(self) -> None:
        """Note which threads are alive, since py-spy's file does not tell when one ends."""
        tasks, now = f"/proc/{self._pid}/task", now_ns()
        known, self._inner_tids = self._inner_tids, {}
        for tid in map(int, files.entries(tasks)):
            if not (inner := known.get(tid)):
                inner = int(files.find(r"NSpid:.*\s(\d+)\n", f"{tasks}/{tid}/status") or tid)
                self._threads[inner] = _Thread(tid, now, now)
            thread = self._threads[inner]
            # A thread names itself just after it has started, so a new one is read twice.
            is_new = self._until_own_sampler and thread.seen_ns == thread.first_seen_ns
            if is_new and files.read(f"{tasks}/{tid}/comm") == "aco-stacks\n":
                self._own_sampler_ns = thread.first_seen_ns - round(_POLL_S * 1e9)
            self._inner_tids[tid], thread.seen_ns = inner, now

    def _busy_ns(self, thread: _Thread) -> int | None:
        times = files.read(f"/proc/{self._pid}/task/{thread.outer_tid}/schedstat").split()
        return int(times[0]) + int(times[1]) if times else None

    def _with_states(self, stretch: Stretch) -> Iterator[OutsideSample]:
        by_thread: defaultdict[int | None, list[Stay]] = defaultdict(list)
        for stay in stretch.stays:
            by_thread[stay.tid].append(stay)
        for tid, stays in by_thread.items():
            thread = self._threads.get(tid or 0)
            running_ns = stretch.running_ns.get(tid, Counter())
            busy_ns = self._busy_ns(thread) if thread else None
            # In another pid namespace, py-spy takes most waiting threads for running ones.
            if thread and busy_ns is not None and busy_ns - thread.busy_ns < running_ns.total() / 4:
                running_ns = Counter()
            last_ns = self._own_sampler_ns or now_ns()
            if tid is not None:
                # A thread that no look found lived for less than one sample.
                seen_ns = thread.seen_ns if thread else stays[-1].start_ns
                last_ns = min(last_ns, seen_ns + round(_POLL_S * 1e9 / 2))
            stays = [
                replace(stay, end_ns=min(stay.end_ns, last_ns))
                for stay in stays
                if stay.start_ns < last_ns
            ]
            running = _running_frames(stays, running_ns, round(_FEWEST_SAMPLES * 1e9 / self._hz))
            for stay in stays:
                yield OutsideSample(
                    stay.start_ns,
                    stay.end_ns,
                    thread.outer_tid if thread else tid,
                    "running" if stay.frames[0] in running else "waiting",
                    None,
                    stay.frames,
                )


def _running_frames(stays: list[Stay], running_ns: Counter[Frame], rare_ns: int) -> set[Frame]:
    """The innermost frames in which one thread ran rather than waited, for a good part of the time.

    The two py-spys sample at different moments, so their counts agree only roughly.
    """
    total_ns: Counter[Frame] = Counter()
    for stay in stays:
        total_ns[stay.frames[0]] += stay.end_ns - stay.start_ns
    common = {frame for frame, ns in total_ns.items() if ns >= rare_ns}
    groups = [{frame} for frame in common] + [(total_ns.keys() | running_ns.keys()) - common]
    return {
        frame
        for group in groups
        if sum(running_ns[each] for each in group) > sum(total_ns[each] for each in group) / 3
        for frame in group
    }
