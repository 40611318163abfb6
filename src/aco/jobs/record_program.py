"""The job behind `aco record`."""

from __future__ import annotations

import os
import subprocess
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast

from aco._native import disabled
from aco.collect import recorders
from aco.collect.attach import discard_session, program_environment
from aco.collect.program import Program, Spawn
from aco.collect.stacks_of_program import ProgramStacks, consent_to_being_read
from aco.config.settings import Settings
from aco.errors import AcoError
from aco.lab.journal import recover
from aco.store.metadata import Collector, now_ns, update_metadata

# These load pydantic, which would delay the start of every program.
if TYPE_CHECKING:
    from aco.config.run_config import LabOptions
    from aco.lab.laboratory import Lab


def record_program(
    command: list[str],
    settings: Settings,
    delay_ns: int,
    duration_ns: int | None,
    output_to_stderr: bool,
    on_recorded: Callable[[Path | None], None],
    lab_options: LabOptions | None = None,
) -> int:
    """Run and record a program. Returns its exit status as a shell gives it, once it has ended.

    `on_recorded` gets the session as soon as the window closes, which may be long before that.
    """
    recover()
    if disabled():
        status = Program(command, output_to_stderr, {}).wait()
        on_recorded(None)
        return _as_shell_status(status)

    program = None
    try:
        with _lab_for(lab_options, outlived=duration_ns is not None) as lab:
            title = title_of(command)
            recording = recorders.begin_recording(settings, "program", title, delay_ns, duration_ns)
            assert recording is not None
            program = _start(command, output_to_stderr, recording, lab)
            ended = _follow(program, recording, lab)
            recorders.end_recording(recording)
        recorders.flush_into(recording.folder)
        if lab:
            update_metadata(recording.folder, lab=lab.result())
        if ended:
            status = program.wait()
            update_metadata(
                recording.folder, exit_status=_as_shell_status(status), interrupted=status < 0
            )
        on_recorded(recording.folder)
    finally:
        if program:
            status = program.wait()
    return _as_shell_status(status)


def _lab_for(options: LabOptions | None, outlived: bool) -> AbstractContextManager[Lab | None]:
    if not options:
        return nullcontext()
    from aco.lab.knobs.bench import MeasuredProgram
    from aco.lab.laboratory import open_lab

    return open_lab(options, MeasuredProgram(outlives_lab=outlived))


def _start(
    command: list[str],
    output_to_stderr: bool,
    recording: recorders.Attachment,
    lab: Lab | None,
) -> Program:
    """Start the program with the collectors' variables. If it cannot run, remove the session."""
    variables, problems = program_environment(recording, command)
    if "ACO_VLLM" not in os.environ:
        variables["ACO_VLLM"] = "1"
    if problems:
        off = {name: Collector("off", problem) for name, problem in problems.items()}
        update_metadata(recording.folder, collectors=recording.metadata.collectors | off)
    if lab:
        update_metadata(recording.folder, lab=lab.result())
    consent = consent_to_being_read() if recording.settings["stack_hz"] else None
    spawn = lab.spawn if lab else cast(Spawn, partial(subprocess.Popen, preexec_fn=consent))
    try:
        return Program(command, output_to_stderr, variables, spawn)
    except AcoError:
        recorders.end_recording(recording)
        recorders.flush_into(recording.folder)
        discard_session(recording.folder)
        raise


def _follow(program: Program, recording: recorders.Attachment, lab: Lab | None) -> bool:
    """Sample the program's processes until the window closes. True if the program ends first."""
    start_ns, end_ns = recording.metadata.start_ns or 0, recording.metadata.end_ns
    delayed = now_ns() < start_ns
    stacks = ProgramStacks(recording.settings["stack_hz"], start_ns, end_ns, until_own_sampler=True)

    def watch(pid: int) -> None:
        recording.recorder.watch(pid)
        stacks.watch(pid)
        if lab:
            lab.adopt(pid)

    def keep_going() -> bool:
        nonlocal delayed
        stacks.collect()
        if lab and delayed and now_ns() >= start_ns:
            delayed = False
            lab.restart_noise_check()
        if lab:
            lab.look()
        return not end_ns or now_ns() < end_ns

    try:
        return program.follow(watch, keep_going)
    finally:
        stacks.close()


def _as_shell_status(status: int) -> int:
    return 128 - status if status < 0 else status


def title_of(command: list[str]) -> str:
    """The names of the program and its script. Other arguments may hold secrets."""
    script = [word for word in command[1:2] if word.endswith((".py", ".sh"))]
    return " ".join(os.path.basename(word) for word in [command[0], *script])
