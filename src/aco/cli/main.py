"""The `aco` command. Each subcommand imports its work when it runs, so that `--help` is quick."""

import atexit
import gc
import keyword
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Annotated

import typer

from aco.cli.libraries import light_libraries
from aco.cli.running import exit_with, new_app
from aco.version import __version__

_OBJECTS_BETWEEN_COLLECTIONS = 200_000
# In the order of `aco --help`. Each is the function of that name, in the file of that name.
COMMANDS = (
    *("demo", "run", "record", "import", "show", "report", "export"),
    *("baseline", "diff", "ab", "check", "history"),
    *("ls", "sql", "fleet", "upload", "calibrate", "predict", "dashboard"),
    *("top", "capture", "doctor"),
)


def _root(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    """AI Compute Observatory: where did the time go, did it get worse, and why?"""
    if version:
        print(f"aco {__version__}")
        raise typer.Exit
    if context.invoked_subcommand is None:
        print(context.get_help(), end="")


def app_of(commands: Iterable[str] = COMMANDS) -> typer.Typer:
    """Build the Typer app with these subcommands."""
    app = new_app()
    app.callback(invoke_without_command=True)(_root)
    for command in commands:
        name = f"{command}_" if keyword.iskeyword(command) else command
        # Whatever follows a recorded program's name is that program's.
        settings = {"allow_interspersed_args": command != "record"}
        function = getattr(import_module(f"aco.cli.{name}"), name)
        app.command(command, context_settings=settings)(function)
    return app


@contextmanager
def _few_collections() -> Iterator[None]:
    """Make garbage collection rare while a command runs.

    Imports and results make many objects and few cycles, so at the usual rate collections take a
    sixth of the time.
    """
    usual = gc.get_threshold()
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    try:
        yield
    finally:
        gc.set_threshold(*usual)


def main() -> None:
    # Typer builds the flags of every command that it is given, so give it only the one that will
    # run.
    asked = [word for word in sys.argv[1:2] if word in COMMANDS]
    with _few_collections(), light_libraries(asked[0] if asked else None):
        exit_with(app_of(asked or COMMANDS), "aco")
