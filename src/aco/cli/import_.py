from pathlib import Path
from typing import Annotated

import typer

from aco.cli.importing import run_import
from aco.cli.options import Json, Out


def import_(
    paths: Annotated[
        list[Path], typer.Argument(metavar="PATH...", help="Files or folders of one run or job.")
    ],
    keep_raw: Annotated[
        bool, typer.Option("--keep-raw", help="Copy the inputs into the session.")
    ] = False,
    out: Out = None,
    as_json: Json = False,
) -> None:
    """Make a session from other tools' traces and telemetry logs."""
    run_import(paths, keep_raw, out, as_json)
