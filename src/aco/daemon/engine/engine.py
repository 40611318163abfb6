"""The engine of aco-collect: native threads take the records, and this gives them sessions."""

import json
import os
import queue
import resource
import threading
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, Self

import aco._engine as _engine
from aco.daemon.engine import types
from aco.daemon.engine.exits import Exits, decoded
from aco.daemon.engine.folders import close_abandoned, reader_of
from aco.daemon.engine.sessions import Sessions
from aco.daemon.engine.socket import listening, own_socket_path
from aco.daemon.engine.types import EngineOptions, Event, ProcessInfo, process_info
from aco.errors import AcoError, HostError, warn
from aco.govern.daemon_status import GpuErrorTotal
from aco.host.files import find, host_root
from aco.host.memory_file import memory_file
from aco.host.peers import names_one_user
from aco.store.metadata import Incident, anchor_now, now_ns, session_folder
from aco.store.scratch import scratch_folder

_TICK_NS = _CLOCK_JUMP_NS = 10**9
# A large process can take this long to die once the kernel has chosen it.
_OOM_KILL_NS = 3 * 10**9


class Engine:
    """Starts the native engine, and turns what it reports into events. Thread-safe."""

    def __init__(self, options: EngineOptions) -> None:
        self.socket = own_socket_path(options.socket)
        self._events: queue.SimpleQueue[Event | None] = queue.SimpleQueue()
        self._lock = threading.Lock()
        self._closing = False
        self._wall_offset_ns, self._clock_jumps = _wall_offset_ns(), 0
        self._oom_kills, self._oom_kill_ns = _oom_kills(), -_OOM_KILL_NS
        self._exits, self._late_samples = Exits(), 0
        _check_lake(options.lake)
        # The sampler keeps some dozens open for each process.
        most_files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
        with suppress(ValueError, OSError):
            resource.setrlimit(resource.RLIMIT_NOFILE, (most_files, most_files))
        with ExitStack() as held:
            held.callback(self._exits.close)
            listener = held.enter_context(listening(self.socket, options.socket == "auto"))
            for folder in close_abandoned(options.lake):
                self._events.put(types.SessionClosed(folder, reader_of(folder)))
            self._native = _engine.Engine(listener.detach(), os.fsencode(host_root()))
            self._sessions = Sessions(self._native, options, self._events.put)
            self.configure(options)
            self._held = held.pop_all()
        self._thread = threading.Thread(target=self._run, name="aco-engine", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.close()

    def configure(self, options: EngineOptions) -> None:
        """Applies new options, except for the lake and the socket, which cannot change."""
        limits = _engine.Limits(
            flight_ns=round(options.flight_s * 1e9),
            flight_bytes=options.flight_bytes,
            memory_bytes=options.memory_bytes,
            overhead_budget=options.overhead_budget,
            outlier_factor=options.outlier_factor,
            outlier_min_ns=options.outlier_min_ns,
            outlier_warmup=options.outlier_warmup,
            user_connections=options.user_connections,
            user_cpu=options.user_cpu,
            user_bytes_per_s=options.user_bytes_per_s,
            step_patterns=[own.encode(errors="replace") for own in options.step_patterns],
            hang_ns=options.hang_ns,
        )
        sample_ns, gpu_ns = (
            round(1e9 / hz) if hz else 0 for hz in (options.sample_hz, options.gpu_hz)
        )
        with self._lock:
            self._native.configure(limits, sample_ns, gpu_ns, options.probes is not False)
            first = self._sessions.options
            self._sessions.options = replace(options, lake=first.lake, shown_lake=first.shown_lake)
            self._sessions.rotate()
        if options.probes and (state := self._sessions.collectors()["os"]).state != "on":
            warn(f"OS events are incomplete: {state.reason}")

    def events(self, timeout_s: float) -> list[Event]:
        """All pending events. If there is none, it waits for one, for wake() or for the timeout."""
        # Better to end, and be restarted, than to look healthy while nobody is admitted.
        if not (self._closing or self._thread.is_alive()):
            raise HostError("the daemon's engine has stopped", "Its log has the cause. Restart it.")
        found = []
        with suppress(queue.Empty):
            found.append(self._events.get(timeout=max(timeout_s, 0)))
            while True:
                found.append(self._events.get_nowait())
        return [event for event in found if event]

    def wake(self) -> None:
        """Makes events() return. It is safe in a signal handler."""
        self._events.put(None)

    def take_rollups(self) -> list[types.Rollup]:
        """Totals and histograms, by process and name, of the steps since the last call."""
        return [types.rollup_of(*parts) for parts in self._native.take_rollups()]

    def status(self) -> types.EngineStatus:
        records, dropped, refused, written_bytes, flight_bytes = self._native.counters()
        if self._late_samples:
            dropped["stacks_after_end"] = self._late_samples
        return types.EngineStatus(
            [types.process_status(*parts) for parts in self._native.process_statuses()],
            [types.GpuStatus(*figures) for figures in self._native.gpu_statuses()],
            self._sessions.collectors(),
            records,
            dropped,
            refused,
            written_bytes,
            flight_bytes,
            self._clock_jumps,
            [
                GpuErrorTotal(device, kind, xid, count, last_ns and now_ns() - last_ns)
                for device, kind, xid, count, last_ns in self._native.gpu_error_totals()
            ],
        )

    def watch(self, pid: int, labels: dict[str, str]) -> ProcessInfo | None:
        """Starts sampling a process that does not use aco. None if there is no such process."""
        greeting = json.dumps({"title": find(r"(.+)", f"/proc/{pid}/comm"), "labels": labels})
        profile = self._native.watch(pid, greeting.encode())
        return profile and process_info(profile)

    def unwatch(self, key: int) -> None:
        self._native.unwatch(key)

    def add_stacks(self, key: int, samples: Sequence[tuple[Any, ...]]) -> None:
        """Stores samples that were read from outside. An ended process's are only counted."""
        if all(profile[0] != key for profile, *_ in self._native.process_statuses()):
            self._late_samples += len(samples)
            return
        self._native.add_stacks(
            key,
            [
                (*figures, [(_sound(name), _sound(file), line or 0) for name, file, line in frames])
                for *figures, frames in samples
            ],
        )

    def note_stacks(self, key: int, problem: str | None) -> None:
        """Tells the process's sessions that it is sampled from outside, or why it is not."""
        self._native.note_stacks(key, problem and _sound(problem))

    def open_window(self, keys: Iterable[int], seconds: float) -> int:
        """Suspends the processes' overhead budget. Returns how many of them trace kernels."""
        return self._native.open_window(list(keys), round(seconds * 1e9))

    def freeze(self, keys: Iterable[int], incident: Incident, uid: int) -> Path:
        """Writes the processes' flight recorders to a new incident session for the user `uid`.

        Other users' processes are left out, unless that user is root.
        """
        processes = self._visible(keys, uid)
        self._native.catch_up([process.key for process in processes])
        folder = session_folder(str(self._sessions.options.lake))
        self._sessions.freeze(folder, processes, incident, uid)
        return folder

    def rotate(self) -> None:
        with self._lock:
            self._sessions.rotate(everything=True)

    def open_sessions(self) -> list[Path]:
        with self._lock:
            return self._sessions.folders()

    def close(self) -> list[Event]:
        """Stops the engine, and returns the last events. Clients go back to their own sessions."""
        if not self._closing:
            self._native.catch_up([status.process.key for status in self.status().processes])
            self._closing = True
            self._native.stop()
            self._thread.join()
            self._dispatch_all(0)
            with self._lock:
                self._sessions.rotate(everything=True, for_good=True)
            self._held.close()
        return self.events(0)

    def _visible(self, keys: Iterable[int], uid: int) -> list[ProcessInfo]:
        """Those of the processes that this user may see."""
        profiles = filter(None, map(self._native.profile_of, dict.fromkeys(keys)))
        return [process for process in map(process_info, profiles) if uid in (0, process.uid)]

    def _run(self) -> None:
        tick_ns = now_ns()
        while not self._closing:
            self._dispatch_all(max(tick_ns - now_ns(), 0))
            if now_ns() >= tick_ns:
                tick_ns = now_ns() + _TICK_NS
                self._saw_oom_kill()
                before_ns, self._wall_offset_ns = self._wall_offset_ns, _wall_offset_ns()
                has_jumped = abs(self._wall_offset_ns - before_ns) > _CLOCK_JUMP_NS
                with self._lock:
                    # After a jump the sessions' anchors would be wrong.
                    self._sessions.rotate(everything=has_jumped)
                self._clock_jumps += has_jumped

    def _dispatch_all(self, timeout_ns: int) -> None:
        for kind, profile, time_ns, steps, *figures in self._native.events(timeout_ns):
            if kind == "request":
                self._take_request(profile)
                continue
            process = process_info(profile)
            if kind == "arrived":
                self._exits.follow(process)
                self._admit(process)
            elif kind in ("left", "died"):
                status = self._exits.take_status(process)
                # A forked worker that ends early and idle seems to have left, even if it crashed.
                if kind == "left" and status not in types.CRASHES:
                    self._events.put(types.Left(process))
                    continue
                if status is None:
                    status = decoded(self._native.exit_status_of(process.key))
                open_steps = [types.OpenStep(*step[:3]) for step in steps]
                oom_kill_seen = self._saw_oom_kill()
                self._events.put(types.Died(process, time_ns, open_steps, oom_kill_seen, status))
            else:
                self._events.put(types.Outlier(process, *steps[0], *figures))

    def _admit(self, process: ProcessInfo) -> None:
        try:
            with self._lock:
                if self._sessions.admit(process):
                    self._events.put(types.Joined(process))
                    return
        except OSError as error:
            self._native.refuse(
                process.key, f"it cannot write to its lake ({os.strerror(error.errno or 0)})"
            )
        # It was not admitted, so no event will say that it has left.
        self._exits.take_status(process)

    def _saw_oom_kill(self) -> bool:
        """Whether the kernel has killed any process for lack of memory in the last seconds."""
        if (kills := _oom_kills()) != self._oom_kills:
            self._oom_kills, self._oom_kill_ns = kills, now_ns()
        return now_ns() - self._oom_kill_ns < _OOM_KILL_NS

    def _take_request(self, profile: types.Profile) -> None:
        number, pid, uid, _, text = profile

        def reply(document: dict[str, Any]) -> None:
            with _answer_file() as file:
                file.write(json.dumps(document).encode())
                file.flush()
                self._native.reply(number, file.fileno())

        body = types.parse_object(text)
        if body is not None and "engine" not in body:
            self._events.put(types.ClientRequest(uid, pid or None, body, reply))
            return
        with suppress(OSError), _answer_file() as file:
            key = body.get("key") if body else None
            if type(key) is int and 0 < key < 1 << 63 and names_one_user(uid):
                self._pack_snapshot(self._visible([key], uid), file)
            self._native.reply(number, file.fileno())

    def _pack_snapshot(self, processes: list[ProcessInfo], file: IO[bytes]) -> None:
        """Writes the flight recorders to `file` as a tar of a session, for a client's t.summary().

        The file stays empty if that cannot be done.
        """
        import tarfile

        if not processes:
            return
        self._native.catch_up([])
        try:
            with scratch_folder() as scratch:
                folder = session_folder(str(scratch))
                self._sessions.freeze(folder, processes, None, os.geteuid())
                with tarfile.open(fileobj=file, mode="w") as archive:
                    archive.add(folder, ".")
        except OSError:
            file.truncate(0)
        file.flush()


def _sound(text: str) -> bytes:
    return text.encode(errors="replace")


def _answer_file() -> IO[bytes]:
    return open(memory_file("aco-answer"), "wb")


def _wall_offset_ns() -> int:
    anchor = anchor_now()
    return anchor.wall_ns - anchor.session_ns


def _oom_kills() -> str | None:
    return find(r"\noom_kill (\d+)", "/proc/vmstat", 1 << 16)


def _check_lake(lake: Path) -> None:
    try:
        lake.mkdir(0o755, parents=True, exist_ok=True)
        problem = None if os.access(lake, os.W_OK | os.X_OK) else "it is read-only"
    except OSError as error:
        problem = error.strerror
    if problem:
        raise AcoError(f"cannot write sessions to {lake}: {problem}", "Name another with --out.")
