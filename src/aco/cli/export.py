import sys
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from aco.cli.options import Json, SessionPath, output_option
from aco.cli.output import print_json, print_written, progress_bar
from aco.errors import warn


def export(
    session: SessionPath,
    output: Annotated[
        Path,
        output_option("FILE", "An ending of .gz compresses it."),
    ],
    format_name: Annotated[
        str | None,
        typer.Option(
            "--format",
            metavar="NAME",
            help="perfetto, chrome, speedscope, folded or otlp. Default: by the file's ending.",
        ),
    ] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="T", help="Time since the session's start, such as 1.5s."),
    ] = None,
    end: Annotated[
        str | None, typer.Option("--to", metavar="T", help="Where the window ends, such as 200ms.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Write a session's timeline, stacks or spans for another tool, and print the path."""
    from aco.api.session import open_session
    from aco.jobs.export import choose_format, parse_time
    from aco.jobs.export import export as write_export

    output = output.absolute()
    format_name = choose_format(format_name, output)
    from_ns = None if start is None else parse_time("--from", start)
    to_ns = None if end is None else parse_time("--to", end)
    with progress_bar() as progress:
        progress("reading the session", 0)
        opened = open_session(session)
        result = write_export(opened, output, format_name, from_ns, to_ns, progress)
    if as_json:
        paths = {"path": str(opened.path), "output": str(output)}
        print_json({"schema_version": 1} | paths | asdict(result))
        return
    for warning in result.warnings:
        warn(warning)
    said = {
        "speedscope": f"{result.stack_samples:,} samples. Open the file at https://speedscope.app",
        "folded": f"{result.stack_samples:,} samples. Each line ends in its microseconds.",
        "otlp": f"{result.slices:,} spans, which an OpenTelemetry Collector can take.",
    }
    timeline = (
        f"{result.slices:,} slices, {result.flows:,} flows and {result.counter_samples:,} counter "
        "samples. Open the file at https://ui.perfetto.dev"
    )
    print(said.get(format_name, timeline), file=sys.stderr)
    print_written(output)
