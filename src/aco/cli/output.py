"""How commands print results, progress and errors."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from aco.errors import AcoError, warn
from aco.present.words.units import printable

if TYPE_CHECKING:
    from rich.console import Console

    from aco.analyze.summary import Summary
    from aco.govern.regression.verdict import Verdict
    from aco.store.lab_result import LabResult, Repeat


def print_json(document: object, is_long: bool = False) -> None:
    """Print a JSON document. `is_long` turns off indentation, which is several times slower."""
    from aco.store.documents import indented

    print(json.dumps(document, allow_nan=False) if is_long else indented(document), flush=True)


def print_written(path: Path) -> None:
    """Print the path of an output file, for scripts.

    Nothing is printed if the output went to a pipe or to standard output, where the path would
    corrupt it.
    """
    from aco.jobs.output_file import is_standard_output

    if path.is_file() and not is_standard_output(path):
        print(printable(str(path)))


@contextmanager
def reader_may_leave() -> Iterator[None]:
    """End the block quietly if standard output is a closed pipe, as after `aco show | head`."""
    try:
        yield
        sys.stdout.flush()
    except (BrokenPipeError, SystemExit) as error:
        # rich and Typer turn a broken pipe into exit status 1, which would read as a regression.
        if isinstance(error, SystemExit) and not isinstance(error.__context__, BrokenPipeError):
            raise
        # Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def console(stderr: bool = False) -> Console:
    from rich.console import Console

    stream = sys.stderr if stderr else sys.stdout
    # A terminal that is not UTF-8 has no µ, and may lack a name's characters.
    if hasattr(stream, "reconfigure"):
        stream.reconfigure(errors="replace")
    return Console(stderr=stderr, highlight=False, markup=False, emoji=False)


def _lab_and_repeat(folder: str | Path | None) -> tuple[LabResult | None, Repeat | None]:
    from aco.store.metadata import read_metadata

    metadata = read_metadata(Path(folder)) if folder else None
    return (metadata.lab, metadata.repeat) if metadata else (None, None)


def lab_parts(folder: str | Path | None) -> dict[str, Any]:
    """The keys that a session of `aco run` adds to its summary's JSON."""
    parts = zip(("lab", "repeat"), _lab_and_repeat(folder), strict=True)
    return {key: asdict(part) for key, part in parts if part}


def print_session(terminal: Console, summary: Summary) -> None:
    """Print a session's summary, after its lab settings if it has them."""
    from aco.present.terminal.summary import print_summary

    lab, repeat = _lab_and_repeat(summary.path)
    if lab or repeat:
        from aco.present.terminal.lab import print_lab, print_repeat

        if lab:
            print_lab(terminal, lab)
        if repeat:
            print_repeat(terminal, repeat)
    print_summary(terminal, summary)


def print_result(
    summary: Summary,
    as_json: bool,
    report: Path | None = None,
    stderr: bool = False,
    verdict: Verdict | None = None,
) -> None:
    """Print a session's summary, with its lab settings, report and verdict if it has them."""
    if as_json:
        document = summary.to_dict() | lab_parts(summary.path)
        document |= {"verdict": asdict(verdict)} if verdict else {}
        print_json(document | ({"report": str(report)} if report else {}))
        return
    from aco.present.terminal.widgets import print_path

    terminal = console(stderr)
    print_session(terminal, summary)
    if report:
        print_path(terminal, "report", report)
    if verdict:
        from aco.present.terminal.diff import print_verdict

        terminal.print()
        print_verdict(terminal, verdict)


def print_error(error: AcoError, as_json: bool) -> None:
    """Print an error and its fix: one line on standard error, or JSON on standard output."""
    fix = " ".join([error.fix, *getattr(error, "__notes__", [])])
    if as_json:
        print_json({"error": {"message": error.message, "fix": fix}})
    else:
        stop = "" if error.message.endswith("?") else "."
        print(printable(f"aco: {error.message}{stop} {fix}"), file=sys.stderr)


@contextmanager
def progress_bar() -> Iterator[Callable[[str, float], None]]:
    """Show a progress bar on standard error, if that is a terminal.

    Yields a function that takes a label and the share that is done.
    """
    if not sys.stderr.isatty():
        yield lambda label, share: None
        return
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

    # It draws only when told to, so that it takes no CPU from a measurement.
    with Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        TaskProgressColumn(),
        console=console(stderr=True),
        transient=True,
        auto_refresh=False,
        redirect_stdout=False,
    ) as bar:
        task = bar.add_task("starting", total=1)
        yield lambda label, share: bar.update(
            task, description=printable(label), completed=share, refresh=True
        )


@contextmanager
def measuring() -> Iterator[Callable[[str, float], None]]:
    """Show a progress bar, and after Ctrl-C say which results have been kept."""
    try:
        with progress_bar() as progress:
            yield progress
    except KeyboardInterrupt as interrupt:
        warn(" ".join(["interrupted.", *getattr(interrupt, "__notes__", [])]))
        raise
