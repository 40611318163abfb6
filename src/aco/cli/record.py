import math
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from aco.cli.lab_flags import LabCpus, LabGpuClock, LabSkip, LabSwitch, lab_options
from aco.cli.options import Json, Out
from aco.cli.output import print_error, print_result, reader_may_leave
from aco.errors import AcoError

_LONGEST_S = 10**9


def record(
    command: Annotated[
        list[str] | None, typer.Argument(metavar="-- CMD...", help="What to run.")
    ] = None,
    pid: Annotated[
        int | None,
        typer.Option("--pid", metavar="PID", help="Watch this running process, in place of CMD."),
    ] = None,
    delay: Annotated[float, typer.Option(metavar="S", help="Seconds before recording starts.")] = 0,
    duration: Annotated[
        float | None, typer.Option(metavar="S", help="Seconds to record. The program runs on.")
    ] = None,
    lab: LabSwitch = None,
    lab_cpus: LabCpus = None,
    lab_gpu_clock: LabGpuClock = None,
    lab_skip: LabSkip = None,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Record a program and its children in one session. Exits with the program's status."""
    from aco.config.settings import resolve_settings
    from aco.jobs.record_program import record_program

    if bool(command) == (pid is not None):
        raise AcoError(
            "aco record takes either a command or --pid",
            "Run `aco record -- python job.py`, or `aco record --pid PID`.",
        )
    for flag, seconds, least in (("--delay", delay, 0), ("--duration", duration, math.ulp(0))):
        if seconds is not None and not least <= seconds <= _LONGEST_S:
            raise AcoError(f"{flag} cannot be {seconds:g}", "Give a positive number of seconds.")

    def show(folder: Path | None) -> None:
        from aco.api.session import empty_session, open_session

        try:
            summary = (open_session(folder) if folder else empty_session()).summary()
            # Standard output is the program's, and may be on its way down a pipe.
            with reader_may_leave():
                print_result(summary, as_json, stderr=pid is None)
        except AcoError as error:
            print_error(error, as_json)
        if as_json and pid is None:
            # Whoever reads the JSON need not wait for a server to end.
            os.dup2(sys.stderr.fileno(), sys.stdout.fileno())

    duration_ns = None if duration is None else round(duration * 1e9)
    settings = resolve_settings({"out": out})
    options = lab_options(None, lab, lab_cpus, lab_gpu_clock, lab_skip)
    delay_ns = round(delay * 1e9)
    if command:
        raise typer.Exit(
            record_program(command, settings, delay_ns, duration_ns, as_json, show, options)
        )
    if options:
        raise AcoError(
            "laboratory mode cannot confine a running process", "Leave out the --lab flags."
        )
    from aco.jobs.record_process import record_process

    if duration is None and sys.stderr.isatty():
        print(f"Recording process {pid}. Press Ctrl-C to stop.", file=sys.stderr)
    show(record_process(pid or 0, settings, delay_ns, duration_ns))
