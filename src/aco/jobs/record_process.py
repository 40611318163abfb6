"""The job behind `aco record --pid`."""

import os
import signal
from dataclasses import replace
from pathlib import Path

import psutil

from aco._native import disabled
from aco.collect import recorders
from aco.collect.program import follow
from aco.collect.stacks_of_program import ProgramStacks
from aco.config.settings import Settings
from aco.errors import AcoError
from aco.jobs.record_program import title_of
from aco.store.metadata import Collector, now_ns, update_metadata

_NO_KERNELS = "a tracer cannot join a running process. Start it under `aco record -- CMD`."


def record_process(
    pid: int, settings: Settings, delay_ns: int, duration_ns: int | None
) -> Path | None:
    """Record a running process and its descendants, until it ends or aco is told to stop."""
    process, title = _find(pid)
    if disabled():
        return None
    signals: list[int] = []
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN:
            signal.signal(number, lambda received, _: signals.append(received))
    # The probes follow only aco's own descendants, so threads are read from /proc.
    settings = replace(settings, probes=False, kernels=False)
    recording = recorders.begin_recording(settings, "program", title, delay_ns, duration_ns)
    assert recording is not None
    metadata = recording.metadata
    reasons = {
        "kernels": Collector("off", _NO_KERNELS),
        "os": Collector("degraded", "a running process's threads are read from /proc"),
    }
    listed = {name: reason for name, reason in reasons.items() if name in metadata.collectors}
    update_metadata(recording.folder, collectors=metadata.collectors | listed)
    # Whatever the process records itself goes to a session of its own.
    stacks = ProgramStacks(
        settings.stack_hz, metadata.start_ns or 0, metadata.end_ns, until_own_sampler=False
    )

    def watch(member: int) -> None:
        recording.recorder.watch(member)
        stacks.watch(member)

    def keep_going() -> bool:
        stacks.collect()
        return not signals and (not metadata.end_ns or now_ns() < metadata.end_ns)

    try:
        follow(pid, watch, keep_going, lambda: _has_ended(process))
    finally:
        stacks.close()
        recorders.end_recording(recording)
    recorders.flush_into(recording.folder)
    return recording.folder


def _find(pid: int) -> tuple[psutil.Process, str]:
    missing = AcoError(f"there is no process {pid}", "Give a pid that `ps` lists.")
    # psutil also takes the id of a thread.
    if pid <= 0 or pid == os.getpid() or pid not in psutil.pids():
        raise missing
    try:
        process = psutil.Process(pid)
        command = process.as_dict(["cmdline"])["cmdline"] or [process.name()]
    except psutil.Error:
        raise missing from None
    if _has_ended(process):
        raise missing
    return process, title_of(command)


def _has_ended(process: psutil.Process) -> bool:
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.Error:
        return True
