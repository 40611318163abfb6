"""The subcommands of `aco`, as a Typer app."""

import keyword
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from aco.cli.running import new_app
from aco.version import __version__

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
