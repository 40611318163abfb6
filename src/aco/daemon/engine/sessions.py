"""The daemon's sessions: the rolling session of each process, and incidents."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import aco._engine as _engine
from aco.collect.probes import state_of_probes
from aco.collect.registry import COLLECTORS
from aco.daemon.engine.folders import close_held, creating, hold
from aco.daemon.engine.types import EngineOptions, Event, ProcessInfo, SessionClosed, SessionOpened
from aco.host.gpus import why_no_kernels
from aco.spool.notes import Note, collector_states
from aco.store.metadata import (
    SPOOL,
    Collector,
    Incident,
    Kind,
    Metadata,
    anchor_now,
    now_ns,
    session_folder,
    write_metadata,
)
from aco.store.session_layout import CLOSED

_NO_SPANS = Collector(
    "off", "aco-collect keeps only their sums, in span_rollups; `aco capture` saves them"
)
_UNINSTRUMENTED = Collector("off", "the process does not use aco.trace()")


@dataclass(frozen=True)
class ProcessGroup:
    """Processes that share rolling sessions."""

    uid: int
    labels: tuple[tuple[str, str], ...]
    # None for the session that holds the host's GPU samples.
    instrumented: bool | None

    @staticmethod
    def of(process: ProcessInfo) -> "ProcessGroup":
        return ProcessGroup(process.uid, tuple(process.labels.items()), process.instrumented)

    @staticmethod
    def of_host() -> "ProcessGroup":
        return ProcessGroup(os.geteuid(), (("host", os.uname().nodename),), None)


@dataclass(frozen=True)
class _Open:
    folder: Path
    title: str | None
    lock: int
    start_ns: int

    @property
    def spool(self) -> bytes:
        return os.fsencode(self.folder / SPOOL)


class Sessions:
    """Opens, rotates and closes rolling sessions, and writes incidents.

    Only `freeze` is thread-safe. Times are never the wall clock's, which may jump.
    """

    def __init__(
        self, native: _engine.Engine, options: EngineOptions, announce: Callable[[Event], None]
    ) -> None:
        self.options = options
        self._native = native
        self._announce = announce
        self._open: dict[ProcessGroup, _Open] = {}

    def folders(self) -> list[Path]:
        return [session.folder for session in self._open.values()]

    def admit(self, process: ProcessInfo) -> bool:
        """Puts a process in its group's session. Returns False if the process has gone.

        Raises OSError if the lake cannot be written.
        """
        group = ProcessGroup.of(process)
        if group not in self._open:
            self._make_room(group.uid)
            self._start(group, process.title)
        return self._native.admit(process.key, self._open[group].spool)

    def _make_room(self, uid: int) -> None:
        """Closes an empty session of a user who has too many.

        Each open session holds descriptors, and clients can make more by changing their labels.
        """
        own = [group for group in self._open if group.uid == uid and group.instrumented is not None]
        if len(own) < self.options.user_connections:
            return
        for group in own:
            session = self._open[group]
            if not self._native.size_of(session.spool)[1]:
                self._native.close_session(self._open.pop(group).spool, b"")
                self._closed(session, uid)
                return

    def _closed(self, session: _Open, uid: int) -> None:
        close_held(session.folder / SPOOL, session.lock)
        self._announce(SessionClosed(session.folder, uid))

    def rotate(self, everything: bool = False, for_good: bool = False) -> None:
        """Replaces the sessions that are too old or too large, or with `everything` all.

        If the next session cannot be made, the present one goes on. `for_good` is for the shutdown,
        when the host's session is not opened again.
        """
        wants_host = self.collectors()["telemetry"].state != "off" and not for_good
        for group, session in list(self._open.items()):
            size_bytes, processes = self._native.size_of(session.spool)
            age_s = (now_ns() - session.start_ns) / 1e9
            is_due = age_s >= self.options.rotate_s or size_bytes >= self.options.session_bytes
            if not (is_due or everything):
                continue
            if processes:
                try:
                    self._start(group, session.title, session)
                except OSError:
                    continue
            else:
                self._native.close_session(self._open.pop(group).spool, b"")
            self._closed(session, group.uid)
        if wants_host and ProcessGroup.of_host() not in self._open:
            try:
                self._start(ProcessGroup.of_host(), "GPU telemetry")
            except OSError:
                return

    def _start(self, group: ProcessGroup, title: str | None, previous: _Open | None = None) -> None:
        folder = session_folder(str(self.options.lake))
        lake = self.options.lake
        shown = (self.options.shown_lake or lake).absolute() / folder.relative_to(lake)
        metadata = self._metadata(folder, "rolling", title, dict(group.labels), group.instrumented)
        with creating(folder, group.uid) as spool:
            session = _Open(folder, title, hold(spool), now_ns())
            is_open = False
            try:
                collectors = metadata.collectors | {"spans": _NO_SPANS}
                write_metadata(folder, replace(metadata, collectors=collectors))
                self._native.open_session(session.spool, os.fsencode(shown), group.uid)
                is_open = True
                if previous:
                    self._native.close_session(previous.spool, session.spool)
            except OSError:
                if is_open:
                    self._native.close_session(session.spool, b"")
                os.close(session.lock)
                raise
        self._open[group] = session
        self._announce(SessionOpened(folder, group.uid))

    def freeze(
        self, folder: Path, processes: list[ProcessInfo], incident: Incident | None, uid: int
    ) -> None:
        """Writes the processes' flight recorders to a new incident session in `folder`."""
        # The session gets only the labels and the title that all its processes share.
        labels = dict(ProcessGroup.of_host().labels)
        for name, text in processes[0].labels.items() if processes else ():
            if all(process.labels.get(name) == text for process in processes):
                labels[name] = text
        titles = {process.title for process in processes}
        instrumented = any(process.instrumented for process in processes) if processes else None
        title = titles.pop() if len(titles) == 1 else None
        metadata = self._metadata(folder, "incident", title, labels, instrumented)
        with creating(folder, uid) as spool:
            keys = [process.key for process in processes]
            start_ns, end_ns = self._native.freeze(keys, os.fsencode(spool)), now_ns()
            (spool / CLOSED).write_text(f"{end_ns}\n")
            write_metadata(
                folder, replace(metadata, incident=incident, start_ns=start_ns, end_ns=end_ns)
            )

    def collectors(self) -> dict[str, Collector]:
        """The states of the collectors that run in the daemon, and not in its clients."""
        has_probes, problem, has_gpus, gpu_fault = self._native.samplers()
        if self.options.sample_hz > 0:
            states = {"system": Collector("on"), "os": state_of_probes(has_probes, problem)}
        else:
            states = dict.fromkeys(("system", "os"), Collector("off", "the sample_hz setting is 0"))
        if self.options.gpu_hz == 0:
            telemetry = Collector("off", "the gpu_hz setting is 0")
        elif not has_gpus:
            telemetry = Collector("off", gpu_fault or "aco-collect sees no AMD or NVIDIA GPU")
        else:
            telemetry = Collector("degraded", gpu_fault) if gpu_fault else Collector("on")
        notes = [
            Note(0, None, name, state, reason or None, None)
            for name, state, reason in self._native.gpu_states()
        ]
        return states | {"telemetry": telemetry} | collector_states(notes, has_kernels=False)

    def _metadata(
        self,
        folder: Path,
        kind: Kind,
        title: str | None,
        labels: dict[str, str],
        instrumented: bool | None,
    ) -> Metadata:
        in_daemon = self.collectors()
        in_clients = [own.name for own in COLLECTORS if own.listed and own.name not in in_daemon]
        collectors = dict.fromkeys(in_clients, _UNINSTRUMENTED)
        if instrumented:
            collectors = dict.fromkeys(collectors, Collector("on"))
            collectors["kernels"] = Collector("off", why_no_kernels(None))
        collectors |= in_daemon
        if instrumented is None:
            no_process = Collector("off", "the session holds no process")
            collectors = dict.fromkeys(collectors, no_process) | {
                "telemetry": collectors["telemetry"]
            }
        anchor = anchor_now()
        return Metadata(
            id=folder.name,
            kind=kind,
            title=title,
            labels=labels,
            anchors=[anchor],
            start_ns=anchor.session_ns,
            settings={
                name: getattr(self.options, name)
                for name in ("sample_hz", "gpu_hz", "flight_s", "overhead_budget")
            },
            collectors=collectors,
        )
